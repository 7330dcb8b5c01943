"""Scalar quantization to int16, which computes Euclidean scores twice as fast as float32.

|q - x|² = |q|² + |x|² - 2 q·x is exact in integers, so the only error is the quantization error.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_lab.neighbors.kernels.minkowski import ScaledRows, compute_norms
from knn_lab.neighbors.kernels.simd import I32, IRBuilder, IRValue, allocate_aligned, simd_intrinsic
from knn_lab.neighbors.kernels.topk import BLOCK_SIZE
from knn_lab.neighbors.kernels.tree import Tree
from knn_lab.utils.jit import jit_inline

# On smaller data the scan is not the bottleneck. On wider data the error admits too many points.
FEATURE_RANGE = range(16, 3073)
MIN_POINTS = 2000
# In quantized units. Their sum is below the square root of 2^31, so a score fits in int32.
MAX_POINT_NORM, MAX_QUERY_NORM = 20_000, 26_000


class QuantizedBlocks(NamedTuple):
    """A tree's blocks as int16 codes. One int32 packs the codes of two consecutive features."""

    n_pairs: int  # 0 if quantization is disabled
    scale: float  # code = round(normalized coordinate * scale)
    absolute_error: float  # bound on the error of a distance, in normalized units
    packed_codes: np.ndarray  # int32 (n_blocks, n_pairs, BLOCK_SIZE)
    half_norms: np.ndarray  # int32 (n_blocks, BLOCK_SIZE): ceil(Σ code² / 2)


NOT_QUANTIZED = QuantizedBlocks(
    0, 0.0, 0.0, np.empty((0, 0, 0), np.int32), np.empty((0, 0), np.int32)
)


def allocate_quantized_blocks(X: ScaledRows, tree: Tree, n_jobs: int | None) -> QuantizedBlocks:
    """Return uninitialized blocks with a scale for `X`, or NOT_QUANTIZED if that is faster."""
    n_blocks, n_features = len(tree.points) // BLOCK_SIZE, tree.n_features
    if n_features not in FEATURE_RANGE or len(tree.points) < MIN_POINTS:
        return NOT_QUANTIZED
    max_norm = compute_norms(X, tree.center, tree.scale, n_jobs).max()
    if not 1e-6 < max_norm < 1e6:  # typical normalized coordinates are near 1
        return NOT_QUANTIZED
    scale = float(np.float32(MAX_POINT_NORM / max_norm))
    n_pairs = (n_features + 1) // 2
    # Each code of the query and of the point has an error of 0.5, plus float32 rounding. Rounding
    # a half norm adds up to 1 to a score.
    error = (1.01 * n_features**0.5 + 1) / scale
    codes = allocate_aligned((n_blocks, n_pairs, BLOCK_SIZE)).view(np.int32)
    return QuantizedBlocks(n_pairs, scale, error, codes, np.empty((n_blocks, BLOCK_SIZE), np.int32))


@simd_intrinsic()
def quantize_block(builder: IRBuilder, quantized: Any, block: IRValue, columns: IRValue) -> None:
    """Quantize normalized `columns` of shape (2 * n_pairs, BLOCK_SIZE) into block `block`."""
    squared_norms = builder.variable(builder.constant(0, I32, BLOCK_SIZE))
    with builder.loop(quantized.n_pairs) as pair:
        values = (columns.load((pair * 2 + i) * BLOCK_SIZE, BLOCK_SIZE) for i in (0, 1))
        low, high = ((value * quantized.scale).call("rint").astype(I32) for value in values)
        codes = (low & 0xFFFF) | (high << 16)
        quantized.packed_codes.store(codes, (block * quantized.n_pairs + pair) * BLOCK_SIZE)
        squared_norms.store(squared_norms.load() + codes.multiply_add_pairs(codes))
    quantized.half_norms.store((squared_norms.load() + 1) >> 1, block * BLOCK_SIZE)


@jit_inline
def quantize_query(quantized: QuantizedBlocks, query: Any, codes: Any) -> int:
    """Write the negated int16 codes of a normalized query, and return their squared norm."""
    squared_norm = 0
    for j in range(len(query)):
        value = query[j] * quantized.scale
        code: Any = np.int32(np.rint(value if abs(value) < 32767 else 32767.0))
        codes[j] = -code
        squared_norm += code * code
    return squared_norm
