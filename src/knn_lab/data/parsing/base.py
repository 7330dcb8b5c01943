"""What the parsers share: their result, and the casefolded tokens for missing, true and false."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knn_lab.data.cells import normalize_text
from knn_lab.data.column import Column

# A column's values under each of two formats (decimal marks, or date orders); NaN if invalid.
type ParseCandidates = tuple[np.ndarray, np.ndarray]
MISSING_TOKENS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "(null)", "none", "\\n", "missing"}
    | {"?", ".", "..", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "(blank)"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# These may be categories, but among numbers, dates or durations they can only mean missing.
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {
    *("unknown", "nil", "undefined", "not available", "not applicable")
}
BOOLEAN_TOKENS = {
    **dict.fromkeys(["true", "yes", "t", "y"], 1.0),
    **dict.fromkeys(["false", "no", "f", "n"], 0.0),
}
_BOOLEAN_VOCABULARIES = (
    {"y", "n", "yes", "no"},
    {"t", "f", "true", "false"},
    {"yes", "no", "true", "false"},
)


@dataclass(frozen=True)
class ParsedColumn:
    """Parsed cells, before a `FormatResolver` has chosen between the candidates.

    A parser takes a `Column` and `infer`. With `infer=True`, the result's `column` has the unit,
    zone or century that the cells show. Otherwise, cells that contradict `column` are invalid.
    """

    column: Column
    candidates: ParseCandidates
    is_missing: np.ndarray

    @cached_property
    def is_valid(self) -> np.ndarray:
        return ~np.isnan(np.fmax(*self.candidates))

    @property
    def is_invalid(self) -> np.ndarray:
        return ~(self.is_valid | self.is_missing)

    @cached_property
    def unambiguous_counts(self) -> tuple[int, int]:
        """For each format, the number of cells that only it can parse."""
        first, second = (np.isnan(candidate) for candidate in self.candidates)
        return int(np.count_nonzero(second > first)), int(np.count_nonzero(first > second))

    def get_valid_values(self) -> np.ndarray:
        """Return the valid values, for type inference: the larger of each cell's candidates."""
        return np.fmax(*self.candidates)[self.is_valid]


def are_boolean_tokens(tokens: set[str]) -> bool:
    """Return whether `tokens` come from one vocabulary. F and N together are two codes."""
    return any(tokens <= vocabulary for vocabulary in _BOOLEAN_VOCABULARIES)


def merge_tokens(defaults: Collection[str], extra: Iterable[str]) -> frozenset[str]:
    return frozenset([*defaults, *map(normalize_text, extra)])
