"""The `rdma` tool shows our end of a connection as it shows the end that soft-RoCE has."""

import json

import pytest

from program_pairs import wait_for

PORT = 7175
# Fields that are the same at both ends, and not only present at both.
SAME = {"node_type", "protocol", "port", "state", "physical_state", "type", "path-mig-state", "comm", "ps", "qp-type",
        "adaptive-moderation"}
KINDS = ("qp", "cq", "mr", "pd", "cm_id", "ctx")


def shown_on(device, words):
    return json.loads(device.start(f"rdma -j {words}").succeed())


def comparable(entries):
    """The kernel also has a PD and a CQ of its own, and other tests may have left ids of its RDS."""
    own = [each for each in entries if "pid" in each or "comm" not in each or each.get("type") == "GSI"]
    return {frozenset((name, str(value) if name in SAME else None) for name, value in each.items()) for each in own}


@pytest.mark.basic
@pytest.mark.parametrize("family", ["ipv4"])
def test_the_rdma_tool_shows_the_same_fields(even_trial):
    link = even_trial.link
    devices = (link.rocemu, link.rxe)
    # Each end both serves and calls, so that both have the same objects.
    for device in devices:
        device.serve_over_cm(f"rping -s -a {device.addresses['ipv4']} -p {PORT}", PORT)
    for device, other in (devices, devices[::-1]):
        device.start(f"rping -c -a {other.addresses['ipv4']} -p {PORT}")
    wait_for("both connections", lambda: all(
        [each["state"] for each in shown_on(device, "resource show qp") if each["type"] == "RC"] == ["RTS"] * 2
        for device in devices))

    commands = ["dev", "link", "resource", *(f"resource show {kind}" for kind in KINDS)]
    ours, theirs = ({words: comparable(shown_on(device, words)) for words in commands} for device in devices)
    # rxe has no firmware.
    ours["dev"] = {each - {("fw", None)} for each in ours["dev"]}
    assert ours == theirs
    ours, theirs = (shown_on(device, "statistic show")[0] for device in devices)
    assert ours.keys() & theirs.keys() >= {"ifname", "port", "sent_pkts", "rcvd_pkts", "duplicate_request"}
    # Debian 12's tool prints no JSON for this one.
    ours, theirs = (device.start("rdma system").succeed() for device in devices)
    # Newer tools also show these two, in which rocemu differs as docs/reference/devices.md says.
    assert ours == theirs.replace("privileged-qkey off monitor on", "privileged-qkey on monitor off")
