"""Programs get the devices however they load the libraries, and are told when they cannot."""

import os
import shutil
from pathlib import Path

import pytest

LIBRARIES = next(Path("/usr/lib").glob("*/libibverbs.so.1")).parent
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")

OPENS_DEVICE = """
#include <infiniband/verbs.h>
#include <stdio.h>
int use(void) {
  struct ibv_device **list = ibv_get_device_list(NULL);
  return list && *list && ibv_open_device(*list) ? puts((*list)->name) < 0 : 1;
}
"""
MAIN = "int main(void) { return use(); }"
# A plugin's own `which` must still win over the program's, since that is what RTLD_DEEPBIND is for.
PLUGIN = """
#include <rdma/rdma_cma.h>
#include <netdb.h>
#include <stdio.h>
const char *which(void) { return "plugin"; }
int use(void) {
  struct addrinfo *own;
  struct rdma_cm_id *id;
  char type[16];
  FILE *file = fopen("/sys/class/infiniband/rocemu0/ports/1/link_layer", "r");
  if (!file || !fgets(type, sizeof type, file) || getaddrinfo("127.77.0.2", NULL, NULL, &own)) return 1;
  if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) || rdma_bind_addr(id, own->ai_addr)) return 2;
  return !ibv_alloc_pd(id->verbs) || printf("%s %s %s", which(), ibv_get_device_name(id->verbs->device), type) < 0;
}
"""
LOADER = """
#include <dlfcn.h>
#include <stdio.h>
const char *which(void) { return "program"; }
int main(int count, char **words) {
  void *plugin = dlopen(words[1], (count > 2 ? RTLD_NOW : RTLD_LAZY) | RTLD_DEEPBIND);
  if (!plugin || dlerror()) return puts(dlerror()), 3;
  return ((int (*)(void))dlsym(plugin, "use"))() || dlclose(plugin);
}
"""
MOVES_DATA = """if True:
    import ctypes, os, sys
    from pyverbs.device import Context
    {}
    Context(name="rocemu0")
    print(*os.listdir("/sys/class/infiniband/rocemu0/ports"), ctypes.CDLL(None).prctl(3))
"""


def compile_c(shell, name, source, *options):
    shell.output("gcc", "-x", "c", "-", "-x", "none", "-o", name, *options, input=source)
    return f"./{name}"


def under_run(shell, *command, **options):
    return shell.run("rocemu", "run", "--", *command, **options)


def test_a_renamed_libibverbs_is_replaced(shell):
    shutil.copy(LIBRARIES / "libibverbs.so.1", shell.folder / "libibverbs-0a1b2c3d.so.1.14.44.0")
    result = under_run(shell, "dlopen_user", "./libibverbs-0a1b2c3d.so.1.14.44.0")
    assert result.stdout.split() == ["rocemu0", "rocemu1"]


@pytest.mark.parametrize("flags", ["RTLD_LOCAL", "RTLD_DEEPBIND"])
def test_the_copies_in_a_wheel_work(shell, flags):
    """As auditwheel does, this renames both libraries, also where one refers to the other."""
    names = {b"libibverbs.so.1": b"libibverbs-a.so", b"librdmacm.so.1": b"librdmacm-b.so"}
    for old, new in names.items():
        content = (LIBRARIES / old.decode()).read_bytes()
        for each in names.items():
            content = content.replace(*each)
        (shell.folder / new.decode()).write_bytes(content)
    compile_c(shell, "extension.so", PLUGIN, "-shared", "-fPIC", *map(bytes.decode, names.values()),
              "-Wl,-rpath,$ORIGIN")
    script = f"import ctypes, os; assert ctypes.CDLL('./extension.so', os.{flags}).use() == 0"
    result = under_run(shell, "/usr/bin/python3", "-c", script, env={"LD_LIBRARY_PATH": shell.folder})
    assert (result.stdout, result.stderr) == ("plugin rocemu1 Ethernet\n", "")


@pytest.mark.parametrize("words", [["libplugin.so"], ["libplugin.so", "now"], ["$ORIGIN/plugins/libplugin.so"]])
def test_a_deeply_bound_plugin_gets_the_devices_and_keeps_its_own_symbols(shell, words):
    shell.output("mkdir", "plugins")
    compile_c(shell, "plugins/libplugin.so", PLUGIN, "-shared", "-fPIC", "-lrdmacm", "-libverbs",
              "-Wl,-z,relro,-z,now" if "now" in words else "-Wl,-z,lazy")
    loader = compile_c(shell, "loader", LOADER, "-rdynamic", "-Wl,-rpath,$ORIGIN/plugins")
    result = under_run(shell, loader, *words)
    assert (result.returncode, result.stdout, result.stderr) == (0, "plugin rocemu1 Ethernet\n", "")


def test_a_program_that_is_not_dumpable_opens_a_device_and_stays_so(shell):
    result = under_run(shell, "/usr/bin/python3", "-c", MOVES_DATA.format("ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"))
    assert (result.stdout, result.stderr) == ("1 0\n", "")


@needs_root
def test_a_server_that_drops_its_privileges_first_moves_data(shell):
    drop = compile_c(shell, "drop.so", """
        #include <stdlib.h>
        #include <unistd.h>
        __attribute__((constructor)) static void drop(void) { if (setgid(65534) || setuid(65534)) abort(); }""",
                     "-shared", "-fPIC")
    # The tests' own rping is a script, whose exec() would make the process dumpable again.
    preloads = f"{shell.installation}/bin/libkeep_cm_channel.so:$LD_PRELOAD:{drop}"
    script = f"""LD_PRELOAD={preloads} /usr/bin/rping -s -a 127.77.0.1 -C 3 -V &
                 until setpriv --reuid=65534 rdma resource show cm_id | grep -q LISTEN; do sleep 0.01; done
                 rping -c -a 127.77.0.1 -C 3 -V && wait $!
                 setpriv --reuid=65534 cat /sys/class/infiniband/rocemu0/ports/1/hw_counters/rx_read_requests"""
    result = under_run(shell, "sh", "-ec", script, as_ordinary_user=False)
    assert (result.returncode, result.stdout) == (0, "3\n"), result.stderr


def static_verbs(shell, *options):
    return compile_c(shell, "own_copy", OPENS_DEVICE + MAIN, *options, LIBRARIES / "libibverbs.a", "-lnl-route-3",
                     "-lnl-3")


@pytest.mark.parametrize("starter", [[], ["env"], ["sh", "-c", '"$0"; exit'],
                                     ["/usr/bin/python3", "-c", "import os, sys; os.waitpid(os.posix_spawn("
                                      "sys.argv[1], ['x'], os.environ), 0)"]], ids=["run", "env", "sh", "spawn"])
def test_a_static_program_is_named_with_the_cause(shell, starter):
    result = under_run(shell, *starter, static_verbs(shell, "-static"))
    assert result.stderr.count("./own_copy cannot use rocemu's devices, because it is linked statically") == 1


def test_a_static_copy_of_libibverbs_is_named_with_the_cause(shell):
    assert "own_copy (process" in under_run(shell, static_verbs(shell)).stderr


@pytest.mark.parametrize("command", [
    "env -i ibv_devices", "LD_PRELOAD=libm.so.6 ibv_devices", "env -i sh -c 'ibv_devices | cat'",
    "./sudo -i A=b ibv_devices"])
def test_a_program_that_has_lost_the_preload_is_named_with_the_cause(shell, command):
    shell.output("sh", "-c", """printf '#!/bin/sh\\nexec env "$@" 2>/dev/null' >sudo; chmod +x sudo""")
    assert "ibv_devices cannot use rocemu's devices, because it is started without LD_PRELOAD" in under_run(
        shell, "sh", "-c", command).stderr


@needs_root
def test_a_setuid_program_is_named_with_the_cause(shell):
    program = shutil.copy(shutil.which("ibv_devices"), shell.folder)
    os.chown(program, 65533, 65533)
    os.chmod(program, 0o4755)
    assert "because it is setuid" in under_run(shell, program).stderr


def test_programs_that_have_no_use_for_rdma_are_not_named(shell):
    plain = compile_c(shell, "plain", "int main(void) { return 0; }", "-static")
    loader = next(Path("/lib64").glob("ld-linux*"))
    result = under_run(shell, loader, "/bin/sh", "-ec", f"{plain}; env -i true; env -i $(which rocemu) --version")
    assert (result.returncode, result.stderr) == (0, "")
