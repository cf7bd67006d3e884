"""`rocemu why`, and what `rocemu run` says when a QP fails."""

import ctypes
import os
from contextlib import ExitStack

import pytest
from program_pairs import finish, run_pair, start_pair, wait_for

UNRELIABLE_MISSTEPS = ("Q_Key", "no room for the GRH", "no receive for a long UC message")


def misstep(name):
    return ["verbs_test", "misstep", "-c", name]


@pytest.mark.parametrize("name, options, cause, words", [
    ("wrong QP number", [], "wrong-qp-number", "dest_qp_num is 0x000205, but it is QP 0x000200 on rocemu1"),
    ("wrong QP number at the peer", [], "wrong-qp-number", "has the dest_qp_num 0x000999"),
    ("wrong GID", [], "wrong-gid", "grh.dgid is 127.77.0.1, but QP 0x000200 is at 127.77.0.2"),
    ("wrong GID index", [], "wrong-gid", "sends from fd77::1 to fd77::2"),
    ("no neighbour", [], "no-neighbour", "127.77.0.200"),
    ("first PSN", [], "psn-mismatch", "on rocemu1 is 0x000000"),
    ("path MTU", [], "mtu-mismatch", "1024"),
    ("peer in INIT", [], "peer-not-ready", "is in INIT"),
    ("peer destroyed", [], "peer-gone", "has been destroyed"),
    ("no receive", [], "no-receive", "QP 0x000200 on rocemu1 has no receive posted"),
    ("small receive", [], "receive-too-small", "receive buffer of 4 bytes"),
    ("bad rkey", [], "bad-key", "no region has that key"),
    ("bad range", [], "bad-range", "is not inside the 65536 bytes"),
    ("missing right", [], "missing-right", "lacks the right REMOTE_ATOMIC, and has only [REMOTE_READ]"),
    ("missing right in the QP", [], "missing-right", "qp_access_flags of QP 0x000200 on rocemu1 lack REMOTE_WRITE"),
    ("bad lkey", [], "bad-key", "in sg_list[0], lkey 0x00000001 on rocemu0 does not open the 8 bytes at 0x"),
    ("lkey range", [], "bad-range", "in sg_list[1], the range of 64 bytes at 0x"),
    ("bad lkey in the receive", [], "bad-key", "lkey 0x00000001 on rocemu1 does not open the 64 bytes at 0x1000"),
    ("misaligned atomic", [], "invalid-request", "a multiple of 8, and is 0x1004"),
    ("no room for the GRH", [], "receive-too-small", "takes 104 bytes, which is its own 64 and 40 for the GRH"),
    ("no receive for a long UC message", [], "no-receive", "no receive is posted"),
    ("peer destroyed unused", [], "peer-gone", "has been destroyed"),
    ("state change out of order", [], "refused", "cannot go from RTS to INIT"),
    ("no GRH", [], "refused", "is_global is 0"),
    ("P_Key", [], "pkey-mismatch", "0x7fff"),
    ("Q_Key", [], "qkey-mismatch", "Q_Key 0x11111112, and this QP has 0x11111111"),
    ("none of its own", ["--fault=corrupt"], "bad-icrc", "3 packets from this QP came with a wrong ICRC"),
    ("none of its own", ["--fault=corrupt,opcode=ack"], "bad-icrc", "3 packets to this QP"),
    ("none of its own", ["--fault=drop"], "loss", "a fault rule has dropped 3 packets from"),
    ("none of its own", ["--fault=drop,opcode=ack"], "loss", "a fault rule has dropped 3 packets to"),
    ("none of its own", ["--fault=delay=10s"], "loss", "is holding back 3 packets"),
])
def test_each_cause_is_named_after_its_program_has_exited(start_daemon, name, options, cause, words):
    daemon = start_daemon(*options)
    outcome = finish(daemon.start(misstep(name)))
    assert outcome.status == 0, outcome.output
    incidents = wait_for("an incident", lambda: daemon.report("why")["incidents"])
    assert {incident["cause"] for incident in incidents} == {cause}
    assert all(words in incident["explanation"] for incident in incidents), incidents
    assert f"{cause}: " in daemon.command("why")
    # A UC or UD packet that is dropped fails no QP.
    assert (f"[{cause}]" in outcome.output) == (name not in UNRELIABLE_MISSTEPS)


def test_it_gives_the_operation_the_attempts_the_packets_and_the_peers_reason(daemon):
    assert daemon.command("why") == "nothing has failed, and no QP is stalled\n"
    for name in ("no receive", "peer in INIT"):
        assert finish(daemon.start(misstep(name))).status == 0
    refused, unheard = daemon.report("why")["incidents"]
    fields = ("device", "qpn", "peer", "peer_qpn", "operation", "status", "psn", "attempts")
    assert [refused[field] for field in fields] == [
        "rocemu0", 0x100, "127.77.0.2", 0x200, "SEND of 8 bytes", "RNR_RETRY_EXC_ERR", 0, 3]
    assert refused["last_reply"]["syndrome"] == "RNR-NAK(10us)"
    assert [(packet["direction"], packet["opcode"]) for packet in refused["packets"]] == [
        ("tx", "RC send-only"), ("rx", "RC acknowledge")] * 3
    assert (unheard["last_reply"], unheard["peer_reason"]) == (
        None, "rocemu1 has dropped 3 packets from this QP under drop_qp_state")
    assert [incident["qpn"] for incident in daemon.report("why rocemu0 0x101")["incidents"]] == [0x101]
    assert daemon.report("why rocemu1")["incidents"] == []


def test_a_qp_that_retries_for_ever_is_explained_while_it_does(start_daemon):
    daemon = start_daemon("--fault=rnr-nak")
    command = ["ib_send_bw", "-n", 5]
    pair = start_pair(command, command, daemon.start)
    (stall,) = wait_for("a stall", lambda: daemon.report("why")["incidents"])
    assert (stall["kind"], stall["cause"], stall["status"]) == ("stall", "injected", None) and stall["attempts"] > 7
    daemon.command("fault", "clear")
    assert [finish(process).status for process in pair] == [0, 0]
    assert daemon.report("why")["incidents"] == []


@pytest.mark.parametrize("order", [reversed, list], ids=["sender first", "receiver first"])
def test_a_stall_is_remembered_after_its_program_was_killed(start_daemon, order):
    daemon = start_daemon("--fault=rnr-nak")
    # The ACK timeout is long, so that the sender does not fail when the receiver has gone.
    command = ["ib_send_bw", "-n", 5, "-u", 24]
    pair = start_pair(command, command, daemon.start)
    wait_for("a stall", lambda: daemon.report("why")["incidents"])
    for staying, process in zip((1, 0), order(pair)):
        process.terminate()
        finish(process)
        wait_for("the program to leave", lambda: len(daemon.report("status")["clients"]) <= staying)
    assert [(each["kind"], each["cause"], each["has_ended"]) for each in daemon.report("why")["incidents"]] == [
        ("stall", "injected", True)]
    assert "was left stalled" in daemon.command("why")


def test_a_link_that_is_down_is_named(daemon):
    command = ["ib_write_bw", "-D", 600, "-u", 12]
    _, sender = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))
    daemon.command("link", "down", "rocemu0")
    assert "port 1 of rocemu0 is down [link-down]" in finish(sender).output


def test_the_cause_is_the_latest_fault_and_not_the_commonest(start_daemon):
    daemon = start_daemon("--fault=drop=2%")
    command = ["ib_write_bw", "-D", 600, "-t", 1, "-s", 4096, "-u", 10]
    _, sender = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    wait_for("losses", lambda: daemon.count("drop_by_rule") > 50)
    # Otherwise chance could drop half of the last eight attempts, and loss would be as true a cause.
    daemon.command("fault", "clear")
    daemon.command("fault", "add", "drop,opcode=write,nth=1", "corrupt,opcode=write")
    assert "[bad-icrc]" in finish(sender).output


def test_loss_is_named_also_by_the_end_whose_peer_gave_up_first(start_daemon):
    daemon = start_daemon("--fault=drop,opcode=ack")
    command = ["ibv_rc_pingpong", "-g", 0, "-n", 1]
    run_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    assert [incident["cause"] for incident in daemon.report("why")["incidents"]] == ["loss", "loss"]


def test_loss_is_named_while_a_peer_that_gave_up_and_exited_is_not_yet_freed(daemon):
    """A process's sockets close a moment after it has ended. Copies of them make that moment last."""
    pidfd_getfd = 438
    command = ["ib_write_bw", "-b", "-D", 600]
    _, patient = start_pair([*command, "-d", "rocemu0", "-u", 12], [*command, "-d", "rocemu1", "-u", 16], daemon.start)
    wait_for("traffic", lambda: all(each["counters"]["rx_write_requests"]
                                    for each in daemon.report("counters")["devices"]))
    (pid,) = [client["pid"] for client in daemon.report("status")["clients"] if client["device"] == "rocemu0"]
    with ExitStack() as copies:
        copies.callback(os.close, process := os.pidfd_open(pid))
        for number in os.listdir(f"/proc/{pid}/fd"):
            if int(number) > 2:
                if (copy := ctypes.CDLL(None).syscall(pidfd_getfd, process, int(number), 0)) < 0:
                    pytest.skip("pidfd_getfd is forbidden here")
                copies.callback(os.close, copy)
        daemon.command("fault", "add", "drop,opcode=ack")
        finish(patient)
        assert [incident["cause"] for incident in daemon.report("why")["incidents"]] == ["loss", "loss"]


@pytest.mark.parametrize("transport, fault, cause, devices", [
    ("ud", "fault add drop", "loss", {"rocemu1"}),
    ("ud", "fault add drop,direction=rx", "loss", {"rocemu0"}),
    ("uc", "fault add drop,nth=2", "loss", {"rocemu0", "rocemu1"}),
])
def test_lost_datagrams_and_uc_packets_are_named(daemon, transport, fault, cause, devices):
    daemon.command(*fault.split())
    command = [f"ibv_{transport}_pingpong", "-g", 0]
    start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    wait_for("the drops", lambda: {incident["device"] for incident in daemon.report("why")["incidents"]} == devices)
    assert {(incident["kind"], incident["cause"]) for incident in daemon.report("why")["incidents"]} == {
        ("drops", cause)}


@pytest.mark.parametrize("fault, cause", [("fault add drop,opcode=cm", "loss"), ("fault add corrupt", "bad-icrc"),
                                          ("link down rocemu0", "link-down")])
def test_a_connection_that_gets_no_answer_is_explained_while_it_tries(daemon, fault, cause):
    daemon.command(*fault.split())
    daemon.start("rping -c -a 127.77.0.1 -I 127.77.0.2 -C 1".split())
    (stall,) = wait_for("a stall", lambda: daemon.report("why")["incidents"])
    assert (stall["kind"], stall["cause"], stall["device"]) == ("stall", cause, "rocemu1")
    assert "from 127.77.0.2 to 127.77.0.1" in stall["explanation"]
    assert "rocemu1 connection of process" in daemon.command("why")


def test_a_removed_device_can_still_be_asked_about(daemon):
    assert finish(daemon.start(misstep("no receive"))).status == 0
    daemon.command("fault", "remove-device", "rocemu0")
    assert [incident["cause"] for incident in daemon.report("why rocemu0")["incidents"]] == ["no-receive"]


def test_failed_connections_are_explained_but_not_printed(daemon):
    for address in ("127.77.0.2", "127.77.0.99"):
        assert "rocemu:" not in finish(daemon.start(["rping", "-c", "-a", address, "-p", 7000, "-C", 1])).output
    assert [(incident["cause"], incident["status"], incident["peer"], incident["operation"])
            for incident in daemon.report("why")["incidents"]] == [
        ("rejected", "REJECTED", "127.77.0.2", "connecting to port 7000"),
        ("no-neighbour", "ADDR_ERROR", "127.77.0.99", "connecting to port 7000")]
    assert "reason 8: nothing listens there" in daemon.command("why")


def test_run_explains_on_standard_error_unless_it_is_quiet(shell):
    told = shell.run("rocemu", "run", "--", "sh", "-c", '"$@" >/dev/null', "sh", *misstep("no receive"))
    assert (told.returncode, told.stdout) == (0, "")
    assert told.stderr.startswith("rocemu: rocemu0 RC QP 0x000100 of process ") and told.stderr.count("\n") == 2
    assert shell.run("rocemu", "run", "--quiet", "--", *misstep("no receive")).stderr == ""


def test_run_explains_only_its_own_commands_qps(start_daemon):
    daemon = start_daemon("--fault=access-nak")
    command = ["ib_write_bw", "-n", 5]
    served, asked = run_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    assert "rocemu: rocemu0 RC QP" in served.output and "rocemu: rocemu1" not in served.output
    assert "rocemu: rocemu1 RC QP" in asked.output and "rocemu: rocemu0" not in asked.output


@pytest.mark.parametrize("server, client", [("rping -s -C 3", "rping -c -a 127.77.0.2 -C 3"),
                                            ("ib_send_bw -R -b -n 100", "ib_send_bw -R -b -n 100 127.77.0.2")])
def test_an_orderly_disconnect_prints_nothing(daemon, server, client):
    serving = daemon.start(server.split())
    wait_for("the server to listen", lambda: daemon.report("status")["listeners"])
    for outcome in map(finish, [daemon.start(client.split()), serving]):
        assert outcome.status == 0 and "rocemu:" not in outcome.output
