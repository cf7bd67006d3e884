"""The rules that fail a call or a WQE, and `rocemu sweep`."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from program_pairs import finish, run_pair, start_pair, wait_for

# It gets each of the outcomes of a sweep from one call.
CARELESS_PROGRAM = """
    #include <infiniband/verbs.h>
    #include <netinet/in.h>
    #include <stdio.h>
    #include <unistd.h>
    int main(void) {
      struct sockaddr_in address = {AF_INET, htons(%d), {htonl(INADDR_LOOPBACK)}};
      if (bind(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr*)&address, sizeof address)) return 99;
      struct ibv_device** list = ibv_get_device_list(NULL);
      if (!list) return puts("no <devices> \\x01\\xff"), 3;
      struct ibv_context* context = ibv_open_device(list[0]);
      struct ibv_device_attr attributes;
      ibv_query_device(context, &attributes);
      struct ibv_pd* pd = ibv_alloc_pd(context);
      while (!pd) pause();
      ibv_dealloc_pd(pd);
      return 0;
    }"""


def choices_of(shell, rule):
    result = shell.run("rocemu", "run", "--fault", rule, "--", "true")
    assert result.returncode == 125
    return re.search(r"one of (.*)\. Example", result.stderr)[1].split(", ")


def test_every_call_fails_as_its_manual_page_says_and_leaves_nothing_behind(shell):
    names = choices_of(shell, "fail,verb=ibv_nonesuch")
    rules = [f"--fault=fail,verb={name},nth=1,errno=EXDEV" for name in names]
    result = shell.run("rocemu", "run", "--check", *rules, "--", "failing_calls")
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(result.stdout.split()) == sorted(names)


def test_unknown_names_are_refused_with_the_choices(shell):
    assert {"ENOMEM", "EINVAL"} < set(choices_of(shell, "fail,verb=ibv_reg_mr,errno=ENOPE"))
    assert {"REM_OP_ERR", "LOC_PROT_ERR"} < set(choices_of(shell, "status=SUCCESS"))


def test_calls_count_across_processes_and_a_rule_keeps_to_its_device(shell):
    script = "for device in 0 1 0 1 1 1; do ibv_devinfo -d rocemu$device 2>&1 | grep -c PORT_ACTIVE; done"
    ports = shell.output("rocemu", "run", "--fault", "fail,verb=ibv_query_port,device=rocemu1,nth=2,burst=2",
                         "--", "sh", "-c", script)
    assert ports.split() == ["1", "1", "1", "0", "0", "1"]


@pytest.mark.parametrize("rule, complaint", [
    ("fail,verb=ibv_post_send", "Couldn't post send"), ("status=LOC_LEN_ERR", "local length error"),
])
def test_a_rule_reaches_a_program_that_is_already_running(daemon, rule, complaint):
    command = ["ibv_rc_pingpong", "-g", 0, "-n", 100_000_000]
    _, client = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    wait_for("traffic", lambda: daemon.count("completed_sends"))
    daemon.command("fault", "add", f"{rule},device=rocemu1,nth=3")
    assert complaint in finish(client).output
    assert [(each["matches"], each["hits"]) for each in daemon.report("fault list")["rules"]] == [(3, 1)]


@pytest.mark.parametrize("status, number, peer_status", [
    ("REM_OP_ERR", 11, "NAK(remote-operational-error)"), ("REM_ACCESS_ERR", 10, "NAK(remote-access-error)"),
    ("REM_INV_REQ_ERR", 9, "NAK(invalid-request)"), ("LOC_PROT_ERR", 4, None), ("IBV_WC_RETRY_EXC_ERR", 12, None),
])
def test_a_status_fails_the_qps_that_it_would_on_hardware(start_daemon, status, number, peer_status):
    daemon = start_daemon("--fault", f"status={status},nth=5")
    command = ["ib_write_bw", "-n", 20, "-Q", 1]
    _, client = run_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    assert f"Failed status {number}:" in client.output
    assert (daemon.count("completed_sends"), daemon.count("rx_write_requests")) == (4, 4)
    incidents = {(each["device"], each["status"], each["cause"]) for each in daemon.report("why")["incidents"]}
    assert incidents == {("rocemu1", status.removeprefix("IBV_WC_"), "injected"),
                         *([("rocemu0", peer_status, "injected")] if peer_status else [])}


def test_a_datagram_never_gets_a_status_that_needs_a_response(start_daemon):
    daemon = start_daemon("--fault", "status=REM_OP_ERR")
    command = ["ibv_ud_pingpong", "-g", 0, "-n", 10]
    daemon.pair(command, command)
    assert daemon.report("fault list")["rules"][0]["matches"] == 0


def test_a_sweep_tells_each_outcome_and_its_commands_repeat_them(shell):
    program = "./it's <odd>"
    shell.output("gcc", "-g", "-x", "c", "-", "-o", program, "-libverbs", input=CARELESS_PROGRAM % 18515)
    swept = shell.run("rocemu", "sweep", "--jobs", 3, "--json", "--junit", "sweep.xml", "--", program)
    assert swept.returncode == 1, swept.stderr
    results = {each["verb"]: each for each in json.loads(swept.stdout)["results"]}
    assert {verb: (each["outcome"], each["status"]) for verb, each in results.items()} == {
        "ibv_get_device_list": ("error", 3), "ibv_open_device": ("crashed", 139), "ibv_query_device": ("carried-on", 0),
        "ibv_alloc_pd": ("hung", None), "ibv_dealloc_pd": ("leaked", 0)}
    assert results["ibv_alloc_pd"]["frames"][0]["function"] == "main"

    repeated = shell.start(["sh", "-c", results["ibv_get_device_list"]["repeat"]], stdout=subprocess.DEVNULL)
    assert repeated.wait() == 3
    suite = ElementTree.parse(shell.folder / "sweep.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("5", "2")
    assert [case.get("classname") for case in suite if case.find("failure") is not None] == [
        "ibv_open_device", "ibv_alloc_pd"]
    assert "no <devices>" in suite[0].findtext("system-out")


@pytest.mark.parametrize("flags, command, signal", [
    ([], "./program & wait", "SIGSEGV"), (["-fsanitize=address"], "exec ./program", "SIGABRT"),
])
def test_a_sweep_sees_a_crash_that_the_exit_status_hides(shell, flags, command, signal):
    shell.output("gcc", *flags, "-x", "c", "-", "-o", "program", "-libverbs", input=CARELESS_PROGRAM % 0)
    swept = shell.run("rocemu", "sweep", "--verb", "ibv_open_device", "--", "env",
                      "LSAN_OPTIONS=detect_leaks=0", "sh", "-c", command)
    assert swept.returncode == 1 and f"CRASHED with {signal}" in swept.stdout, swept.stdout + swept.stderr


def test_the_table_of_a_clean_sweep(shell):
    lines = shell.output("rocemu", "sweep", "--verb", "ibv_open_device", "--", "ibv_devinfo", "-d", "rocemu0")
    assert re.fullmatch(r"call +outcome +called by +repeat it with\n"
                        r"ibv_open_device +exited with \d+ +ibv_devinfo\+0x\w+ +rocemu run --fault fail,\S+ -- ibv.*\n"
                        r"1 call site: 1 exited with an error\n", lines)


@pytest.mark.parametrize("words, complaint", [
    (["--", "sh", "-c", "ibv_devices; echo broken; exit 4"], "fails by itself, so there is nothing to sweep: it exits"),
    (["--timeout", "200ms", "--", "sleep", "600"], "has not ended within --timeout"),
    (["--", "true"], "makes no verbs or rdma_cm call"),
    (["--verb", "ibv_nonesuch", "--", "true"], "one of ibv_advise_mr"),
    (["--timeout", "soon", "--", "true"], "--timeout"),
    (["--junit", "absent/sweep.xml", "--", "true"], "cannot write absent/sweep.xml"),
    ([], "no command is given"),
])
def test_a_sweep_that_cannot_start_says_why(shell, words, complaint):
    result = shell.run("rocemu", "sweep", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr
