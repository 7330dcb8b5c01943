"""Inferring whether a training column holds numbers, booleans, dates or durations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from knn_lab.data.cells import DictionaryColumn, cast_to_string, is_numeric, match_regex
from knn_lab.data.column import Column
from knn_lab.data.parsing import names
from knn_lab.data.parsing.base import BOOLEAN_TOKENS, ParsedColumn, are_boolean_tokens
from knn_lab.data.parsing.booleans import parse_booleans
from knn_lab.data.parsing.dates import decode_date_numbers, parse_dates
from knn_lab.data.parsing.durations import parse_durations
from knn_lab.data.parsing.numbers import CURRENCY_PATTERN, parse_numbers

MAX_ORDINAL_LEVELS = 12
MIN_UNNAMED_DATES = 10  # distinct values that show yyyymmdd dates under any column name
_DATE_LIKE = r"^.{0,20}\d\d?(\D{1,12}\d{2}|[-/.年]\d)|^[a-z]{3,9}[-., ]+\d{2,4}$|^\d{4}[- ]?q\d$"
_DURATION_LIKE = r"^-?(\d+:\d\d|p[t-]?\d|[\d.]+ ?[wdhms])"
_UNITS = (
    r"[mk]?g|lbs?|oz|t|[mck]?m|mi|ft|in|[mcd]?l|gal|k|mn?|bn?|[kmgt]i?b|[kmg]?hz|k?wh?|hp|cc|%"
    r"|°?[cf]|mph|km/h|m2|sq ?ft|万|亿"
    r"|(day|week|month|year|yr|mile|gram|kilo|meter|million|billion)s?"
)
_QUANTITY = rf"^-?{CURRENCY_PATTERN}? ?[\d.,]*\d ?({_UNITS}|{CURRENCY_PATTERN})?$"


def infer_scalar_types(
    cell_arrays: Sequence[pa.ChunkedArray], column_names: Sequence[str], missing: frozenset[str]
) -> Iterator[ParsedColumn | None]:
    """Yield each column parsed as its type, or None if it holds labels or text.

    A column that is mostly of one type has that type, so that its other cells are reported.
    """
    columns = [Column(name, "number") for name in column_names]
    is_native = [pa.types.is_temporal(cells.type) for cells in cell_arrays]
    number_columns = parse_numbers(
        [cells for cells, skip in zip(cell_arrays, is_native, strict=True) if not skip],
        [column for column, skip in zip(columns, is_native, strict=True) if not skip],
        missing,
        infer=True,
    )
    for cells, name in zip(cell_arrays, column_names, strict=True):
        if pa.types.is_duration(cells.type):
            yield parse_durations(cells, Column(name, "duration"), missing)
        elif pa.types.is_temporal(cells.type):
            yield parse_dates(cells, Column(name, "date"), missing, infer=True)
        else:
            yield _refine_numbers(cells, next(number_columns), missing)


def _refine_numbers(
    cells: pa.ChunkedArray, numbers: ParsedColumn, missing: frozenset[str]
) -> ParsedColumn | None:
    column, values, is_invalid = numbers.column, numbers.get_valid_values(), numbers.is_invalid
    are_integers = bool((values == np.round(values)).all())
    if are_integers and not is_numeric(cells) and _is_zero_padded(cells, numbers):
        return None
    if not is_invalid.any():
        if not len(values) or column.unit:
            return numbers
        if are_integers and values.min() >= 0 and values.max() <= 1:
            return replace(numbers, column=replace(column, type="boolean"))
        if unit := _infer_date_unit(column.name, values):
            dates = parse_dates(cells, Column(column.name, "date", unit=unit), missing, infer=True)
            return numbers if dates.is_invalid.any() else dates
        return numbers

    others = DictionaryColumn.from_cells(cells.filter(is_invalid))
    levels = np.unique(values)
    if _is_boolean(set(others.casefold()[:100].to_pylist()), levels):
        return parse_booleans(cells, replace(numbers, column=replace(column, type="boolean")))
    if (temporal := _parse_temporal(cells, numbers, others, missing)) is not None:
        return temporal
    return numbers if _is_measurement(column, levels, len(values), others) else None


def _is_zero_padded(cells: pa.ChunkedArray, numbers: ParsedColumn) -> bool:
    """Integers with leading zeros, such as postcodes, are codes."""
    is_padded = match_regex(cast_to_string(cells), r"^\s*0\d+\s*$")
    return bool(is_padded.sum() > 0.01 * (~numbers.is_missing).sum())


def _is_boolean(tokens: set[str], numbers: np.ndarray) -> bool:
    if not are_boolean_tokens(tokens):
        return False
    return {BOOLEAN_TOKENS[token] for token in tokens} | set(numbers[:3].tolist()) == {0.0, 1.0}


def _infer_date_unit(name: str, values: np.ndarray) -> str:
    """Return the date encoding that the name and the magnitude of numbers suggest, or ""."""
    largest = np.abs(values).max()
    if 20_000 <= largest < 80_000:
        return "excel" if names.is_named_as_date(name) else ""
    if 1900_00_00 < largest < 2100_00_00 and not names.is_named_as_code(name):
        sample = np.unique(values)[:1000]
        is_plausible = len(sample) >= MIN_UNNAMED_DATES or names.is_named_as_date(name)
        are_dates = not np.isnan(decode_date_numbers(sample, "yyyymmdd")).any()
        return "yyyymmdd" if is_plausible and are_dates else ""
    if largest >= 1e8 and names.is_named_as_timestamp(name):
        return "unix_s" if largest < 4.2e9 else "unix_ms" if largest >= 1e11 else ""
    return ""


def _parse_temporal(
    cells: pa.ChunkedArray, numbers: ParsedColumn, others: DictionaryColumn, missing: frozenset[str]
) -> ParsedColumn | None:
    """Parse as dates or durations if most cells are. `others` are the cells that are no numbers."""
    name, strings, options = numbers.column.name, others.casefold(), []
    if np.average(match_regex(strings, _DATE_LIKE), weights=others.counts) > 0.5:
        # A spreadsheet shows a date as its serial number where the cell has lost its format.
        serials = numbers.get_valid_values()
        has_serials = len(serials) and serials.min() >= 20_000 and serials.max() < 80_000
        column = Column(name, "date", unit="excel" if has_serials else "")
        options.append(parse_dates(cells, column, missing, infer=True))
    if np.average(match_regex(strings, _DURATION_LIKE), weights=others.counts) > 0.5:
        durations = parse_durations(cells, Column(name, "duration"), missing, infer=True)
        # On a tie, 12:30 is a time of day unless the name or the format says otherwise.
        is_preferred = names.is_named_as_duration(name) or durations.column.unit
        if durations.is_valid.sum() > numbers.is_valid.sum():
            options.insert(0 if is_preferred else len(options), durations)
    best = max(options, key=lambda parsed: parsed.is_valid.sum(), default=None)
    return best if best is not None and best.is_valid.sum() > best.is_invalid.sum() else None


def _is_measurement(
    column: Column, levels: np.ndarray, number_count: int, others: DictionaryColumn
) -> bool:
    """Return whether numbers mixed with `others` are a measurement with errors, and not codes."""
    other_fraction = len(others.indices) / (len(others.indices) + number_count)
    has_fractions = bool((levels != np.round(levels)).any())
    is_code = names.is_named_as_code(column.name) and not has_fractions
    strings = others.casefold()
    is_quantity = match_regex(strings, _QUANTITY)
    if number_count and not is_code and is_quantity.all() and len(levels) + len(strings) > 4:
        return True  # mixed units
    if len(levels) <= MAX_ORDINAL_LEVELS and not has_fractions:
        # Ordinal answers, such as 1, 2, 3+ or 2, 4, more.
        have_digits = match_regex(strings, r"\d").all()
        is_ordinal = others.counts.min() >= 3 and (have_digits or other_fraction >= 0.2)
        is_suffixed = column.unit and other_fraction > 0.05  # 1st, 2nd; 12A, 14C
        return other_fraction < 0.5 and not is_ordinal and not is_suffixed
    if other_fraction >= 0.5:
        mostly_quantities = others.counts[is_quantity].sum() + number_count > 0.9 * (
            len(others.indices) + number_count
        )
        few_words = len(levels) > MAX_ORDINAL_LEVELS and len(strings) <= 3
        return few_words or bool(mostly_quantities and not is_code)
    return not (is_code and len(strings) >= 10 and other_fraction >= 0.1)
