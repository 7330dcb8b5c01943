"""Finds each query's candidates in a tree, by approximate scores with a proven error bound.

A batch of nearby queries traverses the tree together. A node's bound is tested for all of them at
once, and a leaf's blocks are scored against the queries that were not pruned.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from knn_lab.neighbors.graph import CHUNK_ENTRIES
from knn_lab.neighbors.kernels.error_bound import DistanceErrorBound
from knn_lab.neighbors.kernels.microkernel import scan_block, scan_quantized_block
from knn_lab.neighbors.kernels.quantization import NOT_QUANTIZED, QuantizedBlocks
from knn_lab.neighbors.kernels.query_batch import (
    BATCH_SIZE,
    QueryBatch,
    compact_candidates,
    find_queries_below,
    get_query_batch,
    load_query,
    prune_queries,
    quantize_queries,
    set_active_queries,
)
from knn_lab.neighbors.kernels.simd import count_set_bits, count_trailing_zeros
from knn_lab.neighbors.kernels.topk import BLOCK_SIZE
from knn_lab.neighbors.kernels.tree import (
    RIGHT_CHILD,
    SPLIT_FEATURE,
    START_BLOCK,
    STOP_BLOCK,
    Tree,
)
from knn_lab.utils.jit import jit_kernel

MAX_BATCH_CANDIDATES = 1 << 20
SUCCESS, LIST_OVERFLOW, QUERY_OVERFLOW = range(3)  # the status of `_search_tree`


def search_tree(
    tree: Tree, get_float_tree: Callable[[], Tree], quantized: QuantizedBlocks,
    error: DistanceErrorBound, queries: np.ndarray, margins: np.ndarray, k: int, radius: float,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:  # fmt: skip
    """Yield CSR offsets and candidate points for consecutive ranges of `queries`.

    They include each query's `k` nearest points within `radius`, and all points tied with them.
    `margins` adds to each query's error bound. `get_float_tree` returns `tree` with float32 blocks,
    for queries that the quantized blocks cannot serve.
    """
    n_required = k if radius == np.inf else 0
    capacity = 2 * n_required + 4 * BLOCK_SIZE if quantized.n_pairs else 3 * n_required + 300
    while len(queries):
        capacity = min(capacity, len(tree.points) + 2 * BLOCK_SIZE)
        max_queries = max(1, min(BATCH_SIZE, MAX_BATCH_CANDIDATES // capacity))
        shape = tree.n_features, quantized.n_pairs, capacity, max_queries
        batch = get_query_batch(threading.get_ident(), *shape)
        offsets = np.zeros(len(queries) + 1, np.int64)
        points = np.empty(min(len(queries) * capacity, CHUNK_ENTRIES + max_queries * capacity), int)
        n_done, status = _search_tree(
            tree, quantized, error, batch, queries, margins, k, radius, offsets, points
        )
        if n_done:
            yield offsets[: n_done + 1], points[: offsets[n_done]]
        queries, margins = queries[n_done:], margins[n_done:]
        if status == LIST_OVERFLOW:
            capacity *= 4
            # Unless a radius explains the overflow, float32 admits fewer candidates.
            if n_required or radius < 100 * quantized.absolute_error:
                tree, quantized = get_float_tree(), NOT_QUANTIZED
        elif status == QUERY_OVERFLOW:
            tree = get_float_tree()


@jit_kernel
def _search_tree(
    tree: Tree, quantized: QuantizedBlocks, error: DistanceErrorBound, batch: QueryBatch,
    queries: Any, margins: Any, k: int, radius: float, offsets: Any, points: Any,
) -> tuple[int, int]:  # fmt: skip
    """Search until `points` is full. Return the number of finished queries and a status."""
    n_done = n_entries = 0
    nodes, stack = tree.nodes, batch.stack
    while n_done < len(queries) and n_entries < CHUNK_ENTRIES:
        n_queries = min(batch.max_queries, len(queries) - n_done)
        for i in range(n_queries):
            query, margin = queries[n_done + i], margins[n_done + i]
            load_query(tree, quantized, error, batch, i, query, margin, k, radius)
        is_quantized = quantize_queries(quantized, batch, n_queries)
        if not is_quantized and not len(tree.blocks):
            return n_done, QUERY_OVERFLOW
        unstarted = -1 if n_queries == BATCH_SIZE else (1 << n_queries) - 1
        stack[0, 0], stack[0, 1], depth, n_unpruned = 0, unstarted, 1, 0
        while depth:
            depth -= 1
            node, mask = stack[depth, 0], stack[depth, 1]
            if mask & ~unstarted:
                remaining = prune_queries(tree, error, batch, node, mask)
                mask, n_unpruned = remaining, n_unpruned + 1 if remaining == mask else 0
            if not mask:
                continue
            start, stop = nodes[node, START_BLOCK], nodes[node, STOP_BLOCK]
            # The longer the bounds have pruned nothing, the larger the nodes scanned as leaves.
            if nodes[node, RIGHT_CHILD] and stop - start > n_unpruned // 4:
                near, far = node + 1, nodes[node, RIGHT_CHILD]
                feature, value = nodes[node, SPLIT_FEATURE], tree.split_values[node]
                minority = mask & ~find_queries_below(batch, feature, value)
                if 2 * count_set_bits(minority) > count_set_bits(mask):
                    near, far, minority = far, near, mask & ~minority
                # The majority sets the order, but each query starts in the leaf that contains it.
                deferred = minority & unstarted
                stack[depth, 0], stack[depth, 1] = near, deferred
                depth += deferred != 0
                stack[depth, 0], stack[depth, 1] = far, mask
                stack[depth + 1, 0], stack[depth + 1, 1] = near, mask & ~deferred
                depth += 2
                continue
            unstarted &= ~mask
            n_active = set_active_queries(batch, mask)
            for block in range(start, stop):
                if is_quantized:
                    compaction_mask = scan_quantized_block(tree, quantized, batch, block, n_active)
                else:
                    compaction_mask = scan_block(tree, error, batch, block, n_active)
                while compaction_mask:
                    i = count_trailing_zeros(compaction_mask)
                    if not compact_candidates(error, batch, i, k):
                        return n_done, LIST_OVERFLOW
                    compaction_mask &= compaction_mask - 1
        for i in range(n_queries):
            start = i * batch.capacity
            if batch.list_ends[i] - start > k + 2:
                compact_candidates(error, batch, i, k)
            for entry in range(np.uint64(start), np.uint64(batch.list_ends[i])):
                points[np.uint64(n_entries)] = batch.candidate_points[entry]
                n_entries += 1
            offsets[n_done + i + 1] = n_entries
        n_done += n_queries
    return n_done, SUCCESS


@jit_kernel
def find_leaves(tree: Tree, queries: Any, leaves: Any) -> None:
    """Advance `leaves` from the root, 0, to the leaf that contains each query."""
    # Level by level, so that the CPU overlaps the cache misses of different queries.
    is_descending = True
    while is_descending:
        is_descending = False
        for i in range(len(queries)):
            node = np.uint64(leaves[i])
            j, right = np.uint64(tree.nodes[node, SPLIT_FEATURE]), tree.nodes[node, RIGHT_CHILD]
            is_left = (queries[i, j] - tree.center[j]) * tree.scale[j] < tree.split_values[node]
            leaves[i] += (right > 0) * (1 + (right - leaves[i] - 1) * (not is_left))
            is_descending |= right > 0
