"""Fits a model's postprocessor to its members' out-of-fold predictions, and scores the result."""

import numpy as np

from knn_lab.aggregation.predictions import Predictions
from knn_lab.evaluation.decision_rule import fit_class_offsets
from knn_lab.model.calibration import ProbabilityCalibrator
from knn_lab.model.conformal import infer_target_bounds
from knn_lab.model.postprocessing import (
    ClassPostprocessor,
    EnsemblePredictions,
    Postprocessor,
    RegressionPostprocessor,
)
from knn_lab.tuning.problem import TuningProblem

MIN_CONFORMAL_ROWS, MAX_CONFORMAL_ROWS = 2000, 20_000
MAX_CONFORMAL_VALUES = 4_000_000  # limits the rows of a wide table


def fit_postprocessor(
    problem: TuningProblem, predictions: EnsemblePredictions, *, tunes_decision: bool
) -> Postprocessor:
    """Fit the calibration, the decision rule and the conformal scores.

    Parameters
    ----------
    problem : TuningProblem
    predictions : EnsemblePredictions
        For `problem.scored_rows`.
    tunes_decision : bool
        Whether to tune class offsets for the scorer, in place of the first member's vote.
    """
    dataset, rows = problem.dataset, problem.scored_rows
    # Repeated cross-validation predicts a row several times, which adds no evidence.
    distinct = np.unique(rows, return_index=True)[1]
    max_rows = MAX_CONFORMAL_VALUES // len(dataset.schema.columns)
    sample = distinct[
        :: 1 + len(distinct) // np.clip(max_rows, MIN_CONFORMAL_ROWS, MAX_CONFORMAL_ROWS)
    ]
    y = dataset.y[rows]
    if not dataset.schema.classes:
        members = [
            Predictions._make(None if array is None else array[sample] for array in member)
            for member in predictions.members
        ]
        return RegressionPostprocessor.fit(
            EnsemblePredictions(members, predictions.weights),
            dataset.features.scalars[rows[sample]],
            dataset.schema.categorical,
            y[sample],
            infer_target_bounds(dataset.y[problem.rows]),
        )
    fractions, weights = predictions.average_fractions(), problem.get_weights(rows)
    counts = np.ones(len(rows)) if weights is None else weights
    calibrator = ProbabilityCalibrator.fit(fractions, y, counts * len(distinct) / counts.sum())
    probabilities = calibrator.calibrate(fractions)
    offsets = None
    if tunes_decision:
        offsets = fit_class_offsets(problem.scorer, y, probabilities, weights)
    scores = np.sort(-np.log(probabilities[sample, y[sample]]))
    return ClassPostprocessor(calibrator, offsets, scores)


def score_out_of_fold(
    problem: TuningProblem, predictions: EnsemblePredictions, postprocessor: Postprocessor
) -> float:
    """Return the mean score over the folds, in the scorer's own sign; NaN if the scorer fails."""
    values, probabilities, *_ = postprocessor.apply(predictions, np.empty((0, 0)), None)
    scores, stop = [], 0
    for fold in problem.folds:
        rows = fold.scored_rows
        span = slice(stop, stop + len(rows))
        fold_probabilities = None if probabilities is None else probabilities[span]
        y, weights = problem.dataset.y[rows], problem.get_weights(rows)
        scores.append(problem.scorer.score_or_nan(y, values[span], fold_probabilities, weights))
        stop = span.stop
    return float(np.mean(scores))
