"""Takes each row's ratio, and prints it as a line of docs/performance.md."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

Measure = Callable[[], float]
COLUMNS = ["Test", "Mode", "Better is", "rocemu", "Compared with", "Its result", "Ratio", "Range", "Target"]


@dataclass(frozen=True)
class Target:
    bound: float
    is_upper: bool = False

    def judge(self, ratio: float) -> str:
        is_met = ratio <= self.bound if self.is_upper else ratio >= self.bound
        return f"{'≤' if self.is_upper else '≥'} {figure(self.bound)}{'' if is_met else ', missed'}"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def row_start(name: str, mode: str, unit: str, value: float) -> str:
    """More is better only for a rate."""
    return f"| {name} | {mode} | {'higher' if unit.endswith('/s') else 'lower'} | {figure(value)} {unit} |"


@dataclass(frozen=True)
class Table:
    runs: int
    only: str

    def wants(self, name: str) -> bool:
        return self.only in name

    @staticmethod
    def begin() -> None:
        print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|", flush=True)

    @staticmethod
    def show(name: str, mode: str, unit: str, beside: str, pairs: Sequence[tuple[float, float]],
             target: Target | None) -> None:
        ours, theirs = (statistics.median(side) for side in zip(*pairs))
        ratios = [mine / other for mine, other in pairs]
        ratio = statistics.median(ratios)
        print(f"{row_start(name, mode, unit, ours)} {beside} | {figure(theirs)} {unit} | **{figure(ratio)}** "
              f"| {figure(min(ratios))} to {figure(max(ratios))} | {target.judge(ratio) if target else ''} |",
              flush=True)

    @staticmethod
    def show_alone(name: str, mode: str, unit: str, value: float, target: Target | None = None) -> None:
        print(f"{row_start(name, mode, unit, value)} | | | | {target.judge(value) if target else ''} |", flush=True)

    def compare(self, name: str, mode: str, unit: str, ours: Measure, beside: str, theirs: Measure,
                target: Target | None = None) -> None:
        """The two sides alternate, so that a busy machine slows both."""
        if self.wants(name):
            self.show(name, mode, unit, beside, [(ours(), theirs()) for _ in range(self.runs)], target)

    def measure(self, name: str, mode: str, unit: str, ours: Measure) -> None:
        if self.wants(name):
            self.show_alone(name, mode, unit, statistics.median(ours() for _ in range(self.runs)))
