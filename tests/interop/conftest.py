"""Fixtures for the interoperability matrix, which docs/reference/interop.md describes."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from links import SETUPS, Trial, open_link
from machines import HERE, Namespace

FAULT_COUNTERS = ["drop_bad_icrc", "drop_bad_ip_checksum", "drop_bad_ip_header", "drop_bad_length", "drop_bad_mad",
                  "drop_bad_pkey", "drop_bad_qkey", "drop_bad_version", "drop_truncated", "drop_wrong_peer"]

# Python runs no clean-up after these by itself, and namespaces would be left behind.
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # Once the kernel's RDS has had a peer it keeps calling it, which would show in the counters of later tests.
    items.sort(key=lambda item: item.path.name == "test_rxe_rds.py")
    # The short part has the basic rows on one link, over IPv4.
    for item in items:
        if item.get_closest_marker("basic"):
            chosen = item.callspec.params
            if chosen["link"] == SETUPS[0] and chosen["family"] == "ipv4":
                item.add_marker("short")


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    """A test against soft-RoCE that has passed must also have had sound frames cross both ways."""
    for trial in item.funcargs.values():
        if isinstance(trial, Trial):
            counted = trial.counted()
            assert counted["sent_pkts"] > 0 and counted["rcvd_pkts"] > 0
            assert [name for name in FAULT_COUNTERS if counted[name]] == []


@pytest.fixture(scope="session")
def scratch():
    """Skips the tests that cannot run here. Pytest's own folders have paths too long for a socket."""
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    with tempfile.TemporaryDirectory(prefix="rocemu-interop-") as name:
        try:
            with Namespace(Path(name)):
                pass
        except subprocess.CalledProcessError:
            pytest.skip("network namespaces cannot be made here")
        yield Path(name)


@pytest.fixture(scope="session")
def guest_kernel(scratch):
    """Fetched apart from the first boot, which has a time limit and no network."""
    if os.uname().machine != "x86_64" or not Path("/dev/net/tun").exists():
        pytest.skip("the guest needs an x86-64 host with tap devices")
    subprocess.run([HERE / "rxe-guest", "--prepare"], check=True)


@pytest.fixture
def keep():
    """Enters a context manager for the rest of the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session", params=SETUPS, ids=str)
def link(request, scratch, guest_kernel):
    with open_link(request.param, scratch) as opened:
        yield opened


@pytest.fixture(params=["ipv4", "ipv6"])
def family(request):
    return request.param


def conduct(trial):
    yield trial
    trial.server.end_jobs()
    trial.client.end_jobs()
    print(trial.link.rocemu.daemon)
    if trial.link.rocemu.daemon.is_running():
        print(dict(trial.counted()))


@pytest.fixture(params=["server", "client"])
def trial(request, link, family):
    """Runs a test with rocemu in each role."""
    yield from conduct(Trial(link, family, we_serve=request.param == "server"))


@pytest.fixture(scope="module", params=SETUPS, ids=str)
def adaptive_link(request, scratch, guest_kernel):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with open_link(replace(request.param, recovery="adaptive"), Path(folder)) as opened:
            yield opened


@pytest.fixture(params=["server", "client"])
def adaptive_trial(request, adaptive_link, family):
    yield from conduct(Trial(adaptive_link, family, we_serve=request.param == "server"))


@pytest.fixture
def even_trial(link, family):
    """For a test in which both sides play both roles."""
    yield from conduct(Trial(link, family, we_serve=True))
