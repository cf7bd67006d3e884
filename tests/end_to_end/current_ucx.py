"""The UCX that `tools/dev current-ucx` has installed, which is far newer than Debian's."""

import os
from pathlib import Path

import pytest

from program_pairs import run_pair


@pytest.fixture(scope="module")
def programs():
    return Path(os.environ["ROCEMU_UCX_PREFIX"]) / "bin"


def test_it_finds_the_devices_and_their_pci_addresses_with_no_error(shell, programs):
    result = shell.run("rocemu", "run", "--device=name=mlx5_0,pci=3b:00.0", "--", programs / "ucx_info", "-d", "-T",
                       env={"UCX_LOG_LEVEL": "debug"})
    assert [line for line in result.stdout.splitlines() if " ERROR " in line or " WARN " in line] == []
    assert "Transport: rc_verbs" in result.stdout
    assert "sysfs path is '/sys/devices/pci0000:3b/0000:3b:00.0'" in result.stdout


def test_it_moves_data_with_no_error(daemon, programs):
    command = [programs / "ucx_perftest", "-t", "tag_bw", "-s", 65536, "-n", 100, "-w", 1]
    server, client = (["rocemu", "on", name, "--", *command] for name in ("rocemu0", "rocemu1"))
    for outcome in run_pair(server, client, lambda each: daemon.start(each, env={"UCX_TLS": "rc_verbs,ud_verbs"})):
        assert outcome.status == 0 and "ERROR" not in outcome.output and "netlink" not in outcome.output, outcome.output
    assert daemon.count("sent_bytes") > 100 * 65536
