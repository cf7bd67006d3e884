"""`rocemu conform` on a wire: against another daemon, and against soft-RoCE."""

import json
import re
import time

import pytest
from devices import Rocemu, ip_options
from machines import HERE, Guest, Namespace
from switch import Switch

TESTER, PEER = ("192.0.2.1/24", "2001:db8::1/64"), ("192.0.2.2/24", "2001:db8::2/64")


def conform(machine, options, seconds=300):
    job = machine.start(f"rocemu conform --json --html report.html {options}")
    job.process.wait(seconds)
    assert job.status() in (0, 1), str(job)
    return json.loads(job.read("out"))


def other_than_passed(report):
    return {case["name"]: f"{case['result']}: {case['message']}"
            for case in report["cases"] if case["result"] != "pass"}


@pytest.fixture
def hosts(scratch, keep):
    tester, peer = keep(Namespace(scratch)), keep(Namespace(scratch))
    tester.connect("eth0", peer, "eth0", 4200)
    tester.add_addresses("eth0", TESTER)
    peer.add_addresses("eth0", PEER)
    return tester, peer


def start_agent(keep, machine, options, addresses, agent_address):
    daemon = keep(Rocemu(machine, f"--iface eth0 {options}", addresses))
    daemon.await_link()
    daemon.serve_over_tcp(f"rocemu-agent {agent_address}", 18791)


@pytest.mark.short
def test_rocemu_passes_every_case_over_veth(hosts, keep):
    start_agent(keep, hosts[1], "", PEER, "192.0.2.2")
    report = conform(hosts[0], "--iface eth0 --peer 192.0.2.2")
    assert other_than_passed(report) == {}
    assert len(report["cases"]) >= 80


def test_rocemu_passes_every_case_over_ipv6(hosts, keep):
    start_agent(keep, hosts[1], "", PEER, "2001:db8::2")
    assert other_than_passed(conform(hosts[0], "--iface eth0 --peer 2001:db8::2")) == {}


def test_adaptive_recovery_gets_only_notes(hosts, keep):
    start_agent(keep, hosts[1], "--recovery adaptive", PEER, "192.0.2.2")
    assert set(other_than_passed(conform(hosts[0], "--iface eth0 --peer 192.0.2.2")).values()) == {
        "note: it also sends again before the timeout, as adaptive retransmission does"}


@pytest.mark.short
@pytest.mark.parametrize("through_daemon", [False, True])
def test_the_tester_can_be_a_host_of_its_own_on_a_vlan(hosts, keep, through_daemon):
    own = ["198.51.100.2/24"]
    start_agent(keep, hosts[1], f"{ip_options(own)} --vlan 7", own, "192.0.2.2")
    port = "--iface eth0 --ip 198.51.100.1/24 --vlan 7"
    if through_daemon:
        daemon = keep(Rocemu(hosts[0], port, ["198.51.100.1/24"]))
        daemon.await_link()
        port = f"--socket {daemon.socket}"
    report = conform(hosts[0], f"{port} --peer 198.51.100.2 --agent 192.0.2.2 '*-mtu-4096' 'cm.*-data' packet.bad-icrc")
    assert other_than_passed(report) == {}


@pytest.mark.short
def test_a_peer_that_does_not_answer_arp_fails_each_case(hosts):
    report = conform(hosts[0], "--iface eth0 --peer 192.0.2.9 --peer-qpn 5 --peer-rkey 1 --peer-memory 0,4096 "
                               "--reset true --patience 50ms responder.gap responder.gap-again")
    assert [case["expected"] for case in report["cases"]] == 2 * ["an answer to ARP or neighbour discovery"]


def test_soft_roce_has_the_results_that_the_docs_give(scratch, guest_kernel, keep):
    switch, tester = keep(Switch(scratch, 4200)), keep(Namespace(scratch))
    switch.plug_in(tester, TESTER)
    guest = keep(Guest(switch, f"--ip {PEER[0]} --ip6 {PEER[1]}"))
    agent = guest.start("rocemu-agent 192.0.2.2")
    agent.await_that("the agent listens", lambda: guest.listens_on_tcp(18791))
    start = time.monotonic()
    report = conform(tester, "--iface eth0 --peer 192.0.2.2")
    print(f"{time.monotonic() - start:.0f} s", json.dumps(other_than_passed(report), indent=1), report["totals"])

    page = (HERE.parents[1] / "docs/reference/conform.md").read_text().partition("## Soft-RoCE")[2]
    documented = {name: result for names, result in re.findall(r"^\| (`.+?`) \| (\w+) \|", page, re.MULTILINE)
                  for name in re.findall(r"`(.+?)`", names)}
    assert {case["name"]: case["result"] for case in report["cases"] if case["result"] != "pass"} == documented
