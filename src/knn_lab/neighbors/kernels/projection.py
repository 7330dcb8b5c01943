"""A matrix product whose rounding does not depend on the batch size or the thread count."""

from typing import Any

import numpy as np

from knn_lab.neighbors.kernels.simd import F64, IRBuilder, IRValue, simd_intrinsic
from knn_lab.utils.jit import jit_kernel

LANES = 16


def project(X: np.ndarray, center: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `(X - center) @ matrix`."""
    n_samples, n_outputs = len(X), matrix.shape[1]
    # Full vectors are loaded and stored; the next row overwrites the excess of the previous one.
    padded, result = np.append(matrix, np.zeros(LANES)), np.empty(n_samples * n_outputs + LANES)
    _project(np.ascontiguousarray(X, np.float64), center, padded, n_outputs, result)
    return result[:-LANES].reshape(n_samples, n_outputs)


@jit_kernel
def _project(X: Any, center: Any, matrix: Any, n_outputs: int, result: Any) -> None:
    for i in range(len(X)):
        for j in range(0, n_outputs, LANES):
            _project_row(X[i], center, matrix[j:], n_outputs, result[i * n_outputs + j :])


@simd_intrinsic()
def _project_row(
    builder: IRBuilder, row: IRValue, center: IRValue, matrix: IRValue, width: IRValue, out: IRValue
) -> None:
    total = builder.variable(builder.constant(0, F64, LANES))
    with builder.loop(row.size) as j:
        total.store(total.load() + matrix.load(j * width, LANES) * (row.load(j) - center.load(j)))
    out.store(total.load())
