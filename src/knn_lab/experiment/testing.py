"""The only use of the test split: the model's scores, their intervals, and the baselines'."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from knn_lab.aggregation.predictions import Predictions
from knn_lab.data.dataset import Dataset
from knn_lab.evaluation.baselines import predict_baselines
from knn_lab.evaluation.bootstrap import Interval, compute_score_intervals
from knn_lab.evaluation.scorers import Scorer
from knn_lab.experiment.preparation import ExperimentData
from knn_lab.model.batch_prediction import format_sets
from knn_lab.model.conformal import DEFAULT_LEVEL
from knn_lab.model.model import Model, ModelOutput
from knn_lab.results.metrics import (
    BaselineComparison,
    HoldoutMetrics,
    IntervalCoverage,
    NestedScores,
    SetCoverage,
)


@dataclass(frozen=True)
class HoldoutEvaluation:
    """The test metrics, and the content of test_predictions.csv."""

    metrics: HoldoutMetrics
    predictions: pd.DataFrame


def predict_test_baselines(data: ExperimentData) -> dict[str, Predictions]:
    """Fit the baselines to the training rows and predict the test rows."""
    return predict_baselines(data.train, data.test, data.problem.scorer, data.problem.settings)


def evaluate_on_test_split(
    data: ExperimentData,
    model: Model,
    baselines: dict[str, Predictions],
    nested_scores: list[float],
) -> HoldoutEvaluation:
    """Score `model` on the test rows, and compare it with the `baselines`' predictions of them."""
    test, scorer = data.test, data.problem.scorer
    output = model.predict_encoded(test.features, level=DEFAULT_LEVEL)
    predictions = Predictions(output.values, output.probabilities)
    score = scorer.score(test.y, output.values, output.probabilities, test.weights)
    intervals = compute_score_intervals(
        scorer, test, predictions, list(baselines.values()), data.problem.settings.seed
    )
    classes, positive_class = test.schema.classes, test.positive_class
    metrics = HoldoutMetrics(
        n_test=len(test),
        test_score=score,
        test_interval=None if intervals.score is None else list(intervals.score),
        test_metrics={
            extra.name: extra.score_or_nan(
                test.y, output.values, output.probabilities, test.weights
            )
            for extra in data.extra_scorers
        },
        baselines={
            name: _compare_baseline(scorer, test, baseline, score, gap_interval)
            for (name, baseline), gap_interval in zip(
                baselines.items(), intervals.gaps, strict=True
            )
        },
        no_neighbor_count=int(output.has_no_neighbors.sum()),
        nested=_summarize_nested_scores(nested_scores),
        prediction_interval=_measure_interval_coverage(test, output),
        prediction_set=_measure_set_coverage(test, output),
        recall_by_class=_compute_recalls(test, output.values) if classes else None,
        positive_class=None if positive_class is None else classes[positive_class],
    )
    return HoldoutEvaluation(metrics, _build_prediction_table(test, model, output))


def _compare_baseline(
    scorer: Scorer,
    test: Dataset,
    baseline: Predictions,
    model_score: float,
    gap_interval: Interval | None,
) -> BaselineComparison:
    score = scorer.score_or_nan(test.y, baseline.values, baseline.probabilities, test.weights)
    return BaselineComparison(
        test_score=score,
        gap=score - model_score,
        gap_interval=None if gap_interval is None else list(gap_interval),
        wins=scorer.sign * (score - model_score) > 0,
        within_noise=gap_interval is None or gap_interval[0] <= 0 <= gap_interval[1],
    )


def _summarize_nested_scores(scores: list[float]) -> NestedScores | None:
    return NestedScores(scores, float(np.mean(scores)), float(np.std(scores))) if scores else None


def _average_rows(test: Dataset, values: np.ndarray) -> float:
    return float(np.average(values, weights=test.weights))


def _measure_interval_coverage(test: Dataset, output: ModelOutput) -> IntervalCoverage | None:
    if output.interval is None:
        return None
    low, high = output.interval
    coverage = _average_rows(test, (low <= test.y) & (test.y <= high))
    return IntervalCoverage(DEFAULT_LEVEL, coverage, _average_rows(test, high - low))


def _measure_set_coverage(test: Dataset, output: ModelOutput) -> SetCoverage | None:
    if output.sets is None:
        return None
    coverage = _average_rows(test, output.sets[np.arange(len(test)), test.y])
    return SetCoverage(DEFAULT_LEVEL, coverage, _average_rows(test, output.sets.sum(axis=1)))


def _compute_recalls(test: Dataset, values: np.ndarray) -> dict[str, float]:
    weights = np.ones(len(test)) if test.weights is None else test.weights
    correct, totals = (
        np.bincount(test.y, weights * (values == test.y)),
        np.bincount(test.y, weights),
    )
    return {
        test.schema.classes[code]: float(correct[code] / totals[code])
        for code in np.flatnonzero(totals)
    }


def _build_prediction_table(test: Dataset, model: Model, output: ModelOutput) -> pd.DataFrame:
    columns: dict[str, Any] = {
        "row": test.rows,
        "id": test.ids,
        "weight": test.weights,
        "y_true": model.decode(test.y),
        "y_pred": model.decode(output.values),
    }
    if output.interval is not None:
        columns["y_low"], columns["y_high"] = output.interval
    if output.probabilities is not None:
        names = [f"proba_{label}" for label in test.schema.classes]
        columns |= zip(names, output.probabilities.T, strict=True)
    if output.sets is not None:
        columns["y_set"] = format_sets(output.sets, test.schema.classes).to_pylist()
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None})
