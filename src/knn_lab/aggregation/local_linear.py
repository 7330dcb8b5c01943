"""Local linear regression, computed as a correction of the neighbors' weights.

Neighbor i has the weight w_i and the offset z_i from the query. The intercept of the ridge
regression with the penalty mu = ridge * sum(w_i |z_i|^2) / k is sum(w_i r_i y_i) / sum(w_i), for
factors r_i that do not depend on the targets. Up to normalization:

- primal form, of size n_dimensions: r_i = 1 - z_i @ solve(sum(w z z^T) + mu I, sum(w z));
- dual form, of size n_neighbors: w r = solve(Z Z^T + mu diag(1 / w), 1).

The smaller one is solved, for `LANES` ridge values at once. The offsets and Z Z^T of a query are
computed once, for all its k and weights.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from knn_lab.aggregation.gather import ONE
from knn_lab.aggregation.linear_algebra import (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    compute_residuals,
    scale_vector,
    solve_shifted,
    sum_outer_products,
)
from knn_lab.neighbors.kernels.simd import F64, IRBuilder, IRValue, simd_intrinsic
from knn_lab.utils.jit import jit_inline

# The bound on the weighted standard deviation of r. By the Cauchy-Schwarz inequality, a prediction
# is then within as many weighted standard deviations of the neighbors' weighted mean target.
MAX_CORRECTION = 3.0
# A neighborhood with more terms and more dimensions than this keeps its weights.
MAX_SYSTEM_SIZE = 512
LOADED, IN_GRAM = range(2)


class LocalLinearWorkspace(NamedTuple):
    """The buffers of one thread. The square ones have the padded size of the largest system."""

    progress: np.ndarray  # int64 (2,): how many neighbors are LOADED in `offsets`, and IN_GRAM
    n_dimensions: int
    offsets: np.ndarray  # (n_neighbors, n_dimensions + 1 or more): z, followed by ones
    vectors: np.ndarray  # (max(n_neighbors, n_dimensions), size): input of `sum_outer_products`
    matrices: np.ndarray  # (2, size, size): the Gram matrix Z Z^T; sum(w z z^T)
    factor: np.ndarray  # the scratch space of `solve_shifted`
    scalars: np.ndarray  # (3, n_neighbors): w; |z|^2; ones
    lanes: np.ndarray  # (3, n_neighbors, LANES): the factors r; the shifts; the solution


def allocate_local_linear_workspace(max_neighbors: int, n_dimensions: int) -> LocalLinearWorkspace:
    """Return buffers for neighborhoods of up to `max_neighbors` terms."""

    def pad(length: int) -> int:
        return (length // TILE_COLUMNS + 1) * TILE_COLUMNS

    n_rows, size = pad(max_neighbors), pad(min(max_neighbors, n_dimensions, MAX_SYSTEM_SIZE))
    return LocalLinearWorkspace(
        np.zeros(2, np.int64),
        n_dimensions,
        np.zeros((n_rows, pad(n_dimensions))),
        np.zeros((max(n_rows, n_dimensions), size)),
        np.zeros((2, size, size)),
        np.zeros((size + TILE_ROWS) * size * LANES),
        np.ones((3, n_rows)),
        np.zeros((3, n_rows, LANES)),
    )


@jit_inline
def load_offsets(
    neighbors: np.ndarray, points: np.ndarray, coordinates: np.ndarray, query: np.ndarray,
    workspace: LocalLinearWorkspace,
) -> None:  # fmt: skip
    """Extend `offsets` and their squared norms to all `neighbors`."""
    for i in range(np.uint64(workspace.progress[LOADED]), np.uint64(len(neighbors))):
        point = coordinates[np.uint64(points[neighbors[i]["entry"]])]
        workspace.scalars[1, i] = _store_offset(point, query, len(query), workspace.offsets[i])
        workspace.progress[LOADED] = i + ONE


@jit_inline
def apply_factors(neighbors: np.ndarray, lane: int, workspace: LocalLinearWorkspace) -> None:
    """Set the `scale` of all `neighbors` from the result of `compute_factors`."""
    factors, column = workspace.lanes[0], np.uint32(lane)
    for i in range(len(neighbors)):
        neighbors[i]["scale"] = neighbors[i]["kernel_weight"] * factors[i, column]


@jit_inline
def compute_factors(
    neighbors: np.ndarray, neighborhood: np.void, ridges: np.ndarray,
    workspace: LocalLinearWorkspace,
) -> None:  # fmt: skip
    """Write the factor r of neighbor i for `ridges[lane]` to `workspace.lanes[0, i, lane]`."""
    progress, n_dimensions, offsets, vectors, matrices, factor, scalars, lanes = workspace
    weights, factors, shifts, solution = scalars[0], lanes[0], lanes[1], lanes[2]
    untied_end, end = neighborhood["untied_end"], int(np.int64(neighborhood["end"]))
    stride = vectors.shape[1]
    is_dual = end <= n_dimensions
    size = end if is_dual else n_dimensions

    penalty = 0.0
    for i in range(end):
        fraction = 1.0 if i < untied_end else neighborhood["tie_fraction"]
        weights[i] = fraction * neighbors[i]["kernel_weight"] * neighbors[i]["weight"]
        penalty += weights[i] * scalars[1, i]
    penalty /= neighborhood["row_count"]
    if not 0 < penalty < np.inf or size > MAX_SYSTEM_SIZE:
        for i in range(end):
            for lane in range(LANES):
                factors[i, lane] = 1.0
        return

    for i in range(size):
        shift = penalty / weights[i] if is_dual else penalty
        for lane in range(LANES):
            shifts[i, lane] = shift * ridges[lane]
    if is_dual:
        matrix, right_side = matrices[0], scalars[2]
        vector_count, first_row, stop_row = n_dimensions, progress[IN_GRAM], end
        progress[IN_GRAM] = max(first_row, end)
        for j in range(n_dimensions if first_row < end else 0):
            for i in range(end):
                vectors[j, i] = offsets[i, j]
    else:
        # Each offset ends with 1, so the matrix has sum(w z) as an extra row.
        matrix, right_side = matrices[1], matrices[1, size]
        vector_count, first_row, stop_row = end, 0, size + 1
        for i in range(end):
            scale_vector(offsets[i], math.sqrt(weights[i]), stop_row, vectors[i])
    if first_row < stop_row:
        sum_outer_products(vectors, vector_count, first_row, stop_row, stride, matrix)
    solve_shifted(matrix, shifts, right_side, size, stride, factor, solution)
    if is_dual:
        for i in range(end):
            inverse = 1 / weights[i] if weights[i] > 1e-300 else 0.0
            for lane in range(LANES):
                factors[i, lane] = solution[i, lane] * inverse
    else:
        compute_residuals(offsets, end, size, offsets.shape[1], solution, factors)
    _normalize_factors(weights, end, factors)


@simd_intrinsic(types.float64)
def _store_offset(
    builder: IRBuilder, point: IRValue, query: IRValue, length: IRValue, out: IRValue
) -> IRValue:
    """Store `point - query`, with 0 for NaN, followed by ones. Return its squared norm."""
    total = builder.variable(builder.constant(0.0, F64, LANES))
    with builder.loop(length / LANES + 1) as chunk:
        start = chunk * LANES
        mask = total.load().lane_indices() < length - start
        offset = point.masked_load(start, mask) - query.masked_load(start, mask)
        offset = offset.where(offset.equals(offset), 0.0)
        out.store(offset.where(mask, 1.0), start)
        total.store(total.load() + offset * offset)
    return total.load().reduce()


@simd_intrinsic()
def _normalize_factors(
    builder: IRBuilder, weights: IRValue, count: IRValue, factors: IRValue
) -> None:
    """Give each lane of `factors` the weighted mean 1 and a deviation of at most MAX_CORRECTION."""
    zero, one = (builder.constant(value, F64, LANES) for value in (0.0, 1.0))
    total, weighted_sum, variance = (builder.variable(zero) for _ in range(3))
    with builder.loop(count) as i:
        total.store(total.load() + weights.load(i))
        weighted_sum.store(weighted_sum.load() + factors.load(i * LANES, LANES) * weights.load(i))
    normalizer = total.load() / weighted_sum.load()
    with builder.loop(count) as i:
        deviation = factors.load(i * LANES, LANES) * normalizer - one
        factors.store(deviation, i * LANES)
        variance.store(variance.load() + deviation * deviation * weights.load(i))
    standard_deviation = (variance.load() / total.load()).call("sqrt")
    shrinkage = (one * MAX_CORRECTION / standard_deviation).minimum(one)
    is_finite = standard_deviation < math.inf
    with builder.loop(count) as i:
        corrected = factors.load(i * LANES, LANES) * shrinkage + one
        factors.store(corrected.where(is_finite, one), i * LANES)
