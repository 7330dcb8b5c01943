"""Detecting and reading free text."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.cells import DictionaryColumn, is_in

MIN_PROSE_LEVELS = 6
MIN_LABEL_LEVELS = 40
MAX_RARE_LABEL_ROWS = 5
MAX_SAMPLE_LEVELS = 2000
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"  # kana and Han, which are written without spaces
_SPACES = r"[\s\p{Z}]+"
_WORD = re.compile(rf"[{_UNSPACED}]{{2}}|\b[^\W\d_{_UNSPACED}]{{2,}}\b")


def parse_texts(cells: pa.ChunkedArray, missing: frozenset[str]) -> np.ndarray:
    """Return an object array of strings with single spaces, and "" for a missing value."""
    dictionary = DictionaryColumn.from_cells(cells)
    strings = pc.replace_substring_regex(dictionary.strings, _SPACES, " ")
    strings = strings.to_numpy(zero_copy_only=False)
    return np.where(is_in(dictionary.casefold(), missing), "", strings)[dictionary.indices]


def is_prose(levels: pa.Array, counts: np.ndarray) -> bool:
    """Return whether the distinct strings `levels`, with these row counts, are sentences."""
    if len(levels) < MIN_PROSE_LEVELS:
        return False
    word_count = pc.mean(pc.count_substring_regex(levels, _SPACES)).as_py() + 1
    word_count += pc.mean(pc.count_substring_regex(levels, f"[{_UNSPACED}]{{3}}")).as_py()
    distinct_fraction = len(levels) / counts.sum()
    if word_count >= 7 and len(levels) > 50 and distinct_fraction > 0.1:
        return True
    return bool(word_count >= 4 and distinct_fraction > 0.5 and _count_words(levels))


def are_compound_labels(levels: pa.Array, counts: np.ndarray) -> bool:
    """Return whether many labels are too rare to learn from but share words, as job titles do."""
    rare_fraction = counts[counts <= MAX_RARE_LABEL_ROWS].sum() / max(counts.sum(), 1)
    if len(levels) < MIN_LABEL_LEVELS or rare_fraction < 0.05:
        return False
    words, sample_size = _count_words(levels), min(len(levels), MAX_SAMPLE_LEVELS)
    # A word in every label, as in "Patient no 12", carries no information.
    informative = [count for count in words.values() if count < 0.9 * sample_size]
    shared_count = sum(count for count in informative if count > 1)
    return sum(informative) >= 1.5 * sample_size and 2 * shared_count >= sum(informative)


def _count_words(levels: pa.Array) -> Counter[str]:
    """Count the levels that contain each word, in a sample that ignores the order of `levels`."""
    indices = np.linspace(0, len(levels) - 1, min(len(levels), MAX_SAMPLE_LEVELS)).astype(np.int64)
    sample = levels.take(pc.sort_indices(levels).take(indices)).to_pylist()
    return Counter(word for text in sample for word in set(_WORD.findall(text[:500].casefold())))
