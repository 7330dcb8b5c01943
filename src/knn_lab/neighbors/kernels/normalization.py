"""The float32 coordinate system in which candidates are selected. It only affects the speed."""

import numpy as np

from knn_lab.neighbors.kernels.minkowski import ScaledRows
from knn_lab.neighbors.kernels.projection import project

SCALE_SAMPLE_SIZE = 48
PCA_SAMPLE_SIZE = 400
MIN_PCA_POINTS = 2000  # with fewer, the eigendecomposition costs more than it saves
PCA_FEATURE_RANGE = range(4, 26)  # above it, the gain is small and LAPACK starts threads
MIN_LOG_VARIANCE_REDUCTION = 0.15  # mean over the axes


class CoordinateNormalizer:
    """Defines normalized coordinates as `(rotate(X) - center) * scale`.

    A normalized distance of 1 equals `unit`. Median and interquartile range put most points where
    float32 is most precise, regardless of outliers. With `allow_rotation`, correlated features are
    rotated to their principal axes, which gives tighter bounding boxes.
    """

    def __init__(self, X: ScaledRows, weights: np.ndarray, allow_rotation: bool) -> None:
        n_points = len(X.values)
        sample = np.sort(X.materialize(step=max(1, n_points // SCALE_SAMPLE_SIZE)), axis=0)
        # Subtracting a center of at most this magnitude cannot overflow.
        self.center = np.minimum(np.maximum(sample[len(sample) // 2], -1e290), 1e290)
        with np.errstate(over="ignore"):
            self.unit = _estimate_unit(sample, weights)
            self.scale = weights / self.unit
        self._rotation = None
        if allow_rotation and n_points >= MIN_PCA_POINTS and len(weights) in PCA_FEATURE_RANGE:
            with np.errstate(over="ignore", invalid="ignore"):
                normalized = (X.materialize(n_points // PCA_SAMPLE_SIZE) - self.center) * self.scale
            axes = _find_principal_axes(normalized.clip(-10, 10))
            if axes is not None:
                self._rotation = self.center, self.scale[:, None] * axes
                self.center, self.scale = np.zeros_like(weights), np.ones_like(weights)

    def rotate(self, X: ScaledRows) -> ScaledRows:
        return ScaledRows(project(X.materialize(), *self._rotation)) if self._rotation else X


def _estimate_unit(sorted_sample: np.ndarray, weights: np.ndarray) -> float:
    """Return half the largest weighted interquartile range or, if that is 0, range."""
    for trimmed in (len(sorted_sample) // 4, 0):
        unit = ((sorted_sample[-1 - trimmed] / 2 - sorted_sample[trimmed] / 2) * weights).max()
        if unit:
            return min(max(float(unit), 1e-300), 1e300)
    return 1.0


def _find_principal_axes(sample: np.ndarray) -> np.ndarray | None:
    """Return an orthogonal matrix, or None if the features are nearly uncorrelated."""
    centered = sample - sample.mean(axis=0)
    scatter = project(centered.T, np.zeros(len(sample)), centered)  # BLAS threads would busy-wait
    ridge = scatter.diagonal().mean() / 20
    if not ridge > 0:
        return None
    variances, axes = np.linalg.eigh(scatter)
    reduction = np.log((scatter.diagonal() + ridge) / (variances + ridge)).mean()
    return axes if reduction > MIN_LOG_VARIANCE_REDUCTION else None
