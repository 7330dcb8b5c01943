"""Samplers, pruners and storage, on a search without the rest of an experiment."""

import os

import numpy as np
import optuna
import pytest

from knn_lab.config.composition import compose_settings
from knn_lab.experiment.preparation import prepare_experiment
from knn_lab.tuning.executors import LocalExecutor
from knn_lab.tuning.index_benchmark import tune_index
from knn_lab.tuning.initial_trials import DEFAULT_TRIAL_COUNT
from knn_lab.tuning.search import Search
from knn_lab.tuning.storage import TrialStorage, lock_study
from knn_lab.tuning.trainer import Trainer
from knn_lab.utils.progress import Progress
from tests.experiment.tables import make_regression_frame

pytestmark = pytest.mark.usefixtures("working_directory")
OVERRIDES = [
    *("dataset.target=y", "search_space=classic", "split.repeats=1"),
    *("search_space.n_neighbors=[3,9]", "search_space.p=interval(1,4)"),
    "search_space.scaling=[standard,minmax,none]",
]
USER_SAMPLER = """
import optuna

class CountingSampler(optuna.samplers.RandomSampler):
    def __init__(self, step):
        super().__init__(seed=0)
        self.step, self.count = step, 0

    def sample_independent(self, study, trial, name, distribution):
        self.count += name == "p"
        return 1 + self.step * self.count if name == "p" else "minmax"
"""


class CountingExecutor:
    def __init__(self, thread_count=1):
        self.thread_count, self.task_count, self.map_count = thread_count, 0, 0

    def count_threads(self):
        return self.thread_count

    def map(self, function, shared, tasks):
        self.task_count += len(tasks)
        self.map_count += 1
        return LocalExecutor(1).map(function, shared, tasks)


def make_problem(*overrides, frame=None):
    frame = make_regression_frame(100) if frame is None else frame
    return prepare_experiment(compose_settings([*OVERRIDES, *overrides]), frame, None).problem


def run_search(count, *overrides, directory=None, executor=None):
    search = Search(make_problem(f"study.n_trials={count}", *overrides))
    if directory is None:
        return search.run(LocalExecutor(2))
    with lock_study(directory, Progress()) as storage:
        return search.run(executor or LocalExecutor(1), storage)


def summarize_trials(result):
    return [(t.number, t.transform_params, t.signed_scores.tolist()) for t in result.trials]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["sampler=tpe", "sampler.n_startup_trials=2", "pruner=median", "scorer=rmse"],
        ["sampler=random", "pruner=optuna.pruners.SuccessiveHalvingPruner"],
        ["sampler=grid", "pruner=optuna.pruners.WilcoxonPruner"],
        ["sampler=optuna.samplers.NSGAIISampler", "sampler.population_size=3"],
    ],
    ids=" ".join,
)
def test_resume_mid_batch_matches_uninterrupted_search(overrides, working_directory):
    run_search(6, *overrides, directory=working_directory)
    resumed = run_search(14, *overrides, directory=working_directory)
    assert summarize_trials(resumed) == summarize_trials(run_search(14, *overrides))
    assert {trial.state for trial in resumed.trials} == {"complete", "pruned"}

    executor = CountingExecutor()
    repeated = run_search(14, *overrides, directory=working_directory, executor=executor)
    assert (summarize_trials(repeated), executor.task_count) == (summarize_trials(resumed), 0)


def test_resume_truncated_journal_and_stale_lock_lose_one_trial(working_directory):
    expected = summarize_trials(run_search(6, directory=working_directory))
    journal = working_directory / "journal.log"
    journal.write_bytes(journal.read_bytes()[:-9])
    (working_directory / "journal.log.lock").touch()
    assert summarize_trials(run_search(6, directory=working_directory)) == expected
    with lock_study(working_directory, Progress()) as storage:
        assert len(storage.open_study("geometry", maximize=True).records) == 6


def test_lock_study_without_symbolic_links_stores_trials(working_directory, monkeypatch):
    def refuse_link(*arguments, **options):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", refuse_link)
    run_search(1, directory=working_directory)
    assert b"signed_fold_scores" in (working_directory / "journal.log").read_bytes()


def test_search_in_memory_writes_no_file_and_keeps_optuna_verbosity(working_directory, capfd):
    verbosity = optuna.logging.get_verbosity()
    assert len(run_search(2).trials) == 2
    assert not list(working_directory.iterdir())
    assert (optuna.logging.get_verbosity(), capfd.readouterr().err) == (verbosity, "")


def test_search_many_threads_merge_initial_batches_with_same_result(monkeypatch):
    monkeypatch.setattr(
        "knn_lab.tuning.search.INITIAL_TRANSFORMS", [{"p": p} for p in range(1, 11)]
    )
    search = Search(make_problem("search_space.p=range(1,11)", "study.n_trials=14"))
    narrow, wide = CountingExecutor(2), CountingExecutor(64)
    assert summarize_trials(search.run(narrow)) == summarize_trials(search.run(wide))
    assert wide.map_count < narrow.map_count


def test_search_user_sampler_proposes_every_trial(working_directory):
    (working_directory / "mine.py").write_text(USER_SAMPLER)
    result = run_search(3, "sampler._target_=mine.CountingSampler", "sampler.step=0.125")
    assert [trial.transform_params["p"] for trial in result.trials] == [1.125, 1.25, 1.375]


@pytest.mark.parametrize(("p", "is_wider"), [("[1,2]", False), ("3", False), ("[1,2,3]", True)])
def test_search_values_beyond_default_space_get_more_trials(p, is_wider):
    settings = compose_settings(["dataset.target=y", f"search_space.p={p}"])
    problem = prepare_experiment(settings, make_regression_frame(100), None).problem
    assert Search(problem).n_trials == (40 if is_wider else DEFAULT_TRIAL_COUNT)


def test_search_grid_sampler_defaults_to_whole_grid():
    problem = make_problem("sampler=grid", "search_space.p=range(1,21)")
    assert Search(problem).n_trials == 60


@pytest.mark.parametrize("override", ["pruner=none", "study.prune=false"])
def test_search_pruning_disabled_completes_every_trial(override):
    assert {trial.state for trial in run_search(14, override).trials} == {"complete"}


@pytest.mark.parametrize(("upper", "state"), [(0.01, "pruned"), (100, "complete")])
def test_search_threshold_pruner_sees_unsigned_loss(upper, state):
    pruner = ["pruner=optuna.pruners.ThresholdPruner", f"pruner.upper={upper}"]
    trials = run_search(6, "scorer=rmse", *pruner).trials
    assert [trial.state for trial in trials] == ["complete"] * 4 + [state] * 2


def test_parameter_importances_rank_decisive_parameter_first():
    frame = make_regression_frame(100)
    frame["noise0"] *= 1000
    overrides = ["sampler=random", "study.n_trials=16", "search_space.scaling=[standard,none]"]
    problem = make_problem(*overrides, "search_space.p=[1.999,2,2.001,2.003]", frame=frame)
    importances = Search(problem).run(LocalExecutor(1)).parameter_importances
    assert max(importances, key=importances.get) == "scaling"
    assert sum(importances.values()) == pytest.approx(1)


@pytest.mark.parametrize("metric", ["hamming", "canberra"])
def test_tune_index_elementwise_metric_times_kd_tree(metric):
    frame = make_regression_frame(4000, n_noise=0).drop(columns="kind")
    overrides = [f"metric={metric}", "study.n_trials=1", "study.index_trials=2", "split.folds=2"]
    problem = make_problem(*overrides, frame=frame)
    result, trainer = Search(problem).run(LocalExecutor(1)), Trainer(problem, problem.rows)
    params = result.best_candidate.params
    index, timings = tune_index(problem, trainer, result, TrialStorage(), lambda _: None, params)
    assert [timing.index["algorithm"] for timing in timings] == ["brute", "kd_tree"]
    assert index == timings[np.argmin([timing.seconds for timing in timings])].index
