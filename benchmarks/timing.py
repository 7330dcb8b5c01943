"""Timing a function, and printing a benchmark's table."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One figure. `ratio` is the peer's time over ours, unless `work` says otherwise."""

    work: str
    peer: str
    ratio: float
    detail: str = ""


def is_quick() -> bool:
    return "--quick" in sys.argv


def best_time(function: Callable[[], object], repeats: int = 5, budget: float = 1.0) -> float:
    """Return the minimum seconds of up to `repeats` calls; none starts after `budget` seconds.

    A slow function runs once, so compile its kernels before timing it.
    """
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def print_rows(rows: Iterable[Row]) -> None:
    """Print a Markdown table."""
    print("| Work | Peer | Ratio | Detail |\n|---|---|---|---|")
    for row in rows:
        ratio = f"{row.ratio:,.0f}" if row.ratio >= 100 else f"{row.ratio:.2f}"
        print(f"| {row.work} | {row.peer} | {ratio} | {row.detail} |", flush=True)
