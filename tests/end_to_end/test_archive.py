"""The archive of `tools/dev dist`, and the GitHub Action that installs it."""

import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest
from conftest import BUILD, ROOT, Daemon, Shell
from program_pairs import wait_for


@pytest.fixture(scope="module")
def archive():
    built = list(BUILD.glob("dist/rocemu-*.tar.gz"))
    if not built:
        pytest.skip("`tools/dev dist` has not been run, which works only on Debian 12")
    return built[0]


@pytest.fixture(scope="module")
def unpacked(archive, scratch):
    with tarfile.open(archive) as packed:
        packed.extractall(scratch / "my tools")
    (folder,) = (scratch / "my tools").iterdir()
    return folder


@pytest.fixture
def user(unpacked, folder):
    shell = Shell(unpacked, folder)
    yield shell
    shell.close()


def elf_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]


def test_it_is_small_and_holds_all_that_a_user_needs(archive, unpacked):
    assert archive.stat().st_size <= 25_000_000
    version = re.match(r"rocemu \((.+)\)", (ROOT / "debian/changelog").read_text())[1]
    assert archive.name == f"rocemu-{version}-{os.uname().machine}.tar.gz"
    assert {path.name for path in (unpacked / "bin").iterdir()} == {
        "rocemu", "rocemu-agent", "rocemu-rds", "rocemu-sdp", "rocemu-ssh", "rocemu-traffic"}
    assert (unpacked / "include/rocemu/dv.h").exists() and (unpacked / "share/man/man1/rocemu.1").exists()
    notices = (unpacked / "share/doc/rocemu/notices/README").read_text()
    assert all(f"{name}=" in notices for name in ("dpdk", "libnl3", "elfutils", "rdma-core", "fmtlib", "gcc-12"))


def test_it_needs_only_glibc_2_34_and_what_it_bundles(unpacked):
    bundled = {path.name for path in (unpacked / "lib/rocemu").iterdir()}
    programs = elf_files(unpacked)
    assert len(programs) > len(bundled) + 6
    for path in programs:
        listing = subprocess.check_output(["objdump", "--private-headers", path], text=True)
        needed = set(re.findall(r"NEEDED +(\S+)", listing)) - bundled
        assert {name for name in needed if not name.startswith("ld-linux")} <= {
            "libc.so.6", "libm.so.6", "libgcc_s.so.1"}
        assert max(map(int, re.findall(r" GLIBC_2\.(\d+)", listing)), default=0) <= 34, path
        assert max(map(int, re.findall(r" GCC_(\d+)", listing)), default=0) <= 11, path


def test_the_demo_and_perftest_run_under_a_path_with_spaces(user):
    assert len(json.loads(user.output("rocemu", "demo", "--json"))["results"]) > 5
    daemon = Daemon(user)
    daemon.pair(["ib_write_bw", "-d", "rocemu0"], ["ib_write_bw", "-d", "rocemu1"])
    libraries = {line.split(maxsplit=5)[5] for line in open(f"/proc/{daemon.process.pid}/maps") if ".so" in line}
    assert {os.path.basename(path).partition(".")[0] for path in libraries if "my tools" not in path} <= {
        "libc", "libm", "libgcc_s", "ld-linux-x86-64", "ld-linux-aarch64"}


def test_nothing_bundled_reaches_the_users_program(user):
    output = user.output("rocemu", "run", "--", "sh", "-c", "env; LD_DEBUG=libs ibv_devices 2>&1")
    assert "rocemu0" in output and "libnl-3" in output
    assert "lib/rocemu/" not in output and "LD_LIBRARY_PATH" not in output


def test_the_virtual_ports_work_and_the_others_say_where_they_are(user):
    def start(name, role, address):
        socket = user.folder / f"{name}.sock"
        user.start(["rocemu", "daemon", "--socket", socket, "--ip", f"{address}/24", "--vdev",
                    f"net_memif0,role={role},socket={user.folder}/link,socket-abstract=no"])
        wait_for("the daemon", socket.exists)
        return socket

    sockets = [start("a", "server", "192.0.2.1"), start("b", "client", "192.0.2.2")]
    for socket in sockets:
        wait_for("the link", lambda: "ACTIVE" in user.output("rocemu", "status", "--json", "--socket", socket))
    user.start(["rocemu", "run", "--socket", sockets[0], "--", "rocemu-traffic"])
    wait_for("the server", lambda: "18600" in user.output("rocemu", "status", "--json", "--socket", sockets[0]))
    user.output("rocemu", "run", "--socket", sockets[1], "--", "rocemu-traffic", "--count", 20, "192.0.2.1")
    user.output("rocemu", "run", "--vdev", f"net_vhost0,iface={user.folder}/vhost",
                "--ip", "192.0.2.1/24", "--", "true")

    in_own_network = ["unshare", "--map-root-user", "--net", "sh", "-ec",
                      "ip link add name eth0 up type veth peer name eth1; ip link set eth1 up;"
                      'exec rocemu run "$@" -- true', "-"]
    if user.run(*in_own_network[:3], "true").returncode != 0:
        pytest.skip("the rest needs a user namespace")
    user.output(*in_own_network, "--iface", "eth0")
    assert "use the Debian package" in user.run(*in_own_network, "--iface", "eth0", "--driver", "af_xdp").stderr


class Runner:
    """What the action finds on GitHub's machines."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        (folder / "temp dir").mkdir()

    def fake(self, name, script):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def action(self, *arguments, source=ROOT):
        environment = {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "RUNNER_TEMP": self.folder / "temp dir",
                       "GITHUB_PATH": self.folder / "path"}
        return subprocess.run([source / "packaging/action.sh", *arguments], env=environment, cwd=self.folder, text=True,
                              capture_output=True)

    def assert_has_rocemu(self, run):
        assert run.returncode == 0, run.stderr
        path = (self.folder / "path").read_text().splitlines()[-1]
        assert "rocemu1" in subprocess.check_output(["rocemu", "run", "--", "ibv_devices"], text=True,
                                                    env={"PATH": f"{path}:/usr/bin"})


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_the_action_installs_a_given_archive(archive, folder, scheme):
    runner = Runner(folder)
    name = shutil.copy(archive, folder / ("archive.tar.gz" if scheme else "$(touch x) a:b.tar.gz"))
    runner.assert_has_rocemu(runner.action("install", f"{scheme}{name}"))
    assert not (folder / "x").exists()


def test_the_action_builds_once_and_then_uses_its_cache(archive, folder):
    runner = Runner(folder)
    runner.fake("docker", "cat >/dev/null; echo half; exit 1")
    assert "::error::rocemu: the build has failed" in runner.action("install").stderr
    runner.fake("docker", f'tar -t | grep -x ./tools/dev >>log && cat "{archive}"')
    for _ in range(2):
        runner.assert_has_rocemu(runner.action("install", ""))
    assert (folder / "log").read_text() == "./tools/dev\n"


def test_the_actions_key_follows_the_source(folder):
    runner, source = Runner(folder), folder / "source"
    shutil.copytree(ROOT, source, ignore=lambda parent, _: ["build", ".git", "tests"] if parent == str(ROOT) else [])
    key = runner.action("key").stdout
    assert re.fullmatch(r"key=rocemu-\w+-\w{32}\n", key) and runner.action("key", source=source).stdout == key
    (source / "wire/psn.hpp").write_text("")
    assert runner.action("key", source=source).stdout != key


@pytest.mark.parametrize("content, message", [(None, "there is no file"), (b"text", "is not a .tar.gz archive")])
def test_the_action_names_a_bad_archive(folder, content, message):
    if content:
        (folder / "given").write_bytes(content)
    run = Runner(folder).action("install", "given")
    assert (run.returncode, message in run.stderr, (folder / "path").exists()) == (1, True, False)
