"""The rows for two programs on the built-in switch."""

from dataclasses import replace

from daemons import MODES, RELEASE, Daemon, daemon_with
from programs import datagram_rate, our_latency, our_rate, probe, ucx_latency, ucx_rate
from table import Measure, Table, Target

LARGE = 65536
SMALL = 64
# Ours, its size, UCX's, and the most that their ratio may be in each mode.
LATENCIES = [("ib_send_lat", 8, "tag_lat", (0.9, 0.7)), ("ib_send_lat", 256, "tag_lat", (0.9, 0.7)),
             ("ib_send_lat", 4096, "tag_lat", (0.9, 0.7)), ("ib_write_lat", 8, "ucp_put_lat", (0.7, 0.5)),
             ("ib_read_lat", 8, "ucp_fadd", (0.5, 0.25)), ("ib_atomic_lat", 8, "ucp_fadd", (0.5, 0.25))]


def bandwidths(table: Table, daemon: Daemon, release: Daemon, mode: str, column: int) -> None:
    for test in ("ib_write_bw", "ib_read_bw", "ib_send_bw"):
        table.compare(f"`{test}`, 64 KiB", mode, "Gb/s", lambda: our_rate([daemon], test, LARGE).gbits,
                      "UCX TCP `tag_bw`", lambda: ucx_rate("tag_bw", LARGE).gbits, Target((1.25, 2)[column]))
        table.compare(f"`{test}`, 64 KiB", mode, "Gb/s", lambda: our_rate([daemon], test, LARGE).gbits,
                      "the release", lambda: our_rate([release], test, LARGE).gbits, Target(1))
    table.compare("`ib_write_bw`, 64 KiB", mode, "Gb/s", lambda: our_rate([daemon], "ib_write_bw", LARGE).gbits,
                  "two copies, two CRCs", lambda: probe(daemon, "limit"), Target((0.45, 0.7)[column]))
    checked = replace(daemon, run_options=("--check",))
    table.compare("`ib_write_bw`, 64 KiB, `--check`", mode, "Gb/s",
                  lambda: our_rate([checked], "ib_write_bw", LARGE).gbits,
                  "without it", lambda: our_rate([daemon], "ib_write_bw", LARGE).gbits, Target(1 / 3))


def small_messages(table: Table, daemon: Daemon, release: Daemon, mode: str, column: int) -> None:
    def rate(on: Daemon, test: str, *options: object) -> Measure:
        return lambda: our_rate([on], test, SMALL, *options).million_messages

    for test in ("ib_write_bw", "ib_send_bw"):
        table.compare(f"`{test}`, 64 B", mode, "M/s", rate(daemon, test), "the release", rate(release, test),
                      Target(1.7))
        table.compare(f"`{test}`, 64 B", mode, "M/s", rate(daemon, test), "UCX TCP `ucp_put_bw`",
                      lambda: ucx_rate("ucp_put_bw", SMALL).million_messages, Target((8, 20)[column]))
    others = [("`ib_send_bw`, 64 B, UD", lambda: datagram_rate(daemon, SMALL), 0.6),
              ("`ib_write_bw`, 64 B, UC", rate(daemon, "ib_write_bw", "-c", "UC"), 0.6),
              ("`ib_read_bw`, 64 B", rate(daemon, "ib_read_bw"), 0.6),
              ("`ib_atomic_bw`", rate(daemon, "ib_atomic_bw"), 0.35)]
    for name, measure, bound in others:
        table.compare(name, mode, "M/s", measure, "64 B RC writes", rate(daemon, "ib_write_bw"), Target(bound))


def latencies(table: Table, daemon: Daemon, mode: str, column: int) -> None:
    for test, size, theirs, bounds in LATENCIES:
        name = f"`{test}`, {size} B" if size < 1024 else f"`{test}`, {size // 1024} KiB"
        if not table.wants(name):
            continue
        runs = [(our_latency(daemon, test, size), ucx_latency(theirs, size)) for _ in range(table.runs)]
        table.show(name, mode, "µs", f"UCX TCP `{theirs}`", [(ours.median, other) for ours, other in runs],
                   Target(bounds[column], is_upper=True))
        if size == 8:
            table.show(f"{name}, 99th percentile", mode, "µs", "its median",
                       [(ours.percentile_99, ours.median) for ours, _ in runs], Target(5, is_upper=True))


def without_targets(table: Table, daemon: Daemon, mode: str) -> None:
    def writes(*options: object) -> float:
        return our_rate([daemon], "ib_write_bw", LARGE, *options).gbits

    table.compare("`ib_write_bw`, 64 KiB, again", mode, "Gb/s", writes, "UCX shared memory `tag_bw`",
                  lambda: ucx_rate("tag_bw", LARGE, "sm").gbits)
    table.compare("`ib_send_lat`, 8 B, again", mode, "µs", lambda: our_latency(daemon, "ib_send_lat", 8).median,
                  "UCX shared memory `tag_lat`", lambda: ucx_latency("tag_lat", 8, "sm"))
    table.compare("MTU 1024", mode, "Gb/s", lambda: writes("-m", 1024), "MTU 4096", writes)
    table.measure("Scattered writes, 64 B", mode, "M/s", lambda: probe(daemon, "scattered"))
    for name, size in (("4 KiB", 1 << 12), ("1 MiB", 1 << 20), ("64 MiB", 1 << 26)):
        table.measure(f"Register and deregister {name}", mode, "µs", lambda: probe(daemon, "register", size))


def run_targets(table: Table) -> None:
    for column, (mode, options) in enumerate(MODES.items()):
        with daemon_with(*options) as daemon, daemon_with(*options, program=RELEASE) as release:
            bandwidths(table, daemon, release, mode, column)
            small_messages(table, daemon, release, mode, column)
            latencies(table, daemon, mode, column)


def run_others(table: Table) -> None:
    for mode, options in MODES.items():
        with daemon_with(*options) as daemon:
            without_targets(table, daemon, mode)
