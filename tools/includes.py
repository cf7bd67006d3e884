#!/usr/bin/env python3
"""Compiles each C++ source and header by itself, and runs clang-tidy's include checker on it.

The build and `tools/tidy.py` join many sources into one unit, where one file's includes serve the next.
"""

import argparse
import sys
from pathlib import Path

from tidy import ROOT, all_clean, compilations

ONLY_INCLUDES = ["--checks=-*,misc-include-cleaner"]


def flags_by_file() -> dict[Path, list[str]]:
    """A header takes the flags of the sources that are nearest to it in the tree."""
    sources = {source: each.flags for each in compilations() for source in each.sources}
    headers = {}
    for top in {source.relative_to(ROOT).parts[0] for source in sources}:
        for header in (ROOT / top).glob("**/*.hpp"):
            folder = next(each for each in header.parents if any(source.is_relative_to(each) for source in sources))
            near = [flags for source, flags in sources.items() if source.is_relative_to(folder)]
            headers[header] = list(dict.fromkeys(flag for flags in near for flag in flags))
    return sources | headers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="check only these files or folders")
    files = flags_by_file()
    chosen: dict[Path, list[str]] = {}
    for path in parser.parse_args().paths:
        found = {file: files[file] for file in sorted(files) if file.is_relative_to(path.resolve())}
        if not found:
            parser.error(f"{path} holds no C++ file that the build knows")
        chosen |= found
    if not all_clean(chosen, ONLY_INCLUDES):
        return 1
    print(f"includes: {len(chosen)} files are clean")
    return 0


if __name__ == "__main__":
    sys.exit(main())
