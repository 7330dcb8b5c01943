"""The expected size of a row's error: an additive gamma regression with a log link."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MAX_TERMS = 8
MAX_SCREENED_INPUTS = 40
MAX_CATEGORIES = 32
RIDGE = 2.0
NEWTON_STEPS = 12
ERROR_FLOOR = 0.02  # relative to the mean error; keeps the scale positive where all errors are 0
EPSILON = 1e-300


@dataclass(frozen=True)
class ScaleTerm:
    """One input's contribution to the log scale.

    `coefficients` has one value per knot and a last one for a missing value or another category.
    A numeric input is interpolated between the knots, and is constant beyond them.
    """

    input_index: int
    is_categorical: bool
    knots: np.ndarray
    coefficients: np.ndarray

    def evaluate(self, inputs: np.ndarray) -> np.ndarray:
        """Return the contribution for each row of `inputs`."""
        values = inputs[:, self.input_index]
        result = np.interp(values, self.knots, self.coefficients[:-1])
        is_other = ~np.isin(values, self.knots) if self.is_categorical else np.isnan(values)
        result[is_other] = self.coefficients[-1]
        return result


@dataclass(frozen=True)
class ErrorScaleModel:
    """Predicts the absolute error as ``exp(intercept + sum of terms)``.

    Examples
    --------
    >>> segment = np.arange(400.0)[:, None] % 2
    >>> errors = np.abs(np.random.default_rng(0).normal(size=400)) * (1 + 9 * segment[:, 0])
    >>> model, _ = ErrorScaleModel.fit(segment, np.array([True]), errors)
    >>> model.predict(np.array([[0.0], [1.0]])).round()
    array([1., 8.])
    """

    intercept: float
    terms: tuple[ScaleTerm, ...] = ()

    @classmethod
    def fit(
        cls, inputs: np.ndarray, is_categorical: np.ndarray, errors: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Add terms one at a time, while the leave-one-out loss falls by more than chance explains.

        Parameters
        ----------
        inputs : ndarray of shape (n_rows, n_inputs)
            Numbers or category codes. NaN is missing.
        is_categorical : ndarray of bool of shape (n_inputs,)
        errors : ndarray of shape (n_rows,)
            Absolute out-of-fold errors.

        Returns
        -------
        model : ErrorScaleModel
        scales : ndarray of shape (n_rows,)
            The approximate leave-one-out prediction for each row.
        """
        mean_error = max(errors.mean(), EPSILON)
        ratios = errors / mean_error + ERROR_FLOOR
        candidates = _make_candidate_terms(inputs, is_categorical, ratios)
        # The largest of m chance statistics exceeds its mean by about 2 log(m).
        threshold = 2 * np.log(1 + len(candidates))
        terms: list[ScaleTerm] = []
        design = np.ones((len(errors), 1))
        coefficients, log_scales, loss = _fit_gamma_regression(design, ratios)
        while candidates and len(terms) < MAX_TERMS:
            residuals = ratios * np.exp(-design @ coefficients)
            residuals = (residuals - residuals.mean()) / max(residuals.std(), EPSILON)
            statistics = [_compute_score_statistic(basis, residuals) for _, basis in candidates]
            if max(statistics) < threshold:
                break
            term, basis = candidates.pop(int(np.argmax(statistics)))
            extended = np.hstack([design, basis])
            fit = _fit_gamma_regression(extended, ratios)
            if fit[2] < loss:
                terms.append(term)
                design, (coefficients, log_scales, loss) = extended, fit
        stops = np.cumsum([1, *(len(term.coefficients) for term in terms)])
        fitted_terms = tuple(
            replace(term, coefficients=coefficients[start:stop])
            for term, start, stop in zip(terms, stops, stops[1:], strict=False)
        )
        model = cls(float(coefficients[0] + np.log(mean_error)), fitted_terms)
        return model, mean_error * np.exp(log_scales)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the scale for each row of `inputs`, of shape (n_rows, n_inputs)."""
        log_scales = np.full(len(inputs), self.intercept)
        for term in self.terms:
            log_scales += term.evaluate(inputs)
        return np.exp(log_scales)


def _make_candidate_terms(
    inputs: np.ndarray, is_categorical: np.ndarray, ratios: np.ndarray
) -> list[tuple[ScaleTerm, np.ndarray]]:
    """Each usable input's term without coefficients, and its basis functions on these rows."""
    quantiles = np.linspace(0.005, 0.995, int(np.clip(len(ratios) ** 0.25, 3, 8)))
    candidates = []
    for index in _screen_inputs(inputs, is_categorical, ratios):
        values = inputs[:, index][~np.isnan(inputs[:, index])]
        if not len(values):
            continue
        if is_categorical[index]:
            codes, counts = np.unique(values, return_counts=True)
            knots = np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
        else:
            knots = np.unique(np.quantile(values, quantiles))
        term = ScaleTerm(index, bool(is_categorical[index]), knots, np.zeros(len(knots) + 1))
        basis = [replace(term, coefficients=row).evaluate(inputs) for row in np.eye(len(knots) + 1)]
        candidates.append((term, np.array(basis, np.float32).T))
    return candidates


def _screen_inputs(inputs: np.ndarray, is_categorical: np.ndarray, ratios: np.ndarray) -> list[int]:
    """The inputs of each type whose value, deviation or absence correlates most with the error."""
    is_missing = np.isnan(inputs)
    means = np.nansum(inputs, axis=0) / np.maximum(np.sum(~is_missing, axis=0), 1)
    centered = np.where(is_missing, 0, inputs - means)
    correlations = np.zeros(inputs.shape[1])
    for matrix in (centered, np.abs(centered), is_missing):
        covariances = np.abs((ratios - ratios.mean()) @ matrix)
        correlations = np.fmax(correlations, covariances / np.maximum(matrix.std(axis=0), EPSILON))
    selected = [
        indices[np.argsort(-correlations[indices], kind="stable")[:MAX_SCREENED_INPUTS]]
        for indices in (np.flatnonzero(is_categorical), np.flatnonzero(~is_categorical))
    ]
    return np.concatenate(selected).tolist()


def _compute_score_statistic(basis: np.ndarray, residuals: np.ndarray) -> float:
    """The variance of standardized `residuals` that `basis` explains, minus its expectation."""
    gram, projection = (basis.T @ basis).astype(np.float64), residuals @ basis
    inverse = np.linalg.inv(gram + RIDGE * np.eye(len(gram)))
    return float(projection @ inverse @ projection - np.sum(inverse * gram) + 1)


def _fit_gamma_regression(
    design: np.ndarray, ratios: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the coefficients, the approximate leave-one-out log scales, and their loss."""
    penalty = np.diag(np.r_[1e-6, np.full(design.shape[1] - 1, RIDGE)])
    coefficients = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEPS):
        residuals = ratios * np.exp(-design @ coefficients)
        # A curvature of at least 1 damps the step where the scale is far too large.
        curvatures = np.maximum(residuals, 1)
        inverse = np.linalg.inv((design.T * curvatures) @ design + penalty)
        coefficients += inverse @ ((residuals - 1) @ design - penalty @ coefficients)
    log_scales = design @ coefficients
    residuals = ratios * np.exp(-log_scales)
    inverse = np.linalg.inv((design.T * residuals) @ design + penalty)
    leverages = np.sum((design @ inverse) * design, axis=1)
    log_scales -= leverages * (residuals - 1) / np.maximum(1 - leverages * residuals, 0.1)
    return coefficients, log_scales, float(np.sum(ratios * np.exp(-log_scales) + log_scales))
