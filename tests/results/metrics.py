"""The metrics of a plain regression run, for tests that need no search."""

from knn_lab.results.metrics import RunMetrics

BEST_PARAMS = {"n_neighbors": 50, "weights": "distance", "metric": "minkowski", "p": 1}
CONTENT = {
    "task": "regression",
    "scorer": "rmse",
    "greater_is_better": False,
    "best_params": BEST_PARAMS,
    "best_trial": 0,
    "cv_score": 2.9,
    "cv_score_std": 0.1,
    "test_score": 3.1,
    "test_interval": [2.5, 3.75],
    "test_metrics": {"r2": 0.8, "rmse": 3.1},
    "baselines": {},
    "n_train": 400_000,
    "n_test": 100_000,
    "n_trials": 30,
    "n_candidates": 3000,
    "n_folds": 5,
    "search_rows": 400_000,
}


def make_metrics(**changes):
    return RunMetrics.from_json(CONTENT | changes)
