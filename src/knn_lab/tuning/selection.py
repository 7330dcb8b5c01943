"""Selection of the best candidate of a study."""

from dataclasses import dataclass

import numpy as np

from knn_lab.config.parameters import DEFAULT_PARAMS, Params
from knn_lab.exceptions import UserError
from knn_lab.tuning.trial import Trial, ties_or_beats

_LEARNED_STEPS = ("scaling", "categories", "target_transform", "relevance", "projection")


@dataclass(frozen=True)
class BestCandidate:
    """A trial and the index of one candidate in its aggregation grid."""

    trial: Trial
    candidate: int

    @property
    def params(self) -> Params:
        """The transform and aggregation parameters."""
        return self.trial.get_params(self.candidate)

    @property
    def signed_fold_scores(self) -> np.ndarray:
        """The score of each fold, signed so that greater is better."""
        return self.trial.signed_scores[self.candidate]


def select_best_candidate(trials: list[Trial], rule: str) -> BestCandidate:
    """Select one candidate of the complete trials.

    Parameters
    ----------
    trials : list of Trial
        In order of their number; a tie goes to the earliest.
    rule : {"best", "one_se"}
        "best" selects the highest mean score. "one_se" selects the simplest candidate within one
        standard error of it.
    """
    complete_trials = [trial for trial in trials if trial.state == "complete"]
    if not complete_trials:
        raise UserError(f"No candidate could be scored. {trials[0].error}")
    scores = np.array([trial.best_signed_score for trial in complete_trials])
    best_trial = complete_trials[int(np.argmax(ties_or_beats(scores, scores.max())))]
    best = BestCandidate(best_trial, best_trial.best_index)
    fold_count = len(best.signed_fold_scores)
    if rule == "best" or fold_count < 2:
        return best
    threshold = best_trial.best_signed_score - best.signed_fold_scores.std(ddof=1) / np.sqrt(
        fold_count
    )
    return min(
        (
            BestCandidate(trial, index)
            for trial in complete_trials
            for index in np.flatnonzero(ties_or_beats(trial.means, threshold)).tolist()
        ),
        key=_get_complexity_key,
    )


def _get_complexity_key(best: BestCandidate) -> tuple[int, float, float]:
    """Order by the number of learned steps, then by larger neighborhood, then by better score."""
    params = best.params
    step_count = sum(
        params.get(name, DEFAULT_PARAMS[name]) != DEFAULT_PARAMS[name] for name in _LEARNED_STEPS
    )
    return step_count, -params[best.trial.grid.size_name], -best.trial.means[best.candidate]
