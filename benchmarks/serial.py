"""The fraction of the CPU time that one thread spends alone, which limits many-core speedup."""

import concurrent.futures
import os
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import knn_lab
from benchmarks.datasets import load
from benchmarks.search import search
from benchmarks.timing import Row, is_quick, print_rows
from knn_lab.utils import threads

CORE_COUNT = 16  # simulated, so that the work is partitioned as on a larger machine


def measure_serial_fraction(function: Callable[[], object]) -> float:
    """Return the fraction of the CPU time of `function` during which no other thread has a task."""
    marks = [time.thread_time()]  # alternately, the start and the end of a serial section

    def submit(task: Callable) -> object:
        if len(marks) % 2:
            marks.append(time.thread_time())
        return pool.submit(task)

    def wait(futures: list) -> None:
        concurrent.futures.wait(futures)
        marks.append(time.thread_time())

    pool, start = threads._get_pool(os.getpid()), time.process_time()
    with (
        patch.multiple(threads, _get_pool=lambda _: SimpleNamespace(submit=submit), wait=wait),
        patch("os.process_cpu_count", lambda: CORE_COUNT),
    ):
        function()
    marks.append(time.thread_time())
    return sum(np.diff(marks)[::2]) / (time.process_time() - start)


def run() -> Iterator[Row]:
    rng, workloads = np.random.default_rng(0), {}
    for n_rows, n_features in [(200_000, 4), (40_000, 20), (20_000, 300)]:
        X = rng.normal(size=(n_rows, n_features))
        name = f"Fit and query, {n_rows:,} x {n_features}"
        workloads[name] = partial(search, X, X[: n_rows // 4], 10)
    X, y = load("phoneme")
    grid = {"n_neighbors": list(range(1, 51)), "weights": ["uniform", "distance"], "p": [1, 2]}
    search_cv = knn_lab.KNNSearchCV(knn_lab.KNeighborsClassifier(), grid)
    workloads["`KNNSearchCV`, phoneme"] = partial(search_cv.fit, X, y)

    def tune() -> None:
        with TemporaryDirectory() as directory, chdir(directory):
            knn_lab.tune(X, y, ["tracking=none", *(["study=quick"] if is_quick() else [])])

    workloads["`tune`, phoneme"] = tune
    for name, function in workloads.items():
        fraction = min(measure_serial_fraction(function) for _ in range(2))  # the first one imports
        detail = f"{fraction:.1%} at {CORE_COUNT} cores"
        yield Row(f"Serial fraction: {name}", "its CPU time", fraction, detail=detail)


if __name__ == "__main__":
    print_rows(run())
