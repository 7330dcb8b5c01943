"""Converts scikit-learn's scorers to `Scorer`, with the same results and the same failures."""

import inspect
import warnings
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, make_scorer, r2_score

from knn_lab.aggregation.predictions import Predictions
from knn_lab.evaluation.scorers import PerCandidateMetric, Scorer
from knn_lab.evaluation.vectorized_metrics import (
    MeanLoss,
    StreamingMetric,
    Targets,
    VectorizedMetric,
    find_vectorized_metric,
)
from knn_lab.utils.sklearn_compat import ScorerParts, select_rows, unpack_scorer

PLAIN_SCORER_TYPE = type(make_scorer(accuracy_score))


def get_scorer_parts(scorer: Any, is_classification: bool) -> ScorerParts | None:
    """Return the parts of `scorer`, or None if it needs more than the predictions.

    `scorer` None stands for the estimator's `score` method.
    """
    if scorer is None:
        return ScorerParts(accuracy_score if is_classification else r2_score, {}, True, False)
    parts = unpack_scorer(scorer) if type(scorer) is PLAIN_SCORER_TYPE else None
    return None if parts and parts.needs_proba and not is_classification else parts


def is_sklearn_metric(parts: ScorerParts) -> bool:
    return str(getattr(parts.function, "__module__", "")).startswith("sklearn.metrics.")


class ScorerAdapter:
    """A scorer with the user's `y` and `sample_weight` of all rows.

    In its methods, `labels` are the labels that the model can predict, or None in a regression, and
    `train_classes` are the indices of the classes in the training rows.
    """

    def __init__(self, parts: ScorerParts, y: Any, sample_weight: Any, error_score: float) -> None:
        self.function, self.options, greater_is_better, self.needs_proba = parts
        self.sign = 1 if greater_is_better else -1
        self.is_sklearn_metric = is_sklearn_metric(parts)
        self._y, self._error_score = y, error_score
        self._metrics: dict[Any, VectorizedMetric | None] = {}
        parameters = inspect.signature(self.function).parameters
        default_pos_label = parameters["pos_label"].default if "pos_label" in parameters else None
        self._pos_label = self.options.get("pos_label", default_pos_label)
        self.sample_weight = sample_weight if "sample_weight" in parameters else None
        if sample_weight is not None and self.sample_weight is None:
            warnings.warn(
                f"The scoring {self.function!r} does not support sample_weight, so the scores are "
                "unweighted.",
                stacklevel=2,
            )

    def get_vectorized_metric(self, labels: Any, n_classes: int) -> VectorizedMetric | None:
        """Return the vectorized equivalent of the function, if it has one and accepts `labels`."""
        key = None if labels is None else tuple(labels.tolist())
        if key not in self._metrics:
            try:
                self._metrics[key] = self._find_vectorized_metric(labels, n_classes)
            except IndexError, TypeError, ValueError:  # the calls per candidate then report it
                self._metrics[key] = None
        return self._metrics[key]

    def make_scorer(
        self, rows: np.ndarray, metric: Any, labels: Any, train_classes: np.ndarray
    ) -> Scorer:
        """Return the scorer of `rows`. If `metric` is None, it calls the function per candidate."""
        columns: Any = train_classes
        if labels is not None and len(train_classes) <= 2 and self.needs_proba:
            columns = self._get_positive_class(labels, train_classes)
        if metric is None:
            y_true, options = select_rows(self._y, rows), dict(self.options)
            if self.sample_weight is not None:
                options["sample_weight"] = select_rows(self.sample_weight, rows)

            def call_function(_: np.ndarray, predicted: np.ndarray, **__: Any) -> Any:
                return self.function(y_true, predicted, **options)

            error_score = self.sign * self._error_score
            metric = PerCandidateMetric(
                call_function, labels, self.needs_proba, columns, error_score
            )
        return Scorer("", self.sign > 0, self.needs_proba, metric)

    def score_each_row(
        self,
        targets: Targets,
        predictions: Predictions,
        rows: np.ndarray,
        metric: VectorizedMetric | None,
        labels: Any,
        train_classes: np.ndarray,
        errors: list[Exception],
    ) -> np.ndarray:
        """Score each of `rows` as a leave-one-out split. Returns shape (n_rows, n_candidates)."""
        metric = None if self.needs_proba else metric
        y, (values, probabilities, *_) = targets.y, predictions
        if isinstance(metric, StreamingMetric) and isinstance(metric.update, MeanLoss):
            return metric.compute(metric.update.loss(targets, predictions), y[:1], None)
        if metric and self.function is accuracy_score and self.sign > 0:
            return values == y[:, None].astype(np.float64)

        scores = np.empty(values.shape)
        for i in range(len(y)):
            row = Predictions(values[[i]], None if probabilities is None else probabilities[[i]])
            scorer = self.make_scorer(rows[[i]], metric, labels, train_classes)
            scores[i] = scorer.score_grid(targets._replace(y=y[[i]]), row, errors)
        return scores

    def _find_vectorized_metric(self, labels: Any, n_classes: int) -> VectorizedMetric | None:
        has_zero_weights = self.sample_weight is not None and not np.min(self.sample_weight) > 0
        if not self.is_sklearn_metric or has_zero_weights:
            return None
        is_binary = labels is not None and len(labels) == 2
        positive = self._get_positive_class(labels, np.arange(2)) if is_binary else None
        metric = find_vectorized_metric(self.function.__name__, self.options, positive)
        if metric and labels is not None and self.function is not accuracy_score:
            # This raises if the function rejects its input, as `f1_score` does string labels.
            indices = np.tile(np.arange(len(labels)), 2)
            predicted = labels[indices]
            if self.needs_proba:
                predicted = np.eye(n_classes)[indices][:, positive if is_binary else slice(None)]
            weights = {} if self.sample_weight is None else {"sample_weight": np.ones(len(indices))}
            self.function(labels[indices], predicted, **self.options | weights)
        return metric

    def _get_positive_class(self, labels: np.ndarray, train_classes: np.ndarray) -> int:
        """Return the class whose probability a binary metric gets. Raises where it would."""
        if len(train_classes) < 2:
            raise ValueError("A score of probabilities needs two classes in the training rows.")
        if self._pos_label is None:
            return int(train_classes[-1])
        return int(train_classes[labels[train_classes].tolist().index(self._pos_label)])
