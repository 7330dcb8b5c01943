import math
import shlex
from pathlib import Path

import pytest

from knn_lab.config.composition import compose_settings
from knn_lab.reporting import summary
from knn_lab.reporting.cautions import list_cautions
from knn_lab.results.formatting import (
    format_number,
    format_predict_command,
    remove_control_characters,
)
from tests.results.metrics import BEST_PARAMS, make_metrics


def make_baseline(gap, *, within_noise):
    return {
        "test_score": 3.1 + gap,
        "gap": gap,
        "gap_interval": None,
        "wins": gap < 0,
        "within_noise": within_noise,
    }


def make_interval(coverage):
    return {"level": 0.9, "coverage": coverage, "mean_width": 9.5}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.5, "0.5000"),
        (0.99996, "1.000"),
        (-12.346, "-12.35"),
        (999.96, "1,000"),
        (123456.7, "123,457"),
        (2e-7, "2.000e-07"),
        (math.nan, "undefined"),
        (None, "undefined"),
    ],
)
def test_format_number_keeps_four_digits(value, expected):
    assert format_number(value) == expected


def test_remove_control_characters_keeps_other_text():
    assert remove_control_characters("a\x1b[2J\n流失 <b>") == "a [2J 流失 <b>"


def test_headline_has_direction_and_interval():
    expected = "Test RMSE 3.100 (lower is better), 95% interval 2.500 to 3.750."
    assert summary.format_headline(make_metrics()) == expected


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"n_neighbors": 1, "metric": "minkowski", "p": 1.0}, "nearest neighbor by Manhattan"),
        ({"n_neighbors": 7, "metric": "minkowski", "p": "inf"}, "7 nearest neighbors by Chebyshev"),
        ({"n_neighbors": 48, "aggregation": "local_linear"}, "local linear fit"),
        ({"radius": 0.25, "metric": "minkowski", "p": 3}, "radius of 0.25 by Minkowski (p=3)"),
        ({"shrink_threshold": 0, "metric": "euclidean"}, "centroid by Euclidean"),
    ],
)
def test_describe_model_single_candidate(params, expected):
    assert expected in summary.describe_model(make_metrics(best_params=params))


def test_ensemble_lists_members_and_gain():
    members = [
        {"trial": 3, "weight": 0.75, "params": {"n_neighbors": 5, "projection": "neural"}},
        {"trial": 0, "weight": 0.25, "params": {"n_neighbors": 9, "projection": "none"}},
    ]
    metrics = make_metrics(ensemble={"members": members, "cv_score": 2.7, "gain": 0.2})
    assert "ensemble of 2" in summary.describe_model(metrics)
    expected = [("75%", "n_neighbors=5 projection=neural"), ("25%", "n_neighbors=9")]
    assert summary.list_members(metrics) == expected
    cv_row = summary.list_scores(metrics)[1]
    assert cv_row.value == "2.700"
    assert "0.200 better than the best single model" in cv_row.comment


def test_list_scores_comments_on_each_estimate():
    nested = {"scores": [3, 3.2, 3.4], "mean": 3.2, "std": 0.2}
    metrics = make_metrics(nested=nested, prediction_interval=make_interval(0.873))
    test, cv, nested, coverage = summary.list_scores(metrics)
    assert (test.value, cv.value, nested.value) == ("3.100", "2.900", "3.200")
    assert "optimistic" in cv.comment
    assert "whole tuning procedure" in nested.comment
    assert coverage.value == "87.3%"
    assert "90% prediction interval" in coverage.comment


def test_describe_baselines_names_losses_first():
    metrics = make_metrics(
        baselines={
            "constant": make_baseline(5, within_noise=False),
            "knn": make_baseline(0.1, within_noise=True),
            "linear": make_baseline(-0.1, within_noise=True),
            "gradient_boosting": make_baseline(-1, within_noise=False),
        }
    )
    assert summary.describe_baselines(metrics) == (
        "This model is beaten by gradient boosting, by more than noise. "
        "It scores worse than a linear model, but within noise. "
        "It beats a constant guess by more than noise. It cannot be told apart from untuned kNN."
    )
    assert [row.comment for row in summary.list_baselines(metrics.holdout)] == [
        "worse by 5.000, beyond noise",
        "worse by 0.100, within noise",
        "better by 0.100, within noise",
        "better by 1.000, beyond noise",
    ]


def test_baseline_with_undefined_score_is_not_compared():
    undefined = make_baseline(0, within_noise=True) | {"test_score": None, "gap": None}
    metrics = make_metrics(baselines={"linear": undefined})
    assert summary.describe_baselines(metrics) == ""
    assert summary.list_baselines(metrics.holdout)[0].comment == "cannot be compared"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"prediction_interval": make_interval(0.87)},
        {"prediction_interval": make_interval(0.75), "n_test": 20},  # within sampling noise
        {"prediction_set": {"level": 0.9, "coverage": 0.99, "mean_size": 1}},
    ],
)
def test_list_cautions_ordinary_result_is_empty(changes):
    assert list_cautions(make_metrics(**changes)) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"refit": "all"}, "test score belongs to the tested model"),
        ({"search_rows": 20_000}, "sample of 20,000 of the 400,000 training rows"),
        ({"stopped_early": True}, "study.timeout ended the search after 30 trials"),
        ({"no_voter_rows": 3}, "3 test rows had no neighbor, and got the training mean"),
        ({"recall_by_class": {"a": 0.9, "b": 0.0}}, "No test row of class 'b'"),
        ({"prediction_interval": make_interval(0.7)}, "intervals cover 70%"),
        ({"prediction_interval": make_interval(0.99)}, "wider than necessary"),
        ({"prediction_set": {"level": 0.9, "coverage": 0.6, "mean_size": 1}}, "sets cover 60%"),
    ],
)
def test_list_cautions_names_finding(changes, expected):
    [caution] = list_cautions(make_metrics(**changes))
    assert expected in caution


@pytest.mark.parametrize(("name", "side"), [("n_neighbors", "high"), ("p", "high"), ("p", "low")])
def test_edge_caution_suggests_override_beyond_edge(name, side):
    [caution] = list_cautions(make_metrics(at_edge={name: side}))
    override = shlex.split(caution.partition("Try ")[2].removesuffix("."))
    values = compose_settings(["experiment=boston", *override]).search_space.get_choices()[name]
    best = BEST_PARAMS[name]
    assert best in values
    assert max(values) > best if side == "high" else min(values) < best


def test_predict_command_quotes_path():
    directory = Path("my results; $(x) '客户'")
    assert shlex.split(format_predict_command(directory))[4] == str(directory)
