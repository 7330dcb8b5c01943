"""Selects the members of the shipped model from the trials of a search."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from knn_lab.config.parameters import Params
from knn_lab.evaluation.scorers import make_experiment_scorer
from knn_lab.model.ensemble import select_ensemble_weights
from knn_lab.model.postprocessing import EnsemblePredictions, Postprocessor
from knn_lab.results.metrics import EnsembleMetrics, MemberMetrics
from knn_lab.tuning.aggregation_grid import AggregationGrid
from knn_lab.tuning.calibration import fit_postprocessor, score_out_of_fold
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.fold_tasks import Task
from knn_lab.tuning.objective import score_folds
from knn_lab.tuning.out_of_fold import (
    CandidatePredictions,
    predict_out_of_fold,
    read_predictions,
    write_predictions,
)
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.selection import BestCandidate
from knn_lab.tuning.space import select_first_allowed
from knn_lab.tuning.trial import Trial

PREDICTIONS_FILE = "out_of_fold.npz"
POOL_TRIALS_PER_MEMBER = 3
MAX_POOL_VALUES = 12_000_000  # out-of-fold probabilities of one candidate of each pooled trial
MAX_MEMBER_BYTES = 500_000_000  # the transformed training rows of all members, and their targets
TARGET_BYTES_PER_ROW = 64
BRIER_ROWS = 4000  # the aggregations of a trial are ranked on folds with about this many rows


def select_ensemble(
    executor: Executor,
    problem: TuningProblem,
    trials: Sequence[Trial],
    best: BestCandidate,
    directory: Path | None = None,
) -> tuple[EnsembleMetrics, Postprocessor]:
    """Choose members and weights from out-of-fold predictions, and calibrate their average.

    Parameters
    ----------
    executor : Executor
    problem : TuningProblem
    trials : sequence of Trial
        The complete trials that were scored on the folds of `problem`.
    best : BestCandidate
        It ships alone under `ensemble.max_members=1` and `study.select=one_se`, and for radius
        and centroid models.
    directory : Path, optional
        Where the out-of-fold predictions are stored, so that a resumed run reuses them.
    """
    settings, is_classification = problem.settings, bool(problem.dataset.schema.classes)
    is_single = (
        settings.ensemble.max_members == 1
        or settings.study.select == "one_se"
        or settings.model.name != "knn"
    )
    pool_trials = [] if is_single else _select_pool_trials(problem, trials)
    pool = _get_pool(executor, problem, pool_trials, best, directory)
    fold_scores = best.signed_fold_scores
    # A single kNN model keeps its vote under the built-in scorers, which `class_weight` serves.
    if not is_single or (is_classification and problem.scorer.function is not None):
        weights = _select_weights(problem, pool)
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        predictions = EnsemblePredictions(
            [pool[index].predictions for index in order], weights[order].tolist()
        )
        postprocessor = fit_postprocessor(problem, predictions, tunes_decision=True)
        cv_score = score_out_of_fold(problem, predictions, postprocessor)
        gain = float(problem.sign * cv_score - fold_scores.mean())
        if is_single:
            min_gain = fold_scores.std() / np.sqrt(len(fold_scores))
        else:
            # Squared error may not suit a regression scorer. A classifier's decision is tuned to
            # its scorer, and the best of many noisy class scores is too optimistic a threshold.
            min_gain = -np.inf if is_classification else 0
        if gain > min_gain:
            members = [
                MemberMetrics(
                    _find_trial_number([best.trial, *pool_trials], pool[index].params),
                    float(weights[index]),
                    pool[index].params,
                )
                for index in order
            ]
            return EnsembleMetrics(members, cv_score, gain), postprocessor
    predictions = EnsemblePredictions([pool[-1].predictions], [1.0])
    members = [MemberMetrics(best.trial.number, 1.0, best.params)]
    metrics = EnsembleMetrics(members, float(problem.sign * fold_scores.mean()), 0.0)
    return metrics, fit_postprocessor(problem, predictions, tunes_decision=False)


def _select_pool_trials(problem: TuningProblem, trials: Sequence[Trial]) -> list[Trial]:
    value_count = len(problem.scored_rows) * max(1, len(problem.dataset.schema.classes))
    count = min(
        POOL_TRIALS_PER_MEMBER * problem.settings.ensemble.max_members,
        max(1, MAX_POOL_VALUES // value_count),
    )
    return sorted(trials, key=lambda trial: (-trial.best_signed_score, trial.number))[:count]


def _get_pool(
    executor: Executor,
    problem: TuningProblem,
    trials: list[Trial],
    best: BestCandidate,
    directory: Path | None,
) -> list[CandidatePredictions]:
    """The predictions of some candidates of each trial, and last those of `best`."""
    scores = [(trial.transform_params, trial.means.tolist()) for trial in [*trials, best.trial]]
    key = hashlib.sha256(repr((scores, best.params)).encode()).hexdigest()
    if directory and (stored := read_predictions(directory / PREDICTIONS_FILE, key)):
        return stored
    # The best candidate's trial comes last, so that they share a search.
    trials = sorted(trials, key=lambda trial: trial.number == best.trial.number)
    candidates = [
        params
        for trial, (grid, means) in zip(trials, _rank_grids(executor, problem, trials), strict=True)
        for params in _select_candidates(trial, grid, means)
        if params != best.params
    ]
    pool = predict_out_of_fold(executor, problem, [*candidates, best.params])
    if directory:
        write_predictions(directory / PREDICTIONS_FILE, key, pool)
    return pool


def _rank_grids(
    executor: Executor, problem: TuningProblem, trials: list[Trial]
) -> list[tuple[AggregationGrid, np.ndarray]]:
    """Each trial's grid and mean signed scores: by the scorer, or for classes by Brier score."""
    schema = problem.dataset.schema
    if not schema.classes or not trials:
        return [(trial.grid, trial.means) for trial in trials]
    # Class weights distort probabilities, and the decision rule does their job.
    grids = [replace(trial.grid, class_weights=("none",)) for trial in trials]
    row_counts = np.cumsum([len(fold.scored_rows) for fold in problem.folds])
    folds = range(len(problem.folds))[: 1 + row_counts.searchsorted(BRIER_ROWS)]
    tasks = [
        Task(trial.transform_params, grid, fold)
        for trial, grid in zip(trials, grids, strict=True)
        for fold in folds
    ]
    brier = make_experiment_scorer("brier_score", task=schema.task, classes=schema.labels)
    scores = [result.signed_scores for result in score_folds(executor, problem, tasks, brier)]
    means = [np.mean(batch, axis=0) for batch in batched(scores, len(folds), strict=True)]
    return list(zip(grids, means, strict=True))


def _select_candidates(trial: Trial, grid: AggregationGrid, means: np.ndarray) -> list[Params]:
    """The best candidate of each aggregation method, with a class weight that the trial allows."""
    fixed_params = dict(trial.transform_params)
    if class_weights := list(trial.grid.class_weights):
        fixed_params["class_weight"] = select_first_allowed(class_weights, "none")
    by_method: dict[str | None, Params] = {}
    for index in np.argsort(-means, kind="stable")[: np.sum(~np.isnan(means))]:
        params = grid.candidates[index]
        by_method.setdefault(params.get("aggregation"), params | fixed_params)
    return list(by_method.values())


def _select_weights(problem: TuningProblem, pool: list[CandidatePredictions]) -> np.ndarray:
    rows = problem.scored_rows
    y = problem.dataset.y[rows, None]
    if class_count := len(problem.dataset.schema.classes):
        outputs = [np.asarray(candidate.predictions.probabilities) for candidate in pool]
        y = y == np.arange(class_count)
    else:
        outputs = [candidate.predictions.values[:, None] for candidate in pool]
    row_bytes = max(candidate.row_bytes for candidate in pool) + TARGET_BYTES_PER_ROW
    member_bytes = len(problem.rows) * row_bytes
    max_members = min(
        problem.settings.ensemble.max_members, max(1, MAX_MEMBER_BYTES // member_bytes)
    )
    return select_ensemble_weights(outputs, y, max_members, problem.get_weights(rows))


def _find_trial_number(trials: list[Trial], params: Params) -> int:
    matches = [trial for trial in trials if trial.transform_params.items() <= params.items()]
    return max(matches, key=lambda trial: len(trial.transform_params)).number
