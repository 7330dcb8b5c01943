"""Parses `key=value` overrides, and expands them into the runs of `--multirun`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from knn_lab.config.composition.conversion import SECTIONS, get_declared_type, strip_optional
from knn_lab.config.composition.values import (
    parse_names,
    parse_value,
    split_items,
    split_text_sweep,
    unquote_text,
)
from knn_lab.config.composition.yaml_files import MAX_DEPTH
from knn_lab.exceptions import UserError

MAX_RUN_COUNT = 10_000
# The rest of such a key is one name, which may contain dots.
_WEIGHT_PREFIX, _TAG_PREFIX = "metric.params.w.", "tracking.tags."
# A column or a class may be named "null", and unsetting these keys has no use.
_NON_NULLABLE_KEYS = ("dataset.target", "dataset.positive_class")
# Their items are not column names, so a comma always separates them.
_COMMA_SEPARATED_KEYS = ("dataset.missing", "scorer.extra")


@dataclass(frozen=True)
class Override:
    """One override: `text` from the command line, or else `value` from Python."""

    key: str
    text: str | None = None
    value: Any = None
    is_deletion: bool = False  # `~key`, which restores the default

    @classmethod
    def parse(cls, argument: str) -> Override:
        """Parse `key=value`, `+key=value` or `~key`."""
        key, equals, text = argument.lstrip("+").partition("=")
        if key.startswith(_WEIGHT_PREFIX) and equals:  # the column name may contain `=`
            key, _, text = argument.lstrip("+").rpartition("=")
        if key.startswith("~"):
            return cls(key[1:], is_deletion=True)
        if not equals or not key:
            raise UserError(
                f"{argument!r} is not of the form key=value. Put no space around the `=`, and "
                "quote a value that holds spaces: 'dataset.path=my table.csv'."
            )
        return cls(key.strip(), text)

    @property
    def path(self) -> list[str]:
        """The parts of the dotted key."""
        prefix = next((p for p in (_WEIGHT_PREFIX, _TAG_PREFIX) if self.key.startswith(p)), "")
        return self.key.split(".", prefix.count(".") or -1)

    def get_value(self) -> Any:
        """Return the value, with `text` parsed according to the key's declared type."""
        annotation, text = strip_optional(get_declared_type(self.path)), self.text
        if text is None:
            return self.value
        if annotation == list[str]:
            needs_brackets = self.key in _COMMA_SEPARATED_KEYS and not text.startswith("[")
            return [] if text == "null" else parse_names(f"[{text}]" if needs_brackets else text)
        if annotation is str:
            is_unset = text == "" or (text == "null" and self.key not in _NON_NULLABLE_KEYS)
            return None if is_unset else unquote_text(text)
        value = None if text in ("", "None") else parse_value(text)
        if isinstance(value, list) and annotation in (int, float, bool):
            raise UserError(f"{self.key} takes one value. To run each of {value}, add --multirun.")
        return value


def parse_overrides(overrides: Sequence[str] | Mapping[str, Any]) -> list[Override]:
    """Parse `key=value` strings, or a mapping with dotted or nested keys.

    Examples
    --------
    >>> [override.key for override in parse_overrides({"study": {"n_trials": 4}, "seed": 1})]
    ['study.n_trials', 'seed']
    """
    if not isinstance(overrides, Mapping):
        return [Override.parse(argument) for argument in overrides]
    return [
        # A string may be a group's option, or a sweep such as "range(1,51)".
        Override(key, value)
        if isinstance(value, str) and (key.startswith("search_space.") or "." not in key)
        else Override(key, value=_convert_to_plain(key, value))
        for key, value in flatten_sections(overrides)
    ]


def flatten_sections(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) pairs, with one pair for each key of a section."""
    for name, value in values.items():
        if name in SECTIONS and isinstance(value, Mapping):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        else:
            yield str(name), value


def _convert_to_plain(key: str, value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise UserError(f"The value of {key} is nested more than {MAX_DEPTH} levels deep.")
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy and pandas
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {str(name): _convert_to_plain(key, item, depth + 1) for name, item in value.items()}
    if isinstance(value, os.PathLike | str):
        return str(value)
    if isinstance(value, Sequence):
        return [_convert_to_plain(key, item, depth + 1) for item in value]
    raise UserError(
        f"{key} takes text, numbers, lists or mappings, not {type(value).__name__}. Name a "
        "function or a class by its import path."
    )


def check_repeated_lists(arguments: Sequence[str]) -> None:
    """Refuse a second list of columns, which would silently replace the first."""
    keys = [Override.parse(argument).key for argument in arguments]
    for name, annotation in SECTIONS["dataset"].items():
        if annotation == list[str] and keys.count(key := f"dataset.{name}") > 1:
            raise UserError(f"{key} is typed twice. Give one list: '{key}=[a,b]'.")


def expand_sweep(arguments: Sequence[str]) -> list[list[str]]:
    """Return the overrides of each run: the Cartesian product of the choices.

    Examples
    --------
    >>> expand_sweep(["seed=0,1", "refit=all"])
    [['seed=0', 'refit=all'], ['seed=1', 'refit=all']]
    """
    choices = [_expand_argument(argument) for argument in arguments]
    if (count := math.prod(map(len, choices))) > MAX_RUN_COUNT:
        raise UserError(
            f"--multirun would start {count:,} runs, and the limit is {MAX_RUN_COUNT:,}."
        )
    return [list(run) for run in product(*choices)]


def _expand_argument(argument: str) -> list[str]:
    override = Override.parse(argument)
    if not override.text:
        return [argument]
    section, *keys = override.path
    annotation = get_declared_type(override.path) if keys and section in SECTIONS else None
    is_text = strip_optional(annotation) in (str, list[str])
    texts = split_text_sweep(override.text) if is_text else split_items(override.text)
    # In a search space a range is one value: what a single study searches.
    if override.text.startswith(("range(", "choice(")) and section != "search_space":
        value = parse_value(override.text)
        texts = [str(item) for item in value] if isinstance(value, list) else texts
    return [f"{argument.removesuffix(override.text)}{text.strip()}" for text in texts]
