"""Clients that stop, die or take too much, beside a pair that verifies its data."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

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
