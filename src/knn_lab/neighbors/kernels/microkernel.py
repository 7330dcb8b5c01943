"""The innermost loop: scores one block of points against the active queries of a batch.

Both intrinsics append the scores within the bounds to the candidate lists, and return the mask of
the queries whose lists are due for compaction.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import types

from knn_lab.neighbors.kernels.minkowski import emit_add_term, specialize_exponent
from knn_lab.neighbors.kernels.power import emit_add_approximate_pow
from knn_lab.neighbors.kernels.query_batch import BATCH_SIZE, QUERY_TILE_SIZE
from knn_lab.neighbors.kernels.simd import F32, I32, I64, LANES, IRBuilder, IRValue, simd_intrinsic
from knn_lab.neighbors.kernels.topk import BLOCK_SIZE, emit_append


@simd_intrinsic(types.int64)
def scan_block(
    builder: IRBuilder, tree: Any, error: Any, batch: Any, block: IRValue, n_active: IRValue
) -> IRValue:
    """Score in float32."""
    hit_mask, width = builder.variable(builder.constant(0)), tree.n_features
    for exponent in specialize_exponent(builder, error.p):
        for tile, queries in _loop_tiles(builder, batch, n_active):
            initial = [builder.constant(0, F32, BLOCK_SIZE)] * QUERY_TILE_SIZE
            if exponent == 1:
                negated_sums = tree.negated_sums.load(block * BLOCK_SIZE, BLOCK_SIZE)
                initial = [negated_sums - batch.sums.load(i) for i in queries]
            add = partial(_emit_add_feature, exponent=exponent, p=error.p)
            operands = tree.blocks, batch.rows, width
            totals = _emit_accumulation(builder, *operands, block, tile, queries, initial, add)
            _emit_store_tile(batch, tile, queries, totals, hit_mask, lambda _, scores: scores)

    def refine_scores(i: IRValue, maxima: IRValue) -> IRValue:
        """For a large p, turn Chebyshev distances m into m·(Σ(|difference| / m)^p)^(1/p)."""
        scores = builder.variable(maxima)
        with builder.if_then(error.refinement_p > 0.0):
            zeros, p = maxima.broadcast_like(0.0), error.refinement_p
            inverses = maxima.broadcast_like(1.0) / maxima.maximum(float(np.finfo(np.float32).tiny))
            total = builder.variable(zeros)
            with builder.loop(width) as j:
                values = tree.blocks.load((block * width + j) * BLOCK_SIZE, BLOCK_SIZE)
                ratios = (values - batch.rows.load(i * width + j)) * inverses
                total.store(emit_add_term(total.load(), ratios, None, p))
            root = emit_add_approximate_pow(zeros, total.load(), p.broadcast_like(1.0) / p)
            scores.store(maxima * root)
        return scores.load()

    return _emit_append_hits(builder, tree, batch, block, hit_mask.load(), refine_scores)


@simd_intrinsic(types.int64)
def scan_quantized_block(
    builder: IRBuilder, tree: Any, quantized: Any, batch: Any, block: IRValue, n_active: IRValue
) -> IRValue:
    """Score in integers. The accumulators hold |x|²/2 - q·x."""
    hit_mask = builder.variable(builder.constant(0))
    factor = quantized.scale.broadcast_like(1.0) / (quantized.scale * quantized.scale)

    def convert_to_scores(i: IRValue, totals: IRValue) -> IRValue:
        return (totals.view(I32) * 2 + batch.squared_norms.load(i)).astype(F32) * factor

    operands = quantized.packed_codes, batch.codes.view(I32.as_pointer()), quantized.n_pairs
    for tile, queries in _loop_tiles(builder, batch, n_active):
        initial = [quantized.half_norms.load(block * BLOCK_SIZE, BLOCK_SIZE)] * QUERY_TILE_SIZE
        totals = _emit_accumulation(
            builder, *operands, block, tile, queries, initial, _emit_add_pair
        )
        _emit_store_tile(batch, tile, queries, totals, hit_mask, convert_to_scores)
    return _emit_append_hits(builder, tree, batch, block, hit_mask.load(), convert_to_scores)


def _loop_tiles(
    builder: IRBuilder, batch: Any, n_active: IRValue
) -> Iterator[tuple[IRValue, list[IRValue]]]:
    """Emit the caller's loop body once, inside a loop over the tiles of active queries."""
    with builder.loop((n_active + (QUERY_TILE_SIZE - 1)) / QUERY_TILE_SIZE) as tile:
        start = tile * QUERY_TILE_SIZE
        yield tile, [batch.active_queries.load(start + i) for i in range(QUERY_TILE_SIZE)]


def _emit_add_feature(
    total: IRValue, a: IRValue, b: IRValue, exponent: float | None, p: IRValue
) -> IRValue:
    """At p = 1, sum 2 max(a, b) - a - b, which takes one instruction less than |a - b|."""
    if exponent == 1:
        return a.maximum(b).multiply_add(2.0, total)
    return emit_add_term(total, a - b, exponent, p)


def _emit_add_pair(total: IRValue, a: IRValue, b: IRValue) -> IRValue:
    return total + a.multiply_add_pairs(b)


def _emit_accumulation(
    builder: IRBuilder, blocks: IRValue, rows: IRValue, width: IRValue, block: IRValue,
    tile: IRValue, queries: list[IRValue], initial: list[IRValue], add: Callable[..., IRValue],
) -> list[IRValue]:  # fmt: skip
    """For each of `queries`, accumulate `add` over the `width` columns of its row and the block."""
    totals = [builder.variable(value) for value in initial]
    with builder.loop(width) as j:
        column = blocks.load((block * width + j) * BLOCK_SIZE, BLOCK_SIZE)
        # While a full batch scores this block, each tile prefetches a part of the next.
        offset = (tile * width + j) * (BLOCK_SIZE * QUERY_TILE_SIZE // BATCH_SIZE)
        blocks.prefetch((block + 1) * width * BLOCK_SIZE + offset)
        for i, total in zip(queries, totals, strict=True):
            total.store(add(total.load(), column, rows.load(i * width + j)))
    return [total.load() for total in totals]


def _emit_store_tile(
    batch: Any, tile: IRValue, queries: list[IRValue], totals: list[IRValue], hit_mask: IRValue,
    convert: Callable[[IRValue, IRValue], IRValue],
) -> None:  # fmt: skip
    """Store the accumulators, and set the bit of each query whose lowest score is within bound."""
    for offset, (i, total) in enumerate(zip(queries, totals, strict=True)):
        position = tile * QUERY_TILE_SIZE + offset
        batch.block_scores.store(total.view(F32), position * BLOCK_SIZE)
        minimum = convert(i, total.reduce(IRValue.minimum, LANES))
        is_hit = (minimum <= batch.score_bounds.load(i)).to_bitmask() > 0
        hit_mask.store(hit_mask.load() | (is_hit.astype(I64) << position))


def _emit_append_hits(
    builder: IRBuilder, tree: Any, batch: Any, block: IRValue, hit_mask: IRValue,
    finalize: Callable[[IRValue, IRValue], IRValue],
) -> IRValue:  # fmt: skip
    """`finalize(query, totals)` converts the stored accumulators to scores."""
    compaction_mask = builder.variable(builder.constant(0))
    points = tree.points.load(block * BLOCK_SIZE, BLOCK_SIZE)
    with builder.loop_set_bits(hit_mask) as (_, position):
        i = batch.active_queries.load(position)
        scores = finalize(i, batch.block_scores.load(position * BLOCK_SIZE, BLOCK_SIZE))
        mask = (scores <= batch.score_bounds.load(i)) & (points >= 0)
        columns = (scores, batch.candidate_scores), (points, batch.candidate_points)
        end = emit_append(builder, mask, batch.list_ends.load(i), *columns)
        batch.list_ends.store(end, i)
        is_due = (end >= batch.compaction_thresholds.load(i)).astype(I64)
        compaction_mask.store(compaction_mask.load() | (is_due << i))
    return compaction_mask.load()
