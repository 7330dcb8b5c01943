"""A generalized additive model, whose shape functions serve as supervised column scalings.

Each column is expanded into a piecewise-linear basis (or a column per category), with a penalty on
the differences between adjacent knots. Generalized cross-validation (GCV) sets its strength.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import fmin_l_bfgs_b

from knn_lab.preprocessing.features import Features, Projection
from knn_lab.preprocessing.scaling import CategoryLevels, compute_quantile_knots
from knn_lab.preprocessing.supervision import Supervision
from knn_lab.preprocessing.transform import INTERPOLATE, LOOKUP, ColumnMap

KNOT_INTERVALS = 10
MAX_LEVELS = 64
MAX_BASIS_COLUMNS = 600  # the fit is cubic in this; the least relevant columns are dropped
MAX_FUNCTIONS_PER_COLUMN = 3
PENALTIES = np.logspace(-1, 4, 16)
GCV_GAMMA = 1.4  # above 1, against the undersmoothing of generalized cross-validation
MAX_LOGISTIC_ITERATIONS = 30


@dataclass(frozen=True)
class AdditiveModel:
    shape_functions: Features  # the main one of each column, in the unit of the target
    prediction: Projection  # the model's output


@dataclass(frozen=True)
class _Basis:
    X: np.ndarray  # (n_rows, size), centered, and such that the penalty is a plain ridge
    to_levels: np.ndarray  # from coefficients of `X` to the values at the knots
    make_map: Callable[[np.ndarray], ColumnMap]


def fit_additive_model(
    values: np.ndarray,
    categorical: np.ndarray,
    ranked_columns: np.ndarray,
    supervision: Supervision,
) -> AdditiveModel:
    """Fit the model. `ranked_columns` holds the column indices by descending relevance."""
    bases: list[_Basis] = []
    remaining_columns = MAX_BASIS_COLUMNS
    for column in ranked_columns:
        make_basis = _make_categorical_basis if categorical[column] else _make_numeric_basis
        bases.append(make_basis(column, values[:, column]))
        remaining_columns -= bases[-1].X.shape[1]
        if remaining_columns <= 0:
            break
    coefficients = _fit_coefficients(np.hstack([basis.X for basis in bases]), supervision)

    main_functions, all_functions, loadings = [], [], []
    ends = np.cumsum([basis.X.shape[1] for basis in bases])
    for basis, column_coefficients in zip(bases, np.split(coefficients, ends[:-1]), strict=True):
        effect = basis.X @ column_coefficients
        variances, directions = np.linalg.eigh(effect.T @ effect / len(effect))
        for rank in range(min(len(variances), MAX_FUNCTIONS_PER_COLUMN)):
            direction = directions[:, -1 - rank]
            if variances[-1 - rank] > 1e-12:
                all_functions.append(
                    (basis.make_map(basis.to_levels @ column_coefficients @ direction), 0.0, 1.0)
                )
                loadings.append(direction)
                main_functions += all_functions[-1:] if rank == 0 else []
    matrix = np.reshape(loadings, (len(all_functions), coefficients.shape[1]))
    return AdditiveModel(
        Features.from_parts(main_functions), Projection(Features.from_parts(all_functions), matrix)
    )


def _make_categorical_basis(column: int, column_values: np.ndarray) -> _Basis:
    levels = CategoryLevels(column, column_values)
    size = min(len(levels.codes), MAX_LEVELS)
    X = (levels.level_indices[:, None] == np.arange(size)).astype(np.float64)
    return _Basis(X - X.mean(axis=0), np.eye(size), levels.make_lookup_map)


def _make_numeric_basis(column: int, column_values: np.ndarray) -> _Basis:
    is_observed = ~np.isnan(column_values)
    observed = np.sort(column_values[is_observed]) if is_observed.any() else np.zeros(1)
    # Quartiles of the distinct values keep some knots in the tail of a column that is mostly 0.
    knots = np.union1d(
        compute_quantile_knots(observed, KNOT_INTERVALS),
        compute_quantile_knots(np.unique(observed), 4),
    )
    ranks = np.interp(column_values, knots, np.arange(len(knots)))
    # One ramp per knot interval, then one column for a missing value, which maps to the mean.
    ramps = np.clip(ranks[:, None] - np.arange(len(knots) - 1), 0, 1)
    means = ramps[is_observed].sum(axis=0) / len(observed)
    X = np.column_stack([np.where(is_observed[:, None], ramps, means), ~is_observed])
    to_levels = np.tri(len(knots) + 1, len(knots), k=-1)
    to_levels[-1, :-1] = means

    def make_map(levels: np.ndarray) -> ColumnMap:
        kind = INTERPOLATE if len(knots) > 1 else LOOKUP
        return ColumnMap(column, kind, levels[-1], knots, levels[:-1])

    return _Basis(X - X.mean(axis=0), to_levels, make_map)


def _fit_coefficients(X: np.ndarray, supervision: Supervision) -> np.ndarray:
    """Return coefficients of shape (n_basis_columns, n_outputs)."""
    root_weights = np.sqrt(supervision.weights)[:, None]
    centered = X - supervision.weights @ X / len(X)
    X, responses = centered * root_weights, supervision.responses * root_weights
    eigenvalues, eigenvectors = np.linalg.eigh(X.T @ X)
    eigenvalues = np.maximum(eigenvalues, 0)
    rotated_moments = eigenvectors.T @ (X.T @ responses)
    regularized = eigenvalues + PENALTIES[:, None]
    explained = (
        (regularized + PENALTIES[:, None]) / regularized**2 @ np.sum(rotated_moments**2, axis=1)
    )
    residual_dof = np.maximum(len(X) - GCV_GAMMA * np.sum(eigenvalues / regularized, axis=1), 1e-9)
    best = np.argmin((np.sum(responses**2) - explained) / residual_dof**2)
    if supervision.is_classification and responses.shape[1] > 1:
        return _fit_logistic(
            centered, supervision, PENALTIES[best], eigenvectors / np.sqrt(regularized[best])
        )
    return eigenvectors @ (rotated_moments / regularized[best][:, None])


def _fit_logistic(
    X: np.ndarray, supervision: Supervision, penalty: float, whitening: np.ndarray
) -> np.ndarray:
    """Ridge-penalized softmax regression. On whitened columns it needs few iterations."""
    design = np.column_stack([X @ whitening, np.full(len(X), len(X) ** -0.5)])
    design = np.ascontiguousarray(design.T, dtype=np.float32)
    # A squared error on indicators is about 8 times flatter than the log loss.
    ridge = np.append(np.sum(whitening**2, axis=0) * penalty / 8, 0.0)
    groups, weights = supervision.groups, supervision.weights.astype(np.float32)
    true_class = (groups, np.arange(len(groups)))

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat.reshape(-1, len(design))
        logits = coefficients.astype(np.float32) @ design
        logits -= logits.max(axis=0)
        probabilities = np.exp(np.maximum(logits, -40))
        totals = probabilities.sum(axis=0)
        value = np.sum(weights * (np.log(totals) - logits[true_class]), dtype=np.float64)
        probabilities /= totals
        probabilities[true_class] -= 1
        penalty_gradient = ridge * coefficients
        gradient = (probabilities * weights) @ design.T + penalty_gradient
        return value + np.sum(penalty_gradient * coefficients) / 2, gradient.ravel()

    start = np.zeros((groups.max() + 1) * len(design))
    solution = fmin_l_bfgs_b(compute_loss, start, maxiter=MAX_LOGISTIC_ITERATIONS, factr=1e11)[0]
    return whitening @ solution.reshape(-1, len(design))[:, :-1].T
