"""One run of each program that the benchmark compares, as one number."""

import csv
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from daemons import Daemon
from program_pairs import run_pair

UCX = ("env", "UCX_TLS={}", "UCX_NET_DEVICES=lo", "ucx_perftest")
GBITS_PER_MEBIBYTE = 2**20 * 8 / 1e9


@dataclass(frozen=True)
class Rate:
    gbits: float
    million_messages: float


@dataclass(frozen=True)
class Latency:
    median: float
    percentile_99: float


def iterations_for(size: int, is_fast: bool = False) -> int:
    """About half a second's worth."""
    return min((1 << 30) // size + 1000, 1_000_000 if is_fast else 50_000)


def size_option(test: str, size: int) -> tuple[object, ...]:
    return () if "atomic" in test else ("-s", size)


def outputs(server: Sequence[str], client: Sequence[str]) -> tuple[list[str], list[str]]:
    served, asked = run_pair(server, client)
    if served.status != 0 or asked.status != 0:
        raise SystemExit(f"{' '.join(client)} failed:\n{served.output}\n{asked.output}")
    return served.output.splitlines(), asked.output.splitlines()


def perftest(daemons: Sequence[Daemon], *command: object, at_server: bool = False) -> list[float]:
    """Between two devices of one daemon, or between two daemons."""
    served, asked = outputs(daemons[0].attach(*command, "-F", "-d", "rocemu0"),
                            daemons[-1].attach(*command, "-F", "-d", "rocemu1" if len(daemons) == 1 else "rocemu0"))
    lines = served if at_server else asked
    heading = next(index for index, line in enumerate(lines) if "#bytes" in line)
    return [float(word) for word in lines[heading + 1].split()]


def our_rate(daemons: Sequence[Daemon], test: str, size: int, *options: object, iterations: int = 0) -> Rate:
    # Finding the peak takes perftest a time that grows with the square of the iterations.
    row = perftest(daemons, test, *size_option(test, size), "-n", iterations or iterations_for(size, is_fast=True),
                   "--noPeak", "--report_gbits", *options)
    return Rate(row[3], row[4])


def datagram_rate(daemon: Daemon, size: int) -> float:
    """In millions a second that arrive. The run is timed, since the server would wait for a dropped one for ever."""
    return perftest([daemon], "ib_send_bw", "-c", "UD", "-s", size, "-D", 1, "-f", 0, at_server=True)[4]


def our_latency(daemon: Daemon, test: str, size: int, *options: object, iterations: int = 0) -> Latency:
    row = perftest([daemon], test, "-n", iterations or iterations_for(size) // 2, *size_option(test, size), *options)
    return Latency(row[4], row[7])


def ucx(test: str, size: int, iterations: int, transport: str) -> dict[str, str]:
    command = [word.format(transport) for word in UCX]
    options = ["-t", test, "-s", str(size), "-n", str(iterations), "-w", "1000", "-f", "-v"]
    return next(csv.DictReader(outputs(command, [*command, *options])[1][-2:]))


def ucx_rate(test: str, size: int, transport: str = "tcp") -> Rate:
    row = ucx(test, size, iterations_for(size), transport)
    return Rate(float(row["overall_bw"]) * GBITS_PER_MEBIBYTE, float(row["overall_mr"]) / 1e6)


def ucx_latency(test: str, size: int, transport: str = "tcp") -> float:
    return float(ucx(test, size, iterations_for(size) // 2, transport)["50.0_percentile_lat"])


def probe(daemon: Daemon, *words: object) -> float:
    return float(subprocess.check_output(daemon.attach("probe", *words)))
