"""The client library as the dynamic loader sees it."""

import re
import subprocess

import pytest

HOOKS = """
    dlopen write fstat fstat64 __fxstat __fxstat64 read __read_chk pread pread64 getifaddrs freeifaddrs
    open open64 openat openat64 __open_2 __open64_2 __openat_2 __openat64_2 fopen fopen64 freopen freopen64
    stat stat64 lstat lstat64 fstatat fstatat64 statx __xstat __xstat64 __lxstat __lxstat64 __fxstatat __fxstatat64
    access eaccess euidaccess faccessat opendir scandir scandir64 glob glob64 chdir getcwd
    readlink readlinkat __readlink_chk __readlinkat_chk realpath __realpath_chk canonicalize_file_name
    getxattr lgetxattr listxattr llistxattr
    madvise mlock mlock2 mlockall munlock munlockall poll ppoll epoll_wait epoll_pwait sched_yield
    socket bind connect setsockopt getsockname recvmsg recvfrom __recvfrom_chk
    execv execve execvp execvpe posix_spawn posix_spawnp
""".split()


def exported(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], check=True, capture_output=True, text=True)
    return {line.split()[2] for line in listing.stdout.splitlines() if line.split()[1] == "T"}


@pytest.fixture
def library(installation):
    return next(installation.glob("**/librocemu-verbs.so.0"))


def test_it_exports_every_public_verb_at_its_version_and_little_else(library):
    stock_path = subprocess.run(["g++", "-print-file-name=libibverbs.so"], check=True, capture_output=True, text=True)
    stock = {name for name in exported(stock_path.stdout.strip()) if re.search(r"@IBVERBS_1\.0|@@IBVERBS_1", name)}
    stock = {name for name in stock if "_kern" not in name}
    ours = exported(library)
    assert len(stock) > 60
    assert stock - ours == set()
    cm_calls = {name for name in ours if name.startswith("rdma_")}
    stock_cm = exported(stock_path.stdout.strip().replace("ibverbs", "rdmacm"))
    assert cm_calls < {name.partition("@")[0] for name in stock_cm}
    ours -= cm_calls
    assert {name for name in ours if not re.match(r"_?ibv_\w+@", name)} - stock == {*HOOKS, "ibv_query_gid_type"}


@pytest.mark.parametrize("name", ["libibverbs.so.1", "libibverbs.so", "/opt/anywhere/libibverbs.so.1"])
def test_dlopen_finds_the_devices_and_keeps_the_callers_runpath(shell, name):
    assert shell.output("rocemu", "run", "--", "dlopen_user", name).split() == ["rocemu0", "rocemu1"]


def test_dlvsym_finds_verbs_of_the_first_version_that_work(shell):
    source = """
        #include <dlfcn.h>
        #include <cstdio>
        void* library = dlopen("libibverbs.so.1", RTLD_NOW);
        template <typename Result> Result call(const char* name, void* argument) {
          return reinterpret_cast<Result (*)(void*)>(dlvsym(library, name, "IBVERBS_1.0"))(argument);
        }
        int main() {
          int count = 0;
          void* device = call<void**>("ibv_get_device_list", &count)[1];
          void* pd = call<void*>("ibv_alloc_pd", call<void*>("ibv_open_device", device));
          std::printf("%d %s %d", count, call<char*>("ibv_get_device_name", device), call<int>("ibv_dealloc_pd", pd));
        }"""
    shell.output("g++", "-x", "c++", "-", input=source)
    assert shell.output("rocemu", "run", "--", "./a.out") == "2 rocemu1 0"


def test_a_program_can_be_linked_with_it_instead(daemon, library):
    source = "#include <infiniband/verbs.h>\nint main() { int count = 0; ibv_get_device_list(&count); return count; }"
    daemon.shell.output("g++", "-x", "c++", "-", "-o", "count", f"-L{library.parent}", f"-Wl,-rpath,{library.parent}",
                        "-lrocemu-verbs", "-libverbs", input=source)
    assert daemon.shell.run("./count", env={"ROCEMU_SOCKET": daemon.socket}).returncode == 2


def test_a_sanitized_program_starts(shell):
    shell.output("g++", "-x", "c++", "-", "-fsanitize=address", input="int main() {}")
    assert shell.run("rocemu", "run", "--", "./a.out").returncode == 0


def test_without_a_daemon_a_program_is_told_in_one_line(shell, library):
    environment = {"LD_PRELOAD": library, "ROCEMU_SOCKET": "absent.sock"}
    assert shell.run("true", env=environment).stderr == ""
    result = shell.run("ibv_devices", env=environment)
    assert result.returncode != 0
    assert result.stderr.count("rocemu: no daemon listens at absent.sock") == 1
