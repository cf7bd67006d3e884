"""The tutorial prints what it shows, and everything that the docs point to exists."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OMISSION = "..."
# Times of day, durations and process ids.
DIFFERS_BETWEEN_RUNS = re.compile(r"\d\d:\d\d:\d\d\.\d+|\b[\d.]+ [num]?s\b|(?<=process )\d+")

# The internals leave `emulator/` out of their paths.
SOURCE_ROOTS = [ROOT, ROOT / "emulator"]
SOURCE_FOLDERS = {each.name for root in SOURCE_ROOTS for each in root.iterdir() if each.is_dir()} - {"build"}
SOURCE_SUFFIXES = (".cpp", ".hpp", ".py", ".build", ".map")


def transcript_of(page):
    """Yields each command of the page's `console` blocks, with the output that follows it."""
    for language, block in CODE_BLOCK.findall(page.read_text()):
        if language == "console":
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, _, output = step.partition("\n")
                yield command, output


def comparable_lines(output):
    """The order is dropped, because a program and `rocemu run` write at the same time."""
    return Counter(" ".join(DIFFERS_BETWEEN_RUNS.sub("*", line).split()) for line in output.splitlines())


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def links_of(page):
    """Yields the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def source_paths_in(text):
    words = {word.rstrip(".") for word in re.findall(r"(?<![\w./*{$-])[\w.-]+/[\w./-]*", text)}
    return {word for word in words if word.partition("/")[0] in SOURCE_FOLDERS or word.endswith(SOURCE_SUFFIXES)}


def find_source(path):
    return next((root / path for root in SOURCE_ROOTS if (root / path).exists()), None)


def test_the_tutorial_prints_what_it_shows(shell):
    for example in ROOT.glob("examples/*.cpp"):
        shutil.copy(example, shell.folder)
    steps = list(transcript_of(ROOT / "docs/tutorial.md"))
    assert steps
    for command, shown in steps:
        result = shell.run("sh", "-c", command)
        output = result.stdout + result.stderr
        expected, printed = comparable_lines(shown), comparable_lines(output)
        if expected.pop(OMISSION, 0):
            printed &= expected
        assert printed == expected, f"$ {command}\n{output}"
    assert "<svg" in (shell.folder / "loss.html").read_text()
    checked = shell.run("rocemu", "run", "--check", "--perturb", "--", "./rdma_write")
    assert (checked.returncode, checked.stderr) == (0, "")


@each_page
def test_links_lead_somewhere(page):
    broken = [f"{path}#{anchor}" for path, anchor in links_of(page)
              if not path.exists() or (anchor and anchor not in anchors_of(path))]
    assert broken == []


@each_page
def test_source_paths_exist(page):
    assert [path for path in source_paths_in(page.read_text()) if not find_source(path)] == []


def test_each_protocol_rule_is_in_the_file_that_the_table_names():
    page = ROOT / "docs/internals/protocol-rules.md"
    rows = re.findall(r"\| `([^`]+)` \| ([^|]+) \|$", page.read_text(), re.MULTILINE)
    assert rows
    assert [(path, name) for path, names in rows for name in re.findall(r"\w+", names)
            if not re.search(rf"\b{name}\b", find_source(path).read_text())] == []


def test_the_readme_lists_every_page():
    listed = {path for path, _ in links_of(ROOT / "README.md")}
    assert set(PAGES) - listed == {ROOT / "README.md"}
