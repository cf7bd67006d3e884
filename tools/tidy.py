#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source.

Most of a run goes into the library headers, so each takes a whole build target, or a group of them.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
WORK = BUILD / "tidy"
# The static analyzer's steps for one function. Its default of 225,000 takes too long for CI.
SMALL_BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=10000"]
# Clang finds deprecated calls inside libstdc++ 12. The build itself refuses ours.
CLANG_FLAGS = ["-Wno-unknown-warning-option", "-Wno-deprecated-declarations", "-fno-caret-diagnostics"]
GROUPS = {
    "core": {"wire", "memory", "transport", "cm", "netdev", "fabric", "device", "rdmacm_core", "diagnosis", "daemon",
             "os"},
    "command": {"capture", "analysis", "replay", "live", "report", "sysfs", "options", "rocemu"},
    "clients": {"clients", "client_program", "rocemu-traffic"},
    "dpdk_port": {"dpdk_port"},
    "tests/core": {"core_test", "test_host"},
}
# Their declarations clash with those of other sources.
APART = {"xdp_link.cpp", "abi_matches_verbs.cpp", "unsupported.cpp", "first_abi.cpp", "fallible_calls.cpp",
         "misuse_hooks.cpp"}
OPTIONS_WITH_A_FILE = {"-o", "-c", "-MF", "-MQ"}
# The include checker reads only the file that it is given, so tools/includes.py runs it.
WITHOUT_INCLUDES = ["--checks=-misc-include-cleaner"]


class Compilation(NamedTuple):
    """One run of the compiler in the build."""

    target_folder: Path
    sources: list[Path]
    flags: list[str]


def compiler_flags(command: str) -> list[str]:
    words = shlex.split(command.replace(" -include ", " -include"))
    words = words[next(index for index, word in enumerate(words) if word.startswith("-")):]
    kept = [word for before, word in zip(["", *words], words) if not {before, word} & OPTIONS_WITH_A_FILE]
    return [word for word in kept if not word.startswith(("-MD", "-mmemset", "--param"))] + CLANG_FLAGS


def sources_of(unit: Path) -> list[Path]:
    """A unit in the build folder is meson's list of the sources that it joins."""
    if not unit.is_relative_to(BUILD):
        return [unit]
    return [Path(name).resolve() for name in re.findall(r"#include\s*<(.+)>", unit.read_text())]


def compilations() -> list[Compilation]:
    return [Compilation(Path(entry["output"]).parent, sources_of((BUILD / entry["file"]).resolve()),
                        compiler_flags(entry["command"]))
            for entry in json.loads((BUILD / "compile_commands.json").read_text())]


def group_of(compilation: Compilation) -> str:
    folder, name = compilation.target_folder, compilation.sources[0].name
    if name in APART:
        return f"{folder}-{name}"
    target = folder.name.removeprefix("lib").partition(".")[0]
    return next((group for group, targets in GROUPS.items() if target in targets), str(folder))


def joined_sources() -> dict[Path, list[str]]:
    """Writes one file for each run, and returns those with their flags. The longest runs come first."""
    members: dict[str, list[Path]] = defaultdict(list)
    flags: dict[str, list[str]] = defaultdict(list)
    for compilation in compilations():
        members[group_of(compilation)] += compilation.sources
        flags[group_of(compilation)] += compilation.flags
    runs = {}
    for group in sorted(members, key=lambda name: -len(members[name])):
        # The static analyzer looks into the sources that a file includes only if it has this name.
        joined = WORK / f"{group}.UnifiedSource.cpp"
        joined.parent.mkdir(parents=True, exist_ok=True)
        joined.write_text("".join(f'#include "{each}"  // NOLINT(bugprone-suspicious-include)\n'
                                  for each in members[group]))
        runs[joined] = list(dict.fromkeys(flags[group]))
    shutil.copy(ROOT / "tests/.clang-tidy", WORK / "tests")
    return runs


def all_clean(flags_by_file: dict[Path, list[str]], options: list[str]) -> bool:
    """Runs clang-tidy on the files, one to a core, and prints what it finds."""
    def is_clean(file: Path) -> bool:
        result = subprocess.run(["clang-tidy-22", "--quiet", *options, file, "--", *flags_by_file[file]], cwd=BUILD,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        print(result.stdout, end="", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(is_clean, flags_by_file)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="check only the groups that have one of these in their name")
    parser.add_argument("--whole-budget", action="store_true", help="let the static analyzer take its default time")
    options = parser.parse_args()
    budget = [] if options.whole_budget else SMALL_BUDGET
    runs = {joined: flags + budget for joined, flags in joined_sources().items()
            if any(word in str(joined.relative_to(WORK)) for word in options.words or [""])}
    return 0 if all_clean(runs, WITHOUT_INCLUDES) else 1


if __name__ == "__main__":
    sys.exit(main())
