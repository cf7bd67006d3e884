"""What the tests of rocemu-traffic and rocemu-rds share."""

import functools
import json
import subprocess
from pathlib import Path

from program_pairs import PATIENCE_SECONDS, wait_for


@functools.cache
def build_saboteur(installation):
    library = installation / "libsaboteur.so"
    source = Path(__file__).with_name("saboteur.cpp")
    subprocess.run(["c++", "-std=c++20", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    library.chmod(0o755)
    return library


def sabotage(daemon, kind, size=100, offset=0):
    """The words that go before a command to run it with saboteur.cpp preloaded."""
    return ["env", f"SABOTAGE={kind}", f"VICTIM_SIZE={size}", f"FLIP_OFFSET={offset}",
            "sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"', build_saboteur(daemon.shell.installation)]


class Program:
    """A test client that runs on a daemon."""

    def __init__(self, daemon, *command):
        self.daemon = daemon
        self.process = daemon.shell.start(["rocemu", "run", "--socket", daemon.socket, "--", *command, "--json"])

    def await_listening(self, port, address=None):
        """Returns the program's own process id."""
        def find():
            assert self.process.poll() is None, self.process.stderr.read()
            listeners = self.daemon.report("status")["listeners"]
            return [each["pid"] for each in listeners if each["port"] == port and address in (None, each["address"])]
        return wait_for("a listener", find)[0]

    def report(self):
        """It must succeed."""
        output, self.messages = self.process.communicate(timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0, self.messages
        return json.loads(output)

    def complaint(self, status=1):
        """It must fail so, and print no report. Returns its messages."""
        output, messages = self.process.communicate(timeout=PATIENCE_SECONDS)
        assert (self.process.returncode, output) == (status, ""), messages
        return messages


def connected_qps(daemon, pid):
    clients = daemon.report("status")["clients"]
    return [qp["qpn"] for client in clients if client["pid"] == pid for qp in client["qps"] if qp["state"] == "RTS"]


def await_more_data(daemon, size=1 << 20):
    goal = daemon.count("sent_bytes") + size
    wait_for("data to flow", lambda: daemon.count("sent_bytes") > goal)


def inject(daemon, *fault):
    daemon.shell.output("rocemu", "fault", *fault, "--socket", daemon.socket)
