"""Raw packet QPs under stock programs, in the reports, and under fault rules."""

import json
import os
import re
import shutil
import subprocess
from itertools import groupby

import pytest
from conftest import ROOT
from program_pairs import finish, wait_for
from wireshark import column, decode

MACS = ["02:00:7f:4d:00:01", "02:00:7f:4d:00:02"]
ADDRESSES = ["-J", "192.0.2.2", "-j", "192.0.2.1", "-K", 2000, "-k", 1000]


def rules_in(daemon):
    return [rule for qp in daemon.report("qp")["qps"] for rule in qp["flow_rules"] or []]


def perftest_pair(daemon, program, options, macs=MACS):
    """They meet over no socket, so the client starts once the server can receive."""
    def start(side, role):
        return daemon.start([program, "-F", role, "-d", f"rocemu{side}", "-B", macs[side], "-E", macs[1 - side],
                             *options])

    def is_ready():
        qps = daemon.report("qp")["qps"]
        return server.poll() is not None or any(
            qp["flow_rules"] and qp["state"] in ("RTR", "RTS") and qp["receive_queue"]["available"] >= 100
            for qp in qps)

    server = start(1, "--server")
    wait_for("the server's receives", is_ready)
    outcomes = [finish(start(0, "--client")), finish(server)]
    assert [each.status for each in outcomes] == [0, 0], "\n".join(each.output for each in outcomes)
    return [each.output for each in outcomes]


def iterations_in(output):
    """In some runs, raw_ethernet_burst_lat lists every sample under the heading, and then prints it again."""
    return int(re.search(r"^ *\d+\s+(\d+)\s+\d+\.", output.split("#bytes")[-1], re.MULTILINE)[1])


@pytest.mark.parametrize("options, macs", [
    ([], MACS), (ADDRESSES, MACS), ([*ADDRESSES, "--tcp", "-s", 1024], MACS), (["--promiscuous"], MACS),
    (["--sniffer"], MACS), ([], ["06:00:00:00:00:01", "06:00:00:00:00:02"]),
    (["--rate_limit_type", "PP", "--rate_limit", 1, "--rate_units", "M"], MACS),
], ids=["ethernet", "udp", "tcp", "promiscuous", "sniffer", "invented-macs", "paced"])
def test_raw_ethernet_bw(daemon, options, macs):
    outputs = perftest_pair(daemon, "raw_ethernet_bw", ["-n", 100, "-r", 100, *options], macs)
    assert [iterations_in(each) for each in outputs] == [100, 100]
    assert (daemon.count("raw_tx_pkts"), daemon.count("raw_rx_pkts"), daemon.count("drop_")) == (100, 100, 0)


@pytest.mark.parametrize("program, options, frames", [
    ("raw_ethernet_lat", ["-n", 200, "-r", 200], 400),
    # On any device, it starts only with a rate limit, and signals no send unless it is told to signal each. It polls
    # 16 completions into an array as long as a burst.
    ("raw_ethernet_burst_lat", ["-n", 200, "-r", 200, "--reply_every", 4, "--rate_limit", 10, "-Q", 1,
                                "--burst_size", 16], 250),
])
def test_raw_ethernet_latency(daemon, program, options, frames):
    client, _ = perftest_pair(daemon, program, options)
    assert iterations_in(client) > 0
    assert daemon.count("raw_tx_pkts") >= frames - 1


def test_raw_ethernet_fs_rate(shell):
    output = shell.output("rocemu", "run", "--", "raw_ethernet_fs_rate", "-F", "--server", "-B", MACS[0], "-E", MACS[1],
                          "-n", 500, *ADDRESSES)
    assert output.split("#flows")[1].splitlines()[1].split()[0] == "500"


def test_tshark_finds_every_tso_segment_right(shell):
    shell.output("rocemu", "run", "--capture", "tso.pcap", "--", "verbs_test", "[tso]")
    fields = ["tcp.stream", "ip.checksum.status", "tcp.checksum.status", "tcp.seq_raw", "tcp.len", "_ws.malformed"]
    rows = decode(shell, "tso.pcap", *fields)
    streams = [list(segments) for _, segments in groupby(rows, key=lambda row: row[0])]
    # Over IPv4 and IPv6, each with and without a VLAN tag. A status of 1 is a good checksum.
    assert [{(row[1], row[2], row[5]) for row in stream} for stream in streams] == (
        2 * [{("1", "1", "")}] + 2 * [{("", "1", "")}])
    for stream in streams:
        assert [(int(row[3]), int(row[4])) for row in stream] == [
            ((0xFFFF0000 + offset) % 2**32, min(1400, 200001 - offset)) for offset in range(0, 200001, 1400)]


class RawUdp:
    def __init__(self, daemon, index):
        self.index = index
        script = shutil.copy(ROOT / "tests/support/raw_udp.py", daemon.shell.folder / f"raw_udp{index}.py")
        self.process = daemon.start(["python3", script, f"rocemu{index}", MACS[index], 1000 + index],
                                    stdin=subprocess.PIPE, env={"ROCEMU_LOG": "info"})
        self.greeting = self.process.stdout.readline()

    @property
    def qpn(self):
        return int(self.greeting.removeprefix("ready "))

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        # rocemu's messages share the pipe, and their further lines are indented.
        return next(line for line in self.process.stdout if not line.startswith(("rocemu: ", " "))).strip()

    def send(self, text, count=1, port=None, mac=None):
        peer = 1 - self.index
        return self.ask(f"send {mac or MACS[peer]} 192.0.2.{self.index + 1} 192.0.2.{peer + 1} {port or 1000 + peer} "
                        f"{text} {count}")


def test_raw_frames_show_in_qp_trace_counters_and_captures(start_daemon):
    daemon = start_daemon("--capture", "raw.pcap")
    sender, receiver = RawUdp(daemon, 0), RawUdp(daemon, 1)
    tracer = daemon.shell.start(["rocemu", "trace", "--socket", daemon.socket, "--json", "--kind", "packet"])
    assert tracer.stderr.readline() == "rocemu: tracing\n"
    sender.send("nobody", mac="06:00:00:00:00:09", port=9)
    sender.send("hello")
    assert receiver.ask("receive") == "'hello' ok"
    records = [json.loads(tracer.stdout.readline()) for _ in range(4)]
    tracer.terminate()
    frame = f"{MACS[0]} > {MACS[1]} 192.0.2.1 > 192.0.2.2 port 1000 > 1001 length=60"
    assert {(each["qpn"], each["name"], each["detail"]) for each in records} > {
        (sender.qpn, "UDP", f"tx {frame}"), (receiver.qpn, "UDP", f"rx {frame}")}
    assert sum(each["detail"].startswith("drop_no_flow_rule") for each in records) == 1

    qp = daemon.report(f"qp rocemu1 {receiver.qpn}")["qps"][0]
    assert (qp["type"], qp["raw_packet"]["mac"], qp["counters"]["completed_recvs"]) == ("RAW_PACKET", MACS[1], 1)
    assert qp["flow_rules"] == [{"port_num": 1, "rule": "NORMAL priority=0 proto=17 dst_port=1001", "hits": 1}]
    assert "port 1, 1 hits: NORMAL priority=0 proto=17 dst_port=1001" in daemon.command("qp", "rocemu1")
    assert daemon.report("status")["devices"][1]["objects"]["flows"] == 1

    # A frame for an unknown address goes nowhere once the only other port has no rule.
    receiver.process.kill()
    wait_for("the rule to go", lambda: len(rules_in(daemon)) == 1)
    sender.send("nobody", mac="06:00:00:00:00:09")
    counted = daemon.counters()
    assert [counted[name] for name in ("raw_tx_pkts", "raw_rx_pkts", "drop_no_flow_rule", "drop_no_neighbour")] == [
        3, 1, 1, 1]
    daemon.stop()
    assert column(daemon.shell, "raw.pcap", "udp.dstport") == ["9", "1001", "1001"]


@pytest.mark.parametrize("rule, arrivals", [
    ("drop,nth=2", ["'a' ok", "'c' ok"]),
    ("drop,nth=1,direction=rx,qp=0x200", ["'b' ok", "'c' ok"]),
    ("drop,nth=3,peer=192.0.2.2", ["'a' ok", "'b' ok"]),
    ("duplicate,nth=1", ["'a' ok", "'a' ok", "'b' ok", "'c' ok"]),
    ("delay=1ms", ["'a' ok", "'b' ok", "'c' ok"]),
    ("ecn", ["'a' ok", "'b' ok", "'c' ok"]),
    ("drop,opcode=send", ["'a' ok", "'b' ok", "'c' ok"]),
])
def test_fault_rules_apply_once_to_raw_frames(start_daemon, rule, arrivals):
    daemon = start_daemon("--fault", rule)
    sender, receiver = RawUdp(daemon, 0), RawUdp(daemon, 1)
    for text in "abc":
        sender.send(text)
    assert [receiver.ask("receive") for _ in arrivals] == arrivals
    assert daemon.report("fault list")["rules"][0]["matches"] == (0 if "opcode" in rule else 3)
    assert daemon.count("raw_rx_pkts") == len(arrivals)


def test_a_seed_corrupts_the_same_raw_frames_and_their_checksums_show_it(start_daemon):
    def arrivals():
        daemon = start_daemon("--seed", 5, "--fault", "corrupt=30%")
        sender, receiver = RawUdp(daemon, 0), RawUdp(daemon, 1)
        sender.send(100 * "x", count=50)
        received = [receiver.ask("receive") for _ in range(50)]
        assert sum(each.endswith("bad") for each in received) == daemon.report("fault list")["rules"][0]["hits"] > 0
        daemon.stop()
        return received

    assert arrivals() == arrivals()


def test_why_explains_a_frame_above_the_mtu(start_daemon):
    daemon = start_daemon("--mtu", 1024)
    sender = RawUdp(daemon, 0)
    assert sender.send(1472 * "x") == "status 0"
    assert sender.send(1473 * "x") == "status 1"
    assert "the frame has 1515 bytes, and the port's MTU allows 1514" in daemon.report("why")["incidents"][0][
        "explanation"]


@pytest.mark.skipif(os.geteuid() != 0, reason="a second user needs root")
def test_only_the_daemons_user_and_root_may_create_a_raw_qp(start_daemon):
    daemon = start_daemon(as_ordinary_user=False)
    daemon.socket.chmod(0o666)
    refused = RawUdp(daemon, 0)
    assert re.search("ibv_create_qp: .*only root and the user who started the daemon", refused.greeting)
    assert "Operation not permitted" in refused.process.stdout.read()
