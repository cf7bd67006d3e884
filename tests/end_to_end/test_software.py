"""Large programs from Debian, unmodified: QEMU's live migration, an iSER target, and Prometheus's node_exporter."""

import json
import random
import re
import shutil
import subprocess
import urllib.request

import pytest

from client_support import await_listener
from conftest import BUILD
from program_pairs import finish, free_port, is_listening, wait_for

DEVICES = ["--device=name=mlx5_0,ip=192.168.7.1,gid-index=3,speed=100", "--device=name=mlx5_1,ip=192.168.7.2"]


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(*DEVICES)


def unpacked(shell, path):
    """`tools/dev` unpacks these programs, since installing their packages would start them as services."""
    return shutil.copy(BUILD / "unpacked" / path, shell.folder)


class Qemu:
    def __init__(self, daemon, device, *options):
        self.process = daemon.shell.start(
            ["rocemu", "on", "--socket", daemon.socket, device, "--", "qemu-system-x86_64", "-accel", "tcg", "-S",
             "-m", "64", "-nodefaults", "-display", "none", "-qmp", "stdio", *options], stdin=subprocess.PIPE)
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("{") and not {"QMP", "event"} & (reply := json.loads(line)).keys():
                assert "return" in reply, reply
                return reply["return"]
        raise AssertionError(self.process.stderr.read())

    def has_migrated(self):
        status = self.ask("query-migrate").get("status")
        assert status != "failed"
        return status == "completed"


def test_qemu_migrates_a_machine(daemon):
    start, memory = 16 << 20, random.Random(1).randbytes(16 << 20)
    (daemon.shell.folder / "before").write_bytes(memory)
    target = Qemu(daemon, "mlx5_0", "-incoming", "rdma:192.168.7.1:4444")
    source = Qemu(daemon, "mlx5_1", "-device", f"loader,file=before,addr={start},force-raw=on")
    await_listener(daemon)
    source.ask("migrate", uri="rdma:192.168.7.1:4444")
    wait_for("the migration", lambda: source.has_migrated() and target.has_migrated())
    target.ask("pmemsave", val=start, size=len(memory), filename="after")
    assert (daemon.shell.folder / "after").read_bytes() == memory
    assert daemon.report("counters mlx5_1")["devices"][0]["counters"]["sent_bytes"] > len(memory)


def test_an_iser_target_passes_scsi_tests(daemon):
    shell = daemon.shell
    target, initiator = "iqn.2026-12.test:target", "iqn.2026-12.test:initiator"
    environment = {"TGT_IPC_SOCKET": shell.folder / "tgt"}
    shell.output("truncate", "-s", "64M", "disk")
    daemon.start(["rocemu", "on", "mlx5_0", "--", unpacked(shell, "usr/sbin/tgtd"), "-f", "--iscsi",
                  f"portal=127.0.0.1:{free_port()}"], env=environment)
    administer = [unpacked(shell, "usr/sbin/tgtadm"), "--lld", "iser", "--tid", "1"]
    wait_for("the target", lambda: shell.run(*administer, *f"--op new --mode target -T {target}".split(),
                                             env=environment).returncode == 0)
    for words in [f"new --mode logicalunit --lun 1 -b {shell.folder}/disk --bstype rdwr", "bind --mode target -I ALL",
                  f"bind --mode target -Q {initiator}"]:
        shell.output(*administer, "--op", *words.split(), env=environment)
    outcome = finish(daemon.start(
        ["rocemu", "on", "mlx5_1", "--", "iscsi-test-cu", "-d", "-s", "-i", initiator, "-t",
         "SCSI.Write16,SCSI.Read16,SCSI.CompareAndWrite", f"iser://192.168.7.1:3260/{target}/1"]))
    passed, failed = map(int, re.search(r"tests +\d+ +\d+ +(\d+) +(\d+)", outcome.output).groups())
    assert passed >= 15 and failed == 0, outcome.output
    counters = daemon.report("counters mlx5_1")["devices"][0]["counters"]
    assert counters["rx_write_requests"] > 0 and counters["rx_read_requests"] > 0


def test_node_exporter_reads_the_devices_and_their_counters_as_they_change(daemon):
    port = free_port()
    daemon.start(["sh", "-c", '"$0" --path.sysfs="$(rocemu sysfs)" "$@"',
                  unpacked(daemon.shell, "usr/bin/prometheus-node-exporter"), "--collector.disable-defaults",
                  "--collector.infiniband", f"--web.listen-address=127.0.0.1:{port}"])
    wait_for("the exporter", lambda: is_listening(port))

    def metrics():
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"http://127.0.0.1:{port}/metrics") as page:
            return dict(line.rsplit(" ", 1) for line in page.read().decode().splitlines() if line.startswith("node_"))

    assert metrics()['node_scrape_collector_success{collector="infiniband"}'] == "1"
    assert float(metrics()['node_infiniband_rate_bytes_per_second{device="mlx5_0",port="1"}']) == 100e9 / 8
    daemon.pair(*[["ib_write_bw", "-d", "mlx5_0", "-x", 3, "-n", 10]] * 2)
    sent = daemon.report("counters")["devices"][0]["counters"]["sent_pkts"]
    assert sent > 0
    name = 'node_infiniband_port_packets_transmitted_total{device="mlx5_0",port="1"}'
    wait_for("the new counters", lambda: float(metrics()[name]) == sent)
