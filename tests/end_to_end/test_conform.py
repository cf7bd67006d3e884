"""`rocemu conform` and `rocemu-agent` as users meet them: the choice of cases, the reports, and bad input."""

import json
import re
import socket
import threading
import xml.etree.ElementTree as xml
from contextlib import suppress

import pytest
from program_pairs import communicate
from wireshark import column

PEER = "127.77.0.2"
NASTY = '<script>alert("&")</script>\x1b[2J\uffff]]>'


class Agent:
    def __init__(self, daemon):
        self.process = daemon.start(["rocemu-agent", "--port", 0, "--json"])
        self.port = json.loads(self.process.stdout.readline())["port"]


@pytest.fixture
def agent(daemon):
    return Agent(daemon)


def conform(daemon, port, *options):
    return daemon.shell.run("rocemu", "conform", "--socket", daemon.socket, "--peer", PEER, "--agent", "127.0.0.1",
                            "--agent-port", port, *options)


def results_of(run):
    return {case["name"]: case["result"] for case in json.loads(run.stdout)["cases"]}


def assert_refused(run, message):
    assert (run.returncode, len(run.stderr.splitlines())) == (2, 1), run.stderr
    assert message in run.stderr


def test_the_list_gives_each_cases_rule_and_source(shell):
    cases = json.loads(shell.output("rocemu", "conform", "--list", "--json"))["cases"]
    assert len(cases) >= 80
    assert all(case["rule"].endswith(".") and "IBA" in case["source"] for case in cases)
    listing = shell.output("rocemu", "conform", "--list", "cnp", "--case", "uc.*-lost", "--except", "*first*")
    assert {line.partition(".")[0] for line in listing.splitlines()} == {"cnp", "uc"}
    assert len(listing.splitlines()) == 8


def test_a_device_on_the_switch_passes(daemon, agent):
    run = conform(daemon, agent.port, "responder.*-mtu-4096", "cm.connect-data", "packet.transport-version")
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "5 passed, 0 failed, 0 with a note, 0 skipped")
    assert not (daemon.shell.folder / "conform-captures").exists()


def test_a_failure_is_in_every_report_and_leaves_a_capture(start_daemon):
    daemon = start_daemon("--icrc", "ignore", "--mtu", 1024)
    folder, port = daemon.shell.folder, Agent(daemon).port
    cases = ["responder.write-mtu-4096", "responder.gap", "packet.bad-icrc"]
    run = conform(daemon, port, *cases, "--json", "--junit", "r.xml", "--html", "r.html", "--captures", "a <b>/c")
    assert (run.returncode, results_of(run)) == (1, dict(zip(cases, ["skip", "pass", "fail"])))
    skipped, _, failed = json.loads(run.stdout)["cases"]
    assert skipped["message"] == "the link does not carry the MTU 4096"
    assert (failed["expected"], failed["capture"]) == ("no answer", "a <b>/c/packet.bad-icrc.pcap")
    assert "acknowledge PSN 0x123456" in failed["seen"]
    assert column(daemon.shell, failed["capture"], "infiniband.bth.opcode") == ["10", "17"]

    suite = xml.parse(folder / "r.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite.find("testcase/failure").get("message") == failed["message"]
    page = (folder / "r.html").read_text()
    assert page.count("<svg") == 2 and "with a bad ICRC" in page and "<b>/c" not in page
    text = conform(daemon, port, "packet.bad-icrc").stdout
    assert re.findall(r"^ +(\w+)  ", text, re.MULTILINE) == ["rule", "source", "expected", "seen", "capture"]


def test_a_silent_peer_fails_each_case_and_the_run_goes_on(start_daemon):
    daemon = start_daemon("--fault", "drop,device=rocemu1,direction=tx")
    run = conform(daemon, Agent(daemon).port, "--json", "--patience", "50ms", "responder.gap", "requester.empty",
                  "cm.accept")
    assert (run.returncode, set(results_of(run).values()), len(results_of(run))) == (1, {"fail"}, 3)


def test_an_interrupted_run_keeps_its_results(daemon, agent):
    process = daemon.shell.start(["rocemu", "conform", "--socket", daemon.socket, "--peer", PEER,
                                  "--agent", "127.0.0.1", "--agent-port", agent.port, "--junit", "r.xml"])
    assert process.stdout.readline().startswith("pass")
    process.terminate()
    assert (communicate(process)[1], process.returncode) == ("rocemu: the run has been interrupted\n", 2)
    suite = xml.parse(daemon.shell.folder / "r.xml").find("testsuite")
    assert int(suite.get("tests")) >= 2 and suite.get("failures") == "1"


def test_a_report_that_cannot_be_written_loses_no_other(daemon, agent):
    run = conform(daemon, agent.port, "responder.gap", "--junit", "/dev/full", "--html", "r.html", "--json")
    assert_refused(run, "cannot write /dev/full")
    assert results_of(run) == {"responder.gap": "pass"} and "<svg" in (daemon.shell.folder / "r.html").read_text()


def fake_agent(answer):
    """`answer` gives the line for a request, or None to hang up. Returns the port."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        with listener, listener.accept()[0] as connection, suppress(ConnectionError):
            for line in connection.makefile():
                if (reply := answer(json.loads(line))) is None:
                    return
                connection.sendall((reply if isinstance(reply, bytes) else json.dumps(reply).encode()) + b"\n")

    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()[1]


GREETING = {"hello": {"name": NASTY, "mtus": [256], "reads": 1, "access": 14},
            "reset": {"address": 4096, "size": 65536, "rkey": 1}}


def test_text_from_the_peer_stays_text(daemon):
    port = fake_agent(lambda request: GREETING.get(
        request["op"], {"unsupported" if request.get("type") == 4 else "error": NASTY}))
    run = conform(daemon, port, "responder.gap", "ud.send", "--junit", "r.xml", "--html", "r.html")
    assert run.returncode == 1 and "\x1b" not in run.stdout and run.stdout.count("<script>") == 2
    page = (daemon.shell.folder / "r.html").read_text()
    assert "<script" not in page and page.count("&#60;script&#62;") == 3
    assert 'alert("&")' in xml.parse(daemon.shell.folder / "r.xml").find(".//skipped").get("message")


@pytest.mark.parametrize("reply, message", [
    (None, "has closed the connection"),
    (b"HTTP/1.1 400 Bad Request", "something other than a JSON object"),
    (100000 * b"[" + 100000 * b"]", "something other than a JSON object"),
    (2**21 * b" ", "a line of more than 1 MiB"),
    ({"qpn": -1}, "without a fitting number in `qpn`"),
], ids=["dies", "text", "deep", "long", "negative"])
def test_an_agent_that_breaks_ends_the_run_and_keeps_the_results_so_far(daemon, reply, message):
    port = fake_agent(lambda request: GREETING.get(
        request["op"], reply if request.get("type") == 4 else {"unsupported": "only UD"}))
    run = conform(daemon, port, "responder.gap", "ud.send", "ud.controlled-qkey", "--json", "--junit", "r.xml")
    assert_refused(run, message)
    assert results_of(run) == {"responder.gap": "skip"}
    assert message in xml.parse(daemon.shell.folder / "r.xml").find(".//failure").get("message")


def test_an_agent_that_is_missing_or_elsewhere_is_named(daemon, agent):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert_refused(conform(daemon, unused.getsockname()[1]), "no agent answers at 127.0.0.1 port")
    elsewhere = fake_agent(lambda _: {"error": "no RDMA device here has it"})
    assert_refused(conform(daemon, elsewhere), "has the error: no RDMA device here has it")


DESIGN = "peer = 192.0.2.2\npeer-qpn = 0x11\npeer-rkey = 1\npeer-memory = 0x1000, 4KiB\n"


@pytest.mark.parametrize("lines, message", [
    (DESIGN + "peer-psn = 0x1000000", "design.conf:5: peer-psn must be a number from 0 to 0xffffff"),
    (DESIGN + "peer-operations = write, send", "design.conf:5: peer-operations must be some of write, read and atomic"),
    (DESIGN + "peer-mac = 1:2:3", "design.conf:5: peer-mac must be a MAC address"),
    (DESIGN + "qpn = 3", "design.conf:5: there is no setting 'qpn'"),
    (DESIGN + "agent = localhost", "design.conf:5: agent cannot go with peer-qpn"),
    (DESIGN + "fault = drop", "design.conf:5: fault is for a device"),
    (DESIGN.replace("4KiB", "big"), "design.conf:4: peer-memory must be ADDRESS,SIZE"),
    (DESIGN.replace("peer-rkey", "#"), "design.conf:2: peer-qpn needs peer-rkey too"),
    ("peer = example.org", "design.conf:1: peer must be a host's IP address"),
    ("peer = 192.0.2.1", "the peer's address 192.0.2.1 is the port's own"),
    ("", "name the peer"),
])
def test_a_bad_config_line_is_named(shell, lines, message):
    (shell.folder / "design.conf").write_text(lines)
    assert_refused(shell.run("rocemu", "conform", "--sim-port", "sim.sock", "--config", "design.conf"), message)


def test_a_pattern_that_names_no_case_is_refused(shell):
    assert_refused(shell.run("rocemu", "conform", "--peer", PEER, "responder.gapp"),
                   "no case is called 'responder.gapp'")


def test_a_design_with_no_host_is_reset_for_each_case_that_runs(daemon):
    def run(reset):
        return daemon.shell.run("rocemu", "conform", "--socket", daemon.socket, "--peer", PEER, "--peer-qpn", "0x77",
                                "--peer-rkey", 1, "--peer-memory", "0,4096", "--patience", "20ms", "--reset", reset,
                                "--json", "responder.gap", "responder.gap-again", "ud.send", "cm.accept")

    assert list(results_of(run("echo reset | tee -a log")).values()) == ["fail", "fail", "skip", "skip"]
    assert (daemon.shell.folder / "log").read_text() == 2 * "reset\n"
    assert_refused(run("exit 3"), "the reset command has failed with status 3")


def test_the_agent_listens_on_loopback_and_keeps_to_its_buffer(daemon, agent):
    assert "127.0.0.1:" in daemon.shell.output("ss", "-Hltn", f"sport = :{agent.port}").split()[3]
    with socket.create_connection(("127.0.0.1", agent.port)) as connection, connection.makefile() as answers:
        def ask(line=None, **request):
            connection.sendall((line or json.dumps(request).encode()) + b"\n")
            return json.loads(answers.readline())

        assert "must come first" in ask(op="load", offset=0, length=1)["error"]
        assert "no RDMA device here" in ask(op="hello", version=1, address="192.0.2.9", tester="127.77.0.1")["error"]
        assert ask(op="hello", version=1, address=PEER, tester="127.77.0.1")["name"].startswith("rocemu1 port 1")
        size = ask(op="reset")["size"]
        assert ask(op="store", offset=size - 2, data="abcd") == {}
        assert ask(op="load", offset=size - 3, length=3) == {"data": "00abcd"}
        for request in ({"op": "store", "offset": size - 1, "data": "abcd"},
                        {"op": "load", "offset": size, "length": 1},
                        {"op": "register", "offset": 8, "length": 2**32 - 1, "access": 2},
                        {"op": "receive", "id": 1, "offset": 2**32 - 1, "length": 2}):
            assert "not within the buffer" in ask(**request)["error"]
        assert "`offset` must be a number" in ask(op="load", offset=-1, length=1)["error"]
        assert "unsupported" in ask(op="post", opcode=8)
        assert all("error" in ask(line) for line in (b"\xff\x00", b"[]", 50000 * b'{"a":'))
    assert conform(daemon, agent.port, "responder.gap").returncode == 0


def test_the_agent_needs_a_device(shell):
    process = shell.start(["rocemu-agent", "--port", 0])
    assert (communicate(process)[1], process.returncode) == ("rocemu-agent: there is no RDMA device\n", 2)
