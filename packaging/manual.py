"""Usage: manual.py TEMPLATE [EMULATOR] PROGRAM. Prints the manual page, with each command's own help in it."""

import re
import subprocess
import sys
from pathlib import Path


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def section(program: list[str], name: str) -> str:
    text = output_of(*program, name, "--help").replace("\\", r"\e").replace("-", r"\-")
    lines = "".join(f"\\&{line.rstrip()}\n" for line in text.splitlines())
    return f".SS rocemu {name}\n.nf\n{lines}.fi\n"


def main() -> None:
    template, *program = sys.argv[1:]
    names = re.findall(r"^  (\w+)  ", output_of(*program, "--help"), re.MULTILINE)
    page = Path(template).read_text().replace("@VERSION@", output_of(*program, "--version").strip())
    print(page.replace("@COMMANDS@\n", "".join(section(program, name) for name in names)), end="")


if __name__ == "__main__":
    main()
