"""Programs see the devices in sysfs, in /dev and in the interface list, and nothing else changes for them."""

import ipaddress
import json
import os
import re
import signal
from pathlib import Path

import pytest
from program_pairs import wait_for

HERE = Path(__file__).parent
CLASS = "/sys/class/infiniband"
DEVICE = f"{CLASS}/rocemu0"
FUNCTION = "/sys/devices/pci0077:01/0077:01:00.0"
PORT = f"{DEVICE}/ports/1"
PYTHON = "/usr/bin/python3"
PINGPONG = ["ibv_rc_pingpong", "-g", 0, "-n", 10]


def under_run(shell, *command, **options):
    return shell.output("rocemu", "run", "--", *command, **options)


def attached(daemon, *command, **options):
    return daemon.shell.output("rocemu", "run", "--socket", daemon.socket, "--", *command, **options)


def files_below(daemon, directory):
    lines = attached(daemon, "grep", "-r", ".", directory).splitlines()
    return dict(line.removeprefix(f"{directory}/").split(":", 1) for line in lines)


def build(shell, name, *options):
    shell.output("g++", "-std=c++20", "-x", "c++", "-", "-o", name, *options, input=(HERE / f"{name}.cpp").read_text())
    return f"./{name}"


class Session:
    """A shell that stays under one `rocemu run`, whose tree is made in the test's folder."""

    def __init__(self, shell, *options):
        self.scratch = shell.folder / "scratch"
        shell.output("mkdir", self.scratch)
        reading, writing = os.pipe()
        self.process = shell.start(["rocemu", "run", *options, "--", "sh"], stdin=reading, env={"TMPDIR": self.scratch})
        os.close(reading)
        self.input = os.fdopen(writing, "w", buffering=1)

    def ask(self, script):
        self.input.write(f"{script}; echo END\n")
        return "".join(iter(lambda: self.process.stdout.readline() or "END\n", "END\n")).split()

    def trees(self):
        return list(self.scratch.iterdir())


def test_the_files_say_what_the_verbs_say(daemon):
    files = files_below(daemon, f"{CLASS}/rocemu1")
    listing = attached(daemon, "ibv_devinfo", "-v", "-d", "rocemu1")
    verbs = dict(re.findall(r"^\s*(\w+):\s+(.+)$", listing, re.MULTILINE))
    for name in ("node_guid", "sys_image_guid", "fw_ver"):
        assert files[name] == verbs[name]
    assert (files["ports/1/state"], verbs["state"]) == ("4: ACTIVE", "PORT_ACTIVE (4)")
    assert (files["ports/1/phys_state"], verbs["phys_state"]) == ("5: LinkUp", "LINK_UP (5)")
    assert files["ports/1/link_layer"] == verbs["link_layer"]
    assert files["ports/1/rate"] == "25 Gb/sec (1X EDR)"
    assert (verbs["active_speed"], verbs["active_width"]) == ("25.0 Gbps (32)", "1X (1)")
    assert int(files["ports/1/cap_mask"], 16) == int(verbs["port_cap_flags"], 16)

    gids = re.findall(r"GID\[\s*(\d+)\]:\s+(\S+), (.+)", listing)
    assert len(gids) == len([name for name in files if "gid_attrs/types" in name]) == 3
    for index, address, kind in gids:
        assert ipaddress.ip_address(files[f"ports/1/gids/{index}"]) == ipaddress.ip_address(address)
        assert files[f"ports/1/gid_attrs/types/{index}"] == kind == "RoCE v2"
        assert files[f"ports/1/gid_attrs/ndevs/{index}"] == "lo"
    assert len([name for name in files if "/gids/" in name]) == int(verbs["gid_tbl_len"])
    near_cpus = attached(daemon, "cat", f"{DEVICE}/device/local_cpus")
    assert int(near_cpus.replace(",", ""), 16) == 2 ** os.sysconf("SC_NPROCESSORS_CONF") - 1


@pytest.mark.parametrize("script, expected", [
    (f"echo {CLASS}/*/ports/*", f"{PORT} {CLASS}/rocemu1/ports/1"),
    (f"cat /sys/class/misc/rdma_cm/abi_version {CLASS}_verbs/uverbs-rocemu1/ibdev", "4 rocemu1"),
    (f"ls -lR {CLASS} {CLASS}_verbs | grep -c abi_version", "3"),
    (f"ls {DEVICE}/device/net", "lo"),
    (f"find -H {CLASS}/* -name node_desc -execdir cat {{}} + | sort", "rocemu0 rocemu1"),
    ("ls -l /dev/infiniband | grep ^c | grep -o '[^ ]*$'", "rdma_cm uverbs-rocemu0 uverbs-rocemu1"),
    ("test -c /dev/infiniband/uverbs-rocemu1 -a -w /dev/infiniband/rdma_cm && echo yes", "yes"),
    (f"test -e /dev/infiniband/uverbs-rocemu2 -o -e {CLASS}/rocemu2 -o -e {DEVICE}/fw_ver/ || echo no", "no"),
    (f"realpath /{DEVICE}/./ports/../device {DEVICE}", f"{FUNCTION} {FUNCTION}/infiniband/rocemu0"),
    (f"cat {DEVICE}/board_id {DEVICE}/hca_type; cd {FUNCTION} && cat vendor class max_link_width max_link_speed",
     "rocemu rocemu 0x007f 0x020000 16 16.0 GT/s PCIe"),
    (f"cat {DEVICE}/../../class /sys/bus/pci/devices/0077:02:00.0/infiniband/*/node_desc", "0x020000 rocemu1"),
    ("cat /sys/class/pci_bus/0077:01/../../0077:01:00.0/numa_node", "-1"),
    ('cat "$(rocemu sysfs)"/class/infiniband/*/device/class', "0x020000 0x020000"),
    (f"cat {CLASS}/../net/lo/ifindex", "1"),
    ("cd /sys/class && cat infiniband/rocemu1/node_desc", "rocemu1"),
    (f"cd {PORT} && cat link_layer ../../../../net/lo/ifindex ../../../../../../../class/net/lo/ifindex",
     "Ethernet 1 1"),
    ("mkdir -p dev/infiniband && echo mine >dev/infiniband/rdma_cm && cat dev/infiniband/*", "mine"),
    (f"rocemu run --devices 3 -- ls {CLASS}; ls {CLASS}", "rocemu0 rocemu1 rocemu2 rocemu0 rocemu1"),
])
def test_everyday_tools_work_on_it(shell, script, expected):
    result = shell.run("rocemu", "run", "--", "sh", "-c", script)
    assert (result.stdout.split(), result.stderr) == (expected.split(), "")


@pytest.mark.parametrize("as_ordinary_user", [True, False])
def test_it_cannot_be_written(shell, as_ordinary_user):
    script = f"echo x >{DEVICE}/node_desc; cd {DEVICE} && echo x | tee node_desc new >/dev/null; cat node_desc new"
    result = shell.run("rocemu", "run", "--", "sh", "-c", script, as_ordinary_user=as_ordinary_user)
    assert (result.stdout, result.stderr.count("Permission denied")) == ("rocemu0\n", 3)


def test_the_counters_are_the_daemons(daemon):
    daemon.pair(PINGPONG, PINGPONG)
    counters = daemon.report("counters")["devices"][0]["counters"]
    assert counters["sent_bytes"] > 20 * 4096
    assert {name: int(text) for name, text in files_below(daemon, f"{PORT}/hw_counters").items()} == counters
    standard = files_below(daemon, f"{PORT}/counters")
    assert int(standard["port_xmit_data"]) == counters["sent_bytes"] // 4
    assert int(standard["port_rcv_packets"]) == counters["rcvd_pkts"]


@pytest.mark.parametrize("script", [f"cat {PORT}/hw_counters/completed_recvs", "cat completed_recvs"])
def test_a_counter_is_fresh_each_time(daemon, script):
    session = Session(daemon.shell, "--socket", daemon.socket)
    assert session.ask(f"cd {PORT}/hw_counters; {script}") == ["0"]
    daemon.pair(PINGPONG, PINGPONG)
    assert session.ask(script) == ["20"]


def test_perftest_rereads_the_counters_that_it_keeps_open(daemon):
    command = ["ib_write_bw", "-n", 50]
    _, output = daemon.pair(command, [*command, "-W", "hw_counters/rx_write_requests"])
    assert "hw_counters/rx_write_requests=50\n" in output


def test_the_devices_follow_the_daemon(start_daemon):
    first = start_daemon("--devices", 3)
    session = Session(first.shell, "--socket", first.socket)
    listing = f"ls {CLASS}; ls /dev/infiniband | grep -c uverbs"
    assert session.ask(listing) == ["rocemu0", "rocemu1", "rocemu2", "3"]
    first.stop()
    assert session.ask(listing) == ["0"]
    start_daemon("--devices", 1)
    assert session.ask(listing) == ["rocemu0", "1"]


def test_a_stopped_daemon_holds_up_neither_readers_nor_signals(daemon):
    session = Session(daemon.shell, "--socket", daemon.socket)
    assert session.ask(f"ls {CLASS}") == ["rocemu0", "rocemu1"]
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        assert session.ask(f"cat {CLASS}/*/node_desc") == ["rocemu0", "rocemu1"]
        session.process.terminate()
        wait_for("the command to end", lambda: session.process.poll() is not None)
        assert session.process.returncode == 128 + signal.SIGTERM
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("end", [
    lambda session: session.input.close(),
    lambda session: session.process.kill(),
    lambda session: os.killpg(session.process.pid, signal.SIGKILL),
], ids=["exit", "killed", "group killed"])
def test_the_tree_is_made_on_first_use_and_always_removed(shell, end):
    session = Session(shell)
    assert "rocemu1" in session.ask("ibv_devices; ls /sys/class /dev")
    assert session.trees() == []
    assert session.ask(f"cat {DEVICE}/node_desc") == ["rocemu0"]
    assert len(session.trees()) == 1
    end(session)
    wait_for("the tree to go", lambda: session.trees() == [])


def test_the_tree_comes_back_after_a_clean_up(shell):
    script = f'ls {CLASS}; chmod -R u+w "$TMPDIR"; rm -r "$TMPDIR"/*; cat {DEVICE}/node_desc'
    assert Session(shell).ask(script) == ["rocemu0", "rocemu1", "rocemu0"]


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
def test_another_user_is_not_served(shell):
    script = f"env -u ROCEMU_KEY setpriv --reuid 65534 test -d {CLASS}/rocemu0; echo $?; ls -A"
    assert under_run(shell, "sh", "-c", script, env={"TMPDIR": shell.folder}, as_ordinary_user=False) == "1\n"


def path_calls(shell, launcher, *paths):
    return json.loads(shell.output(*launcher, PYTHON, "-", *paths, input=(HERE / "path_calls.py").read_text()))


def test_every_function_finds_the_tree(shell):
    outcomes = path_calls(shell, ["rocemu", "run", "--"], f"{DEVICE}/node_desc", DEVICE)
    assert [name for name, (_, error) in outcomes.items() if error == "ENOENT"] == []
    assert outcomes["realpath"][0] == outcomes["canonicalize_file_name"][0]
    assert outcomes["realpath"][0] == f"{FUNCTION}/infiniband/rocemu0/node_desc"
    assert outcomes["glob"][0] == outcomes["glob64"][0] == 0


@pytest.mark.parametrize("paths", [
    ["/etc/passwd", "/etc"], ["/absent/file", "/absent"], ["infiniband/link", "infiniband"], ["", ""], [],
    [f"{CLASS}_absent/file", "/dev/infiniband" + "/long" * 1000],
    [next(Path("/sys/bus/pci/devices").glob("*/vendor"), "/sys/bus/pci"), "/sys/bus/pci/devices"],
], ids=["present", "absent", "namesake", "empty", "null", "near miss", "the machine's PCI"])
def test_other_paths_give_what_they_give_without_it(shell, paths):
    shell.output("sh", "-c", "mkdir infiniband && ln -s /etc/passwd infiniband/link")
    assert path_calls(shell, ["rocemu", "run", "--"], *paths) == path_calls(shell, [], *paths)


def test_new_files_get_the_mode_that_was_asked_for(shell):
    script = ("import os; os.umask(0); print(*(oct(os.fstat(os.open(name, flags, 0o641)).st_mode) for name, flags in "
              "[('new', os.O_CREAT), ('rdma_cm', os.O_CREAT), ('/dev/shm', os.O_TMPFILE | os.O_RDWR)]))")
    assert under_run(shell, PYTHON, "-c", script).split() == ["0o100641"] * 3


def test_the_hooks_are_safe_in_awkward_places(shell):
    program = build(shell, "awkward_caller", "-pthread")
    for path in ("/etc/passwd", f"{DEVICE}/node_desc"):
        assert under_run(shell, program, path).splitlines() == [
            "before constructors: yes", "in a signal handler: yes", "cancelled: yes", "inside malloc: yes"]


def test_the_addresses_follow_the_real_ones_in_the_interface_list(shell):
    program = build(shell, "list_interfaces", "-fsanitize=address")
    real = shell.output(program)
    added = "".join(f"lo:rocemu{host - 1} {prefix}{host} usable 1\n"
                    for host in (1, 2) for prefix in ("127.77.0.", "fd77::"))
    assert under_run(shell, program) == real + added

    without_daemon = shell.run("rocemu", "run", "--", "env", "ROCEMU_SOCKET=absent.sock", program)
    assert (without_daemon.returncode, without_daemon.stdout, without_daemon.stderr) == (0, real, "")


def test_libfabric_does_not_take_the_addresses_for_tcp(shell):
    command = ["fi_info", "-p", "tcp"]
    assert under_run(shell, *command) == shell.output(*command)
