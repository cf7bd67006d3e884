"""`--sim-port`, with a simulator that is only a cable, and the Python module for benches."""

import json
import os
import random
import signal
import socket
import struct
import threading
import time
from types import SimpleNamespace

import pytest
from processes import children_of, is_stopped, is_zombie, processes_of
from program_pairs import TIMEOUT_SECONDS, communicate, finish, wait_for
from rocemu_sim import ArpResponder, AxiStream, SimPort, StreamSink, StreamSource
from wireshark import column

LATENCY_NS = 300


class Cable(threading.Thread):
    """Joins two ports, and skips the time in which neither has anything to do."""

    def __init__(self, *paths, longest_step_ns=10**9, pause=0.0):
        super().__init__(daemon=True)
        self.paths, self.longest_step_ns, self.pause = paths, longest_step_ns, pause
        self.now_ns = 0
        self.second_sent_at = []
        self.start()

    def run(self):
        ports = [SimPort(str(path)) for path in self.paths]
        in_flight = [[], []]
        while None not in (answers := [port.step(self.now_ns, frames) for port, frames in zip(ports, in_flight)]):
            in_flight = [answers[1].frames, answers[0].frames]
            self.second_sent_at += [self.now_ns] * len(answers[1].frames)
            wake_ns = min(self.now_ns + self.longest_step_ns, *(answer.wake_ns for answer in answers))
            self.now_ns = self.now_ns + LATENCY_NS if any(in_flight) else wake_ns
            time.sleep(self.pause)
        for port in ports:
            port.close()


def start_peer(start_daemon):
    daemon = start_daemon("--sim-port", "peer.sock", "--ip", "192.0.2.2/24")
    agent = daemon.start(["rocemu-agent", "--port", 0, "--json"])
    return daemon, json.loads(agent.stdout.readline())["port"]


def start_conform(shell, agent_port, *options):
    return shell.start(["rocemu", "conform", "--sim-port", "tester.sock", "--peer", "192.0.2.2", "--agent", "localhost",
                        "--agent-port", agent_port, "--json", *options])


def other_than_passed(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode in (0, 1), errors
    return {case["name"]: case["message"] for case in json.loads(output)["cases"] if case["result"] != "pass"}


def test_rocemu_passes_every_case(shell, start_daemon):
    daemon, agent_port = start_peer(start_daemon)
    Cable(shell.folder / "tester.sock", shell.folder / "peer.sock")
    assert other_than_passed(start_conform(shell, agent_port)) == {}
    assert "the simulation has ended" in communicate(daemon.process)[1]
    assert (daemon.process.returncode, list(shell.folder.glob("*.sock"))) == (0, [])


def test_a_simulator_that_is_a_million_times_slower_meets_no_timeout(shell, start_daemon):
    _, agent_port = start_peer(start_daemon)
    Cable(shell.folder / "tester.sock", shell.folder / "peer.sock", longest_step_ns=LATENCY_NS, pause=LATENCY_NS / 1000)
    assert other_than_passed(start_conform(shell, agent_port, "responder.write-empty")) == {}


def test_programs_on_two_ports_run_by_the_simulators_clock(shell):
    def start(name, address, *command):
        return shell.start(["rocemu", "run", "--sim-port", name, "--ip", f"{address}/24", "--capture", f"{name}.pcap",
                            "--", "rocemu-traffic", *command])

    server = start("a", "192.0.2.1", "--bind", "192.0.2.1")
    client = start("b", "192.0.2.2", "--count", 50, "192.0.2.1")
    cable = Cable(shell.folder / "a", shell.folder / "b", longest_step_ns=1000)
    outcomes = [finish(client), finish(server)]
    assert outcomes[0].status == 0, outcomes
    cable.join()
    # Work that is posted between two steps starts at the second, and so do its timeouts.
    stamps = column(shell, "b.pcap", "frame.time_epoch", only="eth.src == 02:00:c0:00:02:02")
    assert len(stamps) > 50 and [round(float(stamp) * 1e9) for stamp in stamps] == cable.second_sent_at


def test_a_port_may_have_an_abstract_name(shell, start_daemon):
    name = f"@{shell.folder}/sim"
    start_daemon("--sim-port", name)
    assert SimPort(name).step(0).frames


def step(time_ns, room=1):
    return struct.pack("!HHQI", 2, 12, time_ns, room)


BROKEN = {
    "text": ([b"GET / HTTP/1.1\r\n"], "message 1 has the kind 18245"),
    "little-endian": ([struct.pack("<HHQI", 2, 12, 0, 1)], "in big-endian order"),
    "short step": ([struct.pack("!HHQ", 2, 8, 0)], "is a STEP of 8 bytes, and not 12"),
    "backwards": ([step(5), step(4)], "message 2 turns the time back from 5 ns to 4 ns"),
    "endless": ([step(2**63)], "above 2^62"),
    "impatient": ([step(1) + step(2)], "came before the answer to its last STEP"),
    "cut short": ([struct.pack("!HH", 1, 60) + bytes(59)], "message 1 is cut short"),
}
COMMANDS = {
    "daemon": ["daemon", "--socket", "rdma.sock"],
    "run": ["run", "--", "sleep", 600],
    "conform": ["conform", "--peer", "192.0.2.2", "--peer-qpn", 5, "--peer-rkey", 1, "--peer-memory", "0,4096"],
}


def simulate(shell, messages):
    """Waits for an answer to each message but the last, and then for rocemu to close the socket."""
    wait_for("the socket", (shell.folder / "sim.sock").exists)
    *answered, last = messages
    with socket.socket(socket.AF_UNIX) as simulator:
        simulator.connect(str(shell.folder / "sim.sock"))
        for message in answered:
            simulator.sendall(message)
            simulator.recv(65536)
        simulator.sendall(last)
        simulator.shutdown(socket.SHUT_WR)
        simulator.settimeout(TIMEOUT_SECONDS)
        while simulator.recv(65536):
            pass


@pytest.mark.parametrize("command, fault", [("daemon", fault) for fault in BROKEN] + [
    ("run", "text"), ("conform", "text"), ("conform", "backwards")])
def test_a_simulator_that_breaks_the_framing_gets_one_message(shell, command, fault):
    name, *options = COMMANDS[command]
    process = shell.start(["rocemu", name, "--sim-port", "sim.sock", *options])
    simulate(shell, BROKEN[fault][0])
    _, errors = communicate(process)
    assert (process.returncode, len(errors.splitlines())) == (2, 1), errors
    assert BROKEN[fault][1] in errors


def make_pipe(shell):
    os.mkfifo(shell.folder / "pipe")
    (shell.folder / "pipe").chmod(0o666)


@pytest.mark.parametrize("options", [[], ["--check"]], ids=["plain", "checked"])
@pytest.mark.parametrize("messages, status, cause", [
    (BROKEN["text"][0], 2, "has broken the framing"), ([step(0)], 125, "the simulation has ended"),
], ids=["broken", "ended"])
def test_a_simulation_that_is_over_before_the_command_starts_gets_one_message(shell, options, messages, status, cause):
    # The daemon waits for its capture to have a reader, so the supervisor can be stopped before the daemon is ready.
    make_pipe(shell)
    process = shell.start(["rocemu", "run", "--sim-port", "sim.sock", "--capture", "pipe", *options, "--", "true"])
    (supervisor,) = wait_for("the supervisor", lambda: children_of(process.pid))
    (daemon,) = wait_for("the daemon", lambda: children_of(supervisor))
    os.kill(supervisor, signal.SIGSTOP)
    wait_for("the supervisor to stop", lambda: is_stopped(supervisor))
    shell.start(["sh", "-c", "cat pipe >/dev/null"])
    simulate(shell, messages)
    wait_for("the daemon to exit", lambda: is_zombie(daemon))
    os.kill(supervisor, signal.SIGCONT)
    _, errors = communicate(process)
    assert (process.returncode, len(errors.splitlines()), cause in errors) == (status, 1, True), errors


def test_broken_framing_decides_the_status_also_if_the_command_exits_before_the_daemon(shell):
    make_pipe(shell)
    with open(os.open(shell.folder / "pipe", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        process = shell.start(["rocemu", "run", "--sim-port", "sim.sock", "--capture", "pipe", "--json", "report.json",
                               "--", "sh", "-c", "echo $$; exec rocemu trace 2>/dev/null"])
        command = int(process.stdout.readline())
        # With the pipe full, the daemon hangs up on its clients and then waits to write the end of its capture.
        while pipe.write(bytes(1)):
            pass
        simulate(shell, [step(0), *BROKEN["text"][0]])
        wait_for("the supervisor to reap the command", lambda: not os.path.exists(f"/proc/{command}"))
        assert len(processes_of(shell)) == 3
        pipe.read()
        _, errors = communicate(process)
    assert (process.returncode, len(errors.splitlines())) == (2, 1), errors
    assert json.loads((shell.folder / "report.json").read_text())["status"] == 2


def test_a_port_waits_for_room_and_survives_a_probe_and_a_second_daemon(shell, start_daemon):
    start_daemon("--sim-port", "sim.sock")
    path = str(shell.folder / "sim.sock")
    SimPort(path).close()
    second = shell.run("rocemu", "daemon", "--socket", "other.sock", "--sim-port", path)
    assert (second.returncode, "name another --sim-port" in second.stderr) == (2, True)

    port = SimPort(path)
    assert port.step(7, [b"", b"runt", bytes(65535)], room=0).wake_ns == 7
    (announcement,) = port.step(8).frames
    assert announcement[6:14].hex() == "0200c00002010806"
    assert port.step(9).wake_ns > 9
    reply = ArpResponder("192.0.2.1", "06:00:00:00:00:05").answer(announcement)
    assert (reply[:12].hex(), reply[21]) == ("0200c0000201060000000005", 2)
    assert ArpResponder("192.0.2.2", "06:00:00:00:00:05").answer(announcement) is None


class Wire:
    def __init__(self, bits):
        self.bits, self.value = bits, 0

    def __len__(self):
        return self.bits


@pytest.mark.parametrize("bits", [8, 64, 512])
def test_frames_cross_an_axi_stream_of_any_width_under_back_pressure(bits):
    def stream():
        wires = {"s_tdata": Wire(bits), "s_tvalid": Wire(1), "s_tready": Wire(1), "s_tlast": Wire(1)}
        return AxiStream.of(SimpleNamespace(**wires, **({"s_tkeep": Wire(bits // 8)} if bits > 8 else {})), "s")

    chance = random.Random(bits)
    ingress, egress = stream(), stream()
    source, sink = StreamSource(ingress), StreamSink(egress)
    frames = [chance.randbytes(length) for length in (60, 61, 64, 127, 128, 129)]
    source.frames.extend(frames)
    for _ in range(2000):
        ingress.tready.value = chance.randrange(2)
        egress.tvalid.value = ingress.tvalid.value & ingress.tready.value
        egress.tdata.value, egress.tlast.value = f"{ingress.tdata.value:0{bits}b}", ingress.tlast.value
        if bits > 8:
            egress.tkeep.value = ingress.tkeep.value
        sink.clock()
        source.clock()
    assert sink.frames == frames
