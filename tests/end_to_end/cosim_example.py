"""The Verilog example in Icarus. `tools/dev cosim` runs this, with cocotb on the PATH."""

import json
import os
import socket
import subprocess

from conftest import ROOT
from program_pairs import communicate, wait_for

EXAMPLE = ROOT / "examples/cosim"


def start_bench(shell, test, **settings):
    return shell.start(["make", "-f", EXAMPLE / "Makefile", f"TEST={test}"], as_ordinary_user=False,
                       stderr=subprocess.STDOUT,
                       env={"PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1", **settings})


def assert_bench_passes(bench):
    output, _ = communicate(bench)
    assert bench.returncode == 0 and "PASS=1 FAIL=0" in output, output
    return output


def conform(shell, **settings):
    (shell.folder / "design.conf").write_text((EXAMPLE / "design.conf").read_text())
    tester = shell.start(["rocemu", "conform", "--sim-port", "sim.sock", "--config", "design.conf", "--json"])
    bench = start_bench(shell, "conform", **settings)
    output, errors = tester.communicate(timeout=600)
    assert_bench_passes(bench)
    assert tester.returncode in (0, 1), errors
    report = json.loads(output)
    print(report["totals"], *(f"\n{case['name']}: {case['message']}" for case in report["cases"] if case["expected"]))
    return tester.returncode, report


def test_ib_write_bw_writes_into_the_design(shell):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = ["-x", 1, "-m", 256, "-s", 1000, "-n", 20, "-p", port, "127.0.0.1"]
    shell.output("mkfifo", "start")
    client = shell.start(["rocemu", "run", "--sim-port", "sim.sock", "--", "sh", "-c", 'cat start; exec "$@"', "sh",
                          "ib_write_bw", *options], stderr=subprocess.STDOUT)
    bench = start_bench(shell, "perftest", PERFTEST_PORT=str(port))
    wait_for("the bench to listen", lambda: bench.poll() is not None or shell.output("ss", "-Hltn", f"sport = :{port}"))
    (shell.folder / "start").write_text("")
    output, _ = communicate(client)
    assert client.returncode == 0, output
    assert "20 writes have reached the design's memory" in assert_bench_passes(bench)


def test_the_design_passes_the_cases_that_it_supports(shell):
    status, report = conform(shell)
    assert (status, report["totals"]["pass"] >= 40) == (0, True)


def test_conform_names_the_bug_that_is_switched_on(shell):
    status, report = conform(shell, BUG="1")
    assert (status, [case["name"] for case in report["cases"] if case["result"] == "fail"]) == (
        1, ["responder.msn-writes"])
