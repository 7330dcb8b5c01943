"""Operations on Arrow arrays of raw cells."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def is_numeric(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def is_numeric_list(cells: pa.ChunkedArray) -> bool:
    if not isinstance(cells.type, _LIST_TYPES):
        return False
    return pa.types.is_integer(cells.type.value_type) or pa.types.is_floating(cells.type.value_type)


def cast_to_string(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format cells of any type as a CSV file would hold them."""
    if cells.type == pa.string():
        return cells
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if pa.types.is_duration(cells.type) or pa.types.is_nested(cells.type):
        return pa.chunked_array([_format_objects(cells.to_pylist())])
    try:
        strings = cells.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # raw bytes, extension types
        return pa.chunked_array([_format_objects(cells.to_pylist())])
    if pa.types.is_timestamp(cells.type):
        return pc.replace_substring_regex(strings, r"( 00:00:00(\.0+)?|\.0+)$", "")
    return strings


def normalize_type(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast to float64, integer, boolean, date, timestamp, duration, numeric list or string."""
    cells = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if isinstance(cells.type, pa.FixedShapeTensorType):
        cells = cells.cast(cells.type.storage_type)
    arrow_type = cells.type
    if arrow_type == pa.float32() or pa.types.is_decimal(arrow_type):
        return cells.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    if pa.types.is_duration(arrow_type):
        return cells.cast(pa.duration("us"), safe=False)
    if (
        is_numeric(cells)
        or is_numeric_list(cells)
        or pa.types.is_boolean(arrow_type)
        or pa.types.is_timestamp(arrow_type)
        or pa.types.is_date(arrow_type)
    ):
        return cells
    return cast_to_string(cells)


def convert_objects(objects: Sequence[Any]) -> pa.Array:
    """Convert Python values to an array of their common type, or else of strings."""
    try:
        cells = pa.array(objects, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        return _format_objects(objects)
    # Arrow would truncate the times that follow a date, and read a number among dates as one.
    return _format_objects(objects) if pa.types.is_temporal(cells.type) else cells


def _format_objects(objects: Sequence[Any]) -> pa.Array:
    return pa.array(list(map(_format_object, objects)), pa.string())


def _format_object(value: Any) -> str | None:
    if not isinstance(value, float):
        # JSON can hold half of a surrogate pair, which is not valid UTF-8.
        return None if value is None else str(value).encode(errors="replace").decode()
    text = repr(float(value)).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." else text  # 1.234 could be a grouped integer


@dataclass(frozen=True)
class DictionaryColumn:
    """A dictionary-encoded column of strings, so that each distinct string is parsed once."""

    strings: pa.Array  # trimmed and in NFC; "" for an empty cell
    indices: np.ndarray  # into `strings`, per row

    @classmethod
    def from_cells(cls, cells: pa.ChunkedArray) -> DictionaryColumn:
        encoded = cast_to_string(cells).fill_null("").dictionary_encode().combine_chunks()
        strings = encoded.dictionary
        if contains_byte(pa.chunked_array([strings]), b'"'):
            # The CSV parser keeps the quotes of a cell that starts with a space.
            strings = pc.replace_substring_regex(strings, r'^ +"(.*)" *$', r"\1")
        strings = pc.utf8_trim(pc.utf8_trim_whitespace(strings), "\0\x1a\ufeff\u200b")
        return cls(_normalize_unicode(strings, "NFC"), encoded.indices.to_numpy())

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.indices, minlength=len(self.strings))

    def casefold(self) -> pa.Array:
        return pc.utf8_lower(_normalize_unicode(self.strings, "NFKC"))


def _normalize_unicode(strings: pa.Array, form: Any) -> pa.Array:
    if not pc.string_is_ascii(strings).false_count:
        return strings
    return pa.array([unicodedata.normalize(form, text) for text in strings.to_pylist()])


def is_in(strings: pa.Array, values: Collection[str]) -> np.ndarray:
    return to_mask(pc.is_in(strings, pa.array(list(values), pa.string())))


def match_regex(strings: pa.Array, pattern: str) -> np.ndarray:
    return to_mask(pc.match_substring_regex(strings, pattern))


class RegexGroups:
    """The named groups of `pattern` in each string; null where the string does not match."""

    def __init__(self, strings: pa.Array, pattern: str) -> None:
        # Matching is faster than extracting, so strings that do not match are masked first.
        matching = pc.if_else(match_regex(strings, pattern), strings, None)
        self._groups = pc.extract_regex(matching, pattern)

    def join(self, *names: str) -> pa.Array:
        """Return the concatenated text of these groups."""
        fields = [pc.struct_field(self._groups, name) for name in names]
        return pc.binary_join_element_wise(*fields, "")

    def is_present(self, *names: str) -> np.ndarray:
        return to_mask(pc.not_equal(self.join(*names), ""))

    def parse_number(self, name: str) -> np.ndarray:
        """Return a group as float64: 0 if it is empty, NaN if the string does not match."""
        return to_floats(pc.utf8_lpad(self.join(name), 1, "0"))


def contains_byte(strings: pa.ChunkedArray, byte: bytes) -> bool:
    """Return whether any cell contains `byte`, by scanning the data buffers."""
    for chunk in strings.chunks:
        _, offsets, content = chunk.buffers()
        if len(chunk) and content is not None:
            bounds = np.frombuffer(offsets, np.int32)
            if (
                byte
                in content[bounds[chunk.offset] : bounds[chunk.offset + len(chunk)]].to_pybytes()
            ):
                return True
    return False


def to_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def to_floats(cells: pa.Array) -> np.ndarray:
    """Cast numbers or plain numeric strings to float64, with NaN for null."""
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
