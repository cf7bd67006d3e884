"""UCX, unmodified. It could fall back to TCP or shared memory, so the counters must show the data."""

import pytest
from client_support import ucx_perftest

ROUNDS = 200
PERFTEST = ucx_perftest().split()


def test_it_lists_both_transports_on_each_device(shell):
    listing = " ".join(shell.output("rocemu", "run", "--", "ucx_info", "-d").replace("#", "").split())
    for transport in ("rc_verbs", "ud_verbs"):
        for device in ("rocemu0:1", "rocemu1:1"):
            assert f"Transport: {transport} Device: {device}" in listing


@pytest.mark.parametrize("transport, test, layout, size, counter", [
    ("rc_verbs", "am_lat", "short", 8, "completed_recvs"),
    ("rc_verbs", "put_bw", "zcopy", 65536, "rx_write_requests"),
    ("rc_verbs", "get", "zcopy", 65536, "rx_read_requests"),
    ("rc_verbs", "fadd", "short", 8, "rx_atomic_requests"),
    ("ud_verbs", "am_lat", "short", 8, "completed_recvs"),
    ("ud_verbs", "am_bw", "bcopy", 2048, "completed_recvs"),
])
def test_transports(daemon, transport, test, layout, size, counter):
    # At this level, earlier versions use the client's device on both sides.
    command = [*PERFTEST, "-d", "rocemu1:1", "-x", transport, "-t", test, "-D", layout, "-s", size, "-n", ROUNDS]
    _, output = daemon.pair(command, [*command, "-w", 2])
    assert "Final:" in output
    assert daemon.count(counter) >= ROUNDS
    assert daemon.count("rcvd_bytes") >= ROUNDS * size
    assert daemon.count("qp_failures") == 0


@pytest.mark.parametrize("transports", ["rc_verbs,ud_verbs", "ud_verbs"])
@pytest.mark.parametrize("test, size", [("tag_lat", 8), ("tag_bw", 262144)])
def test_tagged_messages_between_two_devices(daemon, transports, test, size):
    def on_device(name):
        return ["env", f"UCX_TLS={transports}", f"UCX_NET_DEVICES={name}:1", "UCX_RNDV_THRESH=64k", *PERFTEST]

    workload = ["-t", test, "-s", size, "-n", ROUNDS, "-w", 2]
    _, output = daemon.pair(on_device("rocemu0"), [*on_device("rocemu1"), *workload])
    assert "Final:" in output
    server, client = (device["counters"] for device in daemon.report("counters")["devices"])
    assert min(client["sent_pkts"], server["rcvd_pkts"]) >= ROUNDS
    assert min(client["sent_bytes"], server["rcvd_bytes"]) >= ROUNDS * size
    # Only RC can fetch a large message with a read.
    assert (client["rx_read_requests"] >= ROUNDS) == (test == "tag_bw" and "rc_verbs" in transports)
