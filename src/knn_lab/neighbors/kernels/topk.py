"""Threshold-based top-k selection, without a heap and almost without branches.

Scores below a bound are appended to a candidate list. When the list has grown enough, it is
*compacted*: an upper bound on its k-th score becomes the new bound, and larger scores are removed.
"""

from typing import Any

import numpy as np
from numba import types

from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.neighbors.kernels.simd import (
    F32,
    HAS_AVX2,
    I32,
    LANES,
    IRBuilder,
    IRValue,
    simd_intrinsic,
)
from knn_lab.utils.jit import jit_kernel

BLOCK_SIZE = 32  # scores processed at once; every candidate list has this much padding
MIN_LIST_GROWTH = 8  # between two compactions


def emit_append(
    builder: IRBuilder, mask: IRValue, end: IRValue, *columns: tuple[IRValue, IRValue]
) -> IRValue:
    """For each (vector, array) column, write the lanes that `mask` selects at index `end`.

    Return the new end. Up to BLOCK_SIZE elements from `end` on are overwritten.
    """
    if HAS_AVX2:
        for start in range(0, BLOCK_SIZE, LANES):
            lanes = range(start, start + LANES)
            for vector, out in columns:
                out.store(vector.shuffle(lanes).compress(mask.shuffle(lanes)), end)
            end = end + mask.shuffle(lanes).to_bitmask().call("ctpop")
        return end
    copies = [(builder.variable(vector).view(out.raw.type), out) for vector, out in columns]
    with builder.loop_set_bits(mask.to_bitmask()) as (i, lane):
        for source, out in copies:
            out.store(source.load(lane), end + i)
    return end + mask.to_bitmask().call("ctpop")


@simd_intrinsic(types.float32)
def bound_kth_score(
    builder: IRBuilder, scores: IRValue, start: IRValue, end: IRValue, k: IRValue
) -> IRValue:
    """Return the smallest of BLOCK_SIZE evenly spaced pivots with a rank of at least k, or inf."""
    count = end - start
    indices = [(count * (2 * lane + 1)) >> BLOCK_SIZE.bit_length() for lane in range(BLOCK_SIZE)]
    pivots = builder.vector([scores.load(start + index) for index in indices])
    ranks = builder.variable(builder.constant(0, I32, BLOCK_SIZE))
    with builder.loop(count) as i:
        ranks.store(ranks.load() + (pivots >= scores.load(start + i)).astype(I32))
    return pivots.where(ranks.load() >= k, np.inf).reduce(IRValue.minimum)


@simd_intrinsic(types.int64)
def remove_scores_above(
    builder: IRBuilder, scores: IRValue, ids: IRValue, start: IRValue, end: IRValue, bound: IRValue
) -> IRValue:
    """Remove the entries above `bound` from the list `start:end`. Return its new end."""
    new_end = builder.variable(start)
    with builder.loop((end - start + (BLOCK_SIZE - 1)) >> (BLOCK_SIZE.bit_length() - 1)) as block:
        offset = start + block * BLOCK_SIZE
        block_scores, block_ids = scores.load(offset, BLOCK_SIZE), ids.load(offset, BLOCK_SIZE)
        mask = (block_scores <= bound) & (block_scores.lane_indices() < end - offset)
        new_end.store(
            emit_append(builder, mask, new_end.load(), (block_scores, scores), (block_ids, ids))
        )
    return new_end.load()


@simd_intrinsic(types.int64)
def append_block(
    builder: IRBuilder, values: IRValue, offset: IRValue, count: IRValue, bound: IRValue,
    scores: IRValue, ids: IRValue, end: IRValue,
) -> IRValue:  # fmt: skip
    """Append those of `values[offset:offset + count]` within `bound`. Return the list's new end."""
    is_valid = builder.constant(0, I32, BLOCK_SIZE).lane_indices() < count
    block_scores = values.masked_load(offset, is_valid).astype(F32)
    mask = (block_scores <= bound) & is_valid
    new_end = builder.variable(end)
    with builder.if_then(mask.to_bitmask() > 0):
        block_ids = block_scores.lane_indices() + offset
        new_end.store(emit_append(builder, mask, end, (block_scores, scores), (block_ids, ids)))
    return new_end.load()


def select_candidates(
    offsets: np.ndarray,
    values: np.ndarray,
    k: int,
    radius: float,
    factor: float = 1.0,
    margins: Any = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR offsets and indices of slightly more than the k smallest values per query.

    They include every value up to `factor * min(k-th value, radius) + margin`, and every value tied
    with one of those. They never include NaN.
    """
    capacity = int(np.diff(offsets).max(initial=0)) + 2 * BLOCK_SIZE
    new_offsets, indices = np.zeros_like(offsets), np.empty(len(values), np.int64)
    # Rounding to float32 is monotonic, so a small tolerance compensates for it.
    factor, margins = factor + 1e-6, np.zeros(len(offsets) - 1) + margins + 1e-37
    scratch = np.empty(capacity, np.float32), np.empty(capacity, np.int32)
    _select_candidates(offsets, values, k, radius, factor, margins, *scratch, new_offsets, indices)
    return new_offsets, indices[: new_offsets[-1]]


@jit_kernel
def _select_candidates(
    offsets: Any, values: Any, k: int, radius: float, factor: float, margins: Any,
    scores: Any, ids: Any, new_offsets: Any, indices: Any,
) -> None:  # fmt: skip
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        bound, end, compaction_threshold = radius * factor + margins[query], 0, k
        for offset in range(start, stop, BLOCK_SIZE):
            end = append_block(values, offset, stop - offset, bound, scores, ids, end)
            if end >= compaction_threshold or (offset + BLOCK_SIZE >= stop and end > k):
                kth_score = max(bound_kth_score(scores, 0, end, k), 0.0)  # estimates can be < 0
                bound = min(bound, kth_score * factor + margins[query])
                end = remove_scores_above(scores, ids, 0, end, bound)
                compaction_threshold = 2 * end + MIN_LIST_GROWTH
        for i in range(end):
            indices[new_offsets[query] + i] = ids[i]
        new_offsets[query + 1] = new_offsets[query] + end


def select_from_graph(graph: NeighborGraph, k: int, radius: float) -> NeighborGraph:
    """Apply `select_candidates` to an unsorted graph."""
    offsets, indices = select_candidates(graph.offsets, graph.distances, k, radius)
    return NeighborGraph(offsets, graph.points[indices], graph.distances[indices])


def select_from_matrix(matrix: np.ndarray, k: int, radius: float, *error: Any) -> NeighborGraph:
    """Apply `select_candidates` to distances of shape (n_queries, n_points)."""
    n_queries, n_points = matrix.shape
    values = np.require(matrix, np.float64, ["C", "W"]).ravel()
    starts = np.arange(n_queries + 1) * n_points
    offsets, indices = select_candidates(starts, values, k, radius, *error)
    points = indices - np.repeat(starts[:-1], np.diff(offsets))
    return NeighborGraph(offsets, points, values[indices] + 0.0)
