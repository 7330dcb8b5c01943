"""Reading in-memory data: DataFrames, records and arrays."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from knn_lab.data.cells import convert_objects
from knn_lab.data.io import limits
from knn_lab.data.io.matrix import VECTOR_NAME, convert_to_vectors, is_embedding
from knn_lab.data.table import ReadOptions, Table, get_name_key, join_truncated
from knn_lab.exceptions import UserError

FRAME_SOURCE = "the DataFrame"
_SEQUENCE_TYPES = (list, tuple, np.ndarray)


def read_frame(frame: pd.DataFrame) -> Table:
    columns = [convert_series(series) for _, series in frame.items()]
    return Table.from_columns(FRAME_SOURCE, frame.columns, columns)


def convert_series(series: pd.Series) -> pa.Array:
    if series.dtype != object:
        with suppress(pa.ArrowException, TypeError):  # sparse, or categories of mixed types
            is_numpy = isinstance(series.dtype, np.dtype)
            cells = pa.array(series.to_numpy() if is_numpy else series.array, from_pandas=True)
            value_type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
            if not isinstance(value_type, pa.ExtensionType):  # periods and intervals
                return cells
    return convert_objects(series.astype(object).where(series.notna(), None).tolist())


def convert_cell(cell: Any) -> pa.Array:
    """Convert one value as a DataFrame of one row would be."""
    return convert_objects([cell]) if isinstance(cell, str) else convert_series(pd.Series([cell]))


def get_record(data: Any, vector_names: Iterable[str]) -> Mapping[Any, Any] | None:
    """Return `data` as a mapping if it is one record, else None."""
    if isinstance(data, list) and len(data) == 1 and isinstance(data[0], Mapping):
        return data[0]
    if isinstance(data, Mapping):
        # A mapping of columns holds only sequences, and sequences of vectors.
        first_cells = (next(iter(data.get(name, ())), None) for name in vector_names)
        is_columnar = all(map(pd.api.types.is_list_like, data.values()))
        return None if is_columnar and not any(map(np.isscalar, first_cells)) else data
    return data.to_dict() if isinstance(data, pd.Series) else None


def move_index_to_columns(
    frame: pd.DataFrame, names: Iterable[str | None], *, include_dates: bool = False
) -> pd.DataFrame:
    """Make a column of each index level in `names`. An unnamed level of dates is "index"."""
    for level in range(frame.index.nlevels):
        values = frame.index.get_level_values(level)
        is_date = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex)
        if values.name is None and not is_date:
            continue
        name = "index" if values.name is None else str(values.name)
        is_selected = (is_date and include_dates) or has_name(names, name)
        if is_selected and not has_name(frame.columns, name):
            # A padded label is not verbatim, so the MLflow signature will not require the column.
            frame = frame.assign(**{f"{name} ": values})
    return frame


def has_name(labels: Iterable[Any], name: str) -> bool:
    return get_name_key(name) in {get_name_key(str(label)) for label in labels}


def convert_to_frame(data: Any, options: ReadOptions) -> pd.DataFrame:
    """Convert new rows to a DataFrame. An array gets the names of the training table."""
    if isinstance(data, pd.DataFrame):
        data = move_index_to_columns(data, options.expected_names)
        input_names = options.training_format.input_names
        if (
            not isinstance(data.columns, pd.RangeIndex)
            or not input_names
            or any(map(str.isdigit, input_names))
        ):
            return data
        data = data.to_numpy()  # pd.DataFrame(array) has no names either
    if hasattr(data, "toarray"):
        data = _convert_to_matrix(data)
    if hasattr(data, "__arrow_c_stream__"):  # Arrow and Polars tables
        return move_index_to_columns(pa.table(data).to_pandas(), options.expected_names)
    if not pd.api.types.is_list_like(data):
        raise UserError(f"Expected a DataFrame, records or an array, got {type(data).__name__}.")
    is_array = isinstance(data, np.ndarray) and data.dtype.names is None
    is_nested = isinstance(data, list | tuple) and data and isinstance(data[0], _SEQUENCE_TYPES)
    if not (is_array or is_nested) or not options.training_format.column_names:
        return pd.DataFrame(data)
    matrix = _convert_to_matrix(data)
    names = get_matrix_names(matrix.shape[1], options, "X")
    if len(names) < matrix.shape[1]:
        return _make_vector_frame(matrix, names[0])
    return pd.DataFrame(matrix, columns=names, copy=False)


def get_matrix_names(column_count: int, options: ReadOptions, source: object) -> list[str]:
    """Name the columns of a new array by position. One name for all denotes a vector column."""
    input_names, features = options.training_format.input_names, set(options.expected_names)
    feature_names = [name for name in input_names if name in features]
    for names in (input_names, feature_names, options.training_format.column_names):
        if len(names) == column_count and len(input_names) > 1:
            return list(names)
    if len(feature_names) == 1:
        return feature_names
    raise UserError(
        f"{source} has {column_count} columns, but the model expects {len(input_names)}, in this "
        f"order: {join_truncated(input_names)}."
    )


def join_target(X: Any, y: Any) -> tuple[pd.DataFrame, str]:
    """Return `X` as a DataFrame with `y` appended by position, and the name of that column.

    An array of embeddings becomes the vector column "X"; any other array the columns x0, x1, ...
    """
    if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame | pd.Series):
        X = pa.table(X).to_pandas()
    if not isinstance(X, pd.DataFrame):
        matrix = _convert_to_matrix(X)
        if is_embedding(matrix):
            X = _make_vector_frame(matrix, VECTOR_NAME)
        else:
            X = pd.DataFrame(matrix, columns=[f"x{i}" for i in range(matrix.shape[1])], copy=False)
    name = getattr(y, "name", None)
    return append_column(X, y, name if isinstance(name, str) and name.strip() else "y")


def append_column(frame: pd.DataFrame, values: Any, name: str) -> tuple[pd.DataFrame, str]:
    """Return a copy of `frame` with `values` appended by position, and their unique name."""
    if not isinstance(values, pd.Series):
        array = np.asarray(values, object if isinstance(values, list | tuple) else None)
        if array.ndim == 2 and array.shape[1] > 1:
            raise UserError(f"{name} has {array.shape[1]} columns, but one is supported.")
        values = pd.Series(array.ravel())
    if len(values) != len(frame):
        raise UserError(f"X has {len(frame):,} rows, but {name} has {len(values):,}.")
    name, existing = name.strip(), {str(label).strip() for label in frame.columns}
    while name in existing:
        name += "_"
    parts = [frame.reset_index(drop=True), values.reset_index(drop=True).rename(name)]
    return pd.concat(parts, axis=1), name


def _convert_to_matrix(data: Any) -> np.ndarray:
    if hasattr(data, "toarray"):  # SciPy's sparse arrays
        limits.check_size("X", *data.shape)
        return data.toarray()
    # As objects, numbers beside strings keep their type.
    matrix = np.asarray(data, object if isinstance(data, list | tuple) else None)
    if matrix.ndim < 2:
        raise UserError(
            f"X must have shape (n_rows, n_columns), got {matrix.shape}. Use X.reshape(1, -1) for "
            "one row, or X.reshape(-1, 1) for one column."
        )
    return matrix.reshape(len(matrix), math.prod(matrix.shape[1:]))  # such as images


def _make_vector_frame(matrix: np.ndarray, name: str) -> pd.DataFrame:
    try:
        return pd.DataFrame({name: pd.arrays.ArrowExtensionArray(convert_to_vectors(matrix))})
    except ValueError as error:
        raise UserError(
            f"X must hold the numbers of the vector column {name!r}: {error}"
        ) from error
