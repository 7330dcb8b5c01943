"""Parsing booleans: true/false, yes/no, t/f, y/n, 1/0."""

import numpy as np
import pyarrow as pa

from knn_lab.data.cells import DictionaryColumn, is_numeric
from knn_lab.data.parsing.base import BOOLEAN_TOKENS, ParsedColumn


def parse_booleans(cells: pa.ChunkedArray, numbers: ParsedColumn) -> ParsedColumn:
    """Add the boolean tokens among `cells` to `numbers`, the same cells parsed as numbers."""
    if is_numeric(cells):
        return numbers
    dictionary = DictionaryColumn.from_cells(cells)
    tokens = dictionary.casefold().to_pylist()
    values = np.array([BOOLEAN_TOKENS.get(token, np.nan) for token in tokens])[dictionary.indices]
    first, second = (np.fmax(values, candidate) for candidate in numbers.candidates)
    return ParsedColumn(numbers.column, (first, second), numbers.is_missing)
