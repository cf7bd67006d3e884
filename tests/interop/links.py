"""The ways in which a daemon is joined to soft-RoCE in a guest."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from devices import Rocemu, Rxe, ip_options
from machines import Guest, Namespace
from switch import Switch

OURS = ("192.0.2.1/24", "2001:db8::1/64")
THEIRS = ("192.0.2.2/24", "2001:db8::2/64")
# Some programs meet over TCP. Where the daemon owns its addresses, they need others, which are never tagged.
OURS_FOR_TCP, THEIRS_FOR_TCP = "198.51.100.1", "198.51.100.2"
LINK_MTU = {1024: 1500, 4096: 4200}


@dataclass(frozen=True)
class Setup:
    port: str
    mtu: int
    vlan: int = 0
    recovery: str = "classic"

    def __str__(self):
        return f"{self.port}{self.mtu}" + ("vlan" if self.vlan else "")

    @property
    def follows_kernel(self):
        return self.port == "iface" and not self.vlan


SETUPS = [Setup(port, mtu, vlan) for vlan in (0, 100)
          for port, mtu in [("iface", 1024), ("iface", 4096), ("tap", 1024)]]


@dataclass(frozen=True)
class Link:
    setup: Setup
    switch: Switch
    rocemu: Rocemu
    rxe: Rxe

    def tcp_address(self, device):
        if self.setup.follows_kernel:
            return device.addresses["ipv4"]
        return OURS_FOR_TCP if device is self.rocemu else THEIRS_FOR_TCP


def start_daemon(stack, setup, switch, host):
    own_stack = ip_options(OURS) + (f" --vlan {setup.vlan}" if setup.vlan else "")
    recovery = f"--recovery {setup.recovery}"
    if setup.port == "iface":
        options = f"{recovery} --iface eth0 {'' if setup.follows_kernel else own_stack}"
        return stack.enter_context(Rocemu(host, options, OURS))
    options = f"{recovery} --vdev net_tap0,iface=dtap0 --mtu {setup.mtu} {own_stack}"
    rocemu = stack.enter_context(Rocemu(switch, options, OURS, programs_on=host))
    switch.attach("dtap0")
    return rocemu


@contextmanager
def open_link(setup, folder):
    with ExitStack() as stack:
        switch = stack.enter_context(Switch(folder, LINK_MTU[setup.mtu]))
        host = stack.enter_context(Namespace(folder))
        switch.plug_in(host, OURS if setup.follows_kernel else [f"{OURS_FOR_TCP}/24"])
        rocemu = start_daemon(stack, setup, switch, host)

        tagging = f"--vlan {setup.vlan}" if setup.vlan else ""
        guest = stack.enter_context(Guest(switch, f"--ip {THEIRS[0]} --ip6 {THEIRS[1]} {tagging}"))
        if not setup.follows_kernel:
            guest.run(f"ip address add {THEIRS_FOR_TCP}/24 dev eth0")
        rocemu.await_link()
        assert rocemu.port()["mtu"] == setup.mtu
        yield Link(setup, switch, rocemu, Rxe(guest, THEIRS))


class Trial:
    """One test's use of a link: an IP version, who serves, and what our counters have gained."""

    def __init__(self, link, family, we_serve):
        self.link, self.family, self.we_serve = link, family, we_serve
        self.mtu = link.setup.mtu
        self.server, self.client = (link.rocemu, link.rxe) if we_serve else (link.rxe, link.rocemu)
        self.server_address, self.client_address = self.server.addresses[family], self.client.addresses[family]
        self.before = link.rocemu.counters()

    def counted(self):
        return self.link.rocemu.counters() - self.before

    def over_tcp(self, command):
        """For programs that take a GID index, and the server's address last. Returns both outputs."""
        server = self.server.serve_over_tcp(f"{command} -g {self.server.gid_index(self.family)}")
        client = self.client.start(
            f"{command} -g {self.client.gid_index(self.family)} {self.link.tcp_address(self.server)}")
        return both_succeed(server, client)

    def over_cm(self, server_command, client_command, port):
        return both_succeed(self.server.serve_over_cm(server_command, port), self.client.start(client_command))


def both_succeed(server, client):
    """The client is awaited first, since a server would wait for ever for one that has failed."""
    asked = client.succeed()
    return server.succeed(), asked
