"""--device gives devices the names and addresses that scripts expect, and `on` shows a process only some."""

import json
import re

import pytest

from client_support import await_listener
from program_pairs import finish, wait_for

TWO = ["--device=name=mlx5_0,ip=192.168.7.1,ip=2001:db8::1,gid-index=3,speed=100Gb/s,pci=0000:3b:00.1,numa=0",
       "--device=name=mlx5_1,ip=192.168.7.2/24,ip=2001:db8::2,gid-index=3,speed=400"]
AWKWARD = """a"b\\c'$(d);é"""


def on(name, *command):
    return ["rocemu", "on", name, "--", *command]


def counters_of(daemon):
    return {device["name"]: device["counters"] for device in daemon.report("counters")["devices"]}


def test_perftest_takes_the_name_and_the_gid_index_of_an_mlx5(start_daemon):
    daemon = start_daemon(*TWO)
    _, output = daemon.pair(*(["ib_write_bw", "-d", name, "-x", 3, "-n", 100] for name in ("mlx5_0", "mlx5_1")))
    assert "GID: 00:00:00:00:00:00:00:00:00:00:255:255:192:168:07:01" in output
    assert counters_of(daemon)["mlx5_0"]["rx_write_requests"] == 100


@pytest.mark.parametrize("index", [0, 2])
def test_the_other_gids_carry_traffic_too(start_daemon, index):
    daemon = start_daemon(*TWO)
    daemon.pair(*(["ibv_rc_pingpong", "-d", name, "-g", index, "-n", 5] for name in ("mlx5_0", "mlx5_1")))
    assert counters_of(daemon)["mlx5_1"]["completed_recvs"] == 5


@pytest.mark.parametrize("server", ["192.168.7.1", "2001:db8::1"])
def test_an_unbound_id_starts_from_the_device_in_sight(start_daemon, server):
    daemon = start_daemon(*TWO)
    serving = daemon.start(on("mlx5_0", "rping", "-s", "-a", server, "-C", 3, "-V"))
    await_listener(daemon)
    asked = finish(daemon.start(on("mlx5_1", "rping", "-c", "-a", server, "-C", 3, "-V")))
    assert (asked.status, finish(serving).status) == (0, 0), asked.output
    counted = counters_of(daemon)
    assert (counted["mlx5_1"]["cm_tx_req"], counted["mlx5_1"]["rx_read_requests"], counted["mlx5_0"]["cm_rx_req"]) == (
        1, 3, 1)


def test_verbs_and_sysfs_report_what_was_asked_for(shell):
    script = """ibv_devinfo -v -d mlx5_0; cd /sys/class/infiniband
                cat mlx5_0/ports/1/rate mlx5_1/ports/1/rate mlx5_0/device/numa_node; realpath mlx5_0/device"""
    output = shell.output("rocemu", "run", *TWO, "--", "sh", "-c", script)
    verbs = dict(re.findall(r"^\s*(\w+):\s+(.+)$", output, re.MULTILINE))
    assert (verbs["vendor_id"], verbs["active_width"], verbs["active_speed"]) == ("0x2007f", "4X (2)", "25.0 Gbps (32)")
    assert re.findall(r"GID\[\s*(\d+)\]:\s+(\S+),", output) == [
        ("0", "fe80::7fff:fe4d:1"), ("1", "fe80::7fff:fe4d:1"), ("2", "2001:db8::1"), ("3", "::ffff:192.168.7.1")]
    assert output.splitlines()[-4:] == [
        "100 Gb/sec (4X EDR)", "400 Gb/sec (4X NDR)", "0", "/sys/devices/pci0000:3b/0000:3b:00.1"]


def test_the_extensions_recognise_a_renamed_device(shell):
    source = """#include <rocemu/dv.h>
                int main() {
                  struct ibv_device other = {.name = "mlx5_0", .dev_name = "uverbs0"};
                  return !rocemudv_is_supported(*ibv_get_device_list(0)) || rocemudv_is_supported(&other);
                }"""
    shell.output("gcc", "-x", "c", "-", f"-I{shell.installation}/include", "-o", "asks", "-libverbs", input=source)
    shell.output("rocemu", "run", *TWO, "--", "./asks")


@pytest.mark.parametrize("name, seen", [("b", ["b"]), ("left", ["a", "b"]), ("right", ["c"]), ("right/c", ["c"])])
def test_a_process_sees_only_its_devices(shell, name, seen):
    devices = ["--device=name=a,node=left", "--device=name=b,node=left", "--device=name=c,node=right"]
    for lister in ["ibv_devices | awk 'NR > 2 { print $1 }'", "ls /sys/class/infiniband",
                   "ls /dev/infiniband | sed -n s/uverbs-//p", "rdma dev | cut -d: -f2",
                   "fi_info -p verbs -t FI_EP_MSG | awk '/domain/ { print $2 }' | grep -v xrc | sort -u"]:
        assert shell.output("rocemu", "run", *devices, "--", *on(name, "sh", "-c", lister)).split() == seen, lister


def test_each_host_has_its_own_ports(start_daemon):
    daemon = start_daemon("--devices", 3)
    servers = [daemon.start(on(name, "rping", "-s", "-a", "0.0.0.0", "-C", 1)) for name in ("rocemu0", "rocemu1")]
    wait_for("both to listen", lambda: len(daemon.report("status")["listeners"]) == 2)
    assert "Cannot assign" in finish(daemon.start(["rping", "-s", "-a", "0.0.0.0"])).output
    assert "Cannot assign" in finish(daemon.start(on("rocemu2", "rping", "-s", "-a", "127.77.0.1", "-p", 1))).output
    assert "REJECTED" in finish(daemon.start(on("rocemu0", "rping", "-c", "-a", "127.77.0.3"))).output
    for address, server in zip(("127.77.0.1", "127.77.0.2"), servers):
        assert server.poll() is None
        assert finish(daemon.start(on("rocemu2", "rping", "-c", "-a", address, "-C", 1))).status == 0
        assert finish(server).status == 0


def test_on_works_outside_a_run_and_gives_the_commands_status(daemon):
    command = ["rocemu", "on", "--socket", daemon.socket, "rocemu1", "--", "sh", "-c"]
    result = daemon.shell.run(*command, "ls /sys/class/infiniband; exit 7")
    assert (result.stdout, result.returncode) == ("rocemu1\n", 7)


def test_a_nested_run_starts_with_all_its_own_devices(shell):
    inner = ["rocemu", "run", "--", "ls", "/sys/class/infiniband"]
    assert shell.output("rocemu", "run", *TWO, "--", *on("mlx5_1", *inner)).split() == ["rocemu0", "rocemu1"]


def test_reports_and_faults_take_the_names_of_devices_and_nodes(start_daemon):
    daemon = start_daemon("--device=name=mlx5_0,node=a", "--device=name=mlx5_0,node=b", "--fault=drop,device=b")
    assert [(each["name"], each["node"]) for each in daemon.report("status")["devices"]] == [
        ("a/mlx5_0", "a"), ("b/mlx5_0", "b")]
    serving, asking = (on(node, "ib_write_bw", "-d", "mlx5_0", "-u", 1) for node in "ab")
    with pytest.raises(AssertionError):
        daemon.pair(serving, asking)
    assert [(each["device"], each["cause"]) for each in daemon.report("why b")["incidents"]][0] == ("b/mlx5_0", "loss")
    assert finish(daemon.start(on("a", "rocemu", "link", "down", "mlx5_0"))).status == 0
    assert [each["state"] for each in daemon.report("status")["devices"]] == ["DOWN", "ACTIVE"]


def test_a_name_stays_text(start_daemon):
    daemon = start_daemon(f"--device=name={AWKWARD}", "--device=name=" + "n" * 63)
    assert daemon.report("status")["devices"][0]["name"] == AWKWARD
    assert """device="a\\"b\\\\c'$(d);é",port="1"}""" in daemon.command("counters", "--prometheus", AWKWARD)
    script = "cat /sys/class/infiniband/*/node_desc; test -c /dev/infiniband/uverbs-* && rdma -j dev"
    for name in (AWKWARD, "n" * 63):
        launched = finish(daemon.start(["rocemu-ssh", "-x", "-o", "BatchMode=yes", f"me@{name}", script])).output
        described, listed = launched.split("\n", 1)
        assert described == json.loads(listed)[0]["ifname"] == name


def test_a_config_file_takes_devices(shell):
    (shell.folder / "two.conf").write_text("device = name=x, ip=10.0.0.1\ndevice = name=y\ndevices = 3\n")
    assert shell.output("rocemu", "run", "--config", "two.conf", "--", "ls", "/sys/class/infiniband").split() == [
        "rocemu2", "x", "y"]


@pytest.mark.parametrize("options, word", [
    ("--device name=a --device name=a", "'a'"),
    ("--device name=rocemu1 --devices 2", "'rocemu1'"),
    ("--device name=a,node=b --device name=b", "'b'"),
    ("--device ip=10.0.0.1 --device ip=10.0.0.1/8", "10.0.0.1"),
    ("--device ip=127.77.0.2 --devices 2", "127.77.0.2"),
    ("--device pci=3b:00.0 --device pci=0000:3B:00.0", "0000:3b:00.0"),
    ("--device name=a,name=b", "'name'"),
    ("--device name=a/b", "a/b"),
    ("--device name=..", ".."),
    ("--device name=rxe%d", "rxe%d"),
    ("--device name=", "name="),
    ("--device name=" + "n" * 64, "63"),
    ("--device colour=red", "'colour'"),
    ("--device mlx5_0", "'mlx5_0'"),
    ("--device ip=224.0.0.1", "224.0.0.1"),
    ("--device ip=10.0.0.1/33", "10.0.0.1/33"),
    ("--device gid-index=16", "gid-index=16"),
    ("--device speed=33", "speed=33"),
    ("--device pci=3b", "pci=3b"),
    ("--device pci=0:3b:20.0", "0:3b:20.0"),
    ("--device numa=x", "numa=x"),
    ("--device name=a --device name=b --devices 1", "2 devices"),
    ("--iface absent0 --device ip=10.0.0.1", "ip=10.0.0.1"),
    ("--nodes 2 --device node=node2", "'node2'"),
    ("--nodes 1 --device name=a --device name=b", "no node left"),
    ("--nodes 2 --device ip=10.77.0.254", "10.77.0.254"),
    ("--nodes 2 --device name=head", "'head'"),
    ("--nodes 2 --device ip=127.77.0.1", "127.77.0.1"),
    ("--device ip=10.0.0.1/0", "10.0.0.1/0"),
    ("--device ip=255.255.255.255", "255.255.255.255"),
    ("-- rocemu on head", "'head'"),
    ("--nodes 0", "'0'"),
    ("--nodes 2 --devices 2", "--devices"),
    ("-- rocemu on node9", "'node9'"),
])
def test_a_mistake_gets_one_message_with_the_word_at_fault(shell, options, word):
    result = shell.run("rocemu", "run", *options.split(), "--", "true")
    assert result.returncode == 125 and len(result.stderr.splitlines()) == 1 and word in result.stderr, result.stderr
