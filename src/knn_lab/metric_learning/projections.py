"""Linear projections of a centered matrix, each as a matrix (n_features, n_components)."""

import warnings

import numpy as np
lazy from sklearn.cross_decomposition import PLSRegression
lazy from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from knn_lab.metric_learning.nca import fit_nca
from knn_lab.preprocessing.supervision import Supervision

MAX_COMPONENTS = 32
MAX_PLS_COMPONENTS = 12
NCA_COMPONENTS = 20
NEGLIGIBLE_VARIANCE = 1e-7  # as a fraction of the largest


def fit_linear_projection(
    name: str, X: np.ndarray, supervision: Supervision, seed: int
) -> np.ndarray:
    """Fit the projection called `name`: pca, lda, pls, nca or whitened_nca."""
    if name == "lda":
        return fit_lda(X, supervision)
    if name == "pls":
        return fit_pls(X, supervision)
    if name == "whitened_nca":
        whitening = fit_whitening(X)[:, :MAX_COMPONENTS]
        return whitening @ fit_nca(X @ whitening, supervision, np.eye(whitening.shape[1]), seed)
    axes = compute_principal_axes(X)[1]
    if name == "pca":
        return axes[:, :MAX_COMPONENTS]
    return fit_nca(X, supervision, axes[:, :NCA_COMPONENTS], seed)


def compute_principal_axes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances along the principal axes, descending, and the axes as columns."""
    is_wide = X.shape[1] > len(X)  # then the Gram matrix of the rows is the smaller one
    variances, axes = np.linalg.eigh((X @ X.T if is_wide else X.T @ X) / len(X))
    order = np.flatnonzero(variances > max(NEGLIGIBLE_VARIANCE * variances[-1], 0))[::-1]
    variances, axes = variances[order], axes[:, order]
    return variances, X.T @ axes / np.sqrt(variances * len(X)) if is_wide else axes


def fit_whitening(X: np.ndarray) -> np.ndarray:
    """Scale the principal axes to unit variance, and drop those of negligible variance."""
    variances, axes = compute_principal_axes(X)
    return axes / np.sqrt(variances + 10 * NEGLIGIBLE_VARIANCE * variances[0])


def fit_lda(X: np.ndarray, supervision: Supervision) -> np.ndarray:
    """Fit Fisher's discriminants of the classes, or of a regression target's quantile bins."""
    whitening = fit_whitening(X)
    n_groups = supervision.groups.max() + 1
    if not 1 < n_groups < len(X) - 1:
        return whitening
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        np.errstate(invalid="ignore"),
    ):
        # It warns about single-row classes.
        model = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.01)
        model.fit(X @ whitening, supervision.groups)
    ratios = np.maximum(np.nan_to_num(model.explained_variance_ratio_, nan=1.0), 1e-12)
    return whitening @ model.scalings_[:, : len(ratios)] * ratios**0.25


def fit_pls(X: np.ndarray, supervision: Supervision) -> np.ndarray:
    """Fit partial least squares, with each component scaled by its target loading."""
    n_components = min(MAX_PLS_COMPONENTS, len(compute_principal_axes(X)[0]))
    with warnings.catch_warnings(action="ignore", category=UserWarning), np.errstate(all="ignore"):
        # It warns when it stops early.
        model = PLSRegression(n_components, scale=False, max_iter=20, tol=1e-3)
        model.fit(X, supervision.responses)
    return model.x_rotations_ * np.linalg.norm(model.y_loadings_, axis=0)
