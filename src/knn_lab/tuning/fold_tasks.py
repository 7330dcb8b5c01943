"""Splits the work on a fold into tasks that any executor can run in any order."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from knn_lab.config.parameters import Params
from knn_lab.model.member import Member
from knn_lab.preprocessing.base import FeatureTransform
from knn_lab.tuning.aggregation_grid import AggregationGrid
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.trainer import Trainer

PAIRS_PER_BLOCK = 2 * 10**9  # of a query and a training row: about a second of brute force
ASSUMED_RADIUS_NEIGHBORS = 50  # guides the choice of an index for a radius model


class CandidateList(NamedTuple):
    """Some aggregation parameters, in place of a whole grid."""

    candidates: list[Params]


@dataclass(frozen=True)
class Task[Grid: AggregationGrid | CandidateList = AggregationGrid]:
    """The candidates of one feature transform, on one block of one fold's validation rows."""

    params: Params
    grid: Grid
    fold: int
    block: int = 0
    block_count: int = 1
    transform: FeatureTransform | None = None  # once it is learned, any worker can take the task

    @property
    def affinity(self) -> int | None:
        """The fold, while the task needs that fold's cached learner."""
        return self.fold if self.transform is None else None


class FoldResult[Result](NamedTuple):
    """The result of each block, or none and an error, and the seconds that the fold took."""

    blocks: list[Result]
    seconds: float
    error: str | None


class Block(NamedTuple):
    """A task's fitted members, its queries, and their indices in the dataset.

    One member serves all aggregations, but each shrink threshold has its own. The queries are
    transformed rows, or a slice of the training rows for leave-one-out.
    """

    members: list[Member]
    queries: np.ndarray | slice
    rows: np.ndarray


def map_fold_blocks[Result](
    executor: Executor,
    problem: TuningProblem,
    function: Callable[[TuningProblem, Task[Any], Block], Result],
    tasks: Sequence[Task[Any]],
) -> list[FoldResult[Result]]:
    """Learn each task's transform, then call `function` on each block of its fold.

    The blocks depend only on the fold's size, so sums do not depend on the number of workers.
    """
    learned = executor.map(_fit_transform, problem, tasks)
    block_tasks = [
        [block for transform in result.blocks for block in _split_task(problem, task, transform)]
        for task, result in zip(tasks, learned, strict=True)
    ]
    flat_tasks = [block for blocks in block_tasks for block in blocks]
    timed_results = iter(executor.map(partial(_run_block, function), problem, flat_tasks))
    problem.members.clear()
    folds = []
    for blocks, (_, seconds, error) in zip(block_tasks, learned, strict=True):
        timed = list(islice(timed_results, len(blocks)))
        seconds += sum(duration for _, duration in timed)
        folds.append(FoldResult([result for result, _ in timed], seconds, error))
    return folds


def get_fold_trainer(problem: TuningProblem, fold: int) -> Trainer:
    """Return this process's trainer for the training rows of `fold`."""
    return problem.trainers.get(fold, lambda: Trainer(problem, problem.folds[fold].train))


def _fit_transform(problem: TuningProblem, task: Task[Any]) -> FoldResult[FeatureTransform]:
    start = time.perf_counter()
    try:
        transform = get_fold_trainer(problem, task.fold).fit_transform(task.params)
    except np.linalg.LinAlgError as error:
        message = f"The feature transform could not be learned: {error}"
        return FoldResult([], time.perf_counter() - start, message)
    return FoldResult([transform], time.perf_counter() - start, None)


def _split_task(
    problem: TuningProblem, task: Task[Any], transform: FeatureTransform
) -> list[Task[Any]]:
    fold = problem.folds[task.fold]
    count = 1 + len(fold.train) * len(fold.scored_rows) // PAIRS_PER_BLOCK
    return [replace(task, block=i, block_count=count, transform=transform) for i in range(count)]


def _run_block[Result](
    function: Callable[[TuningProblem, Task[Any], Block], Result],
    problem: TuningProblem,
    task: Task[Any],
) -> tuple[Result, float]:
    start = time.perf_counter()
    if task.block_count == 1:
        members = _fit_members(problem, task)
    else:
        key = (task.fold, repr(task.params), repr(task.grid))
        members = problem.members.get(key, lambda: _fit_members(problem, task))
    fold = problem.folds[task.fold]
    ends = (task.block, task.block + 1)
    span = slice(*(len(fold.scored_rows) * end // task.block_count for end in ends))
    rows = fold.scored_rows[span]
    transform = members[0].transform
    queries = span if fold.valid is None else transform.transform(problem.dataset.features[rows])
    return function(problem, task, Block(members, queries, rows)), time.perf_counter() - start


def _fit_members(problem: TuningProblem, task: Task[Any]) -> list[Member]:
    candidates = task.grid.candidates
    member = get_fold_trainer(problem, task.fold).fit_member(
        task.params | candidates[0],
        task.transform,
        expected_queries=len(problem.folds[task.fold].scored_rows),
        expected_k=max(
            params.get("n_neighbors", ASSUMED_RADIUS_NEIGHBORS) for params in candidates
        ),
    )
    members = [member]
    if member.centroids is not None:
        members += [member.with_centroids(params["shrink_threshold"]) for params in candidates[1:]]
    for member in members:
        member.get_predictor()  # built once, before threads share it
    return members
