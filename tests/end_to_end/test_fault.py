"""`rocemu fault`, as a user sees it."""

import pytest
from program_pairs import finish, run_pair, start_pair, wait_for


def fault(daemon, *words):
    return daemon.shell.run("rocemu", "fault", "--socket", daemon.socket, *words)


def start_traffic(daemon):
    """Returns the sender, and the number of its QP on rocemu1."""
    command = ["ib_write_bw", "-D", "600"]
    _, sender = start_pair([*command, "-d", "rocemu0"], [*command, "-d", "rocemu1"], daemon.start)
    wait_for("traffic", lambda: daemon.count("rx_write_requests"))
    (qp,) = next(client["qps"] for client in daemon.report("status")["clients"] if client["device"] == "rocemu1")
    assert (qp["type"], qp["state"]) == ("RC", "RTS")
    return sender, qp["qpn"]


def test_a_killed_qp_fails_its_program(daemon):
    sender, qpn = start_traffic(daemon)
    assert f"QP {qpn:#08x} RC RTS" in daemon.shell.output("rocemu", "status", "--socket", daemon.socket)
    result = fault(daemon, "kill-qp", "rocemu1", f"{qpn:#08x}")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert "Failed status 5" in finish(sender).output
    assert daemon.count("qp_failures") == 1


def test_a_broken_cq_is_explained(daemon):
    _, qpn = start_traffic(daemon)
    assert fault(daemon, "cq-error", "rocemu1", qpn).returncode == 0
    (incident,) = daemon.report("why")["incidents"]
    assert (incident["cause"], incident["qpn"], incident["status"]) == ("injected", qpn, "QP_FATAL")
    assert daemon.count("cq_overruns") == 1


def test_a_partition_separates_two_devices_and_no_others_until_it_is_cleared(start_daemon):
    daemon = start_daemon("--devices", 3)
    assert fault(daemon, "partition", "rocemu0", "rocemu1").stdout == "rule 1: drop,device=rocemu0,peer=rocemu1\n"

    def writes(target, source):
        command = ["ib_write_bw", "-n", 5, "-u", 10]
        return run_pair([*command, "-d", target], [*command, "-d", source], daemon.start)[1].status == 0

    assert [writes("rocemu0", "rocemu1"), writes("rocemu1", "rocemu0")] == [False, False]
    assert [writes("rocemu0", "rocemu2"), writes("rocemu2", "rocemu1"), writes("rocemu0", "rocemu0")] == [True] * 3
    assert fault(daemon, "clear", 1).returncode == 0
    assert writes("rocemu0", "rocemu1")


def test_a_removed_device_is_gone_for_everyone(daemon):
    sender, _ = start_traffic(daemon)
    assert fault(daemon, "remove-device", "rocemu1").returncode == 0
    assert "Failed status 5" in finish(sender).output
    assert [device["name"] for device in daemon.report("status")["devices"]] == ["rocemu0"]
    for command in (["ibv_devices"], ["ls", "/sys/class/infiniband"]):
        listing = finish(daemon.start(command)).output
        assert "rocemu0" in listing and "rocemu1" not in listing
    assert finish(daemon.start(["ibv_devinfo", "-d", "rocemu0"])).status == 0
    assert fault(daemon, "remove-device", "rocemu0").returncode == 0
    assert fault(daemon, "remove-device", "rocemu0").stderr == "rocemu: rocemu0 has been removed\n"
    assert "drop_device_removed" in daemon.shell.output("rocemu", "counters", "--socket", daemon.socket)


@pytest.mark.parametrize("words, complaint", [
    ([], "the fault must be"),
    (["kill-qp", "rocemu0"], "the fault must be"),
    (["add"], "the fault must be"),
    (["clear", "7"], "there is no rule 7"),
    (["partition", "rocemu0", "mlx5_0"], "'mlx5_0' is no device: the daemon has rocemu0, rocemu1"),
    (["cq-error", "rocemu0", "256"], "rocemu0 has no QP 0x000100"),
    (["kill-qp", "rocemu0", "0x1000000"], "'0x1000000' is no QP number"),
    (["kill-qp", "rocemu0", "256"], "rocemu0 has no QP 0x000100"),
    (["remove-device", "mlx5_0"], "there is no device 'mlx5_0': the daemon has rocemu0, rocemu1"),
])
def test_a_bad_fault_gets_one_line(daemon, words, complaint):
    result = fault(daemon, *words)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert complaint in result.stderr
