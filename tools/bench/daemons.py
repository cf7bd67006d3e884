"""A daemon for the length of one measurement."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from program_pairs import Process, wait_for

# `tools/dev bench` builds the release, and puts its `rocemu` on the PATH under this name.
RELEASE = "rocemu-release"
MODES = {"default": (), "map-private": ("--map-private",)}


@dataclass(frozen=True)
class Daemon:
    pid: int
    socket: Path
    run_options: tuple[str, ...] = ()
    program: str = "rocemu"

    def attach(self, *command: object) -> list[str]:
        return [self.program, "run", "--quiet", *self.run_options, "--socket", str(self.socket), "--",
                *map(str, command)]

    def status(self) -> Any:
        return json.loads(subprocess.check_output([self.program, "status", "--json", "--socket", self.socket]))

    def is_up(self) -> bool:
        return all(device["state"] == "ACTIVE" for device in self.status()["devices"])

    def client_pids(self) -> set[int]:
        return {client["pid"] for client in self.status()["clients"]}


@contextmanager
def running(command: Sequence[str]) -> Iterator[Process]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def daemon_with(*options: str, program: str = "rocemu", under: Sequence[str] = ()) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "rocemu.sock"
        with running([*under, program, "daemon", "--socket", str(socket), *options]) as process:
            wait_for("the daemon", lambda: socket.exists() or process.poll() is not None)
            yield Daemon(process.pid, socket, program=program)
