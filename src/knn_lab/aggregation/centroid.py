"""Class centroids. A centroid model is a 1-nearest-neighbor model over them."""

import warnings

import numpy as np
lazy from sklearn.neighbors import NearestCentroid


def fit_centroids(
    X: np.ndarray,
    y: np.ndarray,
    shrink_threshold: float | None = None,
    metric: str = "euclidean",
    n_classes: int | None = None,
) -> np.ndarray:
    """Compute the centroids of scikit-learn's `NearestCentroid`.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)
        Class indices.
    shrink_threshold : float, optional
    metric : {"euclidean", "manhattan"}, default="euclidean"
        Selects means or medians.
    n_classes : int, optional
        By default `y.max() + 1`.

    Returns
    -------
    ndarray of shape (n_classes, n_features)
        NaN for a class without rows.

    Examples
    --------
    >>> fit_centroids(np.array([[0.0], [2.0], [7.0], [9.0]]), np.array([0, 0, 1, 1])).ravel()
    array([1., 8.])
    """
    centroids = np.full((n_classes or y.max() + 1, X.shape[1]), np.nan)
    classes = np.unique(y)
    centroids[classes] = X[0]
    # Shrinkage divides by each feature's standard deviation, so constant features are left out.
    is_variable = np.ptp(X, axis=0) > 0
    if len(classes) > 1 and is_variable.any():
        X = X[:, is_variable]
        model = NearestCentroid(metric=metric, shrink_threshold=shrink_threshold or None)
        # scikit-learn warns about features that are constant within every class.
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),
            np.errstate(all="ignore"),
        ):
            fitted = model.fit(X, y).centroids_
            if not np.isfinite(fitted).all():  # no within-class variance to shrink by
                fitted = NearestCentroid(metric=metric).fit(X, y).centroids_
        centroids[np.ix_(classes, is_variable)] = fitted
    return centroids
