"""What the tests of the programs that verify their data share."""

import json
import re
import subprocess

import pytest
from preloads import build_preload
from program_pairs import communicate, wait_for

BAD_NETWORK = ["--seed=1", "--mtu=1024", "--capture=bad.pcap", "--fault=drop=1%", "--fault=reorder=2%",
               "--fault=duplicate=1%", "--fault=corrupt=0.5%"]
# Debian's configuration turns UCX off, and Open MPI would then take it only for Mellanox devices.
OVER_UCX = "--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any".split()
# The strong fence of later versions needs a key that only Mellanox devices have. Earlier ones lack the setting.
UCX_SETTINGS = {"UCX_FENCE_MODE": "weak", "UCX_WARN_UNUSED_ENV_VARS": "n"}


def ucx_perftest():
    """The start of its command. Where it is built with MPI, it would take itself for a rank."""
    usage = subprocess.run(["ucx_perftest", "-h"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    return "ucx_perftest -P 0" if "MPI mode" in usage else "ucx_perftest"


def sabotage(daemon, kind, size=100, offset=0):
    """The words that go before a command to run it with saboteur.cpp preloaded."""
    return ["env", f"SABOTAGE={kind}", f"VICTIM_SIZE={size}", f"FLIP_OFFSET={offset}",
            "sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', build_preload(daemon.shell.installation, "saboteur")]


class Program:
    """A test client that runs on a daemon."""

    def __init__(self, daemon, *command):
        self.daemon = daemon
        self.process = daemon.shell.start(["rocemu", "run", "--socket", daemon.socket, "--", *command, "--json"])

    def await_listening(self, port, address=None):
        """Returns the program's own process id."""
        def find():
            assert self.process.poll() is None, self.process.stderr.read()
            listeners = self.daemon.report("status")["listeners"]
            return [each["pid"] for each in listeners if each["port"] == port and address in (None, each["address"])]
        return wait_for("a listener", find)[0]

    def report(self):
        """It must succeed."""
        output, self.messages = communicate(self.process)
        assert self.process.returncode == 0, self.messages
        return json.loads(output)

    def complaint(self, status=1):
        """It must fail so, and print no report. Returns its messages."""
        output, messages = communicate(self.process)
        assert (self.process.returncode, output) == (status, ""), messages
        # Under --checked, `run` adds a line of its own.
        return re.sub(r"rocemu: --perturb has made its choices from --seed \d+\n\Z", "", messages)


def await_listener(daemon):
    wait_for("a listener", lambda: daemon.report("status")["listeners"])


def connected_qps(daemon, pid):
    clients = daemon.report("status")["clients"]
    return [qp["qpn"] for client in clients if client["pid"] == pid for qp in client["qps"] if qp["state"] == "RTS"]


def await_more_data(daemon, size=1 << 20):
    goal = daemon.count("sent_bytes") + size
    wait_for("data to flow", lambda: daemon.count("sent_bytes") > goal)


def inject(daemon, *fault):
    daemon.shell.output("rocemu", "fault", *fault, "--socket", daemon.socket)


def assert_counters_agree_with_capture(daemon):
    """For a daemon with BAD_NETWORK, whose programs have ended. Its capture has the frames as they arrive."""
    def settled():
        hits = [rule["hits"] for rule in daemon.report("fault list")["rules"]]
        counted = daemon.counters()
        has_all_arrived = counted["rcvd_pkts"] == counted["sent_pkts"] - hits[0] + hits[2]
        is_quiet = not any(device["cm_exchanges"] for device in daemon.report("status")["devices"])
        return has_all_arrived and is_quiet and counted == daemon.counters() and (hits, counted)

    (drops, reorders, duplicates, corruptions), counted = wait_for("the last frames to arrive", settled)
    daemon.stop()
    assert min(drops, reorders, duplicates, corruptions, counted["retransmitted_pkts"]) > 0
    assert (counted["drop_by_rule"], counted["drop_bad_icrc"], counted["qp_failures"]) == (drops, corruptions, 0)

    report = json.loads(daemon.shell.run("rocemu", "inspect", "--json", "--all", "bad.pcap").stdout)
    directions = [direction for connection in report["connections"] for direction in connection["directions"]]
    assert (report["frames"], report["icrc_bad"]) == (counted["rcvd_pkts"], counted["drop_bad_icrc"])
    assert [finding["text"] for finding in report["findings"] if finding["severity"] == "violation"] == []
    # The capture alone cannot always tell a duplicate or a late packet from one that was sent again.
    naks = sum(direction["naks_sent"]["sequence"] for direction in directions)
    resent = sum(sum(direction["retransmissions"].values()) for direction in directions)
    assert 0 < naks == pytest.approx(counted["rcvd_seq_err"], rel=0.2, abs=5)
    assert resent == pytest.approx(counted["retransmitted_pkts"], rel=0.15)
