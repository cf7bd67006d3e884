"""Bandwidth and latency by message size, beside UCX over TCP."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from daemons import MODES, daemon_with
from matplotlib import pyplot  # type: ignore[import]
from programs import our_latency, our_rate, ucx_latency, ucx_rate

SIZES = {8: "8 B", 64: "64 B", 512: "512 B", 4096: "4 KiB", 32768: "32 KiB", 262144: "256 KiB"}
Curves = dict[str, Callable[[int], float]]


def medians(curves: Curves, size: int, runs: int) -> list[float]:
    return [statistics.median(side) for side in zip(*([curve(size) for curve in curves.values()] for _ in range(runs)))]


def draw(path: str, runs: int) -> None:
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    with ExitStack() as stack:
        ours = {f"rocemu, {mode}": stack.enter_context(daemon_with(*options)) for mode, options in MODES.items()}
        rates: Curves = {name: partial(lambda daemon, size: our_rate([daemon], "ib_send_bw", size).gbits, each)
                         for name, each in ours.items()}
        times: Curves = {name: partial(lambda daemon, size: our_latency(daemon, "ib_send_lat", size).median, each)
                         for name, each in ours.items()}
        rates["UCX over TCP"] = lambda size: ucx_rate("tag_bw", size).gbits
        times["UCX over TCP"] = partial(ucx_latency, "tag_lat")
        titles = ("ib_send_bw and tag_bw", "ib_send_lat and tag_lat")
        for panel, curves, title, unit in zip(panels, (rates, times), titles,
                                              ("Gb/s", "µs, one way")):
            for name, values in zip(curves, zip(*(medians(curves, size, runs) for size in SIZES))):
                panel.loglog(list(SIZES), values, marker="o", label=name)
            panel.set(title=title, xlabel="message size", ylabel=unit)
            panel.set_xticks(list(SIZES), list(SIZES.values()))
            panel.set_xticks([], minor=True)
            panel.yaxis.set_major_formatter("{x:g}")
            panel.grid(alpha=0.3)
    panels[0].legend()
    figure.savefig(path, dpi=90)
