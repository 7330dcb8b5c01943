"""The training rows that can be neighbors: those with a positive sample weight."""

from typing import Any

import numpy as np

from knn_lab.exceptions import UserError
from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.neighbors.index import NeighborIndex
from knn_lab.neighbors.validation import check_matrix


class TrainingSet:
    """A neighbor index over the rows of `X` whose sample weight is positive.

    The methods take and return row indices of `X`. As queries, None stands for all training rows
    and a slice for some; each of them then excludes itself.

    Parameters
    ----------
    X : {ndarray, sparse matrix} of shape (n_samples, n_features)
    sample_weight : ndarray of shape (n_samples,), optional
        Finite and nonnegative.
    **index_params
        Arguments of `NeighborIndex`.

    Attributes
    ----------
    index : NeighborIndex
    indexed_rows : ndarray of shape (index.n_rows,), or None
        The row of `X` for each row of `index`. None if all rows are indexed.

    Examples
    --------
    >>> training_set = TrainingSet(np.array([[0.0], [1.0], [5.0]]), np.array([1.0, 0.0, 1.0]))
    >>> training_set.kneighbors(np.array([[1.0]]), 2)
    (array([[1., 4.]]), array([[0, 2]]))
    """

    def __init__(
        self, X: Any, sample_weight: np.ndarray | None = None, **index_params: Any
    ) -> None:
        self.sample_weight = None if sample_weight is None else np.asarray(sample_weight, float)
        self.indexed_rows: np.ndarray | None = None
        self.is_precomputed = index_params.get("metric") == "precomputed"
        if self.sample_weight is not None and not self.sample_weight.all():
            if not self.sample_weight.any():
                raise UserError("Sample weights must contain at least one non-zero number.")
            self._X = check_matrix(X).copy()
            if self.is_precomputed and self._X.shape[0] != self._X.shape[1]:
                raise UserError(
                    f"Precomputed matrix must be square, but its shape is {self._X.shape}."
                )
            self.indexed_rows = np.flatnonzero(self.sample_weight)
            X, index_params["copy"] = self.prepare_queries(self._X[self.indexed_rows]), False
        self.index = NeighborIndex(X, **index_params)
        self.n_samples = self.index.n_rows if self.indexed_rows is None else self._X.shape[0]

    def get_rows(self, rows: slice = slice(None)) -> Any:
        """Return `X[rows]`, unaffected by later changes to the caller's array."""
        if self.indexed_rows is not None:
            return self._X[rows]
        has_duplicates = len(self.index.counts) < self.n_samples
        return self.index.points[self.index.point_of_row[rows] if has_duplicates else rows]

    def select_indexed(self, values: np.ndarray) -> np.ndarray:
        """Return the elements of `values`, of shape (n_samples,), that belong to indexed rows."""
        return values if self.indexed_rows is None else values[self.indexed_rows]

    def prepare_queries(self, queries: Any) -> Any:
        """Return `queries` in the form that `index` takes."""
        if self.indexed_rows is None:
            return queries
        if queries is None or isinstance(queries, slice):
            queries = self._X[queries or slice(None)]
        return check_matrix(queries)[:, self.indexed_rows] if self.is_precomputed else queries

    def kneighbors(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of the `k` nearest rows, of shape (n_queries, k)."""
        if self.indexed_rows is None:
            return self.index.kneighbors(queries, k)
        if queries is not None:
            distances, rows = self.index.kneighbors(self.prepare_queries(queries), k)
            return distances, self.indexed_rows[rows]
        distances, rows = self.index.kneighbors(self.prepare_queries(None), k)
        distances[self.indexed_rows], rows[self.indexed_rows] = self.index.kneighbors(None, k)
        return distances, self.indexed_rows[rows]

    def radius_neighbors(self, queries: Any, radius: Any) -> tuple[np.ndarray, ...]:
        """Return the offsets, indices and distances of the rows within `radius`, in CSR layout."""
        offsets, rows, distances = self.index.radius_neighbors(
            self.prepare_queries(queries), radius
        )
        if self.indexed_rows is None:
            return offsets, rows, distances
        graph = NeighborGraph(offsets, self.indexed_rows[rows], distances)
        if queries is None:
            query_of_entry = graph.repeat_per_entry(np.arange(self.n_samples))
            return graph.filter_entries(graph.points != query_of_entry)
        return graph
