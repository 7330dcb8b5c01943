"""Scores the candidates of trials on folds. Here alone a score becomes a signed score."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_lab.aggregation.radii import compute_default_radii
from knn_lab.evaluation.grid_evaluator import GridEvaluator, MetricState
from knn_lab.evaluation.scorers import Scorer
from knn_lab.model.conformal import infer_target_bounds
from knn_lab.model.member import Member
from knn_lab.tuning.aggregation_grid import AggregationGrid, make_aggregation_params
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.fold_tasks import Block, Task, get_fold_trainer, map_fold_blocks
from knn_lab.tuning.problem import TuningProblem


class FoldScores(NamedTuple):
    """One fold's score for each candidate, signed so that greater is better; NaN where none."""

    signed_scores: np.ndarray
    seconds: float = 0.0
    error: str | None = None


def score_folds(
    executor: Executor, problem: TuningProblem, tasks: list[Task], loss: Scorer | None = None
) -> list[FoldScores]:
    """Score the fold of each task, by the problem's scorer or else by the built-in `loss`."""
    folds = map_fold_blocks(executor, problem, partial(_score_block, loss), tasks)
    results = []
    for task, (blocks, seconds, error) in zip(tasks, folds, strict=True):
        if not blocks:
            scores = FoldScores(np.full(len(task.grid.candidates), np.nan), error=error)
        elif isinstance(blocks[0], FoldScores):
            scores = blocks[0]
        else:
            scores = _merge_blocks(loss, problem, task, blocks)
        results.append(scores._replace(seconds=seconds))
    return results


def add_default_radii(problem: TuningProblem, task: Task) -> AggregationGrid:
    """Return the task's grid, with radii that suit the distances of its transform in its fold."""
    params = task.params | {"radius": 0, "weights": "uniform"}
    index = get_fold_trainer(problem, task.fold).fit_member(params).get_predictor().index
    return replace(task.grid, sizes=tuple(compute_default_radii(index)))


def _score_block(
    loss: Scorer | None, problem: TuningProblem, task: Task, block: Block
) -> FoldScores | list[MetricState]:
    """The scores if the block is the whole fold, or else each member's partial state."""
    evaluator = _get_evaluator(loss, problem, task)
    y, weights = problem.dataset.y[block.rows], problem.get_weights(block.rows)
    states = [
        evaluator.accumulate(
            member.get_predictor(), block.queries, y, _make_decoder(member), weights
        )
        for member in block.members
    ]
    return _merge_blocks(loss, problem, task, [states]) if task.block_count == 1 else states


def _make_decoder(member: Member) -> Callable[[np.ndarray], np.ndarray] | None:
    """The map from aggregated values to what a model of this member alone would predict."""
    if member.class_count:
        return None
    low, high = infer_target_bounds(member.y)
    return lambda values: member.target_transformer.inverse_transform(values).clip(low, high)


def _merge_blocks(
    loss: Scorer | None, problem: TuningProblem, task: Task, blocks: list
) -> FoldScores:
    scorer, evaluator = loss or problem.scorer, _get_evaluator(loss, problem, task)
    errors: list[Exception] = []
    scores = np.concatenate(
        [evaluator.compute_scores(states, errors)[0] for states in zip(*blocks, strict=True)]
    )
    scores[~np.isfinite(scores)] = np.nan
    message = None
    if errors:
        message = str(scorer.make_error(errors[0]))
    elif np.isnan(scores).any():
        message = f"The scorer {scorer.name} gave NaN or infinity"
    return FoldScores(scorer.sign * scores, error=message)


def _get_evaluator(loss: Scorer | None, problem: TuningProblem, task: Task) -> GridEvaluator:
    def build_evaluator() -> GridEvaluator:
        candidates = task.grid.candidates
        if "shrink_threshold" in candidates[0]:
            candidates = candidates[:1]
        params = [make_aggregation_params(candidate, problem.callables) for candidate in candidates]
        return GridEvaluator(params, [loss or problem.scorer])

    return problem.evaluators.get((task.grid, loss.name if loss else None), build_evaluator)
