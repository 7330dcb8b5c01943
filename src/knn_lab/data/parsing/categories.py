"""Parsing categories and class labels: finding the distinct levels, and each cell's level."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from knn_lab.data.cells import DictionaryColumn, normalize_text
from knn_lab.data.column import Column
from knn_lab.data.parsing.base import (
    BOOLEAN_TOKENS,
    MISSING_TOKENS,
    are_boolean_tokens,
    merge_tokens,
)

UNSEEN_CODE = -1
_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.ASCII | re.I)
_SHORT_CODE = re.compile(r"[A-Z]{2,5}|0\d")


def find_levels(
    dictionary: DictionaryColumn, extra_missing: Iterable[str], level_tokens: Collection[str] = ()
) -> tuple[tuple[str, ...], list[str]]:
    """Return the sorted levels in their most frequent spelling, and the merged spellings.

    `level_tokens` are missing tokens that are levels in this column.
    """
    counts: Counter[str] = Counter()
    for text, count in zip(dictionary.strings.to_pylist(), dictionary.counts.tolist(), strict=True):
        counts[text] += count
    requested = merge_tokens((), extra_missing)
    missing = MISSING_TOKENS - {"none", *level_tokens, *("-" if "+" in counts else "")} | requested
    strings = [text for text in counts if normalize_text(text) not in missing]
    # Among codes such as EU, APAC or 01, NA is a code too: North America, Namibia.
    codes = [text for text in strings if _SHORT_CODE.fullmatch(text) and text != "NO"]
    is_coded = 2 * len(codes) >= len(strings) and 2 in map(len, codes)
    if is_coded and "NA" in counts and "na" in missing - requested:
        strings.append("NA")

    get_key = _select_key_function(strings)
    spellings = defaultdict(list)
    for text in sorted(strings, key=lambda text: (-counts[text], text)):
        spellings[get_key(text)].append(text)
    levels = sorted((group[0] for group in spellings.values()), key=_get_sort_key)
    return tuple(levels), sorted(text for group in spellings.values() for text in group[1:])


def encode_levels(
    cells: pa.ChunkedArray, column: Column, extra_missing: Iterable[str]
) -> np.ndarray:
    """Return each cell's index in `column.categories` as float64: NaN if missing, -1 if unseen."""
    dictionary = DictionaryColumn.from_cells(cells)
    strings = dictionary.strings.to_pylist()
    missing = merge_tokens(MISSING_TOKENS, extra_missing)
    codes = {level: code for code, level in enumerate(column.categories)}
    if column.null_category is not None:
        codes[""] = codes[column.null_category]
    codes_by_key: dict[object, int] = {}
    if any(text and text not in codes for text in strings):
        for code, key in enumerate(map(_get_loose_key, column.categories)):
            codes_by_key[key] = UNSEEN_CODE if key in codes_by_key else code
        codes_by_key |= _map_boolean_tokens(codes_by_key)

    def get_code(text: str) -> float:
        if text in codes:
            return codes[text]
        token = normalize_text(text)
        if token not in missing:
            return codes_by_key.get(_get_loose_key(text), UNSEEN_CODE)
        return np.nan if token == "na" else codes_by_key.get(token, np.nan)  # na is not Namibia

    return np.array(list(map(get_code, strings)), float)[dictionary.indices]


def convert_labels(classes: Sequence[str]) -> np.ndarray:
    """Return labels as booleans, integers or floats if those print as written, else as strings."""
    if set(classes) <= {"True", "False"}:
        return np.array([label == "True" for label in classes])
    if all(_NUMBER.fullmatch(label) for label in classes):
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in classes):
            return np.array([int(label) for label in classes])
        if all(str(float(label)) == label for label in classes):
            return np.array([float(label) for label in classes])
    return np.array(classes, object)


def _get_loose_key(text: str) -> object:
    """Return a key that is equal for 1, 1.0 and 01, and for Male, MALE and "male."."""
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    return " ".join(normalize_text(text).removesuffix(".").split())


def _map_boolean_tokens(codes: dict[object, int]) -> dict[object, int]:
    """If the two levels are true and false, return the code of every boolean token."""
    values: dict[object, float] = {Decimal(0): 0.0, Decimal(1): 1.0, **dict(BOOLEAN_TOKENS.items())}
    codes_by_value = {values.get(key): code for key, code in codes.items()}
    if len(codes) != 2 or set(codes_by_value) != {0.0, 1.0}:
        return {}
    return {key: codes_by_value[value] for key, value in values.items()}


def _select_key_function(strings: Sequence[str]) -> Callable[[str], object]:
    """Merge Male with MALE and 1 with 1.0, but not a with A, AaBb with AABB or 1 with 01."""
    if len(strings) < 20 and are_boolean_tokens(set(map(normalize_text, strings))):
        return lambda text: BOOLEAN_TOKENS[normalize_text(text)]
    groups = defaultdict(list)
    for text in strings:
        groups[_get_loose_key(text)].append(text)
    colliding = [text for group in groups.values() if len(group) > 1 for text in group]
    if all(_NUMBER.fullmatch(text) for text in colliding):
        merge = all(re.fullmatch(r"[-+]?(0|[1-9]\d*)(\.0*)?", text) for text in colliding)
    else:
        merge = any(len(text) > 2 or normalize_text(text) == "no" for text in colliding) and all(
            text in (text.lower(), text.upper(), text.title(), text.capitalize())
            for text in colliding
        )
    return _get_loose_key if merge and colliding else str


def _get_sort_key(level: str) -> tuple[object, ...]:
    return not _NUMBER.fullmatch(level), _get_loose_key(level), level
