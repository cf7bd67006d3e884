#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source, with one run for each build target.

Nearly all of a run goes into the standard library's headers, so joining a target's sources is several
times as fast as checking each alone. It also means that file-local names must differ within a target.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
WORK = BUILD / "tidy"
# These define what a header that their neighbours include declares differently.
CHECKED_ALONE = {ROOT / "dpdk_port/xdp_link.cpp", ROOT / "emulator/verbs/abi_matches_verbs.cpp",
                 ROOT / "emulator/verbs/unsupported.cpp", ROOT / "tests/support/main.cpp"}
# The static analyzer's steps for one function. Its default of 225,000 takes too long for CI.
ANALYZER_BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=40000"]
OPTIONS_WITH_A_FILE = {"-o", "-c", "-MF", "-MQ"}


def compiler_flags(command: str) -> list[str]:
    words = shlex.split(command)
    words = words[next(index for index, word in enumerate(words) if word.startswith("-")):]
    kept = [word for before, word in zip(["", *words], words) if not {before, word} & OPTIONS_WITH_A_FILE]
    return [word for word in kept if word != "-MD"] + ["-Wno-unknown-warning-option", "-fno-caret-diagnostics"]


def joined_sources() -> dict[Path, list[str]]:
    """Writes one file for each target, and returns those with their flags."""
    sources: dict[Path, list[Path]] = defaultdict(list)
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = (BUILD / entry["file"]).resolve()
        group = Path(entry["output"]) if source in CHECKED_ALONE else Path(entry["output"]).parent
        # The static analyzer looks into the sources that a file includes only if it has this name.
        joined = WORK / f"{group}.UnifiedSource.cpp"
        sources[joined].append(source)
        flags[joined] = compiler_flags(entry["command"])

    for joined, members in sources.items():
        joined.parent.mkdir(parents=True, exist_ok=True)
        joined.write_text("".join(f'#include "{each}"  // NOLINT(bugprone-suspicious-include)\n' for each in members))
    shutil.copy(ROOT / "tests/.clang-tidy", WORK / "tests")
    return {joined: flags[joined] for joined in sorted(sources, key=lambda each: -len(sources[each]))}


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
