"""rocemu-traffic, from rocemu1 to rocemu0."""

import json
import os
import re
import signal

import pytest
from client_support import (BAD_NETWORK, Program, assert_counters_agree_with_capture, await_more_data, connected_qps,
                            inject, sabotage)
from program_pairs import wait_for

PORT = 18600
IPV4 = ["--bind", "127.77.0.2", "127.77.0.1"]
IPV6 = ["--bind", "fd77::2", "fd77::1"]


def start(daemon, options, *, prefix=(), route=IPV4):
    server = Program(daemon, "rocemu-traffic")
    server.pid = server.await_listening(PORT)
    return server, Program(daemon, *prefix, "rocemu-traffic", *options.split(), *route)


def totals(program):
    return {name: value for name, value in program.report().items() if "second" not in name}


def agreed_totals(daemon, options, **settings):
    served, asked = map(totals, start(daemon, options, **settings))
    assert served == asked
    return asked


def shared_finding(daemon, options, prefix):
    """Both sides must end with one line that names the same cause."""
    lines = [program.complaint() for program in start(daemon, options, prefix=prefix)]
    causes = {re.fullmatch(r"rocemu-traffic: (?:the \w+ reports: )?(.*)\n", line)[1] for line in lines}
    assert len(causes) == 1, lines
    return causes.pop()


def test_every_operation_crosses_between_devices_on_several_qps(daemon):
    report = agreed_totals(daemon, "--qps 5 --count 400 --size 0,1-64,4095-4097,1K-70K --sge 3 --inline 64")
    assert (report["messages"], report["lost"], len(report["operations"])) == (2000, 0, 7)
    assert min(report["operations"].values()) > 200
    server, client = (device["counters"] for device in daemon.report("counters")["devices"])
    assert (client["cm_tx_req"], server["cm_tx_rep"]) == (6, 6)
    assert report["bytes"] < server["sent_bytes"] + client["sent_bytes"] < 1.2 * report["bytes"]
    # The reads are a fifth of the data.
    assert report["bytes"] / 8 < server["sent_bytes"] < report["bytes"] / 3


def test_a_bad_network_changes_no_data(start_daemon):
    daemon = start_daemon(*BAD_NETWORK)
    report = agreed_totals(daemon, "--qps 4 --count 300 --size 0,1-64,1K-40K --ack-timeout 12")
    assert (report["messages"], report["lost"], len(report["operations"])) == (1200, 0, 7)
    assert_counters_agree_with_capture(daemon)


def test_dcqcn_slows_senders_down_to_a_port_of_the_switch(start_daemon):
    daemon = start_daemon("--devices=3", "--switch-rate=200Mb/s", "--congestion-control=dcqcn", "--capture=cnp.pcap")
    # A sender's own link has the rate of the port, so it takes two.
    servers = {port: Program(daemon, "rocemu-traffic", "--port", port) for port in (PORT, PORT + 1)}
    pids = [server.await_listening(port) for port, server in servers.items()]
    options = "--qps 2 --duration 600 --size 64K --mix write 127.77.0.1".split()
    senders = [Program(daemon, "rocemu-traffic", "--port", port, "--bind", f"127.77.0.{port - PORT + 2}", *options)
               for port in servers]
    wait_for("both to connect", lambda: all(len(connected_qps(daemon, pid)) >= 2 for pid in pids))
    await_more_data(daemon, 8 << 20)
    for sender in senders:
        sender.process.send_signal(signal.SIGINT)
    assert list(map(totals, senders)) == list(map(totals, servers.values()))
    marks, notices = daemon.count("switch_ecn_marks"), daemon.count("np_cnp_sent")
    assert daemon.count("np_ecn_marked_roce_packets") == marks >= notices >= daemon.count("rp_cnp_handled") > 0
    assert daemon.count("drop_queue_full") == 0
    daemon.stop()
    report = json.loads(daemon.shell.output("rocemu", "inspect", "--json", "cnp.pcap"))
    assert report["opcodes"]["CNP notification"] == notices


def test_weights_are_kept_and_a_seed_repeats_a_run(daemon):
    first, again, other = (agreed_totals(daemon, f"--mix write:3,read --depth 3 --seed {seed}", route=IPV6)
                           for seed in (7, 7, 8))
    assert first == again and first["bytes"] != other["bytes"]
    assert 700 < first["operations"]["write"] == 1000 - first["operations"]["read"] < 800


@pytest.mark.parametrize("transport, route, operations", [("uc", IPV4, 4), ("ud", IPV4, 2), ("ud", IPV6, 2)])
def test_unreliable_transports_carry_what_they_can(daemon, transport, route, operations):
    report = agreed_totals(daemon, f"--transport {transport} --qps 3 --size 0,1,2-4K --sge 2", route=route)
    assert (report["messages"], report["lost"]) == (3000, 0)
    assert sum(count > 0 for count in report["operations"].values()) == operations


def test_every_kind_of_damage_is_found_and_placed(daemon):
    flipped = r"of 100 bytes: offset 57 holds 0x.., not 0x.."
    for options, kind, finding in [
            *((f"--mix {name}", "flip", f"message 2, {name} {flipped}")
              for name in ("send", "send-imm", "write", "write-imm", "read")),
            ("--mix write --transport uc", "flip", f"message 2, write {flipped}"),
            ("--mix send --transport ud", "flip", f"message 2, send {flipped}"),
            ("--mix send-imm", "immediate", "message 2, send-imm of 100 bytes: the immediate is 0x.*"),
            ("--mix write-imm", "immediate", "message 2, write-imm of 100 bytes: the immediate is 0x.*"),
            ("--mix send", "shorten", "message 2, send of 100 bytes: 96 bytes arrived"),
            ("--mix write", "shorten", "message 2, write of 100 bytes: offset 96 holds 0x00, .*"),
            ("--mix write", "lengthen", "message 2, write of 100 bytes: offset 100, past the end, was overwritten")]:
        cause = shared_finding(daemon, f"{options} --size 100 --depth 1", sabotage(daemon, kind, offset=57))
        assert re.fullmatch(rf"QP 0 \(QPN \d+\): {finding}", cause)


def test_wrong_atomics_are_found(daemon):
    for options, kind, finding in [
            ("--mix compare-swap", "flip", "message 2, compare-swap of 8 bytes: it returned"),
            ("--mix fetch-add", "operand", "message 3, fetch-add of 8 bytes: it returned"),
            ("--mix fetch-add --count 3", "operand", "the atomics left")]:
        assert finding in shared_finding(daemon, f"{options} --depth 1", sabotage(daemon, kind, size=8))


def test_a_failed_request_is_named(daemon):
    server, client = start(daemon, "--mix write --size 100 --depth 1", prefix=sabotage(daemon, "misdirect"))
    # The client's completion and the server's event tell of the same fault, and either may be first.
    for program in (client, server):
        assert re.search("QP 0 .*(message 2, write of 100 bytes: remote access error|access violation)",
                         program.complaint())


@pytest.mark.parametrize("options", ["--transport ud", "--transport uc --mix write,write-imm"])
def test_a_lost_message_is_a_finding_unless_allowed(daemon, options):
    options, lose_one = f"{options} --size 100 --count 50", sabotage(daemon, "misdirect")
    assert shared_finding(daemon, options, lose_one).startswith("lost messages: 1;")
    served, asked = map(totals, start(daemon, f"{options} --allow-loss", prefix=lose_one))
    assert (served["messages"], served["lost"], asked["messages"], asked["lost"]) == (49, 1, 50, 1)


def test_a_lost_final_mark_is_repeated(daemon):
    lose_third_mark = sabotage(daemon, "misdirect", size=0)
    report = agreed_totals(daemon, "--transport ud --size 100 --depth 4 --count 12", prefix=lose_third_mark)
    assert (report["messages"], report["lost"], daemon.count("drop_bad_qkey")) == (12, 0, 1)


def test_a_duration_ends_by_itself_or_by_a_signal(daemon):
    server, client = start(daemon, "--duration 1")
    assert 1 <= client.report()["seconds"] and server.report()["messages"] > 0

    server, client = start(daemon, "--duration 3600 --qps 2")
    await_more_data(daemon)
    assert "the peer refused" in Program(daemon, "rocemu-traffic", *IPV4).complaint()
    client.process.terminate()
    assert totals(server) == totals(client)


def test_a_peer_that_dies_or_falls_silent_ends_the_run(daemon):
    server, client = start(daemon, "--duration 3600")
    await_more_data(daemon)
    os.kill(server.pid, signal.SIGKILL)
    assert re.fullmatch("rocemu-traffic: .*(the peer disconnected|retry counter exceeded).*\n", client.complaint())
    server.process.wait()

    server, client = start(daemon, "--duration 3600 --timeout 1")
    await_more_data(daemon)
    os.kill(server.pid, signal.SIGSTOP)
    try:
        assert "no progress for 1 s" in client.complaint()
    finally:
        os.kill(server.pid, signal.SIGCONT)
    server.complaint()


def test_a_killed_qp_ends_the_run(daemon):
    server, client = start(daemon, "--duration 3600")
    await_more_data(daemon)
    qpn = connected_qps(daemon, server.pid)[-1]
    inject(daemon, "kill-qp", "rocemu0", qpn)
    assert f"(QPN {qpn})" in server.complaint() and f"(QPN {qpn})" in client.complaint()


def test_what_cannot_connect_is_explained(daemon):
    for words, status, cause in [
            (IPV4, 1, "connecting to 127.77.0.1 port 18600: nobody listens there"),
            (["127.77.0.99"], 2, "cannot reach 127.77.0.99"),
            (["--bind", "127.77.0.99"], 2, "cannot listen on 127.77.0.99"),
            (["--bind", "127.77.0.99", "127.77.0.1"], 2, "cannot connect from 127.77.0.99")]:
        assert cause in Program(daemon, "rocemu-traffic", *words).complaint(status)

    server, client = start(daemon, "--transport ud --size 5000")
    assert "above the MTU of 4096" in client.complaint(2)
    server.complaint()


def test_another_protocol_is_refused(daemon):
    server = Program(daemon, "rocemu-traffic", "--bind", "127.77.0.1", "--port", 18634)
    server.await_listening(18634)
    Program(daemon, "rocemu-rds", "127.77.0.2", "127.77.0.1")
    assert "not a rocemu-traffic client" in server.complaint()


def test_bad_usage_gets_one_line_and_status_2(shell):
    for words, cause in [
            ("--mix jump ::1", "no operation 'jump'"), ("--mix read:0 ::1", "a weight in --mix"),
            ("--mix read,read ::1", "read twice"), ("--transport ud --mix write ::1", "ud cannot carry write"),
            ("--transport xrc ::1", "rc, uc or ud"), ("--size 9-3 ::1", "--size range"), ("--size 2G ::1", "--size"),
            ("--size 1, ::1", "--size"), ("--qps 0 ::1", "--qps"), ("--count=-1 ::1", "--count"),
            ("--size 1G --qps 9 ::1", "the buffers would take"), ("--count 1 --duration 1 ::1", "cannot go with"),
            ("--qps 2", "--qps is for the client"), ("--port 65536", "--port"), ("--qp 2", "'--qp'"),
            ("-p 1 -p 2", "twice"), ("::1 ::2", "unexpected '::2'"), ("300.0.0.1", "not an IPv4 or IPv6 address")]:
        result = shell.run("rocemu-traffic", *words.split())
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), words
        assert cause in result.stderr
    assert "Example:" in shell.output("rocemu-traffic", "--help")
