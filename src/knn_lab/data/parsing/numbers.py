"""Parsing numbers: 1,234.5, 1.234,5, (12), 12-, $12, 12%, 12 kg, and intervals such as (0, 10]."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.cells import (
    DictionaryColumn,
    RegexGroups,
    cast_to_string,
    contains_byte,
    is_in,
    is_numeric,
    match_regex,
    to_floats,
    to_mask,
)
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import NUMERIC_MISSING_TOKENS, ParseCandidates, ParsedColumn

MAX_MAGNITUDE = 1e150  # its square is finite
DECIMAL_MARKS = (".", ",")
CURRENCY_SIGNS = "$€£¥₹₩₽₺"
INTERVAL_UNIT = "interval midpoints"
MAX_BATCH_CELLS, MAX_BATCH_COLUMNS = 50_000, 128
CURRENCY_PATTERN = rf"(?:[a-z]{{0,2}}[{CURRENCY_SIGNS}]|usd|eur|gbp|chf|cny|rmb|jpy|inr)"
_NUMBER_PATTERN = (
    rf"^(?P<before>[-+(]?) ?(?P<currency>{CURRENCY_PATTERN}?) ?(?P<sign>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>(?:e[-+]?\d+)?)(?P<close>[-)]?) ?"
    r"(?P<unit>(?:[%$a-z[:^ascii:]][a-z/.[:^ascii:]]{0,11}[23]?)?)(?P<after>\)?)$"
)
_DIGIT_PATTERNS = {
    ".": r"^(\d*|[1-9]\d{0,2}((,\d\d)*(,\d{3})+|( \d{3})+|('\d{3})+))(\.\d*)?$",
    ",": r"^(\d*|[1-9]\d{0,2}((\.\d{3})+|( \d{3})+|('\d{3})+))(,\d+)?$",
}
_BOUND = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_HALF_OPEN_PATTERN = r"^(\(.*\]|\[.*\))$"  # (1, 2) and [1, 2] are vectors
_INTERVAL_PATTERN = rf"^.(?P<low>{_BOUND}), ?(?P<high>{_BOUND}).$"
_MISSING_CODE = re.compile(r"-?\d+(\.\d+)?")


class _RawNumbers(NamedTuple):
    candidates: ParseCandidates
    is_missing: np.ndarray
    units: Sequence[str] = ("",)  # most frequent first
    unit_indices: np.ndarray | int = 0  # into `units`, per row


def parse_numbers(
    cell_arrays: Sequence[pa.ChunkedArray],
    columns: Sequence[Column],
    missing: frozenset[str],
    *,
    infer: bool = False,
) -> Iterator[ParsedColumn]:
    """Parse columns of one length. Short ones are batched: an Arrow call has a fixed cost."""
    row_count = len(cell_arrays[0]) if cell_arrays else 0
    batch_size = min(MAX_BATCH_CELLS // (row_count + 1) + 1, MAX_BATCH_COLUMNS)
    raw_columns = (
        raw
        for _, same_type in groupby(cell_arrays, lambda cells: cells.type)
        for batch in batched(same_type, batch_size, strict=False)
        for raw in _parse_batch(batch, missing)
    )
    for raw, column in zip(raw_columns, columns, strict=True):
        yield _check_units(raw, column, infer)


def get_missing_codes(missing: frozenset[str]) -> list[float]:
    """Return the tokens that are numbers, such as -999."""
    extra = missing - NUMERIC_MISSING_TOKENS
    return [float(token) for token in extra if _MISSING_CODE.fullmatch(token)]


def _parse_batch(batch: Sequence[pa.ChunkedArray], missing: frozenset[str]) -> list[_RawNumbers]:
    cells = batch[0]
    if len(batch) > 1:
        chunks = [chunk for column in batch for chunk in column.chunks]
        cells = pa.chunked_array([pa.chunked_array(chunks, cells.type).combine_chunks()])
    try:
        candidates = (to_floats(cells),) * 2 if is_numeric(cells) else _parse_plain(cells, missing)
    except pa.ArrowInvalid:
        if len(batch) == 1:
            return [_parse_formatted(DictionaryColumn.from_cells(cells), missing)]
        return [raw for column in batch for raw in _parse_batch([column], missing)]
    is_missing = np.isnan(np.fmax(*candidates))
    if codes := get_missing_codes(missing):
        is_missing |= np.isin(candidates, codes).any(axis=0)
    arrays = [*(_mask_unusable(values, is_missing) for values in candidates), is_missing]
    by_column = (array.reshape(len(batch), len(batch[0])) for array in arrays)
    return [_RawNumbers((a, b), mask) for a, b, mask in zip(*by_column, strict=True)]


def _parse_plain(cells: pa.ChunkedArray, missing: frozenset[str]) -> tuple[np.ndarray, ...]:
    """Parse bare numbers with one kind of mark by a cast. Raise ArrowInvalid for other cells."""
    cells = cast_to_string(cells)
    if len(cells) > 1000:
        _parse_plain(cells[:100], missing)  # a cast that fails is slow, so fail early
    mark = "," if contains_byte(cells, b",") else "."
    if mark == "," and contains_byte(cells, b"."):
        raise pa.ArrowInvalid("both decimal marks occur")
    if contains_byte(cells, b" "):
        cells = pc.ascii_trim_whitespace(cells)
    is_missing = is_in(pc.ascii_lower(cells), missing)
    cells = pc.if_else(is_missing, None, cells) if is_missing.any() else cells
    as_decimal = to_floats(pc.replace_substring(cells, ",", ".") if mark == "," else cells)
    not_grouping = rf"[{mark}](\d{{0,2}}|\d{{4,}}|.*[eE].*)$|^[-+]?(0\d*|\d{{4,}})?[{mark}]"
    if not contains_byte(cells, mark.encode()):
        as_grouping = as_decimal
    elif len(cells) > MAX_BATCH_CELLS * 2 and match_regex(cells[:100], not_grouping).any():
        as_grouping = np.broadcast_to(np.nan, len(cells))  # one column, which shows its mark
    else:
        grouped = pc.if_else(match_regex(cells, not_grouping), None, cells)
        as_grouping = to_floats(pc.replace_substring(grouped, mark, ""))
    return (as_decimal, as_grouping) if mark == "." else (as_grouping, as_decimal)


def _mask_unusable(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    is_unusable = (is_missing & ~np.isnan(values)) | (np.abs(values) > MAX_MAGNITUDE)
    return np.where(is_unusable, np.nan, values) if is_unusable.any() else values


def _parse_formatted(dictionary: DictionaryColumn, missing: frozenset[str]) -> _RawNumbers:
    strings = dictionary.casefold()
    is_missing = is_in(strings, missing)
    strings = pc.replace_substring_regex(strings, "[\N{MINUS SIGN}\N{EN DASH}]", "-")
    strings = pc.replace_substring(strings, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    groups = RegexGroups(strings, _NUMBER_PATTERN)

    signs, units = groups.join("before", "sign", "close", "after"), groups.join("currency", "unit")
    is_negative = is_in(signs, ["-", "()"])
    is_valid = (is_negative | is_in(signs, ["", "+"])) & ~is_missing
    is_percent = to_mask(pc.equal(units, "%"))  # a spreadsheet displays 0.12 as 12%
    is_valid &= ~(is_percent & groups.is_present("exponent"))
    exponents = pc.if_else(is_percent, "e-2", groups.join("exponent"))
    midpoints = _parse_intervals(strings)
    is_interval = ~np.isnan(midpoints)

    candidates = []
    for mark in DECIMAL_MARKS:
        digits = groups.join("digits")
        digits = pc.if_else(is_valid & match_regex(digits, _DIGIT_PATTERNS[mark]), digits, None)
        digits = pc.replace_substring_regex(digits, rf"[^\d{mark}]", "")
        digits = pc.replace_substring(digits, ",", ".")
        values = to_floats(pc.binary_join_element_wise(digits, exponents, ""))
        values = np.where(is_interval, midpoints, np.where(is_negative, -values, values))
        candidates.append(_mask_unusable(values, is_missing)[dictionary.indices])

    units = pc.if_else(is_interval, INTERVAL_UNIT, pc.if_else(is_valid, units, ""))
    encoded = units.fill_null("").dictionary_encode()
    names, indices = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    counts = np.bincount(indices, dictionary.counts * (is_valid | is_interval), len(names))
    order = sorted(range(len(names)), key=lambda index: (-counts[index], names[index]))
    return _RawNumbers(
        (candidates[0], candidates[1]),
        is_missing[dictionary.indices],
        [names[index] for index in order] or [""],
        np.argsort(order)[indices][dictionary.indices],
    )


def _parse_intervals(strings: pa.Array) -> np.ndarray:
    """Return the midpoint of each half-open interval, or its finite bound if it has only one."""
    is_half_open = match_regex(strings, _HALF_OPEN_PATTERN)
    if not is_half_open.any():
        return np.full(len(strings), np.nan)
    groups = RegexGroups(pc.if_else(is_half_open, strings, None), _INTERVAL_PATTERN)
    low, high = groups.parse_number("low"), groups.parse_number("high")
    low, high = (np.where(np.isinf(bound), np.nan, bound) for bound in (low, high))
    return np.fmin(low, high) / 2 + np.fmax(low, high) / 2


def _check_units(raw: _RawNumbers, column: Column, infer: bool) -> ParsedColumn:
    """Invalidate the cells whose unit contradicts the column's."""
    if infer and raw.units[0]:
        column = replace(column, unit=raw.units[0])
    unit = column.unit
    if len(raw.units) == 1 and not raw.units[0] and unit != "%":
        return ParsedColumn(column, raw.candidates, raw.is_missing)

    accepted = {unit} if infer else {unit, ""}
    # Spreadsheets add and remove currency signs, but 900 beside 1.2k is on another scale.
    currencies = [other for other in raw.units if set(other) & set(CURRENCY_SIGNS)]
    if unit in ("", *currencies):
        accepted |= {"", unit or (currencies or [""])[0]}
    if len(unit) > 2:  # 1 year, 2 years
        accepted |= {unit.removesuffix("s"), f"{unit}s"}
    is_accepted = np.isin(raw.units, list(accepted))[raw.unit_indices]

    if unit == "%":
        magnitudes = np.abs(np.fmin(*raw.candidates))
        if infer:
            largest = float(np.nanmax(magnitudes, initial=0, where=is_accepted))
            column = replace(column, max_fraction=max(largest, min(1.0, 2 * largest)))
        # A bare 0.12 is how a spreadsheet stores 12%. A bare 12 has lost its sign.
        if column.max_fraction is not None:
            is_bare = np.equal(raw.units, "")[raw.unit_indices]
            limit = 0 if infer else column.max_fraction
            is_accepted = np.where(is_bare, magnitudes <= limit, is_accepted)
    first, second = (np.where(is_accepted, candidate, np.nan) for candidate in raw.candidates)
    return ParsedColumn(column, (first, second), raw.is_missing)
