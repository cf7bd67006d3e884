"""What a daemon says of a host that would keep its frames from it. A mock sysfs stands for the NICs."""

import shlex
from types import SimpleNamespace

import pytest
from devices import Rocemu
from machines import Namespace

pytestmark = pytest.mark.short

# No machine has this domain, so DPDK finds no real device there.
SLOT = "fffe:03:00.0"
NIC = f"/sys/bus/pci/devices/{SLOT}"
CONNECTX = f"""mount -t tmpfs none /sys/bus; mount -t tmpfs none /sys/class/net
    mkdir -p {NIC}/net/eth0 {NIC}/infiniband/mlx5_0/ports/1/gids /sys/class/net/eth1
    ln -s ../../drivers/mlx5_core {NIC}/driver
    ln -s {NIC} {NIC}/net/eth0/device; ln -s {NIC}/net/eth0 /sys/class/net"""
ROCE_IS_ON = f"touch {NIC}/infiniband/mlx5_0/ports/1/gids/0"
DEVLINK = f"devlink dev param set pci/{SLOT} name enable_roce value false"


@pytest.fixture
def host(scratch, keep):
    made, other = keep(Namespace(scratch)), keep(Namespace(scratch))
    for name in ("eth0", "eth1"):
        made.connect(name, other, name, mtu=1500)
    return made


def start_after(host, steps, command):
    """`ip netns exec` gives each command a mount namespace of its own."""
    script = "\n".join([*steps, 'exec "$@"'])
    return host.start(f"bash -ec {shlex.quote(script)} - {command}")


def warnings_of(host, options, *steps):
    machine = SimpleNamespace(folder=host.folder, start=lambda command: start_after(host, steps, command))
    with Rocemu(machine, f"--log-level warn {options}", [], programs_on=host) as rocemu:
        return rocemu.daemon.read("err")


def test_a_nic_that_does_roce_itself_gets_a_warning_with_the_remedy(host):
    assert DEVLINK in warnings_of(host, "--iface eth0", CONNECTX, ROCE_IS_ON)
    as_vlan = "ln -s ../eth0 /sys/class/net/eth1/lower_eth0"
    assert DEVLINK in warnings_of(host, "--iface eth1", CONNECTX, ROCE_IS_ON, as_vlan)
    assert warnings_of(host, "--iface eth0", CONNECTX) == ""


@pytest.mark.parametrize("use, is_refused", [
    ("ip address add 192.0.2.1/24 dev eth0 label eth0:1", True),
    ("ip address add 2001:db8::1/64 dev eth0", True),
    (f"ln -s ../bond0 {NIC}/net/eth0/upper_bond0", True),
    ("ip address add 192.0.2.1/24 dev eth1", False),
], ids=["ipv4", "ipv6", "bond", "link-local-only"])
def test_a_mellanox_nic_is_not_taken_while_the_kernel_uses_it(host, use, is_refused):
    daemon = start_after(host, [CONNECTX, use], f"rocemu daemon --socket refused.sock --pci {SLOT} --ip 192.0.2.7/24")
    assert daemon.finish() == 2
    # One that passes the check goes on to DPDK, which can do nothing with a mock.
    assert ("share it with --iface eth0" if is_refused else "DPDK") in daemon.transcript()


def test_two_interfaces_on_one_subnet_get_a_warning_until_arp_ignore_is_set(host):
    host.add_addresses("eth0", ["192.0.2.1/24"])
    host.add_addresses("eth1", ["198.51.100.1/24"])
    assert warnings_of(host, "--iface eth0") == ""
    host.add_addresses("eth1", ["192.0.2.3/24"])
    warning, = warnings_of(host, "--iface eth0").splitlines()
    assert "eth1 shares a subnet with eth0" in warning and "arp_ignore=1" in warning
    host.run("sysctl net.ipv4.conf.all.arp_ignore=1")
    assert warnings_of(host, "--iface eth0") == ""
