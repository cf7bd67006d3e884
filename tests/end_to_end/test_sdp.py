"""rocemu-sdp, between rocemu0 and rocemu1, and against a peer that breaks the protocol."""

import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from client_support import await_listener, inject
from processes import is_stopped
from program_pairs import communicate, wait_for
from wireshark import SDP_HEURISTICS, decode

IPV4 = ("127.77.0.1", "127.77.0.2")
IPV6 = ("fd77::1", "fd77::2")
PORT = 5000
MIB = 1 << 20
IDS = {"Hello": 0x00, "HelloAck": 0x01, "DisConn": 0x02, "AbortConn": 0x03, "SendSm": 0x04, "RdmaRdCompl": 0x06,
       "SrcAvailCancel": 0x08, "ChRcvBuf": 0x0B, "ChRcvBufAck": 0x0C, "SrcAvail": 0xFE, "Data": 0xFF}
# An odd length, so that no buffer's size hides a block that is out of place.
NOISE = random.Random(1).randbytes(MIB + 1)


class Side:
    """One rocemu-sdp. The test holds the other end of a socket that is both its input and its output."""

    def __init__(self, daemon, *words, **streams):
        self.daemon = daemon
        self.socket, theirs = socket.socketpair()
        # Only to end a test that hangs.
        self.socket.settimeout(300)
        with theirs:
            self.process = daemon.shell.start(
                ["rocemu", "run", "--quiet", "--socket", daemon.socket, "--", "rocemu-sdp", "--json", *words],
                **{"stdin": theirs, "stdout": theirs, **streams})

    def send(self, data):
        self.socket.sendall(data)

    def end_input(self):
        self.socket.shutdown(socket.SHUT_WR)

    def receive(self, size=-1):
        """That many bytes, or all up to the end."""
        data = b""
        while len(data) != size and (more := self.socket.recv(size - len(data) if size > 0 else MIB)):
            data += more
        return data

    def send_noise(self, size):
        """Ends the input too. Returns the size and the checksum."""
        checksum = 0
        for offset in range(0, size, len(NOISE)):
            block = (struct.pack("II", self.process.pid, offset // len(NOISE)) + NOISE[8:])[:size - offset]
            checksum = zlib.crc32(block, checksum)
            self.send(block)
        self.end_input()
        return size, checksum

    def receive_noise(self):
        size = checksum = 0
        while block := self.socket.recv(MIB):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
        return size, checksum

    def finish(self, status):
        _, messages = communicate(self.process)
        self.socket.close()
        assert self.process.returncode == status, messages
        # Under --checked, `run` adds lines of its own.
        return re.sub(r"^rocemu: .*\n", "", messages, flags=re.MULTILINE)

    def report(self):
        return json.loads(self.finish(0))

    def complaint(self, status=1):
        return self.finish(status).removeprefix("rocemu-sdp: ").strip()


def start_listener(daemon, options="", address=IPV4[0], **streams):
    """Returns the side, and the process id of the program itself."""
    listener = Side(daemon, *options.split(), "--listen", address, PORT, **streams)
    await_listener(daemon)
    return listener, daemon.report("status")["listeners"][0]["pid"]


def start_caller(daemon, options="", addresses=IPV4, **streams):
    return Side(daemon, *options.split(), "--bind", addresses[1], addresses[0], PORT, **streams)


def start(daemon, *options, addresses=IPV4):
    """Takes the listener's options and the caller's, or one string for both."""
    listener, _ = start_listener(daemon, options[0], addresses[0])
    return listener, start_caller(daemon, options[-1], addresses)


def await_connection(one, other):
    one.send(b"?")
    assert other.receive(1) == b"?"


def exchange(sides, size, before_second_reads=lambda first_reader: None):
    """Both ways at once, with equal checksums. Returns the reports."""
    with ThreadPoolExecutor(4) as pool:
        sent = [pool.submit(side.send_noise, size) for side in sides]
        first_reader = pool.submit(sides[0].receive_noise)
        before_second_reads(first_reader)
        received = [sides[1].receive_noise(), first_reader.result()]
    reports = [side.report() for side in sides]
    assert [each.result() for each in sent] == received
    assert [report["sent"] for report in reports] == [report["received"] for report in reversed(reports)]
    return reports


@pytest.fixture
def size(pytestconfig):
    return pytestconfig.getoption("sdp_mib") * MIB


each_mode = pytest.mark.parametrize("mode", ["--no-zero-copy", "--zero-copy-from=16K"], ids=["copy", "zero-copy"])


def assert_mode(reports, mode):
    assert [report["received"]["zero_copy"] > 0 for report in reports] == [mode != "--no-zero-copy"] * 2


@each_mode
def test_both_directions_arrive_whole(daemon, mode, size):
    assert_mode(exchange(start(daemon, mode), size), mode)
    assert daemon.count("qp_failures") == 0


@each_mode
def test_both_directions_arrive_whole_under_loss(start_daemon, mode, size):
    daemon = start_daemon("--seed=1", "--fault=drop=1%")
    assert_mode(exchange(start(daemon, f"{mode} --ack-timeout 10"), size), mode)
    assert min(daemon.count("drop_by_rule"), daemon.count("retransmitted_pkts")) > 20


@each_mode
def test_a_stalled_reader_holds_up_only_its_own_direction(daemon, mode, size):
    sides = start(daemon, mode)

    def await_other_direction(first_reader):
        assert first_reader.result()[0] == size
        assert daemon.count("sent_bytes") < size + 8 * MIB + size // 50

    reports = exchange(sides, size, await_other_direction)
    assert_mode(reports, mode)
    assert daemon.count("qp_failures") == 0


def test_adverts_that_are_cancelled_at_any_moment_lose_nothing(daemon, size):
    exchange(start(daemon, "--zero-copy-from 16K --cancel-after 1"), size)


def test_a_side_without_zero_copy_declines_each_advert(daemon):
    without, other = exchange(start(daemon, "--no-zero-copy", "--zero-copy-from 2"), MIB)
    assert other["adverts"]["declined"] == other["adverts"]["sent"] > 0
    assert (without["adverts"]["sent"], without["received"]["zero_copy"]) == (0, 0)


def test_ipv6_works_too(daemon):
    exchange(start(daemon, "", addresses=IPV6), MIB)


def test_pipes_and_files_carry_the_stream_and_success_is_silent(shell):
    (shell.folder / "original").write_bytes(NOISE * 5)
    result = shell.run("rocemu", "run", "--quiet", "--", "sh", "-ec", f"""
        rocemu-sdp --listen 0.0.0.0 {PORT} </dev/null | cat >copy &
        until rocemu status | grep -q SDP; do :; done
        rocemu-sdp {IPV4[1]} {PORT} <original
        wait""")
    assert (result.returncode, result.stdout) == (0, "") and "rocemu-sdp" not in result.stderr
    assert (shell.folder / "copy").read_bytes() == NOISE * 5


@pytest.mark.parametrize("first", [0, 1], ids=["listener", "caller"])
def test_a_side_that_has_closed_its_half_still_receives(daemon, first):
    sides = start(daemon, "")
    asker, answerer = sides[first], sides[1 - first]
    asker.send(b"question")
    asker.end_input()
    assert answerer.receive() == b"question"
    answerer.send(b"answer")
    assert asker.receive(6) == b"answer"
    answerer.end_input()
    assert asker.receive() == b""
    assert [side.report()["sent"]["copied"] for side in (asker, answerer)] == [8, 6]


@pytest.mark.parametrize("number, ours, theirs", [
    (signal.SIGTERM, "aborted the connection on SIGTERM", "the peer aborted the connection"),
    (signal.SIGKILL, None, "the peer disconnected without DisConn")], ids=["SIGTERM", "SIGKILL"])
def test_a_signal_ends_the_stream_for_both(daemon, number, ours, theirs):
    listener, pid = start_listener(daemon)
    caller = start_caller(daemon)
    await_connection(listener, caller)
    os.kill(pid, number)
    assert caller.complaint() == theirs
    assert ours is None or listener.complaint() == ours


def test_a_reader_that_has_gone_aborts_the_stream(daemon):
    listener, _ = start_listener(daemon, stdout=subprocess.PIPE)
    listener.process.stdout.close()
    caller = start_caller(daemon)
    caller.send(b"unwanted")
    assert caller.complaint() == "the peer aborted the connection"
    assert listener.complaint() == "cannot write to standard output: Broken pipe"


def test_buffers_grow_as_far_as_their_owner_allows(daemon):
    sides = start(daemon, "--no-zero-copy --buffer-size 1K --max-buffer-size 5000",
                  "--no-zero-copy --buffer-size 2K --max-buffer-size 2K")
    reports = exchange(sides, MIB)
    assert [(report["buffer_size"], report["peer_buffer_size"]) for report in reports] == [(5000, 2048), (2048, 5000)]


def test_a_keepalive_passes_a_silent_peer_and_notices_a_dead_one(daemon):
    listener, caller = start(daemon, "--keepalive 1 --ack-timeout 10", "--ack-timeout 10")
    await_connection(caller, listener)
    before = daemon.count("sent_pkts")
    wait_for("a keepalive and its ACK", lambda: daemon.count("sent_pkts") >= before + 2)
    await_connection(caller, listener)
    inject(daemon, "add", "drop=100%")
    assert listener.complaint() == "the peer did not answer a keepalive: transport retry counter exceeded"


@pytest.fixture
def capture(start_daemon):
    """A daemon that has captured every message that rocemu-sdp can send."""
    daemon = start_daemon("--capture", "sdp.pcap")
    listener, pid = start_listener(daemon, "--zero-copy-from 2 --cancel-after 1M --buffer-size 128")
    caller = start_caller(daemon, "--zero-copy-from 2 --cancel-after 1")
    await_connection(caller, listener)

    def callers_packets():
        return daemon.report("counters")["devices"][1]["counters"]["sent_pkts"]

    # A stopped listener reads nothing, so the caller cancels. The bytes then come in Data, and fill small buffers.
    os.kill(pid, signal.SIGSTOP)
    wait_for("the listener to stop", lambda: is_stopped(pid))
    before = callers_packets()
    caller.send(NOISE[:20_000])
    wait_for("SrcAvail and SrcAvailCancel", lambda: callers_packets() == before + 2)
    os.kill(pid, signal.SIGCONT)
    assert listener.receive(20_000) == NOISE[:20_000]
    listener.send(NOISE[:20_000])
    listener.end_input()
    assert caller.receive() == NOISE[:20_000]
    os.kill(pid, signal.SIGTERM)
    assert caller.complaint() == "the peer aborted the connection"
    daemon.stop()
    return daemon.shell


def test_inspect_and_tshark_name_the_messages_as_we_meant_them(capture):
    packets = json.loads(capture.output("rocemu", "inspect", "--json", "--packets", "sdp.pcap"))["packets"]
    ours = {packet["frame"]: packet["sdp"] for packet in packets if "sdp" in packet}
    assert {(sdp["message"], sdp["mid"]) for sdp in ours.values()} == set(IDS.items())

    request = next(packet for packet in packets if "cm" in packet)
    assert [request["cm"][name] for name in ("service_id", "ip_source", "ip_destination")] == [
        hex(0x10000 + PORT), IPV4[1], IPV4[0]]
    assert ours.pop(request["frame"]) == {
        "message": "Hello", "mid": 0, "flags": 0, "bufs": 64, "length": 92, "mseq": 0, "mseq_ack": 0, "version": "2.2",
        "max_adverts": 1, "desired_receive_size": 32768, "receive_size": 32768}
    offer = next(sdp for sdp in reversed(ours.values()) if sdp["message"] == "SrcAvail")
    first_read = next(packet["reth"] for packet in packets if "reth" in packet)
    assert (int(first_read["address"], 16), first_read["rkey"]) == (int(offer["address"], 16) + 64, offer["rkey"])
    assert re.search(r" SDP ChRcvBuf\{mid=11, flags=0, bufs=\d+, length=20, mseq=\d+, mseq_ack=\d+, size=65520\}",
                     capture.output("rocemu", "inspect", "--packets", "sdp.pcap"))

    # tshark 4.0 does not decode the Hello in a REQ.
    columns = ["frame.number", "_ws.col.Info", *(f"infiniband_sdp.bsdh.{name}" for name in
                                                 ("mid", "bufs", "len", "mseq", "mseqack"))]
    theirs = {int(frame): rest for frame, *rest in decode(capture, "sdp.pcap", *columns, heuristics=SDP_HEURISTICS)}
    for frame, sdp in ours.items():
        info, *numbers = theirs[frame]
        assert [int(number, 0) for number in numbers] == [sdp[name] for name in
                                                          ("mid", "bufs", "length", "mseq", "mseq_ack")], frame
        assert f"(SDP {sdp['message']})" in info


def message(name, mseq, body=b"", *, bufs=100, length=None, mseq_ack=0):
    length = 16 + len(body) if length is None else length
    return struct.pack(">BBHIII", IDS.get(name, name), 0, bufs, length, mseq, mseq_ack) + body


def hello(name="Hello", *, version=0x22, adverts=1, receive_size=4096, **bsdh):
    sizes = struct.pack(">II", receive_size, receive_size)
    return message(name, 0, (bytes([version, 0, 0, adverts]) + sizes).ljust(180 if name == "HelloAck" else 76, b"\0"),
                   **bsdh)


def start_raw_peer(daemon, role, *data):
    return daemon.start(["raw_sdp_peer", role, IPV4[0], PORT, *(each.hex() for each in data)])


def test_a_peer_that_leaves_after_closing_only_its_own_half_is_a_failure(daemon):
    listener, _ = start_listener(daemon)
    peer = start_raw_peer(daemon, "connect", hello(), message("Data", 1, b"ping"), message("DisConn", 2))
    assert listener.receive() == b"ping"
    os.killpg(peer.pid, signal.SIGTERM)
    assert listener.complaint() == "the peer disconnected before it had the end of our stream"


def advert(length, rkey=0xBAD):
    return struct.pack(">IIQ", length, rkey, 0x1000)


@pytest.mark.parametrize("bad, cause", [
    (message("Data", 2, b"bad", length=20), "bad length: the BSDH says 20 bytes, and the message has 19"),
    (message("Data", 2)[:15], "bad length: a message of 15 bytes ends within its headers"),
    (message("RdmaRdCompl", 2, b"\0"), "bad length: a message of 17 bytes ends within its headers"),
    (message("Data", 2, bytes(2000)), "bad length: a message was longer than its receive buffer"),
    (message("SrcAvail", 2, advert(2) + b"bad"), "SrcAvail has a bad length: it offers 2 bytes, and carries 3"),
    (message("Data", 3, b"bad"), "MSeq 3 where 2 was due"),
    (message("Data", 2, b"bad", mseq_ack=9), "MSeqAck 9"),
    (message(0x55, 2, b"bad"), "message 0x55 (unknown)"),
], ids=["length", "runt", "cut", "long", "advert", "mseq", "mseq-ack", "unknown"])
def test_a_bad_message_ends_the_stream_after_the_bytes_before_it(daemon, bad, cause):
    listener, _ = start_listener(daemon, "--buffer-size 1K")
    peer = start_raw_peer(daemon, "connect", hello(), message("Data", 1, b"good"), bad, message("Data", 3, b"late"))
    assert listener.receive() == b"good"
    assert cause in listener.complaint()
    # A message that is too long fails the QP, which leaves no way to send AbortConn.
    assert re.findall(r"^(..)\w{30}$", communicate(peer)[0], re.MULTILINE) == ([] if len(bad) > 1024 else ["03"])


def test_a_peer_that_overruns_its_credits_ends_the_stream(daemon):
    listener, _ = start_listener(daemon)
    start_raw_peer(daemon, "connect", hello(), *(message("Data", mseq, bytes([mseq])) for mseq in range(1, 66)))
    assert listener.receive() == bytes(range(1, 65))
    assert listener.complaint() == "the peer overran its credits: it sent MSeq 65, and had credit up to 64"


def test_an_advert_that_cannot_be_read_ends_the_stream(daemon):
    listener, _ = start_listener(daemon)
    start_raw_peer(daemon, "connect", hello(), message("SrcAvail", 1, advert(100) + b"first"))
    assert listener.receive() == b"first"
    assert listener.complaint() == "cannot read what the peer's SrcAvail offers: remote access error"


@pytest.mark.parametrize("bad, cause", [
    (hello(adverts=0), "it allows no SrcAvail"), (hello(bufs=2), "it gives 2 credits, and Data needs 3"),
    (hello(receive_size=16), "its receive size is 16, and the least is 64"),
    (hello(length=91), "its length is 91, not 92"), (hello("Data"), "its message ID is 0xff"),
    (hello(mseq_ack=1), "its MSeq and MSeqAck are not both 0"),
], ids=["adverts", "credits", "size", "length", "id", "mseq"])
def test_a_bad_hello_is_refused(daemon, bad, cause):
    listener, _ = start_listener(daemon)
    assert "the peer refused" in communicate(start_raw_peer(daemon, "connect", bad))[0]
    assert listener.complaint() == f"the peer sent a bad Hello: {cause}"


def test_another_major_version_is_refused_in_either_greeting(daemon):
    assert "rdma_connect: Invalid argument" in communicate(start_raw_peer(daemon, "connect", hello(version=0x32)))[0]
    start_raw_peer(daemon, "listen", hello("HelloAck", version=0x32))
    await_listener(daemon)
    assert start_caller(daemon).complaint() == "the peer sent a bad HelloAck: its major version is 3, not 2"


def test_sdp_has_ports_of_its_own(daemon):
    daemon.start(["rocemu-traffic", "--port", PORT])
    await_listener(daemon)
    assert start_caller(daemon).complaint() == f"cannot connect to {IPV4[0]} port {PORT}: nobody listens there"


def test_bad_arguments_are_explained(shell):
    for words, complaint in [("127.77.0.1", "give an address and a port"), ("127.77.0.1 0", "the port"),
                             ("host 1", "not an IPv4 or IPv6 address"), ("--buffer-size 65K ::1 1", "--buffer-size"),
                             ("--listen --bind ::1 ::1 1", "--bind cannot go with --listen"),
                             ("--no-zero-copy --zero-copy-from 9 ::1 1", "cannot go with")]:
        result = shell.run("rocemu-sdp", *words.split())
        assert result.returncode == 2 and complaint in result.stderr, result.stderr
    assert "standard input is closed" in shell.run("sh", "-c", "rocemu-sdp ::1 1 <&-").stderr
    assert "Example:" in shell.output("rocemu-sdp", "--help")
