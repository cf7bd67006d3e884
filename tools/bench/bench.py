#!/usr/bin/env python3
"""Runs stock perftest on rocemu beside ucx_perftest on TCP loopback, and inspect beside tshark. Prints the ratios.

Start it under `rocemu run`, as `tools/dev bench` does. The two sides alternate, so that a busy machine
slows both.
"""

import argparse
import csv
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import capture_bench
from program_pairs import run_pair

UCX = ("env", "-u", "LD_PRELOAD", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo", "ucx_perftest")
ITERATIONS = 20000
GBITS_PER_MEBIBYTE = 2**20 * 8 / 1e9


@dataclass(frozen=True)
class Comparison:
    ours: str
    theirs: str
    size: int

    @property
    def is_bandwidth(self) -> bool:
        return self.ours.endswith("_bw")


COMPARISONS = (
    Comparison("ib_write_bw", "tag_bw", 65536),
    Comparison("ib_send_bw", "tag_bw", 65536),
    Comparison("ib_read_bw", "tag_bw", 65536),
    Comparison("ib_send_lat", "tag_lat", 8),
    Comparison("ib_write_lat", "ucp_put_lat", 8),
    Comparison("ib_read_lat", "ucp_fadd", 8),
    Comparison("ib_atomic_lat", "ucp_fadd", 8),
)


def client_output(server: Sequence[str], client: Sequence[str]) -> list[str]:
    served, asked = run_pair(server, client)
    if served.status != 0 or asked.status != 0:
        raise SystemExit(f"{' '.join(client)} failed:\n{served.output}\n{asked.output}")
    return asked.output.splitlines()


def measure_ours(comparison: Comparison) -> float:
    """Average Gb/s, or typical (median) microseconds."""
    command = [comparison.ours, "-F", "-n", str(ITERATIONS)]
    if "atomic" not in comparison.ours:
        command += ["-s", str(comparison.size)]
    if comparison.is_bandwidth:
        command.append("--report_gbits")
    lines = client_output([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"])
    heading = next(index for index, line in enumerate(lines) if "#bytes" in line)
    return float(lines[heading + 1].split()[3 if comparison.is_bandwidth else 4])


def measure_theirs(comparison: Comparison) -> float:
    options = ["-t", comparison.theirs, "-s", str(comparison.size), "-n", str(ITERATIONS), "-f", "-v"]
    result = next(csv.DictReader(client_output(UCX, [*UCX, *options])[-2:]))
    if comparison.is_bandwidth:
        return float(result["overall_bw"]) * GBITS_PER_MEBIBYTE
    return float(result["50.0_percentile_lat"])


def compare_with_ucx(comparisons: Sequence[Comparison], count: int) -> None:
    print(f"{'rocemu':<14}{'bytes':>6}{'':>14}   {'UCX over TCP':<12}{'':>14}{'ratio':>8}  range")
    for comparison in comparisons:
        runs = [(measure_ours(comparison), measure_theirs(comparison)) for _ in range(count)]
        ours, theirs = (statistics.median(side) for side in zip(*runs))
        ratios = [mine / other for mine, other in runs]
        unit = "Gb/s" if comparison.is_bandwidth else "us"
        print(
            f"{comparison.ours:<14}{comparison.size:>6}{ours:>9.2f} {unit:<4}   "
            f"{comparison.theirs:<12}{theirs:>9.2f} {unit:<4}{statistics.median(ratios):>8.2f}"
            f"  {min(ratios):.2f} to {max(ratios):.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each side; the medians are shown")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the tests whose name has TEXT")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")

    if comparisons := [each for each in COMPARISONS if options.only in each.ours]:
        compare_with_ucx(comparisons, options.runs)
    if options.only in "inspect":
        capture_bench.run(options.runs)


if __name__ == "__main__":
    main()
