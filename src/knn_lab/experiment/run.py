"""One experiment: load, split, tune, refit, test, record."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from knn_lab.config.schema import Settings
from knn_lab.experiment.identity import get_result_directory, get_study_directory, make_run_identity
from knn_lab.experiment.outputs import build_result, write_result
from knn_lab.experiment.phases import PhaseTimer
from knn_lab.experiment.preparation import prepare_experiment
from knn_lab.experiment.recorder import TrialRecorder
from knn_lab.experiment.refit import compute_nested_scores, refit_best_candidate
from knn_lab.experiment.resources import limit_blas_threads, open_run_log
from knn_lab.experiment.testing import evaluate_on_test_split, predict_test_baselines
from knn_lab.results.directory import open_result_directory
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.record import RunRecord
from knn_lab.tracking.tracker import Tracker
from knn_lab.tuning.executors import open_executor
from knn_lab.tuning.search import Search
from knn_lab.tuning.storage import lock_study
from knn_lab.utils.progress import Progress


def run_experiment(
    settings: Settings,
    *,
    progress: Progress | None = None,
    frame: Any = None,
    scorer: Any = None,
    tracker: Tracker | None = None,
) -> ExperimentResult:
    """Run an experiment. `frame` and `scorer` replace the table and the scorer of `settings`."""
    progress = progress or Progress()
    phases = PhaseTimer(progress)
    with ExitStack() as stack:
        tracker = tracker or stack.enter_context(Tracker(settings.tracking))
        stack.enter_context(limit_blas_threads())
        with phases.time_phase("load", "Reading the table"):
            data = prepare_experiment(settings, frame, scorer)
            search = Search(data.problem)
            identity = make_run_identity(data.problem, data.test_rows, scorer)
        path = get_result_directory(settings, identity)
        directory = stack.enter_context(
            open_result_directory(path, identity, overwrite=settings.overwrite, progress=progress)
        )
        stack.enter_context(open_run_log())
        storage = stack.enter_context(lock_study(get_study_directory(identity), progress))

        tracker.begin(identity)
        recorder = TrialRecorder(search, tracker, progress)
        with open_executor(settings.executor, settings.n_jobs) as executor:
            with phases.time_phase("search", "Searching"):
                search_result = search.run(executor, storage, recorder.add_trial)
            baselines = {}
            if settings.baselines:  # before the refit, so that their memory does not add up
                with phases.time_phase("baselines", "Fitting the baselines"):
                    baselines = predict_test_baselines(data)
            with phases.time_phase("refit", "Fitting the model and timing its index"):
                refit = refit_best_candidate(
                    data, search_result, executor, storage, recorder.add_timing
                )
            nested_scores = compute_nested_scores(data.problem, executor, storage, phases)
        with phases.time_phase("test", "Testing the model"):
            evaluation = evaluate_on_test_split(data, refit.tested, baselines, nested_scores)

        with phases.time_phase("write", "Writing the result"):
            notes = [diagnostic.message for diagnostic in data.diagnostics]
            record = RunRecord(identity, recorder.trials, notes, files=[])
            result = build_result(
                path, record, data, search, search_result, refit, evaluation, phases.seconds
            )
            record = write_result(result, directory)
        sync = tracker.finish(path)
    record = replace(record, notes=[*record.notes, *sync.notes])
    return replace(result, record=record, tracking_uri=sync.run_id and sync.uri)
