#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source, with one run for each build target.

Each run takes what the compiler took in one, which is all of a target's sources for most targets.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
WORK = BUILD / "tidy"
# The static analyzer's steps for one function. Its default of 225,000 takes too long for CI.
ANALYZER_BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=40000"]
# Clang finds deprecated calls inside libstdc++ 12. The build itself refuses ours.
CLANG_FLAGS = ["-Wno-unknown-warning-option", "-Wno-deprecated-declarations", "-fno-caret-diagnostics"]
OPTIONS_WITH_A_FILE = {"-o", "-c", "-MF", "-MQ"}


def compiler_flags(command: str) -> list[str]:
    words = shlex.split(command)
    words = words[next(index for index, word in enumerate(words) if word.startswith("-")):]
    kept = [word for before, word in zip(["", *words], words) if not {before, word} & OPTIONS_WITH_A_FILE]
    return [word for word in kept if word != "-MD"] + CLANG_FLAGS


def members_of(unit: Path) -> list[str]:
    """A unit in the build folder is meson's list of the sources that it joins."""
    return re.findall(r"#include\s*<(.+)>", unit.read_text()) if unit.is_relative_to(BUILD) else [str(unit)]


def joined_sources() -> dict[Path, list[str]]:
    """Writes one file for each run, and returns those with their flags. The longest runs come first."""
    runs = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        members = members_of((BUILD / entry["file"]).resolve())
        # The static analyzer looks into the sources that a file includes only if it has this name.
        joined = WORK / f"{entry['output']}.UnifiedSource.cpp"
        joined.parent.mkdir(parents=True, exist_ok=True)
        joined.write_text("".join(f'#include "{each}"  // NOLINT(bugprone-suspicious-include)\n' for each in members))
        runs.append((len(members), joined, compiler_flags(entry["command"])))
    shutil.copy(ROOT / "tests/.clang-tidy", WORK / "tests")
    return {joined: flags for _, joined, flags in sorted(runs, reverse=True)}


def is_clean(joined: Path, flags: list[str]) -> bool:
    result = subprocess.run(["clang-tidy-19", "--quiet", joined, "--", *flags, *ANALYZER_BUDGET], cwd=BUILD,
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(result.stdout, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    """Arguments, if any, are words of which a target's name must hold one."""
    wanted = sys.argv[1:] or [""]
    runs = {joined: flags for joined, flags in joined_sources().items()
            if any(word in str(joined.relative_to(WORK)) for word in wanted)}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(is_clean, runs, runs.values()))) else 1


if __name__ == "__main__":
    sys.exit(main())
