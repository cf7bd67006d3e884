"""Libraries that a test puts into a stock program."""

import functools
import subprocess
from pathlib import Path


@functools.cache
def build_preload(installation, name):
    library = installation / f"lib{name}.so"
    source = Path(__file__).with_name(f"{name}.cpp")
    subprocess.run(["c++", "-std=c++20", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    library.chmod(0o755)
    return library
