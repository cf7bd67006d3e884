"""Clients that stop, die or take too much, beside a pair that verifies its data."""

import contextlib
import ctypes
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import program_pairs
import pytest
from client_support import Program, await_more_data, connected_qps
from program_pairs import finish, wait_for

ROOT = Path(__file__).resolve().parents[2]


def start_pair(daemon, port, *options):
    server = Program(daemon, "rocemu-traffic", "--port", port)
    server.pid = server.await_listening(port)
    client = Program(daemon, "rocemu-traffic", "--port", port, "--bind", "127.77.0.2", *options, "127.77.0.1")
    return server, client


@pytest.mark.parametrize("side", [0, 1], ids=["server", "client"])
def test_a_client_that_is_stopped_and_then_killed_in_mid_transfer_harms_no_other(daemon, side):
    def bystanders_are_served():
        server, client = start_pair(daemon, 18601, "--qps", 2, "--count", 200)
        assert server.report()["messages"] == client.report()["messages"] == 400

    victims = start_pair(daemon, 18600, "--duration", 600, "--size", "1M")
    await_more_data(daemon, 16 << 20)
    pids = [victims[0].pid, *({client["pid"] for client in daemon.report("status")["clients"]} - {victims[0].pid})]
    os.kill(pids[side], signal.SIGSTOP)
    bystanders_are_served()
    os.kill(pids[side], signal.SIGCONT)
    await_more_data(daemon, 16 << 20)
    os.kill(pids[side], signal.SIGKILL)
    bystanders_are_served()
    assert "holds 0x" not in victims[1 - side].complaint()
    wait_for("its QPs to go", lambda: not connected_qps(daemon, pids[side]))


def capped():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


def test_under_caps_on_descriptors_and_memory_a_client_gets_its_share_and_no_more(start_daemon):
    daemon = start_daemon(preexec_fn=capped)
    outcome = finish(daemon.start(["verbs_test", "[capped]"]))
    assert outcome.status == 0 and "2 test cases" in outcome.output, outcome.output


def test_a_daemon_with_no_descriptor_left_says_so_and_recovers(start_daemon):
    daemon = start_daemon(preexec_fn=capped)
    hold = f"""if True:
        import socket, sys
        held = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(200)]
        for each in held:
            each.connect("{daemon.socket}")
        print(flush=True)
        sys.stdin.read()"""
    hoarders = [daemon.shell.start([sys.executable, "-c", hold], stdin=subprocess.PIPE) for _ in range(2)]
    assert [each.stdout.readline() for each in hoarders] == ["\n", "\n"]
    refused = daemon.shell.run("rocemu", "status", "--socket", daemon.socket)
    assert "the daemon has too many open files" in refused.stderr
    hoarders[0].communicate()
    wait_for("service", lambda: finish(daemon.start(["ibv_devinfo"])).status == 0)


def test_a_library_of_another_ring_version_is_told_both(daemon):
    """A relay makes this library's requests look like those of version 1."""
    def relay():
        for _ in ("the fault rules", "the devices"):
            with listener.accept()[0] as library, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as onward:
                onward.connect(str(daemon.socket))
                onward.send((1).to_bytes(4, sys.byteorder) + library.recv(65536)[4:])
                library.send(onward.recv(65536))

    path = daemon.shell.folder / "relay.sock"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(path))
        path.chmod(0o777)
        listener.listen()
        threading.Thread(target=relay, daemon=True).start()
        library = next(daemon.shell.installation.glob("**/librocemu-verbs.so"))
        result = daemon.shell.run("ibv_devices", env={"LD_PRELOAD": library, "ROCEMU_SOCKET": path})
    assert result.returncode != 0 and "the client has ring version 1, and the daemon has" in result.stderr


def test_a_short_soak(shell):
    tools = {"PATH": f"{shell.installation}/bin:/usr/bin:/bin"}
    report = shell.output(sys.executable, "-B", ROOT / "tools/bench/soak.py", "--rounds", 6, env=tools,
                          as_ordinary_user=False)
    assert "6 rounds" in report and "as at the start" in report


def test_a_process_id_is_used_only_for_the_process_that_connected(shell):
    is_root = os.geteuid() == 0
    own_pids = ["unshare", *([] if is_root else ["--map-root-user"]), "--pid", "--kill-child", "--mount-proc"]
    if shell.run(*own_pids, "true", as_ordinary_user=False).returncode != 0:
        pytest.skip("this user may make no pid namespace")
    tags = "[own-pids],[own-pids-as-root]" if is_root else "[own-pids]"
    output = shell.output(*own_pids, "rocemu", "run", "--", "verbs_test", tags, as_ordinary_user=False)
    assert f"{3 if is_root else 1} test case" in output


@contextlib.contextmanager
def descriptors_of(pid):
    pidfd_getfd = 438
    process = os.pidfd_open(pid)
    copies = [ctypes.CDLL(None).syscall(pidfd_getfd, process, int(name), 0) for name in os.listdir(f"/proc/{pid}/fd")]
    if max(copies) < 0:
        pytest.skip("this user may not take another process's descriptors")
    try:
        yield
    finally:
        for each in (process, *(copy for copy in copies if copy >= 0)):
            os.close(each)


def kill_memory_first(daemon, device):
    """A program's memory goes a moment before its socket. This keeps the socket open until the daemon has found
    the memory gone. Returns the process ids of the victim and of its peer."""
    pids = {client["device"]: client["pid"] for client in daemon.report("status")["clients"]}
    victim = pids.pop(device)
    with descriptors_of(victim):
        os.kill(victim, signal.SIGKILL)
        wait_for("its QPs to go", lambda: not connected_qps(daemon, victim))
    return victim, *pids.values()


def start_perftest(daemon, operation, transport):
    command = [f"ib_{operation}_bw", "-c", transport, "-D", 600, "-s", 4000]
    program_pairs.start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)


def skip_if_mapped(daemon):
    if "--map-private" in daemon.shell.daemon_options:
        pytest.skip("pages that the daemon maps last until the socket closes")


def test_a_program_that_is_killed_while_it_waits_for_a_receive_was_stalled_and_has_not_failed(start_daemon):
    daemon = start_daemon("--fault", "rnr-nak")
    skip_if_mapped(daemon)
    start_perftest(daemon, "send", "RC")
    stall, = wait_for("the stall", lambda: daemon.report("why")["incidents"])
    victim, _ = kill_memory_first(daemon, "rocemu1")
    remembered, = daemon.report("why")["incidents"]
    assert (remembered["kind"], remembered["pid"], remembered["cause"]) == ("stall", victim, stall["cause"])
    assert daemon.count("qp_failures") == 0


@pytest.mark.parametrize("transport, operation", [("RC", "write"), ("RC", "read"), ("UC", "write")])
def test_a_target_that_is_killed_has_not_failed_and_its_peer_finds_it_gone(daemon, transport, operation):
    skip_if_mapped(daemon)
    start_perftest(daemon, operation, transport)
    await_more_data(daemon)
    _, peer = kill_memory_first(daemon, "rocemu0")
    expected = [(peer, "peer-gone")] if transport == "RC" else []
    wait_for("the peer to fail", lambda: daemon.count("qp_failures") == len(expected))
    incidents = daemon.report("why")["incidents"]
    assert [(each["pid"], each["cause"]) for each in incidents if each["kind"] == "failure"] == expected
    assert daemon.count("drop_access_denied") + daemon.count("drop_receive_error") == 0


def test_a_disconnect_does_not_overtake_an_ack_inside_the_daemon(start_daemon):
    daemon = start_daemon("--poll")
    outcome = finish(daemon.start(["verbs_test", "[overtaking]"]))
    assert outcome.status == 0 and "1 test case" in outcome.output, outcome.output
    assert daemon.count("drop_") == 0
