"""A batch of queries that traverse a tree together, with their bounds and candidate lists.

A *query mask* is an int64 whose bit i selects query i of the batch.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from knn_lab.neighbors.kernels.error_bound import DistanceErrorBound
from knn_lab.neighbors.kernels.minkowski import emit_add_term, raise_to_power, specialize_exponent
from knn_lab.neighbors.kernels.quantization import MAX_QUERY_NORM, QuantizedBlocks, quantize_query
from knn_lab.neighbors.kernels.simd import (
    F32,
    HAS_AVX512,
    IRBuilder,
    IRValue,
    allocate_aligned,
    simd_intrinsic,
)
from knn_lab.neighbors.kernels.topk import (
    BLOCK_SIZE,
    MIN_LIST_GROWTH,
    bound_kth_score,
    remove_scores_above,
)
from knn_lab.neighbors.kernels.tree import MAX_COORDINATE, Tree, normalize_coordinate
from knn_lab.utils.jit import jit_inline

BATCH_SIZE = 64  # query BATCH_SIZE is a dummy with a NaN bound, which pads the last tile
QUERY_TILE_SIZE = 8 if HAS_AVX512 else 2  # queries per register tile


class QueryBatch(NamedTuple):
    """Per-query arrays have BATCH_SIZE + QUERY_TILE_SIZE elements unless a shape is given."""

    rows: np.ndarray  # float32 (BATCH_SIZE + 1, n_features): normalized coordinates
    columns: np.ndarray  # float32 (n_features, BATCH_SIZE): their transpose
    sums: np.ndarray  # float32: the sum of each query's coordinates
    codes: np.ndarray  # int16 (BATCH_SIZE + 1, 2 * n_pairs): negated quantized coordinates
    squared_norms: np.ndarray  # int64: of the codes
    margins: np.ndarray  # float64: bound on the absolute error of a distance
    distance_bounds: np.ndarray  # float32: the largest computed distance that a neighbor can have
    score_bounds: np.ndarray  # float32: the same bounds as scores
    list_ends: np.ndarray  # int64: query i's candidates are i * capacity:list_ends[i]
    compaction_thresholds: np.ndarray  # int64: the list end that triggers the next compaction
    active_queries: np.ndarray  # int64: the queries that scan the current leaf
    block_scores: np.ndarray  # float32 (n_active, BLOCK_SIZE): their current accumulators
    stack: np.ndarray  # int64 (depth, 2): the node and query mask of each pending visit
    candidate_scores: np.ndarray  # float32 (max_queries * capacity + BLOCK_SIZE,)
    candidate_points: np.ndarray  # int32, the same shape
    capacity: int
    max_queries: int


@lru_cache(maxsize=8)  # for a single query, allocating takes longer than searching
def get_query_batch(
    thread_id: int, n_features: int, n_pairs: int, capacity: int, max_queries: int
) -> QueryBatch:
    """Return buffers that the thread `thread_id` may use for the duration of one kernel call."""
    size = BATCH_SIZE + QUERY_TILE_SIZE
    columns = allocate_aligned((n_features, BATCH_SIZE))
    columns[:] = 0
    sums, distance_bounds, score_bounds = np.full((3, size), np.nan, np.float32)
    squared_norms, list_ends, thresholds, active_queries = np.zeros((4, size), np.int64)
    return QueryBatch(
        rows=np.zeros((BATCH_SIZE + 1, n_features), np.float32),
        columns=columns,
        sums=sums,
        codes=np.zeros((BATCH_SIZE + 1, 2 * n_pairs), np.int16),
        squared_norms=squared_norms,
        margins=np.empty(size),
        distance_bounds=distance_bounds,
        score_bounds=score_bounds,
        list_ends=list_ends,
        compaction_thresholds=thresholds,
        active_queries=active_queries,
        block_scores=allocate_aligned((size, BLOCK_SIZE)),
        stack=np.empty((128, 2), np.int64),
        candidate_scores=np.empty(max_queries * capacity + BLOCK_SIZE, np.float32),
        candidate_points=np.empty(max_queries * capacity + BLOCK_SIZE, np.int32),
        capacity=capacity,
        max_queries=max_queries,
    )


@jit_inline
def load_query(
    tree: Tree, quantized: QuantizedBlocks, error: DistanceErrorBound, batch: QueryBatch, i: int,
    query: Any, margin: float, k: int, radius: float,
) -> None:  # fmt: skip
    """Normalize `query` into position `i` of the batch, and reset its bounds and candidates."""
    norm = total = 0.0
    for j in range(tree.n_features):
        value = normalize_coordinate(query[j], tree.center[j], tree.scale[j])
        batch.rows[i, j] = batch.columns[j, i] = value
        norm += abs(value)
        total += value
    batch.sums[i] = total
    margin += error.margin_factor * norm + error.absolute_error + quantized.absolute_error
    batch.margins[i] = margin if norm < MAX_COORDINATE / 4 else np.inf
    batch.list_ends[i] = i * batch.capacity
    batch.compaction_thresholds[i] = batch.list_ends[i] + min(k, batch.capacity - BLOCK_SIZE)
    batch.distance_bounds[i] = batch.score_bounds[i] = np.inf
    _tighten_bound(error, batch, i, radius)


@jit_inline
def quantize_queries(quantized: QuantizedBlocks, batch: QueryBatch, query_count: int) -> bool:
    """Return False if quantization is disabled or a query's norm exceeds MAX_QUERY_NORM."""
    for i in range(query_count if quantized.n_pairs else 0):
        batch.squared_norms[i] = quantize_query(quantized, batch.rows[i], batch.codes[i])
        if batch.squared_norms[i] > MAX_QUERY_NORM**2:
            return False
    return quantized.n_pairs > 0


@jit_inline
def _tighten_bound(error: DistanceErrorBound, batch: QueryBatch, i: int, distance: float) -> None:
    bound = (distance + batch.margins[i]) * error.relative_error_factor + batch.margins[i]
    if bound < batch.distance_bounds[i] and bound < error.max_valid_distance:
        batch.distance_bounds[i] = bound
        batch.score_bounds[i] = raise_to_power(bound, error.root)


@jit_inline
def compact_candidates(error: DistanceErrorBound, batch: QueryBatch, i: int, k: int) -> bool:
    """Tighten query i's bound and filter its list. Return False if the list stays nearly full."""
    start, end, scores = i * batch.capacity, batch.list_ends[i], batch.candidate_scores
    kth_score = np.float64(bound_kth_score(scores, start, end, k))
    _tighten_bound(error, batch, i, raise_to_power(kth_score, 1 / error.root))
    end = remove_scores_above(scores, batch.candidate_points, start, end, batch.score_bounds[i])
    free = start + batch.capacity - BLOCK_SIZE - end
    batch.list_ends[i] = end
    batch.compaction_thresholds[i] = end + min(free, (end - start) // 2 + MIN_LIST_GROWTH)
    return free >= BLOCK_SIZE


@simd_intrinsic(types.int64)
def set_active_queries(builder: IRBuilder, batch: Any, query_mask: IRValue) -> IRValue:
    """Write the queries of `query_mask` to `active_queries`, then padding. Return their count."""
    count = query_mask.call("ctpop")
    with builder.loop_set_bits(query_mask) as (position, i):
        batch.active_queries.store(i, position)
    for padding in range(QUERY_TILE_SIZE - 1):
        batch.active_queries.store(builder.constant(BATCH_SIZE), count + padding)
    return count


@simd_intrinsic(types.int64)
def find_queries_below(builder: IRBuilder, batch: Any, feature: IRValue, value: IRValue) -> IRValue:
    return (batch.columns.load(feature * BATCH_SIZE, BATCH_SIZE) < value).to_bitmask()


@simd_intrinsic(types.int64)
def prune_queries(
    builder: IRBuilder, tree: Any, error: Any, batch: Any, node: IRValue, query_mask: IRValue
) -> IRValue:
    """Keep the queries whose distance to the node's box is within their bound plus its radius."""
    result, box = builder.variable(query_mask), node * tree.n_features * 2
    for exponent in specialize_exponent(builder, error.p):
        zeros = builder.constant(0, F32, BATCH_SIZE)
        total = builder.variable(zeros)
        with builder.loop(tree.n_features) as j:
            values = batch.columns.load(j * BATCH_SIZE, BATCH_SIZE)
            nearest = values.maximum(tree.boxes.load(box + j))
            nearest = nearest.minimum(tree.boxes.load(box + tree.n_features + j))
            total.store(emit_add_term(total.load(), values - nearest, exponent, error.p))
        bounds = batch.distance_bounds.load(0, BATCH_SIZE) + tree.radii.load(node)
        bounds = bounds * error.relative_error_factor
        bounds = emit_add_term(zeros, bounds, exponent, error.p).where(error.p >= 1.0, bounds)
        result.store(query_mask & (total.load() <= bounds).to_bitmask())
    return result.load()
