"""Assigning each column of a training table its role, from the settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.split import SplitSettings
from knn_lab.data.column import Column
from knn_lab.data.encoder import locate_columns
from knn_lab.data.schema import Schema
from knn_lab.data.table import Table, find_name_index, split_names
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

# No column can be in two keys of one set.
_EXCLUSIVE_KEYS = (
    ("dataset.target", "dataset.id", "dataset.weight", "dataset.text"),
    ("dataset.target", "split.group", "split.time"),
    ("dataset.target", "dataset.drop"),
    ("dataset.drop", "dataset.keep"),
    ("dataset.id", "dataset.keep"),
    ("dataset.text", "dataset.categorical"),
)


@dataclass(frozen=True)
class ColumnRoles:
    """Indices of columns in the table."""

    target: int
    id: int | None
    weight: int | None
    group: int | None
    time: int | None
    features: list[int]  # candidates, before the audit
    dropped: set[int]
    kept: set[int]
    categorical: set[int]
    text: set[int]
    template: dict[int, Column] | None  # the features, if a refit fixes them


def assign_roles(
    table: Table, settings: DatasetSettings, split: SplitSettings, template: Schema | None
) -> ColumnRoles:
    single = {
        "dataset.target": _get_target_name(table.names, settings),
        "dataset.id": settings.id,
        "dataset.weight": settings.weight,
        "split.group": split.group,
        "split.time": split.time,
    }
    indices = {key: _find_columns(table, key, filter(None, [name])) for key, name in single.items()}
    for key in ("drop", "keep", "categorical", "text"):
        names = split_names(getattr(settings, key), table.names)
        indices[f"dataset.{key}"] = _find_columns(table, f"dataset.{key}", names)
    for first, second in (pair for keys in _EXCLUSIVE_KEYS for pair in combinations(keys, 2)):
        if shared := indices[first] & indices[second]:
            name = table.names[min(shared)]
            raise UserError(f"Column {name!r} cannot be in both {first} and {second}.")

    [target], *optional, dropped, kept, categorical, text = indices.values()
    id_index, weight, group, time = (min(found, default=None) for found in optional)
    categorical |= {i for i, name in enumerate(table.names) if name in table.nominal_names} - text
    fixed = None
    if template is not None:
        found = locate_columns(template.columns, table.names, table.source, table.layout_hint)
        fixed, kept = dict(zip(found, template.columns, strict=True)), kept.union(found)
        dropped = set(range(len(table.names))) - {target, weight, *found}
    # The time column stays a candidate: it is a feature if it holds dates.
    excluded = {target, id_index, *dropped} | ({group, weight} - kept)
    features = [index for index in range(len(table.names)) if index not in excluded]
    return ColumnRoles(
        target, id_index, weight, group, time, features, dropped, kept, categorical, text, fixed
    )


def _find_columns(table: Table, key: str, names: Iterable[str]) -> set[int]:
    indices = set()
    for name in names:
        if (index := find_name_index(name, table.names)) is None:
            hints = [suggest_choices(name, table.names)]
            if key == "dataset.target" and table.layout_hint:
                hints += [*(item.message for item in table.diagnostics[:1]), table.layout_hint]
            raise UserError(f"{key}: {table.source} has no column {name!r}. {' '.join(hints)}")
        indices.add(index)
    return indices


def _get_target_name(names: Sequence[str], settings: DatasetSettings) -> str:
    if (name := str(settings.target)) == "" or settings.target is None:
        raise UserError(
            f"Name the column to predict with dataset.target. {suggest_choices('', names)}"
        )
    parts = [part.strip(" '\"") for part in name.strip("[]()").split(",")]
    if find_name_index(name, names) is not None or any(
        find_name_index(p, names) is None for p in parts
    ):
        return name
    if len(parts) > 1:
        raise UserError(
            f"dataset.target names {len(parts)} columns, but one target is supported. Tune one "
            f"model per target: dataset.target={parts[0]} dataset.drop=[{','.join(parts[1:])}]."
        )
    return parts[0]
