"""Runs a server and a client program that find each other over TCP on the loopback address."""

import os
import random
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

TIMEOUT_SECONDS = 90
LINES_OF_A_HUNG_PROGRAM = 20
TCP_LISTEN = "0A"
SERVER_PORTS = range(20000, 32768)
MOST_PORTS_TRIED = 100
MOST_CLAIMS = 64

T = TypeVar("T")
Process = subprocess.Popen[str]
Starter = Callable[[Sequence[str]], Process]

recent_claims: deque[socket.socket] = deque()


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str


def start_plainly(command: Sequence[str]) -> Process:
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def is_overdue(start: float) -> bool:
    """The limit only detects hangs. On a busy machine a program gets a part of a core, so it may take longer."""
    threads_per_core = os.getloadavg()[0] / len(os.sched_getaffinity(0))
    return time.monotonic() - start > TIMEOUT_SECONDS * max(1.0, threads_per_core)


def wait_for(what: str, condition: Callable[[], T]) -> T:
    """Returns the condition's value as soon as that is true."""
    start = time.monotonic()
    while not (value := condition()):
        if is_overdue(start):
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.005)
    return value


def free_port() -> int:
    """A server takes a while to bind the port. Meanwhile the kernel must not hand it out, so it is below the
    ephemeral ports. Nor must another process that calls this, so a Unix socket's name stands for the claim."""
    for port in random.sample(SERVER_PORTS, MOST_PORTS_TRIED):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0rocemu-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        recent_claims.append(claim)
        if len(recent_claims) > MOST_CLAIMS:
            recent_claims.popleft().close()
        return port
    raise OSError(f"found no free TCP port from {SERVER_PORTS[0]} to {SERVER_PORTS[-1]}")


def is_listening(port: int) -> bool:
    """Asks the kernel, since these servers would take a test connection for their client."""
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)


def communicate(process: Process, text: str | None = None) -> tuple[str, str]:
    """Gives the process its input, and returns its output and errors once it has ended."""
    start, seconds = time.monotonic(), TIMEOUT_SECONDS
    while True:
        try:
            return process.communicate(text, timeout=seconds)
        except subprocess.TimeoutExpired as timeout:
            if is_overdue(start):
                last_lines = (timeout.output or b"").decode(errors="replace").splitlines()[-LINES_OF_A_HUNG_PROGRAM:]
                timeout.add_note("\n".join(["Its output ends:", *last_lines]))
                raise
            text, seconds = None, 1


def finish(process: Process) -> Outcome:
    try:
        output, _ = communicate(process)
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


def on_two_devices(command: Sequence[object]) -> tuple[list[object], list[object]]:
    return [*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"]
