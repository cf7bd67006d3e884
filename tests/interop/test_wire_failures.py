"""Between two daemons, healthy QPs do not fail, and `why` tells what each daemon can know of those that do."""

import pytest
from devices import Rocemu
from links import both_succeed
from machines import Namespace
from program_pairs import wait_for

PORT = 18515
ADDRESSES = ["192.0.2.1/24", "192.0.2.2/24"]
SERVER = "192.0.2.1"


class Wire:
    """Two hosts with jumbo frames, and a bridge between them."""

    def __init__(self, keep, scratch, options):
        self.bridge = keep(Namespace(scratch))
        self.bridge.run("ip link add br0 up type bridge")
        hosts = [keep(Namespace(scratch)) for _ in ADDRESSES]
        for index, (host, address) in enumerate(zip(hosts, ADDRESSES)):
            host.connect("eth0", self.bridge, f"eth{index}", mtu=4200)
            host.add_addresses("eth0", [address])
            self.bridge.run(f"ip link set eth{index} master br0")
        self.server, self.client = (keep(Rocemu(host, f"--iface eth0 {more}", [address]))
                                    for host, address, more in zip(hosts, ADDRESSES, options))
        self.server.await_link()
        self.client.await_link()

    def start(self, command):
        serve = self.server.serve_over_cm if " -R" in command else self.server.serve_over_tcp
        return serve(f"{command} -F", PORT), self.client.start(f"{command} -F {SERVER}")

    def start_traffic(self, program):
        self.start(f"{program} -x 1 -D 600")
        wait_for("traffic", lambda: self.client.counters()["rcvd_pkts"] > 1000)


@pytest.fixture
def wire(keep, scratch):
    return lambda server="", client="": Wire(keep, scratch, [server, client])


def await_incident(rocemu, kind):
    """Returns the first one's cause and explanation."""
    found = wait_for(f"an incident of the kind {kind}",
                     lambda: [each for each in rocemu.report("why")["incidents"] if each["kind"] == kind])
    return found[0]["cause"], found[0]["explanation"]


@pytest.mark.parametrize("command", [
    pytest.param("ib_write_bw -u 1 -n 200", marks=pytest.mark.short),
    pytest.param("ib_read_bw -q 500 -n 5 -t 5 -s 32768", marks=pytest.mark.short),
    "ib_read_bw -q 4000 -n 5 -t 5", "ib_write_bw -q 4000 -n 5 -t 5",
])
def test_healthy_qps_finish(wire, command):
    both_succeed(*wire().start(f"{command} -x 1"))


@pytest.mark.short
def test_a_link_mtu_that_is_lowered_under_a_qp(wire):
    link = wire()
    link.start_traffic("ib_write_bw")
    link.client.machine.run("ip link set eth0 mtu 1000")
    cause, words = await_incident(link.client, "failure")
    assert cause == "mtu-mismatch" and "lowered to 1000" in words and "4096 of payload" in words


def test_the_responder_tells_of_the_read_responses_that_it_could_not_send(wire):
    link = wire()
    link.start_traffic("ib_read_bw")
    link.server.machine.run("ip link set eth0 mtu 1000")
    cause, words = await_incident(link.server, "drops")
    assert cause in ("mtu-mismatch", "loss") and "rocemu0" in words
    cause, words = await_incident(link.server, "path")
    assert cause == "mtu-mismatch" and "path_mtu of 4096 needs up to 4192" in words


def test_an_address_that_is_removed_under_a_qp(wire):
    link = wire()
    link.start_traffic("ib_write_bw")
    link.client.machine.run(f"ip address del {ADDRESSES[1]} dev eth0")
    assert await_incident(link.client, "failure") == (
        "wrong-gid", "this QP sends from 192.0.2.2, and rocemu0 no longer has that address")


@pytest.mark.parametrize("command, cause, evidence", [
    ("ib_write_bw -R -s 8192", "no-answer", "small packets have passed both ways, but nothing so large as"),
    ("ib_write_bw -x 1 -s 8192", "no-answer", "the MTU of each link must also allow"),
    ("ib_write_bw -x 1 -s 4100", "mtu-mismatch", "a later packet has reached the peer, but"),
])
def test_a_smaller_mtu_on_the_way(wire, command, cause, evidence):
    link = wire()
    link.bridge.run("ip link set eth0 mtu 1500")
    link.start(f"{command} -n 5 -u 14")
    found, words = await_incident(link.client, "failure")
    assert found == cause and f"{evidence} an IP packet of 4156 bytes (4096 of payload and 60 of headers)" in words


@pytest.mark.parametrize("rule, cause", [("drop", "loss"), ("drop,opcode=write,nth=3", "no-answer"),
                                         ("delay=5s", "loss"), ("delay=1ms", "no-answer")])
def test_a_rule_is_the_cause_only_if_it_explains_the_whole_silence(wire, rule, cause):
    link = wire(server="--fault drop", client=f"--fault {rule}")
    link.start("ib_write_bw -x 1 -n 5")
    assert await_incident(link.client, "failure")[0] == cause


def test_a_smaller_mtu_at_the_other_end_of_the_link(wire):
    link = wire()
    link.bridge.run("ip link set eth1 mtu 1500")
    link.start("ib_write_bw -x 1 -s 4096 -n 5")
    cause, words = await_incident(link.client, "failure")
    assert cause == "mtu-mismatch" and "refused to send" in words and "an IP packet of 4156 bytes" in words


@pytest.mark.parametrize("client, command, cause, words", [
    pytest.param("", "ib_write_bw -x 1 --pkey_index=1", "pkey-mismatch", "two limited members",
                 marks=pytest.mark.short),
    ("--fault corrupt", "ib_write_bw -x 1", "bad-icrc", "a wrong ICRC"),
])
def test_the_receiver_tells_why_it_drops_a_foreign_qps_packets(wire, client, command, cause, words):
    link = wire(client=client)
    link.start(command)
    found, explanation = await_incident(link.server, "drops")
    assert found == cause and words in explanation
