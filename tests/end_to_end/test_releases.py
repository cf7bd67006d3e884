"""What users have written against a release, and stored with it, still works. The samples are in tests/releases."""

import json
import shutil
import sys

import pytest
from conftest import ROOT
from program_pairs import communicate, wait_for

RELEASES = ROOT / "tests/releases"


@pytest.fixture(params=sorted(path.parent.name for path in RELEASES.glob("*/interface.txt")))
def release(request, shell):
    return shutil.copytree(RELEASES / request.param, shell.folder / "release")


def is_within(old, new):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return isinstance(new, list) and len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_every_command_option_counter_and_json_field_is_still_there(shell, release):
    shutil.copy(RELEASES / "interface.py", shell.folder)
    shutil.copytree(ROOT / "tests/captures", shell.folder / "captures")
    facts = shell.output(sys.executable, "interface.py", "captures", "--all").splitlines()
    released = (release / "interface.txt").read_text().splitlines()
    assert len(released) > 500
    assert sorted(set(released) - set(facts)) == []


def test_its_config_file_means_the_same(shell, release):
    def report(*words):
        return json.loads(shell.output("rocemu", *words, "--socket", "released.sock", "--json"))

    daemon = shell.start(["rocemu", "daemon", "--config", release / "rocemu.conf"])
    wait_for("the socket", lambda: (shell.folder / "released.sock").exists() or daemon.poll() is not None)
    assert daemon.poll() is None, communicate(daemon)[1]
    expected = json.loads((release / "config.json").read_text())
    assert is_within(expected["devices"], report("status")["devices"])
    assert is_within(expected["faults"], report("fault", "list"))
    limits = shell.output("rocemu", "run", "--socket", "released.sock", "--", "ibv_devinfo", "-v", "-d", "rocemu2")
    assert {"max_qp: 64", "max_cqe: 4096"} <= {" ".join(line.split()) for line in limits.splitlines()}
    assert (shell.folder / "released capture.pcap").exists()


def test_its_capture_opens_whole(shell, release):
    expected = json.loads((release / "capture.json").read_text())
    assert is_within(expected, json.loads(shell.output("rocemu", "inspect", "--json", release / "capture.pcap")))
    assert shell.run("rocemu", "replay", release / "capture.pcap").returncode == 0


@pytest.mark.parametrize("header", ["its own", "today's"])
def test_its_program_with_the_extensions_runs(shell, release, header):
    include = release if header == "its own" else shell.installation / "include"
    shell.output("cc", "-Wall", "-Werror", "-I", include, release / "dv_user.c", "-o", "dv_user", "-libverbs")
    assert shell.output("rocemu", "run", "--", "./dv_user") == (release / "dv_user.txt").read_text()
