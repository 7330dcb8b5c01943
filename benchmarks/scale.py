"""The default command on a very long and a very wide table: its time and its memory."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from benchmarks.timing import Row, is_quick, print_rows

GB = 10**9


class Usage(NamedTuple):
    peak_bytes: int  # with the tracking process
    seconds: float
    cpu_seconds: float  # without it


def measure_command(row_count: int, column_count: int) -> Usage:
    """Run the default experiment on a synthetic regression, in which four columns matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)).round(4)
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 2] ** 2 + X[:, 3] + rng.normal(0, 0.5, row_count)
    command = [sys.executable, "-m", "knn_lab", "dataset.path=table.csv", "dataset.target=y"]
    with TemporaryDirectory() as directory:
        table = pd.DataFrame(X).add_prefix("x").assign(y=y.round(4))
        table.to_csv(Path(directory, "table.csv"), index=False)
        start, peak_bytes, cpu_seconds = time.perf_counter(), 0, 0.0
        process = psutil.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                memory = sum(member.memory_info().rss for member in [process, *process.children()])
                peak_bytes, cpu_seconds = max(peak_bytes, memory), sum(process.cpu_times()[:2])
            time.sleep(0.05)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"{command} exited with code {process.returncode}.")
    return Usage(peak_bytes, seconds, cpu_seconds)


def run_benchmarks() -> Iterator[Row]:
    measure_command(200, 10)  # fills the compile cache
    row_count, column_count = (50_000, 1000) if is_quick() else (1_000_000, 10_000)
    wide = measure_command(200, column_count)
    detail = f"{wide.seconds:.0f} s; {wide.peak_bytes / GB:.2f} GB"
    yield Row(f"CPU seconds, 200 rows x {column_count:,}", "", wide.cpu_seconds, detail)
    long = measure_command(row_count, 10)
    yield Row(
        f"Peak GB, {row_count:,} rows x 10", "", long.peak_bytes / GB, f"{long.seconds:.0f} s"
    )


if __name__ == "__main__":
    print_rows(run_benchmarks())
