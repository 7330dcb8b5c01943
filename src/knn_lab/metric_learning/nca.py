"""Neighborhood components analysis (Goldberger et al. 2004), for both tasks.

It learns the linear map under which a row's soft neighbors predict its target best. Each step
draws a fresh subsample, so its cost does not grow with the row count. scikit-learn's version takes
classes only, and every step of it visits all pairs of rows.
"""

import numpy as np

from knn_lab.metric_learning.soft_neighbors import SoftNeighborLoss
from knn_lab.preprocessing.supervision import Supervision

MIN_STEPS, ROWS_PER_EXTRA_STEP = 40, 150
N_ANCHORS = 128
N_CANDIDATES = 1024
LEARNING_RATE = 0.13
INITIAL_NEIGHBORS = 10
BETA_1, BETA_2 = 0.8, 0.95
CLASS_SMOOTHING = 0.1


def fit_nca(
    X: np.ndarray, supervision: Supervision, initial_weights: np.ndarray, seed: int
) -> np.ndarray:
    """Optimize `initial_weights`, of shape (n_features, n_components) or (n_features,)."""
    rng = np.random.default_rng(seed)
    X = X.astype(np.float32)
    is_diagonal = initial_weights.ndim == 1
    project = np.multiply if is_diagonal else np.matmul

    sample = X[rng.permutation(len(X))[:N_CANDIDATES]]
    weights = (
        initial_weights / _estimate_neighbor_distance(project(sample, initial_weights))
    ).astype(np.float32)
    n_components = 1 if is_diagonal else weights.shape[1]
    learning_rate = LEARNING_RATE * np.sqrt(np.sum(weights**2) / len(weights) / n_components)
    first_moment, second_moment = np.zeros_like(weights), np.zeros_like(weights)
    n_steps = MIN_STEPS + len(X) // ROWS_PER_EXTRA_STEP
    loss = SoftNeighborLoss(
        supervision,
        (1, len(sample), weights.shape[-1]),
        N_ANCHORS,
        is_squared=True,
        smoothing=CLASS_SMOOTHING,
    )
    for step in range(1, n_steps + 1):
        rows = rng.choice(len(X), min(len(X), N_CANDIDATES), replace=False)
        sample = X.take(rows, axis=0)
        [point_gradients] = loss.compute_gradient(project(sample, weights)[None], rows)
        gradient = (
            np.einsum("ij,ij->j", sample, point_gradients)
            if is_diagonal
            else sample.T @ point_gradients
        )
        # Adam, but a matrix shares one scale, so that weak directions stay weak.
        squared = gradient**2 if is_diagonal else np.vdot(gradient, gradient) / gradient.size
        first_moment += (1 - BETA_1) * (gradient - first_moment)
        second_moment += (1 - BETA_2) * (squared - second_moment)
        denominator = np.sqrt(second_moment / (1 - BETA_2**step)) + 1e-10
        rate = learning_rate * (1 - 0.9 * step / n_steps) / (1 - BETA_1**step)
        weights -= rate * first_moment / denominator
    return weights.astype(np.float64)


def _estimate_neighbor_distance(points: np.ndarray) -> float:
    """Return the length scale at which about `INITIAL_NEIGHBORS` rows have a high weight."""
    norms = np.sum(points**2, axis=1)
    squared = norms[:N_ANCHORS, None] + norms - 2 * points[:N_ANCHORS] @ points.T
    rank = min(INITIAL_NEIGHBORS, len(points) - 1)
    typical = np.partition(squared, rank, axis=1)[:, rank].mean()
    return float(np.sqrt(max(typical, 0.01 * norms.mean()) / 2)) or 1.0
