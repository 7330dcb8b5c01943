"""The float32 score that selects candidates, and the bound on its error."""

from typing import NamedTuple

import numpy as np

from knn_lab.neighbors.kernels.minkowski import SPECIALIZED_EXPONENTS
from knn_lab.neighbors.kernels.power import EXP_ERROR, LOG_ERROR
from knn_lab.neighbors.kernels.tree import MAX_COORDINATE

MAX_EXPONENT = 12  # above it, powers leave the range of float32, so the scan uses p = inf
ROUNDING_ERROR = 2.0**-23  # twice the unit roundoff of float32


class DistanceErrorBound(NamedTuple):
    """A score is Σ|difference|^p in normalized coordinates, and score^(1/root) is a metric.

    If a point is not farther than another, or tied with it, its computed score^(1/root) is at most
    (the other's + margin) * relative_error_factor + margin. docs/engine.md derives the bound.
    """

    p: float
    root: float
    refinement_p: float  # above MAX_EXPONENT, the p that replaces inf for the candidates; else 0
    relative_error_factor: float
    absolute_error: float
    margin_factor: float  # margin = absolute_error + margin_factor * (query's L1 norm)
    max_valid_distance: float  # a larger one may belong to a clipped point and be too small


def make_error_bound(p: float, n_features: int, transform_error: float) -> DistanceErrorBound:
    """`transform_error` bounds the error of normalized samples before they are rounded."""
    refinement_p = 0.0
    if MAX_EXPONENT < p < np.inf:
        p, refinement_p = np.inf, min(p, 1e6)
    root, degree = (1.0 if p == np.inf else max(p, 1.0)), min(p, 1.0)
    error = (n_features + 10) * ROUNDING_ERROR
    margin_factor = 2 * ROUNDING_ERROR if p >= 1 else 0.0  # see ConcaveRoundingBound
    if p == 1:  # this microkernel adds terms as large as the coordinates, which then cancel
        error, margin_factor = 3 * error, 3 * error
    if refinement_p:
        error += (1 + 1 / refinement_p) * (LOG_ERROR + EXP_ERROR)
    elif p not in SPECIALIZED_EXPONENTS:
        error += (p * LOG_ERROR + EXP_ERROR) / root
    underflow_error = (4 * n_features * 2.0 ** (-126 * degree)) ** (1 / root)
    return DistanceErrorBound(
        p=float(p),
        root=float(root),
        refinement_p=refinement_p,
        relative_error_factor=(1 + error) / (1 - error) if error < 1 else np.inf,
        absolute_error=underflow_error + transform_error,
        margin_factor=margin_factor,
        max_valid_distance=(MAX_COORDINATE / 4) ** degree,
    )


class ConcaveRoundingBound:
    """Bounds the effect of float32 rounding on Σ|difference|^p for p < 1.

    An error e changes a term by at most (t + e)^p - t^p if the difference is at least t + e, and by
    nothing if the coordinates are equal. The worst case, e^p, is large, so this class looks up each
    query coordinate's distance to the nearest unequal training value.
    """

    def __init__(self, X: np.ndarray, center: np.ndarray, scale: np.ndarray, p: float) -> None:
        self._center, self._scale, self._p = center, scale, p
        self._columns = [np.concatenate([[-np.inf], np.unique(x), [np.inf]]) for x in X.T]

    def compute_margins(self, queries: np.ndarray) -> np.ndarray:
        """Return the bound for each query, in normalized units."""
        below, above = np.empty((2, *queries.shape))
        for j, (column, values) in enumerate(zip(self._columns, queries.T, strict=True)):
            indices = column.searchsorted(values)
            below[:, j], above[:, j] = (
                column[indices - 1],
                column[indices + (column[indices] == values)],
            )
        with np.errstate(over="ignore", invalid="ignore"):
            errors = 2 * ROUNDING_ERROR * np.abs((queries - self._center) * self._scale)
            differences = np.minimum(queries - below, above - queries) * self._scale
            t = np.minimum(np.maximum(differences - errors, 0), 1)
            return np.nansum((t + errors) ** self._p - t**self._p, axis=1)
