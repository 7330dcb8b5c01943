"""A typed and validated table, ready to be split."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.schema import Schema
from knn_lab.utils.diagnostics import Diagnostic

_ROW_FIELDS = ("y", "rows", "groups", "times", "in_test_file", "weights", "ids", "positions")
_HASH_CHUNK_ROWS = 4096


@dataclass(frozen=True, repr=False)
class Dataset:
    """The features, targets and row metadata of a table. Every array has shape (n_rows,).

    Parameters
    ----------
    name : str
    source : str
        The file, or the name of the built-in table.
    schema : Schema
    features : ColumnBlocks
    y : ndarray
        Indices into `schema.classes` (int64), or regression targets (float64).
    rows : ndarray
        Row numbers in the source, as a spreadsheet shows them.
    groups : ndarray or None
        Integer codes of `split.group`; -1 if missing.
    times : ndarray or None
        Values of `split.time`, with dates in days; NaN if missing.
    in_test_file : ndarray or None
        The mask of the rows from `dataset.test_path`.
    positive_class : int or None
    weights : ndarray or None
        Positive row weights.
    ids : ndarray or None
        The cells of `dataset.id` as strings.
    positions : ndarray or None
        0-based indices among the source's data rows, as `DataFrame.iloc` takes them.
    identifiers : dict of str to ndarray
        By column name, the integer codes (-1 if missing) of the identifiers that repeat and are
        not features. Empty after `take` and with a test file.
    diagnostics : list of Diagnostic
    content_hash : str
        Of the complete table, also after `take`.

    Examples
    --------
    >>> from knn_lab.data.load import load_arrays
    >>> dataset = load_arrays([[0.5], [1.5], [2.5]], [3.5, 1.5, 2.5], keep_order=True)
    >>> dataset.take(np.array([2])).features.scalars
    array([[2.5]])
    """

    name: str
    source: str
    schema: Schema
    features: ColumnBlocks
    y: np.ndarray
    rows: np.ndarray
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    in_test_file: np.ndarray | None = None
    positive_class: int | None = None
    weights: np.ndarray | None = None
    ids: np.ndarray | None = None
    positions: np.ndarray | None = None
    identifiers: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    content_hash: str = ""

    def __len__(self) -> int:
        return len(self.y)

    def get_row_arrays(self) -> dict[str, Any]:
        """Return the arrays that are set, by field name."""
        return {name: array for name in _ROW_FIELDS if (array := getattr(self, name)) is not None}

    def take(self, indices: np.ndarray) -> Dataset:
        """Return the rows that `indices` or a mask selects."""
        arrays = {name: array[indices] for name, array in self.get_row_arrays().items()}
        return replace(self, features=self.features[indices], identifiers={}, **arrays)


def hash_rows(features: ColumnBlocks | np.ndarray, *extra: np.ndarray | None) -> np.ndarray:
    """Return a uint64 hash of each row, equal for rows of equal content.

    Parameters
    ----------
    features : ColumnBlocks, or ndarray of shape (n_rows, n_columns)
    *extra : ndarray of shape (n_rows,) or None
        Further numeric columns.
    """
    blocks = features if isinstance(features, ColumnBlocks) else ColumnBlocks(features)
    hashes = np.zeros(len(blocks), np.uint64)
    for column in [*blocks.scalars.T, *(column for column in extra if column is not None)]:
        hashes = _mix(hashes ^ np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64))
    for text in blocks.texts:
        hashes = _mix(hashes ^ pd.util.hash_array(text))
    for matrix in blocks.vectors:
        salts = _mix(np.arange(matrix.shape[1], dtype=np.uint64))
        for start in range(0, len(matrix), _HASH_CHUNK_ROWS):
            rows = slice(start, start + _HASH_CHUNK_ROWS)
            bits = np.where(np.isnan(matrix[rows]), np.inf, matrix[rows]).view(np.uint32)
            hashes[rows] = _mix(hashes[rows] ^ (bits * (salts | 1)).sum(axis=1))
    return hashes


def _mix(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 mixing step (Steele, Lea and Flood 2014)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> 31
