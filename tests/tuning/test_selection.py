import numpy as np

from knn_lab.tuning.aggregation_grid import AggregationGrid, compute_default_k_values
from knn_lab.tuning.selection import select_best_candidate
from knn_lab.tuning.trial import Trial

GRID = AggregationGrid("n_neighbors", (1, 5, 9), ("uniform",))


def make_trial(number, means, pruned=False, **params):
    scores = np.add.outer(means, [-0.02, 0.02])  # a standard error of 0.02
    return Trial("geometry", number, params, GRID, scores, pruned, seconds=1.0, rows=10)


def test_select_one_se_returns_simplest_candidate_within_standard_error():
    trials = [make_trial(0, [0.7, 0.89, 0.87]), make_trial(1, [0.9, 0.89, 0.89], projection="nca")]
    assert select_best_candidate(trials, "best").params == {
        "n_neighbors": 1,
        "weights": "uniform",
        "projection": "nca",
    }
    assert select_best_candidate(trials, "one_se").params == {
        "n_neighbors": 5,
        "weights": "uniform",
    }


def test_select_pruned_or_unscored_candidates_are_excluded():
    trials = [make_trial(0, [1.0, 1.0, 1.0], pruned=True), make_trial(1, [np.nan, 0.5, 0.4])]
    best = select_best_candidate(trials, "best")
    assert (best.trial.number, best.params["n_neighbors"]) == (1, 5)


def test_select_tie_returns_earliest_trial_and_middle_candidate():
    best = select_best_candidate(
        [make_trial(0, [0.9, 0.9, 0.9]), make_trial(1, [0.9, 0.1, 0.1])], "best"
    )
    assert (best.trial.number, best.params["n_neighbors"]) == (0, 5)


def test_default_k_values_more_rows_raise_maximum():
    assert [compute_default_k_values(n_rows)[-1] for n_rows in (50, 400, 10_000, 10**6)] == [
        16,
        30,
        150,
        200,
    ]
