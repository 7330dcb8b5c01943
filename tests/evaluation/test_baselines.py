from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import make_scorer, mean_pinball_loss

from knn_lab.config.composition import compose_settings
from knn_lab.evaluation.baselines import predict_best_constant
from knn_lab.experiment.preparation import prepare_experiment
from knn_lab.experiment.testing import predict_test_baselines
from tests.evaluation.simulations import build_scorer, make_test_split

INPUTS = Path(__file__).parents[1] / "inputs"
LEARNED = ["knn", "linear", "gradient_boosting"]


def score_baselines(frame, *overrides, scorer=None):
    data = prepare_experiment(compose_settings(["dataset.target=y", *overrides]), frame, scorer)
    return {
        name: data.problem.scorer.score(data.test.y, *predictions[:2], data.test.weights)
        for name, predictions in predict_test_baselines(data).items()
    }


def compute_cost(y_true, y_pred):
    return np.mean(np.where(y_true == 1, 10, 1) * (y_true != y_pred))


@pytest.mark.parametrize(
    ("spec", "find_expected"),
    [
        ("rmse", np.mean),
        ("mae", np.median),
        ("max_error", lambda y: (y.min() + y.max()) / 2),
        (
            make_scorer(mean_pinball_loss, alpha=0.83, greater_is_better=False),
            lambda y: np.quantile(y, 0.83),
        ),
    ],
)
def test_best_constant_regression_minimizes_loss(spec, find_expected):
    train = make_test_split(np.random.default_rng(0).exponential(size=2001))
    [constant] = predict_best_constant(build_scorer(spec, train), train, 1).values
    assert constant == pytest.approx(find_expected(train.y), rel=0.03)


@pytest.mark.parametrize(
    ("spec", "positive_weight", "expected"),
    [
        ("accuracy", None, 0),
        ("accuracy", 9.0, 1),
        ("f1", None, 1),
        (make_scorer(compute_cost, greater_is_better=False), None, 1),
    ],
)
def test_best_constant_classification_follows_scorer(spec, positive_weight, expected):
    y = (np.arange(100) < 20).astype(int)
    train = make_test_split(y, weights=positive_weight and np.where(y, positive_weight, 1))
    assert predict_best_constant(build_scorer(spec, train), train, 1).values == [expected]


def test_baselines_cost_scorer_tunes_thresholds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2500)
    frame = pd.DataFrame({"x": x, "y": 1 * (rng.logistic(2.5 * x - 3) > 0)})
    scores = score_baselines(frame, "split.test_size=0.5", scorer=compute_cost)
    untuned_cost = compute_cost(frame.y, x > 1.2)  # of the true model at a threshold of 0.5
    assert max(scores[name] for name in LEARNED) < 0.8 * min(untuned_cost, scores["constant"])


@pytest.mark.parametrize(
    ("name", "overrides"), [("weekly_pattern", ["split.time=date"]), ("reviews", [])]
)
def test_baselines_use_date_and_text_encodings(name, overrides):
    scores = score_baselines(pd.read_csv(INPUTS / f"{name}.csv"), *overrides)
    assert max(scores[name] for name in LEARNED) > 0.85


def test_baselines_use_row_weights():
    x, is_heavy = np.random.default_rng(0).normal(size=600), np.arange(600) % 3 == 0
    frame = pd.DataFrame({"x": x, "y": np.where(is_heavy, x, -x), "w": np.where(is_heavy, 1e3, 1)})
    scores = score_baselines(frame, "dataset.weight=w")
    assert min(scores[name] for name in LEARNED) > 0.4


def test_baselines_wide_table_boosting_keeps_informative_column():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 700))).add_prefix("x")
    frame = pd.concat([frame, np.sin(frame.x99).rename("y")], axis=1)
    assert score_baselines(frame)["gradient_boosting"] > 0.7
