"""Validates a metric's parameters, and estimates the missing ones from the training data."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from knn_lab.exceptions import UserError
from knn_lab.neighbors.metrics import MetricSpec, get_metric_spec

_METRIC_OF_EXPONENT = {1.0: "manhattan", 2.0: "euclidean", np.inf: "chebyshev"}
MIN_RELATIVE_EIGENVALUE = 1e-12  # directions below it are collinear and get weight 0


@dataclass
class FittedMetric:
    """A metric with all of its parameters."""

    spec: MetricSpec
    name: Any  # the canonical name, or the user's callable or DistanceMetric
    params: dict[str, Any]  # the given and the estimated parameters
    weights: np.ndarray  # (n_features,); scales differences ("minkowski") or terms ("elementwise")
    p: float
    is_data_dependent: bool = False  # a parameter was estimated from the training data
    whitening: Any = None  # mahalanobis equals euclidean on X @ whitening


def fit_metric(name: Any, p: Any, params: dict[str, Any] | None, X: Any) -> FittedMetric:
    """Fit a metric to `X`, a float array or CSR array of all training samples."""
    spec = get_metric_spec(name)
    name = spec.name if isinstance(name, str) else name
    metric = FittedMetric(spec, name, dict(params or {}), np.ones(X.shape[1]), spec.p or 2.0)
    if spec.family in ("external", "callable"):
        return metric
    metric.params = {key: value for key, value in metric.params.items() if value is not None}
    for key in metric.params.keys() - {*spec.parameters, "p"}:
        valid_keys = ", ".join(spec.parameters) or "none"
        raise UserError(f"The metric {name} has no parameter {key!r}. Valid keys: {valid_keys}.")
    if "w" in metric.params:
        metric.weights = _check_parameter(metric, "w", X.shape[1:])
        if (spec.family == "elementwise" or name == "correlation") and not metric.weights.any():
            raise UserError(f"The {name} parameter w needs at least one weight above 0.")
    if spec.p is None:
        _set_exponent(metric, metric.params.get("p", p))
    if name in ("minkowski", "sqeuclidean", *_METRIC_OF_EXPONENT.values()) and "w" in metric.params:
        metric.weights = np.where(metric.weights > 0, metric.weights ** (1 / metric.p), 0.0)
    elif name == "haversine" and X.shape[1] != 2:
        raise UserError(
            f"haversine needs 2 columns, latitude and longitude in radians, got {X.shape[1]}."
        )
    elif name in _PARAMETER_FITTERS:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            _PARAMETER_FITTERS[name](metric, X.astype(np.float64, copy=False))
    return metric


def _set_exponent(metric: FittedMetric, p: Any) -> None:
    """Set `p`, and the name and parameters that scikit-learn reports as the effective metric."""
    if not isinstance(p, Real) or not float(p) > 0:
        raise UserError(f"p must be a number above 0, or infinity, got {p!r}.")
    metric.p = float(p)
    metric.params |= {"p": p, "w": metric.params.get("w")}
    if metric.params["w"] is None:
        metric.name = _METRIC_OF_EXPONENT.get(metric.p, "minkowski")
        if metric.name != "minkowski":
            metric.params = {}


def _fit_variances(metric: FittedMetric, X: Any) -> None:
    if "V" not in metric.params:
        metric.is_data_dependent = True
        n_samples, n_features = X.shape
        if isinstance(X, np.ndarray):
            squares = (X - X.min(axis=0)).var(axis=0) * n_samples  # exactly 0 if constant
        else:
            means = X.mean(axis=0)
            zero_counts = n_samples - np.bincount(X.indices, None, n_features)
            squares = np.bincount(X.indices, (X.data - means[X.indices]) ** 2, n_features)
            squares = (squares + zero_counts * means**2) * (_compute_ranges(X) > 0)
        metric.params["V"] = squares / max(n_samples - 1, 1)
    metric.weights = _invert_positive(np.sqrt(_check_parameter(metric, "V", X.shape[1:])))


def _fit_covariance(metric: FittedMetric, X: Any) -> None:
    if not metric.params.keys() & {"V", "VI"}:
        metric.is_data_dependent = True
        centered = X - X.min(axis=0)
        centered -= centered.mean(axis=0)
        metric.params["V"] = centered.T @ centered / max(len(X) - 1, 1)
    key = "VI" if "VI" in metric.params else "V"
    matrix = _check_parameter(metric, key, X.shape[1:] * 2)
    # On the correlation matrix, the eigenvalue cutoff does not depend on the features' units.
    scales = np.sqrt(np.abs(matrix.diagonal()))
    correlation = matrix * _invert_positive(scales) * _invert_positive(scales)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if eigenvalues[0] < -1e-6 * abs(eigenvalues[-1]):
        raise UserError(f"The mahalanobis parameter {key} must be positive semi-definite.")
    is_significant = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    roots = np.sqrt(np.where(is_significant, eigenvalues, 0.0))
    if key == "V":
        scales, roots = _invert_positive(scales), _invert_positive(roots)
    metric.whitening = scales[:, None] * eigenvectors * roots


def _fit_ranges(metric: FittedMetric, X: Any) -> None:
    if "categorical" in metric.params:
        _check_parameter(metric, "categorical", X.shape[1:])
    if "ranges" not in metric.params:
        metric.is_data_dependent = True
        metric.params["ranges"] = _compute_ranges(X)
    _check_parameter(metric, "ranges", X.shape[1:])


_PARAMETER_FITTERS = {
    "seuclidean": _fit_variances,
    "mahalanobis": _fit_covariance,
    "gower": _fit_ranges,
}


def _compute_ranges(X: Any) -> np.ndarray:
    if isinstance(X, np.ndarray):
        ranges = np.fmax.reduce(X) - np.fmin.reduce(X)
    else:
        ranges = (X.nanmax(axis=0) - X.nanmin(axis=0)).toarray().ravel()
    return np.nan_to_num(ranges)


def _invert_positive(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


def _check_parameter(metric: FittedMetric, key: str, shape: tuple[int, ...]) -> np.ndarray:
    prefix = f"The {metric.name} parameter {key}"
    try:
        values = np.array(metric.params[key], dtype=np.float64)
    except TypeError, ValueError:
        raise UserError(f"{prefix} must be numeric, got {metric.params[key]!r}.") from None
    if values.shape != shape:
        raise UserError(
            f"{prefix} must have shape {shape} for {shape[0]} features, got {values.shape}."
        )
    if not np.isfinite(values).all():
        raise UserError(f"{prefix} must be finite. If it was estimated, scale the features first.")
    if values.ndim == 1 and (values < 0).any():
        raise UserError(f"{prefix} cannot be negative, got {values.min()}.")
    return values
