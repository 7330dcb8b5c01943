"""The Minkowski sum in SIMD code: exact in float64, and as an approximate score in float32."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.neighbors.kernels.power import emit_add_approximate_pow, emit_pow
from knn_lab.neighbors.kernels.simd import F64, IRBuilder, IRValue, simd_intrinsic
from knn_lab.utils.jit import jit_inline, jit_kernel
from knn_lab.utils.threads import map_in_slices

SPECIALIZED_EXPONENTS = (2.0, 1.0, 1.5, 3.0, np.inf)  # these need no call to pow
LANES = 8
PREFETCH_DISTANCE = 8  # in points; loading a scattered row takes longer than its arithmetic


class ScaledRows(NamedTuple):
    """The matrix `values * scales[:, None]`, which kernels read without materializing it."""

    values: np.ndarray  # float32 or float64 (n_rows, n_features), C-contiguous
    scales: np.ndarray = np.ones(1)  # float64 (n_rows,), or (1,) for one scale

    def materialize(self, step: int = 1) -> np.ndarray:
        """Return every `step`-th row in float64."""
        if len(self.scales) == 1 and self.scales[0] == 1:
            return np.asarray(self.values[::step], np.float64)
        return self.values[::step] * self.scales[::step, None]


def emit_row_scale(X: Any, row: IRValue) -> IRValue:
    return X.scales.load(row.minimum(X.scales.size - 1))


@simd_intrinsic(types.float64)
def get_row_scale(builder: IRBuilder, X: Any, row: IRValue) -> IRValue:
    return emit_row_scale(X, row)


def specialize_exponent(builder: IRBuilder, p: IRValue) -> Iterator[float | None]:
    """Emit the caller's loop body once per specialized exponent, and once (None) for the others."""
    is_generic = None
    for exponent in SPECIALIZED_EXPONENTS:
        with builder.if_then(p.equals(exponent)):
            yield exponent
        differs = (p < exponent) | (p > exponent)
        is_generic = differs if is_generic is None else is_generic & differs
    with builder.if_then(is_generic):  # type: ignore[arg-type]
        yield None


def emit_add_term(
    total: IRValue, difference: IRValue, exponent: float | None, p: IRValue
) -> IRValue:
    """Return total + |difference|^p, or the maximum of the two if p is infinite."""
    magnitude = difference.call("fabs")
    if exponent == np.inf:
        return total.maximum(magnitude)
    if exponent is None:
        if magnitude.dtype == F64:
            return total + emit_pow(magnitude, p)
        return emit_add_approximate_pow(total, magnitude, p)
    if exponent == 1:
        factors = magnitude, magnitude.broadcast_like(p)  # times 1, to use the idle FMA units
    elif exponent == 2:
        factors = difference, difference
    else:
        factors = magnitude, (magnitude * magnitude if exponent == 3 else magnitude.call("sqrt"))
    # A fused multiply-add rounds differently, and not every CPU has one.
    if magnitude.dtype == F64:
        return total + factors[0] * factors[1]
    return factors[0].multiply_add(factors[1], total)


@simd_intrinsic(types.boolean)
def _compute_distances(
    builder: IRBuilder, query: IRValue, X: Any, weights: IRValue, p: IRValue, points: IRValue,
    out: IRValue,
) -> IRValue:  # fmt: skip
    """Write the distance to each of `points`, or NaN if its power sum underflows or overflows.

    Return whether there is such a NaN.
    """
    zeros, has_nan = builder.constant(0, F64, LANES), builder.variable(p < 0.0)
    n_features, n_points, tail_start = query.size, points.size, query.size & -LANES
    tail_mask = zeros.lane_indices() < n_features - tail_start
    query_tail, weight_tail = (row.masked_load(tail_start, tail_mask) for row in (query, weights))
    for exponent in specialize_exponent(builder, p):
        with builder.loop(n_points) as entry:
            total, point = builder.variable(zeros), points.load(entry)
            start, scale = point * n_features, emit_row_scale(X, point)
            ahead = points.load((entry + PREFETCH_DISTANCE).minimum(n_points - 1)) * n_features
            with builder.loop(n_features / LANES) as step:
                X.values.prefetch(ahead + step * LANES)
                a, weight = (row.load(step * LANES, LANES) for row in (query, weights))
                b = X.values.load(start + step * LANES, LANES).astype(F64) * scale
                total.store(emit_add_term(total.load(), (a - b) * weight, exponent, p))
            with builder.if_then(tail_start < n_features):
                X.values.prefetch(ahead + n_features - 1)
                b = X.values.masked_load(start + tail_start, tail_mask).astype(F64) * scale
                difference = (query_tail - b) * weight_tail
                total.store(emit_add_term(total.load(), difference, exponent, p))
            result = total.load().reduce(IRValue.maximum if exponent == np.inf else IRValue.__add__)
            is_valid = (result > 1e-290) & (result < np.inf)
            if exponent == 2:
                result = result.call("sqrt")
            elif exponent not in (1, np.inf):
                result = result.call("pow", p.broadcast_like(1.0) / p)
            out.store(result.where(is_valid, np.nan), entry)
            has_nan.store(has_nan.load().where(is_valid, True))
    return has_nan.load()


@jit_inline
def raise_to_power(base: float, exponent: float) -> float:
    if exponent == 1:
        return base
    if exponent == 2:
        return base * base
    return np.sqrt(base) if exponent == 0.5 else base**exponent


@jit_inline
def _compute_rescaled_distance(a: Any, b: Any, scale: float, weights: Any, p: float) -> float:
    """Divide by the largest difference first, for powers outside the range of float64."""
    maximum = total = 0.0
    for j in range(len(a)):
        if weights[j] > 0 and abs(a[j] - b[j] * scale) * weights[j] > maximum:
            maximum = abs(a[j] - b[j] * scale) * weights[j]
    if maximum == 0 or maximum == np.inf:
        return maximum
    for j in range(len(a)):
        if weights[j] > 0:
            total += (abs(a[j] - b[j] * scale) * weights[j] / maximum) ** p
    return maximum * total ** (1 / p)


@jit_inline
def compute_query_distances(
    query: Any, X: ScaledRows, weights: Any, p: float, points: Any, out: Any
) -> None:
    """Write (Σ|weights·(query - X[point])|^p)^(1/p) to `out` for each of `points`."""
    if _compute_distances(query, X, weights, p, points, out):
        for i in range(len(points)):
            if out[i] != out[i]:
                row, scale = X.values[points[i]], get_row_scale(X, points[i])
                out[i] = _compute_rescaled_distance(query, row, scale, weights, p)


@jit_kernel
def compute_distances(queries: Any, X: ScaledRows, weights: Any, p: float, graph: Any) -> None:
    """Fill `graph.distances` with exact Minkowski distances."""
    offsets, points, distances = graph
    for i in range(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        compute_query_distances(queries[i], X, weights, p, points[start:stop], distances[start:])


def compute_norms(
    X: ScaledRows, center: np.ndarray, weights: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return the weighted Euclidean distance of each row of `X` from `center`."""
    norms = np.empty(len(X.values))

    def compute_range(rows: slice) -> None:
        points = np.arange(rows.start, rows.stop)
        graph = NeighborGraph(np.array([0, len(points)]), points, norms[rows])
        compute_distances(center.reshape(1, -1), X, weights, 2.0, graph)

    map_in_slices(compute_range, len(norms), len(center) / 3, n_jobs)
    return norms
