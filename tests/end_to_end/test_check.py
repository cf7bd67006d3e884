"""`rocemu run --check`, `--perturb` and `--require-traffic`, on programs with one mistake each and on their twins."""

import json
import re
import subprocess

import pytest
from client_support import ucx_perftest
from program_pairs import communicate, wait_for

CHECK_FAILED = 123
ERRORS = [
    ("reuse_send_buffer", "send-buffer-changed", r"QP 0x\w+ on rocemu0: .* SEND with wr_id 7 .* byte 5000 went from"),
    ("reuse_write_buffer_after_draining", "send-buffer-changed", "byte 16383 went from 0x0 to 0x1"),
    ("reuse_next_in_window", "send-buffer-changed", "byte 0 went from 0x0 to 0x2"),
    ("remap_and_lock", "stale-mr", "unmapped or replaced"),
    ("remap", "stale-mr", r"MR 0x\w+ \(16384 bytes at 0x\w+\) on rocemu0: the RDMA_WRITE"),
    ("remap_one_page", "stale-mr", "uses its 4096 bytes at"),
    ("discard_pages", "stale-mr", "unmapped or replaced"),
    ("free_and_allocate", "stale-mr", "unmapped or replaced"),
    ("receive_into_replaced_pages", "stale-mr", "RECV with wr_id 9"),
    ("write_to_replaced_pages", "stale-mr", "the device wrote to"),
    ("deregister_under_send", "mr-in-use", "RDMA_WRITE with wr_id 7"),
    ("deregister_under_receive", "mr-in-use", "RECV with wr_id 9 .* went on posting"),
    ("post_to_destroyed_qp", "use-after-destroy", "QP at .* passed to ibv_post_send"),
    ("destroy_cq_twice", "use-after-destroy", "CQ at .* passed to ibv_destroy_cq"),
    ("post_deregistered_lkey", "use-after-destroy", "after ibv_dereg_mr"),
    ("use_closed_device", "use-after-destroy", "device at .* passed to ibv_alloc_pd"),
    ("forget_to_acknowledge", "unacknowledged-events", "ibv_ack_cq_events for 1 event"),
    ("signal_nothing", "unsignalled-sq", "full of 8 unsignalled requests"),
]
NOTES = [
    ("share_small_cq", "small-cq", "31 entries, and the queues on it hold 32"),
    ("overlap_receives", "overlapping-receives", "the 101 bytes at"),
    ("leak_pds", "leak", "3 protection domains: still alive when the device was closed"),
    ("leave_device_open", "leak", "1 device: still alive at exit"),
    ("leak_cm_id", "leak", "1 rdma_cm id: still alive at exit"),
]
LAWFUL = ["reuse_after_reply", "forward_what_a_read_brings", "keep_the_same_pages", "acknowledge_on_another_thread",
          "overfill_with_a_batch", "call_verbs_in_a_signal_handler"]
FREED = ["overrun_allocation", "receive_into_freed", "send_from_freed", "write_into_freed"]


@pytest.fixture
def repeats(pytestconfig):
    return range(pytestconfig.getoption("repeats"))


def checked(daemon, *words, options=("--check",), **start_options):
    """Returns the process's result, and its report."""
    result = daemon.shell.run("rocemu", "run", "--socket", daemon.socket, "--json", "report.json", *options, "--",
                              *words, **start_options)
    return result, json.loads((daemon.shell.folder / "report.json").read_text())


@pytest.mark.parametrize("case, kind, text", ERRORS + NOTES, ids=[case for case, *_ in ERRORS + NOTES])
def test_a_mistake_is_reported_once_on_every_run_and_its_twin_is_clean(daemon, repeats, case, kind, text):
    is_error = (case, kind, text) in ERRORS
    for _ in repeats:
        result, report = checked(daemon, "verbs_bugs", case, "bug")
        assert [(each["kind"], each["severity"]) for each in report["findings"]] == [
            (kind, "error" if is_error else "note")], result.stderr
        assert (result.returncode, report["command_status"]) == (CHECK_FAILED if is_error else 0, 0), result.stderr
        assert re.search(rf"{text}.* \[{kind}\]", result.stderr)
        assert re.search(rf"{case}\(bool\) at verbs_bugs.cpp:\d+\n +main at ", result.stderr)

        result, report = checked(daemon, "verbs_bugs", case, "fixed", options=["--check", "--perturb"])
        assert (result.returncode, result.stderr, report["findings"]) == (0, "", [])


@pytest.mark.parametrize("case", LAWFUL)
def test_what_only_looks_like_a_mistake_is_clean(daemon, repeats, case):
    for _ in repeats:
        result, report = checked(daemon, "verbs_bugs", case, "fixed", options=["--check", "--perturb"])
        assert (result.returncode, result.stderr, report["findings"]) == (0, "", [])


def test_one_place_is_reported_once_for_all_processes_even_if_they_hide_their_output(daemon):
    result, report = checked(daemon, "sh", "-c", "for i in 1 2 3; do verbs_bugs remap bug 2>/dev/null; done; true")
    assert (result.returncode, len(report["findings"]), result.stderr.count("[stale-mr]")) == (CHECK_FAILED, 1, 1)
    assert [stack["role"] for stack in report["findings"][0]["stacks"]] == ["posted", "registered"]


def test_an_error_fails_a_process_that_has_no_descriptor_to_report_it_with(daemon):
    result, _ = checked(daemon, "verbs_bugs", "reuse_with_no_descriptor_left", "bug")
    assert result.returncode == CHECK_FAILED and "[send-buffer-changed]" in result.stderr


@pytest.mark.parametrize("options", [[], ["--require-traffic"]])
def test_a_run_inside_a_checked_run_is_checked(daemon, options):
    result, _ = checked(daemon, "rocemu", "run", *options, "--", "verbs_bugs", "remap", "bug")
    assert result.returncode == CHECK_FAILED and "[stale-mr]" in result.stderr


def test_a_command_that_fails_keeps_its_status(daemon):
    result, report = checked(daemon, "sh", "-c", "verbs_bugs remap bug; exit 3")
    assert (result.returncode, len(report["findings"])) == (3, 1)


def test_a_suppressed_kind_is_not_reported_and_the_others_are(daemon):
    both = ["sh", "-c", "verbs_bugs remap bug && verbs_bugs signal_nothing bug"]
    _, report = checked(daemon, *both, options=["--check", "--suppress", "stale-mr"])
    assert [each["kind"] for each in report["findings"]] == ["unsignalled-sq"]
    assert checked(daemon, *both, options=["--check", "--suppress", "stale-mr,unsignalled-sq"])[0].returncode == 0


def test_without_the_option_a_mistake_passes_in_silence(shell):
    result = shell.run("rocemu", "run", "--", "verbs_bugs", "reuse_send_buffer", "bug")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_run_whose_daemon_has_died_does_not_pass(daemon):
    result, _ = checked(daemon, "sh", "-c", f"kill -9 {daemon.process.pid}; while ibv_devices; do :; done")
    assert result.returncode == CHECK_FAILED
    assert "cannot be judged" in result.stderr


@pytest.mark.parametrize("options, sizes", [
    (["--check"], "100 5 3 10 6"), ([], "128 8 4 48 8"), (["--check", "--suppress", "exact-sizes"], "128 8 4 48 8"),
])
def test_queues_are_as_large_as_asked(shell, options, sizes):
    assert shell.output("rocemu", "run", *options, "--", "verbs_bugs", "print_sizes", "fixed") == sizes


@pytest.mark.parametrize("options, outcome", [
    (["--check"], "4 ENOMEM"), ([], "100 "), (["--check", "--suppress", "memlock"], "100 "),
])
def test_pages_count_against_the_memlock_limit_once_for_each_region(shell, options, outcome):
    result = shell.run("rocemu", "run", *options, "--", "sh", "-c", "ulimit -l 64; verbs_bugs print_pinnable fixed")
    assert (result.returncode, result.stdout) == (0, outcome), result.stderr
    assert ("RLIMIT_MEMLOCK of 64 KiB" in result.stderr) == ("ENOMEM" in outcome)


@pytest.mark.parametrize("words, complaint", [
    (["--suppress", "races"], "one of send-buffer-changed, stale-mr,"),
    (["--json", "absent/report.json"], "cannot write absent/report.json"),
])
def test_a_bad_option_is_refused_before_the_command_runs(shell, words, complaint):
    result = shell.run("rocemu", "run", "--check", *words, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert complaint in result.stderr


def test_perturbation_changes_the_order_between_qps(daemon):
    result, _ = checked(daemon, "verbs_bugs", "print_order", "fixed", options=["--perturb", "--seed", "1"])
    assert result.returncode == 0, result.stderr
    assert min(result.stdout.count("a"), result.stdout.count("b")) >= 5


def test_a_perturbed_run_that_fails_names_its_seed(shell):
    assert "--seed 42" in shell.run("rocemu", "run", "--perturb", "--seed", 42, "--", "false").stderr


@pytest.mark.parametrize("command, happened", [
    (["true"], "no process opened a device"),
    (["ibv_devinfo"], "a process opened a device, but none connected a QP"),
    (["verbs_bugs", "overlap_receives", "fixed"], "a QP was connected, but no work request on it succeeded"),
])
def test_required_traffic_says_what_happened_instead(daemon, command, happened):
    # Another run's traffic on the same daemon must not count.
    assert checked(daemon, "verbs_bugs", "remap", "fixed", options=["--require-traffic"])[0].returncode == 0
    result, report = checked(daemon, *command, options=["--require-traffic"])
    assert (result.returncode, report["traffic"]["moved_data"]) == (CHECK_FAILED, False)
    assert happened in result.stderr


def test_packets_that_nobody_takes_are_no_traffic(shell):
    result = shell.run("rocemu", "run", "--require-traffic", "--fault", "drop", "--", "sh", "-c",
                       "verbs_bugs remap fixed; true")
    assert result.returncode == CHECK_FAILED


def test_the_traffic_of_a_process_that_is_still_running_counts(daemon):
    daemon.start(["rping", "-s", "-a", "127.77.0.1"])
    wait_for("a listener", lambda: daemon.report("status")["listeners"])
    run = daemon.shell.start(["rocemu", "run", "--socket", daemon.socket, "--require-traffic", "--", "sh", "-c",
                              "rping -c -a 127.77.0.1 & read line"], stdin=subprocess.PIPE)
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))
    _, errors = communicate(run, "\n")
    assert run.returncode == 0, errors


@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong -g 0 -n 200 -c", "ibv_ud_pingpong -g 0 -n 200 -e", "ib_write_lat -s 4096 -n 200",
    "ib_read_bw -n 200", f"{ucx_perftest()} -d rocemu1:1 -x rc_verbs -t put_lat -D zcopy -s 65536 -n 200 -w 2",
])
def test_stock_programs_raise_no_false_alarm(daemon, command):
    """`tools/dev checks` runs all of them so."""
    daemon.shell.run_options = ["--check", "--perturb", "--require-traffic"]
    if command.startswith("ucx_perftest"):
        # UCX 1.18 registers 36 MiB, so with the usual limit of 8 MiB it fails on hardware too.
        daemon.shell.run_options.append("--suppress=memlock")
    daemon.pair(command.split(), command.split())


@pytest.mark.parametrize("case", FREED)
def test_asan_reports_dma_outside_allocations(daemon, repeats, case):
    for _ in repeats:
        result, _ = checked(daemon, "verbs_bugs_with_asan", case, "bug", options=[])
        fault = "heap-buffer-overflow" if case == "overrun_allocation" else "heap-use-after-free"
        assert result.returncode == 1 and f"AddressSanitizer: {fault}" in result.stderr, result.stderr
        result, _ = checked(daemon, "verbs_bugs_with_asan", case, "fixed", options=[])
        assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("case", [*FREED, "use_received_bytes"])
def test_valgrind_sees_dma(daemon, case):
    valgrind = ["valgrind", "--quiet", "--error-exitcode=9", "verbs_bugs", case]
    result, _ = checked(daemon, *valgrind, "bug", options=[])
    assert result.returncode == 9, result.stderr
    assert ("uninitialised" if case == "use_received_bytes" else "Unaddressable") in result.stderr
    result, _ = checked(daemon, *valgrind, "fixed", options=["--check"] if case == "use_received_bytes" else [])
    assert (result.returncode, result.stderr) == (0, "")


def test_valgrind_takes_a_peers_write_to_a_reused_block_for_initialised(daemon):
    result, _ = checked(daemon, "valgrind", "--quiet", "--error-exitcode=9", "verbs_bugs",
                        "use_bytes_written_to_a_reused_block", "fixed", options=[])
    assert (result.returncode, result.stderr) == (0, "")
