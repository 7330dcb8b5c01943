"""Test splits with a known true score, for the tests and benchmarks/splits.py.

Each function returns `draw(rng, scale)`, which gives a test Dataset and a model's predictions. A
large `scale` multiplies the rows, and so gives the true score.
"""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from knn_lab.aggregation.predictions import Predictions
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.dataset import Dataset
from knn_lab.data.schema import Schema
from knn_lab.evaluation.bootstrap import compute_score_intervals
from knn_lab.evaluation.scorers import make_experiment_scorer


def make_test_split(y, **arrays):
    classes = tuple(map(str, range(y.max() + 1))) if y.dtype.kind == "i" else ()
    schema = Schema((), "y", "classification" if classes else "regression", classes)
    return Dataset("", "", schema, ColumnBlocks(np.empty((len(y), 0))), y, y, **arrays)


def build_scorer(name, test):
    return make_experiment_scorer(name, task=test.schema.task, classes=test.schema.labels)


def simulate_classes(positive_count, row_count, separation):
    def draw(rng, scale=1):
        y = np.repeat([0, 1], [(row_count - positive_count) * scale, positive_count * scale])
        margins = rng.normal(separation * (y - 0.5))
        p = expit(separation * margins + np.log(positive_count / row_count))
        return make_test_split(y), Predictions(1 * (margins > 0), np.column_stack([1 - p, p]))

    return draw


def simulate_time_series(row_count, autocorrelation):
    def draw(rng, scale=1):
        shocks = rng.normal(size=row_count * scale + 300)
        errors = lfilter([1], [1, -autocorrelation], shocks)[300:]
        values = rng.normal(0, 5, len(errors))
        times = np.arange(len(errors), dtype=float)
        return make_test_split(values + errors, times=times), Predictions(values)

    return draw


def simulate_groups(group_count, group_size):
    def draw(rng, scale=1):
        groups = np.arange(group_count * scale).repeat(group_size)
        errors = rng.normal(rng.normal(size=group_count * scale)[groups], 0.5)
        values = rng.normal(0, 2, len(errors))
        return make_test_split(values + errors, groups=groups), Predictions(values)

    return draw


def simulate_heavy_tails(row_count):
    def draw(rng, scale=1):
        values = rng.normal(0, 2, row_count * scale)
        return make_test_split(values + rng.standard_t(5, len(values))), Predictions(values)

    return draw


def measure_coverage(scorer_name, draw, run_count):
    """Return the fraction of intervals that hold the true score, and their median width."""
    population, predictions = draw(np.random.default_rng(run_count), 1000)
    scorer = build_scorer(scorer_name, population)
    true_score = scorer.score(population.y, predictions.values, predictions.probabilities)
    low, high = np.transpose(
        [
            compute_score_intervals(scorer, *draw(np.random.default_rng(seed)), seed=seed).score
            for seed in range(run_count)
        ]
    )
    return np.mean((low <= true_score) & (true_score <= high)), np.median(high - low)
