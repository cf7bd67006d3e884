"""A raw packet QP on a wire, with a kernel socket as its peer."""

import json
import shlex
import subprocess

import pytest
from devices import Rocemu, ip_options
from machines import HERE, Namespace
from program_pairs import wait_for

pytestmark = pytest.mark.short

NEAR, FAR = ("192.0.2.1/24", "2001:db8::1/64"), ("192.0.2.2/24", "2001:db8::2/64")
RAW_UDP = f"/usr/bin/python3 {HERE.parent}/support/raw_udp.py rocemu0"
ECHO = """
import socket
server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
server.bind(("::", 2000))
print("ready", flush=True)
while True:
    text, sender = server.recvfrom(9000)
    server.sendto(text.upper(), sender)
"""


def link_of(machine, name="eth0"):
    return json.loads(machine.run(f"ip --json --details link show {name}"))[0]


@pytest.fixture
def hosts(scratch, keep):
    near, far = keep(Namespace(scratch)), keep(Namespace(scratch))
    near.connect("eth0", far, "eth0", 1500)
    return near, far


def start_raw_udp(daemon, mac):
    job = daemon.machine.start(f"{daemon.prefix}env ROCEMU_LOG=info {RAW_UDP} {mac} 1000", stdin=subprocess.PIPE)
    wait_for("the raw packet QP", lambda: "ready" in job.read("out") or not job.is_running())
    return job


def ask(job, command):
    lines = len(job.read("out").splitlines())
    job.process.stdin.write(f"{command}\n".encode())
    job.process.stdin.flush()
    job.await_that(f"an answer to {command}", lambda: job.read("out").count("\n") > lines)
    return job.read("out").splitlines()[-1]


@pytest.mark.parametrize("kind", ["own-addresses", "invented-mac", "tap"])
def test_a_raw_qp_trades_udp_datagrams_with_a_kernel_socket(hosts, keep, kind):
    near, far = hosts
    if kind == "tap":
        daemon = keep(Rocemu(far, f"--vdev net_tap0,iface=tap0 {ip_options(NEAR)}", NEAR))
    else:
        daemon = keep(Rocemu(near, f"--iface eth0 {ip_options(NEAR)}", NEAR))
    interface = "tap0" if kind == "tap" else "eth0"
    # A veth leaves the checksums of the kernel's datagrams unfinished, since it expects nobody to read them.
    if kind != "tap":
        far.run("ethtool --offload eth0 tx off")
    far.add_addresses(interface, FAR)
    daemon.await_link()
    mac = "06:00:00:00:00:01" if kind == "invented-mac" else daemon.port()["mac"]
    for address in NEAR if kind == "invented-mac" else ():
        far.run(f"ip neighbour replace {address.partition('/')[0]} lladdr {mac} dev eth0 nud permanent")
    echo = far.start(f"/usr/bin/python3 -c {shlex.quote(ECHO)}")
    echo.await_that("the socket is bound", lambda: "ready" in echo.read("out"))

    client = start_raw_udp(daemon, mac)
    far_mac = link_of(far, interface)["address"]
    # The kernel would drop a datagram whose checksums the device had filled in wrongly.
    for text in ("a", 1472 * "b"):
        assert ask(client, f"send {far_mac} 192.0.2.1 192.0.2.2 2000 {text}") == "status 0"
        assert ask(client, "receive") == f"'{text.upper()}' ok"
    assert ask(client, f"send {far_mac} 2001:db8::1 2001:db8::2 2000 six") == "status 0"
    assert ask(client, "receive").startswith("'SIX'")
    assert ask(client, f"send {mac if kind != 'invented-mac' else '01:00:5e:00:00:01'} 192.0.2.1 192.0.2.1 1000 own")
    assert ask(client, "receive") == "'own' ok"
    assert ask(client, f"send {far_mac} 192.0.2.1 192.0.2.2 2000 {1473 * 'c'}") == "status 1"

    if kind != "tap":
        assert link_of(near)["promiscuity"] == 1
        client.process.stdin.close()
        wait_for("the interface to close its filter", lambda: link_of(near)["promiscuity"] == 0)


def test_af_xdp_refuses_flow_rules(hosts, keep):
    near, _ = hosts
    near.add_addresses("eth0", NEAR)
    daemon = keep(Rocemu(near, "--iface eth0 --driver af_xdp", NEAR))
    client = start_raw_udp(daemon, daemon.port()["mac"])
    assert client.finish() != 0
    assert "flow rules need --driver af_packet" in client.transcript()
