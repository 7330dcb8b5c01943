"""Brute force on sparse data, without densifying it.

For a finite p, Σ|q - x|^p equals Σ|q|^p + Σ|x|^p plus a correction for each feature that is nonzero
in both, so an inverted index gives all sums at once. These sums suffer from cancellation and only
select the candidates. Exact distances come from merging two rows.

Rows of equal norm, such as TF-IDF rows or any rows under cosine, have one distance whenever their
supports are disjoint, and nearly all points may tie at it. That is the graph's remainder distance.
Only values of opposite sign give a larger distance.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from knn_lab.neighbors.backends.base import BuildOptions, SearchBackend, SearchProblem, split_rows
from knn_lab.neighbors.graph import TIE_TOLERANCE, NeighborGraph
from knn_lab.neighbors.kernels.elementwise import (
    ElementwiseMetric,
    compute_pair_distance,
    make_elementwise_metric,
)
from knn_lab.neighbors.kernels.minkowski import ScaledRows, compute_query_distances, raise_to_power
from knn_lab.neighbors.kernels.topk import select_from_graph, select_from_matrix
from knn_lab.neighbors.metric_fitting import FittedMetric
from knn_lab.neighbors.metric_transform import MetricTransform
from knn_lab.utils.jit import jit_inline, jit_kernel

MAX_EXPONENT = 8  # above it the error bound, which grows as 2^p, excludes too few points
NORM_TOLERANCE = 2e-14  # relative rounding error of the power sum of a normalized row


class _CompressedArrays(NamedTuple):
    """The arrays of a CSR or CSC matrix, with fixed dtypes so that kernels compile once."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # uint32
    data: np.ndarray  # float64


class SparseBackend(SearchBackend):
    """In this class, a *norm* is a row's power sum Σ|weight·x|^p."""

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        is_supported = problem.spec.family in ("minkowski", "elementwise") and problem.is_sparse
        return is_supported and algorithm == "brute"

    def __init__(self, points: Any, metric: FittedMetric, options: BuildOptions) -> None:
        super().__init__(points, metric, options)
        self._elementwise = make_elementwise_metric(metric)
        self._transform = transform = MetricTransform(metric, points)
        X = transform.transform_sparse(points)
        self._rows, self._max_row_length = _extract_arrays(X), int(np.diff(X.indptr).max())
        self._disjoint_support_distance = np.nan
        self._can_estimate = metric.spec.family == "minkowski" and metric.p <= MAX_EXPONENT
        if not self._can_estimate:
            return
        self._columns = indptr, _, data = _extract_arrays(X.tocsc())
        with np.errstate(over="ignore"):
            data *= np.repeat(transform.weights, np.diff(indptr))
        self._norms = norms = self._compute_norms(self._rows)
        self._points_by_norm, self._max_norm = norms.argsort(), norms.max()
        n_at_max = np.count_nonzero(norms >= self._max_norm * (1 - NORM_TOLERANCE))
        if 2 * n_at_max > len(norms) and 1e-100 < self._max_norm < 1e100:
            distance = transform.restore_distances(np.array((2 * self._max_norm) ** (1 / metric.p)))
            self._disjoint_support_distance = 1.0 if metric.name == "cosine" else float(distance)

    def get_remainder_distance(self, queries: Any) -> float:
        # For a query with a larger norm than all points, hardly any point is at that distance.
        if self._disjoint_support_distance < np.inf:
            max_norm = self._compute_norms(_extract_arrays(queries)).max(initial=0)
            if max_norm <= self._max_norm * (1 + NORM_TOLERANCE):
                return self._disjoint_support_distance
        return np.nan

    def find_candidates_with_remainder(self, queries: Any, k: int) -> Iterator[NeighborGraph]:
        return self.find_candidates(queries, k, np.inf, omit_remainder=True)

    def find_candidates(
        self, queries: Any, k: int, radius: float, *, omit_remainder: bool = False
    ) -> Iterator[NeighborGraph]:
        transform, p = self._transform, self._metric.p
        for batch in split_rows(transform.transform_sparse(queries), self._points.shape[0]):
            rows = _extract_arrays(batch)
            max_length = self._max_row_length + int(np.diff(rows.indptr).max()) + 1
            graph = self._select_candidates(rows, max_length, k, radius, omit_remainder)
            features, (a, b, weights) = np.empty(max_length, np.int64), np.empty((3, max_length))
            scratch = features, a, ScaledRows(b.reshape(1, -1)), weights
            _compute_missing_distances(
                rows, self._rows, self._elementwise, transform.weights, p, scratch, graph
            )
            graph = graph._replace(distances=transform.restore_distances(graph.distances))
            yield graph if self._can_estimate else select_from_graph(graph, k, radius)

    def _select_candidates(
        self, rows: _CompressedArrays, max_length: int, k: int, radius: float, omit_remainder: bool
    ) -> NeighborGraph:
        """Return the candidates, with NaN for each reduced distance that is not yet exact."""
        n_queries, n_points, p = len(rows.indptr) - 1, self._points.shape[0], self._metric.p
        norms = self._compute_norms(rows) if self._can_estimate else None
        if norms is None or max(norms.max(), self._max_norm) > 1e290:
            points = np.tile(np.arange(n_points), n_queries)
            offsets = np.arange(n_queries + 1) * n_points
            return NeighborGraph(offsets, points, np.full(len(points), np.nan))
        sums = np.empty((n_queries, n_points))
        _estimate_sums(rows, norms, self._columns, self._norms, self._transform.weights, p, sums)
        # A sum's error is a fraction of Σ|q|^p + Σ|x|^p, and Σ|x|^p ≤ 2^p (Σ|q|^p + the sum).
        error = (max_length + 8) * 4**p * 2.0**-48
        max_sum = min(self._transform.reduce_radius(radius), 1e300 ** (1 / max(p, 1))) ** p
        factor, margins = 1 + error + 2 * p * TIE_TOLERANCE, error * norms
        # Top-k selection is in float32, which cannot separate rows of nearly equal norm. Any k
        # points bound the k-th sum, and among disjoint rows those of smallest norm are nearest.
        bounds = np.full(n_queries, np.inf)
        if k <= n_points:
            kth_sums = sums[:, self._points_by_norm[:k]].max(axis=1, initial=0)
            bounds = kth_sums * factor + margins + 1e-290
        low = high = np.nan
        if omit_remainder:
            low, high = (2 * self._max_norm * (1 + sign * NORM_TOLERANCE) for sign in (-1, 1))
            n_nearer = np.empty(n_queries, np.int64)
            _count_below(sums, (low - margins) / factor, n_nearer)
            bounds[n_nearer < k] = margins[n_nearer < k] = np.inf
        _mask_sums(sums, bounds, low, high)
        graph = offsets, points, sums = select_from_matrix(sums, k, max_sum, factor, margins)
        # Sums of disjoint rows have no cancellation, and thousands of those may tie.
        disjoint_sums = graph.repeat_per_entry(norms) + self._norms[points]
        sums[(sums != disjoint_sums) | (sums < 1e-290)] = np.nan
        with np.errstate(over="ignore"):
            return NeighborGraph(offsets, points, sums ** (1 / p))

    def _compute_norms(self, rows: _CompressedArrays) -> np.ndarray:
        n_rows = len(rows.indptr) - 1
        if self._metric.name == "cosine":
            return np.ones(n_rows)
        with np.errstate(over="ignore"):
            powers = np.abs(rows.data * self._transform.weights[rows.indices]) ** self._metric.p
        row_indices = np.repeat(np.arange(n_rows), np.diff(rows.indptr))
        return np.bincount(row_indices, powers, n_rows).astype(np.float64)


def _extract_arrays(X: Any) -> _CompressedArrays:
    return _CompressedArrays(X.indptr.astype(np.int64), X.indices.astype(np.uint32), X.data.copy())


@jit_kernel
def _estimate_sums(
    queries: _CompressedArrays, query_norms: Any, columns: _CompressedArrays, norms: Any,
    weights: Any, p: float, sums: Any,
) -> None:  # fmt: skip
    """Fill `sums` of shape (n_queries, n_points). The values in `columns` are already weighted."""
    indptr, points, values = columns
    for query in range(len(sums)):
        row, query_norm = sums[query], query_norms[query]
        for point in range(len(row)):
            row[point] = query_norm + norms[point]
        for i in range(queries.indptr[query], queries.indptr[query + 1]):
            feature = queries.indices[i]
            a = queries.data[i] * weights[feature]
            start, stop = np.uint64(indptr[feature]), np.uint64(indptr[feature + 1])
            if p == 2:
                for entry in range(start, stop):
                    row[points[entry]] -= 2 * a * values[entry]
            else:
                a_term = raise_to_power(abs(a), p)
                for entry in range(start, stop):
                    b = values[entry]
                    term, b_term = raise_to_power(abs(a - b), p), raise_to_power(abs(b), p)
                    row[points[entry]] += term - b_term - a_term


@jit_kernel
def _count_below(sums: Any, bounds: Any, counts: Any) -> None:
    for query in range(len(sums)):
        row, bound, count = sums[query], bounds[query], 0
        for point in range(len(row)):
            count += row[point] < bound
        counts[query] = count


@jit_kernel
def _mask_sums(sums: Any, bounds: Any, low: float, high: float) -> None:
    """Replace by NaN the sums above their query's bound, and those between `low` and `high`."""
    for query in range(len(sums)):
        row, bound = sums[query], bounds[query]
        for point in range(len(row)):
            value = row[point]
            row[point] = np.nan if (value > bound) | ((value > low) & (value < high)) else value


@jit_kernel
def _compute_missing_distances(
    queries: _CompressedArrays, X: _CompressedArrays, metric: ElementwiseMetric, weights: Any,
    p: float, scratch: Any, graph: NeighborGraph,
) -> None:  # fmt: skip
    """Replace each NaN in `graph.distances` by the exact reduced distance."""
    (features, a, b_matrix, merged_weights), (offsets, points, distances) = scratch, graph
    b = b_matrix.values[0]
    for query in range(len(offsets) - 1):
        for entry in range(offsets[query], offsets[query + 1]):
            if not np.isnan(distances[entry]):
                continue
            count = _merge_rows(queries, query, X, points[entry], features, a, b)
            if metric.metric_id >= 0:
                distances[entry] = compute_pair_distance(metric, features, a, b, count)
            else:
                for i in range(count):
                    merged_weights[i] = weights[features[i]]
                features[0] = 0  # reused as the list of rows of `b_matrix`
                out = distances[entry:]
                compute_query_distances(a[:count], b_matrix, merged_weights, p, features[:1], out)


@jit_inline
def _merge_rows(
    left: _CompressedArrays, left_row: int, right: _CompressedArrays, right_row: int,
    features: Any, a: Any, b: Any,
) -> int:  # fmt: skip
    """Write the union of two rows' features, with both rows' values. Return its size."""
    i, i_stop = left.indptr[left_row], left.indptr[left_row + 1]
    j, j_stop = right.indptr[right_row], right.indptr[right_row + 1]
    count, sentinel = 0, np.uint32(0xFFFFFFFF)
    while i < i_stop or j < j_stop:
        left_feature = left.indices[np.uint64(i)] if i < i_stop else sentinel
        right_feature = right.indices[np.uint64(j)] if j < j_stop else sentinel
        in_left, in_right = left_feature <= right_feature, right_feature <= left_feature
        features[count] = min(left_feature, right_feature)
        a[count] = left.data[np.uint64(i)] if in_left else 0.0
        b[count] = right.data[np.uint64(j)] if in_right else 0.0
        i, j, count = i + in_left, j + in_right, count + 1
    return count
