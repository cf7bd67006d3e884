"""`rocemu run` is transparent to its command, and leaves nothing behind."""

import fcntl
import json
import os
import pty
import shutil
import signal
import termios

import pytest
from processes import processes_of
from program_pairs import communicate, free_port, wait_for

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def start_script(shell, script, **options):
    """Returns once the script has printed its first line."""
    process = shell.start(["rocemu", "run", "--", "sh", "-c", script], **options)
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("command, status", [
    (["true"], 0), (["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -TERM $$"], 143),
    (["no-such-program"], 127), (["/dev/null"], 126),
])
def test_exit_status(shell, command, status):
    assert shell.run("rocemu", "run", "--", *command).returncode == status
    assert processes_of(shell) == []


def test_streams_arguments_and_descriptors_are_the_commands_own(shell):
    script = 'cat; printf "[%s]" "$@"; ls /proc/$$/fd; echo oops >&2'
    result = shell.run("rocemu", "run", "--", "sh", "-c", script, "sh", "--mtu", "", "--", input="in")
    assert (result.stdout, result.stderr) == ("in[--mtu][][--]0\n1\n2\n", "oops\n")


def test_signal_settings_are_the_commands_own(shell):
    show = ["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"]
    assert shell.output("nohup", "rocemu", "run", "--", *show) == shell.output("nohup", *show)


def test_it_works_with_closed_standard_streams(shell):
    shell.output("sh", "-c", "rocemu run -- sh -c 'ibv_devices >list' <&- >&- 2>&-")
    assert "rocemu1" in (shell.folder / "list").read_text()


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_command_while_its_devices_still_work(shell, name):
    process = start_script(shell, f"trap 'ibv_devices; exit 7' {name}; echo ready; sleep 600 & wait")
    process.send_signal(getattr(signal, f"SIG{name}"))
    assert "rocemu0" in communicate(process)[0]
    assert process.returncode == 7
    assert processes_of(shell) == []


def press_ctrl_c(shell, script):
    keyboard, terminal = pty.openpty()
    process = start_script(shell, script, stdin=terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.write(keyboard, b"\x03")
    output, errors = communicate(process)
    os.close(keyboard)
    os.close(terminal)
    return process.returncode, output, errors


@pytest.mark.parametrize("trap, expected", [("", -signal.SIGINT), ("trap 'ibv_devinfo; exit 5' INT;", 5)])
def test_ctrl_c_reaches_the_command_and_not_the_daemon(shell, trap, expected):
    status, output, errors = press_ctrl_c(shell, f"{trap} echo ready; sleep 600 & wait")
    assert (status, output.count("hca_id:\trocemu0"), errors) == (expected, 1 if trap else 0, "")


def test_ctrl_c_reaches_a_command_with_a_group_of_its_own(shell):
    status, _, _ = press_ctrl_c(shell, "exec timeout 600 sh -c 'echo ready; exec sleep 600'")
    assert status == -signal.SIGINT


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_capture_pipe_with_no_reader_does_not_block_signals(shell, number):
    shell.output("mkfifo", "pipe")
    process = shell.start(["rocemu", "run", "--capture", "pipe", "--", "true"])
    wait_for("the daemon to start", lambda: len(processes_of(shell)) == 3)
    process.send_signal(number)
    wait_for("every process to end", lambda: processes_of(shell) == [])
    assert process.wait() in (128 + number, -number)


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_nothing_is_left_when_it_is_killed(shell, kill):
    scratch = {"TMPDIR": shell.folder, "XDG_RUNTIME_DIR": shell.folder}
    process = start_script(shell, "setsid ibv_asyncwatch >/dev/null & sleep 600 & echo ready; wait", env=scratch)
    wait_for("all six processes to show", lambda: len(processes_of(shell)) == 6)
    kill(process.pid, signal.SIGKILL)
    wait_for("every process to end", lambda: processes_of(shell) == [])
    assert list(shell.folder.iterdir()) == []


def test_a_daemon_that_waits_for_a_pipes_reader_does_not_outlive_it(shell):
    shell.output("mkfifo", "pipe")
    process = shell.start(["rocemu", "run", "--capture", "pipe", "--", "true"])
    wait_for("the daemon to start", lambda: len({os.getsid(pid) for pid in processes_of(shell)}) == 2)
    os.killpg(process.pid, signal.SIGKILL)
    wait_for("every process to end", lambda: processes_of(shell) == [])


def test_too_few_descriptors_are_named(shell):
    for limit in [*range(6, 18), 21, 24, 30, 39]:
        result = shell.run("prlimit", f"--nofile={limit}", "rocemu", "run", "--", "ibv_devinfo")
        assert result.returncode == 0 or "`ulimit -n`" in result.stderr, (limit, result.stderr)
    assert result.returncode == 0


@needs_root
def test_it_runs_with_few_threads_or_names_the_limit(shell):
    # The limit counts all of a user's threads, so this needs a user that has none.
    as_new_user = ["setpriv", f"--reuid={2_000_000 + os.getpid()}"]
    command = ["rocemu", "run", "--", "ibv_devinfo"]
    results = [shell.run(*as_new_user, "prlimit", f"--nproc={limit}", *command, as_ordinary_user=False)
               for limit in range(1, 8)]
    assert all(result.returncode == 0 or "`ulimit -u`" in result.stderr for result in results), results
    assert results[-1].returncode == 0


def run_after_mounts(shell, mounts, *command):
    if shell.run("unshare", "--mount", "true", as_ordinary_user=False).returncode != 0:
        pytest.skip("this user may make no mount namespace")
    return shell.run("unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "sh", *command, as_ordinary_user=False)


@pytest.mark.parametrize("missing", ["/proc", "/sys"])
def test_a_missing_file_system_is_named(shell, missing):
    result = run_after_mounts(shell, f"mount -t tmpfs none {missing}", "rocemu", "run", "--", "true")
    assert result.returncode == 125 and f"{missing} is not mounted" in result.stderr


@pytest.mark.parametrize("option", ["size=16k", "nr_inodes=20", "ro"])
def test_sysfs_moves_on_from_a_temporary_folder_that_cannot_hold_it(shell, option):
    result = run_after_mounts(shell, f"mkdir small; mount -t tmpfs -o {option} none small; export TMPDIR=$PWD/small",
                              "rocemu", "run", "--", "cat", "/sys/class/infiniband/rocemu1/node_desc")
    assert (result.stdout, result.stderr) == ("rocemu1\n", "")


def test_the_command_outlives_its_daemon_and_is_told(shell):
    process = start_script(shell, "echo ready; rocemu status --json; exec stdbuf -oL ibv_asyncwatch")
    report = "".join(iter(process.stdout.readline, "}\n")) + "}"
    assert "async event FD" in process.stdout.readline()
    os.kill(json.loads(report)["pid"], signal.SIGKILL)
    assert "IBV_EVENT_DEVICE_FATAL" in process.stdout.readline()
    assert "the daemon died" in process.stderr.readline()


def test_runs_go_side_by_side_and_inside_each_other(shell):
    runs = [shell.start(["rocemu", "run", "--devices", count, "--", "ibv_devices"]) for count in range(1, 9)]
    assert [communicate(run)[0].count("rocemu") for run in runs] == list(range(1, 9))
    nested = shell.output("rocemu", "run", "--", "rocemu", "run", "--devices", 5, "--", "ibv_devices")
    assert nested.count("rocemu") == 5


def test_the_command_from_the_readme(shell):
    port = free_port()
    listening = f"grep -qi ':{port:04X} 0*:0000 0A' /proc/net/tcp*"
    script = (f"ib_write_bw -p {port} -d rocemu0 & until {listening}; do sleep 0.01; done; "
              f"ib_write_bw -p {port} -d rocemu1 127.0.0.1; wait")
    assert shell.output("rocemu", "run", "--", "sh", "-c", script).count("BW average") == 2


def test_it_works_from_a_folder_with_a_space_in_its_name(shell):
    shutil.copytree(shell.installation, shell.folder / "my tools", symlinks=True)
    assert "rocemu1" in shell.output(shell.folder / "my tools/bin/rocemu", "run", "--", "ibv_devices")


@pytest.mark.parametrize("tool", [
    ["valgrind", "-q", "--error-exitcode=9"],
    ["gdb", "-q", "-batch", "-return-child-result", "-ex", "run", "--args"],
], ids=["valgrind", "gdb"])
def test_debugging_tools_work_on_the_command(daemon, tool):
    command = ["ibv_rc_pingpong", "-g", 0, "-c", "-e", "-n", 20]
    for output in daemon.pair(command, [*tool, *command]):
        assert "20 iters in" in output
