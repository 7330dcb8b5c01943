"""The out-of-fold predictions of single candidates, and their file in the study directory."""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from knn_lab.aggregation.plan import AggregationPlan
from knn_lab.aggregation.predictions import Predictions
from knn_lab.config.parameters import AGGREGATION_PARAMETERS, Params
from knn_lab.exceptions import UserError
from knn_lab.tuning.aggregation_grid import make_aggregation_params
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.fold_tasks import Block, CandidateList, Task, map_fold_blocks
from knn_lab.tuning.problem import TuningProblem
from knn_lab.utils.files import atomic_write


class CandidatePredictions(NamedTuple):
    """A candidate, and its predictions for the validation rows of all folds, in fold order.

    `row_bytes` is the size of one transformed row.
    """

    params: Params
    predictions: Predictions
    row_bytes: int


def predict_out_of_fold(
    executor: Executor, problem: TuningProblem, candidates: Sequence[Params]
) -> list[CandidatePredictions]:
    """Predict each fold with each candidate. Adjacent ones of one transform share a search."""
    groups = [
        (params, CandidateList(list(group)))
        for params, group in groupby(candidates, _get_transform_params)
    ]
    fold_count = len(problem.folds)
    tasks = [Task(params, grid, fold) for params, grid in groups for fold in range(fold_count)]
    folds = map_fold_blocks(executor, problem, _predict_block, tasks)
    if error := next((fold.error for fold in folds if fold.error), None):
        raise UserError(error)
    return [
        _concatenate_blocks(parts)
        for group_folds in batched(folds, fold_count, strict=True)
        for parts in zip(*(block for fold in group_folds for block in fold.blocks), strict=True)
    ]


def write_predictions(path: Path, key: str, candidates: Sequence[CandidatePredictions]) -> None:
    """Store `candidates` under `key`, in place of what the file held."""
    header = [key, [(candidate.params, candidate.row_bytes) for candidate in candidates]]
    arrays = {
        f"{index}.{name}": array
        for index, candidate in enumerate(candidates)
        for name, array in candidate.predictions._asdict().items()
        if array is not None
    }
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)


def read_predictions(path: Path, key: str) -> list[CandidatePredictions] | None:
    """Return what is stored under `key`, or None if the file is absent, damaged or outdated."""
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as arrays:
        stored_key, entries = json.loads(arrays["header"].item())
        if stored_key == key:
            return [
                CandidatePredictions(
                    params,
                    Predictions._make(
                        arrays.get(f"{index}.{name}") for name in Predictions._fields
                    ),
                    row_bytes,
                )
                for index, (params, row_bytes) in enumerate(entries)
            ]
    return None


def _get_transform_params(params: Params) -> Params:
    return {name: value for name, value in params.items() if name not in AGGREGATION_PARAMETERS}


def _concatenate_blocks(parts: Sequence[CandidatePredictions]) -> CandidatePredictions:
    fields = zip(*(part.predictions for part in parts), strict=True)
    arrays = [None if field[0] is None else np.concatenate(field) for field in fields]
    return parts[0]._replace(predictions=Predictions._make(arrays))


def _predict_block(
    problem: TuningProblem, task: Task[CandidateList], block: Block
) -> list[CandidatePredictions]:
    [member], candidates = block.members, task.grid.candidates
    plan = AggregationPlan(
        [make_aggregation_params(params, problem.callables) for params in candidates]
    )
    values, probabilities, has_no_neighbors, distances = member.predict_grid(block.queries, plan)
    return [
        CandidatePredictions(
            params,
            Predictions(
                values[:, column].astype(member.y.dtype),
                None if probabilities is None else probabilities[:, column],
                has_no_neighbors[:, column],
                distances,
            ),
            member.points[0].nbytes,
        )
        for column, params in enumerate(candidates)
    ]
