"""On the built-in switch, a QP whose peer is healthy never times out."""

import signal

import pytest
from processes import is_stopped
from program_pairs import finish, on_two_devices, start_pair, wait_for

# An ACK timeout of 8 us, which is shorter than one turn of the engine.
SHORTEST_TIMEOUT = ["-u", 1]


@pytest.mark.parametrize("options", [[], ["--threads"], ["--switch-rate=2Gb/s"]], ids=" ".join)
@pytest.mark.parametrize("program", ["ib_read_bw", "ib_write_bw"])
def test_many_qps_with_the_shortest_timeout(start_daemon, options, program):
    daemon = start_daemon(*options)
    daemon.pair(*on_two_devices([program, *SHORTEST_TIMEOUT, "-q", 64, "-n", 8, "-t", 8, "-s", 65536]))
    assert (daemon.count("local_ack_timeout_err"), daemon.count("retransmitted_pkts")) == (0, 0)
    assert daemon.report("why")["incidents"] == []


@pytest.mark.parametrize("options", [[], ["--threads"]], ids=" ".join)
def test_a_daemon_that_is_stopped_again_and_again(start_daemon, options):
    daemon = start_daemon(*options)
    pair = start_pair(*on_two_devices(["ib_read_bw", *SHORTEST_TIMEOUT, "-q", 8, "-D", 600]), daemon.start)
    for _ in range(5):
        before = daemon.count("rx_read_requests")
        wait_for("traffic", lambda: daemon.count("rx_read_requests") > before)
        daemon.process.send_signal(signal.SIGSTOP)
        wait_for("it to stop", lambda: is_stopped(daemon.process.pid))
        daemon.process.send_signal(signal.SIGCONT)
    assert daemon.count("local_ack_timeout_err") == 0 and [process.poll() for process in pair] == [None, None]


def test_a_peer_that_is_cut_off_still_fails_its_qp_among_busy_ones(start_daemon):
    daemon = start_daemon("--devices=3")
    command = ["ib_read_bw", "-D", 600]
    busy = start_pair(*on_two_devices([*command, *SHORTEST_TIMEOUT, "-q", 32]), daemon.start)
    _, doomed = start_pair([*command, "-d", "rocemu2", "-u", 10], [*command, "-d", "rocemu1", "-u", 10], daemon.start)
    wait_for("traffic", lambda: daemon.report("counters")["devices"][2]["counters"]["rx_read_requests"])
    daemon.command("link", "down", "rocemu2")
    assert "[link-down]" in finish(doomed).output
    assert daemon.count("qp_failures") == 1 and [process.poll() for process in busy] == [None, None]


def test_with_dcqcn_many_qps_of_one_device_share_a_finite_queue(start_daemon):
    daemon = start_daemon("--switch-rate=1Gb/s", "--switch-queue=512KiB", "--congestion-control=dcqcn")
    daemon.pair(*on_two_devices(["ib_write_bw", "-q", 128, "-n", 5, "-t", 5, "-s", 65536]))
    assert (daemon.count("drop_queue_full"), daemon.count("qp_failures")) == (0, 0)
