"""How the kinds of port behave, between two daemons or with the kernel as the peer."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from devices import Rocemu, ip_options
from links import both_succeed
from machines import Namespace
from program_pairs import wait_for
from switch import Switch

pytestmark = pytest.mark.short

NEAR, FAR = ("192.0.2.1/24", "2001:db8::1/64"), ("192.0.2.2/24", "2001:db8::2/64")
RPING_PORT = 7174
NO_CAPABILITIES = "setpriv --bounding-set=-all"


@dataclass
class Lan:
    """Two hosts on a switch. The far one has a daemon on its interface."""

    switch: Switch
    host: Namespace
    far: Rocemu
    keep: object

    def plug_in(self, kind="af_packet"):
        """Gives the near host a daemon."""
        if kind in ("af_packet", "af_xdp"):
            self.host.add_addresses("eth0", NEAR)
            near = self.keep(Rocemu(self.host, f"--iface eth0 --driver {kind}", NEAR))
        elif kind == "own-addresses":
            near = self.keep(Rocemu(self.host, f"--iface eth0 {ip_options(NEAR)}", NEAR))
        else:
            near = self.keep(Rocemu(self.switch, f"--vdev net_tap0,iface=tap0 {ip_options(NEAR)}", NEAR))
            self.switch.attach("tap0")
        near.await_link()
        return near

    def set_near_cable(self, near, state):
        self.switch.run(f"ip link set port1 {state}")
        wait_for("the port to follow", lambda: near.port()["state"] == {"up": "ACTIVE", "down": "DOWN"}[state])


@pytest.fixture
def lan(scratch, keep):
    switch = keep(Switch(scratch))
    near, far = keep(Namespace(scratch)), keep(Namespace(scratch))
    switch.plug_in(near, [])
    switch.plug_in(far, FAR)
    built = Lan(switch, near, keep(Rocemu(far, "--iface eth0", FAR)), keep)
    built.far.await_link()
    return built


def rping(server, client, family="ipv4", count=10):
    options = f"-a {server.addresses[family]} -V -S 3000 -C {count}"
    both_succeed(server.serve_over_cm(f"rping -s {options}", RPING_PORT), client.start(f"rping -c {options}"))


def start_stream(server, client, options=""):
    """Returns the client, once its writes are arriving."""
    command = f"ib_write_bw -R -F -D 600 -s 4096 {options}"
    before = server.counters()["rx_write_requests"]
    server.serve_over_cm(command, 18515)
    job = client.start(f"{command} {server.addresses['ipv4']}")
    await_writes(job, server, before)
    return job


def await_writes(job, server, before=None):
    """More than can have been on their way."""
    before = server.counters()["rx_write_requests"] if before is None else before
    job.await_that("writes arrive", lambda: server.counters()["rx_write_requests"] > before + 1000)


def watch_events(rocemu):
    job = rocemu.start("stdbuf -oL ibv_asyncwatch")
    job.await_that("it watches", lambda: "async event FD" in job.read("out"))
    return lambda name: job.await_that(name, lambda: f"IBV_EVENT_{name} " in job.read("out"))


def describe_interface(host):
    links = json.loads(host.run("ip -details -json address show eth0"))
    return links, host.run("ip maddress show eth0"), host.run("ss -Hanuw0")


def assert_sleeps(rocemu):
    status = Path(f"/proc/{rocemu.status()['pid']}/status")

    def sleeps():
        return int(dict(line.split(":", 1) for line in status.read_text().splitlines())["voluntary_ctxt_switches"])

    def seconds_for_ten_sleeps():
        start, before = time.monotonic(), sleeps()
        wait_for("the engine to look at its link", lambda: sleeps() >= before + 10)
        return time.monotonic() - start

    # Once the kernel's news of the new link has died down. A polled port takes 20 ms, and a spinning engine for ever.
    wait_for("the engine to come to rest", lambda: seconds_for_ten_sleeps() > 0.4)


def icmp_errors_sent(host):
    totals = json.loads(host.run("nstat --ignore --noupdate --zeros --json"))["kernel"]
    return totals["IcmpOutDestUnreachs"] + totals["Icmp6OutDestUnreachs"]


@pytest.mark.parametrize("kind", ["af_packet", "af_xdp", "own-addresses", "tap"])
def test_each_kind_carries_both_ip_versions_and_groups_and_answers_pings(lan, kind):
    near = lan.plug_in(kind)
    for family, (server, client) in {"ipv4": (near, lan.far), "ipv6": (lan.far, near)}.items():
        assert "1 packets received" in lan.far.machine.run(f"busybox ping -c 1 -s 1001 {near.addresses[family]}")
        rping(server, client, family)

    groups = [("239.1.1.1", "ipv4"), ("ff0e::77", "ipv6")]
    members = []
    for group, family in groups:
        member = near.start(f"mckey -m {group} -b {near.addresses[family]} -C 5")
        member.await_that("it has joined", lambda: len(near.port()["multicast_groups"]) > len(members))
        members.append(member)
    for group, family in groups:
        lan.far.start(f"mckey -m {group} -b {lan.far.addresses[family]} -C 5 -s")
    for member in members:
        member.succeed()
    counted = near.counters()
    assert counted["multicast_rcv_packets"] == 10 and counted["rx_read_requests"] == 10
    assert counted["drop_bad_ip_checksum"] == lan.far.counters()["drop_bad_ip_checksum"] == 0


@pytest.mark.parametrize("kind", ["af_packet", "tap"])
def test_an_idle_engine_sleeps_and_a_frame_wakes_it(lan, kind):
    near = lan.plug_in(kind)
    assert_sleeps(near)
    # If frames had to wait for those looks, this would take ten times the test's time limit.
    rping(near, lan.far, count=2000)


@pytest.mark.parametrize("kind, prefix", [
    ("af_packet", f"{NO_CAPABILITIES},+net_raw"), ("af_packet", ""), ("af_xdp", ""),
], ids=["only-cap-net-raw", "root", "af_xdp"])
def test_the_kernel_sends_no_errors_and_finds_its_interface_as_it_was(lan, kind, prefix):
    lan.host.run("ip link set eth0 promisc on")
    lan.host.add_addresses("eth0", NEAR)
    before = describe_interface(lan.host)
    confined = SimpleNamespace(folder=lan.host.folder, start=lambda command: lan.host.start(f"{prefix} {command}"))
    with Rocemu(confined, f"--iface eth0 --driver {kind}", NEAR, programs_on=lan.host) as near:
        for family in ("ipv4", "ipv6"):
            rping(lan.far, near, family)
        member = near.start(f"mckey -m 239.1.1.1 -b {near.addresses['ipv4']}")
        member.await_that("the kernel has joined", lambda: "239.1.1.1" in lan.host.run("ip maddress show eth0"))
        assert near.counters()["drop_not_roce"] == 0
    assert describe_interface(lan.host) == before
    assert icmp_errors_sent(lan.host) == icmp_errors_sent(lan.far.machine) == 0


def test_the_device_follows_its_interface(lan):
    near = lan.plug_in()
    expect_event = watch_events(near)
    gids = near.port()["gids"]
    assert gids[:3] == ["192.0.2.1", "192.0.2.1", "2001:db8::1"] and gids[3].startswith("fe80::")

    lan.host.run("ip address add 2001:db8:5::1/64 dev eth0")
    expect_event("GID_CHANGE")
    lan.host.script("ip address delete 2001:db8::1/64 dev eth0; ip link set eth0 mtu 4200 address 02:00:00:00:00:09")
    wanted = {"gids": [*gids[:2], "::", gids[3], "2001:db8:5::1"], "mtu": 4096, "mac": "02:00:00:00:00:09"}
    wait_for("the port to follow", lambda: wanted.items() <= near.port().items())
    assert "2001:db8:5::1, RoCE v2" in near.start("ibv_devinfo -v").succeed()

    lan.host.run("ip link set eth0 down")
    expect_event("PORT_ERR")
    port = "/sys/class/infiniband/rocemu0/ports/1"
    files = near.start(f"cat {port}/state {port}/gid_attrs/ndevs/0 {port}/counters/link_downed")
    assert files.succeed().splitlines() == ["1: DOWN", "eth0", "1"]
    lan.host.run("ip link set eth0 mtu 1500 up")
    expect_event("PORT_ACTIVE")
    rping(near, lan.far)

    lan.host.run("ip link delete eth0")
    near.daemon.await_that("it has said so", lambda: "eth0 is gone" in near.daemon.read("err"))
    wait_for("the port to go down", lambda: near.port()["state"] == "DOWN")


def test_a_tap_that_is_deleted_leaves_the_engine_asleep(lan):
    near = lan.plug_in("tap")
    lan.switch.run("ip link delete tap0")
    near.daemon.await_that("it has said so", lambda: "the link of rocemu0 is gone" in near.daemon.read("err"))
    wait_for("the port to go down", lambda: near.port()["state"] == "DOWN")
    assert_sleeps(near)


def test_a_stream_follows_its_peer_to_a_new_mac_address(lan):
    near = lan.plug_in()
    stream = start_stream(lan.far, near)
    lan.far.machine.script("echo 1 >/proc/sys/net/ipv4/conf/eth0/arp_notify")
    lan.far.machine.run("ip link set eth0 address 02:00:00:00:00:22")
    wait_for("the peer to follow", lambda: lan.far.port()["mac"] == "02:00:00:00:00:22")
    await_writes(stream, lan.far)


def test_a_cable_that_comes_back_in_time_loses_nothing(lan):
    near = lan.plug_in()
    lan.far.serve_over_cm("rocemu-traffic --port 7000", 7000)
    # Seven retries, 1.07 s apart.
    client = near.start(f"rocemu-traffic --port 7000 --duration 600 --ack-timeout 18 {lan.far.addresses['ipv4']}")
    client.await_that("traffic flows", lambda: near.counters()["completed_sends"] > 100)
    lan.set_near_cable(near, "down")
    wait_for("a retry to be lost", lambda: near.counters()["drop_link_down"])
    lan.set_near_cable(near, "up")
    stalled_at = near.counters()["completed_sends"]
    client.await_that("traffic flows again", lambda: near.counters()["completed_sends"] > stalled_at + 100)
    client.terminate()
    client.succeed()
    assert near.counters()["retransmitted_pkts"] > 0


def test_a_cable_that_stays_out_fails_the_qp_and_local_traffic_goes_on(lan):
    near = lan.plug_in()
    expect_event = watch_events(near)
    server = lan.far.serve_over_tcp("ib_write_bw -F -D 600 -x 0")
    stream = near.start(f"ib_write_bw -F -D 600 -x 0 -u 14 {lan.far.addresses['ipv4']}")
    stream.await_that("writes arrive", lambda: lan.far.counters()["rx_write_requests"])
    lan.set_near_cable(near, "down")
    expect_event("PORT_ERR")
    assert stream.finish() != 0 and "Failed status 12" in stream.transcript()
    server.terminate()
    rping(near, near)


def test_two_local_qps_stay_off_the_wire(lan):
    near = lan.plug_in()
    with lan.switch.watching("") as counts:
        rping(near, near, "ipv6")
    assert counts == [0] and near.counters()["rx_read_requests"] == 10


def test_each_flow_has_its_class_and_its_own_source_port_and_no_udp_checksum_matters(lan):
    near = lan.plug_in()
    options = "-c 8 -C 5 -t 104"
    matches = "", "ip6 dscp 26 ip6 hoplimit 64 ip6 flowlabel != 0", "udp checksum set 0x1234"
    with lan.switch.noting_source_ports() as ports, lan.switch.watching(*matches) as counts:
        server = lan.far.serve_over_cm(f"ucmatose {options} -b {lan.far.addresses['ipv6']}", 7471)
        both_succeed(server, near.start(f"ucmatose {options} -s {lan.far.addresses['ipv6']}"))
    assert counts[0] == counts[1] == counts[2] > 80
    assert len(ports) >= 6


def test_frames_that_the_wire_refuses_hold_up_no_others(lan):
    lan.host.run("ip link set eth0 mtu 4200")
    near = lan.plug_in()
    sender = near.start(f"mckey -m 239.1.1.1 -b {near.addresses['ipv4']} -S 4000 -C 10 -s")
    sender.succeed()
    wait_for("them to be counted", lambda: near.counters()["drop_unsent"] == 10)
    rping(near, lan.far)


@pytest.mark.parametrize("kind", ["af_packet", "tap"])
def test_an_address_that_nobody_has_is_an_error_in_time(lan, kind):
    near = lan.plug_in(kind)
    silent, unrouted = (near.start(f"rping -c -a {address}") for address in ("192.0.2.9", "203.0.113.9"))
    assert unrouted.finish() != 0 and "ADDR_ERROR, error -113" in unrouted.transcript()
    assert silent.finish() != 0 and "ADDR_ERROR, error -110" in silent.transcript()


def test_a_daemon_that_is_stopped_disconnects_its_peers(lan):
    lan.host.add_addresses("eth0", NEAR)
    server = lan.far.serve_over_cm(f"rping -s -a {lan.far.addresses['ipv4']}", RPING_PORT)
    with Rocemu(lan.host, "--iface eth0", NEAR) as near:
        near.start(f"rping -c -a {lan.far.addresses['ipv4']}")
        wait_for("traffic", lambda: lan.far.counters()["completed_recvs"])
        near.daemon.terminate()
        near.daemon.succeed()
    wait_for("the disconnect", lambda: lan.far.counters()["cm_rx_dreq"] == 1)
    server.await_that("it is told", lambda: "DISCONNECT" in server.transcript())


def test_own_addresses_use_their_gateway_and_two_interfaces_are_two_devices(lan, scratch):
    other = lan.keep(Namespace(scratch))
    lan.host.connect("eth1", other, "eth0", mtu=1500)
    lan.host.add_addresses("eth0", NEAR)
    lan.host.add_addresses("eth1", ["203.0.113.1/24", "2001:db8:2::1/64"])
    lan.host.script("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding")
    lan.far.machine.script("ip route add default via 192.0.2.1; ip route add default via 2001:db8::1")
    addresses = ("203.0.113.2/24", "2001:db8:2::2/64")
    options = f"--iface eth0 {ip_options(addresses)} --gateway 203.0.113.1 --gateway 2001:db8:2::1"
    beyond = lan.keep(Rocemu(other, options, addresses))
    for family in ("ipv4", "ipv6"):
        rping(lan.far, beyond, family)

    # The first device now has a route to anywhere, and must still leave the second its own network.
    lan.host.run("ip route add default via 192.0.2.2")
    both = lan.keep(Rocemu(lan.host, "--iface eth0 --iface eth1", NEAR))
    for server in (beyond, lan.far):
        rping(server, both)
    link_local = beyond.port()["gids"][-1]
    server = beyond.serve_over_cm("rping -s -a :: -C 1", RPING_PORT)
    both_succeed(server, both.start(f"rping -c -a {link_local}%eth1 -C 1"))
    devices = both.report("counters")["devices"]
    assert [device["counters"]["cm_tx_req"] for device in devices] == [1, 2]


@pytest.mark.parametrize("family, near_net, far_net, length", [
    ("ipv4", "192.0.2.", "203.0.113.", 24), ("ipv6", "2001:db8::", "2001:db8:2::", 64)], ids=["ipv4", "ipv6"])
def test_a_route_is_chosen_by_the_source_address_too(scratch, keep, family, near_net, far_net, length):
    host, router, beyond = (keep(Namespace(scratch)) for _ in range(3))
    for end, name, net in [(host, "near", near_net), (beyond, "far", far_net)]:
        router.connect(name, end, "eth0", mtu=1500)
        router.add_addresses(name, [f"{net}9/{length}"])
    router.script("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding")
    ip = f"ip -{family[-1]}"
    beyond.script(f"ip address add {far_net}1/{length} dev eth0; {ip} route add default via {far_net}9")
    # The main table knows not even the subnet.
    routed, unrouted = f"{near_net}1", f"{near_net}2"
    host.add_addresses("eth0", [f"{routed}/{length} noprefixroute", f"{unrouted}/{length} noprefixroute"])
    host.script(f"{ip} route add {near_net}0/{length} dev eth0 table 101; "
                f"{ip} route add default via {near_net}9 dev eth0 onlink table 101")
    near, far = keep(Rocemu(host, "--iface eth0", [routed])), keep(Rocemu(beyond, "--iface eth0", [f"{far_net}1"]))
    near.await_link()
    far.await_link()
    client = f"rping -c -C 3 -V -a {far_net}1 -I"

    def is_refused(source):
        job = near.start(f"{client} {source}")
        return job.finish() != 0 and "ADDR_ERROR, error -113" in job.transcript()

    assert is_refused(routed)
    host.run(f"{ip} rule add from {routed} table 101")
    both_succeed(far.serve_over_cm(f"rping -s -C 3 -V -a {far_net}1", RPING_PORT), near.start(f"{client} {routed}"))
    assert is_refused(unrouted)
    rping(near, far, family)


@pytest.mark.parametrize("first, second, mtu", [
    ("net_vhost0,iface={0}/vhost.sock", "net_virtio_user0,path={0}/vhost.sock", 1024),
    ("net_memif0,role=server,socket={0}/jumbo.sock", "net_memif0,role=client,socket={0}/jumbo.sock", 4096),
], ids=["vhost", "memif-jumbo"])
def test_ports_between_two_processes(scratch, keep, first, second, mtu):
    host = keep(Namespace(scratch))
    near, far = (keep(Rocemu(host, f"--vdev {spec.format(scratch)} --mtu {mtu} {ip_options(addresses)}", addresses))
                 for spec, addresses in ((first, NEAR), (second, FAR)))
    for rocemu in (near, far):
        rocemu.await_link()
    rping(near, far)
    # Enough to fill the rings.
    command = "ib_write_bw -R -F -q 16 -n 50"
    both_succeed(near.serve_over_cm(command, 18515), far.start(f"{command} {near.addresses['ipv4']}"))
    counted = near.counters()
    assert near.port()["mtu"] == mtu and counted["rx_write_requests"] == 16 * 50
    assert counted["drop_not_roce"] == counted["drop_truncated"] == counted["drop_bad_icrc"] == 0


def test_a_tap_carries_jumbo_frames_unless_its_driver_cannot_and_then_one_line_says_so(scratch, keep):
    """The driver of DPDK 22.11 cannot, and that of 24.11.8 can."""
    switch = keep(Switch(scratch))

    def options(tap, addresses):
        return f"--vdev net_tap0,iface={tap} --mtu 4096 {ip_options(addresses)}"

    near = Rocemu(switch, options("near", NEAR), NEAR)
    wait_for("the daemon to start or end", lambda: near.socket.exists() or not near.daemon.is_running())
    if not near.daemon.is_running():
        dpdk = subprocess.check_output(["pkg-config", "--modversion", "libdpdk"], text=True)
        assert tuple(map(int, dpdk.split("."))) < (24, 11, 8), near.daemon.transcript()
        assert near.daemon.finish() == 2
        assert near.daemon.transcript().endswith("use --mtu 1024\n") and near.daemon.transcript().count("\n") == 1
        return
    near, far = keep(near), keep(Rocemu(switch, options("far", FAR), FAR))
    for rocemu, tap in [(near, "near"), (far, "far")]:
        switch.attach(tap)
        rocemu.await_link()
    with switch.watching("meta length > 3000") as counts:
        rping(near, far)
    assert near.port()["mtu"] == 4096 and counts[0] >= 20


@pytest.mark.parametrize("leaver", ["server", "client"])
def test_a_daemon_outlives_its_memif_peer_and_a_server_takes_the_next(scratch, keep, leaver):
    host = keep(Namespace(scratch))

    def options(role, addresses):
        return f"--vdev net_memif0,role={role},socket=/link --mtu 4096 {ip_options(addresses)}"

    server = keep(Rocemu(host, options("server", NEAR), NEAR))
    client = keep(Rocemu(host, options("client", FAR), FAR))
    leaving, staying = (server, client) if leaver == "server" else (client, server)
    staying.await_link()
    leaving.await_link()
    # UC, so that the daemon that stays goes on sending.
    command = "ib_write_bw -c UC -b -F -D 600 -x 0"
    leaving.serve_over_tcp(command)
    stream = staying.start(f"{command} 127.0.0.1")
    stream.await_that("frames flow", lambda: staying.counters()["rcvd_pkts"] > 1000)
    leaving.daemon.terminate()
    leaving.daemon.succeed()
    wait_for("the port to go down", lambda: staying.port()["state"] == "DOWN")
    staying.end_jobs()
    if staying is server:
        following = keep(Rocemu(host, options("client", FAR), FAR))
        for rocemu in (server, following):
            rocemu.await_link()
        rping(server, following)


def test_daemons_with_equal_pids_each_get_their_frames_and_start_on_an_interface_that_is_down(lan):
    lan.host.run("ip link set eth0 down")
    # Each is process 1 of its own namespace, so DPDK would choose one fanout group for both.
    daemons = []
    for number in (11, 12):
        daemon = Rocemu(SimpleNamespace(folder=lan.host.folder,
                                        start=lambda command: lan.host.start(f"unshare --pid --fork {command}")),
                        f"--iface eth0 --ip 192.0.2.{number}/24", [f"192.0.2.{number}/24"], programs_on=lan.host)
        daemon.daemon.await_that("the socket appears", daemon.socket.exists)
        daemons.append(daemon)
    lan.host.run("ip link set eth0 up")
    for daemon in daemons:
        daemon.await_link()
        assert "3 packets received" in lan.far.machine.run(f"busybox ping -A -c 3 {daemon.addresses['ipv4']}")


def test_the_service_level_is_the_vlan_priority(lan):
    lan.host.add_addresses("eth0", NEAR)
    tagged = [lan.keep(Rocemu(machine, f"--iface eth0 --ip {address} --vlan 5", [address]))
              for machine, address in [(lan.host, "203.0.113.1/24"), (lan.far.machine, "203.0.113.2/24")]]
    with lan.switch.watching("vlan pcp 3 ip saddr 203.0.113.1", "vlan pcp 5 ip saddr 203.0.113.2", "") as counts:
        both_succeed(tagged[0].serve_over_tcp("ibv_rc_pingpong -g 0 -n 5 -l 3"),
                     tagged[1].start("ibv_rc_pingpong -g 0 -n 5 -l 13 192.0.2.1"))
    assert min(counts) > 0 and counts[0] + counts[1] == counts[2]


@pytest.mark.parametrize("launcher, options, complaint", [
    ("", "--iface eth7", "there is no interface 'eth7' here: `ip link` lists"),
    ("", "--iface lo", "lo is no Ethernet interface"),
    (NO_CAPABILITIES, "--iface eth0", "needs CAP_NET_RAW: run as root"),
    ("", "--iface eth0", "UDP port 4791 is taken on eth0"),
    (NO_CAPABILITIES, "--vdev net_tap0 --ip 192.0.2.7/24", "needs CAP_NET_ADMIN"),
    ("", "--vdev net_memif0,bsize=2048 --ip 192.0.2.7/24 --mtu 4096", "memif needs bsize=8192"),
    ("", "--vdev net_nonsense --ip 192.0.2.7/24", "cannot make the port net_nonsense"),
])
def test_a_port_that_cannot_be_had_gets_one_line(lan, launcher, options, complaint):
    job = lan.far.machine.start(f"{launcher} rocemu daemon --socket refused.sock {options}")
    assert job.finish() == 2
    assert complaint in job.transcript() and job.transcript().count("\n") == 1
