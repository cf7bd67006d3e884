"""Fault rules on a daemon, with real programs."""

import json

import pytest
from program_pairs import wait_for

WRITES = ["ib_write_bw", "-n", 20, "-s", 8192, "-m", 1024, "-t", 1, "-u", 10]


def hits(daemon):
    return {rule["rule"]: rule["hits"] for rule in daemon.report("fault list")["rules"]}


def test_rules_come_from_options_the_config_file_and_the_command(start_daemon, shell):
    (shell.folder / "rules.conf").write_text("fault = duplicate,nth=1\nfault = ecn,burst=4\nseed = 5\n")
    daemon = start_daemon("--config", "rules.conf")
    assert daemon.command("fault", "add", "drop,opcode=write-middle,nth=3", "corrupt,opcode=read") == (
        "rule 3: drop,opcode=write-middle,nth=3\nrule 4: corrupt,opcode=read\n")
    daemon.pair(WRITES, WRITES)
    assert hits(daemon) == {"duplicate,nth=1": 1, "ecn,burst=4": 4, "drop,opcode=write-middle,nth=3": 1,
                            "corrupt,opcode=read": 0}
    assert (daemon.count("drop_by_rule"), daemon.count("rcvd_seq_err")) == (1, 1)
    assert daemon.command("fault", "list").splitlines()[-1] == "seed 5"
    daemon.command("fault", "clear", 2)
    assert len(hits(daemon)) == 3
    daemon.command("fault", "clear")
    assert hits(daemon) == {}


@pytest.mark.parametrize("rules, complaint", [
    (["delay=2ms", "dorp=1%"], "'dorp' is no action"),
    (["delay=2ms", "drop,device=rocemu7"], "'rocemu7' is no device"),
    (["drop,port=2"], "'port' names none"),
    (["drop"] * 256, "at most 256 rules"),
])
def test_a_bad_rule_leaves_the_running_ones_as_they_were(start_daemon, shell, rules, complaint):
    daemon = start_daemon("--fault", "reorder=2%")
    result = shell.run("rocemu", "fault", "--socket", daemon.socket, "add", *rules)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert complaint in result.stderr
    assert hits(daemon) == {"reorder=2%": 0}


@pytest.mark.parametrize("options, complaint", [
    ("--fault drop=often",
     "'drop=often' is wrong: drop takes one share of the packets, from 0% to 100%. Example: drop=1%"),
    ("--fault drop,peer=nobody", "'nobody' is no device"),
    ("--seed x", "--seed must be a whole number"),
    ("--min-ack-timeout 32", "--min-ack-timeout must be an exponent from 0 to 31"),
    ("--icrc off", "--icrc must be one of enforce, count, ignore"),
    ("--switch-queue 1MB", "needs --switch-rate"),
    ("--switch-rate fast", "--switch-rate must be a rate"),
    ("--switch-rate 1Gb/s --switch-ecn 9KB,1KB,5%", "MIN up to MAX"),
    ("--dcqcn gain=1%", "needs --congestion-control dcqcn"),
    ("--congestion-control dcqcn --dcqcn cut-period=0us", "cut-period=TIME, from 1us"),
    ("--congestion-control dcqcn --dcqcn g=1", "one of these names"),
    ("--limit max_qp=999999999", "max_qp=N, with N from 0 to 262128"),
    ("--ports 3", "--ports must be 1 or 2"),
])
def test_a_bad_option_runs_nothing(shell, options, complaint):
    result = shell.run("rocemu", "run", *options.split(), "--", "echo", "ran")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (125, "", 1)
    assert complaint in result.stderr


def test_two_runs_with_one_seed_corrupt_the_same_packets(start_daemon):
    def corrupted_packets(seed):
        """perftest starts from a random PSN."""
        daemon = start_daemon("--seed", seed, "--fault", "corrupt=20%", "--capture", "uc.pcap")
        command = ["ib_write_bw", "-c", "UC", "-n", 50, "-s", 2048, "-m", 1024]
        daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
        daemon.stop()
        report = json.loads(daemon.shell.run("rocemu", "inspect", "--json", "--all", "uc.pcap").stdout)
        return [finding["frame"] for finding in report["findings"] if finding["kind"] == "bad-icrc"]

    first = corrupted_packets(7)
    assert 10 <= len(first) <= 30
    assert corrupted_packets(7) == first != corrupted_packets(8)


def test_a_delay_and_a_rate_hold_traffic_back(start_daemon):
    daemon = start_daemon("--fault", "delay=2ms")
    latency = ["ib_read_lat", "-n", 10]
    _, output = daemon.pair(latency, latency)
    assert float(output.split("#bytes")[1].splitlines()[1].split()[2]) >= 3900

    daemon.command("fault", "clear")
    daemon.command("fault", "add", "rate=80Mb/s,queue=32KiB")
    bandwidth = ["ib_write_bw", "-n", 20, "-u", 12]
    _, output = daemon.pair(bandwidth, bandwidth)
    assert float(output.split("#bytes")[1].splitlines()[1].split()[3]) <= 10
    assert daemon.report("fault list")["rules"][0]["overflows"] == daemon.count("drop_queue_full") > 0


@pytest.mark.parametrize("queue", [[], ["--switch-queue", "64KiB"]], ids=["pushing-back", "finite"])
def test_a_slow_switch_loses_packets_only_with_a_finite_queue(start_daemon, queue):
    daemon = start_daemon("--switch-rate", "400Mb/s", *queue)
    command = ["ib_write_bw", "-c", "UC", "-n", 100]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    wait_for("the queue to empty", lambda: daemon.count("rcvd_pkts") + daemon.count("drop_queue_full") == 1600)
    assert (daemon.count("drop_queue_full") > 0) == bool(queue)


def test_clearing_a_delay_lets_its_frames_go(start_daemon):
    daemon = start_daemon("--fault", "delay=600s")
    command = ["ib_write_bw", "-c", "UC", "-n", 10]
    daemon.pair(command, command)
    assert daemon.count("rcvd_pkts") == 0
    daemon.command("fault", "clear")
    wait_for("the frames", lambda: daemon.count("rcvd_pkts") == 160)
    daemon.command("fault", "add", "duplicate=0%")
    daemon.pair(WRITES, WRITES)


def test_a_slow_switch_that_loses_nothing_uses_up_no_retries(start_daemon):
    daemon = start_daemon("--switch-rate", "5Mb/s")
    command = ["ib_write_bw", "-n", 8]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    assert daemon.count("sent_pkts") == daemon.count("rcvd_pkts") < 2 * 8 * 16 + 1


def test_dcqcn_keeps_a_daemon_from_overrunning_a_slow_switch(start_daemon):
    daemon = start_daemon("--switch-rate", "200Mb/s", "--switch-queue", "256KiB", "--congestion-control", "dcqcn")
    command = ["ib_write_bw", "-n", 300]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    assert daemon.count("drop_queue_full") == 0


def test_a_wrong_icrc_can_be_let_through(start_daemon):
    daemon = start_daemon("--icrc", "count", "--fault", "corrupt,opcode=write-middle")
    daemon.pair(WRITES, WRITES)
    assert (daemon.count("accepted_bad_icrc"), daemon.count("drop_")) == (20 * 6, 0)
