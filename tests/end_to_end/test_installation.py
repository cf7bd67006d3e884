"""What `meson install` gives, beside the programs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def commands(shell):
    return re.findall(r"^  (\w+)  ", shell.output("rocemu", "--help"), re.MULTILINE)


def test_the_program_and_the_package_have_one_version(shell):
    version = re.match(r"rocemu \((.+)\)", (ROOT / "debian/changelog").read_text())[1]
    assert shell.output("rocemu", "--version") == f"rocemu {version}\n"


def test_pkg_config_gives_what_a_program_needs(daemon):
    shell = daemon.shell
    description = next(shell.installation.glob("**/rocemu.pc"))
    flags = shell.output("pkg-config", f"--define-variable=prefix={shell.installation}", "--cflags", "--libs",
                         description).split()
    source = "#include <rocemu/dv.h>\nint main() { int count = 0; ibv_get_device_list(&count); return count; }"
    shell.output("cc", "-x", "c", "-", "-o", "count", *flags, input=source)
    environment = {"ROCEMU_SOCKET": daemon.socket, "LD_LIBRARY_PATH": description.parents[1]}
    assert shell.run("./count", env=environment).returncode == 2


def test_the_manual_page_has_each_command_with_an_example(shell, commands):
    result = shell.run("man", "--warnings", "-l", shell.installation / "share/man/man1/rocemu.1",
                       env={"MANWIDTH": "120"})
    assert result.stderr == "" and len(commands) >= 14
    assert re.findall(r"Example: rocemu (\w+)", result.stdout) == commands


def test_completion(shell, commands):
    def complete(*words):
        script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rocemu "$1" "${!#}"; echo "${COMPREPLY[@]}"'
        return shell.output("bash", "-c", script, shell.installation / "share/bash-completion/completions/rocemu",
                            "rocemu", *words).split()

    assert complete("") == ["--help", "--version", *commands]
    assert complete("run", "--ma") == ["--map-private"] and complete("why", "--h") == ["--help"]
    assert complete("counters", "--non") == ["--nonzero"]
    assert complete("fault", "k") == ["kill-qp"]
    assert complete("run", "--", "ls", "--ma") == complete("inspect", "") == []


def test_the_example_config_starts_a_daemon(start_daemon, shell):
    example = shell.installation / "share/rocemu/rocemu.conf"
    daemon = start_daemon("--config", example, "--group", shell.output("id", "-g").strip())
    assert len(daemon.report("status")["devices"]) == 2
    assert "listening at" in daemon.stop()
