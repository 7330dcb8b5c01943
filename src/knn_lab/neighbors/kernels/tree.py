"""A binary space-partitioning tree whose leaves are ranges of blocks of points.

Brute force is a tree with one leaf. A KD-tree bounds each node by a box, a ball tree by a ball.
This module builds the topology; `blocks.py` fills in the coordinates and the bounds.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from knn_lab.neighbors.kernels.minkowski import ScaledRows, get_row_scale
from knn_lab.neighbors.kernels.simd import F32, I32, I64, IRBuilder, IRValue, simd_intrinsic
from knn_lab.neighbors.kernels.sorting import find_min_max
from knn_lab.neighbors.kernels.topk import BLOCK_SIZE, emit_append
from knn_lab.utils.jit import jit_inline, jit_kernel
from knn_lab.utils.threads import choose_thread_count, map_in_threads

MAX_COORDINATE = 1e30  # normalized coordinates are clipped to it, so that differences stay finite
SPLIT_SAMPLE_SIZE = 32  # points from which a node's split feature is chosen
START_BLOCK, STOP_BLOCK, RIGHT_CHILD, SPLIT_FEATURE = range(4)  # the columns of `Tree.nodes`


class Tree(NamedTuple):
    """Nodes are in preorder: the left child of node i is i + 1. A leaf has RIGHT_CHILD 0."""

    n_features: int
    center: np.ndarray  # float64 (n_features,); normalized coordinates are (x - center) * scale
    scale: np.ndarray  # float64 (n_features,)
    blocks: np.ndarray  # float32 (n_blocks or 0, n_features, BLOCK_SIZE): normalized coordinates
    points: np.ndarray  # int32 (n_blocks * BLOCK_SIZE,): the point in each lane, -1 for padding
    negated_sums: np.ndarray  # float32 (n_blocks * BLOCK_SIZE,): minus each lane's coordinate sum
    nodes: np.ndarray  # int64 (n_nodes, 4)
    split_values: np.ndarray  # float32 (n_nodes,)
    boxes: np.ndarray  # float32 (n_nodes, 2, n_features): minimum and maximum coordinates
    radii: np.ndarray  # float32 (n_nodes,): 0 in a KD-tree; in a ball tree, the box is the center


def build_tree(
    X: ScaledRows, center: np.ndarray, scale: np.ndarray, leaf_size: int, n_jobs: int | None
) -> Tree:
    """Build a tree, without blocks, whose leaves hold 2 * `leaf_size` points, rounded up."""
    n_points, n_features = X.values.shape
    n_blocks = -(-n_points // BLOCK_SIZE)
    leaf_blocks = min(-(-2 * leaf_size // BLOCK_SIZE), n_blocks)
    n_nodes = 2 * -(-n_blocks // leaf_blocks) - 1
    tree = Tree(
        n_features=n_features,
        center=center,
        scale=scale,
        blocks=np.empty((0, n_features, BLOCK_SIZE), np.float32),
        points=np.arange(n_blocks * BLOCK_SIZE, dtype=np.int32),
        negated_sums=np.empty(n_blocks * BLOCK_SIZE, np.float32),
        nodes=np.zeros((n_nodes, 4), np.int64),
        split_values=np.zeros(n_nodes, np.float32),
        boxes=np.empty((n_nodes, 2, n_features), np.float32),
        radii=np.zeros(n_nodes, np.float32),
    )
    tree.nodes[0, STOP_BLOCK], tree.points[n_points:] = n_blocks, -1
    if n_nodes == 1:
        tree.points[:n_points] = _make_strided_permutation(n_points)
        return tree

    keys, scratch = np.empty((2, len(tree.points)), np.int32)

    def split_range(node_range: tuple[int, int]) -> None:
        moments = np.empty((2, n_features))
        _split_nodes(X, tree, leaf_blocks, *node_range, keys, scratch, moments)

    # A subtree is a range of nodes. Split the top levels until each thread has one.
    subtrees, n_threads = [(0, n_nodes)], choose_thread_count(20 * n_points, n_jobs)
    while 0 < len(subtrees) < n_threads:
        map_in_threads(split_range, [(root, root + 1) for root, _ in subtrees], n_threads)
        bounds = [(root + 1, int(tree.nodes[root, RIGHT_CHILD]), stop) for root, stop in subtrees]
        subtrees = [child for bound in bounds if bound[1] for child in pairwise(bound)]
    map_in_threads(split_range, subtrees, n_threads)
    return tree


def _make_strided_permutation(count: int) -> np.ndarray:
    """Use a golden-ratio stride: in sorted data, every scanned point would be a new candidate."""
    stride = int(count * 0.618) + 1
    while math.gcd(stride, count) > 1:
        stride += 1
    return np.arange(count) * stride % count


def emit_normalize(value: IRValue, center: IRValue, scale: IRValue) -> IRValue:
    """Return the float32 normalized coordinate of a float64 value."""
    result = ((value - center) * scale).where(scale > 0.0, 0.0).astype(F32)
    return result.minimum(MAX_COORDINATE).maximum(-MAX_COORDINATE)


@simd_intrinsic(types.float32)
def normalize_coordinate(
    builder: IRBuilder, value: IRValue, center: IRValue, scale: IRValue
) -> IRValue:
    return emit_normalize(value, center, scale)


@jit_kernel
def _split_nodes(
    X: ScaledRows, tree: Tree, leaf_blocks: int, start_node: int, stop_node: int, keys: Any,
    scratch: Any, moments: Any,
) -> None:  # fmt: skip
    """Split each node at the median of its feature with the largest variance."""
    nodes = tree.nodes
    for node in range(start_node, stop_node):
        start, stop = nodes[node, START_BLOCK], nodes[node, STOP_BLOCK]
        n_left_leaves = (stop - start + leaf_blocks - 1) // leaf_blocks // 2
        if n_left_leaves == 0:
            continue
        middle, right = start + n_left_leaves * leaf_blocks, node + 2 * n_left_leaves
        offset, n_left = start * BLOCK_SIZE, (middle - start) * BLOCK_SIZE
        points = tree.points[: len(X.values)][offset : stop * BLOCK_SIZE]
        node_keys = keys[offset : stop * BLOCK_SIZE]
        j = np.uint64(_find_max_variance_feature(X, points, tree.scale, moments))
        center, scale = tree.center[j], tree.scale[j]
        for i in range(len(points)):
            value = X.values[np.uint32(points[i]), j] * get_row_scale(X, points[i])
            bits = np.float32((value - center) * scale).view(np.int32)
            node_keys[i] = bits ^ (bits >> 31 & 0x7FFFFFFF)  # sorts as the float does
        threshold = _partition(points, node_keys, n_left, scratch[offset:])
        bits = threshold ^ (threshold >> 31 & 0x7FFFFFFF)
        tree.split_values[node] = np.int32(bits).view(np.float32)
        nodes[node, RIGHT_CHILD], nodes[node, SPLIT_FEATURE] = right, j
        nodes[node + 1, START_BLOCK], nodes[node + 1, STOP_BLOCK] = start, middle
        nodes[right, START_BLOCK], nodes[right, STOP_BLOCK] = middle, stop


@jit_inline
def _find_max_variance_feature(X: ScaledRows, points: Any, scale: Any, moments: Any) -> int:
    origin, origin_scale = X.values[points[0]], get_row_scale(X, points[0])
    for j in range(len(scale)):
        moments[0, j] = moments[1, j] = 0.0
    for i in range(SPLIT_SAMPLE_SIZE):
        point = points[i * len(points) // SPLIT_SAMPLE_SIZE]
        row, row_scale = X.values[point], get_row_scale(X, point)
        for j in range(len(scale)):
            difference = (row[j] * row_scale - origin[j] * origin_scale) * scale[j]
            moments[0, j] += difference
            moments[1, j] += difference * difference
    best_feature, max_variance = 0, 0.0
    for j in range(len(scale)):
        variance = moments[1, j] - moments[0, j] * moments[0, j] / SPLIT_SAMPLE_SIZE
        if variance > max_variance:
            best_feature, max_variance = j, variance
    return best_feature


@jit_inline
def _partition(points: Any, keys: Any, n_left: int, scratch: Any) -> int:
    """Stably move the `n_left` points with the smallest keys to the front. Return the threshold.

    Bisection on the key needs only vectorized counting, which is faster than quickselect.
    """
    size = len(points)
    for i in range(size, len(keys)):
        keys[i] = 0x7FFFFFFF
    low, high = find_min_max(keys, size)
    n_below, high = 0, high + 1  # `n_below` keys are below `low`
    while n_below < n_left and high - low > 1:
        middle = (low + high) >> 1
        count = _count_below(keys, middle)
        low, high, n_below = (middle, high, count) if count <= n_left else (low, middle, n_below)
    for i in range(size if n_below < n_left else 0):  # some keys equal to `low` go to the left
        is_moved = (keys[i] == low) & (n_below < n_left)
        keys[i] -= is_moved
        n_below += is_moved
    _move_below_to_front(points, keys, low, scratch)
    return low


@simd_intrinsic(types.int64)
def _count_below(builder: IRBuilder, keys: IRValue, bound: IRValue) -> IRValue:
    counts = builder.variable(builder.constant(0, I32, BLOCK_SIZE))
    with builder.loop(keys.size / BLOCK_SIZE) as block:
        is_below = keys.load(block * BLOCK_SIZE, BLOCK_SIZE) < bound
        counts.store(counts.load() + is_below.astype(I32))
    return counts.load().reduce().astype(I64)


@simd_intrinsic()
def _move_below_to_front(
    builder: IRBuilder, points: IRValue, keys: IRValue, bound: IRValue, scratch: IRValue
) -> None:
    """Stable partition. It reads and writes full blocks, so padding stays at the end."""
    n_left, n_right = (builder.variable(builder.constant(0)) for _ in range(2))
    with builder.loop(keys.size / BLOCK_SIZE) as block:
        block_keys, block_points = (x.load(block * BLOCK_SIZE, BLOCK_SIZE) for x in (keys, points))
        sides = (block_keys < bound, points, n_left), (block_keys >= bound, scratch, n_right)
        for mask, out, end in sides:
            end.store(emit_append(builder, mask, end.load(), (block_points, out)))
    with builder.loop(n_right.load()) as i:
        points.store(scratch.load(i), n_left.load() + i)
