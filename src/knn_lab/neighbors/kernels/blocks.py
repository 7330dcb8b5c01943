"""Fills a tree's blocks, quantized blocks and node bounds in one pass over the points."""

from typing import Any

import numpy as np

from knn_lab.neighbors.kernels.minkowski import ScaledRows, emit_row_scale
from knn_lab.neighbors.kernels.quantization import QuantizedBlocks, quantize_block
from knn_lab.neighbors.kernels.simd import (
    F32,
    F64,
    I32,
    I64,
    IRBuilder,
    IRValue,
    allocate_aligned,
    simd_intrinsic,
)
from knn_lab.neighbors.kernels.topk import BLOCK_SIZE
from knn_lab.neighbors.kernels.tree import (
    RIGHT_CHILD,
    START_BLOCK,
    STOP_BLOCK,
    Tree,
    emit_normalize,
)
from knn_lab.utils.jit import jit_kernel
from knn_lab.utils.threads import map_in_slices

TILE_SIZE = 8  # points and features that are transposed in registers


def fill_tree(X: ScaledRows, tree: Tree, quantized: QuantizedBlocks, n_jobs: int | None) -> Tree:
    """Return a copy of `tree` with boxes, and fill `quantized` or, if disabled, float32 blocks."""
    n_blocks, n_features = len(tree.points) // BLOCK_SIZE, tree.n_features
    blocks = allocate_aligned((0 if quantized.n_pairs else n_blocks, n_features, BLOCK_SIZE))
    tree = tree._replace(blocks=blocks, boxes=np.empty_like(tree.boxes))
    block_boxes = np.empty((n_blocks if len(tree.nodes) > 1 else 0, 2, n_features), np.float32)

    def fill_range(blocks: slice) -> None:
        columns = np.empty((n_features + TILE_SIZE, BLOCK_SIZE), np.float32)
        _fill_blocks(X, tree, quantized, blocks.start, blocks.stop, block_boxes, columns)

    map_in_slices(fill_range, n_blocks, BLOCK_SIZE * (n_features + 8) / 2, n_jobs)
    if len(block_boxes):
        _merge_boxes(tree.nodes, block_boxes, tree.boxes)
    return tree


@jit_kernel
def _fill_blocks(
    X: ScaledRows, tree: Tree, quantized: QuantizedBlocks, start: int, stop: int, block_boxes: Any,
    columns: Any,
) -> None:  # fmt: skip
    for block in range(start, stop):
        _load_block(X, tree, block, columns)
        _store_block(columns, tree, block, block_boxes)
        if quantized.n_pairs:
            quantize_block(quantized, block, columns)


@simd_intrinsic()
def _load_block(builder: IRBuilder, X: Any, tree: Any, block: IRValue, columns: IRValue) -> None:
    """Write a block's normalized points to `columns`, transposed and followed by zero columns.

    The padding lanes of the last block repeat the last point.
    """
    n_features, n_points = tree.n_features, X.values.size / tree.n_features
    with builder.loop(builder.constant(BLOCK_SIZE // TILE_SIZE)) as tile:
        lanes = [block * BLOCK_SIZE + tile * TILE_SIZE + i for i in range(TILE_SIZE)]
        points = [tree.points.load(lane.minimum(n_points - 1)).astype(I64) for lane in lanes]
        with builder.loop((n_features + (TILE_SIZE - 1)) / TILE_SIZE) as step:
            j = step * TILE_SIZE
            mask = builder.constant(0, I32, TILE_SIZE).lane_indices() < n_features - j
            center, scale = tree.center.masked_load(j, mask), tree.scale.masked_load(j, mask)
            rows = [X.values.masked_load(point * n_features + j, mask) for point in points]
            rows = [
                emit_normalize(row.astype(F64) * emit_row_scale(X, point), center, scale)
                for row, point in zip(rows, points, strict=True)
            ]
            for i, column in enumerate(_emit_transpose(rows)):
                columns.store(column, (j + i) * BLOCK_SIZE + tile * TILE_SIZE)


def _emit_transpose(rows: list[IRValue]) -> list[IRValue]:
    """Transpose a square matrix by swapping its off-diagonal submatrices of each size."""
    rows, size = list(rows), len(rows)
    for stride in (1 << bit for bit in range(size.bit_length() - 1)):
        low = [j + (size - stride if j & stride else 0) for j in range(size)]
        high = [j + stride for j in low]
        for i in (i for i in range(size) if not i & stride):
            a, b = rows[i], rows[i + stride]
            rows[i], rows[i + stride] = a.shuffle(low, b), a.shuffle(high, b)
    return rows


@simd_intrinsic()
def _store_block(
    builder: IRBuilder, columns: IRValue, tree: Any, block: IRValue, boxes: IRValue
) -> None:
    """Write a block's sums and, unless those arrays are empty, its coordinates and its box."""
    n_features, sums = tree.n_features, builder.variable(builder.constant(0, F32, BLOCK_SIZE))
    with builder.loop(n_features) as j:
        column = columns.load(j * BLOCK_SIZE, BLOCK_SIZE)
        sums.store(sums.load() - column)
        with builder.if_then(tree.blocks.size > 0):
            tree.blocks.store(column, (block * n_features + j) * BLOCK_SIZE)
        with builder.if_then(boxes.size > 0):
            for side, combine in enumerate((IRValue.minimum, IRValue.maximum)):
                boxes.store(column.reduce(combine), (block * 2 + side) * n_features + j)
    tree.negated_sums.store(sums.load(), block * BLOCK_SIZE)


@jit_kernel
def _merge_boxes(nodes: Any, block_boxes: Any, boxes: Any) -> None:
    """Compute each node's box from its children's or, for a leaf, from its blocks'."""
    for node in range(len(nodes) - 1, -1, -1):
        right, start = nodes[node, RIGHT_CHILD], nodes[node, START_BLOCK]
        for i in range(2 if right else nodes[node, STOP_BLOCK] - start):
            box = boxes[node]
            part = boxes[right if i else node + 1] if right else block_boxes[start + i]
            for j in range(box.shape[1]):
                box[0, j] = box[0, j] if i and box[0, j] < part[0, j] else part[0, j]
                box[1, j] = box[1, j] if i and box[1, j] > part[1, j] else part[1, j]


def convert_to_ball_tree(tree: Tree, p: float) -> None:
    """Replace each node's box by its centroid and the radius that contains all of its points."""
    level = np.zeros(1, np.int64)
    while len(level):
        sizes = tree.nodes[level, STOP_BLOCK] - tree.nodes[level, START_BLOCK]
        starts = np.cumsum(sizes) - sizes
        shifts = np.repeat(tree.nodes[level, START_BLOCK] - starts, sizes)
        blocks = tree.blocks[shifts + np.arange(sizes.sum())]
        centroids = np.add.reduceat(blocks.mean(axis=2), starts, dtype=float) / sizes[:, None]
        tree.boxes[level] = centroids[:, None]
        blocks -= np.repeat(tree.boxes[level, 0], sizes, axis=0)[:, :, None]
        with np.errstate(over="ignore", under="ignore"):
            distances = np.linalg.norm(blocks, p, axis=1)
        tree.radii[level] = np.maximum.reduceat(distances.max(axis=1), starts)
        parents = level[tree.nodes[level, RIGHT_CHILD] > 0]
        level = np.concatenate([parents + 1, tree.nodes[parents, RIGHT_CHILD]])
