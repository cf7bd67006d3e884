"""The rows for rocemu-sdp, which sends a file one way into /dev/null."""

import json
import os
import subprocess

from daemons import MODES, Daemon, daemon_with
from program_pairs import wait_for
from programs import our_rate
from table import Table, Target

LARGE = 65536
STREAM_BYTES = 2 << 30
LISTENER = ("127.77.0.1", 5000)
CALLER = "127.77.0.2"
# The row's name, the options of both sides, the report's count that must hold nearly all bytes, and the target.
ROWS = [("`rocemu-sdp`, zero copy", (), "zero_copy", Target(0.5)),
        ("`rocemu-sdp`, by copy", ("--no-zero-copy",), "copied", None)]


def stream_rate(daemon: Daemon, options: tuple[str, ...], count: str) -> float:
    """In Gb/s, from the start of the connection to its end. The file is one hole, so it takes no memory."""
    listen = daemon.attach("rocemu-sdp", "--json", *options, "--listen", *LISTENER)
    with open(os.memfd_create("stream"), "r+b") as file, subprocess.Popen(
            listen, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as listener:
        try:
            file.truncate(STREAM_BYTES)
            wait_for("the listener", lambda: daemon.status()["listeners"] or listener.poll() is not None)
            subprocess.run(daemon.attach("rocemu-sdp", *options, "--bind", CALLER, *LISTENER), stdin=file, check=True)
            report = json.loads(listener.communicate()[1])
        finally:
            listener.terminate()
    if report["received"][count] < 0.95 * STREAM_BYTES:
        raise SystemExit(f"rocemu-sdp did not move the bytes in the way that its row says: {report}")
    return STREAM_BYTES * 8 / 1e9 / float(report["seconds"])


def run(table: Table) -> None:
    rows = [row for row in ROWS if table.wants(row[0])]
    for mode, daemon_options in MODES.items() if rows else ():
        with daemon_with(*daemon_options) as daemon:
            for name, options, count, target in rows:
                table.compare(name, mode, "Gb/s", lambda: stream_rate(daemon, options, count), "`ib_read_bw`, 64 KiB",
                              lambda: our_rate([daemon], "ib_read_bw", LARGE).gbits, target)
