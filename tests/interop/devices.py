"""The two kinds of RDMA device, behind one interface, so that a test can give either one either role."""

import ipaddress
import json
from collections import Counter

from machines import NUMBERS

PINGPONG_PORT = 18515


class Device:
    def __init__(self, machine, addresses):
        """`machine` is where its programs run. The addresses have prefix lengths."""
        self.machine = machine
        self.addresses = {f"ipv{each.version}": each.ip for each in map(ipaddress.ip_interface, addresses)}
        self.jobs = []

    def start(self, command):
        self.jobs.append(self.machine.start(self.prefix + command))
        return self.jobs[-1]

    def serve_over_tcp(self, command, port=PINGPONG_PORT):
        job = self.start(command)
        job.await_that("the server listens", lambda: self.machine.listens_on_tcp(port))
        return job

    def serve_over_cm(self, command, port):
        job = self.start(command)
        job.await_that("the server listens", lambda: self.listens_on_cm(port))
        return job

    def end_jobs(self):
        """Prints what each did, which pytest shows if the test has failed."""
        while self.jobs:
            job = self.jobs.pop(0)
            print(f"[{self.name}] {job}")
            if job.is_running():
                job.terminate()
                job.finish()


class Rxe(Device):
    name = "rxe0"
    prefix = ""

    def __init__(self, guest, addresses):
        super().__init__(guest, addresses)
        table = guest.script("cat /sys/class/infiniband/rxe0/ports/1/gids/[0-9]").split()
        self.gids = [gid.ipv4_mapped or gid for gid in map(ipaddress.IPv6Address, table)]

    def gid_index(self, family):
        return self.gids.index(self.addresses[family])

    def listens_on_cm(self, port):
        ids = self.machine.run("rdma resource show cm_id").splitlines()
        return any("LISTEN" in line and f":{port} " in line for line in ids)


class Rocemu(Device):
    """A daemon. It can be on another machine than its programs, if the two share their files."""

    name = "rocemu0"

    def __init__(self, machine, options, addresses, *, programs_on=None, socket=None):
        super().__init__(programs_on or machine, addresses)
        self.socket = socket or machine.folder / f"{next(NUMBERS)}.sock"
        self.prefix = f"rocemu run --socket {self.socket} -- "
        self.daemon = machine.start(f"rocemu daemon --socket {self.socket} {options}")

    def __enter__(self):
        self.daemon.await_that("the socket appears", lambda: self.machine.has_file(self.socket))
        return self

    def __exit__(self, *_):
        self.end_jobs()
        self.daemon.terminate()
        self.daemon.succeed()

    def report(self, subject):
        return json.loads(self.machine.run(f"rocemu {subject} --socket {self.socket} --json"))

    def status(self):
        return self.report("status")

    def port(self):
        return self.status()["devices"][0]

    def await_link(self):
        self.daemon.await_that("the port is active", lambda: self.port()["state"] == "ACTIVE")

    def counters(self):
        return Counter(self.report("counters")["devices"][0]["counters"])

    def gid_index(self, family):
        return {"ipv4": 1, "ipv6": 2}[family]

    def listens_on_cm(self, port):
        return any(listener["port"] == port for listener in self.status()["listeners"])


def ip_options(addresses):
    return " ".join(f"--ip {address}" for address in addresses)
