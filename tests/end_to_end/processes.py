"""What /proc says of the processes that a test has started."""

import os
from contextlib import suppress
from pathlib import Path


def processes_where(condition):
    """The condition gets a process's folder in /proc, which can vanish while it looks."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if condition(Path("/proc", name)):
                found.append(int(name))
    return found


def processes_of(shell):
    """Every live process that this test has started, however indirectly."""
    return processes_where(lambda process: f"HOME={shell.folder}\0".encode() in (process / "environ").read_bytes())


def processes_in(network_namespace):
    return processes_where(lambda process: os.readlink(process / "ns/net") == network_namespace)


def status_of(pid):
    """The fields after the program's name, which start with the state and the parent."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_stopped(pid):
    return status_of(pid)[0] == "T"


def is_zombie(pid):
    return status_of(pid)[0] == "Z"


def children_of(parent):
    return processes_where(lambda process: int(status_of(process.name)[1]) == parent)
