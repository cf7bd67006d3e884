"""rocemu-rds, between rocemu0 and rocemu1."""

import os
import signal
import struct
from pathlib import Path

import pytest
from client_support import Program, await_more_data, connected_qps, inject, sabotage
from processes import is_stopped
from program_pairs import wait_for

LINUX_CAPTURE = Path(__file__).resolve().parents[1] / "captures/rds-datagrams.pcap"
IPV4 = ("127.77.0.1", "127.77.0.2")
IPV6 = ("fd77::1", "fd77::2")
CM_PORTS = {IPV4: 18634, IPV6: 16385}
HEADER_SIZE = 48
SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY, UD_SEND = 0, 1, 2, 4, 0x64
REQ, REP = b"\x00\x10", b"\x00\x13"


def start(daemon, *options, addresses=IPV4, prefixes=((), ())):
    """Takes each side's options, or one string for both."""
    peers = []
    for (local, remote), words, prefix in zip((addresses, addresses[::-1]), options * 2, prefixes):
        peers.append(Program(daemon, *prefix, "rocemu-rds", *words.split(), local, remote))
    return peers


def start_streaming(daemon, options=""):
    """Returns the peers and their process ids, once data flows."""
    peers = start(daemon, f"--duration 3600 {options}")
    pids = [peer.await_listening(CM_PORTS[IPV4], address) for peer, address in zip(peers, IPV4)]
    await_more_data(daemon)
    return peers, pids


class Capture:
    """The CM messages and whole sends in a pcap file of RoCEv2 over IPv4."""

    def __init__(self, path):
        self.mads, self.sends, begun = [], [], {}
        data, offset = path.read_bytes(), 24
        while offset < len(data):
            size, = struct.unpack_from("<I", data, offset + 8)
            frame = data[offset + 16:offset + 16 + size]
            offset += 16 + size
            source, destination, opcode, flags = frame[26:30], frame[30:34], frame[42], frame[43]
            payload = frame[54:len(frame) - 4 - (flags >> 4 & 3)]
            if opcode == UD_SEND:
                self.mads.append((source, destination, payload[8:]))
            elif opcode in (SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY):
                begun[source] = begun.get(source, b"") + payload
                if opcode in (SEND_LAST, SEND_ONLY):
                    self.sends.append((source, bool(flags & 0x80), begun.pop(source)))

    def greeting(self, attribute, offset):
        """The first such message, and what follows the two addresses in its private data."""
        source, destination, mad = next(each for each in self.mads if each[2][16:18] == attribute)
        assert mad[24 + offset:][:8] == source + destination
        return mad[24:], mad[24 + offset + 8:]

    def first_speakers_sends(self):
        """Each with its solicited bit. The other side's acks depend on what it had heard by then."""
        return [(solicited, send) for source, solicited, send in self.sends if source == self.sends[0][0]]


@pytest.mark.parametrize("addresses", [IPV4, IPV6])
def test_two_different_streams_arrive_whole(daemon, addresses):
    peers = start(daemon, "--count 700 --size 0-9,4095-4097,8192,1-30K", "--count 5 --size 1M", addresses=addresses)
    first, second = (peer.report() for peer in peers)
    assert (first["sent"], second["received"], second["sent"], first["received"]) == (700, 700, 5, 5)
    assert [report["congestion_maps"] for report in (first, second)] == [1, 1]
    assert [report["retransmitted"] + report["duplicates_dropped"] for report in (first, second)] == [0, 0]
    assert daemon.count("sent_bytes") > 5 << 20
    assert [peer.messages for peer in peers] == ["", ""]


def test_the_wire_holds_the_same_bytes_as_linux_sends(start_daemon):
    daemon = start_daemon("--capture", "rds.pcap")
    text = "hello from 192.0.2.2"
    for peer in [Program(daemon, "rocemu-rds", "--count", 1, "--text", text, *pair) for pair in (IPV4, IPV4[::-1])]:
        assert peer.report()["received"] == 1 and peer.messages == f"rocemu-rds: received: {text}\n"
    daemon.stop()
    ours, linux = Capture(daemon.shell.folder / "rds.pcap"), Capture(LINUX_CAPTURE)

    (our_request, our_greeting), (request, greeting) = (each.greeting(REQ, 176) for each in (ours, linux))
    assert our_request[8:16] == request[8:16], "the service id"
    assert our_greeting == greeting
    assert ours.greeting(REP, 36)[1] == linux.greeting(REP, 36)[1]

    # Two fragments of a congestion map, a datagram and an acknowledgement.
    expected = linux.first_speakers_sends()[:4]
    assert [len(send) - HEADER_SIZE for _, send in expected] == [4096, 4096, len(text), 0]
    assert ours.first_speakers_sends() == expected


def test_both_sides_connect_at_once(daemon):
    pause = sabotage(daemon, "pause")
    peers = start(daemon, "--count 300", prefixes=(pause, pause))
    pids = [peer.await_listening(CM_PORTS[IPV4], address) for peer, address in zip(peers, IPV4)]
    # Both listen before either sends its request, and both requests arrive before either is answered.
    for requests in (0, 2):
        wait_for("both to stop", lambda: daemon.count("cm_tx_req") == requests and all(map(is_stopped, pids)))
        assert daemon.count("cm_tx_rej") == daemon.count("cm_tx_rep") == 0
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    for peer in peers:
        report = peer.report()
        assert report["connection_races"] >= 1
        assert (report["connections"], report["sent"], report["received"]) == (1, 300, 300)
    assert daemon.count("cm_tx_rej") >= 2


def test_killed_qps_lose_and_double_nothing(daemon):
    peers, pids = start_streaming(daemon, "--size 0-20K")
    victims = [0, 1, 1, 0, 0, 1] * 2
    for side in victims:
        qpn, = connected_qps(daemon, pids[side])
        inject(daemon, "kill-qp", f"rocemu{side}", qpn)
        wait_for("a new connection", lambda: connected_qps(daemon, pids[side]) not in ([], [qpn]))
        await_more_data(daemon)
    for pid in pids:
        os.kill(pid, signal.SIGTERM)

    # Each side has checked that every datagram had the next number.
    first, second = (peer.report() for peer in peers)
    for sender, receiver in ((first, second), (second, first)):
        assert sender["sent"] == receiver["received"] > 0
        assert sender["connections"] == len(victims) + 1
        assert sender["retransmitted"] >= receiver["duplicates_dropped"]
    assert [peer.messages.count("a fatal event") for peer in peers] == [victims.count(0), victims.count(1)]
    assert first["duplicates_dropped"] + second["duplicates_dropped"] > 0


def test_a_link_flap_loses_and_doubles_nothing(daemon):
    peers, pids = start_streaming(daemon, "--size 0-20K")
    daemon.command("link", "down", "rocemu1")
    wait_for("retries to run out", lambda: daemon.count("retry_exceeded_err"))
    daemon.command("link", "up", "rocemu1")
    wait_for("a new connection", lambda: daemon.count("cm_rx_rtu") > 1)
    await_more_data(daemon)
    for pid in pids:
        os.kill(pid, signal.SIGTERM)

    first, second = (peer.report() for peer in peers)
    for sender, receiver in ((first, second), (second, first)):
        assert sender["sent"] == receiver["received"] > 0
        assert sender["connections"] > 1


def test_damage_is_found(daemon):
    for kind, offset, finding in [
            ("flip", HEADER_SIZE + 57, "datagram 2 of 100 bytes: offset 57 holds"),
            ("flip", HEADER_SIZE, "datagram 2 was due, but what came has the number 3"),
            ("flip", 7, "a header with a wrong checksum"),
            ("shorten", 0, "a fragment that does not fit sequence number 3")]:
        sender, receiver = start(daemon, "--size 100", prefixes=(sabotage(daemon, kind, HEADER_SIZE + 100, offset), ()))
        assert finding in receiver.complaint()
        sender.process.terminate()
        sender.process.wait()


def test_a_peer_that_dies_is_given_up(daemon):
    (survivor, _), pids = start_streaming(daemon, "--timeout 2")
    os.kill(pids[1], signal.SIGKILL)
    last_line = survivor.complaint().splitlines()[-1]
    assert "no progress with 127.77.0.2" in last_line and last_line.endswith("nobody listens there")


def test_a_removed_device_ends_the_program(daemon):
    peers, _ = start_streaming(daemon)
    inject(daemon, "remove-device", "rocemu0")
    assert "device" in peers[0].complaint().splitlines()[-1]


def test_an_unknown_host_is_refused(daemon):
    alone = Program(daemon, "rocemu-rds", "--timeout", 3600, *IPV4)
    alone.await_listening(CM_PORTS[IPV4])
    assert "cannot listen on 127.77.0.1" in Program(daemon, "rocemu-rds", *IPV4).complaint(2)
    assert "refused" in Program(daemon, "rocemu-traffic", "--port", CM_PORTS[IPV4], IPV4[0]).complaint()
    assert alone.process.stderr.readline() == (
        "rocemu-rds: refused a connection that is not RDS 3.1 or 4 from 127.77.0.2\n")
    alone.await_listening(CM_PORTS[IPV4])


def test_a_missing_peer_is_named(daemon):
    assert Program(daemon, "rocemu-rds", "--timeout", 2, *IPV4).complaint() == (
        "rocemu-rds: no connection to 127.77.0.2 port 18634 for 2 s: nobody listens there\n")


def test_bad_usage_gets_one_line_and_status_2(shell):
    for words, cause in [
            ("::1", "our address and the peer's"), ("::1 ::1", "must differ"), ("::1 127.0.0.1", "IPv4 and the other"),
            (":: ::1", "the address of a device"), ("::1 x", "'x' is not"), ("::1 ::2 --size 2M", "--size"),
            ("::1 ::2 --port 0", "--port"), ("::1 ::2 --text a --size 1", "cannot go with --text")]:
        result = shell.run("rocemu-rds", *words.split())
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), words
        assert cause in result.stderr
    assert "Example:" in shell.output("rocemu-rds", "--help")
