"""The result of a search, and the definition of a tie."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

TIE_TOLERANCE = 1e-9  # a and b are tied when |a - b| <= TIE_TOLERANCE * max(a, b)
CHUNK_ENTRIES = 1 << 17  # approximate size of the graph of one chunk of queries; bounds memory
REMAINDER = -1  # in place of a point index: all points that the query's other entries omit


@register_jitable
def is_within(distance: Any, bound: Any) -> Any:
    """Return whether `distance` is below `bound` or tied with it.

    Accepts scalars and arrays, and can be called from kernels.

    Examples
    --------
    >>> is_within(0.1 + 0.2, 0.3), is_within(0.3001, 0.3)
    (True, False)
    """
    return distance * (1 - TIE_TOLERANCE) <= bound


class NeighborGraph(NamedTuple):
    """Neighbor lists in CSR layout: query i has the entries `offsets[i]:offsets[i + 1]`.

    A query's entries are sorted by distance, then by point. A point is a unique training row, and
    points are numbered by first occurrence, so a graph does not depend on the algorithm.

    Attributes
    ----------
    offsets : int64 array of shape (n_queries + 1,)
    points : int64 array of shape (n_entries,)
    distances : float64 array of shape (n_entries,)

    Examples
    --------
    >>> graph = NeighborGraph(np.array([0, 2, 3]), np.array([4, 1, 4]), np.array([0.5, 2.0, 1.0]))
    >>> graph.filter_entries(graph.distances < 2).offsets
    array([0, 1, 2])
    """

    offsets: np.ndarray
    points: np.ndarray
    distances: np.ndarray

    def filter_entries(self, mask: np.ndarray) -> NeighborGraph:
        """Return the graph of the entries for which `mask`, of shape (n_entries,), is True."""
        offsets = np.cumulative_sum(mask, include_initial=True)[self.offsets]
        return NeighborGraph(offsets, self.points[mask], self.distances[mask])

    def repeat_per_entry(self, values: np.ndarray) -> np.ndarray:
        """Expand `values` of shape (n_queries,) to shape (n_entries,)."""
        return np.repeat(values, np.diff(self.offsets))
