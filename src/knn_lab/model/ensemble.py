"""Greedy ensemble selection (Caruana et al. 2004), and the weighted mean of members' outputs."""

from collections.abc import Sequence

import numpy as np

STEPS_PER_MEMBER = 2
MIN_RELATIVE_IMPROVEMENT = 1e-3
CHUNK_VALUES = 1 << 18


def select_ensemble_weights(
    predictions: Sequence[np.ndarray],
    targets: np.ndarray,
    max_members: int,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Select members by forward selection with replacement, minimizing the squared error.

    Each step adds one copy of a candidate, so the weights are coarse fractions, which limits
    overfitting. For one-hot `targets` the squared error is the Brier score.

    Parameters
    ----------
    predictions : sequence of ndarray of shape (n_rows, n_outputs)
        The out-of-fold predictions of each candidate. A tie goes to the earliest.
    targets : ndarray of shape (n_rows, n_outputs)
    max_members : int
        The maximum number of nonzero weights.
    sample_weight : ndarray of shape (n_rows,), optional

    Returns
    -------
    ndarray of shape (n_candidates,)
        Nonnegative weights that sum to 1.

    Examples
    --------
    >>> targets = np.zeros((4, 1))
    >>> select_ensemble_weights([targets + 1, targets + 5, targets - 1], targets, max_members=3)
    array([0.5, 0. , 0.5])
    """
    gram = _compute_residual_gram(predictions, targets, sample_weight)
    counts = np.zeros(len(gram))
    best_counts, best_loss = counts, np.inf
    for step in range(1, STEPS_PER_MEMBER * max_members + 1):
        losses = (counts @ gram @ counts + 2 * gram @ counts + gram.diagonal()) / step**2
        if np.count_nonzero(counts) == max_members:
            losses[counts == 0] = np.inf
        index = np.argmin(losses)
        counts = counts + (np.arange(len(gram)) == index)
        if step == 1 or losses[index] < best_loss * (1 - MIN_RELATIVE_IMPROVEMENT):
            best_counts, best_loss = counts, losses[index]
    return best_counts / best_counts.sum()


def average_members(outputs: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """Return the weighted sum of `outputs`, elementwise, so that no row depends on its batch."""
    total = weights[0] * outputs[0]
    for weight, output in zip(weights[1:], outputs[1:], strict=True):
        total += weight * output
    return total


def _compute_residual_gram(
    predictions: Sequence[np.ndarray], targets: np.ndarray, sample_weight: np.ndarray | None
) -> np.ndarray:
    """The squared error of the ensemble with weights w is w @ gram @ w."""
    gram = np.zeros((len(predictions), len(predictions)))
    chunk_size = 1 + CHUNK_VALUES // targets.shape[1]
    for start in range(0, len(targets), chunk_size):
        rows = slice(start, start + chunk_size)
        residuals = np.array([candidate[rows] - targets[rows] for candidate in predictions])
        if sample_weight is not None:
            residuals *= np.sqrt(sample_weight[rows, None])
        residuals = residuals.reshape(len(predictions), -1)
        gram += residuals @ residuals.T
    return gram
