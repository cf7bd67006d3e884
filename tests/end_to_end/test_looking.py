"""Looking inside a running daemon: `qp`, `counters`, `top`, `trace` and `capture`."""

import grp
import json
import os
import re
import signal

import pytest
from conftest import NOBODY, Daemon
from program_pairs import finish, start_pair, wait_for


@pytest.fixture
def busy(daemon):
    """QP 0x200 on rocemu1 writes to QP 0x100 on rocemu0."""
    command = ["ib_write_bw", "-D", 600, "-s", 3000, "-m", 1024, "-t", 4]
    start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))
    return daemon


def start_trace(daemon, *options):
    tracer = daemon.shell.start(["rocemu", "trace", "--socket", daemon.socket, *options])
    assert tracer.stderr.readline() == "rocemu: tracing\n"
    return tracer


def test_a_qps_whole_context_is_shown_by_name(busy):
    target, writer = sorted(busy.report("qp")["qps"], key=lambda qp: qp["qpn"])
    assert [writer[field] for field in ("type", "state", "dest_qp_num", "path_mtu", "path_mig_state", "retry_cnt")] == [
        "RC", "RTS", 0x100, 1024, "MIGRATED", 7]
    assert (writer["path"]["sgid"], writer["path"]["dgid"]) == ("127.77.0.2", "127.77.0.1")
    assert writer["alternate_path"] is None
    assert "REMOTE_WRITE" in target["qp_access_flags"]
    queue = writer["send_queue"]
    assert queue["completed"] <= queue["started"] <= queue["posted"] <= queue["completed"] + 4
    assert target["responder"]["msn"] == target["counters"]["rx_write_requests"] > 0
    assert (writer["requester"]["next_psn"] - target["responder"]["expected_psn"]) % 2**24 <= 12

    text = busy.command("qp", "rocemu1", "0x200")
    assert text.startswith("rocemu1 QP 0x000200, of process") and "0x000100" in text and "QP 0x000100" not in text
    assert re.search(r"^ +timer +(ACK|NONE)$", text, re.MULTILINE)
    assert "there is no QP 0x000999" in busy.shell.run("rocemu", "qp", "--socket", busy.socket, "0x999").stderr


def test_counters_of_ports_and_qps_as_prometheus_text(busy):
    lines = busy.command("counters", "--qps", "--prometheus").splitlines()
    declared = [line.split()[2] for line in lines if line.startswith("# TYPE")]
    samples = [re.fullmatch(r'(\w+_total)\{((?:\w+="\w+",?)+)\} (\d+)', line) for line in lines if line[0] != "#"]
    assert all(samples) and len(declared) == len(set(declared)) and {sample[1] for sample in samples} == set(declared)
    values = {(sample[1], sample[2].split(",pid")[0]): int(sample[3]) for sample in samples}
    assert values["rocemu_rx_write_requests_total", 'device="rocemu0",port="1"'] > 0
    assert values["rocemu_qp_completed_sends_total", 'device="rocemu1",qpn="512"'] > 0
    assert values["rocemu_qp_completed_sends_total", 'device="rocemu0",qpn="256"'] == 0
    assert "rocemu1 QP 0x000200: sent_pkts=" in busy.command("counters", "rocemu1", "0x200")


def test_nonzero_leaves_out_the_counters_that_are_zero(daemon):
    def rows(*options):
        return [line.split() for line in daemon.command("counters", *options).splitlines()]

    assert rows("--nonzero") == [["counter", "rocemu0", "rocemu1"]]
    assert [device["counters"] for device in daemon.report("counters --nonzero")["devices"]] == [{}, {}]

    command = ["ib_write_bw", "-n", 5, "-s", 100]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    assert rows("--nonzero") == [row for row in rows() if row[1:] != ["0", "0"]]
    assert ["rx_write_requests", "5", "0"] in rows("--nonzero")
    assert rows("--nonzero", "rocemu1") == [row for row in rows("rocemu1") if row[1] != "0"]

    expected = daemon.report("counters")
    for holder in [*expected["devices"], *(port for device in expected["devices"] for port in device["ports"])]:
        holder["counters"] = {name: value for name, value in holder["counters"].items() if value != 0}
    assert daemon.report("counters --nonzero") == expected
    samples = [row for row in rows("--prometheus") if row[0] != "#"]
    assert [row for row in rows("--prometheus", "--nonzero") if row[0] != "#"] == [
        row for row in samples if row[1] != "0"]


def test_nonzero_applies_to_the_counters_of_qps(busy):
    qps = busy.report("counters --qps --nonzero")["qps"]
    assert len(qps) == 2 and all(qp["counters"] and all(qp["counters"].values()) for qp in qps)


def test_top_shows_rates(busy):
    def top(*options):
        return busy.command("top", "--interval", "100ms", *options)

    # On a busy machine, an interval can pass in which perftest has not run.
    def two_intervals_with_traffic():
        intervals = [json.loads(line) for line in top("--json", "--count", 2).splitlines()]
        assert len(intervals) == 2
        return all(each["devices"][1]["per_second"]["tx_packets"] >= 1000 for each in intervals) and intervals

    for rates in wait_for("traffic", two_intervals_with_traffic):
        target, writer = (device["per_second"] for device in rates["devices"])
        assert writer["tx_bits"] > 10 * target["tx_bits"] > 0 and writer["drops"] == 0
        assert {qp["qpn"] for qp in rates["qps"]} == {0x100, 0x200}
    wait_for("a table with the QP", lambda: "QP 0x000200 RC RTS, pid" in top("--count", 1))


def test_top_follows_devices_that_come_and_go(daemon):
    top = daemon.shell.start(["rocemu", "top", "--socket", daemon.socket, "--json", "--interval", "100ms"])

    def next_names():
        line = top.stdout.readline()
        assert line, top.stderr.read()
        return [device["name"] for device in json.loads(line)["devices"]]

    assert next_names() == ["rocemu0", "rocemu1"]
    assert finish(daemon.start("rdma link add rxe0 type rxe netdev lo".split())).status == 0
    wait_for("the new device to show", lambda: next_names() == ["rocemu0", "rocemu1", "rxe0"])
    daemon.command("fault", "remove-device", "rocemu0")
    wait_for("the removed device to go", lambda: next_names() == ["rocemu1", "rxe0"])


def test_a_trace_follows_a_connection_from_its_request_to_its_completions(daemon):
    everything = start_trace(daemon, "--json")
    narrow = start_trace(daemon, "--kind", "work,completion", "--count", 2, "rocemu1")
    server = daemon.start("rping -s -a 127.77.0.1 -C 1".split())
    wait_for("the server to listen", lambda: daemon.report("status")["listeners"])
    client = daemon.start("rping -c -a 127.77.0.1 -I 127.77.0.2 -C 1".split())
    assert finish(client).status == finish(server).status == 0
    daemon.stop()

    records = [json.loads(line) for line in finish(everything).output.splitlines()]

    def names(kind):
        return [record["name"] for record in records if (record["kind"], record["device"]) == (kind, "rocemu0")]

    assert names("cm")[:3] == ["CONNECT_REQUEST", "ESTABLISHED", "DISCONNECTED"]
    assert names("state")[:3] == ["INIT", "RTR", "RTS"]
    assert [name for name in names("work") if name != "RECV"] == ["RDMA_READ", "SEND", "RDMA_WRITE", "SEND"]
    assert {"RDMA_READ", "RDMA_WRITE", "SEND", "RECV"} == set(names("completion"))
    assert {"UD send-only", "RC read-request", "RC read-response-only", "RC write-only"} <= set(names("packet"))
    assert [line.split()[1:5] for line in finish(narrow).output.splitlines()] == [
        ["rocemu1", "0x000200", "work", "SEND"], ["rocemu1", "0x000200", "completion", "SEND"]]


def test_a_stopped_trace_reader_blocks_nothing_and_is_told_what_it_missed(daemon):
    tracer = start_trace(daemon, "--json")
    tracer.send_signal(signal.SIGSTOP)
    command = ["ib_write_bw", "-n", 20000, "-s", 8]
    daemon.pair(command, command)
    lost = daemon.count("trace_gaps")
    tracer.send_signal(signal.SIGCONT)
    gap = next(record for record in map(json.loads, tracer.stdout) if record["kind"] == "gap")
    assert gap["lost"] == lost > 0
    tracer.kill()


def test_a_capture_starts_and_stops_under_traffic(busy):
    def capture(*words):
        return busy.shell.run("rocemu", "capture", "--socket", busy.socket, *words)

    assert "is not capturing" in capture("stop").stderr
    assert "cannot write the capture no/such.pcap" in capture("start", "no/such.pcap").stderr
    for name in ("first.pcap", "second.pcap"):
        file = busy.shell.folder / name
        assert capture("start", name).returncode == 0
        wait_for("frames", lambda: file.stat().st_size > 100_000)
        assert "already capturing" in capture("start", name).stderr
        assert busy.report("status")["capture"] == str(file)
        assert capture("stop").returncode == 0
        report = json.loads(busy.shell.output("rocemu", "inspect", "--json", name))
        assert report["rdma_packets"] > 50 and "file-cut" not in report["finding_counts"]
    assert capture("start", "/dev/full").returncode == 0
    assert "No space left on device" in capture("stop").stderr
    assert busy.count("qp_failures") == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs two users, and so root")
def test_another_user_can_neither_change_the_daemon_nor_see_other_clients(shell):
    daemon = Daemon(shell, "--group", grp.getgrgid(NOBODY).gr_name, as_ordinary_user=False)
    for is_other in (False, True):
        assert "[no-receive]" in finish(daemon.start(["verbs_test", "misstep", "-c", "no receive"],
                                                     as_ordinary_user=is_other)).output
    command = ["ib_write_bw", "-D", 600]
    start_pair(command, command, lambda words: daemon.start(words, as_ordinary_user=False))
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))

    for words in ["fault add drop", "fault clear", "fault kill-qp rocemu0 0x102", "fault cq-error rocemu0 0x102",
                  "fault remove-device rocemu0", "link down rocemu0", "trace", "capture start x.pcap", "capture stop"]:
        result = shell.run("rocemu", *words.split(), "--socket", daemon.socket)
        assert result.returncode == 2 and "only root and the user who started the daemon" in result.stderr, words
    assert (daemon.report("qp")["qps"], daemon.report("status")["clients"]) == ([], [])
    assert [incident["qpn"] for incident in daemon.report("why")["incidents"]] == [0x101]
    assert shell.output("rocemu", "why", "--socket", daemon.socket, as_ordinary_user=False).count("no-receive") == 2
    daemon.stop()


def test_perftest_finds_the_counter_that_its_help_names(start_daemon):
    daemon = start_daemon("--fault", "rnr-nak,nth=3")
    command = ["ib_send_bw", "-n", 20, "-W", "counters/port_xmit_data,hw_counters/out_of_buffer"]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    counters = daemon.counters()
    assert counters["out_of_buffer"] == counters["rnr_nak_retry_err"] == counters["send_rnr_err"] == 1
