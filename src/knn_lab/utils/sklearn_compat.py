"""Every use of a private scikit-learn name.

pyproject.toml caps scikit-learn at the minor version against which these were tested. Importing
this module does not import scikit-learn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn.utils import _safe_indexing


class ScorerParts(NamedTuple):
    """The arguments from which `sklearn.metrics.make_scorer` built a scorer."""

    function: Callable[..., Any]
    options: dict[str, Any]
    greater_is_better: bool
    needs_proba: bool


def unpack_scorer(scorer: Any) -> ScorerParts | None:
    """Return the parts of a `make_scorer` object for `predict` or `predict_proba`, or None."""
    if not hasattr(scorer, "_score_func"):
        return None
    for method in np.atleast_1d(scorer._response_method):
        if method in ("predict", "predict_proba"):
            options = dict(scorer._kwargs)
            return ScorerParts(scorer._score_func, options, scorer._sign > 0, method != "predict")
    return None


def select_rows(data: Any, indices: np.ndarray) -> Any:
    """Return a copy of the rows `indices` of an array, a list, a sparse matrix or a DataFrame."""
    return data.take(indices, axis=0) if type(data) is np.ndarray else _safe_indexing(data, indices)


def get_training_data(estimator: Any) -> Any:
    """Return the `X` of one of scikit-learn's fitted neighbors estimators, or None."""
    return getattr(estimator, "_fit_X", None)


def validate_params(estimator: Any) -> None:
    """Check the parameters that `estimator` inherits from a scikit-learn class."""
    estimator._validate_params()


def has_callbacks(estimator: Any) -> bool:
    """Return whether `set_callbacks` has registered a callback."""
    return bool(getattr(estimator, "_skl_callbacks", None))
