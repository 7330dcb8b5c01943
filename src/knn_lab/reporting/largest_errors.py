"""The test rows with the largest errors, each with the training rows behind its prediction."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from knn_lab.data.dataset import Dataset
from knn_lab.data.parsing.dates import SECONDS_PER_DAY
from knn_lab.reporting.plots.classes import get_predicted_codes, get_test_probabilities
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.formatting import format_number

MAX_ROWS = 5
MAX_NEIGHBORS = 5
MAX_COLUMNS = 4


@dataclass(frozen=True)
class TableRow:
    row: int  # its number in the user's file
    id: str | None
    target: str
    cells: list[str]
    weight: str = ""
    distance: str = ""


@dataclass(frozen=True)
class PredictionError:
    predicted: str
    test_row: TableRow
    neighbors: list[TableRow]


@dataclass(frozen=True)
class LargestErrors:
    columns: list[str]  # those with the greatest feature weights
    errors: list[PredictionError]


def find_largest_errors(result: ExperimentResult) -> LargestErrors:
    train, test, model = result.train, result.test, result.tested_model
    schema = train.schema
    column_indices = sorted(
        (index for index, column in enumerate(schema.columns) if column.type != "vector"),
        key=lambda index: -result.feature_weights[schema.names[index]],
    )[:MAX_COLUMNS]

    def make_row(dataset: Dataset, index: int, *weight_and_distance: str) -> TableRow:
        return TableRow(
            dataset.rows[index],
            None if dataset.ids is None else dataset.ids[index],
            _format_target(dataset, dataset.y[index]),
            [_format_cell(dataset, index, column) for column in column_indices],
            *weight_and_distance,
        )

    errors, neighbor_count = [], min(model.n_neighbors, MAX_NEIGHBORS)
    for test_index in _rank_errors(result):
        output = model.predict_encoded(test.features[[test_index]], n_neighbors=neighbor_count)
        table = output.neighbors
        assert table is not None
        neighbors = [
            make_row(train, index, f"{weight:.1%}", format_number(distance))
            for index, weight, distance in zip(
                table.indices[0], table.weights[0], table.distances[0], strict=True
            )
            if index >= 0
        ]
        predicted = _format_target(test, output.values[0])
        errors.append(PredictionError(predicted, make_row(test, test_index), neighbors))
    return LargestErrors([schema.names[index] for index in column_indices], errors)


def _rank_errors(result: ExperimentResult) -> np.ndarray:
    """Return the test indices of the largest residuals, or of the most confident mistakes."""
    y = result.test.y
    if result.test.schema.task == "regression":
        errors = np.abs(y - result.test_predictions["y_pred"].to_numpy(float))
    else:
        predicted, probabilities = get_predicted_codes(result), get_test_probabilities(result)
        rows = np.arange(len(y))
        errors = (predicted != y) * (2 + probabilities[rows, predicted] - probabilities[rows, y])
    largest = np.argsort(-errors, kind="stable")[:MAX_ROWS]
    return largest[errors[largest] > 0]


def _format_target(dataset: Dataset, value: float) -> str:
    if dataset.schema.task == "regression":
        return _format_value(value)
    return dataset.schema.classes[int(value)]


def _format_cell(dataset: Dataset, row: int, column_index: int) -> str:
    column, features = dataset.schema.columns[column_index], dataset.features
    if column.type == "text":
        return features.texts[column_index - features.scalars.shape[1]][row] or "missing"
    value = features.scalars[row, column_index]
    if np.isnan(value):
        return "missing"
    match column.type:
        case "category":
            return column.categories[int(value)] if value >= 0 else "unseen"
        case "duration":
            return str(timedelta(seconds=value))
        case "date":
            timestamp = str(np.datetime64(round(value * SECONDS_PER_DAY), "s"))
            if column.resolution == "time":
                return timestamp.partition("T")[2]
            return timestamp.removesuffix("T00:00:00").replace("T", " ")
    return _format_value(value)


def _format_value(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
