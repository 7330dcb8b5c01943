"""The tie rule: which of a query's neighbors count for a given k or radius, and by how much."""

import numpy as np

from knn_lab.aggregation.gather import ONE
from knn_lab.neighbors.graph import is_within
from knn_lab.utils.jit import jit_inline

# neighbors[:untied_end] count fully. neighbors[untied_end:end] tie with the k-th distance and
# divide the remaining ranks, so each counts with `tie_fraction`.
NEIGHBORHOOD_DTYPE = np.dtype(
    [
        ("tie_fraction", np.float64),
        ("bandwidth", np.float64),  # the radius, or the distance of rank k + 1
        ("untied_end", np.uint32),
        ("end", np.uint32),
        ("row_count", np.uint32),  # k, or the number of rows if there are fewer or no k
        ("class_count", np.uint32),  # number of distinct classes in neighbors[:end]
    ]
)


@jit_inline
def find_neighborhoods(
    neighbors: np.ndarray, count: np.uint64, sizes: np.ndarray, by_radius: bool, out: np.ndarray
) -> None:
    """Write the neighborhood of each k or radius in the ascending `sizes` to `out`."""
    total_rows = np.int64(neighbors[count]["rank"])
    after_kth = first_tied = end = np.uint64(0)
    for s in range(len(sizes)):
        k, bound = np.int64(0), sizes[s]
        bandwidth = bound
        if not by_radius and count:
            k = np.int64(bound) if bound < total_rows else total_rows
            while neighbors[after_kth]["rank"] < k:
                after_kth += ONE
            bandwidth = bound = neighbors[after_kth - ONE]["distance"]
            if neighbors[after_kth]["rank"] == k and after_kth < count:
                bandwidth = neighbors[after_kth]["distance"]
            end = after_kth if after_kth > end else end
        elif count and is_within(neighbors[count - ONE]["distance"], bound):
            end = count
        while end < count and is_within(neighbors[end]["distance"], bound):
            end += ONE
        untied_end, tie_fraction, row_count = end, 0.0, neighbors[end]["rank"]
        if k and row_count > k:
            while not is_within(bound, neighbors[first_tied]["distance"]):
                first_tied += ONE
            untied_end, untied_rows = first_tied, neighbors[first_tied]["rank"]
            tie_fraction = (k - untied_rows) / (row_count - untied_rows)
        neighborhood = out[s]
        neighborhood["untied_end"], neighborhood["end"] = untied_end, end
        neighborhood["tie_fraction"], neighborhood["bandwidth"] = tie_fraction, bandwidth
        neighborhood["row_count"] = k if k else row_count
        neighborhood["class_count"] = neighbors[end]["class_count"]
