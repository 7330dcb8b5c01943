"""Detecting the encoding, separator and header of a delimited text file."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import chardet
from chardet.registry import lookup_encoding

from knn_lab.data.io import limits
from knn_lab.data.io.compression import open_binary
from knn_lab.data.io.header import Layout, find_layout, get_search_row_count
from knn_lab.data.table import ReadOptions
from knn_lab.exceptions import UserError

WHITESPACE = "whitespace"  # any run of spaces and tabs
LAYOUT_BYTES = 2 << 20
_SEPARATOR_NOUNS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SEPARATORS_BY_NAME = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_QUOTED_OR_BLANKS = re.compile(r'("(?:[^"]|"")*+")|[ \t]+')
_LINE_PADDING = re.compile(r"^[ \t]+|[ \t]+$", re.MULTILINE)
MAX_DETECTION_BYTES = 64 << 20
UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# A table holds too little prose to choose among all code pages; others must be named.
CODE_PAGES = ("cp1252", "cp1251", "cp932", "cp949", "big5", "gb18030")


class Dialect(NamedTuple):
    encoding: str
    separator: str
    layout: Layout
    skipped_line_count: int  # exceeds `layout.first_data_row` if a title has a line break
    table_fields: dict[str, Any]


def find_dialect(path: Path, options: ReadOptions) -> Dialect:
    with open_binary(path) as file:
        head = file.read(MAX_DETECTION_BYTES)
    encoding = find_encoding(path, head, options)
    text = head[:LAYOUT_BYTES].decode(encoding, "replace").removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise UserError(f"{path} is empty.")
    if len(head) > LAYOUT_BYTES:
        text = text[: text.rfind("\n") + 1] or text  # without the truncated row

    csv.field_size_limit(max(csv.field_size_limit(), LAYOUT_BYTES))
    separator, layout = _choose_separator(text, options)
    limits.check_column_count(path, len(layout.names))
    if not options.is_streaming:
        byte_count = max(path.stat().st_size, len(head))
        row_count = text.count("\n") * byte_count // min(len(head), LAYOUT_BYTES)
        limits.check_size(path, row_count, len(layout.names), byte_count)
    reader = _make_reader(text, separator)
    list(islice(reader, layout.first_data_row))
    skipped_line_count = reader.line_num
    if not layout.names or (next(reader, None) is None and len(head) <= LAYOUT_BYTES):
        raise UserError(f"{path} has no rows below its header. {options.format_layout_hint()}")

    message = f"Read {path.name} as {encoding}, separated by {format_separator(separator)}"
    if not encoding.startswith("utf") and (sample := re.search(r"\w{0,9}[^\0-~]+\w{0,9}", text)):
        message += f"; if {sample[0][:30]!r} is garbled, set {options.format_option('encoding')}"
    fields = layout.get_table_fields(f"{message}.", options)
    return Dialect(encoding, separator, layout, skipped_line_count, fields)


def format_separator(separator: str) -> str:
    return "spaces" if separator == WHITESPACE else _SEPARATOR_NOUNS.get(separator, repr(separator))


def collapse_whitespace(text: str) -> str:
    """Replace each run of blanks outside quotes by one space, and trim the lines."""
    text = _LINE_PADDING.sub("", text)
    if '"' not in text:
        return re.sub(r"[ \t]+", " ", text)
    return _QUOTED_OR_BLANKS.sub(lambda match: match[1] or " ", text)


def _make_reader(text: str, separator: str) -> Any:
    if separator == WHITESPACE:
        text, separator = collapse_whitespace(text), " "
    has_padded_quotes = separator != " " and f'{separator} "' in text
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=has_padded_quotes)


def _choose_separator(text: str, options: ReadOptions) -> tuple[str, Layout]:
    def find_layouts(separators: list[str]) -> Iterator[tuple[str, Layout]]:
        for separator in separators:
            rows = islice(_make_reader(text, separator), get_search_row_count(options))
            yield separator, find_layout(list(rows), options)

    def choose_spaces() -> tuple[str, Layout]:
        # With a single space as the separator, two spaces enclose an empty cell.
        return max(find_layouts([WHITESPACE, " "]), key=lambda pair: pair[1].regularity)

    if options.settings.sep is not None:
        separator = _parse_separator(options.settings.sep, options)
        return choose_spaces() if separator == " " else next(find_layouts([separator]))
    candidates = [mark for mark in _SEPARATOR_NOUNS if mark == "," or mark in text]
    separator, layout = max(
        find_layouts(candidates),
        key=lambda pair: (pair[1].match_count, pair[1].regularity * len(pair[1].names)),
    )
    is_padded = separator == "\t" and re.search(r"\d  +-?\d", text)
    if len(layout.names) == 1 or is_padded or (options.expected_names and not layout.match_count):
        spaces, spaced = choose_spaces()
        is_wider = spaced.regularity > 0.9 and len(spaced.names) > len(layout.names)
        is_plausible = is_wider and (is_padded or len(layout.names) == 1)
        if (spaced.match_count, bool(is_plausible)) > (layout.match_count, False):
            return spaces, spaced
    return separator, layout


def _parse_separator(value: str, options: ReadOptions) -> str:
    separator = _SEPARATORS_BY_NAME.get(value.lower(), value)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise UserError(
            f"{options.format_option('sep')} is one character, or tab, space, comma or semicolon; "
            f"got {value!r}."
        )
    return separator


def find_encoding(path: Path, head: bytes, options: ReadOptions) -> str:
    """Return the codec that the user names, or the one detected in the file's first bytes."""
    option = options.format_option("encoding")
    encoding = options.settings.encoding or _detect_encoding(head, options.training_format.encoding)
    if encoding is None:
        raise UserError(f"{path} is not text in a common encoding. If it is text, set {option}.")
    try:
        b"\0\0\0\0".decode(encoding, "replace")  # codecs such as base64 are no text encodings
        return codecs.lookup(encoding).name
    except (LookupError, UnicodeError) as error:
        raise UserError(
            f"{option} is {encoding!r}, which is no known encoding. Common ones are utf-8, "
            "utf-16, cp1252 and gbk."
        ) from error


def _detect_encoding(head: bytes, training: str | None) -> str | None:
    # A few new rows cannot distinguish code pages, so only the training file's is a candidate.
    is_code_page = training and training not in UNICODE_ENCODINGS and lookup_encoding(training)
    candidates = [*UNICODE_ENCODINGS, *([str(training)] if is_code_page else CODE_PAGES)]
    encoding = chardet.detect(
        head,
        max_bytes=MAX_DETECTION_BYTES,
        include_encodings=candidates,
        no_match_encoding=candidates[-1],
    )["encoding"]
    return "utf-8" if encoding == "ascii" else encoding
