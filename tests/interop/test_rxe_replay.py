"""A capture replayed out of a port, to a QP of soft-RoCE."""

import json

import pytest
from capture_forms import CAPTURES
from machines import NUMBERS, Namespace

# It stands for a third host on the link, which has no daemon.
REPLAYER = {"ipv4": ("192.0.2.3", 24), "ipv6": ("2001:db8::3", 64)}
WRITTEN = bytes(index % 251 for index in range(4098))


@pytest.mark.basic
def test_a_captured_write_lands_in_soft_roces_memory(link, family, keep):
    third_host = keep(Namespace(link.switch.folder))
    link.switch.plug_in(third_host, [])
    (source, prefix), rxe = REPLAYER[family], link.rxe
    memory = third_host.folder / f"{next(NUMBERS)}.memory"
    peer_gid = f"::ffff:{source}" if family == "ipv4" else source
    qp = rxe.start(f"idle_qp rc {rxe.gid_index(family)} {peer_gid} {memory}")
    qp.await_that("the QP is ready", lambda: qp.read("out").endswith("\n"))
    numbers = " ".join(f"--{name} {value}" for name, value in json.loads(qp.read("out")).items())
    tagging = f"--vlan {link.setup.vlan}" if link.setup.vlan else ""

    report = third_host.run(f"rocemu replay {CAPTURES}/rc-write.pcap --json --iface eth0 --ip {source}/{prefix} "
                            f"{tagging} --to {rxe.addresses[family]} {numbers}")
    assert [json.loads(report)["live"][key] for key in ("sent", "responses", "naks")] == [10, 5, 0]
    rxe.end_jobs()
    assert memory.read_bytes().rstrip(b"\0") == WRITTEN
