"""Compiles the kernels of a dense search ahead of their first use."""

import numpy as np

from knn_lab.neighbors.index import NeighborIndex


def warm_up() -> None:
    """Search a small array. One signature of each kernel serves every Minkowski-family metric."""
    X = np.arange(200.0).reshape(-1, 1)
    NeighborIndex(X, algorithm="brute").map_nearest(X, 1, lambda query_ids, graph: None)
    NeighborIndex(X, algorithm="kd_tree").kneighbors(X, 1)
