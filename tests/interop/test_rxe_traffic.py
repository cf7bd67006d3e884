"""Every operation against soft-RoCE, with the data verified by rocemu-traffic."""

import json

import pytest
from links import Trial
from switch import FROM_GUEST, TO_GUEST

PORT = 18600
OPERATIONS = {"ud": {"send", "send-imm"}}
OPERATIONS["uc"] = OPERATIONS["ud"] | {"write", "write-imm"}
OPERATIONS["rc"] = OPERATIONS["uc"] | {"read", "compare-swap", "fetch-add"}


def exchange(trial, transport, count, options):
    """Returns the client's report, once it agrees with the server's."""
    served, asked = map(json.loads, trial.over_cm(
        f"rocemu-traffic --json --bind {trial.server_address}",
        f"rocemu-traffic --json --transport {transport} --count {count} {options} {trial.server_address}", PORT))
    assert (served["operations"], served["bytes"]) == (asked["operations"], asked["bytes"])
    assert {name for name, number in asked["operations"].items() if number > 0} == OPERATIONS[transport]
    assert asked["messages"] >= count and asked["lost"] == 0
    counted = trial.counted()
    assert counted["sent_bytes"] + counted["rcvd_bytes"] > asked["bytes"]
    return asked


def full_frames(trial):
    """Matches frames of the trial's IP version and VLAN that carry a whole MTU."""
    vlan = trial.link.setup.vlan
    protocol = {"ipv4": "ip", "ipv6": "ip6"}[trial.family]
    return f"udp length > {trial.mtu} " + (f"vlan id {vlan} vlan type {protocol}" if vlan else f"ether type {protocol}")


@pytest.mark.basic
def test_rc_operations(trial):
    sizes = f"0,1-64,{trial.mtu - 1}-{trial.mtu + 1},1K-40K"
    with trial.link.switch.watching(*(f"{way} {full_frames(trial)}" for way in (FROM_GUEST, TO_GUEST))) as counts:
        done = exchange(trial, "rc", 100, f"--qps 2 --sge 2 --size {sizes}")["operations"]
    assert min(counts) > 0
    if trial.we_serve:
        counted = trial.counted()
        assert counted["rx_read_requests"] == done["read"]
        assert counted["rx_write_requests"] == done["write"] + done["write-imm"]
        assert counted["rx_atomic_requests"] == done["compare-swap"] + done["fetch-add"]


@pytest.mark.parametrize("transport, packets", [("uc", 4), ("ud", 1)], ids=["uc", "ud"])
def test_unreliable_operations(trial, transport, packets):
    exchange(trial, transport, 100, f"--depth 8 --size 0,1-64,{trial.mtu},1-{packets * trial.mtu}")


def exchange_with_loss(trial):
    # Enough frames each way that a run without a loss has a chance below one in a billion.
    with trial.link.switch.losing(percent=2) as lost:
        exchange(trial, "rc", 800, f"--qps 2 --size 0-{6 * trial.mtu} --ack-timeout 15")
    assert min(lost) > 0
    counted = trial.counted()
    if trial.we_serve:
        assert counted["out_of_seq_request"] > 0 and counted["duplicate_request"] > 0
    else:
        assert counted["retransmitted_pkts"] > 0 and counted["rcvd_seq_err"] > 0
    return counted


def test_rc_with_loss(trial):
    assert exchange_with_loss(trial)["roce_adp_retrans"] == 0


def test_rc_with_loss_and_adaptive_recovery(adaptive_trial):
    exchange_with_loss(adaptive_trial)


def test_soft_roce_answers_a_loss_probe(adaptive_link):
    """With one message in flight, many a loss is of a last packet, which no NAK reports."""
    trial = Trial(adaptive_link, "ipv4", we_serve=False)
    with adaptive_link.switch.losing(percent=5) as lost:
        exchange(trial, "rc", 300, f"--depth 1 --size 0-{3 * trial.mtu} --ack-timeout 17")
    assert min(lost) > 0 and trial.counted()["roce_adp_retrans"] > 0


@pytest.mark.basic
def test_rc_under_our_own_fault_rules(trial):
    rocemu = trial.link.rocemu
    capture = rocemu.machine.folder / "faults.pcap"

    def steer(words):
        rocemu.machine.run(f"rocemu {words} --socket {rocemu.socket}")

    rules = ["drop,opcode=ack,nth=9", "ecn,opcode=send", "delay=1ms,opcode=ack"]
    steer("fault add " + " ".join(f"{rule},direction={way}" for way in ("tx", "rx") for rule in rules))
    steer(f"capture start {capture}")
    try:
        exchange(trial, "rc", 200, f"--size 0-{4 * trial.mtu} --depth 2 --ack-timeout 15")
        hits = [rule["hits"] for rule in rocemu.report("fault list")["rules"]]
    finally:
        steer("fault clear")
        steer("capture stop")
    counted = trial.counted()
    assert min(hits) > 0 and counted["drop_by_rule"] == 2
    assert counted["np_cnp_sent"] > 0
    assert json.loads(rocemu.machine.run(f"rocemu inspect --json {capture}"))["opcodes"]["CNP notification"] > 0
