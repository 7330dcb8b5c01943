"""Validates training samples and queries, and converts them to the layout that back ends read."""

from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from knn_lab.exceptions import UserError
from knn_lab.neighbors.metrics import NAN_METRICS, MetricSpec
from knn_lab.utils.threads import map_in_slices

MAX_DIMENSION = 2**31 - 64  # point indices are int32
MIN_FLOAT32_FEATURES = 64  # narrower data is converted to float64, so that kernels compile once
MAX_SLICE_VALUES = 1 << 18  # limits the temporary arrays of one thread


def check_matrix(X: Any) -> Any:
    """Return `X` as a 2-D array or CSR array, without a copy where possible."""
    X = csr_array(X) if hasattr(X, "tocsr") else np.asarray(X)
    if X.ndim != 2 or X.shape[1] == 0:
        raise UserError(f"Expected a 2-D array with at least 1 feature, got shape {X.shape}.")
    if max(X.shape) > MAX_DIMENSION:
        raise UserError(
            f"Expected at most {MAX_DIMENSION:,} samples and features, got shape {X.shape}."
        )
    return X


def convert_samples(X: Any, spec: MetricSpec, *, sparse: bool) -> Any:
    """Return `X` as a checked C-contiguous float array, or a canonical CSR array if `sparse`."""
    if sparse:
        X = csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        if spec.family != "precomputed":  # there, a stored zero is a neighbor
            X.eliminate_zeros()
    else:
        X = X if isinstance(X, np.ndarray) else X.toarray()
        X = np.array(X, _choose_dtype(X, spec), order="C", copy=None if X.flags.writeable else True)
    check_values(X, spec)
    return X


def copy_to_dense(X: Any, spec: MetricSpec, n_jobs: int | None) -> np.ndarray:
    """Like `convert_samples`, but always copy, so that the caller may modify `X` afterwards."""
    result = np.empty(X.shape, _choose_dtype(X, spec))

    def copy_rows(rows: slice) -> None:
        result[rows] = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        check_values(result[rows], spec)

    map_in_slices(copy_rows, len(result), X.shape[1] / 2, n_jobs, MAX_SLICE_VALUES // X.shape[1])
    return result


def _choose_dtype(X: Any, spec: MetricSpec) -> type:
    supports_float32 = spec.family == "minkowski" and not spec.requires_dense
    is_wide_float32 = X.dtype == np.float32 and X.shape[1] >= MIN_FLOAT32_FEATURES
    return np.float32 if supports_float32 and is_wide_float32 else np.float64


def check_values(X: Any, spec: MetricSpec) -> None:
    """Raise UserError if `X` has a value for which the metric is undefined."""
    values = X if isinstance(X, np.ndarray) else X.data
    if not np.isfinite(values).all():
        if np.isinf(values).any():
            raise UserError("Input X contains infinity, for which distances are undefined.")
        if not spec.allows_nan:
            raise UserError(
                "Input X contains NaN. Impute the missing values, or use a metric that skips "
                f"them: {' or '.join(NAN_METRICS)}."
            )
    if spec.family == "precomputed" and values.min(initial=0) < 0:
        raise UserError(f"Negative values in data passed to precomputed distances: {values.min()}.")
