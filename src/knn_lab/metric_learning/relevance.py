"""Fast feature importance measures. Each is on the scale of a variance."""

import numpy as np
lazy from sklearn.linear_model import ridge_regression
lazy from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from knn_lab.preprocessing.supervision import Supervision, assign_quantile_bins

MAX_TREE_ROWS = 3000
N_TREES = 8


def compute_mutual_information(X: np.ndarray, supervision: Supervision) -> np.ndarray:
    """Return the bias-corrected mutual information of each binned column and the target."""
    bins, group_count = assign_quantile_bins(X), supervision.groups.max() + 1
    shape = (X.shape[1], bins.max(initial=0) + 1, group_count)
    indices = (np.arange(shape[0]) * shape[1] + bins) * group_count + supervision.groups[:, None]
    weights = np.repeat(supervision.weights / len(X), shape[0])
    joint = np.bincount(indices.ravel(), weights, minlength=np.prod(shape)).reshape(shape)
    marginal = joint.sum(axis=2)
    information = (
        _compute_entropies(marginal)
        + _compute_entropies(joint.sum(axis=1))
        - _compute_entropies(joint).sum(axis=1)
    )
    bias = (np.count_nonzero(marginal, axis=1) - 1) * (group_count - 1) / (2 * len(X))
    return np.maximum(information - bias, 0.1 * information).clip(0)


def _compute_entropies(probabilities: np.ndarray) -> np.ndarray:
    return -np.sum(probabilities * np.log(np.maximum(probabilities, 1e-300)), axis=-1)


def compute_tree_importances(X: np.ndarray, supervision: Supervision, seed: int) -> np.ndarray:
    """Return the impurity decrease of each feature in extremely randomized trees."""
    tree_class = ExtraTreeClassifier if supervision.is_classification else ExtraTreeRegressor
    target = supervision.groups if supervision.is_classification else supervision.responses[:, 0]
    X = X.astype(np.float32)
    rng = np.random.default_rng(seed)
    total = np.zeros(X.shape[1])
    # A forest's input validation and job dispatch would cost more than its small trees.
    for tree_seed in rng.integers(2**31, size=N_TREES):
        rows = rng.permutation(len(X))[:MAX_TREE_ROWS]
        tree = tree_class(max_features=0.5, min_samples_leaf=3, random_state=tree_seed)
        tree.fit(X[rows], target[rows], supervision.weights[rows], check_input=False)
        total += tree.tree_.compute_feature_importances(normalize=False)
    return np.maximum(total, 0)


def compute_linear_importances(X: np.ndarray, supervision: Supervision) -> np.ndarray:
    """Return the squared coefficients of a ridge regression on the centered `X`."""
    coefficients = ridge_regression(
        X, supervision.responses, alpha=0.01 * len(X) + 1, sample_weight=supervision.weights
    )
    return np.sum(np.atleast_2d(coefficients) ** 2, axis=0)


def compute_feature_weights(
    relevance: np.ndarray, sharpness: float, selection: float
) -> np.ndarray:
    """Return relevance ** sharpness for the top `selection` fraction of features, else 0."""
    if not relevance.any():
        return np.ones_like(relevance)
    weights = (relevance / relevance.max()) ** sharpness
    n_kept = max(1, round(selection * len(relevance)))
    # Ties are kept together, so that a text or vector is selected as one unit.
    weights[relevance < np.sort(relevance)[-n_kept]] = 0
    return weights
