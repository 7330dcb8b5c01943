"""Reading delimited text, such as CSV and TSV, in chunks."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from knn_lab.data.cells import contains_byte, match_regex, to_mask
from knn_lab.data.io.compression import open_binary
from knn_lab.data.io.dialect import (
    WHITESPACE,
    Dialect,
    collapse_whitespace,
    find_dialect,
    format_separator,
)
from knn_lab.data.io.footer import COMMENT_PATTERN
from knn_lab.data.table import ReadOptions, Table
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize

CHUNK_CHARACTERS = 4 << 20
MAX_ROW_CHARACTERS = 16 << 20


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Table]:
    dialect = find_dialect(path, options)
    delimiter = " " if dialect.separator == WHITESPACE else dialect.separator
    row_number = dialect.layout.first_data_row + 1
    try:
        with io.TextIOWrapper(open_binary(path), dialect.encoding) as file:
            for _ in range(dialect.skipped_line_count):
                file.readline()
            boundaries = " \t" if dialect.separator == WHITESPACE else delimiter
            for text in _iter_complete_rows(file, boundaries):
                if text is None:
                    raise UserError(
                        f"Row {row_number} of {path} opens a quote that is never closed, or has "
                        f"over {MAX_ROW_CHARACTERS:,} characters. Close or remove the quote."
                    )
                text = text if dialect.skipped_line_count else text.removeprefix("\ufeff")
                text = collapse_whitespace(text) if dialect.separator == WHITESPACE else text
                table, row_number = _parse_rows(text, delimiter, row_number, path, dialect, options)
                if '"' in text:
                    _check_quotes(table, delimiter)
                yield table
    except UnicodeError as error:
        raise UserError(
            f"{path} is not {dialect.encoding} text from row {row_number} on ({error}). "
            f"Name its encoding with {options.format_option('encoding')}, or save it as UTF-8."
        ) from error


def _iter_complete_rows(file: TextIO, delimiters: str) -> Iterator[str | None]:
    """Yield the text in chunks that end at a row boundary, and None for a row that never ends.

    Arrow's streaming reader is not used: it reads ahead on a thread, and can hang the process at
    exit if reading stops early.
    """
    interior = rf"[^{re.escape(delimiters)}\n]"  # a quote opens a cell only at its start
    rows = re.compile(rf'(?:(?:[^"\n]++|(?<!{interior})"(?:[^"]++|"")*+"|(?<={interior})")*+\n)*+')
    remainder = ""
    while (block := file.read(CHUNK_CHARACTERS)) or remainder:
        text = remainder + (block or "\n")
        match = rows.match(text) if '"' in text else None
        end = match.end() if match else text.rfind("\n") + 1
        remainder = text[end:]
        if end:
            yield text[:end]
        if len(remainder) > MAX_ROW_CHARACTERS or (remainder and not block):
            yield None


def _parse_rows(
    text: str, delimiter: str, first_number: int, path: Path, dialect: Dialect, options: ReadOptions
) -> tuple[Table, int]:
    """Return the rows of `text`, and the number of the row after them."""
    layout = dialect.layout
    fields = list(map(str, range(len(layout.names))))
    ragged_rows: list[Any] = []

    def handle_ragged_row(row: Any) -> str:
        ragged_rows.append(row)
        is_blank = not row.text.strip(f' \t"`\x1a{delimiter}')
        return "skip" if is_blank or COMMENT_PATTERN.match(row.text) else "error"

    content = pa.BufferOutputStream()
    content.write(text.encode())
    try:
        cells = pyarrow.csv.read_csv(
            content.getvalue(),
            # With threads, ragged rows have no number.
            pyarrow.csv.ReadOptions(column_names=fields, block_size=1 << 30, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(fields, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise
        row = ragged_rows[-1]
        raise UserError(
            f"Row {first_number + row.number - 1} of {path} has "
            f"{pluralize(row.actual_columns, 'field')} separated by "
            f"{format_separator(dialect.separator)}, and the header has {len(fields)}: "
            f"{row.text[:80]!r}. Correct or remove that row. {options.format_layout_hint()}"
        ) from error

    row_count = len(cells) + len(ragged_rows)
    rows = first_number + np.delete(np.arange(row_count), [row.number - 1 for row in ragged_rows])
    source = {"separator": dialect.separator, "encoding": dialect.encoding, **dialect.table_fields}
    table = Table.from_columns(path, layout.names, cells.columns, rows, **source)
    if comments := [row.number for row in ragged_rows if COMMENT_PATTERN.match(row.text)]:
        number = first_number + comments[0] - 1
        message = f"Skipped {pluralize(len(comments), 'comment')}, first in row {number}."
        table = table.add_diagnostics(Diagnostic("comments_skipped", None, message))
    return _remove_empty_lines(table, text, delimiter), first_number + row_count


def _remove_empty_lines(table: Table, text: str, delimiter: str) -> Table:
    """Remove empty lines, which pandas does not count as rows, but not rows of empty cells."""
    if "\n\n" not in text and not text.startswith("\n"):
        return table
    is_empty = np.ones(len(table), bool)
    for cells in table.columns:
        is_empty &= to_mask(cells.is_null())
    pattern = rf"^({re.escape(delimiter)}{{{len(table.names) - 1}}})?\n"
    lines = re.findall(pattern, text, re.MULTILINE)
    if len(lines) == is_empty.sum():
        is_empty[is_empty] = [not line for line in lines]
    return table.filter(~is_empty)


def _check_quotes(table: Table, delimiter: str) -> None:
    """Refuse two unbalanced quotes, which would turn the rows between them into one cell."""
    separator = re.escape(delimiter)
    # Prose can have a line with that many commas, but seldom without a space after any.
    cell, count = rf"[^\n{separator}]*", min(len(table.names) - 1, 50)
    full_row = rf"\n{cell}({separator}([^ \n{separator}]{cell})?){{{count}}}({separator}|\n|$)"
    for index, cells in enumerate(table.columns):
        if len(table.names) < 3 or delimiter == " " or not contains_byte(cells, b"\n"):
            continue
        if (mask := match_regex(cells, full_row)).any():
            raise UserError(
                f"In {table.source}, a quote in {table.format_cells(index, mask)} is not closed, "
                "so the rows below it are read as part of that cell. Close or remove the quote."
            )
