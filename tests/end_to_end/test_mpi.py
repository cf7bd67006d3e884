"""Open MPI over UCX, unmodified, with four ranks that verify their data."""

import os

import pytest
from client_support import BAD_NETWORK, OVER_UCX, UCX_SETTINGS, assert_counters_agree_with_capture

RANKS = 4
LARGE_BYTES = 256 * 1024
KINDS = ["all-reduce", "all-to-all", "put", "get", "fetch-and-add"]
# Even and odd ranks get different devices.
ON_OWN_DEVICE = 'UCX_NET_DEVICES=rocemu$((OMPI_COMM_WORLD_RANK % 2)):1 exec "$0"'


def run_job(daemon, *options, **start_options):
    """Returns its standard error."""
    # The default way of packing host names fails on some, such as the "(none)" of a machine that has none.
    mpirun = ["mpirun", "--mca", "regx", "naive", "--oversubscribe", "-np", RANKS, *options]
    # Under --check, UCX shows the race that docs/guides/checking.md describes.
    suppression = ["--suppress=send-buffer-changed"] if daemon.shell.run_options else []
    job = daemon.shell.run("rocemu", "run", "--socket", daemon.socket, *suppression, "--", *mpirun,
                           env={"TMPDIR": daemon.shell.folder, **UCX_SETTINGS}, **start_options)
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.splitlines() == [f"{kind}: verified on {RANKS} ranks" for kind in KINDS]
    return job.stderr


def run_ranks(daemon, *options):
    """Returns each device's counters."""
    run_job(daemon, *options)
    return [device["counters"] for device in daemon.report("counters")["devices"]]


@pytest.mark.parametrize("transports", ["rc_verbs,ud_verbs", "ud_verbs"])
def test_collectives_and_one_sided_operations_cross_the_devices(daemon, mpi_check, transports):
    devices = run_ranks(daemon, *OVER_UCX, "-x", f"UCX_TLS={transports},self", "sh", "-c", ON_OWN_DEVICE, mpi_check)
    # Each rank receives a block from each other in all-to-all, and at least one in the other three.
    least_bytes = RANKS // 2 * (RANKS - 1 + 3) * LARGE_BYTES
    for counters in devices:
        assert counters["rcvd_bytes"] >= least_bytes
        assert counters["qp_failures"] == 0
        if "rc_verbs" in transports:
            assert counters["rx_write_requests"] > 0 and counters["rx_read_requests"] > 0


def test_a_bad_network_changes_no_result(start_daemon, mpi_check):
    daemon = start_daemon(*BAD_NETWORK)
    # With adaptive progress, UCX may never repeat a lost reply to a connection request: see docs/guides/programs.md.
    run_ranks(daemon, *OVER_UCX, "-x", "UCX_TLS=rc_verbs,ud_verbs,self", "-x", "UCX_RC_TIMEOUT=20ms",
              "-x", "UCX_ADAPTIVE_PROGRESS=n", "sh", "-c", ON_OWN_DEVICE, mpi_check)
    assert_counters_agree_with_capture(daemon)


def test_a_job_over_tcp_is_left_alone(daemon, mpi_check):
    one_sided = "pt2pt" if "osc: pt2pt" in daemon.shell.output("ompi_info") else "rdma"
    over_tcp = f"--mca pml ob1 --mca osc {one_sided} --mca btl tcp,self --mca btl_tcp_if_include lo".split()
    assert [counters["sent_pkts"] for counters in run_ranks(daemon, *over_tcp, mpi_check)] == [0, 0]


@pytest.mark.skipif(os.geteuid() != 0, reason="UCX has threads, so its pages are moved only with privileges")
def test_pages_are_moved_under_the_memory_hooks_of_ucx(start_daemon, mpi_check):
    """UCX keeps regions after their memory is freed, until its hooks see it unmapped. Here each block is, at once."""
    daemon = start_daemon("--map-private")
    log = run_job(daemon, *OVER_UCX, "-x", "UCX_TLS=rc_verbs,ud_verbs,self", "-x", "UCX_IB_REG_METHODS=rcache",
                  "-x", "MALLOC_MMAP_THRESHOLD_=65536", "-x", "ROCEMU_LOG=debug", "--allow-run-as-root",
                  "sh", "-c", ON_OWN_DEVICE, mpi_check, as_ordinary_user=False)
    assert log.count("moved the pages of a region") >= RANKS
    assert daemon.count("rx_read_requests") > 0 and daemon.count("qp_failures") == 0
