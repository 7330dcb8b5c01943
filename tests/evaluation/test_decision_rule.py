import numpy as np
import pytest
from scipy.special import softmax

from knn_lab.evaluation.decision_rule import fit_class_offsets
from knn_lab.evaluation.scorers import make_experiment_scorer


def draw_calibrated(row_count, class_count, seed=0, scale=1.2):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, scale, (row_count, class_count)) - np.linspace(0, 2, class_count)
    probabilities = softmax(logits, axis=1)
    return (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1), probabilities


def build_scorer(spec, y, class_count):
    return make_experiment_scorer(spec, task="classification", classes=range(class_count), y=y)


def compute_cost(y_true, y_pred):
    return np.mean(np.where(y_true == 1, 10, 1) * (y_true != y_pred))


def compute_weighted_cost(y_true, y_pred, sample_weight=None):
    return np.average(np.where(y_true == 1, 10, 1) * (y_true != y_pred), weights=sample_weight)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("cost", [compute_cost, compute_weighted_cost])
def test_fit_class_offsets_cost_on_small_table_is_near_bayes_rule(cost, class_count):
    y_new, new_probabilities = draw_calibrated(20_000, class_count, seed=99)
    costs = np.where(np.arange(class_count) == 1, 10, 1)
    bayes_cost = cost(y_new, (new_probabilities * costs).argmax(axis=1))
    for seed in range(3):
        y, probabilities = draw_calibrated(100, class_count, seed)
        offsets = fit_class_offsets(build_scorer(cost, y, class_count), y, probabilities)
        assert cost(y_new, (np.log(new_probabilities) + offsets).argmax(axis=1)) < 1.03 * bayes_cost


@pytest.mark.parametrize("class_count", [2, 5, 80])
def test_fit_class_offsets_balanced_accuracy_divides_by_priors(class_count):
    y, probabilities = draw_calibrated(4000, class_count)
    offsets = fit_class_offsets(build_scorer("balanced_accuracy", y, class_count), y, probabilities)
    assert np.std(offsets + np.log(probabilities.mean(axis=0))) < 0.15


def test_fit_class_offsets_separable_classes_follow_costs():
    y = np.arange(200) % 2
    probabilities = np.abs(np.eye(2)[y] - 1e-5)
    offsets = fit_class_offsets(build_scorer(compute_weighted_cost, y, 2), y, probabilities)
    assert offsets[1] - offsets[0] == pytest.approx(np.log(10), abs=0.15)


def test_fit_class_offsets_weights_equal_repeated_rows():
    y, probabilities = draw_calibrated(2000, 2)
    scorer, counts = (
        build_scorer("balanced_accuracy", y, 2),
        np.where(probabilities[:, 1] > 0.3, 8, 1),
    )
    weighted = fit_class_offsets(scorer, y, probabilities, counts * 0.01)
    repeated = fit_class_offsets(scorer, y.repeat(counts), probabilities.repeat(counts, axis=0))
    assert weighted == pytest.approx(repeated, abs=0.25)
    assert weighted[1] < fit_class_offsets(scorer, y, probabilities)[1] - 0.5


def test_fit_class_offsets_probability_scorer_returns_zeros():
    y, probabilities = draw_calibrated(100, 3)
    assert not fit_class_offsets(build_scorer("log_loss", y, 3), y, probabilities).any()
