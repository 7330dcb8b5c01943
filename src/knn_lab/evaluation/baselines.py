"""The models that the tuned one is compared with.

They receive its training rows, columns, encodings and row weights. A classifier among them is also
calibrated out of fold and gets a decision rule for the scorer. No hyperparameter is tuned.
"""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import LogisticRegression, Ridge

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.predictions import Predictions
from knn_lab.config.schema import Settings
from knn_lab.data.dataset import Dataset
from knn_lab.evaluation.decision_rule import fit_class_offsets
from knn_lab.evaluation.scorers import Scorer
from knn_lab.evaluation.splits import Split, make_folds
from knn_lab.metric_learning.learner import TransformLearner
from knn_lab.metric_learning.params import TransformParams
from knn_lab.metric_learning.relevance import compute_mutual_information
from knn_lab.model.calibration import ProbabilityCalibrator
from knn_lab.model.member import Member
from knn_lab.preprocessing.supervision import Supervision
from knn_lab.utils.threads import map_in_threads

DEFAULT_NEIGHBOR_COUNT = 5
MAX_BOOSTED_TREES = 2000  # each round grows one tree per class
MAX_FULL_BIN_WIDTH = 500  # features x classes, above which boosting would outlast the search
MAX_BOOSTED_COLUMNS, MAX_SCREENED_VALUES = 512, 10_000_000
CALIBRATION_ROW_COUNT = 1000  # out-of-fold rows after which no further fold is fitted
MAX_CALIBRATION_FITS = 8  # folds x classes
MAX_SAMPLE_ROWS = 30_000  # on each side of a calibration fold, and for the choice of the constant
MAX_CONSTANT_CLASSES = 100


def predict_baselines(
    train: Dataset, test: Dataset, scorer: Scorer, settings: Settings
) -> dict[str, Predictions]:
    """Fit each baseline to `train`, and return its predictions of `test` by its name."""
    outputs = _fit_and_predict(train, test, settings)
    baselines = {"constant": predict_best_constant(scorer, train, len(test))}
    if not scorer.n_classes:
        return baselines | {name: Predictions(values) for name, values in outputs.items()}
    folds = _select_calibration_folds(train, settings)
    held_out = train.take(np.concatenate([valid for _, valid in folds]))
    fold_outputs = [_fit_and_predict(train.take(a), train.take(b), settings) for a, b in folds]
    for name, probabilities in outputs.items():
        out_of_fold = np.vstack([fold[name] for fold in fold_outputs])
        baselines[name] = _tune_classifier(scorer, held_out, out_of_fold, probabilities)
    return baselines


def predict_best_constant(scorer: Scorer, train: Dataset, row_count: int) -> Predictions:
    """Return `row_count` copies of the prediction that scores best on `train`."""
    probabilities = None
    if scorer.n_classes:
        frequencies = _compute_class_frequencies(train)
        probabilities = np.broadcast_to(frequencies, (row_count, len(frequencies)))
        candidates = np.argsort(-frequencies, kind="stable")[:MAX_CONSTANT_CLASSES]
        best = candidates[0] if scorer.needs_proba else _select_constant(scorer, train, candidates)
    else:
        mean = np.average(train.y, weights=train.weights)
        grid = np.unique([mean, *np.quantile(train.y, np.linspace(0, 1, 21))])
        index = np.searchsorted(grid, _select_constant(scorer, train, grid))
        bracket = grid[max(index - 1, 0) : index + 2]
        candidates = np.array([mean, grid[index], *np.linspace(bracket[0], bracket[-1], 21)])
        best = _select_constant(scorer, train, candidates)
    return Predictions(np.full(row_count, best), probabilities)


def _select_constant(scorer: Scorer, train: Dataset, candidates: np.ndarray) -> Any:
    """Return the first of the `candidates` with the best score."""
    # Systematic sampling in target order keeps the distribution almost exactly.
    step = 1 + len(train) // MAX_SAMPLE_ROWS
    rows = np.argsort(train.y, kind="stable")[step // 2 :: step]
    y, weights = train.y[rows], None if train.weights is None else train.weights[rows]
    scores = [scorer.score_or_nan(y, np.full(len(y), c), weights=weights) for c in candidates]
    return candidates[np.nan_to_num(scorer.sign * np.array(scores), nan=-np.inf).argmax()]


def _compute_class_frequencies(train: Dataset) -> np.ndarray:
    totals = np.bincount(train.y, train.weights, len(train.schema.classes))
    return totals / totals.sum()


def _select_calibration_folds(train: Dataset, settings: Settings) -> list[Split]:
    """Return as few folds as calibration needs, the latest first under `split.time`."""
    folds = make_folds(train, replace(settings.split, folds=5, splitter=None), settings.seed)[::-1]
    fold_count = min(
        math.ceil(CALIBRATION_ROW_COUNT / len(folds[0][1])),
        max(1, MAX_CALIBRATION_FITS // len(train.schema.classes)),
    )
    return [
        (inner[:: 1 + len(inner) // MAX_SAMPLE_ROWS], valid[:: 1 + len(valid) // MAX_SAMPLE_ROWS])
        for inner, valid in folds[:fold_count]
    ]


def _tune_classifier(
    scorer: Scorer, held_out: Dataset, out_of_fold: np.ndarray, probabilities: np.ndarray
) -> Predictions:
    y, weights = held_out.y, _normalize_weights(held_out)
    calibrator = ProbabilityCalibrator.fit(out_of_fold, y, weights)
    offsets = fit_class_offsets(scorer, y, calibrator.calibrate(out_of_fold), weights)
    probabilities = calibrator.calibrate(probabilities)
    return Predictions((np.log(probabilities) + offsets).argmax(axis=1), probabilities)


def _normalize_weights(dataset: Dataset) -> np.ndarray | None:
    """Scale the weights to a mean of 1, so that their unit does not change a penalty."""
    return None if dataset.weights is None else dataset.weights / dataset.weights.mean()


def _fit_and_predict(train: Dataset, test: Dataset, settings: Settings) -> dict[str, np.ndarray]:
    """Return each learned baseline's predicted targets, or its class probabilities."""
    class_count, weights = len(train.schema.classes), _normalize_weights(train)
    transform = TransformLearner(
        train.features, np.arange(len(train)), train.schema, train.y, weights, settings.seed
    ).fit(TransformParams())
    member = Member.fit(
        transform,
        train.features,
        train.y,
        class_count=class_count or None,
        weights=weights,
        aggregation=AggregationParams(min(DEFAULT_NEIGHBOR_COUNT, len(train))),
        n_jobs=settings.n_jobs,
    )
    knn = member.predict(test.features)
    knn_output: Any = knn.probabilities if class_count else knn.values
    points, queries = member.points, transform.transform(test.features)
    del member

    def fit_estimator(task: tuple[Any, np.ndarray | slice]) -> np.ndarray:
        estimator, columns = task
        if train.y.min() == train.y.max():  # scikit-learn refuses a single class
            return knn_output
        # Several OpenMP threads would sum in an order that depends on the machine.
        with threadpool_limits(1, "openmp"):
            estimator.fit(points[:, columns], train.y, sample_weight=weights)
            if not class_count:
                return estimator.predict(queries[:, columns])
            probabilities = np.zeros((len(queries), class_count))
            probabilities[:, estimator.classes_] = estimator.predict_proba(queries[:, columns])
        return probabilities

    tasks = [
        (LogisticRegression() if class_count else Ridge(), slice(None)),
        (
            _make_boosting(points.shape[1], class_count, settings.seed),
            _screen_columns(points, train),
        ),
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        linear, boosting = map_in_threads(fit_estimator, tasks, settings.n_jobs)
    return {"knn": knn_output, "linear": linear, "gradient_boosting": boosting}


def _screen_columns(points: np.ndarray, train: Dataset) -> np.ndarray | slice:
    """Return the columns that boosting gets: on a wide table, the most informative ones."""
    if points.shape[1] <= MAX_BOOSTED_COLUMNS:
        return slice(None)
    rows = slice(None, None, 1 + points.size // MAX_SCREENED_VALUES)
    y = train.y[rows]
    supervision = Supervision(y, bool(train.schema.classes), np.ones(len(y)))
    information = compute_mutual_information(points[rows], supervision)
    return np.sort(np.argsort(-information, kind="stable")[:MAX_BOOSTED_COLUMNS])


def _make_boosting(feature_count: int, class_count: int, seed: int) -> Any:
    is_wide = feature_count * (class_count or 1) > MAX_FULL_BIN_WIDTH
    options = {"early_stopping": False, "random_state": seed, "max_bins": 31 if is_wide else 255}
    if not class_count:
        return HistGradientBoostingRegressor(**options)
    round_count = int(np.clip(MAX_BOOSTED_TREES // class_count, 10, 100))
    return HistGradientBoostingClassifier(max_iter=round_count, **options)
