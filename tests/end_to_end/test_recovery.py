"""`--recovery adaptive`, with real programs."""

import json

import pytest
from program_pairs import on_two_devices, run_pair

ADAPTIVE = "--recovery=adaptive"
# An ACK timeout of over two hours, so that only a probe can end a silence.
NO_TIMEOUT = ["-u", 31]


@pytest.mark.parametrize("options", [[], ["--threads"]], ids=" ".join)
@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_bw", "ib_send_lat", "ib_atomic_bw"])
def test_no_loss_waits_for_the_ack_timeout(start_daemon, program, options):
    daemon = start_daemon(ADAPTIVE, "--fault=drop=5%", *options)
    daemon.pair(*on_two_devices([program, *NO_TIMEOUT, "-n", 400]))
    counted = daemon.counters()
    assert counted["drop_by_rule"] > 0 and counted["local_ack_timeout_err"] == counted["qp_failures"] == 0


def test_its_packets_are_legal_to_inspect_and_replay(start_daemon, shell):
    capture = shell.folder / "adaptive.pcap"
    daemon = start_daemon(ADAPTIVE, "--fault=drop=10%", "--capture", capture)
    for program in ("ib_write_bw", "ib_read_bw"):
        daemon.pair(*on_two_devices([program, *NO_TIMEOUT, "-n", 100, "-t", 1, "-s", 10000]))
    assert daemon.count("roce_adp_retrans") > 0
    daemon.stop()
    for command in ("inspect", "replay"):
        findings = json.loads(shell.output("rocemu", command, "--json", capture))["findings"]
        assert [finding for finding in findings if finding["severity"] == "violation"] == []


def test_a_healthy_switch_sees_no_probe(start_daemon):
    daemon = start_daemon(ADAPTIVE)
    daemon.pair(*on_two_devices(["ib_read_bw", "-q", 64, "-n", 8, "-t", 8, "-s", 65536]))
    assert (daemon.count("roce_adp_retrans"), daemon.count("retransmitted_pkts")) == (0, 0)


@pytest.mark.parametrize("rule, cause", [("drop,opcode=ack", "loss"), ("corrupt", "bad-icrc")])
def test_a_failure_is_still_explained(start_daemon, rule, cause):
    daemon = start_daemon(ADAPTIVE, f"--fault={rule}")
    run_pair(*on_two_devices(["ib_write_bw", "-n", 5, "-u", 12]), daemon.start)
    (failure,) = [each for each in daemon.report("why")["incidents"] if each["kind"] == "failure"]
    assert (failure["cause"], daemon.count("local_ack_timeout_err")) == (cause, 8)


def test_the_config_file_takes_it_and_names_a_wrong_kind(shell):
    (shell.folder / "rocemu.conf").write_text("recovery = selective\n")
    refused = shell.run("rocemu", "run", "--config", "rocemu.conf", "--", "true")
    assert refused.returncode == 125 and "classic, adaptive" in refused.stderr
