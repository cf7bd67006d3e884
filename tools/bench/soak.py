#!/usr/bin/env python3
"""Runs verified traffic through one daemon under faults, churn and kills, and checks that nothing is left over."""

import argparse
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from daemons import Daemon, daemon_with
from program_pairs import Process, communicate, wait_for

FIRST_PORT = 18600
# The UC and UD checks fail on a duplicated or reordered message, so their rounds take only the first three rules.
RULES = ["drop=0.2%", "corrupt=0.1%", "ecn=5%", "duplicate=1%", "reorder=1%", "delay=200us,jitter=100us"]
CHECKS = ("--check", "--perturb", "--suppress=memlock")
# Each device remembers its last drops and destroyed QPs, and those histories fill during the first rounds.
WARM_UP_ROUNDS = 150
HEAP_FOR_WARM_UP = 2 << 20
# The daemon's last 1,024 incidents take longer to gather, and a device forgets half of its drops at a time.
HEAP_AFTER_WARM_UP = 1 << 20


@dataclass
class Pair:
    """A server and its client."""

    processes: list[Process]
    server_pid: int
    is_reliable: bool


class Soak:
    def __init__(self, daemon: Daemon, seed: int) -> None:
        self.daemon = daemon
        self.random = random.Random(seed)
        self.totals: Counter[str] = Counter()

    def ask(self, *words: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["rocemu", *map(str, words), "--socket", self.daemon.socket], capture_output=True,
                              text=True)

    def start(self, *command: object) -> Process:
        is_checked = self.random.random() < 0.3
        self.totals["checked programs"] += is_checked
        daemon = replace(self.daemon, run_options=CHECKS if is_checked else ())
        return subprocess.Popen(daemon.attach("rocemu-traffic", "--json", *command), stdout=subprocess.PIPE,
                                stderr=subprocess.PIPE, text=True)

    def run_sdp(self) -> None:
        data = self.random.randbytes(self.random.randrange(1 << 20))
        port = FIRST_PORT + 9
        with tempfile.TemporaryFile() as received:
            listener = subprocess.Popen(self.daemon.attach("rocemu-sdp", "--listen", "127.77.0.1", port),
                                        stdin=subprocess.DEVNULL, stdout=received)
            wait_for("a listener", lambda: any(each["port"] == port for each in self.daemon.status()["listeners"]))
            subprocess.run(self.daemon.attach("rocemu-sdp", "--bind", "127.77.0.2", "127.77.0.1", port), input=data,
                           check=True)
            listener.wait()
            received.seek(0)
            if listener.returncode != 0 or received.read() != data:
                raise SystemExit("an SDP stream has not arrived whole")
        self.totals["SDP streams"] += 1

    def churn_flow_rules(self) -> None:
        """While these rules stand, every frame for that device passes through the classifier."""
        subprocess.run(self.daemon.attach("raw_ethernet_fs_rate", "-F", "--server", "-n", 50, "-B", "02:00:7f:4d:00:01",
                                          "-E", "02:00:7f:4d:00:02", "-J", "192.0.2.2", "-j", "192.0.2.1", "-K", 2000,
                                          "-k", 1000), stdout=subprocess.DEVNULL, check=True)
        self.totals["flow rules"] += 50

    def start_pair(self, port: int, transport: str, *length: object) -> Pair:
        server = self.start("--port", port)
        pid = wait_for("a listener", lambda: [each["pid"] for each in self.daemon.status()["listeners"]
                                              if each["port"] == port])[0]
        source, target = (self.random.choice(["127.77.0.1", "127.77.0.2"]) for _ in range(2))
        size = "0-1K" if transport == "ud" else self.random.choice(["0-64", "0-16K", "0,1-64,1K-200K"])
        qps = self.random.randint(1, 8)
        self.totals["connections"] += qps + 1
        client = self.start("--port", port, "--bind", source, "--transport", transport, "--size", size, "--qps", qps,
                            "--ack-timeout", 15, "--seed", self.random.randrange(1 << 30), *length,
                            *(() if transport == "rc" else ("--allow-loss",)), target)
        return Pair([server, client], pid, transport == "rc")

    def finish(self, pair: Pair, must_fail: bool) -> None:
        outputs = [communicate(process) for process in pair.processes]
        complaints = "".join(errors for _, errors in outputs)
        has_failed = any(process.returncode != 0 for process in pair.processes)
        if "holds 0x" in complaints or has_failed != must_fail:
            raise SystemExit(f"{pair.processes[1].args!r}: {complaints or 'it should have failed'}")
        if has_failed:
            return
        served, asked = (json.loads(output) for output, _ in outputs)
        if pair.is_reliable and served["bytes"] != asked["bytes"]:
            raise SystemExit(f"the two ends disagree: {served} and {asked}")
        self.totals.update({"messages verified": served["messages"], "bytes verified": served["bytes"]})

    def running_qps(self, pid: int) -> list[tuple[str, int]]:
        return [(client["device"], qp["qpn"]) for client in self.daemon.status()["clients"] if client["pid"] == pid
                for qp in client["qps"] if qp["state"] == "RTS"]

    def start_victim(self) -> Callable[[], None]:
        """Starts a long transfer, and returns a function that stops or kills one of its processes or QPs."""
        before = self.daemon.client_pids()
        pair = self.start_pair(FIRST_PORT, "rc", "--duration", 3600, "--timeout", 2)
        qps = wait_for("the victim to connect", lambda: self.running_qps(pair.server_pid)[1:])
        pid = self.random.choice(sorted(self.daemon.client_pids() - before))
        action = self.random.choice(["kills", "stops", "killed QPs"])

        def end() -> None:
            self.totals[action] += 1
            if action == "killed QPs":
                self.ask("fault", "kill-qp", *qps[0])
            else:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP if action == "stops" else signal.SIGKILL)
                    self.daemon.status()
                    os.kill(pid, signal.SIGKILL)
            self.finish(pair, must_fail=True)
        return end

    def run_round(self) -> None:
        end_victim = self.start_victim()
        is_mixed = self.random.random() < 0.6
        transports = [self.random.choice(["rc", "uc", "ud"]) if is_mixed else "rc" for _ in range(2)]
        pairs = [self.start_pair(FIRST_PORT + 1 + index, transport, "--count", 300)
                 for index, transport in enumerate(transports)]
        if rules := self.random.sample(RULES[:3] if is_mixed else RULES, self.random.randint(0, 3)):
            self.ask("fault", "add", *rules).check_returncode()
        end_victim()
        self.churn_flow_rules()
        self.run_sdp()
        for pair in pairs:
            self.finish(pair, must_fail=False)
        self.ask("fault", "clear").check_returncode()
        self.totals.update({"rounds": 1, "fault rules": len(rules)})

    def resources_at_rest(self) -> dict[str, int]:
        def at_rest() -> Any:
            status = self.daemon.status()
            is_busy = any(device["cm_exchanges"] or any(device["objects"].values()) for device in status["devices"])
            return None if is_busy or status["clients"] or status["cm_ids"] else status["resources"]

        def descriptors() -> int:
            return len(os.listdir(f"/proc/{self.daemon.pid}/fd"))

        # The status query's own connection takes a moment to close, so take the lowest count.
        return {**wait_for("the daemon to come to rest", at_rest),
                "descriptors": min(descriptors() for _ in range(1000))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rounds", type=int, help="stop after this many, if that is sooner")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("options", nargs="*", help="for the daemon, after --")
    options = parser.parse_args()

    with daemon_with(f"--seed={options.seed}", *options.options) as daemon:
        soak = Soak(daemon, options.seed)
        first = soak.resources_at_rest()
        end = time.monotonic() + 60 * options.minutes
        most_heap = first["heap_bytes"] + HEAP_FOR_WARM_UP
        while time.monotonic() < end and soak.totals["rounds"] != options.rounds:
            soak.run_round()
            if soak.totals["rounds"] == WARM_UP_ROUNDS:
                heap = soak.resources_at_rest()["heap_bytes"]
                most_heap = min(most_heap, heap) + HEAP_AFTER_WARM_UP
                print(f"heap_bytes after {WARM_UP_ROUNDS} rounds: {heap:,}")
        last = soak.resources_at_rest()
    print(", ".join(f"{count:,} {name}" for name, count in soak.totals.items()))
    print(", ".join(f"{name}: {first[name]:,} to {last[name]:,}" for name in first))
    if any(last[name] > most for name, most in {**first, "heap_bytes": most_heap}.items()):
        raise SystemExit("the daemon has kept something")
    print("The daemon is as at the start.")


if __name__ == "__main__":
    main()
