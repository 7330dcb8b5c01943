"""When a trial reports to its pruner, and which trials may be pruned."""

import warnings
from dataclasses import dataclass

import numpy as np
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, MedianPruner, NopPruner, PercentilePruner, WilcoxonPruner

from knn_lab.tuning.optuna_objects import instantiate
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.sampler import Proposal
from knn_lab.tuning.study import BATCH_SIZE
from knn_lab.tuning.trial import compute_best_mean

FIRST_FOLDS_FRACTION = 0.4
STARTUP_TRIAL_COUNT = 8


@dataclass(frozen=True)
class PruningSchedule:
    """An Optuna pruner, and the fold counts after which it is consulted."""

    pruner: BasePruner
    steps: tuple[int, ...]
    sign: int
    is_default: bool

    @classmethod
    def from_problem(cls, problem: TuningProblem) -> PruningSchedule:
        """Build the schedule for the `pruner` and `study.prune` settings."""
        settings, fold_count = problem.settings, len(problem.folds)
        pruner: BasePruner = MedianPruner(n_startup_trials=STARTUP_TRIAL_COUNT)
        if settings.pruner:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                pruner = instantiate("pruner", settings.pruner, BasePruner, settings.seed)
        steps = tuple(range(1, fold_count))
        if not settings.study.prune or isinstance(pruner, NopPruner):
            steps = ()
        elif isinstance(pruner, PercentilePruner) and "n_warmup_steps" not in settings.pruner:
            # Each step is a barrier for the workers, and one fold alone is too noisy to judge.
            step = round(FIRST_FOLDS_FRACTION * fold_count)
            steps = (step,) if step >= 2 else ()
        return cls(pruner, steps, problem.sign, is_default=not settings.pruner)

    def may_prune(self, number: int, proposal: Proposal) -> bool:
        """Spare the first batch, so that a trial completes, and by default the initial trials."""
        if self.is_default:
            return number >= STARTUP_TRIAL_COUNT and not proposal.is_initial
        return number >= BATCH_SIZE

    def should_prune(self, proposal: Proposal, signed_scores: np.ndarray) -> bool:
        """Report scores of shape (n_candidates, step), and return the pruner's decision."""
        value = compute_best_mean(signed_scores)
        if isinstance(self.pruner, WilcoxonPruner) and not np.isnan(value):  # a paired test
            value = signed_scores[np.nanargmax(signed_scores.mean(axis=1)), -1]
        proposal.trial.report(self.sign * value, step=signed_scores.shape[1])
        return proposal.trial.should_prune()
