"""Fits the model that a search chose: for the test, for shipping, in nested folds, on new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knn_lab.config.parameters import Params
from knn_lab.data.dataset import Dataset
from knn_lab.evaluation.splits import make_folds
from knn_lab.exceptions import UserError
from knn_lab.experiment.ensemble import select_ensemble
from knn_lab.experiment.phases import PhaseTimer
from knn_lab.experiment.preparation import ExperimentData
from knn_lab.model.configuration import TunedConfiguration, select_refit_settings
from knn_lab.model.conformal import infer_target_bounds
from knn_lab.model.model import Model
from knn_lab.model.postprocessing import (
    ClassPostprocessor,
    EnsemblePredictions,
    Postprocessor,
    RegressionPostprocessor,
)
from knn_lab.results.metrics import EnsembleMetrics
from knn_lab.tuning.calibration import fit_postprocessor
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.index_benchmark import IndexTiming, tune_index
from knn_lab.tuning.out_of_fold import predict_out_of_fold
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.search import Search, SearchResult
from knn_lab.tuning.storage import TrialStorage
from knn_lab.tuning.trainer import Trainer


@dataclass(frozen=True)
class RefitResult:
    """The models of a run.

    Attributes
    ----------
    tested : Model
        Fitted to the training split.
    shipped : Model
        The same model, or under `refit=all` one that is fitted to all rows.
    index : dict
        `algorithm` and `leaf_size` of the heaviest member.
    timings : list of IndexTiming
    ensemble : EnsembleMetrics
    """

    tested: Model
    shipped: Model
    index: Params
    timings: list[IndexTiming]
    ensemble: EnsembleMetrics


def refit_best_candidate(
    data: ExperimentData,
    search_result: SearchResult,
    executor: Executor,
    storage: TrialStorage,
    on_timing: Callable[[IndexTiming], None],
) -> RefitResult:
    """Select the ensemble, time the index of its heaviest member, and fit the run's models."""
    problem = data.problem
    summary, configuration, postprocessor = _select_configuration(
        search_result, executor, storage.directory
    )
    params, trainer = configuration.member_params[0], Trainer(problem, problem.rows)
    index, timings = tune_index(problem, trainer, search_result, storage, on_timing, params)
    tested = shipped = _fit_model(problem, trainer, configuration, postprocessor, index, data.train)
    if problem.settings.refit == "all":
        if params["metric"] == "precomputed" and problem.dataset.in_test_file is not None:
            raise UserError(
                "refit=all cannot add dataset.test_path's rows to a precomputed matrix."
            )
        if isinstance(postprocessor, RegressionPostprocessor):
            postprocessor = replace(postprocessor, bounds=infer_target_bounds(problem.dataset.y))
        trainer = Trainer(problem, np.arange(len(problem.dataset)))
        dataset = _renumber_test_rows(problem.dataset)
        shipped = _fit_model(problem, trainer, configuration, postprocessor, index, dataset)
    return RefitResult(tested, shipped, index, timings, summary)


def fit_tuned_model(
    problem: TuningProblem,
    search_result: SearchResult,
    executor: Executor,
    directory: Path | None = None,
) -> tuple[Model, EnsembleMetrics]:
    """Select the ensemble of a search, and fit it to the rows of `problem`.

    No file is written, unless `directory` is given for the out-of-fold predictions.
    """
    summary, configuration, postprocessor = _select_configuration(
        search_result, executor, directory
    )
    return _fit_model(
        problem, Trainer(problem, problem.rows), configuration, postprocessor
    ), summary


def refit_configuration(
    problem: TuningProblem, configuration: TunedConfiguration, executor: Executor
) -> Model:
    """Fit a tuned configuration to the rows of `problem`, and calibrate it on their folds.

    There is no search: the members keep their parameters and weights, except that `n_neighbors`
    is limited to the number of rows. `problem.callables` must have the functions that they name.
    """
    member_params = [
        params | {"n_neighbors": problem.min_train_size}
        if params.get("n_neighbors", 0) > problem.min_train_size
        else params
        for params in configuration.member_params
    ]
    folds = problem.limit_validation_rows()
    candidates = predict_out_of_fold(executor, folds, member_params)
    predictions = EnsemblePredictions(
        [candidate.predictions for candidate in candidates], configuration.member_weights
    )
    postprocessor = fit_postprocessor(
        folds, predictions, tunes_decision=configuration.tunes_decision
    )
    configuration = replace(configuration, member_params=member_params)
    return _fit_model(problem, Trainer(problem, problem.rows), configuration, postprocessor)


def compute_nested_scores(
    problem: TuningProblem, executor: Executor, storage: TrialStorage, phases: PhaseTimer
) -> list[float]:
    """Under `split=nested`, score the search and its ensemble in each outer fold."""
    settings, dataset = problem.settings, problem.dataset
    if settings.split.name != "nested":
        return []
    outer_split = replace(settings.split, folds=settings.split.outer_folds, splitter=None)
    folds = make_folds(dataset.take(problem.rows), outer_split, settings.seed + 1)
    scores = []
    for number, (train, valid) in enumerate(folds, start=1):
        with phases.time_phase("nested", f"Searching again in outer fold {number} of {len(folds)}"):
            inner = problem.select_rows(problem.rows[train])
            substorage = storage.get_substorage(f"outer-{number}")
            search_result = Search(inner).run(executor, substorage)
            model, _ = fit_tuned_model(inner, search_result, executor, substorage.directory)
            rows = problem.rows[valid]
            output = model.predict_encoded(dataset.features[rows])
            y, weights = dataset.y[rows], problem.get_weights(rows)
            scores.append(problem.scorer.score(y, output.values, output.probabilities, weights))
    return scores


def _renumber_test_rows(dataset: Dataset) -> Dataset:
    """Continue the training file's numbering in the test file, so that no row number repeats."""
    is_test, rows, positions = dataset.in_test_file, dataset.rows, dataset.positions
    if is_test is None or positions is None:
        return dataset
    rows = np.where(is_test, rows[~is_test].max() + 1 + positions, rows)
    positions = np.where(is_test, positions[~is_test].max() + 1 + positions, positions)
    return replace(dataset, rows=rows, positions=positions)


def _select_configuration(
    search_result: SearchResult, executor: Executor, directory: Path | None
) -> tuple[EnsembleMetrics, TunedConfiguration, Postprocessor]:
    problem = search_result.final_problem
    summary, postprocessor = select_ensemble(
        executor, problem, search_result.final_trials, search_result.best_candidate, directory
    )
    problem.trainers.clear()
    configuration = TunedConfiguration(
        [member.params for member in summary.members],
        [member.weight for member in summary.members],
        select_refit_settings(problem.settings.to_config()),
        isinstance(postprocessor, ClassPostprocessor) and postprocessor.class_offsets is not None,
    )
    return summary, configuration, postprocessor


def _fit_model(
    problem: TuningProblem,
    trainer: Trainer,
    configuration: TunedConfiguration,
    postprocessor: Postprocessor,
    first_index_params: Params | None = None,
    train: Dataset | None = None,
) -> Model:
    """`train` is the trainer's rows of the dataset, if the caller has a copy to share."""
    first, *others = configuration.member_params
    members = [trainer.fit_member(first, **first_index_params or {})]
    members += map(trainer.fit_member, others)
    train = problem.dataset.take(trainer.rows) if train is None else train
    return Model.assemble(train, members, postprocessor, configuration)
