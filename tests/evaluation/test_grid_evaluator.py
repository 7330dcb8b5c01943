import tracemalloc

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.evaluation import grid_evaluator
from knn_lab.evaluation.grid_evaluator import GridEvaluator
from knn_lab.evaluation.scorers import make_experiment_scorer
from tests import reference

X, LABELS, TARGETS, _ = reference.make_tied_data(0, n_rows=700, n_features=5)
CANDIDATES = [
    AggregationParams(k, weights=weights, aggregation=aggregation)
    for aggregation in ("mean", "local_linear")
    for k in (1, 4, 15)
    for weights in ("distance", "uniform", "cos")
]
each_task = pytest.mark.parametrize("task", ["classification", "regression"])


def compute_max_error(y_true, y_pred):
    return np.abs(y_true - y_pred).max()


def make_problem(task, **index_params):
    if task == "regression":
        specs, y, n_classes = ["r2", "rmse", "mae", compute_max_error], TARGETS, None
    else:
        specs, y, n_classes = ["accuracy", "f1_macro", "log_loss", "roc_auc_ovr"], LABELS, 3
    scorers = [make_experiment_scorer(spec, task=task, classes=["a", "b", "c"]) for spec in specs]
    predictor = NeighborPredictor.fit(X[:200], y[:200], n_classes, **index_params)
    return GridEvaluator(CANDIDATES, scorers), predictor, y


def evaluate_queries(evaluator, *arguments, **options):
    return evaluator.compute_scores([evaluator.accumulate(*arguments, **options)])


@each_task
def test_grid_scores_equal_scores_of_single_predictions(task):
    evaluator, predictor, y = make_problem(task)
    scores = evaluate_queries(evaluator, predictor, X[200:], y[200:])
    for column, params in enumerate(CANDIDATES):
        values, probabilities, *_ = predictor.predict(X[200:], params)
        expected = [scorer.score(y[200:], values, probabilities) for scorer in evaluator.scorers]
        assert_allclose(scores[:, column], expected, rtol=1e-12)


@each_task
def test_grid_scores_are_identical_for_any_algorithm_and_thread_count(task):
    results = []
    for algorithm, n_jobs in ("brute", 1), ("kd_tree", 2), ("ball_tree", 5):
        evaluator, predictor, y = make_problem(
            task, algorithm=algorithm, n_jobs=n_jobs, leaf_size=n_jobs
        )
        results.append(evaluate_queries(evaluator, predictor, X[200:], y[200:]))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


@each_task
@pytest.mark.parametrize("max_elements", [500, 2**23])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_grid_scores_of_blocks_equal_scores_of_all_queries(
    task, max_elements, leave_one_out, monkeypatch
):
    evaluator, predictor, y = make_problem(task)
    queries, y = (None, y[:200]) if leave_one_out else (X[200:400], y[200:400])
    expected = evaluate_queries(evaluator, predictor, queries, y)
    monkeypatch.setattr(grid_evaluator, "MAX_ELEMENTS", max_elements)
    states = [
        evaluator.accumulate(predictor, rows if leave_one_out else queries[rows], y[rows])
        for rows in (slice(0, 10), slice(10, 200))
    ]
    evaluator, states = cloudpickle.loads(cloudpickle.dumps((evaluator, states)))
    assert_allclose(evaluator.compute_scores(states), expected, rtol=1e-12)


def test_grid_evaluator_many_classes_has_bounded_memory(monkeypatch):
    monkeypatch.setattr(grid_evaluator, "MAX_ELEMENTS", 2**15)
    n_classes, candidates = 100, [AggregationParams(k) for k in range(1, 21)]
    y = np.arange(700) % n_classes
    scorers = [
        make_experiment_scorer(name, task="classification", classes=range(n_classes))
        for name in ("log_loss", "roc_auc_ovr")
    ]
    predictor = NeighborPredictor.fit(X, y, n_classes, n_jobs=1)

    def measure_peak_bytes(candidates):
        evaluator = GridEvaluator(candidates, scorers)
        evaluate_queries(evaluator, predictor, X[:5], y[:5])
        tracemalloc.start()
        evaluate_queries(evaluator, predictor, X, y)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    probability_bytes = 8 * len(X) * len(candidates) * n_classes
    assert (
        measure_peak_bytes(candidates) - measure_peak_bytes(candidates[-1:]) < probability_bytes / 4
    )


def test_accumulate_applies_inverse_transform_before_scoring():
    evaluator, predictor, y = make_problem("regression")
    scores = evaluate_queries(evaluator, predictor, X[200:], np.exp(y[200:]), np.exp)
    predicted = np.exp(predictor.predict(X[200:], CANDIDATES[3]).values)
    assert scores[2, 3] == pytest.approx(np.abs(predicted - np.exp(y[200:])).mean())


def test_compute_scores_failing_scorer_gives_nan_for_its_candidates_only():
    def fail_if_constant(y_true, y_pred):
        return 1 / float(np.ptp(y_pred) > 1e-9)

    scorer = make_experiment_scorer(fail_if_constant, task="regression", greater_is_better=True)
    evaluator = GridEvaluator([AggregationParams(radius=r) for r in (0.0, 0.3)], [scorer])
    state = evaluator.accumulate(NeighborPredictor.fit(X, TARGETS), X[:9] + 0.01, TARGETS[:9])
    errors = []
    assert_array_equal(evaluator.compute_scores([state], errors), [[np.nan, 1]])
    assert state.no_neighbor_counts.tolist() == [9, 0]
    assert "fail_if_constant failed with ZeroDivisionError" in str(scorer.make_error(errors[0]))
