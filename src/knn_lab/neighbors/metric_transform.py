"""Reduces cosine, correlation, Mahalanobis and haversine distances to Minkowski distances.

A sample transforms to the same bits alone or in a batch, which a BLAS product does not guarantee.
"""

from typing import Any

import numpy as np
lazy from scipy import sparse

from knn_lab.neighbors.kernels.minkowski import ScaledRows, compute_norms
from knn_lab.neighbors.kernels.projection import project
from knn_lab.neighbors.metric_fitting import FittedMetric
from knn_lab.utils.jit import jit_kernel

ANGULAR_METRICS = ("cosine", "correlation")
UNIT_SPHERE_ERROR = 1e-14  # bound on the rounding error of a sample mapped to the unit sphere


class MetricTransform:
    """Maps samples so that the metric increases with the Minkowski distance between them.

    That distance, (Σ|weights·difference|^p)^(1/p), is called the *reduced distance*.
    """

    def __init__(self, metric: FittedMetric, points: Any) -> None:
        self.metric, self.weights, self.absolute_error = metric, metric.weights, 0.0
        self.is_angular = metric.name in ANGULAR_METRICS
        if self.is_angular or metric.name == "haversine":
            has_extra_axis = metric.name == "haversine" or not isinstance(points, np.ndarray)
            self.weights = np.ones(points.shape[1] + has_extra_axis)
            self.absolute_error = UNIT_SPHERE_ERROR
        if metric.name == "mahalanobis":
            self._center = np.median(points, axis=0)

    def transform(self, X: np.ndarray, n_jobs: int | None = 1) -> ScaledRows:
        """Transform dense samples. For an angular metric, a zero sample gets the scale 0."""
        name, weights = self.metric.name, self.metric.weights
        if name == "mahalanobis":
            X = project(X, self._center, self.metric.whitening)
        elif name == "haversine":
            latitude, longitude = np.ascontiguousarray(X.T)
            cos_latitude = np.cos(latitude)
            x, y = cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude)
            X = np.column_stack([x, y, np.sin(latitude)])
        elif name == "correlation":
            X = X - X[:, :1]  # exactly 0 for a constant sample
            X -= np.average(X, axis=1, weights=weights, keepdims=True)
        if self.is_angular:
            return _normalize_rows(X * np.sqrt(weights) if "w" in self.metric.params else X, n_jobs)
        return ScaledRows(X)

    def transform_sparse(self, X: Any) -> Any:
        """Transform a CSR array. For cosine, zero rows map to an extra, orthogonal axis."""
        if not self.is_angular:
            return X
        X = sparse.csr_array(X * np.sqrt(self.metric.weights) if "w" in self.metric.params else X)
        is_zero = sparse.csr_array((X.count_nonzero(axis=1) == 0)[:, None], dtype=np.float64)
        X = sparse.hstack([X, is_zero], format="csr")
        starts, lengths = X.indptr[:-1], np.diff(X.indptr)
        X.data /= np.maximum.reduceat(np.abs(X.data), starts).repeat(lengths)  # avoids overflow
        X.data /= np.sqrt(np.add.reduceat(X.data**2, starts)).repeat(lengths)
        return X

    def to_coordinates(self, X: np.ndarray) -> np.ndarray:
        """Like `transform`, with the feature weights or gower's ranges applied."""
        if self.metric.name == "gower":
            ranges = np.asarray(self.metric.params["ranges"], np.float64)
            is_numeric = np.logical_not(self.metric.params.get("categorical", False))
            return X * (self.weights * is_numeric / np.where(ranges > 0, ranges, np.inf))
        X = self.transform(X).materialize()
        is_weighted = self.metric.spec.family == "minkowski" and (self.weights != 1).any()
        return X * self.weights if is_weighted else X

    def reduce_radius(self, radius: float) -> float:
        """Return an upper bound on the reduced distance of any pair within `radius`."""
        if self.is_angular:
            return (2 * radius) ** 0.5 + UNIT_SPHERE_ERROR
        return radius**0.5 if self.metric.name == "sqeuclidean" else radius  # chord <= arc

    def restore_distances(self, reduced: np.ndarray) -> np.ndarray:
        """Convert reduced distances to the metric's. Haversine is computed separately."""
        if self.is_angular:
            return np.where(reduced < UNIT_SPHERE_ERROR / 4, 0.0, reduced * reduced / 2)
        return reduced * reduced if self.metric.name == "sqeuclidean" else reduced


def _normalize_rows(X: np.ndarray, n_jobs: int | None) -> ScaledRows:
    norms = compute_norms(ScaledRows(X), np.zeros(X.shape[1]), np.ones(X.shape[1]), n_jobs)
    is_extreme = (norms > 1e290) | ((norms < 1e-290) & (norms > 0))  # 1 / norm is inaccurate
    if is_extreme.any():
        return _normalize_rows(X / np.where(is_extreme, np.abs(X).max(axis=1), 1)[:, None], n_jobs)
    return ScaledRows(X, 1 / np.where(norms > 0, norms, np.inf))


@jit_kernel
def compute_haversine_distances(queries: Any, X: Any, graph: Any) -> None:
    """Fill `graph.distances` from angle differences, since chords lose short distances."""
    offsets, points, distances = graph
    for query in range(len(offsets) - 1):
        latitude, longitude = queries[query, 0], queries[query, 1]
        cos_latitude = np.cos(latitude)
        for entry in range(offsets[query], offsets[query + 1]):
            north = np.sin((X[points[entry], 0] - latitude) / 2)
            east = np.sin((X[points[entry], 1] - longitude) / 2)
            haversine = north * north + cos_latitude * np.cos(X[points[entry], 0]) * east * east
            distances[entry] = 2 * np.arcsin(np.sqrt(min(max(haversine, 0.0), 1.0)))
