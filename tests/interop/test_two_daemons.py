"""perftest between two daemons, each in a namespace of its own."""

from contextlib import ExitStack

import pytest
from devices import Rocemu, ip_options
from links import both_succeed
from machines import Namespace
from program_pairs import wait_for

PORT = 18515
ITERATIONS = 200
NEIGHBOURS = [("192.0.2.1/24", "2001:db8::1/64"), ("192.0.2.2/24", "2001:db8::2/64")]
# Each host's addresses, and those of the router on its network.
STRANGERS = [(("192.0.2.1/24", "2001:db8:1::1/64"), ("192.0.2.254/24", "2001:db8:1::fe/64")),
             (("203.0.113.1/24", "2001:db8:2::1/64"), ("203.0.113.254/24", "2001:db8:2::fe/64"))]


def over_veth(keep, hosts, options=""):
    hosts[0].connect("eth0", hosts[1], "eth0", mtu=4200)
    for host, addresses in zip(hosts, NEIGHBOURS):
        host.add_addresses("eth0", addresses)
    return [keep(Rocemu(host, f"--iface eth0 {options}", addresses)) for host, addresses in zip(hosts, NEIGHBOURS)]


def over_memif(keep, hosts):
    # This pair carries only perftest's TCP connection. The daemons know nothing of it.
    hosts[0].connect("eth0", hosts[1], "eth0", mtu=1500)
    daemons = []
    for host, addresses, role in zip(hosts, NEIGHBOURS, ("server", "client")):
        host.add_addresses("eth0", addresses)
        # An abstract socket would not reach the other namespace.
        memif = f"net_memif0,role={role},socket={host.folder}/memif.sock,socket-abstract=no"
        daemons.append(keep(Rocemu(host, f"--vdev {memif} {ip_options(addresses)}", addresses)))
    return daemons


def across_a_router(keep, hosts):
    router = keep(Namespace(hosts[0].folder))
    router.script("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding")
    for index, (host, (addresses, gateways)) in enumerate(zip(hosts, STRANGERS)):
        host.connect("eth0", router, f"eth{index}", mtu=1500)
        host.add_addresses("eth0", addresses)
        router.add_addresses(f"eth{index}", gateways)
        for gateway in gateways:
            host.run(f"ip route add default via {gateway.partition('/')[0]}")
    return [keep(Rocemu(host, "--iface eth0", addresses)) for host, (addresses, _) in zip(hosts, STRANGERS)]


@pytest.fixture(scope="module", params=[pytest.param(over_veth, marks=pytest.mark.short), over_memif, across_a_router])
def daemons(request, scratch):
    with ExitStack() as stack:
        pair = request.param(stack.enter_context, [stack.enter_context(Namespace(scratch)) for _ in range(2)])
        for rocemu in pair:
            rocemu.await_link()
        yield pair


@pytest.fixture
def perftest(daemons):
    """Runs a command on both, and checks in both daemons' counters that its bytes crossed."""
    server, client = daemons

    def run(command):
        before = [rocemu.counters() for rocemu in daemons]
        command += f" -F -n {ITERATIONS}"
        serve = server.serve_over_cm if " -R" in command else server.serve_over_tcp
        _, output = both_succeed(serve(command, PORT), client.start(f"{command} {server.addresses['ipv4']}"))
        size, iterations = map(int, output.split("#bytes")[1].splitlines()[1].split()[:2])
        assert iterations == ITERATIONS
        for rocemu, earlier in zip(daemons, before):
            counted = rocemu.counters() - earlier
            assert counted["rcvd_bytes"] + counted["sent_bytes"] > size * iterations
            assert counted["qp_failures"] == counted["drop_bad_icrc"] == 0

    yield run
    for rocemu in daemons:
        rocemu.end_jobs()
        print(dict(+rocemu.counters()), rocemu.daemon, sep="\n")


@pytest.mark.parametrize("command", [
    *[f"ib_{operation}_{kind} -x 1" for operation in ("send", "write", "read", "atomic") for kind in ("bw", "lat")],
    "ib_write_bw -x 2", "ib_write_bw -R", "ib_send_lat -x 1 -c UC", "ib_send_lat -x 2 -c UD",
])
def test_perftest(perftest, command):
    perftest(command)


def over_shared_memory(host, role):
    addresses = NEIGHBOURS[role == "client"]
    return Rocemu(host, f"--vdev net_memif0,role={role},socket=/link --mtu 4096 --ip {addresses[0]}", addresses)


def test_two_memif_daemons_that_are_stopped_together_both_end_well(scratch, keep):
    host = keep(Namespace(scratch))
    for _ in range(60):
        with over_shared_memory(host, "server") as server, over_shared_memory(host, "client") as client:
            client.await_link()
            for rocemu in (client, server):
                rocemu.daemon.terminate()


def test_a_sender_outlives_one_memif_peer_after_another(scratch, keep):
    """Each that leaves has the driver unmap its rings, which must never happen in the middle of a burst."""
    host = keep(Namespace(scratch))

    def await_frames(receiver):
        sender.daemon.await_that("frames flow", lambda: receiver.counters()["rcvd_pkts"] > 1000)

    sender = keep(over_shared_memory(host, "server"))
    command = "ib_write_bw -c UC -F -D 600 -x 0"
    with over_shared_memory(host, "client") as first:
        sender.await_link()
        first.await_link()
        first.serve_over_tcp(command)
        sender.start(f"{command} 127.0.0.1")
        await_frames(first)
    for _ in range(60):
        wait_for("the port to go down", lambda: sender.port()["state"] == "DOWN")
        with over_shared_memory(host, "client") as following:
            await_frames(following)


@pytest.mark.short
def test_devices_on_a_wire_take_the_users_names(scratch, keep):
    hosts = [keep(Namespace(scratch)) for _ in NEIGHBOURS]
    server, client = over_veth(keep, hosts, "--device name=mlx5_0")
    for rocemu in (server, client):
        rocemu.await_link()
    command = f"ib_write_bw -F -d mlx5_0 -x 1 -n {ITERATIONS} -p {PORT}"
    both_succeed(server.serve_over_tcp(command, PORT), client.start(f"{command} 192.0.2.1"))
    assert server.counters()["rx_write_requests"] == ITERATIONS
    assert "mlx5_0/1 state ACTIVE physical_state LINK_UP netdev eth0" in client.start("rdma link").succeed()
