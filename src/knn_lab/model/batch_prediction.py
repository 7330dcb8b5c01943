"""The columns that the `predict` command and the served model return, and whole-file prediction."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from knn_lab.config.dataset import DatasetSettings
from knn_lab.exceptions import UserError
from knn_lab.model.checks import InputCheck
from knn_lab.model.conformal import DEFAULT_LEVEL
from knn_lab.model.explanation import NeighborTable
from knn_lab.model.model import Model, ModelOutput
from knn_lab.model.prediction_writer import open_prediction_writer
from knn_lab.utils.text import pluralize

MAX_OUTPUT_CELLS = 2_000_000  # in memory at once
SET_SEPARATOR = " | "


def predict_frame(
    model: Model,
    X: Any,
    *,
    level: float = DEFAULT_LEVEL,
    n_neighbors: int | None = None,
) -> pd.DataFrame:
    """Return the columns that `predict_file` adds, for raw rows `X`. Labels keep their type."""
    output = model.predict_all(
        X,
        level=level,
        n_neighbors=model.n_neighbors if n_neighbors is None else n_neighbors,
    )
    columns = _build_columns(model, output, pa.array(model.schema.labels))
    return pa.table(columns).to_pandas(integer_object_nulls=True)


def predict_file(
    model: Model,
    source: Path,
    destination: Path,
    settings: DatasetSettings,
    *,
    level: float = DEFAULT_LEVEL,
    n_neighbors: int | None = 0,
    allow_scale_change: bool = False,
) -> list[str]:
    """Write the columns of `source` and their predictions to `destination`, a chunk at a time.

    Parameters
    ----------
    model : Model
        The fitted model.
    source, destination : Path
        The input file, and the .csv, .tsv or .parquet file to write atomically.
    settings : DatasetSettings
        Options for reading `source`.
    level : float, default=0.9
        The coverage of the prediction intervals or sets.
    n_neighbors : int or None, default=0
        The number of neighbors to list for each row. None is the model's.
    allow_scale_change : bool, default=False
        Continue if a column seems to be in another unit.

    Returns
    -------
    list of str
        Notes for the user.
    """
    if destination.exists() and source.exists() and destination.samefile(source):
        raise UserError(f"The output would replace the input, {source}. Name another with -o.")
    n_neighbors = model.n_neighbors if n_neighbors is None else n_neighbors
    check = InputCheck(model.statistics, str(source), allow_scale_change, "--allow-scale-change")
    labels = pa.array(model.schema.classes)
    batch_size = MAX_OUTPUT_CELLS // (len(labels) + 5 * n_neighbors + 5) + 1
    row_count = 0
    with open_prediction_writer(destination) as write_columns:
        for table, features in model.schema.encode_file(source, settings):
            row_count += len(table)
            for start in range(0, len(table), batch_size):
                rows = slice(start, start + batch_size)
                batch, blocks = table.slice(rows), features[rows]
                output = model.predict_encoded(blocks, level=level, n_neighbors=n_neighbors)
                check.add(blocks, output.flags, batch.rows)
                added = _build_columns(model, output, labels)
                names = [_avoid_collision(name, added, table.names) for name in table.names]
                write_columns([*names, *added], [*batch.columns, *added.values()])
        check_notes = check.finish()
    return [
        *(diagnostic.message for diagnostic in table.diagnostics),
        *(
            f"The input's column {old!r} is written as {new!r}."
            for old, new in zip(table.names, names, strict=True)
            if old != new
        ),
        *check_notes,
        f"Wrote {pluralize(row_count, 'prediction')} to {destination}.",
    ]


def _build_columns(model: Model, output: ModelOutput, labels: pa.Array) -> dict[str, pa.Array]:
    classes = model.schema.classes
    columns = {"prediction": _decode_targets(pa.array(output.values), labels)}
    if output.probabilities is not None:
        for name, probabilities in zip(classes, output.probabilities.T, strict=True):
            columns[f"proba_{name}"] = pa.array(probabilities)
    if output.sets is not None:
        columns["prediction_set"] = format_sets(output.sets, classes)
    if output.interval is not None:
        columns["prediction_low"], columns["prediction_high"] = map(pa.array, output.interval)
    columns["flags"] = pa.array(output.format_flags(), pa.string())
    if output.neighbors is not None:
        columns |= _build_neighbor_columns(model, output.neighbors, labels)
    return columns


def _build_neighbor_columns(
    model: Model, neighbors: NeighborTable, labels: pa.Array
) -> dict[str, pa.Array]:
    training, columns = model.training, {}
    for rank, (indices, distances, weights) in enumerate(
        zip(neighbors.indices.T, neighbors.distances.T, neighbors.weights.T, strict=True), start=1
    ):
        prefix, is_absent = f"neighbor_{rank}", indices < 0
        columns[f"{prefix}_row"] = pa.array(training.rows[indices], mask=is_absent)
        if training.ids is not None:
            columns[f"{prefix}_id"] = pa.array(training.ids[indices], pa.string(), mask=is_absent)
        columns[f"{prefix}_weight"] = pa.array(weights, mask=is_absent)
        columns[f"{prefix}_distance"] = pa.array(distances, mask=is_absent)
        targets = pa.array(training.y[indices], mask=is_absent)
        columns[f"{prefix}_label"] = _decode_targets(targets, labels)
    listed_weight = neighbors.weights.sum(axis=1, where=neighbors.indices >= 0)
    columns["unlisted_weight"] = pa.array(np.round(1 - listed_weight, 12) + 0.0)
    return columns


def _decode_targets(values: pa.Array, labels: pa.Array) -> pa.Array:
    return labels.take(values) if len(labels) else values


def format_sets(sets: np.ndarray, classes: tuple[str, ...]) -> pa.Array:
    """Join the labels of each row's prediction set; `sets` has shape (n_rows, n_classes)."""
    offsets = np.cumulative_sum(sets.sum(axis=1), include_initial=True)
    members = pa.array(classes).take(sets.nonzero()[1])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, members), SET_SEPARATOR)


def _avoid_collision(name: str, added: dict[str, pa.Array], input_names: list[str]) -> str:
    """Return a name for an input column that no added column has."""
    if name not in added:
        return name
    while name in added or name in input_names:
        name = f"input_{name}"
    return name
