"""Detects that a user's scorer, metric or weight function differs from an earlier run's."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle

from knn_lab.tuning.executors import LocalExecutor
from knn_lab.tuning.fold_tasks import Task
from knn_lab.tuning.objective import add_default_radii, score_folds
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.search import Search


def fingerprint_functions(problem: TuningProblem, scorer: Any) -> list[bytes]:
    """Return the pickles of the user's functions, and the scores of a reference trial.

    A pickle holds the code of a function from a script, a notebook or a single file. The scores
    reflect everything else that the function reads: other modules, their variables and data files.
    The result is empty if the run has no such function.
    """
    functions = [problem.scorer.function, scorer, *problem.callables.values()]
    parts = []
    for function in filter(callable, functions):
        with suppress(Exception):  # it holds a lock or a connection, so only its scores count
            parts.append(cloudpickle.dumps(function))
    if any(map(callable, functions)):
        parts += _score_reference_trials(problem)
    return parts


def _score_reference_trials(problem: TuningProblem) -> list[bytes]:
    """Score plain kNN under each metric, with each weight function, on every fold."""
    search, executor = Search(problem), LocalExecutor(problem.settings.n_jobs)
    problem = search.subsampled_problem
    tasks: list[Task] = []
    for metric in search.space.choices["metric"]:
        if tasks and metric not in problem.callables:
            continue
        task = Task(search.space.project_params({"metric": metric}), search.grid, 0)
        if not task.grid.sizes:
            task = replace(task, grid=add_default_radii(problem, task))
        tasks += [replace(task, fold=fold) for fold in range(len(problem.folds))]
    return [fold.signed_scores.tobytes() for fold in score_folds(executor, problem, tasks)]
