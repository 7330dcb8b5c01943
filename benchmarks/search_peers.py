"""Times the peers of `benchmarks.search`, in the Python 3.14 environment of search_peers.txt.

Reads one JSON request per line and prints one JSON response per line.
"""

import json
import logging
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import faiss
import numpy as np
import pykdtree.kdtree
import scipy.spatial
import sklearn.neighbors

from benchmarks.timing import best_time

MAX_KD_TREE_FEATURES = 12  # above this, the peers that have only a KD-tree are far behind
MAX_SLOWDOWN = 3  # a peer this many times slower than the fastest is not timed at a larger k


def make_peers(X: np.ndarray, queries: np.ndarray, metric: str) -> dict[str, Callable]:
    """Return, by peer, a function of k that builds an index and searches it."""

    def search_with_estimator(estimator: type, k: int) -> object:
        return estimator(n_neighbors=k, metric=metric, n_jobs=-1).fit(X).kneighbors(queries)

    def search_with_faiss(k: int) -> object:
        points, targets = X.astype(np.float32), queries.astype(np.float32)
        if metric == "cosine":
            faiss.normalize_L2(points)
            faiss.normalize_L2(targets)
        metrics = {"manhattan": faiss.METRIC_L1, "euclidean": faiss.METRIC_L2}
        index = faiss.IndexFlat(X.shape[1], metrics.get(metric, faiss.METRIC_INNER_PRODUCT))
        index.add(points)
        return index.search(targets, k)

    peers: dict[str, Callable] = {"FAISS": search_with_faiss}
    if metric == "cosine":
        return peers
    peers["scikit-learn"] = partial(search_with_estimator, sklearn.neighbors.NearestNeighbors)
    if find_spec("sklearnex"):
        from sklearnex.neighbors import NearestNeighbors

        logging.getLogger("sklearnex").setLevel(logging.ERROR)
        peers["intelex"] = partial(search_with_estimator, NearestNeighbors)
    if X.shape[1] <= MAX_KD_TREE_FEATURES:
        p = 1 if metric == "manhattan" else 2
        peers["cKDTree"] = lambda k: scipy.spatial.cKDTree(X).query(queries, k, p=p, workers=-1)
        if p == 2:
            peers["pykdtree"] = lambda k: pykdtree.kdtree.KDTree(X).query(queries, k)
    return peers


def find_fastest_peers(path: str, metric: str, k_values: list[int]) -> list[tuple[str, float]]:
    """Return the fastest peer and its time in seconds for each k."""
    with np.load(path) as arrays:
        peers = make_peers(arrays["X"], arrays["queries"], metric)
    results = []
    for k in k_values:
        times = {name: best_time(partial(search, k), budget=0.3) for name, search in peers.items()}
        results.append(min(times.items(), key=lambda item: item[1]))
        peers = {name: peers[name] for name in times if times[name] < MAX_SLOWDOWN * results[-1][1]}
    return results


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(find_fastest_peers(**json.loads(line))), flush=True)
