"""The estimator methods that return neighbors."""

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from knn_lab.estimators.base import NeighborsBase


class KNeighborsMixin(NeighborsBase):
    """Queries for the k nearest rows."""

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows, ordered by distance and then by index.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            By default the training rows, each of which excludes itself.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Only if `return_distance` is True.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        queries = self._check_queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        self._check_n_neighbors(k, leave_one_out=X is None)
        self._check_precomputed_graph(queries, k)
        distances, indices = self._training_set.kneighbors(queries, int(k))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the result of `kneighbors` as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors
            As in `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether to store ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
        """
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return _make_graph(offsets, indices.ravel(), distances.ravel(), self.n_samples_fit_, mode)

    def _check_n_neighbors(self, k: Any, leave_one_out: bool = False) -> None:
        if not isinstance(k, int | Integral):
            raise TypeError(f"n_neighbors must be an integer, not {k!r}.")
        if k < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        if k > self.n_samples_fit_ - leave_one_out:
            raise ValueError(
                f"Expected n_neighbors {'<' if leave_one_out else '<='} n_samples_fit, but "
                f"n_neighbors = {k} and the training rows have n_samples = {self.n_samples_fit_}."
            )

    def _check_precomputed_graph(self, queries: Any, k: int) -> None:
        """Reject a sparse distance graph that stores fewer than `k` neighbors for some query."""
        training_set = self._training_set
        if not training_set.is_precomputed:
            return
        graph = training_set.get_rows() if queries is None else queries
        if not sparse.issparse(graph):
            return
        rows, columns = graph.tocoo().coords
        is_neighbor = (rows != columns) | (queries is not None)
        if training_set.sample_weight is not None:
            is_neighbor &= training_set.sample_weight[columns] > 0
        if (min_count := np.bincount(rows[is_neighbor], minlength=graph.shape[0]).min()) < k:
            raise ValueError(
                f"n_neighbors is {k}, but some rows of the precomputed graph store only "
                f"{min_count} distances. Lower n_neighbors, or build the graph with more neighbors."
            )


class RadiusNeighborsMixin(NeighborsBase):
    """Queries for the rows within a radius."""

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within `radius`, ordered by distance and then by index.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), optional
            By default the training rows, each of which excludes itself.
        radius : float or array-like of shape (n_queries,), optional
            By default the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Ignored, since the results are always sorted.

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            An array for each query. Only if `return_distance` is True.
        indices : object ndarray of shape (n_queries,)
        """
        offsets, indices, distances = self._search_radius(X, radius)
        if return_distance:
            return _split_by_query(distances, offsets), _split_by_query(indices, offsets)
        return _split_by_query(indices, offsets)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the result of `radius_neighbors` as a sparse matrix.

        Parameters
        ----------
        X, radius, sort_results
            As in `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether to store ones or distances.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
        """
        offsets, indices, distances = self._search_radius(X, radius)
        return _make_graph(offsets, indices, distances, self.n_samples_fit_, mode)

    def _search_radius(self, X: Any, radius: Any) -> tuple[np.ndarray, ...]:
        queries = self._check_queries(X)
        radius = self.radius if radius is None else radius
        radii = np.asarray(radius, dtype=np.float64)
        n_queries = self.n_samples_fit_ if X is None else queries.shape[0]
        if radii.shape not in ((), (n_queries,)) or not (radii >= 0).all():
            raise ValueError(
                f"radius must be a number of at least 0, or one for each query, not {radius!r}."
            )
        return self._training_set.radius_neighbors(queries, radii)


def _split_by_query(entries: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    parts = (entries[start:stop] for start, stop in pairwise(offsets.tolist()))
    return np.fromiter(parts, dtype=object, count=len(offsets) - 1)


def _make_graph(
    offsets: np.ndarray, indices: np.ndarray, distances: np.ndarray, n_columns: int, mode: str
) -> Any:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f'mode must be "connectivity" or "distance", not {mode!r}.')
    uses_arrays = get_config()["sparse_interface"] == "sparray"
    matrix_type = sparse.csr_array if uses_arrays else sparse.csr_matrix
    values = distances if mode == "distance" else np.ones(len(indices))
    return matrix_type((values, indices, offsets), shape=(len(offsets) - 1, n_columns))
