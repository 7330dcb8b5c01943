"""A table's raw cells, before any column has a type, and the options for reading them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from knn_lab.config.dataset import DatasetSettings
from knn_lab.data.cells import normalize_text, normalize_type
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic

MAX_CITED_ROWS = 5
UNNAMED_PREFIX = "Unnamed: "  # followed by the column's index, as in pandas
_NUMERIC_CELL = re.compile(r"[-+$(]?\.?\d[\d.,:/ eE+-]*[%)]?")


@dataclass(frozen=True)
class SourceFormat:
    """How the training table was written. It resolves what a new table leaves ambiguous."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()  # `dataset.missing`
    has_header: bool = True
    column_names: tuple[str, ...] = ()  # all columns in their order; empty in format 1
    target_index: int = 0

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.column_names[: self.target_index] + self.column_names[self.target_index + 1 :]

    def get_positional_names(self, column_count: int) -> list[str]:
        """Name the columns of a headerless table, which may lack the target."""
        if not self.column_names:
            return [f"column_{number}" for number in range(1, column_count + 1)]
        for names in (self.input_names, self.column_names):
            if len(names) == column_count:
                return list(names)
        return [""] * column_count


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table."""

    settings: DatasetSettings = field(default_factory=DatasetSettings)
    expected_names: Sequence[str] = ()  # identify the header row and the sheet
    training_format: SourceFormat = field(default_factory=SourceFormat)
    is_streaming: bool = False  # the predict command: no row limit, and options are flags

    def format_option(self, key: str, value: str = "") -> str:
        """Return an option as the user would type it."""
        if self.is_streaming:
            return f"--{key.replace('_', '-')} {value}".strip()
        return f"dataset.{key}={value}" if value else f"dataset.{key}"

    def format_layout_hint(self, names: Sequence[str] = ()) -> str:
        """Name the options that correct a misread header with these `names`."""
        if names and 2 * sum(bool(_NUMERIC_CELL.fullmatch(name.strip())) for name in names) >= len(
            names
        ):
            return (
                "The first row looks like data. If the file has no header, set "
                f"{self.format_option('header', 'none')}; the columns are then column_1, "
                "column_2, ..."
            )
        header, sep, encoding, sheet = map(
            self.format_option, ("header", "sep", "encoding", "sheet")
        )
        return f"If the file was misread, set {header}, {sep}, {encoding} or {sheet}."


@dataclass(frozen=True)
class Table:
    """Raw cells: strings, or the native type of a typed source. An empty cell is null."""

    source: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    rows: np.ndarray  # row numbers as a spreadsheet shows them; from 0 in other sources
    positions: np.ndarray  # 0-based indices among the data rows, as pandas reads the source
    diagnostics: tuple[Diagnostic, ...] = ()
    separator: str | None = None
    encoding: str | None = None
    has_header: bool = True
    layout_hint: str = ""  # appended to errors about absent columns
    nominal_names: frozenset[str] = frozenset()  # declared categorical by the source
    has_verbatim_names: bool = True  # normalization has changed no name, and no name is generated

    @classmethod
    def from_columns(
        cls,
        source: object,
        names: Iterable[object],
        columns: Iterable[pa.Array | pa.ChunkedArray],
        rows: np.ndarray | None = None,
        **fields: Any,
    ) -> Table:
        """Build a table with normalized names and Arrow types."""
        cells = list(map(normalize_type, columns))
        positions = np.arange(len(cells[0]) if cells else 0)
        labels = list(names)
        normalized = normalize_names(str(source), labels, fields.get("layout_hint", ""))
        is_verbatim = all(
            label in ("", name) for label, name in zip(labels, normalized, strict=True)
        )
        fields["has_verbatim_names"] = is_verbatim and fields.get("has_header", True)
        rows = positions if rows is None else rows
        return cls(str(source), normalized, cells, rows, positions, **fields)

    def __len__(self) -> int:
        return len(self.rows)

    def filter(self, mask: np.ndarray) -> Table:
        if mask.all():
            return self
        arrow_mask = pa.array(mask)
        columns = [cells.filter(arrow_mask) for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[mask], positions=self.positions[mask])

    def slice(self, part: slice) -> Table:
        columns = [cells[part] for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[part], positions=self.positions[part])

    def add_diagnostics(self, *diagnostics: Diagnostic) -> Table:
        return replace(self, diagnostics=tuple(dict.fromkeys((*self.diagnostics, *diagnostics))))

    def format_cells(self, column_index: int, mask: np.ndarray | None = None) -> str:
        """Cite the first cells under `mask`, as in "row 3 ('x'), row 9 ('y') and 4 more"."""
        indices = np.arange(min(3, len(self))) if mask is None else np.flatnonzero(mask)
        cited = []
        for index in indices[:MAX_CITED_ROWS]:
            cell = self.columns[column_index][index].as_py()
            cited.append(f"row {self.rows[index]} ({'' if cell is None else str(cell)[:40]!r})")
        return join_truncated(cited, len(indices))


def normalize_names(source: str, names: Iterable[object], hint: str = "") -> list[str]:
    """Return column names as trimmed strings, and refuse duplicates."""
    normalized = [
        unicodedata.normalize("NFC", str(name)).strip().strip("\ufeff")
        or f"{UNNAMED_PREFIX}{index}"
        for index, name in enumerate(names)
    ]
    if len(set(normalized)) < len(normalized):
        [(name, _)] = Counter(normalized).most_common(1)
        raise UserError(
            f"{source} has two columns named {name!r}. Rename or remove one. {hint}".strip()
        )
    return normalized


def join_truncated(items: Sequence[str], total: int | None = None) -> str:
    """Join the first of `total` items, as in "a, b, c, d, e and 4 more"."""
    remaining = (total or len(items)) - MAX_CITED_ROWS
    return ", ".join(items[:MAX_CITED_ROWS]) + f" and {remaining:,} more" * (remaining > 0)


def split_names(entries: Iterable[object], names: Sequence[str]) -> list[str]:
    """Split the entries of a setting at commas, except those that are among `names`."""
    return [
        name.strip()
        for entry in map(str, entries)
        for name in (entry.split(",") if find_name_index(entry, names) is None else [entry])
    ]


def find_name_index(name: str, names: Sequence[str]) -> int | None:
    return names.index(name) if name in names else find_name_indices([name], names)[0]


def get_name_key(name: str) -> str:
    """Return a key that ignores letter case and spacing."""
    return " ".join(normalize_text(name).split())


def find_name_indices(requested: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the index of each requested name's exact match, or of its only match by key."""
    exact = {name: index for index, name in enumerate(names)}
    if all(name in exact for name in requested):
        return [exact[name] for name in requested]
    by_key: dict[str, int | None] = {}
    for index, key in enumerate(map(get_name_key, names)):
        by_key[key] = None if key in by_key else index
    return [exact.get(name, by_key.get(get_name_key(name))) for name in requested]
