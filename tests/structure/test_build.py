"""A build on another system says what it lacks, and does without what is optional."""

import json
import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def configure(folder, *options, **environment):
    return subprocess.run(["meson", "setup", folder / "build", ROOT, *options], text=True, capture_output=True,
                          env={**os.environ, "CMAKE": "false", **environment})


def test_all_missing_libraries_are_named_at_once_with_their_packages(tmp_path):
    run = configure(tmp_path, PKG_CONFIG_LIBDIR=str(tmp_path))
    ubuntu, fedora = (next(line for line in run.stdout.splitlines() if name in line) for name in ("Ubuntu:", "Fedora:"))
    assert run.returncode != 0
    assert {"libdpdk-dev", "libisal-dev", "libnl-route-3-dev"} <= set(ubuntu.split())
    assert {"dpdk-devel", "isa-l-devel", "libnl3-devel"} <= set(fedora.split())
    assert all(package in (ROOT / "tools/dev").read_text() for package in ubuntu.partition("install ")[2].split())


def test_missing_programs_are_named_on_a_system_without_dpkg(tmp_path):
    for program in ("bash", "dirname", "readlink"):
        (tmp_path / program).symlink_to(shutil.which(program))
    run = subprocess.run([ROOT / "tools/dev", "demo"], env={"PATH": str(tmp_path)}, text=True, capture_output=True)
    assert run.returncode == 2
    assert "apt-get install g++ meson ninja-build pkg-config" in run.stderr and "dnf install gcc-c++" in run.stderr


def test_a_users_build_needs_no_af_xdp_and_stops_at_no_warning(tmp_path):
    assert configure(tmp_path, "-Daf_xdp=disabled").returncode == 0
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    assert not any("xdp_link.cpp" in each["file"] or "-Werror" in each["command"].split() for each in commands)
    assert "-lbpf" not in (tmp_path / "build/build.ninja").read_text().replace("libbpf.so", "-lbpf")
