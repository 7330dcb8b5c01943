"""The built-in metrics, computed for all candidates at once. They equal scikit-learn's.

Each takes `Targets` and `Predictions` with a candidate axis: `values` is float64 of shape
(n_queries, n_candidates), and `probabilities` has shape (n_queries, n_candidates, n_classes).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_lab.aggregation.predictions import Predictions
from knn_lab.evaluation import ranking
from knn_lab.exceptions import UserError
from knn_lab.utils.jit import jit_kernel

EPSILON = np.finfo(np.float64).eps


class Targets(NamedTuple):
    """The true values of some queries.

    Attributes
    ----------
    y : ndarray of shape (n_queries,)
        int64 class codes or float64 targets.
    weights : ndarray of shape (n_queries,) or None
        Positive row weights.
    n_classes : int
        0 for regression.
    """

    y: np.ndarray
    weights: np.ndarray | None
    n_classes: int


type MetricFunction = Callable[[Targets, Predictions], np.ndarray]


class StreamingMetric(NamedTuple):
    """A metric that follows from sums over the queries, so that no prediction is stored.

    Attributes
    ----------
    update : callable
        Maps (targets, predictions) of a block of queries to its sums.
    compute : callable
        Maps (sums, y, weights) of all queries to scores of shape (n_candidates,).
    """

    update: MetricFunction
    compute: Callable[[np.ndarray, np.ndarray, Any], np.ndarray]

    def __call__(self, targets: Targets, predictions: Predictions) -> np.ndarray:
        return self.compute(self.update(targets, predictions), targets.y, targets.weights)


@dataclass(frozen=True)
class MeanLoss:
    """The `update` of a per-query `loss` of shape (n_queries, n_candidates)."""

    loss: MetricFunction

    def __call__(self, targets: Targets, predictions: Predictions) -> np.ndarray:
        return _sum_rows(self.loss(targets, predictions), targets.weights)


type VectorizedMetric = StreamingMetric | MetricFunction


def find_vectorized_metric(
    function: str, options: dict[str, Any], positive: int | None
) -> VectorizedMetric | None:
    """Return the vectorized form of `sklearn.metrics.<function>(**options)`, or None.

    `positive` is the code of the positive class of a binary target; None with more classes.
    """
    options = {key: value for key, value in options.items() if key != "pos_label"}
    if function in _PER_CLASS_METRICS:
        average = options.pop("average", "binary")
        is_supported = average in ("macro", "micro", "weighted") or (
            average == "binary" and positive is not None
        )
        if not is_supported or options.pop("zero_division", 0) not in (0, "warn") or options:
            return None
        return StreamingMetric(
            count_labels,
            partial(_average_per_class, _PER_CLASS_METRICS[function], average, positive),
        )
    if function == "roc_auc_score" and options.keys() <= {"multi_class", "average"}:
        average = options.get("average", "macro")
        if positive is not None:
            return partial(_compute_binary_ranking, ranking.ROC_AUC, positive)
        if options.get("multi_class") in ("ovr", "ovo") and average in ("macro", "weighted"):
            return partial(_compute_multiclass_auc, options["multi_class"], average)
    if options:
        return None
    if function == "average_precision_score" and positive is not None:
        return partial(_compute_binary_ranking, ranking.AVERAGE_PRECISION, positive)
    return _METRICS_WITHOUT_OPTIONS.get(function)


def make_quadratic_kappa(class_ranks: np.ndarray) -> StreamingMetric:
    """Return Cohen's kappa with quadratic weights, for classes at the ordinal `class_ranks`."""
    return StreamingMetric(
        partial(_sum_rank_moments, class_ranks), partial(_compute_quadratic_kappa, class_ranks)
    )


def count_labels(targets: Targets, predictions: Predictions) -> np.ndarray:
    """Return weighted true positives, predicted and true counts: (3, n_candidates, n_classes)."""
    counts = np.zeros((3, predictions.values.shape[1], targets.n_classes))
    weights = np.ones(len(targets.y)) if targets.weights is None else targets.weights
    _count_predictions(targets.y, weights, predictions.values, counts)
    counts[2] = np.bincount(targets.y, weights, targets.n_classes)
    return counts


@jit_kernel
def _count_predictions(
    y: np.ndarray, weights: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    for query in range(values.shape[0]):
        for candidate in range(values.shape[1]):
            label = int(values[query, candidate])
            out[0, candidate, label] += weights[query] * (label == y[query])
            out[1, candidate, label] += weights[query]


def _sum_rows(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return (values if weights is None else values * weights[:, None]).sum(axis=0)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0)


_PER_CLASS_METRICS: dict[str, Callable[..., np.ndarray]] = {
    "precision_score": lambda tp, predicted, true: _divide_or_zero(tp, predicted),
    "recall_score": lambda tp, predicted, true: _divide_or_zero(tp, true),
    "f1_score": lambda tp, predicted, true: _divide_or_zero(2 * tp, predicted + true),
    "jaccard_score": lambda tp, predicted, true: _divide_or_zero(tp, predicted + true - tp),
}


def _average_per_class(
    score: Callable[..., np.ndarray], average: str, positive: Any, counts: np.ndarray, *_: Any
) -> np.ndarray:
    if average == "binary":
        return score(*counts[:, :, positive])
    if average == "micro":
        return score(*counts.sum(axis=2))
    _true_positives, predicted, true = counts
    weights = true if average == "weighted" else predicted + true > 0
    return (score(*counts) * weights).sum(axis=1) / weights.sum(axis=1)


def _compute_accuracy(counts: np.ndarray, *_: Any) -> np.ndarray:
    return counts[0].sum(axis=1) / counts[2].sum(axis=1)


def _compute_balanced_accuracy(counts: np.ndarray, *_: Any) -> np.ndarray:
    return _divide_or_zero(counts[0], counts[2]).sum(axis=1) / np.count_nonzero(counts[2, 0])


def _compute_label_covariance(a: np.ndarray, b: np.ndarray, agreeing: np.ndarray) -> np.ndarray:
    return agreeing.sum(axis=1) * a.sum(axis=1) - (a * b).sum(axis=1)


def _compute_matthews(counts: np.ndarray, *_: Any) -> np.ndarray:
    true_positives, predicted, true = counts
    covariance = _compute_label_covariance(true, predicted, true_positives)
    variances = [_compute_label_covariance(side, side, side) for side in (predicted, true)]
    return _divide_or_zero(covariance, np.sqrt(variances[0] * variances[1]))


def _compute_kappa(counts: np.ndarray, *_: Any) -> np.ndarray:
    true_positives, predicted, true = counts
    return _divide_or_zero(
        _compute_label_covariance(true, predicted, true_positives),
        _compute_label_covariance(true, predicted, true),
    )


def _sum_rank_moments(ranks: np.ndarray, targets: Targets, predictions: Predictions) -> np.ndarray:
    predicted = ranks[predictions.values.astype(np.intp)]
    terms = (predicted, predicted**2, (predicted - ranks[targets.y, None]) ** 2)
    return np.array([_sum_rows(term, targets.weights) for term in terms])


def _compute_quadratic_kappa(
    ranks: np.ndarray, sums: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    mean, mean_square, observed = _compute_mean(sums, y, weights)
    true_mean, true_mean_square = np.average([ranks[y], ranks[y] ** 2], axis=1, weights=weights)
    expected = mean_square - 2 * mean * true_mean + true_mean_square
    return _divide_or_zero(expected - observed, expected)


def _compute_binary_ranking(
    metric_index: int, positive: int, targets: Targets, predictions: Any
) -> np.ndarray:
    is_positive = targets.y == positive
    return ranking.compute_ranking_metrics(
        predictions.probabilities[:, :, positive], is_positive, ~is_positive, targets.weights
    )[metric_index]


def _compute_multiclass_auc(
    method: str, average: str, targets: Targets, predictions: Any
) -> np.ndarray:
    return ranking.compute_multiclass_auc(
        targets.y, predictions.probabilities, targets.weights, method, average
    )


def _compute_squared_error(targets: Targets, predictions: Predictions) -> np.ndarray:
    errors = predictions.values - targets.y[:, None]
    return np.square(errors, out=errors)


def _compute_absolute_error(targets: Targets, predictions: Predictions) -> np.ndarray:
    errors = predictions.values - targets.y[:, None]
    return np.abs(errors, out=errors)


def _compute_relative_error(targets: Targets, predictions: Predictions) -> np.ndarray:
    scale = np.maximum(np.abs(targets.y), EPSILON)
    return _compute_absolute_error(targets, predictions) / scale[:, None]


def _compute_squared_log_error(targets: Targets, predictions: Predictions) -> np.ndarray:
    if (minimum := min(targets.y.min(), predictions.values.min())) <= -1:
        raise UserError(f"A logarithmic error needs targets above -1, and there is {minimum:g}.")
    return np.square(np.log1p(predictions.values) - np.log1p(targets.y)[:, None])


def _compute_median_error(targets: Targets, predictions: Predictions) -> np.ndarray:
    errors = _compute_absolute_error(targets, predictions)
    if targets.weights is None:
        return np.median(errors, axis=0)
    lower, negated_upper = (
        np.quantile(signed, 0.5, axis=0, weights=targets.weights, method="inverted_cdf")
        for signed in (errors, -errors)
    )
    return (lower - negated_upper) / 2


def _compute_max_error(targets: Targets, predictions: Predictions) -> np.ndarray:
    return _compute_absolute_error(targets, predictions).max(axis=0)


def _get_true_class_probability(targets: Targets, predictions: Any) -> np.ndarray:
    return predictions.probabilities[np.arange(len(targets.y)), :, targets.y]


def _compute_log_loss(targets: Targets, predictions: Predictions) -> np.ndarray:
    return -np.log(np.clip(_get_true_class_probability(targets, predictions), EPSILON, 1 - EPSILON))


def _compute_brier(targets: Targets, predictions: Any) -> np.ndarray:
    squares = np.einsum("qvc,qvc->qv", predictions.probabilities, predictions.probabilities)
    loss = squares - 2 * _get_true_class_probability(targets, predictions) + 1
    return loss / 2 if targets.n_classes == 2 else loss


def _compute_mean(sums: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return sums / (len(y) if weights is None else weights.sum())


def _compute_root_mean(sums: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.sqrt(_compute_mean(sums, y, weights))


def compute_r2(squared_errors: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return R^2 from weighted sums of squared errors. It is NaN for a single row."""
    if len(y) < 2:
        return np.full_like(squared_errors, np.nan)
    return _compute_explained_fraction(squared_errors, y, weights)


def _compute_explained_fraction(
    squared_errors: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """As in scikit-learn, a constant `y` scores 1 without an error and 0 with one."""
    deviations = np.square(y - np.average(y, weights=weights))
    total = (deviations if weights is None else weights * deviations).sum()
    return 1 - (squared_errors / total if total else np.sign(squared_errors))


def _compute_explained_variance(targets: Targets, predictions: Predictions) -> np.ndarray:
    y, weights = targets.y, targets.weights
    errors = predictions.values - y[:, None]
    errors -= np.average(errors, axis=0, weights=weights)
    return _compute_explained_fraction(_sum_rows(errors**2, weights), y, weights)


_SQUARED_ERROR, _SQUARED_LOG_ERROR = map(
    MeanLoss, (_compute_squared_error, _compute_squared_log_error)
)
_METRICS_WITHOUT_OPTIONS: dict[str, VectorizedMetric] = {
    "accuracy_score": StreamingMetric(count_labels, _compute_accuracy),
    "balanced_accuracy_score": StreamingMetric(count_labels, _compute_balanced_accuracy),
    "matthews_corrcoef": StreamingMetric(count_labels, _compute_matthews),
    "r2_score": StreamingMetric(_SQUARED_ERROR, compute_r2),
    "mean_squared_error": StreamingMetric(_SQUARED_ERROR, _compute_mean),
    "root_mean_squared_error": StreamingMetric(_SQUARED_ERROR, _compute_root_mean),
    "mean_absolute_error": StreamingMetric(MeanLoss(_compute_absolute_error), _compute_mean),
    "mean_absolute_percentage_error": StreamingMetric(
        MeanLoss(_compute_relative_error), _compute_mean
    ),
    "mean_squared_log_error": StreamingMetric(_SQUARED_LOG_ERROR, _compute_mean),
    "root_mean_squared_log_error": StreamingMetric(_SQUARED_LOG_ERROR, _compute_root_mean),
    "median_absolute_error": _compute_median_error,
    "max_error": _compute_max_error,
    "explained_variance_score": _compute_explained_variance,
    "log_loss": StreamingMetric(MeanLoss(_compute_log_loss), _compute_mean),
    "brier_score_loss": StreamingMetric(MeanLoss(_compute_brier), _compute_mean),
}
# An undefined kappa is 0 here and NaN in scikit-learn, so `find_vectorized_metric` omits it.
COHEN_KAPPA = StreamingMetric(count_labels, _compute_kappa)
