"""Deciding whether a 2-D array is one vector column or many scalar columns."""

import numpy as np
import pyarrow as pa

VECTOR_NAME = "X"  # of the vector column of an array that has no name
MAX_SCALE_RATIO = 10
MIN_EMBEDDING_DIMENSION = 16
MAX_SAMPLE_ROWS = 100_000


def has_common_scale(matrix: np.ndarray) -> bool:
    """Return whether the columns are numbers whose standard deviations are comparable."""
    if matrix.dtype.kind not in "fiub" or min(matrix.shape) < 2:
        return False
    sample = matrix[:: len(matrix) // MAX_SAMPLE_ROWS + 1]
    is_missing = np.isnan(sample)
    is_complete = ~is_missing.any(axis=1)
    if (is_complete == is_missing.all(axis=1)).any() or is_complete.sum() < 2:
        return False  # a vector is missing as a whole or not at all
    with np.errstate(invalid="ignore"):
        deviations = np.sort(sample[is_complete].std(axis=0, dtype=np.float64))
    trimmed = len(deviations) // 10 if len(deviations) >= 2 * MIN_EMBEDDING_DIMENSION else 0
    return bool(deviations[-1 - trimmed] <= MAX_SCALE_RATIO * deviations[trimmed])


def is_embedding(matrix: np.ndarray) -> bool:
    """Return whether an in-memory array holds embeddings: wide, and float32 or of unit norm."""
    if matrix.dtype.kind != "f" or matrix.shape[1] < MIN_EMBEDDING_DIMENSION:
        return False
    is_normalized = np.allclose(np.einsum("ij,ij->i", matrix, matrix), 1, atol=1e-3)
    return (matrix.dtype.itemsize <= 4 or is_normalized) and has_common_scale(matrix)


def convert_to_vectors(matrix: np.ndarray) -> pa.Array:
    """Return the rows as a list column, without a copy if `matrix` is contiguous float32."""
    elements = pa.array(np.ascontiguousarray(matrix, np.float32).ravel())
    return pa.FixedSizeListArray.from_arrays(elements, matrix.shape[1])
