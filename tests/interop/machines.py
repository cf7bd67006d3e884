"""The places where the tests run commands: network namespaces, and QEMU guests."""

import itertools
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from program_pairs import communicate, wait_for

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PROGRAM_FOLDERS = [BUILD / "tools", BUILD / "tests", BUILD / "tests/interop"]
PATH = ":".join(map(str, [*PROGRAM_FOLDERS, "/usr/sbin", "/usr/bin", "/sbin", "/bin"]))
# It bounds the life of a guest whose tests were killed outright.
GUEST_SECONDS = 1800
NUMBERS = itertools.count()


class Job:
    """A command that has been started. Its streams are files, so it never waits for a reader."""

    def __init__(self, folder, command):
        self.command = command
        self.stem = folder / f"{next(NUMBERS)}-{Path(shlex.split(command)[0]).name}"

    def read(self, suffix):
        path = Path(f"{self.stem}.{suffix}")
        return path.read_text(errors="replace") if path.exists() else ""

    def transcript(self):
        return self.read("out") + self.read("err")

    def __str__(self):
        return f"$ {self.command}\n{self.transcript()}[exit status: {self.status()}]"

    def is_running(self):
        return self.status() is None

    def await_that(self, what, condition):
        """Fails early if the command ends without bringing the condition about."""
        wait_for(what, lambda: not self.is_running() or condition())
        assert self.is_running() or condition(), f"ended before {what}:\n{self}"

    def finish(self):
        wait_for(f"the end of `{self.command}`", lambda: not self.is_running())
        return self.status()

    def succeed(self):
        assert self.finish() == 0, str(self)
        return self.read("out")


class LocalJob(Job):
    def __init__(self, folder, command, prefix, stdin):
        super().__init__(folder, command)
        environment = {**os.environ, "PATH": PATH, "TMPDIR": str(folder)}
        with open(f"{self.stem}.out", "w") as output, open(f"{self.stem}.err", "w") as errors:
            self.process = subprocess.Popen([*prefix, *shlex.split(command)], cwd=folder, env=environment,
                                            stdin=stdin, stdout=output, stderr=errors, start_new_session=True)

    def status(self):
        return self.process.poll()

    def terminate(self):
        self.process.terminate()


class GuestJob(Job):
    def __init__(self, guest, command):
        super().__init__(guest.folder, command)
        self.guest = guest
        line = f"{self.stem} env PATH={shlex.quote(PATH)} {shlex.join(shlex.split(command))}\n"
        guest.qemu.process.stdin.write(line.encode())
        guest.qemu.process.stdin.flush()

    def status(self):
        if (text := self.read("status")).endswith("\n"):
            return int(text)
        return self.guest.qemu.status()

    def terminate(self):
        pid = wait_for("the command to start", lambda: self.read("pid").strip())
        self.guest.start(f"kill {pid}").finish()


class Machine:
    """Commands are split into words as by a shell, and nothing in them is expanded."""

    def run(self, command):
        return self.start(command).succeed()

    def script(self, text):
        return self.run(f"bash -ec {shlex.quote(text)}")

    def has_file(self, path):
        return self.start(f"test -e {path}").finish() == 0

    def listens_on_tcp(self, port):
        return bool(self.run(f"ss -Hltn sport = :{port}"))


class Namespace(Machine):
    def __init__(self, folder):
        self.folder = folder
        self.name = f"rocemu-interop-{os.getpid()}-{next(NUMBERS)}"

    def __enter__(self):
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        try:
            # Duplicate address detection would keep each IPv6 address unusable for a second.
            self.script("ip link set lo up; echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        """A namespace lasts as long as any process in it, and only the tests have put any there."""
        listed = subprocess.run(["ip", "netns", "pids", self.name], capture_output=True, text=True)
        for pid in listed.stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        subprocess.run(["ip", "netns", "delete", self.name], check=True)

    def start(self, command, stdin=subprocess.DEVNULL):
        return LocalJob(self.folder, command, ["ip", "netns", "exec", self.name], stdin)

    def connect(self, name, other, other_name, mtu):
        """Makes a veth pair."""
        self.run(f"ip link add {name} mtu {mtu} type veth peer name {other_name} mtu {mtu} netns {other.name}")
        self.run(f"ip link set {name} up")
        other.run(f"ip link set {other_name} up")

    def add_addresses(self, interface, addresses):
        for address in addresses:
            self.run(f"ip address add {address} dev {interface}")


class Guest(Machine):
    """A Linux guest whose eth0 is plugged into a switch. It sees this machine's files."""

    def __init__(self, switch, options):
        self.folder = switch.folder
        self.switch = switch
        self.options = options

    def __enter__(self):
        self.qemu = self.switch.start(
            f"{HERE}/rxe-guest --netns {self.switch.name} --bridge br0 --tap guest --mtu {self.switch.mtu} "
            f"--share {self.folder} --console {self.folder}/console --timeout {GUEST_SECONDS} --stdin "
            f"{self.options} -- {HERE}/guest-agent", stdin=subprocess.PIPE)
        try:
            self.qemu.await_that("the guest has booted", lambda: "ready" in self.qemu.read("out"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.qemu.terminate()
        communicate(self.qemu.process)

    def start(self, command):
        return GuestJob(self, command)
