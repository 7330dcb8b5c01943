"""The interface between the index and a search back end."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from knn_lab.neighbors.graph import CHUNK_ENTRIES, NeighborGraph
from knn_lab.neighbors.metric_fitting import FittedMetric
from knn_lab.neighbors.metrics import MetricSpec

MAX_PAIRS_PER_BATCH = 4 * CHUNK_ENTRIES


class SearchProblem(NamedTuple):
    """The properties of a metric and its training data that decide which back ends apply."""

    spec: MetricSpec
    p: float
    n_points: int
    n_features: int
    is_sparse: bool
    has_negative_values: bool


class BuildOptions(NamedTuple):
    """The settings that affect a back end's speed and never its results."""

    algorithm: str
    leaf_size: int
    n_jobs: int | None


class SearchBackend(ABC):
    """Finds neighbor candidates among `points`, an array or CSR array of unique training rows."""

    batch_size = 1  # chunks of queries should be multiples of this
    holds_gil = False
    nanoseconds_per_pair = 2.0  # estimated cost per query and point, used to size the chunks

    def __init__(self, points: Any, metric: FittedMetric, options: BuildOptions) -> None:
        self._points, self._metric = points, metric

    @classmethod
    @abstractmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        """Return whether this back end implements `algorithm` for `problem`."""

    @abstractmethod
    def find_candidates(self, queries: Any, k: int, radius: float) -> Iterator[NeighborGraph]:
        """Yield unsorted graphs with exact distances, for consecutive ranges of `queries`.

        They contain at least the `k` nearest points within `radius`, and all points tied with them.
        """

    def order_queries(self, queries: Any, n_jobs: int | None) -> np.ndarray | None:
        """Return the permutation of `queries` that is searched fastest, or None for any order."""
        return None

    def get_remainder_distance(self, queries: Any) -> float:
        """Return a distance from `queries` at which most points may tie, or NaN."""
        return np.nan

    def find_candidates_with_remainder(self, queries: Any, k: int) -> Iterator[NeighborGraph]:
        """Like `find_candidates`, but omit the points at the remainder distance.

        A query with fewer than `k` nearer points gets every point that is not at that distance.
        """
        raise NotImplementedError


def split_rows(X: Any, values_per_row: int) -> Iterator[Any]:
    """Yield row ranges of `X` that are small enough to allocate `values_per_row` for each row."""
    size = max(1, MAX_PAIRS_PER_BATCH // values_per_row)
    for start in range(0, X.shape[0], size):
        yield X[start : start + size]
