"""rdma-core's own tests, as Debian ships them with python3-pyverbs."""

import gzip
import re
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")
LISTS = Path(__file__).parent / "rdma_core_suite"
FOR_OTHER_DEVICES = ("test_mlx5", "test_efa", "test_cuda")


def unpack_suite(folder):
    folder.mkdir()
    for file in SUITE.glob("*.py*"):
        if not file.name.startswith(FOR_OTHER_DEVICES):
            text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            (folder / file.name.removesuffix(".gz")).write_bytes(text)


def listed(name):
    return {line for line in (LISTS / name).read_text().splitlines() if line and not line.startswith("#")}


def outcomes_in(log):
    """A test's outcome ends what is printed from its name on."""
    _, *parts = re.split(r"^\w+ \(tests\.([\w.]+)\)", log.split("\n-------")[0], flags=re.MULTILINE)
    return {name: re.findall(r"\b(ok$|skipped|FAIL$|ERROR$)", text, flags=re.MULTILINE)[-1]
            for name, text in zip(parts[::2], parts[1::2])}


def test_the_suite_passes_and_skips_only_what_is_listed(shell):
    assert SUITE.is_dir(), f"{SUITE} is missing: is dpkg set to leave documentation out?"
    unpack_suite(shell.folder / "tests")
    # The suite skips its raw packet tests unless its user is root, which it is in a user namespace too.
    result = shell.run("rocemu", "run", "--", "unshare", "--map-root-user", "python3", "tests/run_tests.py",
                       "--dev", "rocemu0", "-v", env={"PYTHONFAULTHANDLER": "1"})
    assert result.returncode == 0, result.stdout + result.stderr
    # The rdma_cm tests count a process that crashes as one that has passed.
    assert "Fatal Python error" not in result.stderr

    outcomes = outcomes_in(result.stderr)
    passed = {name for name, outcome in outcomes.items() if outcome == "ok"}
    assert f"Ran {len(outcomes)} tests" in result.stderr
    assert set(outcomes) - passed <= listed("skipped.txt")
    assert passed >= listed("passed_by_soft_roce.txt")
    assert sum(name.startswith("test_rdmacm.") for name in passed) == 10
    assert len(passed) >= 151
