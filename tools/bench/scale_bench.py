"""The rows for many QPs, for an idle daemon, and for start-up time."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daemons import RELEASE, Daemon, daemon_with, running
from programs import our_rate
from table import Table, Target

IDLE_QPS = 100_000
IDLE_SECONDS = 5


def memory_kib(pid: int, field: str) -> int:
    return int(re.findall(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[0])


def cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


@contextmanager
def idle_qps(daemon: Daemon, count: int, depth: int = 16) -> Iterator[None]:
    with running(daemon.attach("probe", "idle", count, depth)) as holder:
        if holder.stdout is None or holder.stdout.readline() != f"{count}\n":
            raise SystemExit(f"cannot create {count} QPs")
        yield


def writes(daemon: Daemon, qps: int = 1) -> float:
    return our_rate([daemon], "ib_write_bw", 65536, "-q", qps, iterations=32768 // qps).gbits


def among_idle_qps(table: Table, alone: Daemon, name: str) -> None:
    with daemon_with() as crowded, idle_qps(crowded, IDLE_QPS):
        table.compare(name, "default", "Gb/s", lambda: writes(crowded), "one QP alone", lambda: writes(alone),
                      Target(0.95))


def kib_for_each_idle_qp() -> float:
    count = IDLE_QPS // 10
    with daemon_with() as daemon:
        before = memory_kib(daemon.pid, "Pss")
        with idle_qps(daemon, count, depth=200):
            return (sum(memory_kib(pid, "Pss") for pid in {daemon.pid, *daemon.client_pids()}) - before) / count


def cost_of(count: int) -> tuple[float, float]:
    """In milliseconds to create that many QPs, and in MB that the daemon grows by."""
    with daemon_with() as daemon:
        start, before = time.monotonic(), memory_kib(daemon.pid, "Pss")
        with idle_qps(daemon, count):
            return 1000 * (time.monotonic() - start), (memory_kib(daemon.pid, "Pss") - before) * 1.024e-3


def while_idle(table: Table, name: str) -> None:
    with daemon_with() as daemon, idle_qps(daemon, 16), idle_qps(daemon, 16):
        writes(daemon)
        before = cpu_seconds(daemon.pid)
        time.sleep(IDLE_SECONDS)
        share = (cpu_seconds(daemon.pid) - before) / IDLE_SECONDS
        table.show_alone(name, "default", "% of a core", 100 * share, Target(1, is_upper=True))
        table.show_alone("Resident memory of an idle daemon", "default", "MB", memory_kib(daemon.pid, "Rss") * 1.024e-3,
                         Target(150, is_upper=True))


def milliseconds_of(*command: str) -> float:
    start = time.monotonic()
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return 1000 * (time.monotonic() - start)


def run(table: Table) -> None:
    with daemon_with() as daemon:
        table.compare("1,024 busy QPs", "default", "Gb/s", lambda: writes(daemon, 1024), "one QP",
                      lambda: writes(daemon), Target(0.7))
        if table.wants(name := "One busy QP among 100,000 idle ones"):
            among_idle_qps(table, daemon, name)
    if table.wants(name := "Memory of an idle QP with 200 entries each way, in daemon and program"):
        table.show_alone(name, "default", "KiB", kib_for_each_idle_qp(), Target(12, is_upper=True))
    if table.wants(name := "Creating 100,000 QPs"):
        times, sizes = zip(*(zip(cost_of(IDLE_QPS), cost_of(IDLE_QPS // 10)) for _ in range(table.runs)))
        table.show(name, "default", "ms", "10,000 QPs", times, None)
        table.show("Daemon's memory for 100,000 QPs", "default", "MB", "10,000 QPs", sizes, None)
    if table.wants(name := "CPU use of an idle daemon with two clients"):
        while_idle(table, name)
    table.compare("`rocemu run -- true`", "default", "ms", lambda: milliseconds_of("rocemu", "run", "--", "true"),
                  "the release", lambda: milliseconds_of(RELEASE, "run", "--", "true"), Target(0.5, is_upper=True))
