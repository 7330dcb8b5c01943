"""Parsing vectors: lists of numbers, native or written as "[0.1, 0.2]" or "[0.1 0.2]"."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.cells import cast_to_string, is_in, is_numeric_list, match_regex, to_floats

_ELEMENT = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
_ELEMENTS = rf"\s*{_ELEMENT}(?:[\s,]+{_ELEMENT})*\s*"
# In parentheses, (1,200) is a negative number.
_VECTOR_PATTERN = rf"^(?:\[{_ELEMENTS}\]|\({_ELEMENT},\s{_ELEMENTS}\))$"
_TRUNCATED_PATTERN = rf"^\[{_ELEMENTS},?\s*\.\.\."  # NumPy's repr of a long array
MIN_REGULAR_FRACTION = 0.8


class ParsedVectors(NamedTuple):
    values: np.ndarray  # (n_rows, dimension), float32; NaN in missing and invalid rows
    is_invalid: np.ndarray


def infer_dimension(cells: pa.ChunkedArray, missing: frozenset[str]) -> int:
    """Return the length of most cells if they are lists of numbers, else 0."""
    if not is_numeric_list(cells):
        if cells.type != pa.string() or not match_regex(cells, r"^\s*[\[(]").any():
            return 0
        if match_regex(cells, _TRUNCATED_PATTERN).mean() > 0.5:
            return 1000  # so that the truncated cells are reported as invalid
    lengths, is_missing = _convert_to_lists(cells, missing)[1:]
    counts = np.bincount(lengths[~is_missing], minlength=1)
    return int(counts.argmax()) if counts.max() >= MIN_REGULAR_FRACTION * counts.sum() else 0


def parse_vectors(cells: pa.ChunkedArray, dimension: int, missing: frozenset[str]) -> ParsedVectors:
    """Parse lists of `dimension` finite numbers. An empty list, or one of NaN only, is missing."""
    lists, lengths, is_missing = _convert_to_lists(cells, missing)
    is_regular = lengths == dimension
    values = np.full((len(cells), dimension), np.nan, np.float32)
    start = 0
    for chunk in lists.chunks:
        mask = is_regular[start : start + len(chunk)]
        elements = (chunk if mask.all() else chunk.filter(mask)).flatten()
        elements = elements.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
        values[start : start + len(chunk)][mask] = elements.reshape(-1, dimension)
        start += len(chunk)
    is_missing |= is_regular & np.isnan(values).all(axis=1)
    values += 0.0  # -0.0 becomes 0.0
    return ParsedVectors(values, ~(is_missing | np.isfinite(values).all(axis=1)))


def _convert_to_lists(
    cells: pa.ChunkedArray, missing: frozenset[str]
) -> tuple[pa.ChunkedArray, np.ndarray, np.ndarray]:
    """Return the cells as lists, their lengths (0 for other cells), and the missing mask."""
    is_missing = None
    if not is_numeric_list(cells):
        strings = pc.ascii_lower(pc.utf8_trim_whitespace(cast_to_string(cells).fill_null("")))
        is_missing = is_in(strings, missing | {"[]"})
        strings = pc.replace_substring_regex(strings, "['\"]", "")  # numbers stored as strings
        strings = pc.if_else(match_regex(strings, _VECTOR_PATTERN), strings, None)
        strings = pc.replace_substring(strings, ",", " ")
        cells = pc.ascii_split_whitespace(pc.ascii_trim(strings, "[]() \t\r\n"))
    lengths = np.nan_to_num(to_floats(pc.list_value_length(cells))).astype(np.int64)
    return cells, lengths, lengths == 0 if is_missing is None else is_missing
