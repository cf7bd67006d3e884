"""The options for machines with more cores. `tools/dev threads` runs these on a daemon with the thread sanitizer."""

import os
import re
from pathlib import Path

import pytest
from program_pairs import finish, start_pair, wait_for

CPUS = sorted(os.sched_getaffinity(0))


def threads_of(daemon):
    """The CPUs that each may use, by its name."""
    return {(task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name))
            for task in Path(f"/proc/{daemon.process.pid}/task").iterdir()}


def sleeps_of(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])


def test_each_device_gets_a_thread_on_the_next_cpu(start_daemon):
    daemon = start_daemon("--threads", "--devices=3", f"--cpus={CPUS[-1]},{CPUS[0]}")
    daemon.report("status")
    assert [threads_of(daemon)[f"rocemu{index}"] for index in range(3)] == [{CPUS[-1]}, {CPUS[0]}, {CPUS[-1]}]
    assert daemon.stop() == ""


def test_an_engine_can_be_pinned_and_never_sleep(start_daemon, shell):
    (shell.folder / "fast.conf").write_text(f"poll = yes\nthreads = off\ncpus = {CPUS[-1]}\n")
    daemon = start_daemon("--config=fast.conf")
    daemon.report("status")
    assert os.sched_getaffinity(daemon.process.pid) == {CPUS[-1]} and "rocemu0" not in threads_of(daemon)
    before = sleeps_of(daemon)
    for _ in range(20):
        daemon.report("counters")
    assert sleeps_of(daemon) - before < 20
    command = ["ib_send_bw", "-n", 100]
    daemon.pair(command, command)


@pytest.mark.parametrize("options, complaint", [
    ("--cpus=0,1", "takes one CPU, unless there are --threads"),
    ("--threads --cpus=3-1", "--cpus must be numbers of CPUs"),
    ("--cpus=1000", "CPU 1000, which the daemon cannot use"),
    ("--threads --cpus=1000", "CPU 1000, which the daemon cannot use"),
])
def test_a_bad_choice_of_cpus_is_refused(shell, options, complaint):
    result = shell.run("rocemu", "run", *options.split(), "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "") and complaint in result.stderr


@pytest.mark.parametrize("options", [["--threads"], ["--threads", "--poll", "--map-private"]], ids=" ".join)
def test_threads_carry_traffic_while_connections_come_and_fail_and_the_daemon_is_steered(start_daemon, options):
    daemon = start_daemon("--devices=3", *options)
    command = ["ib_write_bw", "-D", 600, "-b", "-u", 20]
    bulk = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu2"], daemon.start)
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))

    for steering in ([], ["fault", "add", "duplicate=1%"], ["fault", "clear"], ["capture", "start", "/dev/null"],
                     ["capture", "stop"]):
        if steering:
            daemon.command(*steering)
        server = daemon.start("rping -s -V -C 20".split())
        wait_for("the server to listen", lambda: daemon.report("status")["listeners"])
        client = daemon.start("rping -c -V -C 20 -a 127.77.0.1 -I 127.77.0.2".split())
        assert [finish(process).status for process in (client, server)] == [0, 0]
    for misstep, cause in [("bad rkey", "bad-key"), ("no receive", "no-receive"), ("peer in INIT", "peer-not-ready")]:
        assert f"[{cause}]" in finish(daemon.start(["verbs_test", "misstep", "-c", misstep])).output

    assert [process.poll() for process in bulk] == [None, None] and daemon.count("drop_bad_icrc") == 0
    assert daemon.stop() == ""


@pytest.mark.parametrize("program", ["verbs_test", "rdmacm_test"])
def test_the_verbs_and_rdma_cm_tests_pass_on_threads(start_daemon, program):
    """A source file at a time, so that the limit for a hang does not also time the sum of a hundred cases."""
    daemon = start_daemon("--threads")
    files = re.findall(r"\[#\w+\]", finish(daemon.start([program, "-#", "--list-tags"])).output)
    assert files
    for file in files:
        outcome = finish(daemon.start([program, "-#", "--durations=yes", f"{file}~[.]"]))
        assert outcome.status == 0 and "All tests passed" in outcome.output, outcome.output
    daemon.stop()  # The thread sanitizer, where there is one, reports through the exit status.
