"""Evaluates trials in batches, and stores them in a persistent Optuna study."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from knn_lab.config.parameters import Params
from knn_lab.exceptions import UserError
from knn_lab.tuning.aggregation_grid import AggregationGrid
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.fold_tasks import Task
from knn_lab.tuning.objective import add_default_radii, score_folds
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.sampler import TRIAL_STATES
from knn_lab.tuning.space import SearchSpace
from knn_lab.tuning.storage import TrialStorage
from knn_lab.tuning.trial import Trial

logger = logging.getLogger(__name__)

BATCH_SIZE = 4  # fixed, so that no proposal depends on the number of workers


@dataclass
class PendingTrial:
    """A trial to run, and the scores of the folds that it has finished."""

    number: int
    transform_params: Params
    grid: AggregationGrid
    should_prune: Callable[[np.ndarray], bool] = lambda signed_scores: False
    is_prunable: bool = False  # if not, its folds need no barrier between them
    fold_scores: list[np.ndarray] = field(default_factory=list)
    seconds: float = 0.0
    error: str | None = None
    is_stored: bool = False

    def report_step(self, step: int) -> bool:
        """Report the first `step` folds to the pruner, and return whether the trial goes on."""
        is_pruned = self.should_prune(np.column_stack(self.fold_scores[:step]))
        return len(self.fold_scores) > step or not (is_pruned or self.is_stored)


class Study:
    """Runs batches of trials on one problem. A trial that is in the storage is not run again.

    `on_trial` is called with each finished or resumed trial, in order.
    """

    def __init__(
        self,
        name: str,
        problem: TuningProblem,
        space: SearchSpace,
        executor: Executor,
        storage: TrialStorage,
        on_trial: Callable[[Trial], None],
    ) -> None:
        self.name, self.problem, self.space = name, problem, space
        self.trials: list[Trial] = []
        self._executor = executor
        self._on_trial = on_trial
        self._study = storage.open_study(name, maximize=problem.sign > 0)
        self._stored = {record["number"]: record for record in self._study.records}

    @property
    def has_timed_out(self) -> bool:
        """Whether its trials, in this run or an earlier one, have used up `study.timeout`."""
        timeout = self.problem.settings.study.timeout
        return timeout is not None and sum(trial.seconds for trial in self.trials) >= timeout

    def choose_batch_size(self, independent_count: int) -> int:
        """Return the size of the next batch, a multiple of `BATCH_SIZE`.

        The next `independent_count` trials depend on no score. Merging their batches changes no
        result, and gives many workers fewer barriers. A timeout is checked between batches.
        """
        if self.problem.settings.study.timeout is not None:
            return BATCH_SIZE
        count = min(independent_count, self._executor.count_threads() + BATCH_SIZE - 1)
        return BATCH_SIZE * max(1, count // BATCH_SIZE)

    def get_stored_params(self, number: int) -> Params | None:
        """Return the transform parameters of a trial of an earlier run."""
        return self._stored.get(number, {}).get("transform_params")

    def run_batch(
        self, batch: list[PendingTrial], pruning_steps: tuple[int, ...] = ()
    ) -> list[Trial]:
        """Score and store the trials, and return them in order."""
        for pending in batch:
            self._restore(pending)
        fresh = [pending for pending in batch if not pending.is_stored]
        start_time = time.perf_counter()
        self._add_default_radii(fresh)
        self._evaluate(batch, pruning_steps)
        wall_seconds = time.perf_counter() - start_time
        total_seconds = sum(pending.seconds for pending in fresh)
        for pending in fresh:  # from the workers' time to wall time
            pending.seconds *= wall_seconds / total_seconds

        trials = [self._make_trial(pending) for pending in batch]
        if not self.trials and all(trial.state == "failed" for trial in trials):
            raise UserError(f"No candidate could be scored. {trials[0].error}")
        for pending, trial in zip(batch, trials, strict=True):
            if not pending.is_stored:
                self._store(trial)
            logger.info("Trial %d is %s: %s", trial.number, trial.state, trial.transform_params)
            self.trials.append(trial)
            self._on_trial(trial)
        return trials

    def _add_default_radii(self, batch: list[PendingTrial]) -> None:
        if batch and not batch[0].grid.sizes:
            tasks = [Task(pending.transform_params, pending.grid, 0) for pending in batch]
            grids = self._executor.map(add_default_radii, self.problem, tasks)
            for pending, grid in zip(batch, grids, strict=True):
                pending.grid = grid

    def _evaluate(self, batch: list[PendingTrial], pruning_steps: tuple[int, ...]) -> None:
        """Score the folds up to each of the pruner's steps. Stored trials report too."""
        fold_count = len(self.problem.folds)
        for step in pruning_steps:
            self._score_folds(batch, [step if each.is_prunable else fold_count for each in batch])
            batch = [each for each in batch if each.report_step(step)]
        self._score_folds(batch, [fold_count] * len(batch))

    def _score_folds(self, batch: list[PendingTrial], stops: list[int]) -> None:
        work = [
            (pending, fold)
            for pending, stop in zip(batch, stops, strict=True)
            for fold in range(len(pending.fold_scores), 0 if pending.is_stored else stop)
        ]
        tasks = [Task(pending.transform_params, pending.grid, fold) for pending, fold in work]
        results = score_folds(self._executor, self.problem, tasks) if tasks else []
        for (pending, _), result in zip(work, results, strict=True):
            pending.fold_scores.append(result.signed_scores)
            pending.seconds += result.seconds
            pending.error = pending.error or result.error

    def _make_trial(self, pending: PendingTrial) -> Trial:
        return Trial(
            self.name,
            pending.number,
            pending.transform_params,
            pending.grid,
            np.column_stack(pending.fold_scores),
            pruned=len(pending.fold_scores) < len(self.problem.folds),
            seconds=pending.seconds,
            rows=len(self.problem.rows),
            error=pending.error,
        )

    def _restore(self, pending: PendingTrial) -> None:
        if self.get_stored_params(pending.number) == pending.transform_params:
            stored = self._stored[pending.number]
            pending.grid = replace(pending.grid, sizes=tuple(stored["sizes"]))
            pending.fold_scores = list(np.array(stored["signed_fold_scores"], dtype=float))
            pending.seconds, pending.error = stored["seconds"], stored["error"]
            pending.is_stored = True

    def _store(self, trial: Trial) -> None:
        is_failed = trial.state == "failed"
        params = trial.transform_params if is_failed else trial.get_params(trial.best_index)
        scores = trial.signed_scores.T.astype(object)
        scores[np.isnan(trial.signed_scores.T)] = None  # JSON has no NaN
        record = {
            "number": trial.number,
            "transform_params": trial.transform_params,
            "sizes": trial.grid.sizes,
            "signed_fold_scores": scores.tolist(),
            "seconds": trial.seconds,
            "error": trial.error,
        }
        choices = {
            name: self.space.choices.get(name)
            or [candidate[name] for candidate in trial.grid.candidates if name in candidate]
            for name in params
        }
        value = None if is_failed else self.problem.sign * trial.best_signed_score
        self._study.add_trial(record, params, choices, value, TRIAL_STATES[trial.state])
