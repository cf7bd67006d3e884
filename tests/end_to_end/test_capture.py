"""Our frames, as Wireshark reads them."""

import json
import os
import re
import time
from collections import Counter

import pytest
from capture_forms import Frame, pcap, read_pcap
from program_pairs import finish, start_pair, wait_for
from wireshark import column, decode

NANOSECOND_PCAP = bytes.fromhex("4d3cb2a1")


def opcode_names(shell, capture):
    """As tshark spells them, such as "RC Send Only"."""
    return Counter(info.split("QP=")[0].strip().lower() for info in column(shell, capture, "_ws.col.Info"))


def test_every_opcode_is_decoded_as_we_meant_it(shell):
    shell.output("rocemu", "run", "--capture", "all.pcap", "--", "verbs_test", "[every-opcode]")
    data = [f"{operation} {position}" for operation in ("send", "rdma write")
            for position in ("first", "middle", "last", "last immediate", "only", "only immediate")]
    reads_and_atomics = ["rdma read request", "compare swap", "fetch add", "atomic acknowledge", "acknowledge",
                         *(f"rdma read response {position}" for position in ("first", "middle", "last", "only"))]
    names = set(opcode_names(shell, "all.pcap"))
    version = tuple(map(int, re.search(r"(\d+)\.(\d+)", shell.output("tshark", "--version")).groups()))
    newer = ["rc flush", "rc atomic write"] if version >= (4, 2) else []
    assert {name for name in names if name.startswith(("rc ", "uc ", "ud "))} == {
        *newer, *(f"rc {name}" for name in data + reads_and_atomics), *(f"uc {name}" for name in data),
        "rc send only invalidate", "rc send last invalidate", "ud send only", "ud send only immediate"}


def test_opcodes_that_wireshark_lacks_are_inspected_and_replayed(shell):
    shell.output("rocemu", "run", "--capture", "all.pcap", "--", "verbs_test", "[every-opcode]")
    report = json.loads(shell.output("rocemu", "replay", "--json", "all.pcap"))
    assert {f"{service} {name}" for service in ("RC", "XRC")
            for name in ("flush", "atomic-write", "masked-compare-swap", "masked-fetch-add")} <= set(report["opcodes"])
    assert report["divergences"] == []
    assert report["coverage"]["checked"] == report["coverage"]["rc_packets"]


@pytest.mark.parametrize("gid, protocol, addresses", [(0, "ip", "127.77.0."), (2, "ipv6", "fd77::")])
def test_a_capture_has_each_frame_once_with_the_right_fields(start_daemon, gid, protocol, addresses):
    daemon = start_daemon("--capture", "writes.pcap")
    command = ["ib_write_bw", "-n", 5, "-s", 2050, "-m", 1024, "-x", gid]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    sent = daemon.count("sent_pkts")
    daemon.stop()

    assert (daemon.shell.folder / "writes.pcap").read_bytes()[:4] == NANOSECOND_PCAP
    frames = decode(daemon.shell, "writes.pcap", f"{protocol}.src", "infiniband.bth.opcode", "infiniband.bth.padcnt",
                    "infiniband.reth.dmalen", "infiniband.bth.psn", "frame.time_epoch", "_ws.expert.message")
    assert len(frames) == sent
    requests = [frame for frame in frames if frame[0] == addresses + "2"]
    assert [frame[1:4] for frame in requests] == [("6", "0", "2050"), ("7", "0", ""), ("8", "2", "")] * 5
    assert [(int(frame[4]) - int(requests[0][4])) % 2**24 for frame in requests] == list(range(15))
    assert frames[-1][:2] == (addresses + "1", "17") and frames[-1][4] == requests[-1][4]
    assert any(not frame[5].endswith("000") for frame in frames)
    assert {frame[6] for frame in frames} == {""}

    # perftest's data is random, so the verdict must be the same for any two bytes before the last pad and the ICRC.
    time_sent, last = read_pcap((daemon.shell.folder / "writes.pcap").read_bytes())[frames.index(requests[-1])]
    variants = [Frame(time_sent, last[:-8] + payload.to_bytes(2, "big") + last[-6:]) for payload in range(1 << 16)]
    (daemon.shell.folder / "variants.pcap").write_bytes(pcap(variants))
    assert set(decode(daemon.shell, "variants.pcap", "infiniband.bth.opcode", "_ws.expert.message")) == {("8", "")}


def test_a_capture_of_the_switch_shows_the_ecn_marks_of_its_queues(start_daemon):
    # The sender's line is faster than the switch, so a queue builds up. It is large enough to lose nothing.
    daemon = start_daemon("--switch-rate=20Mb/s", "--switch-queue=4MiB", "--switch-ecn=10KB,20KB,50%",
                          "--congestion-control=dcqcn", "--dcqcn=line-rate=1Gb/s", "--capture=marks.pcap")
    command = ["ib_write_bw", "-n", 5, "-u", 20]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])

    def settled():
        counted = daemon.counters()
        return counted["rcvd_pkts"] == counted["sent_pkts"] and counted

    counted = wait_for("the queues to empty", settled)
    daemon.stop()
    frames = decode(daemon.shell, "marks.pcap", "ip.dsfield.ecn", "ip.checksum.status")
    congested, good_checksum = "3", "1"
    assert len(frames) == counted["sent_pkts"] and {status for _, status in frames} == {good_checksum}
    assert 0 < sum(ecn == congested for ecn, _ in frames) == counted["switch_ecn_marks"] < len(frames)
    report = json.loads(daemon.shell.output("rocemu", "inspect", "--json", "marks.pcap"))
    assert counted["switch_ecn_marks"] == sum(
        direction["ecn_marks"] for connection in report["connections"] for direction in connection["directions"])


def test_a_slow_reader_holds_traffic_back_and_misses_nothing(start_daemon, shell):
    os.mkfifo(shell.folder / "pipe")
    (shell.folder / "pipe").chmod(0o666)
    reader = shell.start(["sh", "-c", "exec 3<pipe; read go; wc -c <&3"], stdin=-1)
    daemon = start_daemon("--capture", "pipe")
    command = ["ib_write_bw", "-n", 1000, "-u", 17]
    pair = start_pair(command, command, daemon.start)
    wait_for("the backlog to fill", lambda: daemon.count("sent_bytes") > 7 << 20)
    assert daemon.count("sent_bytes") < 20 << 20
    # What is tested is that a wait of twice the ACK timeout has no effect, so there is no condition to wait on.
    time.sleep(2 * 4.096e-6 * 2**17)
    assert daemon.count("local_ack_timeout_err") == 0

    print(file=reader.stdin, flush=True)
    assert [finish(process).status for process in pair] == [0, 0]
    expected = 24 + 16 * daemon.count("sent_pkts") + daemon.count("sent_bytes")
    daemon.stop()
    assert int(reader.communicate()[0]) == expected


def test_a_full_disk_ends_the_capture_and_not_the_traffic(start_daemon):
    daemon = start_daemon("--capture", "/dev/full")
    command = ["ib_write_bw", "-n", 500]
    daemon.pair(command, command)
    assert daemon.stop() == "rocemu: the capture /dev/full ends here: No space left on device\n"
