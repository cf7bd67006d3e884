"""The row for the daemon's instructions, which callgrind counts."""

import re
import subprocess
import tempfile
from pathlib import Path

from daemons import daemon_with
from programs import our_rate
from table import Table, Target

WRITES = 1_000_000


def instructions_for_each_write() -> float:
    """The count runs from before the two programs start until after they have ended."""
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder) / "counts"
        callgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={counts}",
                     f"--log-file={folder}/log"]
        with daemon_with(under=callgrind) as daemon:
            daemon.status()
            subprocess.run(["callgrind_control", "--instr=on", str(daemon.pid)], capture_output=True, check=True)
            our_rate([daemon], "ib_write_bw", 64, iterations=WRITES)
            subprocess.run(["callgrind_control", "--instr=off", str(daemon.pid)], capture_output=True, check=True)
        return int(re.findall(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)[0]) / WRITES


def run(table: Table) -> None:
    if table.wants(name := "The daemon's instructions for a 64 B write, at both ends"):
        table.show_alone(name, "default", "instructions", instructions_for_each_write(), Target(1500, is_upper=True))
