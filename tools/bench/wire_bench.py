"""The rows for two daemons on a link, beside testpmd. They run in a network namespace of their own."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from daemons import MODES, daemon_with, running
from program_pairs import wait_for
from programs import our_rate
from table import Table, Target

VETH, MEMIF = "Two daemons, af_packet over veth", "Two daemons, memif"
PAYLOAD, FRAME = 4096, 4154
SECONDS = 3


def ours(mode: str, ports: Sequence[Sequence[str]]) -> float:
    first, second = ([*MODES[mode], *port, "--mtu=4096", f"--ip=192.0.2.{host}/24"]
                     for host, port in enumerate(ports, 1))
    with daemon_with(*first) as one, daemon_with(*second) as other:
        wait_for("the link", lambda: one.is_up() and other.is_up())
        return our_rate([one, other], "ib_write_bw", 65536, iterations=8000).gbits


def testpmd(device: str, cpu: int, *options: str) -> list[str]:
    return ["stdbuf", "-oL", "dpdk-testpmd", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m256",
            "--log-level=*:error", f"--lcores=0@{cpu},1@{cpu}", f"--vdev={device}", "--", "--mbuf-size=8320",
            "--total-num-mbufs=8191", "--stats-period=1", "--port-topology=loop", "--no-numa", *options]


def theirs(devices: Sequence[str]) -> float:
    """What arrives, counting each frame as the payload that ours would carry."""
    with running(testpmd(devices[0], 0, "--forward-mode=rxonly")) as receiver:
        assert receiver.stdout is not None
        rates = (int(found[1]) for line in receiver.stdout if (found := re.search(r"Rx-pps: +(\d+)", line)))
        next(rates)
        with running(testpmd(devices[1], 1, "--forward-mode=txonly", f"--txpkts={FRAME}")):
            deadline = time.monotonic() + 30
            while next(rates) == 0:
                if time.monotonic() > deadline:
                    raise SystemExit("testpmd passes no frames")
            return statistics.median(next(rates) for _ in range(SECONDS)) * PAYLOAD * 8e-9


def run_inside(table: Table) -> None:
    subprocess.run("ip link set lo up && ip link add end0 mtu 4200 up type veth peer name end1 mtu 4200 && "
                   "ip link set end1 up", shell=True, check=True)
    sockets = [f"net_af_packet0,iface=end{end},blocksz=20480,framesz=5120,framecnt=512" for end in (0, 1)]
    table.compare(VETH, "default", "Gb/s", lambda: ours("default", [["--iface=end0"], ["--iface=end1"]]),
                  "testpmd", lambda: theirs(sockets), Target(0.7))
    memifs = [f"net_memif0,role={role},bsize=8192" for role in ("server", "client")]
    table.compare(MEMIF, "map-private", "Gb/s", lambda: ours("map-private", [[f"--vdev={each}"] for each in memifs]),
                  "testpmd", lambda: theirs(memifs), Target(0.4))


def run(table: Table) -> None:
    if table.wants(VETH) or table.wants(MEMIF):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["unshare", "--map-root-user", "--net", "env", f"RUNTIME_DIRECTORY={folder}",
                            sys.executable, __file__, str(table.runs), table.only], check=True)


if __name__ == "__main__":
    run_inside(Table(int(sys.argv[1]), sys.argv[2]))
