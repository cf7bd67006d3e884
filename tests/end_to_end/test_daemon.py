"""The daemon's socket, its clients' lifetimes, its reports, and its errors."""

import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from program_pairs import finish, start_pair, wait_for

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
ENDLESS_WRITES = ["ib_write_bw", "-D", 600]


def process_status(pid):
    return dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())


def resources(daemon):
    process = Path(f"/proc/{daemon.process.pid}")
    objects = [device["objects"] for device in daemon.report("status")["devices"]]
    return objects, len(list((process / "fd").iterdir())), (process / "maps").read_text().count("memfd:rocemu")


def start_traffic(daemon, command):
    pair = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"],
                      lambda words: daemon.start(words, stdout=subprocess.DEVNULL))
    wait_for("traffic", lambda: daemon.count("rcvd_pkts") > 100)
    return pair


@pytest.mark.parametrize("arguments, status, cause", [
    ("", 2, "no command"),
    ("frobnicate", 2, "unknown command 'frobnicate'"),
    ("daemon --port 2", 2, "unknown option '--port'"),
    ("daemon --devices 0", 2, "--devices must be from 1 to 32, not '0'"),
    ("daemon --devices=-1", 2, "not '-1'"),
    ("daemon --devices 2x", 2, "not '2x'"),
    ("daemon --mtu", 2, "'--mtu' is missing"),
    ("daemon --socket missing/rdma.sock", 2, "cannot listen at missing/rdma.sock: No such file"),
    (f"daemon --socket {'x' * 120}", 2, "at most 107 bytes"),
    ("demo --mtu 1500", 2, "--mtu must be 256, 512, 1024, 2048 or 4096, not '1500'"),
    ("status --socket absent.sock", 2, "no daemon listens at absent.sock"),
    ("counters --socket absent.sock", 2, "no daemon listens at absent.sock"),
    ("run", 125, "no command"),
    ("run true", 125, "put -- before the command"),
    ("run --devices 33 -- true", 125, "from 1 to 32"),
    ("run --socket absent.sock -- true", 125, "no daemon listens at absent.sock"),
    ("run --socket a.sock --mtu 256 -- true", 125, "--mtu cannot go with --socket"),
    ("run --capture /dev/stdout -- true", 125, "cannot go to standard output"),
    ("run --capture missing/out.pcap -- true", 125, "missing/out.pcap: No such file"),
])
def test_bad_usage_gets_one_clear_line(shell, arguments, status, cause):
    result = shell.run("rocemu", *arguments.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert len(result.stderr.splitlines()) == 1 and cause in result.stderr


@pytest.mark.parametrize("command", ["run", "daemon", "demo", "status", "counters"])
def test_help(shell, command):
    assert command in shell.output("rocemu", "--help")
    assert f"Example: rocemu {command}" in shell.output("rocemu", command, "--help")


def test_the_socket_is_private_and_goes_with_the_daemon(daemon):
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o600
    assert daemon.stop() == ""
    assert list(daemon.shell.folder.iterdir()) == []


def test_the_default_socket_needs_no_option(shell):
    runtime = {"XDG_RUNTIME_DIR": shell.folder}
    shell.start(["rocemu", "daemon", "--devices", 1], env=runtime)
    wait_for("the socket", (shell.folder / "rocemu.sock").exists)
    assert "rocemu0  02:00:7f:4d:00:01  127.77.0.1  fd77::1  MTU 4096" in shell.output("rocemu", "status", env=runtime)


def test_a_second_daemon_harms_neither_the_first_nor_another_file(daemon):
    precious = daemon.shell.folder / "precious"
    precious.write_text("data")
    precious.chmod(0o666)
    for socket, cause in [(daemon.socket, "already listens"), (precious, "is not a socket")]:
        result = daemon.shell.run("rocemu", "daemon", "--socket", socket, "--capture", precious)
        assert result.returncode == 2 and cause in result.stderr
    assert precious.read_text() == "data"
    assert daemon.report("status")["pid"] == daemon.process.pid


def test_a_new_daemon_takes_over_a_stale_socket(daemon, shell):
    daemon.process.kill()
    daemon.process.wait()
    successor = shell.start(["rocemu", "daemon", "--socket", daemon.socket])
    wait_for("the new daemon", lambda: shell.run("rocemu", "status", "--socket", daemon.socket).returncode == 0)
    assert daemon.report("status")["pid"] == successor.pid


def test_killed_clients_have_everything_freed(daemon):
    def settled():
        # The report's own connection may still be open.
        return min((resources(daemon) for _ in range(5)), key=lambda held: held[1:])

    before = settled()
    start_traffic(daemon, [*ENDLESS_WRITES, "-q", 300])
    clients = daemon.report("status")["clients"]
    assert [client["objects"]["qps"] for client in clients] == [300, 300]
    for client in clients:
        os.kill(client["pid"], signal.SIGKILL)
    wait_for("everything to be freed", lambda: settled() == before)
    assert daemon.report("status")["clients"] == []


def test_status_and_the_log_say_why_a_qp_failed(start_daemon):
    daemon = start_daemon(env={"ROCEMU_LOG": "info"})
    # The client's message is too large, and gdb holds the client at its exit, with its QP still there.
    held = ["gdb", "-q", "-batch", "-ex", "set breakpoint pending on", "-ex", "break exit", "-ex", "run",
            "-ex", "shell sleep 600", "--args"]
    command = ["ibv_rc_pingpong", "-g", 0]
    start_pair([*command, "-s", 10], [*held, *command, "-s", 11], daemon.start)

    def failed_sends():
        failed = [qp for client in daemon.report("status")["clients"] for qp in client["failed_qps"]]
        return [qp for qp in failed if qp["reason"].startswith("SEND")]

    failed = wait_for("the failure", failed_sends)
    assert failed[0]["reason"].startswith("SEND of 11 bytes failed with REM_INV_REQ_ERR")
    assert failed[0]["reason"] in daemon.shell.output("rocemu", "status", "--socket", daemon.socket)
    assert "the message is larger than the receive buffer" in daemon.stop()


def test_counters_are_a_table(daemon):
    rows = daemon.shell.output("rocemu", "counters", "--socket", daemon.socket).splitlines()
    assert [row.split() for row in rows[:2]] == [["counter", "rocemu0", "rocemu1"], ["sent_pkts", "0", "0"]]


@pytest.mark.parametrize("command", [
    ENDLESS_WRITES, ["ibv_rc_pingpong", "-g", 0, "-e", "-n", 10**9], ["ibv_srq_pingpong", "-g", 0, "-n", 10**9],
], ids=["polling", "waiting", "shared-receives"])
def test_stock_programs_end_when_the_daemon_dies(daemon, command):
    server, client = start_traffic(daemon, command)
    daemon.process.kill()
    daemon.process.wait()
    assert finish(client).status != 0
    assert finish(server).status != 0


def test_an_idle_daemon_sleeps(daemon):
    watcher = daemon.start(["stdbuf", "-oL", "ibv_asyncwatch"])
    assert "async event FD" in watcher.stdout.readline()
    command = ["ibv_rc_pingpong", "-g", 0]
    daemon.pair(command, command)

    def is_left_alone():
        before = process_status(daemon.process.pid)
        daemon.shell.output("rocemu", "run", "--", "true")  # Unrelated work, during which the daemon must stay asleep.
        after = process_status(daemon.process.pid)
        return all(before[key] == after[key] for key in before if "ctxt" in key) and "sleeping" in after["State"]

    assert wait_for("the daemon to sleep", is_left_alone)


def test_many_clients_at_once(daemon):
    command = ["ibv_rc_pingpong", "-g", 0, "-c", "-e", "-n", 500]
    pairs = [start_pair(command, [*command, "-d", "rocemu1"], daemon.start) for _ in range(12)]
    for outcome in (finish(process) for pair in pairs for process in pair):
        assert outcome.status == 0 and "invalid data" not in outcome.output
    assert daemon.count("completed_recvs") == 12 * 2 * 500


@needs_root
def test_a_root_daemon_reaches_another_users_memory_only_through_its_descriptor(start_daemon):
    daemon = start_daemon(as_ordinary_user=False)
    refused = daemon.shell.run("rocemu", "run", "--socket", daemon.socket, "--", "true")
    assert refused.returncode == 125 and "Permission denied" in refused.stderr

    daemon.socket.chmod(0o666)
    watcher = daemon.start(["stdbuf", "-oL", "ibv_asyncwatch"])
    assert "async event FD" in watcher.stdout.readline()
    assert [client["memory_access"] for client in daemon.report("status")["clients"]] == ["descriptor"]
    outcome = finish(daemon.start(["verbs_test", "-#", "[#data_test]~[largest],[#memory_test]"]))
    assert outcome.status == 0, outcome.output


@needs_root
def test_a_private_daemon_serves_only_its_own_user(shell):
    """A process that the command has not started lacks the run's key."""
    for stranger in ("--unset=ROCEMU_KEY", "ROCEMU_KEY=a-guess"):
        result = shell.run("rocemu", "run", "--", "env", stranger, "setpriv", "--reuid=65534", "ibv_devices",
                           as_ordinary_user=False)
        assert result.returncode != 0 and "serves only the user who started it" in result.stderr


@pytest.mark.parametrize("options", [[], ["--devices", 1, "--mtu", 256]])
def test_demo(shell, options):
    results = json.loads(shell.output("rocemu", "demo", "--json", *options))["results"]
    assert [row["transport"] for row in results] == ["RC"] * 7 + ["UC"] * 4 + ["UD"] * 2
    assert all(row["messages_per_second"] > 0 for row in results)


def test_demo_prints_a_table_of_traffic_that_crossed_the_device(daemon):
    assert daemon.shell.output("rocemu", "demo", "--socket", daemon.socket).count("verified") == 13
    assert daemon.count("sent_pkts") == daemon.count("rcvd_pkts") > 9 * 2048 * 16
