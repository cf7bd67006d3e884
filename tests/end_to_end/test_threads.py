"""The options for machines with more cores. `tools/dev threads` runs these on a daemon with the thread sanitizer."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from client_support import Program
from program_pairs import finish, start_pair, wait_for

CPUS = sorted(os.sched_getaffinity(0))


def tasks_of(daemon):
    """Each thread's folder in /proc, by the thread's name."""
    return {(task / "comm").read_text().strip(): task for task in Path(f"/proc/{daemon.process.pid}/task").iterdir()}


def threads_of(daemon):
    """The CPUs that each thread may use, by the thread's name."""
    return {name: os.sched_getaffinity(int(task.name)) for name, task in tasks_of(daemon).items()}


def sleeps_of(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])


def cpu_times_of(daemon):
    """The nanoseconds for which the engine's thread and the workers of two devices have run."""
    engine = Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}")
    named = tasks_of(daemon)
    return [int((task / "schedstat").read_text().split()[0]) for task in (engine, named["rocemu0"], named["rocemu1"])]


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
def test_threads_carry_traffic_while_connections_come_and_fail_and_rules_and_captures_change(start_daemon, options):
    daemon = start_daemon("--devices=3", *options)
    command = ["ib_write_bw", "-D", 600, "-b", "-u", 20]
    bulk = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu2"], daemon.start)
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))

    for change in ([], ["fault", "add", "duplicate=1%"], ["fault", "clear"], ["capture", "start", "/dev/null"],
                   ["capture", "stop"]):
        if change:
            daemon.command(*change)
        server = daemon.start("rping -s -V -C 20".split())
        wait_for("the server to listen", lambda: daemon.report("status")["listeners"])
        client = daemon.start("rping -c -V -C 20 -a 127.77.0.1 -I 127.77.0.2".split())
        assert [finish(process).status for process in (client, server)] == [0, 0]
    for misstep, cause in [("bad rkey", "bad-key"), ("no receive", "no-receive"), ("peer in INIT", "peer-not-ready")]:
        assert f"[{cause}]" in finish(daemon.start(["verbs_test", "misstep", "-c", misstep])).output

    assert [process.poll() for process in bulk] == [None, None] and daemon.count("drop_bad_icrc") == 0
    assert daemon.stop() == ""


def test_workers_carry_the_traffic_under_a_rule_a_trace_and_a_capture(start_daemon, shell):
    daemon = start_daemon("--threads", "--seed=1", "--fault=drop=1%,opcode=write", "--capture=threads.pcap")
    with open(shell.folder / "trace.json", "w") as output:
        tracer = shell.start(["rocemu", "trace", "--socket", daemon.socket, "--json", "--kind", "completion"],
                             stdout=output)
    assert tracer.stderr.readline() == "rocemu: tracing\n"
    server = Program(daemon, "rocemu-traffic", "--port", 7471)
    server.await_listening(7471)
    options = "--port 7471 --bind 127.77.0.2 --qps 2 --duration 600 --size 64K --mix write,send 127.77.0.1"
    client = Program(daemon, "rocemu-traffic", *options.split())

    # The capture's size shows progress without a control request, which would give the engine's thread work.
    def await_capture_of(size):
        wait_for("the capture to grow", lambda: (shell.folder / "threads.pcap").stat().st_size > size)

    await_capture_of(1 << 20)
    before = cpu_times_of(daemon)
    await_capture_of((shell.folder / "threads.pcap").stat().st_size + (8 << 20))
    engine, *workers = (after - earlier for after, earlier in zip(cpu_times_of(daemon), before))
    assert min(workers) > 2 * engine

    # Both programs check every byte.
    client.process.send_signal(signal.SIGINT)
    sent, received = client.report(), server.report()
    assert sent["bytes"] == received["bytes"] > 0

    def settled():
        counted = daemon.counters()
        is_quiet = not any(device["cm_exchanges"] for device in daemon.report("status")["devices"])
        has_all_arrived = counted["rcvd_pkts"] + counted["drop_by_rule"] == counted["sent_pkts"]
        return is_quiet and has_all_arrived and counted == daemon.counters() and counted

    counted = wait_for("the last frames to arrive", settled)
    assert daemon.report("fault list")["rules"][0]["hits"] == counted["drop_by_rule"] > 0
    assert (daemon.stop(), counted["qp_failures"]) == ("", 0)
    report = json.loads(shell.run("rocemu", "inspect", "--json", "threads.pcap").stdout)
    assert (report["frames"], report["icrc_bad"]) == (counted["rcvd_pkts"], 0)
    assert [finding["text"] for finding in report["findings"] if finding["severity"] == "violation"] == []
    wait_for("the trace to end", lambda: tracer.poll() is not None)
    records = [json.loads(line) for line in (shell.folder / "trace.json").read_text().splitlines()]
    assert {record["device"] for record in records if record["kind"] == "completion"} == {"rocemu0", "rocemu1"}


def test_idle_workers_sleep_and_wake_for_each_others_frames(start_daemon):
    daemon = start_daemon("--threads")
    daemon.report("status")
    workers = [tasks_of(daemon)[name] for name in ("rocemu0", "rocemu1")]
    # Only a frame from the other device can wake the responder of a read, since its client posts nothing.
    command = ["ib_read_lat", "-n", 50, "-u", 0]
    daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    wait_for("the workers to sleep", lambda: all("State:\tS" in (task / "status").read_text()
                                                 for task in workers))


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
