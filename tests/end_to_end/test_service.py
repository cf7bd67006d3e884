"""The daemon as a service: its config file, its log, and who may use its socket."""

import grp
import json
import os
import socket
import stat
import subprocess

import pytest
from conftest import NOBODY, Daemon
from program_pairs import finish, wait_for

CLEAN = "# Three small devices.\ndevices = 3\nmtu = 1024\n\ncapture = all frames.pcap\n"
NEEDS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be several users, or make namespaces")


def run_with(shell, config, *options):
    (shell.folder / "rocemu.conf").write_bytes(config if isinstance(config, bytes) else config.encode())
    return shell.run("rocemu", "run", "--config", "rocemu.conf", *options, "--", "rocemu", "status", "--json")


def mtus(result):
    assert (result.returncode, result.stderr) == (0, "")
    return [device["mtu"] for device in json.loads(result.stdout)["devices"]]


@pytest.mark.parametrize("config", [
    CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("\n", "\r"), CLEAN.rstrip(), CLEAN.encode("utf-8-sig"),
    CLEAN.replace("\n", "\r\n").encode("utf-16"), ("\ufeff" + CLEAN).encode("utf-16-be"),
    CLEAN.replace(" = ", "\t=  ").replace("\n", " \t\n  "), CLEAN.replace(" = ", "="),
    CLEAN.replace(" = ", "\xa0=\xa0"),
    CLEAN.replace("1024", "1024  # bytes").replace("all frames.pcap", '"all frames.pcap" # quoted'),
    ("# caf\xe9\n" + CLEAN).encode("latin-1"), ("# \U0001f600 \ud83d\n" + CLEAN).encode("utf-16", "surrogatepass"),
    CLEAN.encode("utf-16") + b"\n",
], ids=["clean", "crlf", "cr", "no-last-newline", "utf-8-bom", "utf-16", "utf-16-be",
        "spaces", "tight", "nbsp", "comments", "latin-1", "utf-16-half-a-pair", "utf-16-odd-byte"])
def test_a_config_file_reads_the_same_however_it_was_saved(shell, config):
    assert mtus(run_with(shell, config)) == [1024] * 3
    assert (shell.folder / "all frames.pcap").exists()


def test_the_command_line_wins_over_the_file(shell):
    assert mtus(run_with(shell, CLEAN, "--mtu", 512)) == [512] * 3


@pytest.mark.parametrize("config, complaint", [
    ("mtu 1024", "rocemu.conf:1: 'mtu 1024' is not of the form NAME = VALUE"),
    ("\r\n\r\nmut = 1024", "rocemu.conf:3: there is no setting 'mut': use one of socket, devices, device, nodes"),
    ("# c\nmtu = 1500", "rocemu.conf:2: mtu must be 256, 512, 1024, 2048 or 4096, not '1500'"),
    ("mtu = 256\nmtu = 512", "rocemu.conf:2: mtu is given twice"),
    ("capture =", "rocemu.conf:1: capture is empty"),
    ('capture = "a', "rocemu.conf:1: quotes must enclose the whole value"),
    ("vdev = net_null0", "rocemu.conf:1: vdev needs an address"),
    (b"\x7fELF\0", "rocemu.conf is not text"),
])
def test_a_bad_line_is_named(shell, config, complaint):
    result = run_with(shell, config)
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
    assert complaint in result.stderr


@pytest.mark.parametrize("options, complaint", [
    ("--config absent.conf", "cannot read the config file absent.conf: No such file"),
    ("--config .", "cannot read the config file .: Is a directory"),
    ("--devices 2 --vdev net_null0", "--vdev cannot go with --devices"),
    ("--ip 192.0.2.1/24", "--ip needs --iface, --pci, --vdev or --sim-port"),
    ("--vdev net_null0 --ip 192.0.2.1", "--ip must be a host's address with its prefix"),
    ("--vdev net_null0 --ip 192.0.2.1/33", "--ip must be"),
    ("--vdev net_null0 --ip 239.1.1.1/8", "--ip must be"),
    ("--vdev net_null0 --ip 192.0.2.1/24 --gateway 192.0.3.1", "--gateway 192.0.3.1 is in the subnet of no --ip"),
    ("--vdev net_null0 --ip 192.0.2.1/24 --vlan 4095", "--vlan must be from 1 to 4094"),
    ("--iface absent0 --vlan 5", "--vlan needs --ip"),
    ("--iface absent0 --driver pcap", "--driver must be af_packet or af_xdp"),
    ("--pci eth0 --ip 192.0.2.1/24", "--pci must be an address such as 0000:03:00.0"),
    ("--pci fffe:ff:1f.7 --ip 192.0.2.1/24", "there is no PCI device fffe:ff:1f.7"),
    ("--eal=--no-such-argument", "cannot start DPDK with that --eal"),
    ("--group no-such-group", "--group must be a group's name or number"),
    ("--group root", "start the daemon as a member of it"),
    ("--log-level loud", "--log-level must be error, warn, info or debug"),
])
def test_bad_options_get_one_line_and_leave_no_socket(shell, options, complaint):
    result = shell.run("rocemu", "daemon", "--socket", "rdma.sock", *options.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert complaint in result.stderr
    assert list(shell.folder.iterdir()) == []


def test_the_log_has_levels_and_further_arguments_reach_dpdk(start_daemon):
    assert start_daemon().stop() == ""
    assert start_daemon("--log-level", "info").stop().splitlines()[-1] == "rocemu: stopped"
    debugging = ["--log-level", "debug"]
    assert "DPDK: EAL: Detected lcore 0" not in start_daemon(*debugging).stop()
    assert "DPDK: EAL: Detected lcore 0" in start_daemon(*debugging, "--eal", "-n 2 --log-level=lib.eal:debug").stop()


def test_the_journal_gets_each_lines_priority(shell):
    ours, journal = socket.socketpair()
    with ours, journal:
        identity = os.fstat(journal.fileno())
        environment = {"JOURNAL_STREAM": f"{identity.st_dev}:{identity.st_ino}"}
        shell.run("rocemu", "status", "--socket", "absent", env=environment, stderr=journal)
        assert ours.recv(100).startswith(b"<3>rocemu: no daemon listens")
        assert shell.run("rocemu", "status", "--socket", "absent", env=environment).stderr.startswith("rocemu: ")


@NEEDS_ROOT
def test_the_socket_is_private_unless_a_group_is_given(shell):
    private = Daemon(shell, as_ordinary_user=False)
    assert "Permission denied" in finish(private.start(["ibv_devices"])).output
    private.stop()

    shared = Daemon(shell, "--group", grp.getgrgid(NOBODY).gr_name, as_ordinary_user=False)
    assert (stat.S_IMODE(shared.socket.stat().st_mode), shared.socket.stat().st_gid) == (0o660, NOBODY)
    command = ["ibv_rc_pingpong", "-g", 0, "-c", "-s", 50000, "-n", 50]
    assert all("50 iters in" in output and "invalid" not in output for output in shared.pair(command, command))
    shared.stop()


@NEEDS_ROOT
def test_a_container_needs_only_the_socket(daemon):
    """Another user, with its own users, mounts, processes and network, and the socket at another path."""
    container = ("setpriv --reuid=12345 --regid=12345 --clear-groups "
                 "unshare --user --map-root-user --net --pid --fork --mount-proc").split()
    if subprocess.run([*container, "true"]).returncode != 0:
        pytest.skip("an ordinary user cannot make namespaces here")
    daemon.socket.chmod(0o666)
    (daemon.shell.folder / "inside.sock").touch()
    script = (f"mount --bind {daemon.socket} inside.sock && exec rocemu run --socket inside.sock -- "
              "rocemu-traffic --count 50 --size 0-200K --mix write,read,send --bind 127.77.0.2 127.77.0.1")
    server = daemon.start(["rocemu-traffic"])
    wait_for("the server to listen", lambda: daemon.report("status")["listeners"])
    daemon.shell.output(*container, "sh", "-c", script, as_ordinary_user=False)
    assert finish(server).status == 0
    assert daemon.count("rcvd_bytes") > 1_000_000
