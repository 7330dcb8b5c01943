"""Exact neighbor search: against the fastest libraries, and across Minkowski exponents."""

import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import sklearn.neighbors

from benchmarks.datasets import load
from benchmarks.timing import Row, best_time, is_quick, print_rows
from knn_lab import NearestNeighbors

PEERS_PYTHON = Path(sys.prefix, "peers", "bin", "python")  # created by `make bench`
SYNTHETIC_SHAPES = [(120_000, 3), (12_000, 300), (60_000, 5), (40_000, 12), (20_000, 40)]
REAL_DATASETS = ["satimage", "phoneme", "Computers", "penbased", "texture", "twonorm", "mnist"]
K_VALUES = [5, 20, 50]
EXPONENTS = [0.1, 0.25, 0.5, 0.75, 1.25, 4, 13, 20]
MAX_QUERIES = 4000
rng = np.random.default_rng(0)


def generate_datasets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each dataset's name, training rows and queries. A fifth of the rows are queries."""
    sources = (
        [*SYNTHETIC_SHAPES[:2], "satimage"] if is_quick() else SYNTHETIC_SHAPES + REAL_DATASETS
    )
    for source in sources:
        if isinstance(source, str):
            name, X = source, load(source)[0].select_dtypes("number").to_numpy(float)
            if name != "mnist":
                X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        else:
            name, X = "Gaussian", rng.normal(size=source)
        X, n_queries = rng.permutation(X), min(len(X) // 5, MAX_QUERIES)
        yield f"{name} {len(X):,} x {X.shape[1]}", X[n_queries:], X[:n_queries]


def search(X: np.ndarray, queries: np.ndarray, k: int, **params) -> object:
    return NearestNeighbors(n_neighbors=k, **params).fit(X).kneighbors(queries)


def time_search(*args, **params) -> float:
    return best_time(partial(search, *args, **params), budget=0.3)


def time_peers(
    process: subprocess.Popen, X: np.ndarray, queries: np.ndarray, metric: str, k_values: list[int]
) -> list[tuple[str, float]]:
    """Return the fastest peer and its time for each k, from the process of search_peers.py."""
    with TemporaryDirectory() as directory:
        np.savez(path := f"{directory}/arrays.npz", X=X, queries=queries)
        request = {"path": path, "metric": metric, "k_values": k_values}
        print(json.dumps(request), file=process.stdin, flush=True)
        response = json.loads(process.stdout.readline())
    time.sleep(0.25)  # the peers' OpenMP threads busy-wait for 0.2 s
    return response


def make_row(work: str, seconds: float, peer: str, peer_seconds: float) -> Row:
    detail = f"{seconds * 1e3:,.2f} ms against {peer_seconds * 1e3:,.2f} ms"
    return Row(work, peer, peer_seconds / seconds, detail=detail)


def compare_with_peers(process: subprocess.Popen) -> Iterator[Row]:
    rows, auto_ratios = [], []
    for name, X, queries in generate_datasets():
        for metric in ("manhattan", "euclidean"):
            peers = time_peers(process, X, queries, metric, K_VALUES)
            for k, peer in zip(K_VALUES, peers, strict=True):
                seconds = time_search(X, queries, k, metric=metric)
                rows.append(make_row(f"{name}, k={k}, {metric}", seconds, *peer))
            for algorithm in ("brute", "kd_tree"):
                other_seconds = time_search(X, queries, k, metric=metric, algorithm=algorithm)
                auto_ratios.append((other_seconds / seconds, rows[-1].work))
    yield from rows
    worst, mean = min(rows, key=lambda row: row.ratio), geometric_mean(row.ratio for row in rows)
    yield Row("Fit and query, geometric mean", "the fastest", mean, detail=f"{len(rows)} cases")
    yield Row("Fit and query, worst case", worst.peer, worst.ratio, detail=worst.work)
    ratio, case = min(auto_ratios)
    yield Row("`algorithm=auto`, worst case", "the faster of brute and kd_tree", ratio, detail=case)


def compare_cosine(process: subprocess.Popen) -> Iterator[Row]:
    for n_features in (384, 768):
        latent = rng.standard_normal((23_000, 64), np.float32)
        X = latent @ rng.standard_normal((64, n_features), np.float32) / 8
        X += rng.standard_normal(X.shape, np.float32) / 2
        X, queries, name = X[3000:], X[:3000], f"Cosine on float32, 20,000 x {n_features}"
        tracemalloc.start()
        search(X, queries, 10, metric="cosine")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        (peer,) = time_peers(process, X, queries, "cosine", [10])
        yield make_row(f"{name}, k=10", time_search(X, queries, 10, metric="cosine"), *peer)
        yield Row(
            f"{name}: peak extra memory", "the input", peak_bytes / (X.nbytes + queries.nbytes)
        )


def compare_exponents() -> Iterator[Row]:
    for shape in [(21_000, 20)] if is_quick() else [(41_000, 5), (21_000, 20), (9000, 60)]:
        X = rng.normal(size=shape)
        times = {p: time_search(X[1000:], X[:1000], 10, p=p) for p in [1, *EXPONENTS]}
        detail = ", ".join(f"{p}: {times[p] / times[1]:.1f}" for p in EXPONENTS)
        work = f"Slowdown at the worst p from 0.1 to 20, {shape[0] - 1000:,} x {shape[1]}"
        yield Row(work, "p=1", max(times.values()) / times[1], detail=detail)


def compare_with_scikit_learn() -> Iterator[Row]:
    def compare(work: str, X: np.ndarray, query: Callable, repeats: int, n_jobs: int) -> Row:
        estimators = NearestNeighbors(), sklearn.neighbors.NearestNeighbors(n_jobs=n_jobs)
        ours, theirs = (best_time(partial(query, e.fit(X)), repeats) for e in estimators)
        return make_row(work, ours, "scikit-learn", theirs)

    for n_features, radius in [(3, 1.5), (40, 8)]:
        X = rng.normal(size=(22_000, n_features))
        size = NearestNeighbors(radius=radius).fit(X).radius_neighbors_graph(X[:200]).nnz / 200
        work = f"Sorted radius query, {size:,.0f} neighbors, {n_features} features"
        options = {"X": X[:2000], "radius": radius, "sort_results": True}
        yield compare(
            work, X[2000:], lambda e, options=options: e.radius_neighbors(**options), 3, -1
        )
    X = rng.normal(size=(1001, 20))
    yield compare("One query among 1,000 x 20", X[1:], lambda e: e.kneighbors(X[:1]), 500, 1)


def run() -> Iterator[Row]:
    if not PEERS_PYTHON.exists():
        sys.exit(f"{PEERS_PYTHON} does not exist. Run `make bench ARGS=search` to create it.")
    X = rng.normal(size=(3000, 64))
    for sample, metric in [(X[:, :5], "euclidean"), (X.astype(np.float32), "cosine")]:
        search(sample, sample, 5, metric=metric, algorithm="kd_tree")  # compiles the kernels
    command = [PEERS_PYTHON, "-m", "benchmarks.search_peers"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield from compare_with_peers(process)
        yield from compare_cosine(process)
    yield from compare_exponents()
    yield from compare_with_scikit_learn()


if __name__ == "__main__":
    print_rows(run())
