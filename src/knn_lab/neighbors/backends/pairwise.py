"""Brute force on distances computed by SciPy, by a callable, or in advance by the user."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_matrix
lazy from scipy.spatial.distance import cdist

from knn_lab.exceptions import UserError
from knn_lab.neighbors.backends.base import SearchBackend, SearchProblem, split_rows
from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.neighbors.kernels.topk import select_from_graph, select_from_matrix


class PrecomputedBackend(SearchBackend):
    """A query is its row of distances. In a sparse row, only the stored distances are defined."""

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        return problem.spec.family == "precomputed" and algorithm == "brute"

    def find_candidates(self, queries: Any, k: int, radius: float) -> Iterator[NeighborGraph]:
        if isinstance(queries, np.ndarray):
            yield select_from_matrix(queries, k, radius)
        else:
            offsets, points = queries.indptr.astype(np.int64), queries.indices.astype(np.int64)
            graph = NeighborGraph(offsets, points, np.array(queries.data))
            yield select_from_graph(graph, k, radius)


class ScipyBackend(SearchBackend):
    """Calls `cdist` or `DistanceMetric.pairwise`. Sparse input is densified in small batches."""

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        return problem.spec.family == "external" and algorithm == "brute"

    def find_candidates(self, queries: Any, k: int, radius: float) -> Iterator[NeighborGraph]:
        n_points, n_features = self._points.shape
        for batch in map(self._densify, split_rows(queries, max(n_points, n_features))):
            distances = [
                self._compute_distances(batch, self._densify(points))
                for points in split_rows(self._points, n_features)
            ]
            yield select_from_matrix(np.hstack(distances), k, radius)

    def _densify(self, X: Any) -> np.ndarray:
        X = X if isinstance(X, np.ndarray) else X.toarray()
        return X != 0 if self._metric.spec.is_boolean else X

    def _compute_distances(self, queries: np.ndarray, points: np.ndarray) -> np.ndarray:
        if isinstance(self._metric.name, str):
            return cdist(queries, points, self._metric.name, **self._metric.params)
        return self._metric.name.pairwise(queries, points)


class CallableBackend(SearchBackend):
    """Evaluates every pair, since a callable may violate the triangle inequality."""

    holds_gil = True

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        return problem.spec.family == "callable" and algorithm == "brute"

    def find_candidates(self, queries: Any, k: int, radius: float) -> Iterator[NeighborGraph]:
        function = partial(self._metric.name, **self._metric.params)
        points = _list_rows(self._points)
        for batch in split_rows(queries, len(points)):
            results = [[function(query, point) for point in points] for query in _list_rows(batch)]
            try:
                distances = np.array(results, np.float64).reshape(len(results), len(points))
            except TypeError, ValueError:
                raise UserError(
                    f"A metric function must return one number, got {results[0][0]!r}."
                ) from None
            if (distances < 0).any():
                # Rounding makes formulas such as 1 - cosine slightly negative.
                if (minimum := np.nanmin(distances)) < -1e-9 * max(np.nanmax(distances), 1):
                    raise UserError(f"The metric function returned a negative distance, {minimum}.")
                distances = np.maximum(distances, 0.0)
            yield select_from_matrix(distances, k, radius)


def _list_rows(X: Any) -> list[Any]:
    """Sparse rows have shape (1, n_features), as in scikit-learn."""
    return list(X if isinstance(X, np.ndarray) else csr_matrix(X))
