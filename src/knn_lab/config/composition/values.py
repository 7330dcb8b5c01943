"""Parses the value of an override: Hydra's grammar, except that names and paths are literal."""

import os.path
import re
import threading
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, QuotedString, RangeSweep
from hydra.errors import HydraException

from knn_lab.config.composition.yaml_files import MAX_DEPTH
from knn_lab.config.domains import MAX_VALUE_COUNT
from knn_lab.exceptions import UserError

HYDRA_LOCK = threading.RLock()  # Hydra's parser and composition both keep global state
_QUOTED = re.compile(r"""\s*("[^"]*"|'[^']*')\s*(?=[,:\]})]|$)""")


def parse_value(text: str) -> Any:
    """Parse a number, boolean, null, list, mapping or sweep. Anything else is a string.

    Examples
    --------
    >>> parse_value("tag(log, interval(1, 300))")
    {'low': 1.0, 'high': 300.0, 'log': True}
    """
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return [parse_value(item) for item in split_items(text[1:-1]) if item.strip()]
    if text.startswith("{") and text.endswith("}"):
        return dict(_parse_entry(item) for item in split_items(text[1:-1]) if item.strip())
    if len(items := split_items(text)) > 1:
        return [parse_value(item) for item in items if item.strip()]
    if _QUOTED.fullmatch(text) or not text.isascii():
        return unquote_text(text)
    try:
        with HYDRA_LOCK:
            value = OverridesParser.create().parse_override(f"key={text}").value()
    except HydraException:
        return text
    return _convert_parsed(value, text)


def unquote_text(text: str) -> str:
    """Remove the quotes around `text`, if it has any."""
    quoted = _QUOTED.fullmatch(text)
    return quoted[1][1:-1] if quoted else text


def parse_names(text: str) -> list[str]:
    """Parse `[a,b]` as a list of column names, and text without brackets as one name."""
    if text.startswith("[") and text.endswith("]"):
        return [unquote_text(item.strip()) for item in split_items(text[1:-1]) if item.strip()]
    return [unquote_text(text)] if text else []


def split_items(text: str) -> list[str]:
    """Split at the commas outside brackets and quotes. A quote inside a word is literal."""
    items, start, depth, position = [], 0, 0, 0
    while position < len(text):
        starts_item = position == 0 or text[position - 1] in ",:[{("
        if starts_item and (quoted := _QUOTED.match(text, position)):
            position = quoted.end()
            continue
        character = text[position]
        if character == "," and depth == 0:
            items.append(text[start:position])
            start = position + 1
        depth = max(0, depth + (character in "[{(") - (character in ")}]"))
        if depth > MAX_DEPTH:
            raise UserError(f"A value has brackets nested more than {MAX_DEPTH} deep.")
        position += 1
    return [*items, text[start:]]


def split_text_sweep(text: str) -> list[str]:
    """Split `a,b`, but not an existing path, a URI, `price, net` or a single comma."""
    items = split_items(text)
    has_literal_comma = any(item[:1] in ("", " ") for item in items)
    return [text] if "://" in text or os.path.lexists(text) or has_literal_comma else items


def _parse_entry(text: str) -> tuple[str, Any]:
    quoted = _QUOTED.match(text)
    colon = text.find(":", quoted.end() if quoted else 0)
    if colon < 0:
        raise UserError(f"{text.strip()!r} in a mapping needs a colon, as in {{low:1,high:50}}.")
    return unquote_text(text[:colon].strip()), parse_value(text[colon + 1 :])


def _convert_parsed(value: Any, text: str) -> Any:
    tags: set[str] = getattr(value, "tags", set())
    if tags - {"log"} or (tags and isinstance(value, ChoiceSweep)):
        raise UserError(f"{text}: the only tag is log, as in tag(log,interval(1,300)).")
    if isinstance(value, QuotedString):
        return value.text
    if isinstance(value, ChoiceSweep):
        return [_convert_parsed(item, text) for item in value.list]
    if isinstance(value, IntervalSweep):
        step: dict[str, int] = (
            {"step": 1} if isinstance(value.start, int) else {}
        )  # int(interval(...))
        return {"low": value.start, "high": value.end} | ({"log": True} if tags else step)
    if isinstance(value, RangeSweep):
        values = list(islice(value.range(), MAX_VALUE_COUNT + 1)) if value.step else []
        if not 0 < len(values) <= MAX_VALUE_COUNT:
            raise UserError(f"{text} must hold from 1 to {MAX_VALUE_COUNT:,} values.")
        return {"low": min(values), "high": max(values), "log": True} if tags else values
    return value if isinstance(value, str | int | float | None) else text
