"""Checks of the estimators' parameters and inputs."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from knn_lab.aggregation.params import AggregationParams
from knn_lab.exceptions import UserError
from knn_lab.neighbors.index import NeighborIndex


def check_index_params(algorithm: Any, leaf_size: Any) -> None:
    """Raise what `NeighborIndex` would. A precomputed index of one row takes no time to build."""
    NeighborIndex(np.zeros((1, 1)), "precomputed", algorithm=algorithm, leaf_size=leaf_size)


def check_params(estimator: Any) -> None:
    """Check the parameters that `NeighborIndex` does not."""
    for name, expected_type in ("metric_params", dict), ("n_jobs", Integral):
        if not isinstance(value := getattr(estimator, name), expected_type | None):
            raise UserError(
                f"{name} must be None or of type {expected_type.__name__}, not {value!r}."
            )
    for name in "n_neighbors", "radius":
        if (value := getattr(estimator, name, None)) is not None:
            AggregationParams(**{name: value})


def check_targets(y: Any, estimator: Any) -> np.ndarray:
    """Return `y` as a finite, dense array of shape (n_samples,) or (n_samples, n_outputs)."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if type(y) is np.ndarray and y.ndim == 1 and y.size and y.dtype.kind in "biuU":
        return y
    y = check_array(
        y, accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y", estimator=estimator
    )
    return y if isinstance(y, np.ndarray) else y.toarray()


def check_sample_weight(sample_weight: Any, n_samples: int) -> np.ndarray | None:
    """Return a finite, nonnegative float64 copy of `sample_weight`, of shape (n_samples,)."""
    if sample_weight is None:
        return None
    weights = check_array(
        np.full(n_samples, sample_weight) if isinstance(sample_weight, Real) else sample_weight,
        dtype=np.float64,
        copy=True,
        ensure_2d=False,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected ({n_samples},).")
    return weights


def is_numeric_matrix(X: Any) -> bool:
    """Return whether `X` is a nonempty 2-D ndarray of numbers, which the index checks itself."""
    return type(X) is np.ndarray and X.dtype.kind in "fiu" and X.ndim == 2 and X.size > 0
