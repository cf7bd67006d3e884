"""Debian's own programs on librdmacm and libfabric, unmodified and unprivileged.

Some of them can fall back to TCP, so each test also shows from the counters that the data crossed the devices.
"""

import hashlib
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from client_support import BAD_NETWORK, assert_counters_agree_with_capture
from program_pairs import finish, free_port, is_listening, wait_for
from wireshark import decode

SERVER, CLIENT = "127.77.0.1", "127.77.0.2"
SOCKETS_OVER_RDMA = {"LD_PRELOAD": next(Path("/usr/lib").glob("*/rsocket/librspreload.so"))}


def serve(daemon, command, **options):
    server = daemon.start(command.split(), **options)
    wait_for("the server to listen", lambda: daemon.report("status")["listeners"] or server.poll() is not None)
    return server


def succeed(process):
    outcome = finish(process)
    assert outcome.status == 0, outcome.output
    return outcome.output


def run_both(daemon, server_command, client_command, **options):
    server = serve(daemon, server_command, **options)
    # Together, because either could fill its pipe and stall the other.
    with ThreadPoolExecutor() as pool:
        return list(pool.map(succeed, [server, daemon.start(client_command.split(), **options)]))


def assert_crossed(daemon, least_bytes):
    assert daemon.count("rcvd_bytes") > least_bytes
    assert daemon.count("cm_rx_rtu") + daemon.count("cm_rx_sidr_rep") > 0
    assert daemon.count("cm_retries") == 0


def write_noise(path, size):
    data = random.Random(1).randbytes(size)
    path.write_bytes(data)
    return hashlib.sha256(data).digest()


def checksum(path):
    return hashlib.sha256(path.read_bytes()).digest()


@pytest.mark.parametrize("server, client", [
    (f"-a {SERVER}", f"-a {SERVER} -I {CLIENT}"),
    ("-a ::", "-a fd77::1 -I fd77::2"),
    ("-a 0.0.0.0 -q", "-a 127.0.0.1 -q"),
], ids=["ipv4", "ipv6", "loopback-own-qp"])
def test_rping(daemon, server, client):
    options = "-V -v -C 50 -S 5000"
    server_output, client_output = run_both(daemon, f"rping -s {server} {options}", f"rping -c {client} {options}")
    assert server_output.count("server ping data") == client_output.count("ping data") == 50
    assert (daemon.count("rx_read_requests"), daemon.count("rx_write_requests")) == (50, 50)
    assert_crossed(daemon, 50 * 5000)


@pytest.mark.parametrize("program, options", [
    ("ucmatose", ""), ("ucmatose", "-m -t 32 -a 12"), ("udaddy", ""),
], ids=["ucmatose", "ucmatose-migrating", "udaddy"])
def test_many_connections(daemon, program, options):
    command = f"{program} -c 20 -C 10 -S 1000 {options}"
    for output in run_both(daemon, command, f"{command} -s {SERVER} -b {CLIENT}"):
        assert "return status 0" in output
    assert daemon.count("completed_recvs") == 2 * 20 * 10
    assert_crossed(daemon, 2 * 20 * 10 * 1000)


def test_mckey(start_daemon):
    daemon = start_daemon("--devices", 3)
    command = "stdbuf -oL mckey -m 239.1.1.1 -C 10 -S 1000 -b"
    receivers = [daemon.start(f"{command} {address}".split()) for address in (SERVER, SERVER, CLIENT)]

    def members():
        devices = daemon.report("status")["devices"]
        return sum(len(group["qpns"]) for device in devices for group in device["multicast_groups"])

    wait_for("the receivers to join", lambda: members() == 3)
    succeed(daemon.start(f"{command} 127.77.0.3 -s -o".split()))
    for receiver in receivers:
        assert "return status 0" in succeed(receiver)
    assert [daemon.count(name) for name in ("sent_pkts", "completed_recvs", "drop_not_joined")] == [10, 30, 10]


def test_rdma_server_and_client(daemon):
    outputs = run_both(daemon, "rdma_server", f"rdma_client -s {SERVER}")
    assert all("end 0" in output for output in outputs)
    assert daemon.count("completed_recvs") == 2


@pytest.mark.parametrize("program", [
    *[f"ib_{operation}_{kind}" for operation in ("send", "write", "read", "atomic") for kind in ("bw", "lat")],
    "ib_send_bw -c UD", "ib_write_bw -q 16",
])
def test_perftest(daemon, program):
    command = f"{program} -R -n 200 -p {free_port()}"
    _, output = run_both(daemon, command, f"{command} {SERVER}")
    size, iterations = output.split("#bytes")[1].splitlines()[1].split()[:2]
    assert int(iterations) >= 200
    assert_crossed(daemon, int(iterations) * int(size))


@pytest.mark.parametrize("test, counter", [
    ("rc_lat", "completed_recvs"), ("rc_bi_bw", "completed_recvs"), ("rc_rdma_write_poll_lat", "rx_write_requests"),
    ("rc_rdma_read_bw", "rx_read_requests"), ("ver_rc_compare_swap", "rx_atomic_requests"),
])
def test_qperf(daemon, test, counter):
    port = free_port()
    server = daemon.start(["qperf", "-lp", port])
    wait_for("qperf to listen", lambda: is_listening(port))
    output = succeed(daemon.start(f"qperf {SERVER} -lp {port} -cm1 -t 1 {test} quit".split()))
    assert re.search(rf"{test}:\n +\w+ += +[0-9]", output)
    assert daemon.count(counter) > 10
    assert_crossed(daemon, 0)
    wait_for("the server to end", lambda: server.poll() is not None)


@pytest.mark.parametrize("verb, counter", [
    ("write", "rx_write_requests"), ("read", "rx_read_requests"), ("send", "completed_recvs"),
])
def test_fio(daemon, verb, counter):
    job = "fio --ioengine=rdma --port=8998 --bs=4k --size=256k"
    _, output = run_both(daemon, f"{job} --name=server --rw=read --iodepth=64",
                         f"{job} --name=client --rw=write --iodepth=4 --hostname={SERVER} --verb={verb}")
    assert "io=256KiB" in output  # A client that is rejected exits with 0 too.
    assert daemon.count(counter) >= 64
    assert_crossed(daemon, 256 << 10)


@pytest.mark.parametrize("program, options", [("rstream", ""), ("rstream", "-T b"), ("riostream", "")])
def test_streams(daemon, program, options):
    command = f"{program} -T v {options} -S 65536 -C 20 -I 2"
    for output in run_both(daemon, command, f"{command} -s {SERVER}"):
        assert re.search(r"custom +64k +20 +2 ", output)
    assert_crossed(daemon, 2 * 65536 * 20 * 2)


def test_rcopy_of_100_megabytes(daemon):
    folder = daemon.shell.folder
    expected = write_noise(folder / "in.bin", 100_000_000)
    serve(daemon, "rcopy")
    succeed(daemon.start(f"rcopy in.bin {SERVER}:out.bin".split()))
    assert checksum(folder / "out.bin") == expected
    assert_crossed(daemon, 100_000_000)


def test_netcat_under_the_socket_preload(daemon):
    folder = daemon.shell.folder
    expected = write_noise(folder / "in.bin", 5_000_000)
    with open(folder / "out.bin", "wb") as received, open(folder / "in.bin", "rb") as sent:
        server = serve(daemon, "nc.traditional -n -l -p 7001", env=SOCKETS_OVER_RDMA, stdout=received)
        succeed(daemon.start(f"nc.traditional -n -q 1 {SERVER} 7001".split(), env=SOCKETS_OVER_RDMA, stdin=sent))
        succeed(server)
    assert checksum(folder / "out.bin") == expected
    assert_crossed(daemon, 5_000_000)


def test_iperf_under_the_socket_preload(daemon):
    outputs = run_both(daemon, "iperf -s -P 1", f"iperf -c {SERVER} -n 20M", env=SOCKETS_OVER_RDMA)
    assert all("20.0 MBytes" in output for output in outputs)
    assert_crossed(daemon, 20 << 20)


@pytest.mark.parametrize("provider, endpoint, size", [
    ("verbs", "msg", 65536), ("verbs", "dgram", 2048),
    ("verbs;ofi_rxm", "rdm", 4096), ("verbs;ofi_rxm", "rdm", 1 << 20),
])
def test_fi_pingpong(daemon, provider, endpoint, size):
    port = free_port()
    command = ["fi_pingpong", "-p", provider, "-e", endpoint, "-c", "-I", 20, "-S", size]
    server = daemon.start([*command, "-B", port])
    wait_for("fi_pingpong to listen", lambda: is_listening(port) or server.poll() is not None)
    client = daemon.start([*command, "-P", port, SERVER])
    assert all("=20 " in succeed(process) for process in (client, server))
    assert daemon.count("rcvd_bytes") > 2 * 20 * size


def test_rping_verifies_its_data_over_a_bad_network(start_daemon):
    daemon = start_daemon(*BAD_NETWORK)
    options = f"-a {SERVER} -C 20 -S 65000 -V"
    for output in run_both(daemon, f"rping -s {options}", f"rping -c -I {CLIENT} {options}"):
        assert "mismatch" not in output and "failed" not in output
    assert daemon.count("rx_write_requests") == daemon.count("rx_read_requests") == 20
    assert_counters_agree_with_capture(daemon)


def test_ten_thousand_connections(daemon):
    succeed(daemon.start(["rdmacm_test", "[churn]"]))
    assert [daemon.count(name) for name in ("cm_rx_rtu", "completed_recvs", "cm_rx_drep")] == [10_000] * 3
    assert daemon.count("cm_retries") + daemon.count("drop_") == 0

    def is_empty(status):
        return (status["cm_ids"], status["clients"]) == (0, []) and all(
            device["cm_exchanges"] == 0 and not any(device["objects"].values()) for device in status["devices"])

    wait_for("time-wait to end", lambda: is_empty(daemon.report("status")))


def test_with_no_listener_or_no_such_address_a_program_is_told_at_once(daemon):
    rejected = finish(daemon.start(f"rping -c -a {SERVER} -C 1".split()))
    assert rejected.status != 0 and "RDMA_CM_EVENT_REJECTED, error 8" in rejected.output
    lost = finish(daemon.start("rping -c -a 127.77.0.9 -C 1".split()))
    assert lost.status != 0 and "RDMA_CM_EVENT_ADDR_ERROR" in lost.output
    assert daemon.count("cm_retries") == 0


def test_wireshark_reads_the_connection_managers_messages(start_daemon):
    daemon = start_daemon("--capture", "cm.pcap")
    run_both(daemon, f"rping -s -a {SERVER} -p 7000 -C 1", f"rping -c -a {SERVER} -I {CLIENT} -p 7000 -C 1")
    daemon.stop()
    fields = ["_ws.col.Info", "infiniband.cm.req.serviceid.dport", "infiniband.cm.req.ip_cm.sip4"]
    request, *later = decode(daemon.shell, "cm.pcap", *fields, only="infiniband.mad")
    assert request == ("CM: ConnectRequest", f"{7000:#06x}", CLIENT)
    assert [info.split()[1] for info, *_ in later[:3]] == ["ConnectReply", "ReadyToUse", "DisconnectRequest"]


def test_a_connection_that_was_stalled_when_its_program_was_killed_is_remembered(start_daemon):
    daemon = start_daemon("--fault", "drop")
    client = daemon.start(f"rping -c -a {SERVER} -I {CLIENT} -C 1".split())
    stalled, = wait_for("the stall", lambda: daemon.report("why")["incidents"])
    client.terminate()
    output = finish(client).output
    remembered, = daemon.report("why")["incidents"]
    assert (remembered["kind"], remembered["cause"]) == ("stall", stalled["cause"])
    assert f"[{stalled['cause']}]" in output
