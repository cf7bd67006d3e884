"""--nodes makes a cluster without root: TCP crosses a bridge, and RDMA the built-in switch."""

import signal
import subprocess
from pathlib import Path

import pytest

from client_support import OVER_UCX, UCX_SETTINGS, await_more_data
from conftest import AS_ORDINARY_USER
from processes import processes_in
from program_pairs import finish, wait_for

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "-Urnm", "true"], stderr=subprocess.DEVNULL, **AS_ORDINARY_USER).returncode != 0,
    reason="user namespaces are forbidden here")
HOSTS = [f"node{number}" for number in range(4)]
AWAIT_PORT = 'await() { until rocemu on "$1" -- ss -Hltn sport = ":$2" | grep -q .; do sleep 0.01; done; }'


def in_cluster(shell, script, *options, **start_options):
    return shell.output("rocemu", "run", *(options or ["--nodes=2"]), "--", "sh", "-ec", f"{AWAIT_PORT}\n{script}",
                        **start_options).split()


@pytest.mark.parametrize("as_ordinary_user", [True, False])
def test_each_node_is_a_host_of_its_own(shell, as_ordinary_user):
    facts = """hostname; pwd; ip -o -4 address show eth0 | grep -o 'inet [^ ]*'; getent hosts node0 | cut -d' ' -f1
               ls /sys/class/infiniband /sys/class/infiniband/*/device/net; cat /sys/class/net/eth0/mtu"""
    assert in_cluster(shell, f'rocemu on node0 -- rocemu ssh node1 "{facts}"', as_ordinary_user=as_ordinary_user) == [
        "node1", str(shell.folder), "inet", "10.77.0.2/24", "10.77.0.1", "/sys/class/infiniband:", "rocemu1",
        "/sys/class/infiniband/rocemu1/device/net:", "eth0", "9000"]


def test_no_two_nodes_look_like_one_machine(shell):
    script = "for host in head node0 10.77.0.2; do rocemu-ssh $host cat /proc/sys/kernel/random/boot_id; done"
    assert len({*in_cluster(shell, script), Path("/proc/sys/kernel/random/boot_id").read_text().strip()}) == 4


def test_a_script_uses_its_own_names_and_subnets(shell):
    devices = ["--device=name=mlx5_0,gid-index=3,ip=192.168.1.10", "--device=name=mlx5_0,gid-index=3,ip=172.16.0.5/12"]
    script = """rocemu ssh node0 'ib_write_bw -F -d mlx5_0 -x 3 -n 50 >/dev/null &'
                await node0 18515; rocemu on node1 -- ib_write_bw -F -d mlx5_0 -x 3 -n 50 192.168.1.10 >/dev/null
                rocemu on node0 -- cat /sys/class/infiniband/mlx5_0/ports/1/hw_counters/rx_write_requests"""
    assert in_cluster(shell, script, "--nodes=2", *devices) == ["50"]


def test_memory_is_reached_as_directly_as_without_nodes(shell):
    script = """{} ibv_asyncwatch >/dev/null &
                until rocemu status --json | grep -o '"memory_access.*'; do sleep 0.01; done"""
    assert in_cluster(shell, script.format("rocemu on node1 --")) == in_cluster(shell, script.format(""), "--devices=1")


def test_link_down_cuts_tcp_too(shell):
    script = """rocemu on node1 -- sh -c 'while :; do nc.traditional -l -p 7000 </dev/null; done' &
                try() { await node1 7000
                        rocemu on node0 -- nc.traditional -z -w "$1" node1 7000 && echo yes || echo no; }
                try 60; rocemu link down node1; try 1; rocemu on node1 -- rdma link | grep -o 'state [A-Z]*' | head -n 1
                rocemu link up node1; try 60"""
    assert in_cluster(shell, script) == ["yes", "no", "state", "DOWN", "yes"]


def test_a_soft_roce_script_for_two_hosts(shell):
    script = """for host in node0 node1; do rocemu ssh $host rdma link add rxe0 type rxe netdev eth0; done
                rocemu ssh node0 'rping -s -a 10.77.0.1 -C 2 &'
                until rocemu ssh node0 rdma resource show cm_id | grep -q LISTEN; do sleep 0.01; done
                rocemu ssh node1 'rping -c -a node0 -C 2; ls /sys/class/infiniband'
                rocemu ssh node1 cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rx_read_requests
                for host in node0 node1; do rocemu ssh $host 'rdma link delete rxe0; rdma link'; done"""
    assert in_cluster(shell, script) == ["rxe0", "2"]


ADD_RXE = "rdma link add rxe0 type rxe netdev eth0"
PING_NODE0 = """ping_node0() {
                  rocemu ssh -f node0 rping -s -a 10.77.0.1 -C 2
                  until rocemu ssh node0 rdma resource show cm_id | grep -q LISTEN; do sleep 0.01; done
                  "$@" rping -c -a node0 -C 2
                }"""


@pytest.mark.parametrize("hosts", ["head node0", "node0 head"])
def test_the_head_becomes_a_host_like_any_other_once_it_adds_a_device(shell, hosts):
    script = f"""{PING_NODE0}
                 for host in {hosts}; do rocemu ssh $host {ADD_RXE}; done
                 ls /sys/class/infiniband; ping_node0
                 rocemu counters rxe0 | grep rx_read_requests; rocemu counters node0 | grep rx_read_requests
                 rdma link delete rxe0; rocemu ssh node0 ls /sys/class/infiniband"""
    assert in_cluster(shell, script) == ["rxe0", "rx_read_requests", "2", "rx_read_requests", "0", "rxe0"]


def test_namesakes_are_told_apart_on_the_head_and_mean_the_own_device_on_a_node(shell):
    script = """ls /sys/class/infiniband; ibv_devinfo -d node1.mlx5_0 | head -n 1
                rocemu on node1 -- rocemu fault add drop,device=mlx5_0 >/dev/null
                rocemu on node1 -- rocemu counters mlx5_0 | head -n 1"""
    assert in_cluster(shell, script, "--nodes=2", *["--device=name=mlx5_0"] * 2) == [
        "node0.mlx5_0", "node1.mlx5_0", "hca_id:", "node1.mlx5_0", "counter", "node1/mlx5_0"]


def test_a_new_device_takes_over_the_rules_and_the_cable_of_the_one_that_it_replaces(shell):
    script = f"""{PING_NODE0}
                 state() {{ rocemu ssh node1 cat /sys/class/infiniband/rxe0/ports/1/state; }}
                 rocemu fault add duplicate,device=node1,opcode=read-request >/dev/null
                 rocemu link down node1; rocemu ssh node1 {ADD_RXE}; state
                 rocemu ssh node1 rdma link delete rxe0; rocemu link up node1; rocemu ssh node1 {ADD_RXE}; state
                 ping_node0 rocemu ssh node1; rocemu fault list | awk '/duplicate/ {{ print ($3 > 0) }}'"""
    assert in_cluster(shell, script) == ["1:", "DOWN", "4:", "ACTIVE", "1"]


def test_the_launcher_treats_input_and_the_shell_as_ssh_does(shell):
    script = """printf 'node0\\nnode1\\n' | while read host; do rocemu-ssh -nq $host 'cat; hostname'; done
                SHELL=/bin/bash rocemu-ssh -oConnectTimeout=1 -l me node1 '[[ 1 ]] && rocemu-ssh localhost hostname'
                echo piped | rocemu-ssh -oCompression=no me@node0 cat"""
    assert in_cluster(shell, script) == ["node0", "node1", "node1", "piped"]


def mpi_job(mpi_check, *arguments):
    return ["mpirun", "--host", ",".join(HOSTS), "--mca", "mpi_yield_when_idle", "1", "--bind-to", "none", *OVER_UCX,
            "-x", "UCX_TLS=rc_verbs,ud_verbs,sm,self", "-x", "UCX_RC_TIMEOUT=20ms", mpi_check, *arguments]


def test_open_mpi_runs_on_four_nodes_with_no_launcher_given(shell, mpi_check):
    script = '"$@" && rocemu counters --nonzero | grep rx_write_requests'
    output = shell.output("rocemu", "run", "--nodes=4", "--", "sh", "-c", script, "-", *mpi_job(mpi_check),
                          env={"TMPDIR": shell.folder, **UCX_SETTINGS})
    *verdicts, counted = output.splitlines()
    assert len(verdicts) == 5 and all(line.endswith("verified on 4 ranks") for line in verdicts)
    assert [int(count) > 0 for count in counted.split()[1:]] == [True] * 4


def test_why_names_a_node_that_is_cut_off_in_mid_run(start_daemon, mpi_check):
    daemon = start_daemon("--nodes=4")
    launcher = dict.fromkeys(["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"], "rocemu-ssh")
    job = daemon.start(["rocemu", "on", "node0", "--", *mpi_job(mpi_check, "for-ever")],
                       env={"TMPDIR": daemon.shell.folder, **launcher, **UCX_SETTINGS})
    assert any("fetch-and-add: verified on 4 ranks" in line for line in job.stdout)
    await_more_data(daemon)
    daemon.command("link", "down", "node2")

    def explanations():
        return [each["explanation"] for each in daemon.report("why")["incidents"] if each["cause"] == "link-down"]

    assert all("node2" in text for text in wait_for("a failure", explanations))


def test_nothing_is_left_after_sigkill(shell):
    script = "rocemu ssh node1 'ls /sys/class/infiniband >/dev/null; setsid -f sleep 1000; readlink /proc/self/ns/net'"
    mounts, hosts = (Path(path).read_text() for path in ("/proc/self/mountinfo", "/etc/hosts"))
    run = shell.start(["rocemu", "run", "--nodes=2", "--", "sh", "-c", f"{script}; exec sleep 1000"],
                      env={"TMPDIR": shell.folder})
    namespace = run.stdout.readline().strip()
    assert processes_in(namespace) and list(shell.folder.iterdir())
    run.send_signal(signal.SIGKILL)
    wait_for("the node to empty", lambda: not processes_in(namespace) and not list(shell.folder.iterdir()))
    assert finish(run).status == -signal.SIGKILL
    assert (mounts, hosts) == tuple(Path(path).read_text() for path in ("/proc/self/mountinfo", "/etc/hosts"))


def test_where_user_namespaces_are_forbidden_the_remedy_is_given(shell):
    script = ("echo 0 >/proc/sys/user/max_user_namespaces; "
              "exec setpriv --bounding-set=-all --inh-caps=-all rocemu run --nodes 2 -- true")
    result = shell.run("unshare", "-Ur", "sh", "-c", script)
    assert result.returncode == 125 and len(result.stderr.splitlines()) == 1
    assert "apparmor_restrict_unprivileged_userns" in result.stderr and "rocemu on rocemu0" in result.stderr


def test_a_child_in_another_network_namespace_is_told_so_and_the_remedy_works(daemon):
    for command in (["ibv_devices"], ["rdma", "dev"], ["ls", "/sys/class/infiniband/rocemu0"]):
        result = daemon.shell.run("rocemu", "run", "--", "unshare", "-Urn", *command)
        assert result.returncode != 0 and "another network namespace" in result.stderr
    remedy = ["unshare", "-Urn", "rocemu", "run", "--socket", daemon.socket, "--"]
    assert daemon.shell.output(*remedy, "sh", "-c", "ibv_devinfo; rdma dev; ls /sys/class/infiniband").count(
        "rocemu1") == 3


def test_an_installation_under_a_path_with_a_space_works_on_nodes(shell):
    shell.output("cp", "-a", shell.installation, "my tools")
    assert shell.output("my tools/bin/rocemu", "run", "--nodes=2", "--", "my tools/bin/rocemu-ssh", "node1",
                        "ls /sys/class/infiniband") == "rocemu1\n"
