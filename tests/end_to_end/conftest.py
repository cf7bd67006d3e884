"""The product is installed in a scratch folder and, if the tests run as root, used as the user nobody."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from itertools import takewhile
from pathlib import Path

import pytest
from preloads import build_preload
from program_pairs import communicate, run_pair, wait_for

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
NOBODY = 65534
AS_ORDINARY_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


# A CI runner may ignore some signals, and programs would inherit that. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--map-private", action="store_true", help="start every daemon with that option")
    parser.addoption("--checked", action="store_true", help="run every program under --check --perturb")
    parser.addoption("--repeats", type=int, default=3, help="how often a mistake must be caught")
    parser.addoption("--sdp-mib", type=int, default=1024, help="how many MiB rocemu-sdp moves each way")
    parser.addoption("--daemon", metavar="PROGRAM", help="another build of rocemu, for `start_daemon`")


def pytest_configure(config):
    Shell.daemon_options = ["--map-private"] if config.getoption("map_private") else []
    if config.getoption("checked"):
        # Notes would show in the output that tests compare, and MPI needs more than the usual `ulimit -l`.
        Shell.run_options = ["--check", "--perturb", "--suppress=small-cq,overlapping-receives,leak,memlock"]


def starts_daemon(command):
    own_words = list(takewhile(lambda word: word != "--", map(str, command)))
    is_attached = any(word.startswith("--socket") for word in own_words)
    return own_words[:2] == ["rocemu", "daemon"] or (
        own_words[:2] in (["rocemu", "run"], ["rocemu", "demo"]) and not is_attached)


def with_lenient_perftest(command):
    """perftest times its clock, and without -F it exits with 1 if it is preempted meanwhile."""
    return [each for word in command
            for each in ([word, "-F"] if re.fullmatch(r"ib_\w+_(bw|lat)", str(word)) else [word])]


class Shell:
    """Starts programs with rocemu on the PATH, and ends whichever are left after the test."""

    daemon_options = ()
    run_options = ()

    def __init__(self, installation, folder):
        self.folder = folder
        self.installation = installation
        self.started = []

    def start(self, command, *, env=(), as_ordinary_user=True, **options):
        environment = {"PATH": f"{self.installation}/bin:/usr/bin:/bin:/usr/sbin", "HOME": str(self.folder),
                       **dict(env)}
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if {"XRC", "ibv_xsrq_pingpong"} & set(command):
            environment.setdefault("LD_PRELOAD", build_preload(self.installation, "own_xrc_files"))
        command = with_lenient_perftest(command)
        if starts_daemon(command):
            command = [*command[:2], *(each for each in self.daemon_options if each not in command), *command[2:]]
        if list(command[:2]) == ["rocemu", "run"]:
            command = [*command[:2], *self.run_options, *command[2:]]
        process = subprocess.Popen(
            [str(word) for word in command], cwd=self.folder, env=environment, text=True, start_new_session=True,
            **(AS_ORDINARY_USER if as_ordinary_user else {}), **{**defaults, **options})
        self.started.append(process)
        return process

    def run(self, *command, input=None, **options):
        process = self.start(command, stdin=subprocess.PIPE, **options)
        output, errors = communicate(process, input)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def output(self, *command, **options):
        result = self.run(*command, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def close(self):
        for process in reversed(self.started):
            if process.poll() is None:
                process.kill()
            communicate(process)


class Daemon:
    program = "rocemu"

    def __init__(self, shell, *options, **start_options):
        self.shell = shell
        self.socket = shell.folder / "rdma.sock"
        self.process = shell.start([self.program, "daemon", "--socket", self.socket, *options], **start_options)
        wait_for("the daemon's socket", lambda: self.socket.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.stderr.read()

    def start(self, command, **options):
        return self.shell.start(["rocemu", "run", "--socket", self.socket, "--", *command],
                                stderr=subprocess.STDOUT, **options)

    def pair(self, server, client, **options):
        """Both must succeed. Returns their output."""
        outcomes = run_pair(server, client, lambda command: self.start(command, **options))
        assert [outcome.status for outcome in outcomes] == [0, 0], "\n".join(each.output for each in outcomes)
        return [outcome.output for outcome in outcomes]

    def report(self, subject):
        return json.loads(self.shell.output("rocemu", *subject.split(), "--socket", self.socket, "--json"))

    def command(self, *words):
        return self.shell.output("rocemu", *words, "--socket", self.socket)

    def counters(self):
        """Summed over all devices."""
        devices = [device["counters"] for device in self.report("counters")["devices"]]
        return {name: sum(counters[name] for counters in devices) for name in devices[0]}

    def count(self, prefix):
        """The sum of the counters whose names start so."""
        return sum(value for name, value in self.counters().items() if name.startswith(prefix))

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        _, errors = communicate(self.process)
        assert self.process.returncode == 0, errors
        return errors


def open_folder(mode):
    """Pytest's own temporary folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="rocemu-test-") as name:
        os.chmod(name, mode)
        yield Path(name)


@pytest.fixture(scope="session")
def scratch():
    yield from open_folder(0o755)


@pytest.fixture(scope="session")
def installation(scratch, pytestconfig):
    subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", scratch], check=True)
    prefix = next(scratch.glob("**/bin/rocemu")).parents[1]
    (prefix / "bin/plugins").mkdir()
    shutil.copy(BUILD / "tests/libtest_plugin.so", prefix / "bin/plugins")
    for program in ("dlopen_user", "failing_calls", "idle_qp", "verbs_bugs", "verbs_bugs_with_asan", "verbs_test",
                    "rdmacm_test", "raw_sdp_peer", "rping", "libkeep_cm_channel.so"):
        shutil.copy(BUILD / "tests" / program, prefix / "bin")
    if pytestconfig.getoption("daemon"):
        Daemon.program = shutil.copy(pytestconfig.getoption("daemon"), prefix / "bin/rocemu-other")
    subprocess.run(["chmod", "-R", "a+rX", scratch], check=True)
    return prefix


@pytest.fixture(scope="session")
def mpi_check(scratch):
    program = scratch / "mpi_check"
    subprocess.run(["mpicxx", Path(__file__).with_name("mpi_check.cpp"), "-o", program], check=True)
    program.chmod(0o755)
    return program


@pytest.fixture
def folder():
    yield from open_folder(0o777)


@pytest.fixture
def shell(installation, folder):
    started = Shell(installation, folder)
    yield started
    started.close()


@pytest.fixture
def start_daemon(shell):
    return lambda *options, **start_options: Daemon(shell, *options, **start_options)


@pytest.fixture
def daemon(start_daemon):
    running = start_daemon()
    yield running
    if running.process.poll() is None:
        running.stop()
