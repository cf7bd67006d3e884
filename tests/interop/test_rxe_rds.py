"""rocemu-rds against AF_RDS sockets, and so against a user of RDMA inside the Linux kernel."""

import json

import pytest
from machines import HERE


def completed_recvs(rocemu):
    return rocemu.counters()["completed_recvs"]


def await_more_data(rocemu, job):
    goal = completed_recvs(rocemu) + 100
    job.await_that("more datagrams have come", lambda: completed_recvs(rocemu) >= goal)


def connected_qps(rocemu):
    return [qp["qpn"] for client in rocemu.status()["clients"] for qp in client["qps"] if qp["state"] == "RTS"]


@pytest.mark.basic
def test_datagrams_are_echoed_before_and_after_a_reconnection(even_trial):
    """rocemu-rds checks that its numbered stream comes back whole, once and in order."""
    rocemu, rxe = even_trial.link.rocemu, even_trial.link.rxe
    ours, theirs = (device.addresses[even_trial.family] for device in (rocemu, rxe))
    # It is left to end with the guest: once its peer has gone, Linux at times never finishes closing the socket.
    echo = rxe.machine.start(f"/usr/bin/python3 -S -I {HERE}/rds_echo.py {theirs} {ours}")
    echo.await_that("the socket is bound", lambda: "bound" in echo.transcript())

    stream = rocemu.start(f"rocemu-rds --json --duration 600 --size 0-9,4095-4097,1-20K {ours} {theirs}")
    await_more_data(rocemu, stream)
    qpn, = connected_qps(rocemu)
    rocemu.machine.run(f"rocemu fault --socket {rocemu.socket} kill-qp rocemu0 {qpn}")
    stream.await_that("there is a new connection", lambda: connected_qps(rocemu) not in ([], [qpn]))
    await_more_data(rocemu, stream)
    stream.terminate()

    report = json.loads(stream.succeed())
    assert report["sent"] == report["received"] > 0
    assert report["connections"] == 2
    assert even_trial.counted()["completed_recvs"] > report["received"]
