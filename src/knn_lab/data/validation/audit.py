"""Finding the feature columns that would distort a distance. No rule depends on row order."""

import re

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.column import Column
from knn_lab.data.parsing.names import (
    ENTITY_WORDS,
    ID_SUFFIXES,
    MEASURE_WORDS,
    PERSON_WORDS,
    SUBJECT_WORDS,
    is_named_as_id,
    split_name_words,
)
from knn_lab.data.table import UNNAMED_PREFIX
from knn_lab.data.validation.leakage import MIN_ROWS, LeakageCheck
from knn_lab.data.validation.missing_codes import find_missing_codes, format_codes
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize

_REASONS = {
    "empty": "it is empty",
    "constant": "it is constant",
    "identifier": "it is a row ID or another identifier",
}
MIN_STRING_LEVELS = 6
MIN_INDIVIDUAL_COUNT = 50
_INDEX_NAMES = {"index", "idx", "row", "rownames", "rownum", "rownumber", "unnamed", "pk"}
_EXPORTED_INDEX_NAMES = {"X", "X.1", "level_0"}  # row numbers that R or pandas has read back
_WORDS_ENDING_IN_ID = re.compile(
    r"(pa|b|ac|hum|lip|val|liqu|sol|gr|flu|\ba|ro|rap|br|m|k|vo|ira|ica|opio|cov)id$"
)


def audit_features(
    columns: dict[int, Column],
    blocks: ColumnBlocks,
    exempt: set[int],
    y: np.ndarray,
    task: str,
    diagnostics: list[Diagnostic],
) -> dict[int, str]:
    """Return the reasons to drop columns, by key. Raise UserError for a copy of the target."""
    reasons, leakage = {}, LeakageCheck(y, task)
    arrays = [*blocks.scalars.T, *blocks.texts, *blocks.vectors]
    for (key, column), values in zip(columns.items(), arrays, strict=True):
        if key in exempt:
            continue
        if column.block_index:
            if (values == values[0]).all() or (values != values).all():
                reasons[key] = "constant"
            continue
        levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if reason := _get_drop_reason(column, levels, counts, len(values), len(columns) == 1):
            reasons[key] = reason
        else:
            diagnostics += leakage.check(column, values, len(levels))
            diagnostics += _describe_missing_codes(column, levels, counts)
    return reasons


def make_dropped_diagnostic(name: str, reason: str) -> Diagnostic | None:
    if reason == "empty" and name.startswith(UNNAMED_PREFIX):
        return None  # a trailing separator
    message = f"Dropped {name!r}: {_REASONS[reason]}. dataset.keep overrides this."
    return Diagnostic(f"{reason}_dropped", name, message)


def _get_drop_reason(
    column: Column, levels: np.ndarray, counts: np.ndarray, row_count: int, is_only_column: bool
) -> str | None:
    if not len(levels):
        return "empty"
    if counts[0] == row_count:
        return "constant"
    if column.type != "number" or (is_only_column and not is_named_as_id(column.name)):
        return None
    return "identifier" if _is_numeric_identifier(column.name, levels, counts.sum()) else None


def _describe_missing_codes(
    column: Column, levels: np.ndarray, counts: np.ndarray
) -> list[Diagnostic]:
    if column.type != "number" or not (codes := find_missing_codes(levels, counts)):
        return []
    message = (
        f"Column {column.name!r} is {format_codes(codes)} in "
        f"{pluralize(counts[np.isin(levels, codes)].sum(), 'row')}, far from all its other values. "
        f"If that is a code for a missing value, set dataset.missing=[{format_codes(codes)}]."
    )
    return [Diagnostic("missing_code", column.name, message)]


def is_string_identifier(name: str, counts: np.ndarray, row_count: int) -> bool:
    """Return whether strings, whose distinct values have these `counts`, identify rows."""
    if counts.sum() < min(MIN_ROWS, row_count) or len(counts) < MIN_STRING_LEVELS:
        return False
    if is_named_as_id(name):
        return not are_ids_categories(name, len(counts), counts.sum())
    return bool(len(counts) >= 0.9 * counts.sum())


def are_ids_categories(name: str, level_count: int, value_count: int) -> bool:
    """Return whether IDs repeat as store codes do, and do not identify individuals or rows."""
    words = set(split_name_words(name))
    if level_count >= MIN_ROWS and words & SUBJECT_WORDS:
        return False  # a model of patients is applied to new patients
    if level_count < MIN_INDIVIDUAL_COUNT:
        return bool(value_count >= 2 * level_count)
    return bool(value_count >= (10 if words & PERSON_WORDS else 3) * level_count)


def _is_numeric_identifier(name: str, levels: np.ndarray, value_count: int) -> bool:
    """Return whether `value_count` numbers with the sorted distinct `levels` identify rows."""
    if value_count < MIN_ROWS or (levels != np.round(levels)).any():
        return False
    distinct_fraction, words = len(levels) / value_count, split_name_words(name)
    if is_named_as_id(name):
        return not are_ids_categories(name, len(levels), value_count)
    if MEASURE_WORDS.search(" ".join(words)) and name not in _EXPORTED_INDEX_NAMES:
        return False
    last = words[-1]
    is_consecutive = bool(levels[-1] - levels[0] + 1 <= 1.02 * len(levels))
    if (
        (last.endswith("id") and not _WORDS_ENDING_IN_ID.search(last))
        or words[0] == "unnamed"
        or "".join(words) in _INDEX_NAMES
        or last[-2:] in ("编号", "序号")
    ):
        return distinct_fraction > 0.9 or (is_consecutive and distinct_fraction > 0.3)
    if last in ID_SUFFIXES or last in ENTITY_WORDS:
        is_counter = is_consecutive and distinct_fraction > 0.3 and len(levels) > 20
        return distinct_fraction > 0.98 or is_counter
    min_level_count = 20 if levels[0] in (0, 1) else 50
    return is_consecutive and distinct_fraction > 0.95 and len(levels) >= min_level_count
