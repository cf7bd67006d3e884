"""`rocemu replay`: the files that it writes, and captures sent to live QPs."""

import json
import os
import shutil
import time

import capture_forms as forms
import pytest
from capture_forms import CAPTURES, Frame, each, pcap, read_pcap, soft_roce
from program_pairs import communicate, wait_for

SLOT, RDMA_SLOTS, GRH = 8192, 4, 40


def sent_data(size):
    """What the program in the captures sends and writes."""
    return bytes(index % 251 for index in range(size))


def test_messages_are_written_whole_and_once(shell):
    shutil.copy(CAPTURES / "rc-loss.pcap", shell.folder)
    shell.output("rocemu", "replay", "rc-loss.pcap", "--write-messages", "out")
    assert {file.name: file.read_bytes() for file in (shell.folder / "out").iterdir()} == {
        "00000001-write.bin": sent_data(6144), "00000012-send.bin": sent_data(100), "00000014-send.bin": sent_data(101),
        "00000017-read.bin": bytes((262144 + index) % 251 ^ 0xFF for index in range(4096))}
    again = shell.run("rocemu", "replay", "rc-loss.pcap", "--write-messages", "out")
    assert again.returncode == 2 and "the folder out is not empty" in again.stderr


def test_a_message_that_the_capture_has_in_part_is_named_so(shell):
    (shell.folder / "late.pcap").write_bytes(pcap(soft_roce("rc-ackreq-cadence")[10:]))
    shell.output("rocemu", "replay", "late.pcap", "--write-messages", "out")
    (file,) = (shell.folder / "out").iterdir()
    assert (file.name, file.read_bytes()) == ("00000001-write.partial", sent_data(51200)[2560:])


def test_our_frames_are_the_same_each_time_and_can_stand_in_for_the_captured_ones(shell):
    shutil.copy(CAPTURES / "rc-loss.pcap", shell.folder)
    reports = {shell.output("rocemu", "replay", "rc-loss.pcap", "--write-frames", name) for name in ("one", "two")}
    ours = (shell.folder / "one").read_bytes()
    assert len(reports) == 1 and ours == (shell.folder / "two").read_bytes()

    requests = [frame for frame in soft_roce("rc-loss") if frame.data[29] == 2]
    (shell.folder / "both").write_bytes(pcap(sorted(requests + read_pcap(ours), key=lambda frame: frame.nanoseconds)))
    report = json.loads(shell.output("rocemu", "replay", "both", "--json"))
    assert (report["divergences"], report["finding_counts"]["sequence-nak"]) == ([], 1)
    assert report["coverage"]["checked"] == report["frames"] > len(requests)


def test_passive_memory_turns_a_note_into_a_divergence(shell):
    frames = soft_roce("rc-atomics")
    frames[3] = Frame(frames[3].nanoseconds, frames[3].data[:58] + bytes(8) + frames[3].data[66:])
    (shell.folder / "input").write_bytes(pcap(each(forms.roce_v1, frames)))
    assert "note       Frame 4: the fetch-add of frame 3 finds other data" in shell.output("rocemu", "replay", "input")
    strict = shell.run("rocemu", "replay", "input", "--passive-memory", "--json")
    assert (strict.returncode, json.loads(strict.stdout)["divergences"][0]["frame"]) == (1, 4)


class LiveQp:
    """On rocemu0, with rocemu1 for its peer."""

    def __init__(self, daemon, transport="rc", ipv6=False):
        self.daemon, self.shell = daemon, daemon.shell
        self.address = "fd77::1" if ipv6 else "127.77.0.1"
        gids = (2, "fd77::2") if ipv6 else (0, "::ffff:127.77.0.2")
        self.process = daemon.shell.start(
            ["rocemu", "run", "--socket", daemon.socket, "--", "idle_qp", transport, *gids, "memory"])
        self.numbers = json.loads(self.process.stdout.readline())

    def replay(self, content, *options, status=0, **changes):
        (self.shell.folder / "input").write_bytes(content)
        numbers = [word for name, value in {**self.numbers, **changes}.items() for word in (f"--{name}", value)]
        result = self.shell.run("rocemu", "replay", "input", "--json", "--socket", self.daemon.socket,
                                "--to", self.address, *numbers, *options)
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)["live"] if status < 2 else result.stderr

    def stop(self):
        """Returns the memory for RDMA, and what each receive has got."""
        self.process.terminate()
        output, _ = communicate(self.process)
        lengths = map(int, output.split())
        memory = (self.shell.folder / "memory").read_bytes()
        received = [memory[SLOT * slot:][:size] for slot, size in enumerate(lengths, RDMA_SLOTS)]
        return memory[:RDMA_SLOTS * SLOT], received


def memory_with(data, offset=0):
    return (bytes(offset) + data).ljust(RDMA_SLOTS * SLOT, b"\0")


@pytest.mark.parametrize("ipv6", [False, True], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("make", [pcap, lambda frames: pcap(forms.erf_records(frames), forms.ERF)], ids=["RoCE", "IB"])
def test_a_captured_write_lands_in_the_clients_memory(daemon, make, ipv6):
    qp = LiveQp(daemon, ipv6=ipv6)
    outcome = qp.replay(make(soft_roce("rc-write")), va=qp.numbers["va"] + 100)
    assert [outcome[key] for key in ("sent", "responses", "naks", "failure")] == [10, 5, 0, None]
    assert qp.stop() == (memory_with(sent_data(4098), 100), [])
    assert daemon.count("drop_") == 0


def test_a_capture_with_losses_and_retries_has_each_effect_once(daemon):
    qp = LiveQp(daemon)
    read_address, atomic_address, ours = 0x7F0B6124B000, 0x7F0B6130AFF8, qp.numbers["va"]
    outcome = qp.replay(pcap(soft_roce("rc-loss")), "--speed", "max",
                        "--va", f"{read_address:#x}={ours:#x}", "--va", f"{atomic_address}={ours + 8000}")
    assert (outcome["naks"], outcome["failure"]) == (1, None)
    expected = sent_data(6144).ljust(8000, b"\0") + (1).to_bytes(8, "little")
    assert qp.stop() == (memory_with(expected), [sent_data(100), sent_data(101)])


@pytest.mark.parametrize("speed", [1, 4])
def test_no_request_leaves_before_its_time(start_daemon, speed):
    daemon = start_daemon("--capture", "live.pcap")
    frames = [Frame(index * 100_000_000, frame.data) for index, frame in enumerate(soft_roce("rc-write")[:6])]
    qp = LiveQp(daemon)
    start = time.time_ns()
    qp.replay(pcap(frames), "--speed", speed)
    daemon.stop()
    times = [frame.nanoseconds for frame in read_pcap((daemon.shell.folder / "live.pcap").read_bytes())]
    assert len(times) == 6
    assert times[4] - start >= 400_000_000 / speed


def test_unreliable_messages_arrive_too(daemon):
    qp = LiveQp(daemon, "uc")
    assert qp.replay(pcap(soft_roce("uc-loss")))["sent"] == 5
    wait_for("the packets to arrive", lambda: daemon.count("rcvd_pkts") == 5)
    assert qp.stop()[1] == [sent_data(10), sent_data(11), sent_data(12)]

    qp = LiveQp(daemon, "ud")
    assert qp.replay(pcap(soft_roce("ud-pingpong")), "--sender", "192.0.2.1", "--from-qp", 9)["sent"] == 8
    wait_for("the datagrams to arrive", lambda: daemon.count("rcvd_pkts") == 13)
    assert [len(message) for message in qp.stop()[1]] == [GRH + 509] * 8


@pytest.mark.parametrize("changes, words", [
    ({"rkey": 1}, "Are --rkey and --va those of its region?"),
    ({"psn": 77}, "--psn is not the one that it expects"),
    ({"to-qp": 0x7777}, "The QP did not answer"),
], ids=["rkey", "psn", "qp"])
def test_a_qp_that_does_not_take_it_gives_status_1_and_advice(daemon, changes, words):
    qp = LiveQp(daemon)
    assert words in qp.replay(pcap(soft_roce("rc-write")), status=1, **changes)["failure"]
    assert qp.stop() == (memory_with(b""), [])


def test_what_cannot_be_sent_gives_status_2(start_daemon):
    qp = LiveQp(start_daemon("--mtu", 1024))
    writes = soft_roce("rc-write")
    assert "no requests that fit" in qp.replay(pcap(writes), "--sender", "192.0.2.1", status=2)
    assert "no device has the address 127.77.0.9" in qp.replay(pcap(writes), "--from", "127.77.0.9", status=2)
    assert "the snap length has cut off its headers" in qp.replay(pcap(writes, snap=60), status=2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_only_the_daemons_own_user_may_send_raw_packets(start_daemon, shell):
    daemon = start_daemon("--group", "nogroup", as_ordinary_user=False)
    assert "only root and the user who started" in LiveQp(daemon).replay(pcap(soft_roce("rc-write")), status=2)
