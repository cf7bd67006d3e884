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
    def watching(self, *matches, verdict="continue"):
        """Applies nftables matches to RoCE frames. The list that it gives is filled with their counts at the end."""
        rules = "".join(f"udp dport 4791 {match} counter {verdict}; " for match in matches)
        table = f"table bridge lab {{ chain frames {{ type filter hook forward priority 0; {rules} }}; }}"
        self.run(f"nft {shlex.quote(table)}")
        counts = []
        try:
            yield counts
            listed = json.loads(self.run("nft --json list table bridge lab"))["nftables"]
            steps = [step for item in listed if "rule" in item for step in item["rule"]["expr"]]
            counts += [step["counter"]["packets"] for step in steps if "counter" in step]
        finally:
            self.run("nft delete table bridge lab")

    def losing(self, percent):
        """Drops frames at random, and counts those from the guest and those to it."""
        chance = f"numgen random mod 100 < {percent}"
        return self.watching(f"{FROM_GUEST} {chance}", f"{TO_GUEST} {chance}", verdict="drop")
