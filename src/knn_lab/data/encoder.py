"""Converting a table's cells to the values of typed columns, in training and in prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import (
    MISSING_TOKENS,
    NUMERIC_MISSING_TOKENS,
    ParsedColumn,
    merge_tokens,
)
from knn_lab.data.parsing.booleans import parse_booleans
from knn_lab.data.parsing.categories import encode_levels
from knn_lab.data.parsing.dates import parse_dates
from knn_lab.data.parsing.durations import convert_to_seconds, parse_durations
from knn_lab.data.parsing.format_resolver import FormatResolver
from knn_lab.data.parsing.numbers import parse_numbers
from knn_lab.data.parsing.texts import parse_texts
from knn_lab.data.parsing.vectors import parse_vectors
from knn_lab.data.table import ReadOptions, Table, find_name_indices, join_truncated
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import suggest_choices


class TableEncoder:
    """Encodes the chunks of one table, with the same formats in each.

    With `is_training`, the types were inferred from this table, so errors suggest overriding them.
    """

    def __init__(self, options: ReadOptions, *, is_training: bool = False) -> None:
        self._options, self._is_training = options, is_training
        self.extra_missing = (*options.training_format.missing, *options.settings.missing)
        self.missing = merge_tokens(NUMERIC_MISSING_TOKENS, self.extra_missing)
        self.decimal = FormatResolver("decimal", options)
        self.date_order = FormatResolver("date_order", options)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.decimal.diagnostics, *self.date_order.diagnostics]

    def encode(self, table: Table, columns: Sequence[Column]) -> ColumnBlocks:
        """Find `columns` in `table` by name, parse them and return their values."""
        indices = locate_columns(columns, table.names, table.source, table.layout_hint)
        by_index = dict(zip(indices, columns, strict=True))
        for index, column in by_index.items():
            if not column.strict and pa.types.is_duration(table.columns[index].type):
                table = replace(table, columns=list(table.columns))
                table.columns[index] = convert_to_seconds(table.columns[index])
        return self.resolve(table, by_index, self.parse(table, by_index))

    def parse(self, table: Table, columns: dict[int, Column]) -> dict[int, ParsedColumn]:
        """Parse the numbers, booleans, dates and durations among `columns`, keyed by index."""
        missing = self.missing
        numeric = {i: c for i, c in columns.items() if c.type in ("number", "boolean")}
        numbers = parse_numbers([table.columns[i] for i in numeric], [*numeric.values()], missing)
        parsed = dict(zip(numeric, numbers, strict=True))
        for index, column in columns.items():
            if column.type == "boolean":
                parsed[index] = parse_booleans(table.columns[index], parsed[index])
            elif column.type == "date":
                parsed[index] = parse_dates(table.columns[index], column, missing)
            elif column.type == "duration":
                parsed[index] = parse_durations(table.columns[index], column, missing)
        return parsed

    def observe(self, parsed_columns: Iterable[ParsedColumn]) -> None:
        """Record the formats that these columns show, for columns whose own cells are ambiguous."""
        for parsed in parsed_columns:
            self._get_resolver(parsed.column).observe(parsed)

    def resolve(
        self, table: Table, columns: dict[int, Column], parsed: dict[int, ParsedColumn]
    ) -> ColumnBlocks:
        """Return the values of `columns`, keyed by index in `table`. Consumes `parsed`."""
        self.observe(parsed.values())
        scalar_count = sum(column.block_index == 0 for column in columns.values())
        scalars = np.empty((len(table), scalar_count), order="F")
        scalar_outputs, texts, vectors = iter(scalars.T), [], []
        for index, column in columns.items():
            cells, is_invalid = table.columns[index], None
            if column.type == "category":
                next(scalar_outputs)[:] = encode_levels(cells, column, self.extra_missing)
            elif column.type == "text":
                texts.append(parse_texts(cells, merge_tokens(MISSING_TOKENS, self.extra_missing)))
            elif column.type == "vector":
                values, is_invalid = parse_vectors(cells, column.dimension, self.missing)
                vectors.append(values)
            else:
                values = self._get_resolver(column).resolve(table, index, parsed[index])
                is_invalid = np.isnan(values) & ~parsed.pop(index).is_missing
                next(scalar_outputs)[:] = values
            if is_invalid is not None and is_invalid.any():
                raise self._make_invalid_value_error(table, index, column, is_invalid)
        scalars += 0.0  # -0.0 becomes 0.0
        return ColumnBlocks(scalars, tuple(texts), tuple(vectors))

    def _get_resolver(self, column: Column) -> FormatResolver:
        return self.date_order if column.type == "date" else self.decimal

    def _make_invalid_value_error(
        self, table: Table, index: int, column: Column, is_invalid: np.ndarray
    ) -> UserError:
        advice = "Correct those cells"
        if self._options.is_streaming or self._is_training:
            option = self._options.format_option("missing", "WORD")
            advice += f", or read a word as missing with {option}"
        if self._is_training:
            advice += (
                ". If the column holds codes or labels, add it to dataset.categorical; "
                "dataset.drop removes it"
            )
        return UserError(
            f"Column {column.name!r} of {table.source} holds {_describe_values(column)}, but not "
            f"in {table.format_cells(index, is_invalid)}. {advice}."
        )


def locate_columns(
    columns: Sequence[Column], names: Sequence[str], source: str, layout_hint: str = ""
) -> list[int]:
    """Return the index in `names` of each column. Raise UserError if one is absent."""
    requested = [column.name for column in columns]
    indices = find_name_indices(requested, names)
    exact = set(names).intersection(requested)
    # One column cannot match both "a" exactly and "A" by case.
    absent = [
        name
        for name, index in zip(requested, indices, strict=True)
        if index is None or (names[index] != name and names[index] in exact)
    ]
    if absent:
        raise UserError(
            f"{source} has no column {join_truncated(list(map(repr, absent)))}, which the model "
            f"needs. {suggest_choices(absent[0], names)} {layout_hint}".strip()
        )
    return [index for index in indices if index is not None]


def _describe_values(column: Column) -> str:
    form = "times of day" if column.resolution == "time" else "dates"
    zone = f" with a UTC offset (they are converted to {column.timezone})"
    numbers = {"": "numbers", "%": "percentages, such as 12%"}
    return {
        "number": numbers.get(column.unit, f"numbers in {column.unit}"),
        "boolean": "true or false",
        "date": form + (zone if column.timezone else " without a time zone") * column.strict,
        "duration": "durations, such as 1:30:00 or 90 min",
        "vector": f"lists of {column.dimension:,} finite numbers",
    }[column.type]
