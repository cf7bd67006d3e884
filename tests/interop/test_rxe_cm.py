"""The stock rdma_cm programs against the Linux kernel's connection manager on soft-RoCE."""

import pytest

PORT = 7174
GROUPS = ("239.1.1.1", "239.1.1.2")
NO_LISTENER, BY_THE_PROGRAM = 8, 28


@pytest.mark.basic
def test_rping(trial):
    command = f"rping -a {trial.server_address} -V -v -C 10 -S 5000"
    for output in trial.over_cm(f"{command} -s", f"{command} -c", PORT):
        assert output.count("ping data") == 10
    counted = trial.counted()
    assert counted["cm_tx_rep" if trial.we_serve else "cm_rx_rep"] > 0
    assert min(counted["rcvd_bytes"], counted["sent_bytes"]) > 10 * 5000


def test_udaddy(trial):
    command = f"udaddy -c 2 -C 10 -S {trial.mtu - 40}"
    for output in trial.over_cm(f"{command} -b {trial.server_address}", f"{command} -s {trial.server_address}", PORT):
        assert "return status 0" in output
    counted = trial.counted()
    assert counted["cm_tx_sidr_rep" if trial.we_serve else "cm_rx_sidr_rep"] >= 2
    assert counted["completed_recvs"] == 2 * 10


# Linux refuses to join an IPv6 group on RoCEv2.
@pytest.mark.parametrize("family", ["ipv4"])
def test_mckey(even_trial):
    """Both directions run at once, each in its own group, because mckey pauses for 3 s after it joins."""
    link, family = even_trial.link, even_trial.family

    def start(device, group, role=""):
        return device.start(f"stdbuf -oL mckey -m {group} -b {device.addresses[family]} -C 1 -S 900 {role}")

    receivers = [start(device, group) for device, group in zip((link.rocemu, link.rxe), GROUPS)]
    for receiver in receivers:
        receiver.await_that("the receiver has joined", lambda: "joined" in receiver.transcript())
    senders = [start(device, group, "-s -o") for device, group in zip((link.rxe, link.rocemu), GROUPS)]
    for job in senders + receivers:
        assert "return status 0" in job.succeed()
    counted = even_trial.counted()
    assert counted["multicast_rcv_packets"] == counted["completed_recvs"] == 1


def assert_rejected(trial, reason):
    client = trial.client.start(f"rping -c -a {trial.server_address} -p 18600 -C 1")
    assert client.finish() != 0
    assert f"RDMA_CM_EVENT_REJECTED, error {reason}\n" in client.transcript()
    assert trial.counted()["cm_tx_rej" if trial.we_serve else "cm_rx_rej"] > 0


@pytest.mark.basic
def test_rejected_for_want_of_a_listener(trial):
    assert_rejected(trial, NO_LISTENER)


def test_rejected_by_the_program(trial):
    # It refuses any client but its own.
    trial.server.serve_over_cm(f"rocemu-traffic --bind {trial.server_address}", 18600)
    assert_rejected(trial, BY_THE_PROGRAM)
