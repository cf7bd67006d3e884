"""`rocemu inspect`: its counts beside tshark's, its reports, and the files that it takes."""

import gzip
import json
import os
import pty
import random
import re
import shutil
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import capture_forms as forms
import pytest
from capture_forms import CAPTURES, Frame, each, pcap, pcapng, soft_roce
from program_pairs import wait_for
from wireshark import column, decode


def examine(shell, content, *options, command="inspect", status=0):
    (shell.folder / "input").write_bytes(content)
    result = shell.run("rocemu", command, "input", "--json", *options)
    assert result.returncode == status, result.stderr + result.stdout
    return json.loads(result.stdout)


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


def check_against_tshark(shell, files):
    for name in (shutil.copy(file, shell.folder) for file in files):
        theirs = column(shell, name, "infiniband.bth.opcode")
        ours = json.loads(shell.output("rocemu", "replay", name, "--json", "--packets"))
        assert ours["frames"] == len(theirs), name
        assert {packet["frame"]: packet["bth"]["opcode"] for packet in ours["packets"]} == {
            frame: int(opcode) for frame, opcode in enumerate(theirs, 1) if opcode}, name
        assert ours["opcodes"] == Counter(packet["bth"]["name"] for packet in ours["packets"])
        assert (ours["rdma_packets"], ours["icrc_bad"], ours["divergences"]) == (len(ours["packets"]), 0, [])
        assert ours["coverage"]["checked"] >= 0.95 * ours["coverage"]["rc_packets"], name


def test_every_frame_of_soft_roce_is_counted_as_tshark_counts_it(shell):
    check_against_tshark(shell, sorted(CAPTURES.glob("*.pcap")))


@pytest.mark.skipif("ROCEMU_EXTRA_CAPTURES" not in os.environ,
                    reason="other people's captures are not shipped; name their folder in ROCEMU_EXTRA_CAPTURES")
def test_every_frame_of_public_captures_is_counted_as_tshark_counts_it(shell):
    files = sorted(Path(os.environ["ROCEMU_EXTRA_CAPTURES"]).glob("*.pcap"))
    assert files
    check_against_tshark(shell, files)


def test_findings_come_first_and_loss_is_no_failure(shell):
    shutil.copy(CAPTURES / "rc-loss.pcap", shell.folder)
    lines = shell.output("rocemu", "inspect", "rc-loss.pcap").splitlines()
    assert lines[0] == "Findings in rc-loss.pcap: no violation, no damaged frame, 8 events, 1 note"
    assert "Frame 3: PSN 0x001002 is missing before this packet from 192.0.2.2" in lines[1]
    assert "    operations   2 send, 1 write, 1 read, 1 atomic" in lines
    assert "    sent again   4 after a NAK, 3 after a timeout" in lines


def test_the_json_of_a_connection(shell):
    report = examine(shell, pcap(soft_roce("rc-write")))
    (connection,) = report["connections"]
    writer, responder = connection["directions"]
    assert (connection["transport"], connection["link"], connection["mtu"]) == ("RC", "RoCEv2", 1024)
    assert (writer["source"], writer["first_psn"], writer["operations"]) == ("192.0.2.2", 0x1000, {"write": 5})
    assert (writer["source_qp"], responder["source_qp"]) == (responder["destination_qp"], writer["destination_qp"])
    assert writer["bytes"] == 5 + 1024 + 1025 + 4098
    assert writer["goodput_bits_per_second"] == pytest.approx(8 * writer["bytes"] / connection["seconds"])
    assert writer["ack_latency_seconds"]["samples"] == 5
    assert [(region["length"], region["written"]) for region in writer["regions"]] == [(4098, True)]


def test_listed_fields_are_those_that_tshark_decodes(shell):
    packets = examine(shell, pcap(soft_roce("cm-rping-vlan")), "--packets")["packets"]
    fields = {"vlan.id": "vlan.id", "infiniband.bth.destqp": "bth.dest_qp", "infiniband.bth.psn": "bth.psn",
              "infiniband.reth.va": "reth.address", "infiniband.reth.r_key": "reth.rkey",
              "infiniband.aeth.msn": "aeth.msn", "infiniband.deth.q_key": "deth.qkey",
              "infiniband.mad.transactionid": "cm.transaction"}
    rows = decode(shell, "input", *fields)
    assert len(rows) == len(packets)
    for row, packet in zip(rows, packets):
        ours = [packet.get(header, {}).get(name) for header, name in (path.split(".") for path in fields.values())]
        assert [None if value is None else int(str(value), 0) for value in ours] == [
            int(value, 0) if value else None for value in row]
    assert [packet["cm"]["message"] for packet in packets if "cm" in packet] == ["REQ", "REP", "RTU", "DREQ", "DREP"]
    assert "ip_destination_port=7174" in shell.output("rocemu", "inspect", "input", "--packets").splitlines()[0]


def test_messages_are_rebuilt_once_however_often_they_were_sent(shell):
    messages = examine(shell, pcap(soft_roce("rc-loss")), "--messages")["messages"]
    assert [(message["operation"], message["bytes"]) for message in messages] == [
        ("write", 6144), ("send", 100), ("send", 101), ("read", 4096), ("atomic", 8)]
    assert " RC write of 6144 bytes, PSN 0x001000" in shell.output("rocemu", "inspect", "input", "--messages")


def test_filters_choose_a_connection_and_keep_the_frame_numbers(shell):
    content = pcap(soft_roce("rc-ipv6") + soft_roce("cm-rping-vlan"))
    first, second = examine(shell, content)["connections"]
    for options, wanted in [(["--address", "2001:db8::1"], first), (["--address", "198.51.100.2"], second),
                            (["--qp", hex(second["directions"][0]["source_qp"])], second)]:
        assert examine(shell, content, *options)["connections"] == [{**wanted, "number": 1}]


def on_two_links(frames):
    mixed = [Frame(time, forms.cooked(data) if index % 2 else data) for index, (time, data) in enumerate(frames)]
    return pcapng(mixed, links=(forms.ETHERNET, forms.COOKED), interface_of=lambda index: index % 2)


FORMS = {
    "big-endian": lambda frames: pcap(frames, order=">"),
    "nanoseconds": lambda frames: pcap(frames, unit=1),
    "big-endian nanoseconds": lambda frames: pcap(frames, order=">", unit=1),
    "pcapng": pcapng,
    "pcapng in two sections": lambda frames: pcapng(frames[:7], order=">") + pcapng(frames[7:]),
    "pcapng with two kinds of link": on_two_links,
    "gzip": lambda frames: gzip.compress(pcap(frames)),
    "gzip of pcapng": lambda frames: gzip.compress(pcapng(frames)),
    "padding": lambda frames: pcap(each(lambda data: data.ljust(128, b"\xaa"), frames)),
    "FCS": lambda frames: pcap(each(forms.with_fcs, frames)),
    "VLAN": lambda frames: pcap(each(forms.tagged("81006064"), frames)),
    "two VLANs": lambda frames: pcap(each(forms.tagged("88a8000a81000064"), frames)),
    "cooked": lambda frames: pcap(each(forms.cooked, frames), forms.COOKED),
    "cooked v2": lambda frames: pcap(each(forms.cooked2, frames), forms.COOKED2),
    "raw IP": lambda frames: pcap(each(lambda data: data[14:], frames), forms.RAW_IP),
    "ERSPAN I": lambda frames: pcap(each(forms.erspan(1), frames)),
    "ERSPAN II": lambda frames: pcap(each(forms.erspan(2), frames)),
    "ERSPAN III with FCS": lambda frames: pcap(each(forms.erspan(3), each(forms.with_fcs, frames))),
    "VXLAN": lambda frames: pcap(each(forms.vxlan, frames)),
}


@pytest.mark.parametrize("name", ["rc-loss", "rc-ipv6", "cm-rping"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_file_gives_the_result_of_the_clean_one(shell, name, form):
    frames = soft_roce(name)
    assert examine(shell, FORMS[form](frames), command="replay") == examine(shell, pcap(frames), command="replay")


@pytest.mark.parametrize("link, make", [
    ("RoCEv1", lambda frames: pcap(each(forms.roce_v1, frames))),
    ("InfiniBand", lambda frames: pcap(forms.erf_records(frames), forms.ERF)),
    ("InfiniBand", lambda frames: b"".join(record.data for record in forms.erf_records(frames))),
], ids=["RoCEv1", "ERF in pcap", "ERF"])
def test_older_link_types_give_the_result_of_ethernet(shell, link, make):
    frames = soft_roce("rc-loss")
    clean = json.dumps(examine(shell, pcap(frames), command="replay")).replace("RoCEv2", link)
    if link == "InfiniBand":
        clean = clean.replace("192.0.2.", "lid:")
    assert examine(shell, make(frames), command="replay") == json.loads(clean)
    opcodes = column(shell, "input", "infiniband.bth.opcode")
    assert len(opcodes) == len(frames) and all(opcodes)


@pytest.mark.parametrize("pipe", ["cat", "gzip -c"])
def test_standard_input(shell, pipe):
    clean = examine(shell, pcapng(soft_roce("rc-loss")))
    piped = json.loads(shell.output("sh", "-c", f"{pipe} input | rocemu inspect --json -"))
    assert piped == {**clean, "file": "standard input"}


def test_a_long_capture_gives_the_same_report_where_no_thread_can_start(shell):
    frames = soft_roce("rc-loss")
    spread = [one for frame in frames for one in [frame, *[Frame(frame[0], bytes(60))] * 1500]]
    report = examine(shell, pcap(spread), command="replay")
    assert report["frames"] == len(spread) > 40_000
    assert report["coverage"] == examine(shell, pcap(frames), command="replay")["coverage"]
    (shell.folder / "input").write_bytes(pcap(spread))
    # A thread's stack would not fit into the address space.
    limited = shell.output("prlimit", f"--stack={2 << 30}", f"--as={1 << 30}", "rocemu", "replay", "input", "--json")
    assert json.loads(limited) == report


def test_unrelated_traffic_only_moves_the_frame_numbers(shell):
    frames = soft_roce("rc-loss")
    others = [forms.over_udp(53, bytes(40)), forms.over_ipv4(6, bytes(20)), b"\xff" * 60, b"", forms.vxlan(bytes(9))]
    mixed = [one for index, frame in enumerate(frames) for one in (Frame(frame[0], others[index % 5]), frame)]
    clean, report = examine(shell, pcap(frames)), examine(shell, pcap(mixed))
    assert (report["frames"], report["rdma_packets"]) == (2 * len(frames), len(frames))
    assert [finding["frame"] for finding in report["findings"]] == [2 * one["frame"] for one in clean["findings"]]
    assert report["connections"][0]["directions"] == clean["connections"][0]["directions"]


def test_a_capture_on_any_interface_has_duplicates_and_no_more_retransmissions(shell):
    frames = soft_roce("rc-loss")
    doubled = [Frame(time, forms.cooked2(data, interface)) for time, data in frames for interface in (2, 3)]
    clean, report = examine(shell, pcap(frames)), examine(shell, pcap(doubled, forms.COOKED2), command="replay")
    assert report["doubled_packets"] == len(frames)
    assert report["finding_counts"] == {**clean["finding_counts"], "doubled": 1}
    assert report["connections"][0]["directions"] == clean["connections"][0]["directions"]


def test_a_short_snap_length_is_a_note(shell):
    report = examine(shell, pcap(soft_roce("rc-write"), snap=96), command="replay")
    assert (kinds(report), report["icrc_bad"], report["cut_packets"]) == (["snap-length"], 0, 6)


@pytest.mark.parametrize("command", ["inspect", "replay"])
def test_a_bad_icrc_gives_status_1_and_both_values(shell, command):
    frames = soft_roce("rc-write")
    good = frames[2].data[-4:].hex()
    frames[2] = Frame(frames[2].nanoseconds, frames[2].data[:-4] + bytes.fromhex("01020304"))
    report = examine(shell, pcap(frames), command=command, status=1)
    assert report["icrc_bad"] == 1
    assert [report["findings"][0][key] for key in ("frame", "expected", "seen")] == [3, f"0x{good}", "0x01020304"]


@pytest.mark.parametrize("command", ["inspect", "replay"])
def test_a_violation_gives_status_1(shell, command):
    frames = soft_roce("rc-write")
    frames[5] = Frame(frames[5].nanoseconds, frames[5].data[:55] + b"\0\0\x09" + frames[5].data[58:])
    report = examine(shell, pcap(each(forms.roce_v1, frames)), command=command, status=1)
    (finding,) = report["findings"]
    assert [finding[key] for key in ("frame", "kind", "expected", "seen")] == [6, "wrong-msn", "MSN 3", "MSN 9"]
    assert report.get("divergences") == ([finding] if command == "replay" else None)


@pytest.mark.parametrize("make", [pcap, pcapng, lambda frames: gzip.compress(pcap(frames), 0)],
                         ids=["pcap", "pcapng", "gzip"])
def test_a_file_that_is_cut_short_gives_what_it_has_and_a_warning(shell, make):
    (shell.folder / "cut").write_bytes(make(soft_roce("rc-write"))[:-30])
    result = shell.run("rocemu", "replay", "cut", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["frames"], kinds(report)) == (0, 14, ["file-cut"])
    assert result.stderr == "rocemu: cut: it is cut short, so the results end with frame 14\n"


@pytest.mark.parametrize("content, cause", [
    (b"", "it is empty"),
    (b"These are notes, and no capture.\n", "it is no capture"),
    (gzip.compress(b"These are notes, and no capture.\n"), "it is no capture"),
    (pcap([])[:10], "it is cut short"),
    (bytes.fromhex("28b52ffd") + bytes(40), "it is packed with zstd"),
    (pcap([Frame(0, bytes(60))], link=105), "its link type is 105 (802.11)"),
    (pcapng([Frame(0, bytes(60))], links=[189]), "its link type is 189"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_what_cannot_be_read_gives_status_2_and_its_cause(shell, content, cause):
    (shell.folder / "bad").write_bytes(content)
    for options in (["inspect"], ["replay", "--json", "--packets"]):
        result = shell.run("rocemu", *options, "bad")
        assert (result.returncode, result.stdout) == (2, "")
        assert result.stderr.startswith(f"rocemu: bad: {cause}")


@pytest.mark.parametrize("words, cause", [
    ("inspect", "no capture is given"),
    ("inspect absent", "absent: No such file or directory"),
    ("inspect .", ".: Is a directory"),
    ("inspect input --qp 0x1000000", "--qp must be a number up to 0xffffff"),
    ("inspect input --address nowhere", "--address must be an IP address"),
    ("inspect input --html input", "--html would overwrite the capture"),
    ("inspect input --html absent/page.html", "cannot write absent/page.html"),
    ("inspect input --max-connections 1", "more than 1 connection, which is the limit"),
    ("replay input --rkey 5", "--rkey needs --to"),
    ("replay input --to 127.77.0.1", "--to needs --to-qp"),
    ("replay input --to 127.77.0.1 --to-qp 5 --speed 0", "--speed must be a number above zero, or max"),
])
def test_bad_usage_gives_status_2_and_leaves_the_capture(shell, words, cause):
    content = pcap(soft_roce("rc-write") + soft_roce("rc-ipv6"))
    (shell.folder / "input").write_bytes(content)
    result = shell.run("rocemu", *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert (shell.folder / "input").read_bytes() == content


@pytest.mark.parametrize("make", [pcap, pcapng, FORMS["gzip"], FORMS["ERSPAN III with FCS"]],
                         ids=["pcap", "pcapng", "gzip", "ERSPAN"])
def test_a_scrambled_file_gives_a_report_or_a_refusal(shell, make):
    dice = random.Random(1)
    for _ in range(25):
        content = bytearray(make(soft_roce("rc-atomics") + soft_roce("cm-reject")))
        for _ in range(dice.randrange(1, 30)):
            content[dice.randrange(len(content))] = dice.randrange(256)
        (shell.folder / "input").write_bytes(content)
        result = shell.run("rocemu", "replay", "input", "--json", "--packets", "--trust-bad-icrc", "--html", "page")
        assert result.returncode in (0, 1, 2), result.stderr
        assert result.stderr.startswith("rocemu: input: ") if result.returncode == 2 else json.loads(result.stdout)


def test_progress_shows_on_a_terminal_and_is_erased(shell):
    ours, theirs = pty.openpty()
    process = shell.start(["rocemu", "inspect", "-"], stdin=-1, stderr=theirs)
    os.close(theirs)
    os.set_blocking(ours, False)
    process.stdin.buffer.write(pcap([]))

    def feed_and_look():
        process.stdin.buffer.write(pcap([Frame(0, bytes(1000))] * 300)[24:])
        try:
            return os.read(ours, 1000).decode()
        except BlockingIOError:
            return None
    assert re.match(r"\r\x1b\[Krocemu: \d+ frames read", wait_for("progress", feed_and_look))
    assert "frames over" in process.communicate()[0]
    assert os.read(ours, 1000).endswith(b"\r\x1b[K")
    os.close(ours)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = Counter(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_has_the_findings_plots_and_ladders_and_needs_no_other_file(shell):
    report = examine(shell, pcap(soft_roce("rc-loss")), "--html", "page.html")
    page = Page(shell.folder / "page.html")
    for finding in report["findings"]:
        assert f" {finding['text']}" in page.text
        assert f"The packets around frame {finding['frame']}" in page.text
    assert {"PSN against time", "Throughput, with what was sent again on top"} <= set(page.text)
    assert {("class", "mark again"), ("class", "mark nak")} <= set(page.attributes)
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= anchors
    assert page.tags["script"] == 0


def test_a_file_name_stays_text(shell):
    name = "<img src=x onerror=alert(1)>&amp;\"'\x1b[2J.pcap"
    shutil.copy(CAPTURES / "rc-loss.pcap", shell.folder / name)
    assert "\x1b" not in shell.output("rocemu", "inspect", name, "--html", "page.html")
    page = Page(shell.folder / "page.html")
    assert page.tags["img"] == 0
    assert name.replace("\x1b", "?") in page.text


def test_the_page_for_a_long_capture_stays_small(start_daemon, shell):
    daemon = start_daemon("--capture", "long.pcap")
    command = ["ib_write_bw", "-n", 1000, "-s", 25600, "-m", 256]
    daemon.pair(command, command)
    daemon.stop()
    report = json.loads(shell.output("rocemu", "replay", "long.pcap", "--json", "--html", "page.html"))
    assert report["coverage"]["checked"] == report["frames"] > 100_000
    assert (shell.folder / "page.html").stat().st_size < 100_000
