import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

from knn_lab.metric_learning.soft_neighbors import SoftNeighborLoss
from knn_lab.preprocessing.supervision import Supervision


@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize("is_squared", [False, True])
def test_loss_gradient_is_parallel_to_finite_differences(is_classification, is_squared):
    rng = np.random.default_rng(0)
    points, weights = rng.normal(0, 0.5, (20, 3)), rng.uniform(0.5, 1.5, 20)
    y = rng.integers(0, 3, 20) if is_classification else rng.normal(size=20)
    supervision = Supervision(y, is_classification, weights)

    def compute_loss(flat):
        X = flat.reshape(20, 3)
        kernel = np.exp(-cdist(X[:8], X, "sqeuclidean" if is_squared else "euclidean")) * weights
        np.fill_diagonal(kernel, 0)
        kernel /= kernel.sum(axis=1, keepdims=True)
        if is_classification:
            return -weights[:8] @ np.log(np.sum(kernel * (y[:8, None] == y), axis=1) + 0.1)
        target = supervision.responses[:, 0]
        return weights[:8] @ (kernel @ target - target[:8]) ** 2

    loss = SoftNeighborLoss(supervision, (1, 20, 3), 8, is_squared=is_squared, smoothing=0.1)
    actual = loss.compute_gradient(points[None].astype(np.float32), np.arange(20)).ravel()
    expected = approx_fprime(points.ravel(), compute_loss)
    assert actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected) > 0.995
