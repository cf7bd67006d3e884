"""The rows for programs that wait, on an idle machine and beside one busy loop for each core."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from daemons import RELEASE, Daemon, daemon_with, running
from programs import our_latency, probe
from table import Table, Target

RANKS = 16
MPI_OVER_UCX = ("--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any --mca regx naive "
                "-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=rocemu0:1").split()


@contextmanager
def busy_loops() -> Iterator[None]:
    with ExitStack() as loops:
        for _ in os.sched_getaffinity(0):
            loops.enter_context(running(["sh", "-c", "while :; do :; done"]))
        yield


def all_reduce(daemon: Daemon) -> float:
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", RANKS, *MPI_OVER_UCX, "all-reduce"]
    return float(subprocess.check_output(daemon.attach(*mpirun)).splitlines()[-1])


def against_release(table: Table, ours: Daemon, release: Daemon, where: str, most_for_mpi: float) -> None:
    table.compare(f"Open MPI all-reduce on {RANKS} ranks{where}", "default", "µs", lambda: all_reduce(ours),
                  "the release", lambda: all_reduce(release), Target(most_for_mpi, is_upper=True))
    table.compare(f"Polling CQs, a socket and memory in turn{where}", "default", "µs", lambda: probe(ours, "in-turn"),
                  "the release", lambda: probe(release, "in-turn"), Target(1, is_upper=True))


def run(table: Table) -> None:
    with daemon_with() as ours, daemon_with(program=RELEASE) as release:
        against_release(table, ours, release, "", 1)
        with busy_loops():
            table.compare("`ib_send_lat`, 8 B, beside busy loops", "default", "µs",
                          lambda: our_latency(ours, "ib_send_lat", 8, iterations=10_000).median, "the same with `-e`",
                          lambda: our_latency(ours, "ib_send_lat", 8, "-e", iterations=10_000).median,
                          Target(3, is_upper=True))
            against_release(table, ours, release, ", beside busy loops", 1 / 5)
