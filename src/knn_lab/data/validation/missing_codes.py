"""Detecting numbers such as -999 that stand for a missing value."""

import re

import numpy as np

MIN_CODE_ROWS = 3
MIN_CODE_FRACTION = 0.005
UNCONVENTIONAL_FACTOR = 3  # a value unlike -999 must be this much more frequent
MAX_CODES = 3
_CONVENTIONAL_CODE = re.compile(r"-?(9+[789]|9|7{2,}|8{2,})(\.9+)?")


def find_missing_codes(levels: np.ndarray, counts: np.ndarray | None = None) -> list[float]:
    """Return the frequent extreme values that a wide gap separates from all others.

    `levels` are a column's sorted distinct values, and `counts` their frequencies; without
    `counts`, any frequency qualifies. Zero is never a code, and a capped value has no gap.

    >>> find_missing_codes(np.array([-999.0, 1, 2, 3, 4]), np.array([5, 20, 20, 20, 20]))
    [-999.0]
    """
    min_count = (
        MIN_CODE_ROWS if counts is None else max(MIN_CODE_ROWS, MIN_CODE_FRACTION * counts.sum())
    )
    counts = np.full(len(levels), np.inf) if counts is None else counts
    codes: list[float] = []
    for step in (1, -1):  # the lowest values, then the highest
        values, frequencies = levels[::step], counts[::step]
        for size in range(1, min(MAX_CODES, len(values) - 2) + 1):
            if frequencies[size - 1] < (min_count if size == 1 else MIN_CODE_ROWS):
                break
            is_frequent = frequencies[0] >= UNCONVENTIONAL_FACTOR * min_count
            if _is_isolated(values[:size], values[size:], is_frequent):
                codes += values[:size].tolist()
                levels, counts = values[size:][::step], frequencies[size:][::step]
                break
    return sorted(codes)


def format_codes(codes: list[float]) -> str:
    return ",".join(f"{code:.15g}" for code in codes)


def _is_isolated(extremes: np.ndarray, others: np.ndarray, is_frequent: bool) -> bool:
    gap, width = abs(others[0] - extremes[-1]), abs(others[-1] - others[0])
    # Beside only two other values, a single digit is a plausible label.
    if not extremes.all() or (len(others) < 3 and abs(extremes[-1]) < 99):
        return False
    if all(_CONVENTIONAL_CODE.fullmatch(f"{value:.15g}") for value in extremes):
        is_only_negative = extremes[-1] <= -99 and others[0] >= 0
        return bool(is_only_negative or gap > 2 * width)
    return bool(is_frequent and len(extremes) == 1 and len(others) >= 10 and gap > 5 * width)
