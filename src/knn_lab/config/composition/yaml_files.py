"""Reads and writes YAML config files, within limits on size and nesting."""

import re
from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from io import StringIO
from pathlib import Path
from typing import Any, TextIO

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from knn_lab.exceptions import UserError

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 20
MAX_ALIASED_NODES = 10_000


def read_yaml(path: Path, load: Callable[[TextIO], Any] | None = None) -> dict[str, Any]:
    """Read a mapping from a file, by default with OmegaConf's loader, where 1e-5 is a float."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MB.")
        values = deepcopy(_parse_yaml(path.read_text(encoding="utf-8-sig"), load))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(values, dict):
        raise UserError(
            f"{path} must hold `key: value` lines, not a list, a single value or nothing."
        )
    return values


@lru_cache(maxsize=64)
def _parse_yaml(text: str, load: Callable[[TextIO], Any] | None) -> Any:
    # From a stream, a syntax error quotes no line, and so no secret.
    _check_expansion(StringIO(text))
    return load(StringIO(text)) if load else OmegaConf.to_container(OmegaConf.load(StringIO(text)))


def _check_expansion(file: TextIO) -> None:
    """Measure the document as it would be with its aliases expanded, without building it."""
    anchored: dict[str | None, tuple[int, int]] = {}  # the node count and height of each anchor
    ancestors: list[tuple[str | None, int, int]] = [(None, 0, 0)]  # anchor, node count, height
    aliased_count = 0
    for event in yaml.parse(file, Loader=yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchored.pop(event.anchor, None)
            ancestors.append((event.anchor, 1, 0))
            anchor, count, height = None, 0, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count, height = ancestors.pop()
            height += 1
        elif isinstance(event, yaml.ScalarEvent):
            anchor, count, height = event.anchor, 1, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise ValueError(f"the alias *{event.anchor} is undefined or contains itself.")
            anchor, (count, height) = None, anchored[event.anchor]
            aliased_count += count
        else:
            continue
        anchored[anchor] = count, height
        parent, parent_count, parent_height = ancestors[-1]
        ancestors[-1] = parent, parent_count + count, max(parent_height, height)
        if len(ancestors) - 1 + height > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep.")
        if aliased_count > MAX_ALIASED_NODES:
            raise ValueError(f"its aliases expand to more than {MAX_ALIASED_NODES:,} values.")


def escape_interpolation(value: Any) -> Any:
    """Escape each `${` in nested values, so that OmegaConf resolves the text to itself."""
    if isinstance(value, dict):
        return {key: escape_interpolation(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolation(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def format_config_file(values: dict[str, Any]) -> str:
    """Return YAML for a file in conf/, where names such as 1e3 and ${x} are quoted or escaped."""
    return OmegaConf.to_yaml(escape_interpolation(values))
