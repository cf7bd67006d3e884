"""A daemon in a guest has what the host may lack: PCI NICs, hugepages and VLAN interfaces. Its peer is outside."""

import json
from types import SimpleNamespace

import pytest
from devices import Rocemu, ip_options
from links import both_succeed
from machines import Guest, Namespace
from switch import Switch

INSIDE = ("192.0.2.1/24", "2001:db8::1/64")
OUTSIDE = ("192.0.2.2/24", "2001:db8::2/64")
# As a cloud's NIC may be.
SMALL_NIC = "virtio-net-pci,host_mtu=1460"
MODELS = ["e1000", "virtio-net-pci", "e1000e", "vmxnet3", SMALL_NIC]
SLOTS = {model: f"0000:00:{0x10 + index:x}.0" for index, model in enumerate(MODELS)}
JUMBO = 4200
VLAN = 100
HUGEPAGES = "/sys/kernel/mm/hugepages/hugepages-2048kB"
SOCKET = "/run/rocemu.sock"
RPING_PORT = 7174
TRAFFIC_PORT = 18600
ROUNDS = 20


@pytest.fixture(scope="module")
def switch(scratch):
    with Switch(scratch, JUMBO) as made:
        yield made


@pytest.fixture(scope="module")
def guest(switch, guest_kernel):
    nics = ""
    for index, model in enumerate(SLOTS):
        switch.run(f"ip tuntap add spare{index} mode tap")
        switch.run(f"ip link set spare{index} mtu {JUMBO}")
        switch.attach(f"spare{index}")
        nics += f" --nic {model}:spare{index}"
    with Guest(switch, f"--ip 198.51.100.1/24 --memory 2048 {nics}") as booted:
        # Soft-RoCE is not the peer here, and would hold RoCE's UDP port.
        booted.script("rdma link delete rxe0; rmmod rdma_rxe")
        booted.script(f"echo 256 >{HUGEPAGES}/nr_hugepages")
        yield booted


@pytest.fixture
def start_outside(keep, switch):
    def start(options="", mtu=1024):
        host = keep(Namespace(switch.folder))
        switch.plug_in(host, [] if options else OUTSIDE)
        return keep(Rocemu(host, f"--iface eth0 --mtu {mtu} {options}", OUTSIDE))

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


def exchange_full_frames(switch, inside, outside, mtu, vlan):
    """Each way and in each IP version, with every byte verified and no frame lost to its size."""
    tag = f"vlan id {vlan}" if vlan else "ether type != vlan"
    with switch.watching(*(f"{way} spare* udp length > {mtu} {tag}" for way in ("iifname", "oifname"))) as counts:
        for server, client, family in [(outside, inside, "ipv4"), (inside, outside, "ipv6")]:
            address = server.addresses[family]
            served, asked = map(json.loads, both_succeed(
                server.serve_over_cm(f"rocemu-traffic --json --bind {address}", TRAFFIC_PORT),
                client.start(f"rocemu-traffic --json --count 200 --ack-timeout 18 --size 1-64,{mtu},1K-20K {address}")))
            assert served["bytes"] == asked["bytes"] and asked["messages"] >= 200
    assert min(counts) > 0
    for counted in (inside.counters(), outside.counters()):
        assert counted["drop_truncated"] == counted["drop_bad_icrc"] == counted["drop_bad_ip_checksum"] == 0


def refusal_of(guest, slot, launcher="", options=""):
    daemon = guest.start(f"{launcher} rocemu daemon --socket {SOCKET} --pci {slot} --ip {INSIDE[0]} {options}")
    assert daemon.finish() == 2, str(daemon)
    message, = daemon.transcript().splitlines()
    return message


@pytest.mark.parametrize("driver, cause", [("e1000", "e1000"), (None, "no driver")], ids=["kernel-driver", "no-driver"])
def test_a_device_that_dpdk_cannot_have_gets_one_message(guest, driver, cause):
    bind(guest, SLOTS["e1000"], driver)
    message = refusal_of(guest, SLOTS["e1000"])
    assert SLOTS["e1000"] in message and cause in message and "vfio-pci" in message


def test_a_plugin_that_is_missing_is_named_by_its_package(guest):
    bind(guest, SLOTS["e1000"], "vfio-pci")
    keep_only = ("cd /usr/lib/*/dpdk/pmds-*; few=$(mktemp -d); cp -P librte_*_ring.* librte_bus_{pci,vdev}.* $few; "
                 'mount --bind $few $PWD; exec "$@"')
    assert "librte-meta-allpmds" in refusal_of(guest, SLOTS["e1000"], f"unshare --mount bash -ec '{keep_only}' -")


def test_vfio_names_the_limit_on_locked_memory_unless_the_daemon_can_raise_it(keep, guest):
    slot = SLOTS["e1000"]
    bind(guest, slot, "vfio-pci")
    limited = f"setpriv --bounding-set=-ipc_lock prlimit --memlock={8 << 20}"
    assert "ulimit -l" in refusal_of(guest, slot, limited)
    softly = SimpleNamespace(start=lambda command: guest.start(f"{limited}:unlimited {command}"))
    keep(Rocemu(softly, f"--pci {slot} --ip {INSIDE[0]}", INSIDE, programs_on=guest, socket=SOCKET)).await_link()


@pytest.mark.parametrize("mtu, vlan", [(1024, 0), (4096, 0), (4096, VLAN)], ids=["plain", "jumbo", "jumbo-vlan"])
@pytest.mark.parametrize("model, driver", [
    ("e1000", "vfio-pci"), ("e1000e", "vfio-pci"), ("virtio-net-pci", "uio_pci_generic"), ("vmxnet3", "vfio-pci")])
def test_pci(keep, switch, guest, start_outside, model, driver, mtu, vlan):
    bind(guest, SLOTS[model], driver)
    free_before = free_hugepages(guest)
    tagging = f"--vlan {vlan}" if vlan else ""
    options = f"--pci {SLOTS[model]} {ip_options(INSIDE)} --mtu {mtu} {tagging}"
    inside = keep(Rocemu(guest, options, INSIDE, socket=SOCKET))
    assert free_hugepages(guest) < free_before
    outside = start_outside(f"{ip_options(OUTSIDE)} {tagging}" if vlan else "", mtu)
    inside.await_link()
    outside.await_link()
    assert inside.port()["mtu"] == mtu
    exchange_full_frames(switch, inside, outside, mtu, vlan)


def test_a_nic_of_less_than_1500_bytes_carries_what_fits_and_refuses_more(keep, guest, start_outside):
    slot = SLOTS[SMALL_NIC]
    bind(guest, slot, "uio_pci_generic")
    assert "at most 1460 bytes: use --mtu 1024" in refusal_of(guest, slot, options="--mtu 2048")
    rping_both_ways(keep(Rocemu(guest, f"--pci {slot} {ip_options(INSIDE)}", INSIDE, socket=SOCKET)), start_outside())


def test_a_vlan_of_the_daemons_own_passes_the_filter_of_a_shared_nic(guest, start_outside):
    def promiscuity():
        return json.loads(guest.run("ip -details -json link show eth0"))[0]["promiscuity"]

    with Rocemu(guest, f"--iface eth0 {ip_options(INSIDE)} --vlan {VLAN} --mtu 1024", INSIDE, socket=SOCKET) as inside:
        rping_both_ways(inside, start_outside(f"{ip_options(OUTSIDE)} --vlan {VLAN}"))
    assert promiscuity() == 0


def test_a_kernel_vlan_interface(keep, guest, start_outside):
    bind(guest, SLOTS["e1000"], "e1000")
    parent = guest.run(f"ls /sys/bus/pci/devices/{SLOTS['e1000']}/net").strip()
    guest.script(f"ip link set {parent} up; ip link add link {parent} name tagged up type vlan id 100; "
                 f"ip address add {INSIDE[0]} dev tagged; ip address add {INSIDE[1]} dev tagged")
    inside = keep(Rocemu(guest, "--iface tagged", INSIDE, socket=SOCKET))
    rping_both_ways(inside, start_outside(f"{ip_options(OUTSIDE)} --vlan 100"))
