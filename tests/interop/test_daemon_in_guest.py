"""A daemon in a guest has what the host may lack: PCI NICs, hugepages and VLAN interfaces. Its peer is outside."""

import pytest
from devices import Rocemu, ip_options
from links import both_succeed
from machines import Guest, Namespace
from switch import Switch

INSIDE = ("192.0.2.1/24", "2001:db8::1/64")
OUTSIDE = ("192.0.2.2/24", "2001:db8::2/64")
SLOTS = {"e1000": "0000:00:10.0", "virtio-net-pci": "0000:00:11.0"}
HUGEPAGES = "/sys/kernel/mm/hugepages/hugepages-2048kB"
SOCKET = "/run/rocemu.sock"
RPING_PORT = 7174
ROUNDS = 20


@pytest.fixture(scope="module")
def switch(scratch):
    with Switch(scratch) as made:
        yield made


@pytest.fixture(scope="module")
def guest(switch, guest_kernel):
    nics = ""
    for index, model in enumerate(SLOTS):
        switch.run(f"ip tuntap add spare{index} mode tap")
        switch.attach(f"spare{index}")
        nics += f" --nic {model}:spare{index}"
    with Guest(switch, f"--ip 198.51.100.1/24 --memory 2048 {nics}") as booted:
        # Soft-RoCE is not the peer here, and would hold RoCE's UDP port.
        booted.script("rdma link delete rxe0; rmmod rdma_rxe")
        booted.script(f"echo 256 >{HUGEPAGES}/nr_hugepages")
        yield booted


@pytest.fixture
def start_outside(keep, switch):
    def start(options=""):
        host = keep(Namespace(switch.folder))
        switch.plug_in(host, [] if options else OUTSIDE)
        return keep(Rocemu(host, f"--iface eth0 {options}", OUTSIDE))

    return start


def bind(guest, slot, driver):
    """With None, the device is left without a driver."""
    device = f"/sys/bus/pci/devices/{slot}"
    guest.script(f"[ ! -e {device}/driver ] || echo {slot} >{device}/driver/unbind")
    if driver:
        guest.script(f"echo {driver} >{device}/driver_override; echo {slot} >/sys/bus/pci/drivers/{driver}/bind")


def free_hugepages(guest):
    return int(guest.run(f"cat {HUGEPAGES}/free_hugepages"))


def rping_both_ways(inside, outside):
    inside.await_link()
    outside.await_link()
    for server, client, family in [(outside, inside, "ipv4"), (inside, outside, "ipv6")]:
        command = f"rping -a {server.addresses[family]} -V -v -C {ROUNDS} -S 5000"
        for output in both_succeed(server.serve_over_cm(f"{command} -s", RPING_PORT), client.start(f"{command} -c")):
            assert output.count("ping data") == ROUNDS
    counters = inside.counters()
    assert counters["rx_read_requests"] == counters["rx_write_requests"] == ROUNDS
    assert min(counters["rcvd_bytes"], counters["sent_bytes"]) > 2 * ROUNDS * 5000


@pytest.mark.parametrize("driver, cause", [("e1000", "e1000"), (None, "no driver")], ids=["kernel-driver", "no-driver"])
def test_a_device_that_dpdk_cannot_have_gets_one_message(guest, driver, cause):
    bind(guest, SLOTS["e1000"], driver)
    daemon = guest.start(f"rocemu daemon --socket {SOCKET} --pci {SLOTS['e1000']} --ip {INSIDE[0]}")
    assert daemon.finish() == 2, str(daemon)
    message, = daemon.transcript().splitlines()
    assert SLOTS["e1000"] in message and cause in message and "vfio-pci" in message


@pytest.mark.parametrize("model, driver", [("e1000", "vfio-pci"), ("virtio-net-pci", "uio_pci_generic")])
def test_pci(keep, guest, start_outside, model, driver):
    bind(guest, SLOTS[model], driver)
    free_before = free_hugepages(guest)
    inside = keep(Rocemu(guest, f"--pci {SLOTS[model]} {ip_options(INSIDE)}", INSIDE, socket=SOCKET))
    assert free_hugepages(guest) < free_before
    rping_both_ways(inside, start_outside())


def test_a_kernel_vlan_interface(keep, guest, start_outside):
    bind(guest, SLOTS["e1000"], "e1000")
    parent = guest.run(f"ls /sys/bus/pci/devices/{SLOTS['e1000']}/net").strip()
    guest.script(f"ip link set {parent} up; ip link add link {parent} name tagged up type vlan id 100; "
                 f"ip address add {INSIDE[0]} dev tagged; ip address add {INSIDE[1]} dev tagged")
    inside = keep(Rocemu(guest, "--iface tagged", INSIDE, socket=SOCKET))
    rping_both_ways(inside, start_outside(f"{ip_options(OUTSIDE)} --vlan 100"))
