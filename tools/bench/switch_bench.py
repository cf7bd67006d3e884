"""The rows for two programs on the built-in switch."""

from dataclasses import replace

from daemons import MODES, Daemon, daemon_with
from programs import our_latency, our_rate, probe, ucx_latency, ucx_rate
from table import Table, Target

LARGE = 65536
# Ours, UCX's, and the most that their ratio may be in each mode.
LATENCIES = [("ib_send_lat", "tag_lat", (0.85, 0.6)), ("ib_write_lat", "ucp_put_lat", (0.7, 0.5)),
             ("ib_read_lat", "ucp_fadd", (0.5, 0.25)), ("ib_atomic_lat", "ucp_fadd", (0.5, 0.25))]


def bandwidths(table: Table, daemon: Daemon, mode: str, column: int) -> None:
    for test in ("ib_write_bw", "ib_read_bw", "ib_send_bw"):
        table.compare(f"`{test}`, 64 KiB", mode, "Gb/s", lambda: our_rate([daemon], test, LARGE).gbits,
                      "UCX TCP `tag_bw`", lambda: ucx_rate("tag_bw", LARGE).gbits, Target((1.25, 2)[column]))
    table.compare("`ib_write_bw`, 64 KiB", mode, "Gb/s", lambda: our_rate([daemon], "ib_write_bw", LARGE).gbits,
                  "two copies, two CRCs", lambda: probe(daemon, "limit"), Target((0.45, 0.7)[column]))
    checked = replace(daemon, run_options=("--check",))
    table.compare("`ib_write_bw`, 64 KiB, `--check`", mode, "Gb/s",
                  lambda: our_rate([checked], "ib_write_bw", LARGE).gbits,
                  "without it", lambda: our_rate([daemon], "ib_write_bw", LARGE).gbits, Target(1 / 3))
    for test in ("ib_write_bw", "ib_send_bw"):
        table.compare(f"`{test}`, 64 B", mode, "M/s", lambda: our_rate([daemon], test, 64).million_messages,
                      "UCX TCP `ucp_put_bw`", lambda: ucx_rate("ucp_put_bw", 64).million_messages,
                      Target((8, 20)[column]))


def latencies(table: Table, daemon: Daemon, mode: str, column: int) -> None:
    for test, theirs, bounds in LATENCIES:
        name = f"`{test}`, 8 B"
        if not table.wants(name):
            continue
        runs = [(our_latency(daemon, test, 8), ucx_latency(theirs, 8)) for _ in range(table.runs)]
        table.show(name, mode, "µs", f"UCX TCP `{theirs}`", [(ours.median, other) for ours, other in runs],
                   Target(bounds[column], is_upper=True))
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
    for loss in ("0.1%", "1%"):
        if table.wants(name := f"{loss} loss"):
            with daemon_with(*MODES[mode], f"--fault=drop={loss}") as lossy:
                table.compare(name, mode, "Gb/s",
                              lambda: our_rate([lossy], "ib_write_bw", LARGE, iterations=3000).gbits, "no loss", writes)
    table.measure("Scattered writes, 64 B", mode, "M/s", lambda: probe(daemon, "scattered"))
    for name, size in (("4 KiB", 1 << 12), ("1 MiB", 1 << 20), ("64 MiB", 1 << 26)):
        table.measure(f"Register and deregister {name}", mode, "µs", lambda: probe(daemon, "register", size))


def run_targets(table: Table) -> None:
    for column, (mode, options) in enumerate(MODES.items()):
        with daemon_with(*options) as daemon:
            bandwidths(table, daemon, mode, column)
            latencies(table, daemon, mode, column)


def run_others(table: Table) -> None:
    for mode, options in MODES.items():
        with daemon_with(*options) as daemon:
            without_targets(table, daemon, mode)
