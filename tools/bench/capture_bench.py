"""Times `rocemu inspect` beside `tshark -r`, on captures of perftest that it makes."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from program_pairs import run_pair, start_plainly, wait_for

PACKETS_IN_MESSAGE = 8
MILLION = 1_000_000


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def make_capture(folder: Path, packets: int, mtu: int) -> Path:
    """Returns a capture of that many RDMA write packets, and their ACKs."""
    capture, socket = folder / f"{packets}-{mtu}.pcap", folder / "socket"
    daemon = subprocess.Popen(["rocemu", "daemon", "--socket", socket, "--capture", capture])
    try:
        wait_for("the daemon", socket.exists)
        size, count = mtu * PACKETS_IN_MESSAGE, packets // PACKETS_IN_MESSAGE
        writes = ["ib_write_bw", "-F", f"-m{mtu}", f"-s{size}", f"-n{count}"]
        outcomes = run_pair([*writes, "-d", "rocemu0"], [*writes, "-d", "rocemu1"],
                            lambda command: start_plainly(["rocemu", "run", f"--socket={socket}", "--", *command]))
    finally:
        daemon.terminate()
        daemon.wait()
    if any(outcome.status != 0 for outcome in outcomes):
        raise SystemExit("ib_write_bw failed:\n" + "\n".join(outcome.output for outcome in outcomes))
    # Flush now, so that writing the capture to disk is not part of the timed runs.
    os.sync()
    return capture


def cost_of(command: Sequence[str | Path]) -> Cost:
    """GNU time gives the peak memory, since a child of Python would count Python's own."""
    start = time.perf_counter()
    result = subprocess.run(["time", "--format=%M", *command], text=True,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return Cost(seconds, int(result.stderr.split()[-1]) * 1024 / 1e6)


def compare(title: str, first: Sequence[str | Path], second: Sequence[str | Path], runs: int) -> None:
    pairs = [(cost_of(first), cost_of(second)) for _ in range(runs)]
    ratios = [later.seconds / earlier.seconds for earlier, later in pairs]
    sides = "".join(f"{statistics.median(cost.seconds for cost in side):>9.2f} s"
                    f"{max(cost.megabytes for cost in side):>6.0f} MB" for side in zip(*pairs))
    print(f"{title:<46}{sides}{statistics.median(ratios):>8.1f}  {min(ratios):.1f} to {max(ratios):.1f}", flush=True)


def run(runs: int) -> None:
    print(f"{'packets, MTU':<46}{'inspect':>20}{'the other':>20}{'ratio':>8}  range")
    with tempfile.TemporaryDirectory(prefix="rocemu-bench-") as name:
        for mtu in (1024, 256):
            capture = make_capture(Path(name), MILLION, mtu)
            inspect: list[str | Path] = ["rocemu", "inspect", capture]
            compare(f"a million, {mtu}: against tshark -r", inspect, ["tshark", "-r", capture], runs)
        longer = make_capture(Path(name), 10 * MILLION, mtu)
        compare(f"a million, {mtu}: against inspect on ten million", inspect, ["rocemu", "inspect", longer], runs)
