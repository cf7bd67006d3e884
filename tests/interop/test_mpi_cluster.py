"""Open MPI over UCX across three namespaces, with one daemon and one rank in each."""

from devices import Rocemu
from machines import HERE, Namespace
from switch import Switch
from test_mpi import KINDS, LARGE_BYTES, OVER_UCX

ADDRESSES = ["192.0.2.1", "192.0.2.2", "192.0.2.3"]


def test_three_hosts_verify_collectives_and_one_sided_operations(keep, scratch):
    switch = keep(Switch(scratch, mtu=4200))
    switch.run(f"mpicxx {HERE.parent}/end_to_end/mpi_check.cpp -o mpi_check")
    daemons = {}
    for address in ADDRESSES:
        host = keep(Namespace(scratch))
        switch.plug_in(host, [f"{address}/24"])
        daemons[address] = keep(Rocemu(host, "--iface eth0", [address]))
        daemons[address].await_link()

    namespaces = " ".join(f"{address}={rocemu.machine.name}" for address, rocemu in daemons.items())
    ranks = " : ".join(f"--host {address} -np 1 {rocemu.prefix} env UCX_TLS=rc_verbs,ud_verbs,self ./mpi_check"
                       for address, rocemu in daemons.items())
    # The hosts share their cores, so a rank must neither be bound to one nor spin on it.
    output = daemons[ADDRESSES[0]].machine.run(
        f"env NAMESPACES='{namespaces}' mpirun --allow-run-as-root --mca plm_rsh_agent {HERE}/mpi-agent "
        f"--mca plm_rsh_no_tree_spawn 1 --mca regx naive --bind-to none --mca mpi_yield_when_idle 1 "
        f"{' '.join(OVER_UCX)} {ranks}")

    assert output.splitlines() == [f"{kind}: verified on {len(ADDRESSES)} ranks" for kind in KINDS]
    for rocemu in daemons.values():
        counters = rocemu.counters()
        # A block from each other rank in all-to-all, and at least one in each of the other three.
        assert counters["rcvd_bytes"] >= (len(ADDRESSES) - 1 + 3) * LARGE_BYTES
        assert counters["rx_write_requests"] > 0 and counters["rx_read_requests"] > 0
        assert counters["qp_failures"] == 0
