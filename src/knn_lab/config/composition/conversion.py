"""Validates keys and converts values by the annotations of the settings dataclasses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from knn_lab.config.names import normalize_name
from knn_lab.config.schema import CHOICES, Settings
from knn_lab.exceptions import UserError
from knn_lab.utils.text import find_near_match, suggest_choices

_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "text (in YAML, put it in quotes)",
    list: "a list such as [a,b]",
    dict: "a mapping such as {a:1,b:2}",
}


def _get_field_types(annotation: Any) -> dict[str, Any]:
    return {f.name: f.type for f in fields(annotation)} if is_dataclass(annotation) else {}


TOP_LEVEL_KEYS = _get_field_types(Settings)
# The fields of each section. `sampler` and `pruner` have none, since they take any key.
SECTIONS = {
    name: _get_field_types(annotation)
    for name, annotation in TOP_LEVEL_KEYS.items()
    if is_dataclass(annotation) or get_origin(annotation) is dict
}


def get_declared_type(path: Sequence[str], origin: str | None = None) -> Any:
    """Return the annotation of the key at `path`, or raise `UserError` naming the file `origin`."""
    annotation: Any = Settings
    for depth, key in enumerate(path):
        if annotation is Any:
            break
        field_types = _get_field_types(annotation)
        if get_origin(annotation) is dict:
            annotation = get_args(annotation)[1]
        elif key in field_types:
            annotation = field_types[key]
        else:
            raise UserError(_describe_unknown_key(path, depth, list(field_types), origin))
    return annotation


def strip_optional(annotation: Any) -> Any:
    """Return `T` for `T | None`."""
    return get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation


def convert_value(value: Any, annotation: Any, key: str = "") -> Any:
    """Convert plain values to `annotation`, or raise `UserError` naming `key`."""
    if annotation is Any or (value is None and NoneType in get_args(annotation)):
        return value
    annotation = strip_optional(annotation)
    if field_types := _get_field_types(annotation):
        prefix = f"{key}." if key else ""
        return annotation(
            **{name: convert_value(value[name], field_types[name], prefix + name) for name in value}
        )
    base = get_origin(annotation) or annotation
    if base is list:
        items = value if isinstance(value, list) else [] if value is None else [value]
        return [convert_value(item, get_args(annotation)[0], key) for item in items]
    if base is dict and isinstance(value, dict):
        item_type = get_args(annotation)[1]
        return {str(name): convert_value(value[name], item_type, f"{key}.{name}") for name in value}
    if isinstance(value, str) and key in (*CHOICES, "metric.name"):
        return normalize_name(value)
    if type(value) is base:
        return value
    if type(value) in (int, float, str):
        with suppress(ValueError, OverflowError):
            if base in (str, float):
                return base(value)
            if base is int and float(value).is_integer():
                return int(float(value))
    shown = "null" if value is None else repr(value)
    raise UserError(f"{key} must be {_TYPE_DESCRIPTIONS[base]}, not {shown}.")


def _describe_unknown_key(
    path: Sequence[str], depth: int, siblings: list[str], origin: str | None
) -> str:
    prefix = f"Unknown key {'.'.join(path)!r}{f' in {origin}' if origin else ''}."
    if not siblings:
        return f"{prefix} {'.'.join(path[:depth])} takes one value."
    keys = [(name, f"{section}.{name}") for section, names in SECTIONS.items() for name in names]
    keys += [(name, name) for name in TOP_LEVEL_KEYS]
    if exact_matches := [key for name, key in keys if name == path[-1].casefold()]:
        return f"{prefix} Did you mean {' or '.join(map(repr, exact_matches))}?"
    if depth == 0:
        siblings = ["experiment", *siblings]
    near_match = find_near_match(path[-1], dict(keys))
    if near_match and not find_near_match(path[depth], siblings):
        return f"{prefix} Did you mean {dict(keys)[near_match]!r}?"
    return f"{prefix} {suggest_choices(path[depth], siblings)}"
