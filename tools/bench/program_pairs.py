"""Runs a server and a client program that find each other over TCP on the loopback address."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

TIMEOUT_SECONDS = 90
LINES_OF_A_HUNG_PROGRAM = 20
TCP_LISTEN = "0A"

T = TypeVar("T")
Process = subprocess.Popen[str]
Starter = Callable[[Sequence[str]], Process]


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str


def start_plainly(command: Sequence[str]) -> Process:
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for(what: str, condition: Callable[[], T]) -> T:
    """Returns the condition's value as soon as that is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.005)
    return value


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """Asks the kernel, since these servers would take a test connection for their client."""
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)


def finish(process: Process) -> Outcome:
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as timeout:
        last_lines = (timeout.output or b"").decode(errors="replace").splitlines()[-LINES_OF_A_HUNG_PROGRAM:]
        timeout.add_note("\n".join(["Its output ends:", *last_lines]))
        raise
    finally:
        process.kill()
    return Outcome(process.returncode, output)


def start_pair(server: Sequence[str], client: Sequence[str], start: Starter) -> tuple[Process, Process]:
    """Both programs take `-p PORT`, and the client takes the server's address last."""
    port = free_port()
    serving = start([*server, "-p", str(port)])
    wait_for("the server to listen", lambda: is_listening(port) or serving.poll() is not None)
    return serving, start([*client, "-p", str(port), "127.0.0.1"])


def run_pair(server: Sequence[str], client: Sequence[str], start: Starter = start_plainly) -> tuple[Outcome, Outcome]:
    """Returns what the server did, and what the client did."""
    # Together, because either could fill its pipe and stall the other.
    with ThreadPoolExecutor() as pool:
        served, asked = pool.map(finish, start_pair(server, client, start))
    return served, asked
