"""Usage: pack.py BUILD OUTPUT. Packs a build's `archive-programs` into OUTPUT/rocemu-VERSION-ARCH.tar.gz."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OLDEST_GLIBC = (2, 34)
LARGEST_BYTES = 25_000_000
# glibc itself needs libgcc_s, so every system has it.
OF_THE_SYSTEM = re.compile(r"ld-linux.*|lib(c|m|gcc_s)\.so\..*")
# The packages whose code is compiled into the programs.
LINKED_IN = ["libboost-program-options*-dev", "libboost[0-9]*-dev", "libdpdk-dev", "libfmt-dev", "libstdc++-*-dev*",
             "nlohmann-json3-dev", "valgrind"]
# These name paths of an installed system.
LEFT_OUT = ["lib/systemd", "lib/sysusers.d", "lib/*/pkgconfig"]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def elf_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*"))
            if path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"\x7fELF")]


def install(build: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as staging:
        output_of("meson", "install", "-C", build, "--no-rebuild", "--destdir", staging)
        shutil.move(next(Path(staging).glob("**/bin/rocemu")).parents[1], folder)
    for pattern in LEFT_OUT:
        for path in list(folder.glob(pattern)):
            shutil.rmtree(path)
    for program in elf_files(folder):
        if program.suffix != ".0":
            shutil.copy(build / "packaging/archive" / program.name, program)
    shutil.copytree(ROOT / "docs", folder / "share/doc/rocemu/docs")
    shutil.copy(ROOT / "README.md", folder / "share/doc/rocemu")


def bundle_libraries(folder: Path, system_folder: Path) -> list[Path]:
    """Copies the libraries that the programs need, and those that they need. Returns the originals."""
    originals = []
    unread = elf_files(folder)
    (folder / "lib/rocemu").mkdir()
    while unread:
        for name in re.findall(r"\(NEEDED\).*\[(.+)\]", output_of("readelf", "--dynamic", unread.pop())):
            copy = folder / "lib/rocemu" / name
            if not OF_THE_SYSTEM.fullmatch(name) and not copy.exists():
                originals.append((system_folder / name).resolve())
                unread.append(Path(shutil.copy(originals[-1], copy)))
    return originals


def write_notices(folder: Path, libraries: list[Path]) -> None:
    folder.mkdir()
    owners = [output_of("dpkg-query", "--search", f"*/{path.parent.name}/{path.name}").partition(": ")[0]
              for path in libraries]
    listing = output_of("dpkg-query", "--show", "--showformat",
                        "${db:Status-Status} ${Package} ${source:Package} ${source:Version}\n", *owners, *LINKED_IN)
    lines = ["The archive has these Debian packages' libraries, unchanged. Each file here gives one's copyright and",
             "licence. `apt-get source SOURCE=VERSION` fetches its source code.", ""]
    for _, package, source, version in sorted({tuple(line.split()) for line in listing.splitlines()
                                               if line.startswith("installed ")}):
        shutil.copy(f"/usr/share/doc/{package}/copyright", folder / package)
        lines.append(f"{package}: {source}={version}")
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
    (folder / "README").write_text("\n".join(lines) + "\n")


def check_glibc(folder: Path) -> None:
    for path in elf_files(folder):
        versions = re.findall(r"Name: GLIBC_([\d.]+)", output_of("readelf", "--version-info", path))
        newest = max((tuple(map(int, version.split("."))) for version in versions), default=())
        if newest > OLDEST_GLIBC:
            sys.exit(f"{path.name} needs glibc {'.'.join(map(str, newest))}. Build the archive on Debian 12, whose "
                     "libraries need only 2.34.")


def as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def main() -> None:
    build, output = map(Path, sys.argv[1:])
    version = json.loads((build / "meson-info/intro-projectinfo.json").read_text())["version"]
    header = output_of("readelf", "--file-header", build / "packaging/archive/rocemu")
    machine = "aarch64" if "AArch64" in header else "x86_64"
    output.mkdir(parents=True, exist_ok=True)
    archive = output / f"rocemu-{version}-{machine}.tar.gz"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / f"rocemu-{version}-{machine}"
        install(build, folder)
        libraries = bundle_libraries(folder, Path(f"/usr/lib/{machine}-linux-gnu"))
        write_notices(folder / "share/doc/rocemu/notices", libraries)
        check_glibc(folder)
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(folder, folder.name, filter=as_roots)
    if archive.stat().st_size > LARGEST_BYTES:
        sys.exit(f"{archive} has {archive.stat().st_size:,} bytes, and may have {LARGEST_BYTES:,}")
    print(archive)


if __name__ == "__main__":
    main()
