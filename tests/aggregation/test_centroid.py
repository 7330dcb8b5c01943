import numpy as np
from numpy.testing import assert_array_equal

from knn_lab.aggregation.centroid import fit_centroids


def test_fit_centroids_handles_constant_feature_and_absent_class():
    X, y = np.array([[0.0, 7], [2, 7], [10, 7], [12, 7]]), np.array([0, 0, 2, 2])
    assert_array_equal(fit_centroids(X, y), [[1, 7], [np.nan, np.nan], [11, 7]])
    shrunk = fit_centroids(X, y, shrink_threshold=1.0)
    assert 1 < shrunk[0, 0] < 6 < shrunk[2, 0] < 11
    assert_array_equal(fit_centroids(X[1:3], y[1:3], 1.0)[[0, 2]], X[1:3])
