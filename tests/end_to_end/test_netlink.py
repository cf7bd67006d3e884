"""The stock `rdma` tool works, and a script for soft-RoCE can make and delete its devices."""

import json
import os
import socket
import subprocess

import pytest

from client_support import await_listener
from conftest import AS_ORDINARY_USER
from program_pairs import finish, wait_for

PINGPONG = ["ibv_rc_pingpong", "-g", 1, "-n", 5]
SOFT_ROCE_SCRIPT = """
ip link add veth0 type veth peer name veth1
for number in 0 1; do
  ip address add 192.0.2.1$number/24 dev veth$number; ip link set veth$number up
  rdma link add rxe$number type rxe netdev veth$number
done
rdma link show rxe0/1
rping -s -a 192.0.2.10 -C 3 -V &
until rdma resource show cm_id | grep -q LISTEN; do sleep 0.01; done
rping -c -I 192.0.2.11 -a 192.0.2.10 -C 3 -V; wait
rdma statistic show link rxe1/1 | grep -o 'rx_read_requests [0-9]*'
rdma link delete rxe0; rdma link delete rxe1
ls /sys/class/infiniband
"""


def rdma(daemon, words, **options):
    return daemon.shell.run("rocemu", "run", "--socket", daemon.socket, "--", "rdma", *words.split(), **options)


def listed(daemon, words):
    result = rdma(daemon, f"-j {words}")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.mark.skipif(
    subprocess.run(["unshare", "-Urn", "true"], stderr=subprocess.DEVNULL, **AS_ORDINARY_USER).returncode != 0,
    reason="user namespaces are forbidden here")
@pytest.mark.parametrize("options", [[], ["--threads"]])
def test_a_script_for_soft_roce_runs_unchanged(shell, options):
    output = shell.output("unshare", "-Urn", "rocemu", "run", *options, "--", "sh", "-ec", SOFT_ROCE_SCRIPT)
    assert output.split() == ("link rxe0/1 state ACTIVE physical_state LINK_UP netdev veth0 "
                              "rx_read_requests 3 rocemu0 rocemu1").split()


@pytest.mark.parametrize("options", [[], ["--threads"], ["--switch-rate=1Gb/s"]])
def test_a_device_can_be_made_again_and_again_beside_running_traffic(start_daemon, options):
    daemon = start_daemon(*options)
    traffic = daemon.start(["sh", "-c", "rping -s -a 127.77.0.1 -V & rocemu on rocemu1 -- sh -c "
                            "'until rping -c -a 127.77.0.1 -V; do :; done'"])
    wait_for("traffic", lambda: daemon.count("rx_read_requests"))
    script = "for round in $(seq 40); do rdma link add rxe0 type rxe netdev lo; rdma link delete rxe0; done"
    assert finish(daemon.start(["sh", "-ec", script])).output == ""
    assert rdma(daemon, "link add rxe0 type rxe netdev lo").returncode == 0
    daemon.pair([*PINGPONG, "-d", "rxe0"], [*PINGPONG, "-d", "rocemu0"])
    devices = daemon.report("counters")["devices"]
    assert [(each["name"], each["removed"]) for each in devices[2:]] == [("rxe0", False)]
    assert (devices[2]["counters"]["completed_recvs"], daemon.count("qp_failures"), traffic.poll()) == (5, 0, None)


def test_rdma_cm_works_on_a_device_of_lo(daemon):
    assert rdma(daemon, "link add rxe_lo type rxe netdev lo").returncode == 0
    serving = daemon.start(["rping", "-s", "-a", "127.0.0.1", "-C", 2])
    await_listener(daemon)
    assert (finish(daemon.start(["rping", "-c", "-a", "127.0.0.1", "-C", 2])).status, finish(serving).status) == (0, 0)
    assert daemon.report("counters rxe_lo")["devices"][0]["counters"]["rx_read_requests"] == 2


def test_devices_links_and_the_system(start_daemon):
    daemon = start_daemon("--ports=2")
    daemon.command("link", "down", "rocemu1", "2")
    assert [(each["ifname"], each["node_type"], each["node_guid"].replace(":", "")) for each in listed(daemon, "dev")] \
        == [(each["name"], "ca", each["guid"]) for each in daemon.report("status")["devices"]]
    assert [(each["ifname"], each["port"], each["state"], each["netdev"]) for each in listed(daemon, "link")] == [
        ("rocemu0", 1, "ACTIVE", "lo"), ("rocemu0", 2, "ACTIVE", "lo"),
        ("rocemu1", 1, "ACTIVE", "lo"), ("rocemu1", 2, "DOWN", "lo")]
    assert "XRC" in listed(daemon, "-d dev show rocemu0")[0]["caps"]
    # Later versions of the tool also say whether the kernel can report changes.
    # Debian 12's tool and Debian 13's.
    assert rdma(daemon, "system").stdout.strip() in ("netns shared copy-on-fork on",
                                                     "netns shared privileged-qkey on monitor off copy-on-fork on")


def test_the_statistics_are_the_daemons_counters(daemon):
    daemon.pair(PINGPONG, PINGPONG)
    (shown,) = listed(daemon, "statistic show link rocemu0/1")
    counters = daemon.report("counters")["devices"][0]["counters"]
    assert counters["completed_recvs"] == 10
    assert shown == {"ifname": "rocemu0", "port": 1,
                     **{name: value for name, value in counters.items() if not name.startswith(("drop_", "cm_"))}}


def test_resources_are_listed_with_what_they_use(daemon):
    server = daemon.start(["rping", "-s", "-a", "127.77.0.1", "-p", 7000])
    await_listener(daemon)
    daemon.start(["rping", "-c", "-I", "127.77.0.2", "-a", "127.77.0.1", "-p", 7000])
    wait_for("traffic", lambda: daemon.count("rx_read_requests") or server.poll() is not None)
    ours, theirs = (next(each for each in daemon.report("status")["clients"] if each["device"] == name and each["qps"])
                    for name in ("rocemu0", "rocemu1"))

    # librdmacm has a PD of its own.
    (unused_pd, pd), (cq,) = (listed(daemon, f"resource show {kind} dev rocemu0") for kind in ("pd", "cq"))
    mrs = listed(daemon, "resource show mr dev rocemu0")
    management, qp = listed(daemon, "resource show qp link rocemu0/1")
    assert (management["lqpn"], management["type"], management["comm"]) == (1, "GSI", "ib_core")
    assert (qp["lqpn"], qp["rqpn"], qp["type"], qp["state"]) == (
        ours["qps"][0]["qpn"], theirs["qps"][0]["qpn"], "RC", "RTS")
    assert {(each["pdn"], each["pid"], each["comm"]) for each in (qp, pd, *mrs)} == {(pd["pdn"], ours["pid"], "rping")}
    assert (len(mrs), unused_pd["users"], pd["users"], cq["users"]) == (ours["objects"]["mrs"], 0, len(mrs) + 1, 2)
    assert listed(daemon, f"resource show mr dev rocemu0 mrn {mrs[1]['mrn']}") == [mrs[1]]
    assert [(each["state"], each["src-addr"], each.get("lqpn"))
            for each in listed(daemon, "resource show cm_id link rocemu0/1")] == [
        ("LISTEN", "127.77.0.1:7000", None), ("CONNECT", "127.77.0.1:7000", qp["lqpn"])]
    assert listed(daemon, "resource show rocemu0") == [
        {"ifindex": 0, "ifname": "rocemu0", "pd": 2, "cq": 1, "qp": 2, "cm_id": 2, "mr": len(mrs), "ctx": 1, "srq": 0}]


def test_a_list_longer_than_a_socket_holds_is_whole(daemon):
    script = ("import pyverbs.device as d, pyverbs.pd as p, sys\n"
              "c = d.Context(name='rocemu0'); kept = [p.PD(c) for _ in range(3000)]; print(flush=True); input()")
    daemon.start(["/usr/bin/python3", "-c", script], stdin=subprocess.PIPE).stdout.readline()
    assert len({each["pdn"] for each in listed(daemon, "resource show pd") if each["comm"] == "python3"}) == 3000


def test_an_srq_is_listed_with_its_qps(daemon):
    daemon.start(["ibv_srq_pingpong", "-g", 0, "-q", 5, "-p", 0])
    wait_for("the QPs", lambda: daemon.report("status")["devices"][0]["objects"]["qps"] == 5)
    assert " type BASIC lqpn 256-260 " in rdma(daemon, "resource show srq").stdout


@pytest.mark.parametrize("words, reason", [
    ("link add rocemu1 type rxe netdev lo", "already called rocemu1"),
    ("link add a%d type rxe netdev lo", "'a%d'"),
    ("link add x type siw netdev lo", "'siw'"),
    ("link add x type rxe netdev absent0", "'absent0'"),
    ("link add second type rxe netdev lo", "first already has the address 127.0.0.1"),
    ("system set netns exclusive", "--nodes"),
    ("dev set rocemu0 name other", "does not emulate"),
])
def test_a_refusal_says_why(daemon, words, reason):
    assert rdma(daemon, "link add first type rxe netdev lo").returncode == 0
    result = rdma(daemon, words)
    assert result.returncode != 0 and reason in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
def test_only_those_who_may_inject_faults_may_change_devices(start_daemon):
    daemon = start_daemon("--group=65534", as_ordinary_user=False)
    dropped = ["rocemu", "run", "--", "setpriv", "--reuid=65534", "rdma"]
    for words in ("link add rxe0 type rxe netdev lo", "link delete rocemu0"):
        for result in (rdma(daemon, words), daemon.shell.run(*dropped, *words.split(), as_ordinary_user=False)):
            assert result.returncode != 0 and "only root and the user who started the daemon" in result.stderr
    assert len(listed(daemon, "dev")) == 2


def test_malformed_requests_get_errors_and_other_netlink_sockets_are_the_kernels(shell):
    script = f"""if True:
        import random, socket, struct
        rdma, route = (socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) for protocol in (20, 0))
        print(route.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == {int(socket.AF_NETLINK)})
        chance = random.Random(1)
        for number in range(2000):
            body = b"".join(struct.pack("HHI", chance.choice([8, 8, 8, 5, 0, 999]), chance.randrange(100),
                                        chance.randrange(3)) for _ in range(chance.randrange(5)))
            command = chance.choice([each for each in range(30) if each != 4])
            rdma.send(struct.pack("IHHII", chance.choice([0, 2**31, 999]), 5 << 10 | 1, 1, 0, 0))
            rdma.send(struct.pack("IHHII", 16 + len(body), 5 << 10 | command, 5, number, 0) + body)
            while struct.unpack("IHHI", (reply := rdma.recvfrom(4096))[0][:12])[1] != 2:
                pass
            assert (struct.unpack("I", reply[0][8:12]), reply[1]) == ((number,), (0, 0))
        """
    assert shell.output("rocemu", "run", "--", "sh", "-c", '/usr/bin/python3 -c "$0" && rdma dev | wc -l',
                        script).split() == ["True", "2"]


def test_a_daemon_that_does_not_answer_holds_up_neither_netlink_nor_sysfs(daemon):
    script = f"""rdma dev >/dev/null; kill -STOP {daemon.process.pid}
                 rdma resource 2>&1; ls /sys/class/infiniband; kill -CONT {daemon.process.pid}"""
    output = finish(daemon.start(["sh", "-c", script])).output
    assert "the daemon does not answer" in output and output.split()[-2:] == ["rocemu0", "rocemu1"]
