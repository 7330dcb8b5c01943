import numpy as np
import pytest
from scipy.stats import binomtest

from knn_lab.aggregation.predictions import Predictions
from knn_lab.evaluation import bootstrap
from knn_lab.evaluation.bootstrap import compute_score_intervals
from tests.evaluation.simulations import (
    build_scorer,
    make_test_split,
    measure_coverage,
    simulate_classes,
    simulate_groups,
    simulate_time_series,
)


def compute_intervals(name, y, *predicted, **arrays):
    test = make_test_split(y, **arrays)
    model, *baselines = map(Predictions, predicted)
    return compute_score_intervals(build_scorer(name, test), test, model, baselines)


@pytest.mark.parametrize(
    ("name", "draw", "max_width"),
    [
        ("balanced_accuracy", simulate_classes(3, 200, 2.4), 0.6),
        ("rmse", simulate_time_series(200, 0.8), 1.5),
        ("rmse", simulate_groups(20, 6), 0.8),
    ],
)
def test_score_interval_simulated_coverage_holds_level(name, draw, max_width, monkeypatch):
    monkeypatch.setattr(bootstrap, "MAX_RESAMPLES", 100)
    coverage, width = measure_coverage(name, draw, 60)
    assert coverage >= 0.9
    assert width < max_width


@pytest.mark.parametrize("error_count", [0, 120])
def test_score_interval_accuracy_is_near_clopper_pearson(error_count):
    y = np.arange(400) % 2
    interval = compute_intervals("accuracy", y, y ^ (np.arange(400) < error_count)).score
    assert interval == pytest.approx(binomtest(400 - error_count, 400).proportion_ci(), abs=0.009)
    assert interval[0] < interval[1] <= 1


def test_score_interval_zero_recall_has_positive_width():
    low, high = compute_intervals("balanced_accuracy", np.arange(60) % 2, np.zeros(60, int)).score
    assert 0.42 < low < 0.48 < 0.52 < high < 0.58


def test_score_interval_many_classes_stays_narrow():
    y = np.arange(500) % 100
    low, high = compute_intervals("accuracy", y, np.where(np.arange(500) < 100, y ^ 1, y)).score
    assert 0.75 < low < 0.8 < high < 0.85


def test_score_interval_one_group_is_none():
    y = np.arange(20.0)
    assert compute_intervals("r2", y, y + 1, y, groups=np.zeros(20, int)) == (None, [None])


def test_score_interval_few_groups_stays_within_score_range():
    y, groups = np.arange(60) % 2, np.arange(60) // 30
    assert compute_intervals("accuracy", y, y ^ groups, groups=groups).score == (0, 1)


def test_score_interval_uses_weights():
    y, is_heavy = np.arange(400) % 2, np.arange(400) < 200
    low, high = compute_intervals("accuracy", y, y ^ ~is_heavy, weights=1 + 8.0 * is_heavy).score
    assert 0.85 < low < 0.9 < high < 0.95


def test_gap_interval_is_paired():
    rng = np.random.default_rng(0)
    y, errors = rng.normal(size=(2, 200))
    score, [gap] = compute_intervals("mae", y, y + errors, y + 1.02 * errors)
    assert 0 < gap[0] < gap[1] < 0.2 * np.ptp(score)


def test_gap_interval_three_positives_includes_zero():
    y = (np.arange(200) < 3).astype(int)
    [gap] = compute_intervals("balanced_accuracy", y, y, np.zeros(200, int)).gaps
    assert gap[0] < -0.4 < 0 <= gap[1]
