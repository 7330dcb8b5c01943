"""Confidence intervals of a test score, and of its difference from a baseline's.

A percentile bootstrap is too narrow when a few rows or units decide the score. Two corrections
restore its level. Pseudo-rows stand for outcomes that the test split may have missed, as in the
Clopper-Pearson interval. And the interval is widened by Student's t for the number of independent
units: rows, groups, or blocks of consecutive times.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from knn_lab.aggregation.predictions import Predictions
from knn_lab.data.dataset import Dataset
from knn_lab.evaluation.scorers import Scorer
from knn_lab.evaluation.splits import compute_start_times

CONFIDENCE_LEVEL = 0.95
MIN_RESAMPLES, MAX_RESAMPLES, RESAMPLED_ROWS = 100, 500, 1_000_000
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 3, 12
BLOCK_LENGTH_FACTOR = 8  # times the autocorrelation time
_TAIL = (1 - CONFIDENCE_LEVEL) / 2

type Interval = tuple[float, float]


class ScoreIntervals(NamedTuple):
    """95% intervals; None where the score is undefined or there is one independent unit."""

    score: Interval | None
    gaps: list[Interval | None]  # of each baseline's score minus the model's


def compute_score_intervals(
    scorer: Scorer,
    test: Dataset,
    predictions: Predictions,
    baselines: Sequence[Predictions] = (),
    seed: int = 0,
) -> ScoreIntervals:
    """Bootstrap the score of `predictions` on `test`, with all models on the same resamples.

    If `test` has groups or times, whole groups or blocks of consecutive times are resampled.
    """
    models = [predictions, *baselines]
    units = _assign_units(test, predictions)
    unit_count = units.max() + 1
    if unit_count < 2:
        return ScoreIntervals(None, [None] * len(baselines))
    estimates = [scorer.score_or_nan(test.y, *model[:2], test.weights) for model in models]
    resample = _resample_classifiers if scorer.n_classes else _resample_regressors
    scores, gaps = resample(scorer, test, models, units, np.random.default_rng(seed))
    factor = stdtrit(unit_count - 1, _TAIL) / ndtri(_TAIL) * np.sqrt(unit_count / (unit_count - 1))
    return ScoreIntervals(
        _compute_interval(scores, estimates[0], factor, _find_score_range(scorer, test)),
        [
            _compute_interval(gap, estimate - estimates[0], factor)
            for gap, estimate in zip(gaps, estimates[1:], strict=True)
        ],
    )


def _assign_units(test: Dataset, predictions: Predictions) -> np.ndarray:
    """Return the consecutive code of each row's resampling unit."""
    if test.times is None:
        units = np.arange(len(test)) if test.groups is None else test.groups
        return np.unique(units, return_inverse=True)[1]
    _, periods, sizes = np.unique(
        compute_start_times(test), return_inverse=True, return_counts=True
    )
    errors = predictions.values - test.y
    series = [errors != 0] if test.schema.task == "classification" else [errors, np.abs(errors)]
    memory = max(_estimate_autocorrelation_time(np.bincount(periods, s) / sizes) for s in series)
    block_count = np.clip(
        len(sizes) // (BLOCK_LENGTH_FACTOR * memory), MIN_BLOCK_COUNT, MAX_BLOCK_COUNT
    )
    return periods * min(int(block_count), len(sizes)) // len(sizes)


def _estimate_autocorrelation_time(series: np.ndarray) -> float:
    """Return 1 + 2 x the sum of the autocorrelations before the first that is not positive."""
    spectrum = np.fft.rfft(series - series.mean(), 2 * len(series))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[: len(series)]
    lag_count = np.argmax(covariances <= 0)
    return 2 * covariances[:lag_count].sum() / covariances[0] - 1 if lag_count else 1.0


def _draw_row_counts(units: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield, for each resample, the number of times that it contains each row."""
    unit_count = units.max() + 1
    for _ in range(int(np.clip(RESAMPLED_ROWS // len(units), MIN_RESAMPLES, MAX_RESAMPLES))):
        yield np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)[units]


def _resample_regressors(
    scorer: Scorer,
    test: Dataset,
    models: list[Predictions],
    units: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores (n_variants, n_resamples) and gaps (n_baselines, n_variants, n_resamples).

    Errors have a long tail, so a second variant of the score repeats the unit with the largest.
    """
    unit_errors = np.bincount(units, np.square(models[0].values - test.y)) / np.bincount(units)
    worst_rows = np.flatnonzero(units == unit_errors.argmax())
    samples = []
    for counts in _draw_row_counts(units, rng):
        rows = np.arange(len(counts)).repeat(counts)
        extended = np.concatenate([rows, worst_rows.repeat(rng.poisson())])
        pairs = [(models[0], extended), *((model, rows) for model in models)]
        samples.append([_score_rows(scorer, test.y, test.weights, *pair) for pair in pairs])
    scores = np.transpose(samples)
    return scores[:2], (scores[2:] - scores[1])[:, None]


def _resample_classifiers(
    scorer: Scorer,
    test: Dataset,
    models: list[Predictions],
    units: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores (n_variants, n_resamples) and gaps (n_baselines, n_variants, n_resamples).

    Each class has a pseudo-row, which is predicted wrongly in one variant and correctly in the
    other. No resample lacks a class.
    """
    codes, weights = np.unique(test.y), test.weights
    y = np.concatenate([test.y, codes])
    if weights is not None:
        weights = np.concatenate([weights, [weights[test.y == code].mean() for code in codes]])
    variants = [variant for model in models for variant in _add_pseudo_rows(scorer, model, codes)]
    samples = []
    for counts in _draw_row_counts(units, rng):
        # Two pseudo-rows in all: what was missed in different classes does not point one way.
        pseudo_counts = rng.poisson(min(1, 2 / len(codes)), len(codes))
        for code in codes[np.bincount(test.y, counts)[codes] + pseudo_counts == 0]:
            counts[rng.choice(np.flatnonzero(test.y == code))] = 1
        rows = np.arange(len(y)).repeat(np.concatenate([counts, pseudo_counts]))
        samples.append([_score_rows(scorer, y, weights, variant, rows) for variant in variants])
    scores = np.transpose(samples).reshape(len(models), 2, -1)
    return scores[0], scores[1:] - scores[0, ::-1]


def _add_pseudo_rows(scorer: Scorer, model: Any, codes: np.ndarray) -> Iterator[Predictions]:
    """Yield `model` with a wrong prediction for each of `codes`, then with a correct one.

    Their probabilities are the model's lowest and highest for that class.
    """
    for shift, find_extreme in (1, np.argmin), (0, np.argmax):
        values = np.concatenate([model.values, (codes + shift) % scorer.n_classes])
        probabilities = None
        if scorer.needs_proba:
            extreme_rows = find_extreme(model.probabilities, axis=0)[codes]
            probabilities = np.vstack([model.probabilities, model.probabilities[extreme_rows]])
        yield Predictions(values, probabilities)


def _score_rows(
    scorer: Scorer, y: np.ndarray, weights: np.ndarray | None, model: Predictions, rows: np.ndarray
) -> float:
    arrays = (y, model.values, model.probabilities, weights)
    return scorer.score_or_nan(*(None if array is None else array[rows] for array in arrays))


def _find_score_range(scorer: Scorer, test: Dataset) -> Interval:
    """Return the scores of correct predictions and, for classes, of wrong ones, in order."""

    def score_values(values: np.ndarray, default: float) -> float:
        probabilities = None
        if scorer.needs_proba:
            probabilities = (values[:, None] == np.arange(scorer.n_classes)).astype(np.float64)
        score = scorer.score_or_nan(test.y, values, probabilities, test.weights)
        return default if np.isnan(score) else score

    best, worst = score_values(test.y, scorer.sign * np.inf), -scorer.sign * np.inf
    if scorer.n_classes:
        worst = score_values((test.y + 1) % scorer.n_classes, worst)
    return min(best, worst), max(best, worst)


def _compute_interval(
    scores: np.ndarray, estimate: float, factor: float, limits: Interval = (-np.inf, np.inf)
) -> Interval | None:
    """Return the hull of the variants' percentile intervals, widened by `factor` up to `limits`."""
    scores = scores[:, np.isfinite(scores).all(axis=0)]
    if not scores.size or not np.isfinite(estimate):
        return None
    quantiles = np.quantile(scores, [_TAIL, 1 - _TAIL], axis=1)
    low, high = min(quantiles.min(), estimate), max(quantiles.max(), estimate)
    return _widen(low, estimate, factor, limits[0]), _widen(high, estimate, factor, limits[1])


def _widen(bound: float, estimate: float, factor: float, limit: float) -> float:
    """Move `bound` away from `estimate`; toward a finite `limit` on a log scale, short of it."""
    if np.isfinite(limit) and limit != estimate:
        remaining = (bound - limit) / (estimate - limit)
        if 0 <= remaining <= 1:
            return float(limit + (estimate - limit) * remaining**factor)
    return float(estimate + factor * (bound - estimate))
