#!/usr/bin/env python3
"""Takes the figures of docs/performance.md. `tools/dev bench` builds what it needs, and puts that on the PATH."""

import argparse

import busy_bench
import capture_bench
import fault_bench
import instruction_bench
import plot
import scale_bench
import sdp_bench
import switch_bench
import wire_bench
from table import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each side; the medians are shown")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose name has TEXT")
    parser.add_argument("--plot", metavar="FILE", help="only draw bandwidth and latency by message size")
    parser.add_argument("--captures", action="store_true", help="only compare inspect with tshark")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")

    if options.plot:
        return plot.draw(options.plot, options.runs)
    if options.captures:
        return capture_bench.run(options.runs)
    table = Table(options.runs, options.only)
    table.begin()
    for part in (switch_bench.run_targets, instruction_bench.run, busy_bench.run, fault_bench.run, wire_bench.run,
                 scale_bench.run, switch_bench.run_others, sdp_bench.run):
        part(table)


if __name__ == "__main__":
    main()
