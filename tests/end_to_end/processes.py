"""What /proc says of the processes that a test has started."""

from pathlib import Path


def processes_of(shell):
    """Every live process that this test has started, however indirectly."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if f"HOME={shell.folder}\0".encode() in (entry / "environ").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


def status_of(pid):
    """The fields after the program's name, which start with the state and the parent."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_stopped(pid):
    return status_of(pid)[0] == "T"


def is_zombie(pid):
    return status_of(pid)[0] == "Z"


def child_of(shell, parent):
    """For a process that has at most one child."""
    return next((pid for pid in processes_of(shell) if int(status_of(pid)[1]) == parent), None)
