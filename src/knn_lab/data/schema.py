"""The columns that a model was trained on, and how new rows are read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from knn_lab.config.dataset import DatasetSettings
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.column import COLUMN_TYPES, Column, read_json_fields
from knn_lab.data.parsing.categories import convert_labels
from knn_lab.data.table import ReadOptions, SourceFormat, Table, find_name_index
from knn_lab.exceptions import UserError
from knn_lab.utils.text import pluralize, suggest_choices
lazy from knn_lab.data.encoder import TableEncoder
lazy from knn_lab.data.io.footer import remove_footer
lazy from knn_lab.data.io.readers import read_chunks
lazy from knn_lab.data.lookup import LookupEncoder

# The keys of model.json are a file format: key -> field.
_JSON_FIELDS = {
    **{key: key for key in ("target", "task", "classes")},
    **{"text_labels": "has_string_labels", "id": "id_column"},
}
_SOURCE_JSON_FIELDS = {
    **{key: key for key in ("encoding", "separator", "decimal", "date_order", "missing")},
    **{"header": "has_header", "source_columns": "column_names", "target_index": "target_index"},
}


@dataclass(frozen=True)
class Schema:
    """The feature columns and the target of a training table.

    Parameters
    ----------
    columns : tuple of Column
        In the order of `ColumnBlocks`: scalars, then texts, then vectors.
    target : str
    task : {"classification", "regression"}
    classes : tuple of str
        The class labels as written.
    source_format : SourceFormat
    has_string_labels : bool
        Whether a typed source, such as a DataFrame, held the labels as strings.
    id_column : str or None
        The column named by `dataset.id`.
    has_verbatim_names : bool
        Whether the training source labels each column by exactly its name. Not saved.

    Examples
    --------
    >>> columns = Column("mass", "number", unit="kg"), Column("sex", "category", ("f", "m"))
    >>> Schema(columns, "age", "regression").encode({"sex": "M", "mass": "4.5 kg"}).scalars
    array([[4.5, 1. ]])
    """

    columns: tuple[Column, ...]
    target: str
    task: str
    classes: tuple[str, ...] = ()
    source_format: SourceFormat = field(default_factory=SourceFormat)
    has_string_labels: bool = False
    id_column: str | None = None
    has_verbatim_names: bool = field(default=True, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}  # without caches

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_names(self) -> list[str]:
        """The training table's columns in their order, with dropped ones, without the target."""
        return list(self.source_format.input_names) or self.names

    @cached_property
    def scalar_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.block_index == 0)

    @cached_property
    def categorical(self) -> np.ndarray:
        """The mask of the categories among `scalar_columns`."""
        return np.array([column.type == "category" for column in self.scalar_columns], bool)

    @property
    def labels(self) -> np.ndarray:
        """The classes in their natural type: 0 and 1 are integers, 01 and 02 are strings."""
        if self.has_string_labels:
            return np.array(self.classes, object)
        return convert_labels(self.classes)

    def get_column_index(self, name: str) -> int:
        """Return the index in `columns` of `name`, in any letter case."""
        if (index := find_name_index(name, self.names)) is None:
            raise UserError(
                f"{name!r} is not a column of the model. {suggest_choices(name, self.names)}"
            )
        return index

    def format_type_counts(self) -> str:
        """Return the number of columns of each type, as in "3 numbers, 1 date, 2 categories"."""
        counts = Counter(column.type for column in self.columns)
        parts = (pluralize(counts[name], name) for name in COLUMN_TYPES if counts[name])
        return ", ".join(parts).replace("categorys", "categories")

    def encode(self, X: Any) -> ColumnBlocks:
        """Encode raw rows in memory.

        Parameters
        ----------
        X : DataFrame, records, one record, or array-like of shape (n_rows, n_inputs)
            Named columns may have any order and letter case. An array's columns are `input_names`.

        Returns
        -------
        ColumnBlocks

        Raises
        ------
        UserError
            If a column is absent, or a cell contradicts its column's type, unit or time zone.
        """
        return self._lookup_encoder.encode(X)

    def encode_file(
        self, path: str | Path, settings: DatasetSettings | None = None
    ) -> Iterator[tuple[Table, ColumnBlocks]]:
        """Read and encode a file in chunks, for the predict command.

        Parameters
        ----------
        path : str or Path
        settings : DatasetSettings, optional
            The reading options that the user passed as flags.

        Yields
        ------
        table : Table
            The chunk's raw cells. Its `diagnostics` include those of the earlier chunks.
        blocks : ColumnBlocks
        """
        options = ReadOptions(settings or DatasetSettings(), self.names, self.source_format)
        options = replace(options, is_streaming=True)
        encoder, table = TableEncoder(options), None
        for chunk in read_chunks(path, options):
            # Totals can be verified only in a chunk that has all the summed rows.
            table = (
                remove_footer(chunk) if table is None else chunk.add_diagnostics(*table.diagnostics)
            )
            blocks = encoder.encode(table, self.columns)
            yield table.add_diagnostics(*encoder.diagnostics), blocks

    @cached_property
    def _lookup_encoder(self) -> LookupEncoder:
        options = ReadOptions(expected_names=self.names, training_format=self.source_format)
        return LookupEncoder(self.columns, options)

    def to_json(self) -> dict[str, Any]:
        """Return the `schema` object of model.json. Its keys are a file format."""
        return {
            "version": 2,
            "columns": [column.to_json() for column in self.columns],
            **{key: getattr(self, name) for key, name in _JSON_FIELDS.items()},
            **{key: getattr(self.source_format, name) for key, name in _SOURCE_JSON_FIELDS.items()},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Schema:
        """Invert `to_json`. An object without "version" is from a format 1 model."""
        columns = tuple(map(Column.from_json, stored["columns"]))
        if "version" not in stored:
            columns = tuple(replace(column, strict=False) for column in columns)
        source = SourceFormat(**read_json_fields(stored, _SOURCE_JSON_FIELDS))
        return cls(columns, source_format=source, **read_json_fields(stored, _JSON_FIELDS))
