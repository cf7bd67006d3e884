"""A capture replayed out of a port, to a QP of soft-RoCE."""

import json

import pytest
from capture_forms import CAPTURES
from machines import NUMBERS, Namespace

THIRD_HOST = {"ipv4": "192.0.2.3/24", "ipv6": "2001:db8::3/64"}
WRITTEN = bytes(index % 251 for index in range(4098))


def check_replay(rxe, family, host, source, options):
    memory = host.folder / f"{next(NUMBERS)}.memory"
    peer_gid = f"::ffff:{source}" if family == "ipv4" else source
    qp = rxe.start(f"idle_qp rc {rxe.gid_index(family)} {peer_gid} {memory}")
    qp.await_that("the QP is ready", lambda: qp.read("out").endswith("\n"))
    numbers = " ".join(f"--{name} {value}" for name, value in json.loads(qp.read("out")).items())

    report = host.run(f"rocemu replay {CAPTURES}/rc-write.pcap --json {options} --to {rxe.addresses[family]} {numbers}")
    assert [json.loads(report)["live"][key] for key in ("sent", "responses", "naks")] == [10, 5, 0]
    rxe.end_jobs()
    assert memory.read_bytes().rstrip(b"\0") == WRITTEN


def test_a_write_lands_through_a_daemon(even_trial):
    rocemu, family = even_trial.link.rocemu, even_trial.family
    check_replay(even_trial.link.rxe, family, rocemu.machine, rocemu.addresses[family], f"--socket {rocemu.socket}")


@pytest.mark.basic
def test_a_write_lands_from_a_host_with_no_daemon(link, family, keep):
    if link.setup.vlan:
        pytest.skip("the host's kernel would need VLAN interfaces to answer for the address")
    host = keep(Namespace(link.switch.folder))
    link.switch.plug_in(host, [THIRD_HOST[family]])
    check_replay(link.rxe, family, host, THIRD_HOST[family].partition("/")[0], "--iface eth0")
    link.rxe.machine.run("ip neighbour flush all")
