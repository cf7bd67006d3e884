"""Debian's own verbs programs, unmodified and unprivileged."""

import pytest
from program_pairs import run_pair

PLACES = pytest.mark.parametrize("client_device", ["rocemu1", "rocemu0"], ids=["two-devices", "one-device"])


def test_ibv_devices(shell):
    rows = shell.output("rocemu", "run", "--devices", 32, "--", "ibv_devices").splitlines()[2:]
    assert [row.split()[0] for row in rows] == [f"rocemu{index}" for index in range(32)]
    assert len({row.split()[1] for row in rows}) == 32


def test_ibv_devinfo(shell):
    words = " ".join(shell.output("rocemu", "run", "--mtu", 1024, "--", "ibv_devinfo", "-v", "-d", "rocemu1").split())
    for fact in ["PORT_ACTIVE", "active_mtu: 1024", "link_layer: Ethernet", "GID[ 0]: ::ffff:127.77.0.2, RoCE v2",
                 "GID[ 1]: ::ffff:127.77.0.2, RoCE v2", "GID[ 2]: fd77::2, RoCE v2"]:
        assert fact in words


@PLACES
@pytest.mark.parametrize("gid", [0, 1])
@pytest.mark.parametrize("waiting", [[], ["-e"]], ids=["polling", "events"])
@pytest.mark.parametrize("transport", ["rc", "uc", "ud", "srq"])
def test_pingpong(daemon, transport, waiting, gid, client_device):
    size = 2000 if transport == "ud" else 20000
    command = [f"ibv_{transport}_pingpong", "-g", gid, "-c", "-s", size, "-n", 200, *waiting]
    for output in daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", client_device]):
        assert "200 iters in" in output
        assert "invalid data" not in output  # They say so, and still exit with 0.
    assert daemon.count("rcvd_bytes") > 200 * size
    # The SRQ program stops counting, and destroys its QPs, with messages still on their way.
    assert daemon.count("drop_") == (daemon.count("drop_unknown_qp") if transport == "srq" else 0)


@pytest.mark.parametrize("options", ["-o", "-o -P", "-o -O", "-o -O -P", "-t", "-j", "-N"])
def test_rc_pingpong_on_demand_with_timestamps_device_memory_and_batches(daemon, options):
    command = ["ibv_rc_pingpong", "-g", 0, "-c", "-s", 20000, "-n", 200, *options.split()]
    for output in daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"]):
        assert "200 iters in" in output
        assert "invalid data" not in output
        assert ("Max receive completion clock cycles" in output) == (options == "-t")
    assert daemon.count("rcvd_bytes") > 2 * 200 * 20000


def test_xsrq_pingpong(daemon, folder):
    command = ["ibv_xsrq_pingpong", "-g", 0, "-n", 50]
    for output in daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"]):
        assert "success" in output
    assert (folder / "xrc_domain").exists()
    assert daemon.count("completed_recvs") >= 100


def test_asyncwatch_sees_each_port_go_down_and_up(start_daemon):
    daemon = start_daemon("--ports", 2)
    watcher = daemon.start(["ibv_asyncwatch", "-d", "rocemu1"])
    assert "async event FD" in watcher.stdout.readline()
    for port in (2, 1):
        for state, event in [("down", "IBV_EVENT_PORT_ERR (10)"), ("up", "IBV_EVENT_PORT_ACTIVE (9)")]:
            daemon.shell.output("rocemu", "link", "--socket", daemon.socket, state, "rocemu1", port)
            assert watcher.stdout.readline().strip() == f"event_type {event}, port {port}"
    watcher.terminate()


PERFTESTS = [
    *[(operation, transport) for operation in ("send", "write", "read", "atomic") for transport in ("RC", "XRC")],
    ("send", "UC"), ("write", "UC"), ("send", "UD"),
]


@PLACES
@pytest.mark.parametrize("kind", ["bw", "lat"])
@pytest.mark.parametrize("operation, transport", PERFTESTS)
def test_perftest(daemon, operation, transport, kind, client_device):
    command = [f"ib_{operation}_{kind}", "-c", transport, "-n", 300]
    environment = {"ROCEMU_LOG": "info"}
    _, output = daemon.pair([*command, "-d", "rocemu0"], [*command, "-d", client_device], env=environment)
    assert "rocemu: " not in output
    size, iterations = output.split("#bytes")[1].splitlines()[1].split()[:2]
    assert iterations == "300"
    assert daemon.count("rcvd_bytes") > 300 * int(size)
    assert daemon.count("qp_failures") == 0


@pytest.mark.parametrize("command", [
    "ib_write_bw -q 1024 -s 64 -n 5", "ib_send_bw --use-srq -q 4 -n 200", "ib_read_bw -b -n 200 -x 2",
    "ib_send_bw --use-srq -c UD -n 200", "ib_send_lat --use-srq -n 200", "ib_write_bw --odp -n 200",
    "ib_send_bw -e -n 200", "ib_write_bw -l 16 -Q 16 -s 64 -n 1600", "ib_atomic_bw -A CMP_AND_SWAP -n 200",
])
def test_perftest_variants(daemon, command):
    daemon.pair([*command.split(), "-d", "rocemu0"], [*command.split(), "-d", "rocemu1"])
    assert daemon.count("completed_sends") >= 200
    assert daemon.count("drop_") == 0


@pytest.mark.parametrize("command, field", [
    (["ibv_rc_pingpong"], "is_global"),
    (["ib_send_lat", "-x", 5], "sgid_index"),
    (["ibv_rc_pingpong", "-g", 0, "-m", 4096], "path_mtu 4096 is above"),
])
def test_the_log_names_the_field_at_fault(start_daemon, command, field):
    daemon = start_daemon("--mtu", 1024)
    outcomes = run_pair(command, command, lambda words: daemon.start(words, env={"ROCEMU_LOG": "info"}))
    assert all(outcome.status != 0 for outcome in outcomes)
    assert any("rocemu: ibv_modify_qp: " in outcome.output and field in outcome.output for outcome in outcomes)
