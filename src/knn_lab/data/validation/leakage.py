"""Detecting columns that reveal the target. No rule depends on row order."""

import numpy as np

from knn_lab.data.cells import normalize_text
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import NUMERIC_MISSING_TOKENS
from knn_lab.data.parsing.names import CALENDAR_WORDS, split_name_words
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic

MIN_ROWS = 10  # fewer rows match any rule by chance
MAX_EXTRA_LEVELS = 10  # that a copy of the classes may have besides them
PRECHECK_ROW_COUNT = 500
PRECHECK_TARGET_COUNT = 33
MAX_SAMPLE_ROWS = 20_000


class LeakageCheck:
    """Checks scalar columns against one target."""

    def __init__(self, y: np.ndarray, task: str) -> None:
        self._is_classification = task == "classification"
        self._y = y.astype(np.int64) if self._is_classification else y
        levels, first_rows, self._target_codes = np.unique(
            y, return_index=True, return_inverse=True
        )
        self._level_count = len(levels)
        self._probe_rows = first_rows[:: max(1, len(levels) // PRECHECK_TARGET_COUNT)]

    def check(self, column: Column, values: np.ndarray, level_count: int) -> list[Diagnostic]:
        """Refuse a copy of the target. A column that only determines it may be a real cause."""
        y, is_category = self._y, column.type == "category"
        if self._is_classification:
            may_be_copy = level_count <= self._level_count + MAX_EXTRA_LEVELS
            is_copy = may_be_copy and _copies_classes(values, y)
            is_copy = is_copy or _is_empty_for_one_class(column, values, y)
        elif not is_category and self._is_far_from_monotonic(values):
            return []
        else:
            is_copy = column.type in ("number", "duration") and _copies_numbers(values, y)
            if not is_copy and 2 * level_count <= self._level_count:
                is_copy = not _measures_time(column) and _bins_target(values, y)
        if is_copy:
            raise UserError(
                f"Column {column.name!r} is a copy of the target: in its values, as bins of it, or "
                "in where it is empty or 0. Scores with it would be meaningless. Remove it with "
                "dataset.drop or, if it is really known before the target is, add it to "
                "dataset.keep."
            )
        if is_category:
            codes = np.nan_to_num(values, nan=-1).astype(np.int64) + 1
            determines_target = _is_determined_by_category(codes, self._target_codes)
        else:
            determines_target = _is_monotonic_in_target(values, y, self._is_classification)
        if not determines_target:
            return []
        advice = "If it is known only afterwards, remove it with dataset.drop"
        if is_category:
            advice += "; if new rows will have new values in it, make it split.group"
        message = f"Column {column.name!r} alone determines the target. {advice}."
        return [Diagnostic("determines_target", column.name, message)]

    def _is_far_from_monotonic(self, values: np.ndarray) -> bool:
        """Clear most columns quickly: along a sample of rising targets they rise and fall often."""
        probes = values[self._probe_rows]
        steps = probes[1:] - probes[:-1]
        reversal_count = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
        return bool(reversal_count >= max(3, len(steps) // 5))


def _copies_classes(values: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a column relabels the classes: one value each, in nearly every row."""
    is_present = ~np.isnan(values)
    if is_present.sum() < MIN_ROWS or not _is_representative(is_present, y):
        return False
    levels, codes = np.unique(values[is_present], return_inverse=True)
    classes, y = np.unique(y[is_present], return_inverse=True)
    if not 2 <= len(classes) <= min(len(levels), len(y) / 2):
        return False
    pairs, pair_counts = np.unique(y * len(levels) + codes, return_counts=True)
    pair_classes, pair_levels = np.divmod(pairs, len(levels))
    is_main = pair_counts >= 0.8 * np.bincount(y)[pair_classes]  # others: typos, or "unknown"
    if is_main.sum() < len(classes):
        return False
    agreeing, level_sizes = pair_counts[is_main], np.bincount(codes)[pair_levels[is_main]]
    class_sizes = np.bincount(y[np.isin(codes, pair_levels[is_main])])
    agrees_in_each = (agreeing >= 0.95 * np.maximum(level_sizes, class_sizes)).all()
    return bool(agrees_in_each and agreeing.sum() >= 0.99 * class_sizes.sum())


def _is_representative(is_present: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the present rows are most of the table, or cover its main classes."""
    if is_present.mean() >= 0.5:
        return True
    is_covered = np.bincount(y[is_present], minlength=y.max() + 1) >= MIN_ROWS
    return bool(is_covered.sum() >= 2 and is_covered[y].mean() >= 0.5)


def _is_empty_for_one_class(column: Column, values: np.ndarray, y: np.ndarray) -> bool:
    """Detect a cancellation's date, reason or fee: blank, "None" or 0 for all who stayed."""
    is_missing = np.isnan(values)
    if is_missing.any() and _copies_classes(is_missing * 1.0, y):
        return True
    placeholders = [
        code
        for code, level in enumerate(column.categories)
        if normalize_text(level) in NUMERIC_MISSING_TOKENS
    ]
    is_unused = is_missing
    for code in [0] if column.type in ("number", "duration") else placeholders:
        is_unused = is_unused | (values == code)
    unused_count = int(np.count_nonzero(is_unused))
    return MIN_ROWS <= unused_count <= len(y) - MIN_ROWS and _copies_classes(is_unused * 1.0, y)


def _copies_numbers(values: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a column is the target, in any unit or on a log scale, up to rounding."""
    is_present = ~np.isnan(values)
    if is_present.sum() < MIN_ROWS:
        return False
    x, y = values[is_present], y[is_present]
    if is_present.mean() < 0.5 and len(np.unique(y)) < MIN_ROWS:  # few values match by chance
        return False
    is_off_median = y != np.median(y)  # two columns that are mostly zero mostly agree
    if is_off_median.sum() >= MIN_ROWS and np.mean(x[is_off_median] == y[is_off_median]) >= 0.99:
        return True
    step = max(1, len(y) // MAX_SAMPLE_ROWS)
    x, y = x[::step], y[::step]
    with np.errstate(all="ignore"):
        pairs = [pair for log in (np.log, np.log1p) for pair in ((log(x), y), (x, log(y)))]
        return any(_is_affine(first, second) for first, second in [(x, y), *pairs])


def _is_affine(x: np.ndarray, y: np.ndarray) -> bool:
    interquartile_range = np.subtract(*np.percentile(y, [75, 25]))  # robust to one huge value
    x, y = x - x.mean(), y - y.mean()
    residuals = y - x * (x * y).sum() / (x * x).sum()
    return bool(np.abs(residuals).max() < 1e-3 * interquartile_range)


def _measures_time(column: Column) -> bool:
    """A target that only grows is binned by its year, which is no leak."""
    return column.type == "date" or not CALENDAR_WORDS.isdisjoint(split_name_words(column.name))


def _bins_target(values: np.ndarray, y: np.ndarray) -> bool:
    """Return whether a column's values are contiguous, disjoint ranges of the target."""
    is_present = ~np.isnan(values)
    if is_present.mean() < 0.5:
        return False
    _, codes, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    y = y[is_present]
    if len(y) - counts.max() < MIN_ROWS:
        return False
    lows, highs = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(lows, codes, y)
    np.maximum.at(highs, codes, y)
    order = np.lexsort((highs, lows))
    gaps, widths = lows[order][1:] - highs[order][:-1], (highs - lows)[order]
    if gaps.min() < 0 or np.mean(widths > 0) <= 0.5:
        return False
    # Separate clusters, such as the masses of species, have gaps that are wide for their sizes.
    spacings = (widths[1:] + widths[:-1]) / (counts[order][1:] + counts[order][:-1])
    tolerances = np.maximum(8 * spacings, 1.001 * np.diff(np.unique(y)).min())
    return bool(np.mean(gaps <= tolerances) >= 0.5)


def _is_determined_by_category(codes: np.ndarray, target_codes: np.ndarray) -> bool:
    """Return whether nearly every row has the target of most other rows in its category."""
    target_sizes, level_sizes = np.bincount(target_codes), np.bincount(codes)
    if len(level_sizes) * target_sizes.max() < len(codes) / 2:  # a level predicts one value at most
        return False
    _, pair_indices, pair_counts = np.unique(
        codes * len(target_sizes) + target_codes, return_inverse=True, return_counts=True
    )
    agreeing = pair_counts[pair_indices]
    is_correct = agreeing - 1 > level_sizes[codes] - agreeing
    in_minority = is_correct[target_codes != target_sizes.argmax()]
    return bool(len(in_minority) >= MIN_ROWS and min(is_correct.mean(), in_minority.mean()) >= 0.95)


def _is_monotonic_in_target(values: np.ndarray, y: np.ndarray, is_classification: bool) -> bool:
    """Return whether thresholds on a column separate the classes, or it ranks rows as `y` does."""
    is_present = ~np.isnan(values)
    if 2 * np.count_nonzero(is_present) < len(values):
        return False
    x, y = values[is_present], y[is_present]
    for rows in slice(PRECHECK_ROW_COUNT), slice(None):
        order = x[rows].argsort()
        steps = np.diff(y[rows][order])
        if is_classification:
            is_ordered = np.count_nonzero(steps) == np.count_nonzero(np.bincount(y[rows])) - 1
        else:
            is_ordered = (steps >= 0).all() or (steps <= 0).all()
        if not is_ordered or steps[np.diff(x[rows][order]) == 0].any():
            return False
    return bool(len(y) - np.unique(y, return_counts=True)[1].max() >= MIN_ROWS)
