"""An Ethernet switch: a bridge in a namespace of its own, which can count and drop RoCE frames."""

import json
import shlex
from contextlib import contextmanager

from machines import Namespace

FROM_GUEST, TO_GUEST = "iifname guest", "oifname guest"


class Switch(Namespace):
    def __init__(self, folder, mtu=1500):
        super().__init__(folder)
        self.mtu = mtu
        self.cables = 0

    def __enter__(self):
        super().__enter__()
        try:
            self.run("ip link add br0 up type bridge mcast_snooping 0")
        except BaseException:
            self.__exit__()
            raise
        return self

    def attach(self, interface):
        self.run(f"ip link set {interface} master br0 up")

    def plug_in(self, namespace, addresses):
        """Gives the namespace an eth0."""
        self.cables += 1
        self.connect(f"port{self.cables}", namespace, "eth0", self.mtu)
        self.attach(f"port{self.cables}")
        namespace.add_addresses("eth0", addresses)

    @contextmanager
    def _table(self, name, rules, sets=""):
        """Applies nftables rules to forwarded frames. It gives a function that lists the table."""
        table = f"table bridge {name} {{ {sets} chain frames {{ type filter hook forward priority 0; {rules} }}; }}"
        self.run(f"nft {shlex.quote(table)}")
        try:
            yield lambda: json.loads(self.run(f"nft --json list table bridge {name}"))["nftables"]
        finally:
            self.run(f"nft delete table bridge {name}")

    @contextmanager
    def watching(self, *matches, verdict="continue"):
        """Applies nftables matches to RoCE frames. The list that it gives is filled with their counts at the end."""
        counts = []
        with self._table("lab", "".join(f"udp dport 4791 {match} counter {verdict}; " for match in matches)) as listed:
            yield counts
            steps = [step for item in listed() if "rule" in item for step in item["rule"]["expr"]]
            counts += [step["counter"]["packets"] for step in steps if "counter" in step]

    @contextmanager
    def noting_source_ports(self):
        """The list that it gives is filled at the end with the different UDP source ports of RoCE frames."""
        ports = []
        with self._table("ports", "udp dport 4791 add @seen { udp sport };",
                         sets="set seen { type inet_service; flags dynamic; };") as listed:
            yield ports
            ports += [port for item in listed() if "set" in item for port in item["set"].get("elem", [])]

    def losing(self, percent):
        """Drops frames at random, and counts those from the guest and those to it."""
        chance = f"numgen random mod 100 < {percent}"
        return self.watching(f"{FROM_GUEST} {chance}", f"{TO_GUEST} {chance}", verdict="drop")
