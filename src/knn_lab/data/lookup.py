"""Encoding a few in-memory rows with low latency.

A parser call has a fixed cost per column, which dominates for one row. So a cell that is already a
number is copied, and a category or boolean is looked up among earlier results of the parsers. Every
other column goes to `TableEncoder`, which alone holds the parsing rules.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.cells import normalize_type
from knn_lab.data.column import Column
from knn_lab.data.encoder import TableEncoder, locate_columns
from knn_lab.data.io.frame import (
    FRAME_SOURCE,
    convert_cell,
    convert_series,
    convert_to_frame,
    get_record,
    read_frame,
)
from knn_lab.data.parsing.base import merge_tokens
from knn_lab.data.parsing.numbers import MAX_MAGNITUDE, get_missing_codes
from knn_lab.data.table import ReadOptions, Table, normalize_names

MAX_LOOKUP_ROWS = 64
MAX_CACHED_CELLS = 1000  # per column, beyond its levels
_NUMBER_TYPES = frozenset({float, int, type(None), np.float64, np.int64})
_KEY_TYPES = _NUMBER_TYPES | {str, bool, np.bool_}
_is_number = np.frompyfunc(lambda cell: type(cell) in _NUMBER_TYPES, 1, 1)


class LookupEncoder:
    """Encodes in-memory rows as `TableEncoder` does, and caches its results per cell."""

    def __init__(self, columns: Sequence[Column], options: ReadOptions) -> None:
        self._columns, self._options = columns, options
        scalars = [column for column in columns if column.block_index == 0]
        self._scalar_count = len(scalars)
        self._vector_names = [column.name for column in columns if column.type == "vector"]
        self._number_indices = np.flatnonzero(
            [column.type == "number" and column.unit != "%" for column in scalars]
        )
        self._missing_codes = get_missing_codes(merge_tokens((), options.training_format.missing))
        self._caches: dict[int, dict[Any, float]] = {
            index: {level: code for code, level in enumerate(column.categories)}
            for index, column in enumerate(scalars)
            if column.type in ("category", "boolean")
        }
        self._layout: tuple[list[Any], np.ndarray] | None = None  # of the latest input

    def encode(self, data: Any) -> ColumnBlocks:
        record = get_record(data, self._vector_names)
        if record is not None:
            labels, cells = list(record), np.fromiter(record.values(), object, len(record))[None]
        else:
            frame = convert_to_frame(data, self._options)
            if len(frame) > MAX_LOOKUP_ROWS:
                return TableEncoder(self._options).encode(read_frame(frame), self._columns)
            labels, cells = frame.columns.tolist(), _get_cells(frame)
        source_indices = self._locate(labels)
        cells = cells[:, source_indices[: self._scalar_count]]
        scalars, is_encoded = self._look_up(cells)

        pending = np.flatnonzero(~is_encoded).tolist()
        if not pending:
            return ColumnBlocks(scalars)
        if record is not None:
            arrays = [convert_cell(record[labels[index]]) for index in source_indices[pending]]
        else:
            arrays = [convert_series(frame.iloc[:, index]) for index in source_indices[pending]]
        columns = [self._columns[index] for index in pending]
        names = [column.name for column in columns]
        table = Table.from_columns(FRAME_SOURCE, names, arrays)
        parsed = TableEncoder(self._options).encode(table, columns)
        for index, values in zip(pending, parsed.scalars.T, strict=False):
            scalars[:, index] = values
            self._store(index, cells[:, index], values)
        return ColumnBlocks(scalars, parsed.texts, parsed.vectors)

    def _locate(self, labels: list[Any]) -> np.ndarray:
        layout = self._layout
        if layout is None or layout[0] != labels:
            names = normalize_names(FRAME_SOURCE, labels)
            indices = locate_columns(self._columns, names, FRAME_SOURCE)
            self._layout = layout = labels, np.array(indices)
        return layout[1]

    def _look_up(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scalars, and the mask of the columns that need no parser."""
        scalars, is_encoded = np.empty(cells.shape), np.zeros(len(self._columns), bool)
        indices = self._number_indices
        indices = indices[_is_number(cells[:, indices]).astype(bool).all(axis=0)]
        try:
            scalars[:, indices] = numbers = cells[:, indices].astype(np.float64) + 0.0
        except OverflowError:
            return scalars, is_encoded
        is_special = np.abs(numbers) > MAX_MAGNITUDE
        for code in self._missing_codes:
            is_special |= numbers == code
        is_encoded[indices] = ~is_special.any(axis=0)

        by_column = cells[:, list(self._caches)].T.tolist()
        for (index, cache), column_cells in zip(self._caches.items(), by_column, strict=True):
            codes = [cache.get(_get_key(cell)) for cell in column_cells]
            if None not in codes:
                scalars[:, index], is_encoded[index] = codes, True
        return scalars, is_encoded

    def _store(self, index: int, cells: np.ndarray, values: np.ndarray) -> None:
        cache = self._caches.get(index)
        if (
            cache is not None
            and len(cache) < len(self._columns[index].categories) + MAX_CACHED_CELLS
        ):
            keys = map(_get_key, cells)
            cache.update(
                (k, v) for k, v in zip(keys, values.tolist(), strict=True) if k is not None
            )


def _get_key(cell: Any) -> Any:
    """Return a cache key that distinguishes True from 1 and equates NaNs; None if there is none."""
    if type(cell) is str:
        return cell
    return (type(cell), cell if cell == cell else None) if type(cell) in _KEY_TYPES else None


def _get_cells(frame: pd.DataFrame) -> np.ndarray:
    """Return the cells as objects, with float32 converted as `normalize_type` does."""
    cells = frame.to_numpy(dtype=object, copy=True)
    dtypes = frame.dtypes.tolist()
    indices = [i for i, d in enumerate(dtypes) if getattr(d, "numpy_dtype", d).type is np.float32]
    if indices:
        block = cells[:, indices]
        floats = normalize_type(pa.array(block.ravel(), pa.float32(), from_pandas=True))
        cells[:, indices] = floats.to_numpy().reshape(block.shape)
    return cells
