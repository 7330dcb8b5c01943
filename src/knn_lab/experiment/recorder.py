"""Forwards each finished trial to the progress display and the tracker."""

from knn_lab.results.record import TrialRecord
from knn_lab.tracking.tracker import Tracker
from knn_lab.tuning.index_benchmark import IndexTiming
from knn_lab.tuning.search import Search
from knn_lab.tuning.space import get_scoring_index_params
from knn_lab.tuning.trial import Trial
from knn_lab.utils.progress import Progress


class TrialRecorder:
    """Collects `trials`, the records of trials and index timings, with scores in natural sign."""

    def __init__(self, search: Search, tracker: Tracker, progress: Progress) -> None:
        self.trials: list[TrialRecord] = []
        self._sign = search.problem.sign
        self._planned_count = search.n_trials
        self._best_score: float | None = None
        self._tracker = tracker
        self._progress = progress
        self._index_params = get_scoring_index_params(search.problem.settings)
        progress.update_trials(0, self._planned_count, None)

    def add_trial(self, trial: Trial) -> None:
        """Record a trial by its best candidate."""
        sign = self._sign
        params, score, fold_scores, curve = trial.transform_params, None, [], []
        if trial.state != "failed":
            params, score = trial.get_params(trial.best_index), sign * trial.best_signed_score
            fold_scores = (sign * trial.signed_scores[trial.best_index]).tolist()
            curve = [(size, sign * mean) for size, mean in trial.get_curve(trial.best_index)]
        params = params | self._index_params
        self._add_record(
            TrialRecord(
                trial.study,
                trial.number,
                trial.state,
                params,
                score,
                fold_scores,
                curve,
                trial.seconds,
            )
        )
        is_best = self._best_score is None or trial.best_signed_score > sign * self._best_score
        if trial.state == "complete" and is_best:
            self._best_score = score
        count = len(self.trials)
        self._progress.update_trials(count, max(count, self._planned_count), self._best_score)

    def add_timing(self, timing: IndexTiming) -> None:
        """Record a trial of the index benchmark."""
        params = timing.candidate_params | timing.index
        self._add_record(
            TrialRecord("index", timing.number, "complete", params, None, [], [], timing.seconds)
        )

    def _add_record(self, record: TrialRecord) -> None:
        self.trials.append(record)
        self._tracker.log_trial(record)
