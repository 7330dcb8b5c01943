"""Finding the header among the first rows of a text file or a sheet."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from knn_lab.data.table import ReadOptions, get_name_key
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic

MAX_HEADER_ROWS = 200
MAX_COMPARED_CELLS = 50


@dataclass(frozen=True)
class Layout:
    names: list[str]  # not trimmed
    first_data_row: int  # 0-based, so 0 if there is no header
    match_count: int  # of the expected names, in the header
    regularity: float  # the fraction of the first data rows that are as wide as the header

    def get_table_fields(self, description: str, options: ReadOptions) -> dict[str, Any]:
        """Return the `Table` fields that describe the header."""
        diagnostics = [Diagnostic("file_format", None, description)]
        if self.first_data_row > 1:
            message = f"The header is row {self.first_data_row}; the rows above it are skipped."
            diagnostics.append(Diagnostic("header_row", None, message))
        hint, has_header = options.format_layout_hint(self.names), self.first_data_row > 0
        if not has_header and (input_count := len(options.training_format.input_names)):
            hint = (
                f"Without a header, it needs the training table's {input_count} input columns in "
                f"their order, with or without the target, but it has {len(self.names)}."
            )
        return {"diagnostics": tuple(diagnostics), "has_header": has_header, "layout_hint": hint}


def get_search_row_count(options: ReadOptions) -> int:
    return MAX_HEADER_ROWS + (_get_requested_row(options) or 0)


def find_layout(rows: list[list[str]], options: ReadOptions) -> Layout:
    """Choose as header the row with most expected names, or else the first well-filled row."""
    raw_rows, rows = rows, [[cell.strip().strip("\ufeff") for cell in row] for row in rows]
    expected = set(map(get_name_key, options.expected_names))
    first_data_row = _get_requested_row(options)
    if first_data_row is None:
        header_index, match_count = _find_header(rows, expected)
        is_headerless = not options.training_format.has_header and not match_count
        first_data_row = 0 if is_headerless else header_index + 1

    body = [row for row in rows[first_data_row:] if any(row)]
    widths = Counter(map(len, body))
    width = max(widths, key=widths.__getitem__, default=0)
    if first_data_row == 0:
        names = options.training_format.get_positional_names(width)
    else:
        names = raw_rows[first_data_row - 1] if first_data_row <= len(rows) else []
    # A separator at the end of only the header, or of only the other rows, adds no column.
    if 0 < width < len(names) and not "".join(names[width:]).strip():
        names = names[:width]
    elif width > len(names) and not any(any(row[len(names) :]) for row in body):
        names = names + [""] * (width - len(names))
    elif names and list(widths) == [len(names) + 1] and _has_row_names(body):
        names = ["", *names]
    regularity = widths[len(names)] / widths.total() if widths else 1.0
    return Layout(names, first_data_row, _count_matches(names, expected), regularity)


def _has_row_names(body: list[list[str]]) -> bool:
    """R's write.table puts unique row names in a first column that has no header field."""
    labels = [row[0] for row in body]
    return len(set(labels)) == len(labels) and not any(
        "." in label and label.replace(".", "").lstrip("-").isdigit() for label in labels
    )


def _find_header(rows: list[list[str]], expected: set[str]) -> tuple[int, int]:
    """Return the header's index, and the number of expected names in it."""
    if not rows:
        return 0, 0
    sizes = [len(row) - row.count("") for row in rows]
    filled_sizes = [size for size in sizes if size]
    # Prose above the table may have more commas than its rows.
    min_size = 0.6 * max(filled_sizes[len(filled_sizes) // 2 :], default=0)
    first = next(index for index, size in enumerate(sizes) if size >= min_size)
    first_count = _count_matches(rows[first], expected)
    if first_count == len(expected):
        return first, first_count
    # A row with more numbers than that one is data, even if a cell equals an expected name.
    max_numbers = _count_numbers(rows[first])
    counts = [
        _count_matches(row, expected)
        if size >= min(3, min_size) and _count_numbers(row[:MAX_COMPARED_CELLS]) <= max_numbers
        else 0
        for row, size in zip(rows, sizes, strict=True)
    ]
    best = max(counts)
    return (counts.index(best), best) if best > first_count else (first, first_count)


def _count_numbers(row: list[str]) -> int:
    return sum(cell.lstrip("-")[:1].isdigit() and cell[-1].isdigit() for cell in row)


def _count_matches(row: list[str], expected: set[str]) -> int:
    return len(expected.intersection(map(get_name_key, row)))


def _get_requested_row(options: ReadOptions) -> int | None:
    if options.settings.header is None:
        return None
    header = str(options.settings.header).lower()
    if header == "none":
        return 0
    if not header.isdecimal() or int(header) < 1:
        raise UserError(
            f"{options.format_option('header')} is the header's row number, counted from 1, or "
            f"'none'; got {header!r}."
        )
    return int(header)
