"""The default radii of a radius model's search space."""

from itertools import pairwise

import numpy as np

from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.neighbors.index import NeighborIndex

RADIUS_COUNT = 30
SAMPLE_BLOCK_COUNT, SAMPLE_BLOCK_SIZE = 8, 32  # of the rows whose distances set the radii


def compute_default_radii(index: NeighborIndex) -> list[float]:
    """Return radii that suit the distances between the rows of `index`.

    They range from the radius at which 10% of the rows have a neighbor to the one at which 90% have
    max(10, sqrt(n_rows)), evenly on a log scale and rounded to three digits. Duplicates do not
    count as neighbors, but 0 is included if 10% of the rows have one.

    Examples
    --------
    >>> radii = compute_default_radii(NeighborIndex(np.arange(100.0)[:, None]))
    >>> radii[0], radii[-1]
    (1.0, 5.1)
    """
    k = max(10, round(index.n_rows**0.5))
    multiplicities = index.counts[index.point_of_row]
    distance_ranges = []

    def record_ranges(_: np.ndarray, graph: NeighborGraph) -> None:
        for start, stop in pairwise(graph.offsets):
            distances = graph.distances[start:stop]
            is_distinct = (distances > 0) & (distances < np.inf)
            if is_distinct.any():
                ranks = np.cumsum(index.counts[graph.points[start:stop][is_distinct]])
                kth = min(int(np.searchsorted(ranks, k)), len(ranks) - 1)
                distance_ranges.append(distances[is_distinct][[0, kth]])

    # The blocks are evenly spaced, since the rows may be sorted.
    for start in range(0, index.n_rows, max(SAMPLE_BLOCK_SIZE, index.n_rows // SAMPLE_BLOCK_COUNT)):
        block = slice(start, start + SAMPLE_BLOCK_SIZE)
        index.map_nearest(block, k + int(multiplicities[block].max()), record_ranges)
    if not distance_ranges:
        return [0.0]
    nearest, farthest = np.transpose(distance_ranges)
    radii = np.geomspace(np.quantile(nearest, 0.1), np.quantile(farthest, 0.9), RADIUS_COUNT)
    zero_radius = [0.0] if np.mean(multiplicities > 1) >= 0.1 else []
    return zero_radius + sorted({float(f"{radius:.3g}") for radius in radii})
