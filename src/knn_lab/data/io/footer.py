"""Removing the totals, averages and comments at the end of an exported table."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from knn_lab.data.cells import is_numeric_list
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import NUMERIC_MISSING_TOKENS, ParseCandidates
from knn_lab.data.parsing.numbers import parse_numbers
from knn_lab.data.table import Table
from knn_lab.utils.diagnostics import Diagnostic

COMMENT_PATTERN = re.compile(
    r"""[\s"]*(\#\ |\*+\ ?[^\W\d]|©|\(?\d[\d,]*\ (rows?|records?)\b
    |(data\ )?(sources?|notes?|quelle|(数据|资料)?来源|备?注)\ ?[:\uff1a]
    |(generated|exported|printed|downloaded)(:|\ (on|by|at|from)\b))""",
    re.IGNORECASE | re.VERBOSE,
)
MAX_FOOTER_ROWS = 30
MAX_CHECKED_COLUMNS = 200  # among thousands of columns, some end in their sum by chance
MIN_LABELED_SUMMANDS, MIN_UNLABELED_SUMMANDS = 2, 8
_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|summe|gesamt|合计|总计):?", re.IGNORECASE)
_MEAN_LABEL = re.compile(r"(average|avg|mean|mittelwert|平均值?):?", re.IGNORECASE)


def remove_footer(table: Table) -> Table:
    columns = [cells for cells in table.columns[:MAX_CHECKED_COLUMNS] if not is_numeric_list(cells)]
    end, earliest = len(table), max(1, len(table) - MAX_FOOTER_ROWS)
    while end > earliest and _is_comment(columns, end - 1):
        end -= 1
    start = end
    while start > earliest and _has_label(columns, start - 1, _TOTAL_LABEL, _MEAN_LABEL):
        start -= 1
    end = next((row for row in range(min(start, end - 1), end) if _is_summary(columns, row)), end)
    if end == len(table):
        return table
    rows = f"row {table.rows[end]}{' and below' * (end < len(table) - 1)}"
    message = f"Skipped {rows}: totals, averages or comments under the table."
    return table.slice(slice(end)).add_diagnostics(Diagnostic("footer_skipped", None, message))


def _get_filled_cells(columns: Sequence[pa.ChunkedArray], row: int) -> list[str]:
    cells = (column[row].as_py() for column in columns)
    return [text for cell in cells if cell is not None and (text := str(cell).strip())]


def _is_comment(columns: Sequence[pa.ChunkedArray], row: int) -> bool:
    cells = _get_filled_cells(columns, row)
    return len(columns) > len(cells) == 1 and bool(COMMENT_PATTERN.match(cells[0]))


def _has_label(columns: Sequence[pa.ChunkedArray], row: int, *labels: re.Pattern[str]) -> bool:
    return any(
        label.fullmatch(cell) for cell in _get_filled_cells(columns, row) for label in labels
    )


def _is_summary(columns: Sequence[pa.ChunkedArray], row: int) -> bool:
    """Detect sums in two columns or in one beside a label, or only means beside a label."""
    is_labeled = _has_label(columns, row, _TOTAL_LABEL)
    min_summands = MIN_LABELED_SUMMANDS if is_labeled else MIN_UNLABELED_SUMMANDS
    if row < min_summands:
        return False
    columns = [cells[: row + 1] for cells in columns]
    if _has_label(columns, row, _MEAN_LABEL):  # which can also be a rating in a data row
        mean_count = sum(map(_ends_in_mean, _parse_candidates(columns)))
        return 0 < mean_count == len(_get_filled_cells(columns, row)) - 1
    # The last rows clear most columns, since a total exceeds its summands.
    tails = _parse_candidates([cells[-MAX_FOOTER_ROWS:] for cells in columns])
    suspects = [
        cells
        for cells, tail in zip(columns, tails, strict=True)
        if _ends_in_maximum(np.abs(np.fmax(*tail)), min_summands)
    ]
    return sum(map(_ends_in_sum, _parse_candidates(suspects))) >= (1 if is_labeled else 2)


def _parse_candidates(columns: Sequence[pa.ChunkedArray]) -> Iterator[ParseCandidates]:
    descriptions = [Column("", "number")] * len(columns)
    for parsed in parse_numbers(columns, descriptions, NUMERIC_MISSING_TOKENS, infer=True):
        yield parsed.candidates


def _ends_in_maximum(magnitudes: np.ndarray, min_summands: int) -> bool:
    summands = magnitudes[:-1][magnitudes[:-1] > 0]
    return len(summands) >= min_summands and bool(magnitudes[-1] > summands.max())


def _ends_in_sum(candidates: ParseCandidates) -> bool:
    return any(np.isclose(np.nansum(v[:-1]), v[-1], rtol=1e-3, atol=0) for v in candidates)


def _ends_in_mean(candidates: ParseCandidates) -> bool:
    return any(
        np.isclose(values[-1], np.nanmean(values[:-1]).round(digits), rtol=1e-4)
        for values in candidates
        if not np.isnan(values[:-1]).all()
        for digits in range(1, 7)
    )
