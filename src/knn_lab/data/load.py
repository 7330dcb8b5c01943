"""Loading a Dataset from settings, a DataFrame or arrays."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.split import SplitSettings
from knn_lab.data.cells import normalize_text
from knn_lab.data.column import Column
from knn_lab.data.dataset import Dataset, hash_rows
from knn_lab.data.holdout import append_test_rows, read_test_file
from knn_lab.data.io import limits
from knn_lab.data.io.builtin import read_builtin
from knn_lab.data.io.footer import remove_footer
from knn_lab.data.io.frame import append_column, convert_to_frame, has_name, join_target, read_frame
from knn_lab.data.io.readers import read_table
from knn_lab.data.parsing.categories import encode_levels
from knn_lab.data.roles import assign_roles
from knn_lab.data.schema import Schema
from knn_lab.data.table import ReadOptions, Table, get_name_key, join_truncated
from knn_lab.data.training import build_dataset
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize, suggest_choices


def load_dataset(
    settings: DatasetSettings,
    split: SplitSettings,
    *,
    frame: Any = None,
    keep_order: bool = False,
    audit: bool = True,
    infer_split: Callable[[Dataset, SplitSettings], SplitSettings] | None = None,
    template: Schema | None = None,
) -> Dataset:
    """Read, type and validate a table.

    Parameters
    ----------
    settings : DatasetSettings
    split : SplitSettings
        Names the group and time columns. "none" names no column.
    frame : DataFrame, optional
        The table, in place of `settings.path` or `settings.builtin`.
    keep_order : bool
        Keep the source's order. By default, columns are sorted by name and rows by content.
    audit : bool
        Drop identifiers and constant columns, and refuse a copy of the target.
    infer_split : callable, optional
        Called with the training rows and `split`. If it returns other group or time columns,
        the table is typed again with those.
    template : Schema, optional
        Use exactly its feature columns, types and task, for a refit. Categories and classes are
        learned anew.

    Returns
    -------
    Dataset
        With the rows of `settings.test_path` at its end.

    Examples
    --------
    >>> dataset = load_dataset(DatasetSettings(builtin="iris"), SplitSettings())
    >>> dataset.features.scalars.shape, dataset.schema.classes
    ((150, 4), ('setosa', 'versicolor', 'virginica'))
    """
    name, table, options = _read_source(settings, split, frame, template)

    def build(split: SplitSettings) -> tuple[Dataset, dict[str, Column]]:
        group, time = (None if str(n).lower() == "none" else n for n in (split.group, split.time))
        roles = assign_roles(
            table, options.settings, replace(split, group=group, time=time), template
        )
        dataset, row_columns = build_dataset(table, options, roles, keep_order, audit)
        return _sort_rows(dataset, keep_order), row_columns

    dataset, row_columns = build(split)
    inferred = split if infer_split is None else infer_split(dataset, split)
    if {inferred.group, inferred.time} - {split.group, split.time, None, "none"}:
        dataset, row_columns = build(inferred)
    table.columns.clear()  # frees the raw cells
    pa.default_memory_pool().release_unused()

    dataset = replace(
        dataset, positive_class=_find_positive_class(dataset, settings.positive_class)
    )
    dataset.diagnostics.extend(_describe_rare_classes(dataset, split.folds))
    if settings.test_path is not None:
        test = read_test_file(dataset, row_columns, options.settings)
        dataset = append_test_rows(dataset, _sort_rows(test, keep_order))
    return replace(dataset, name=name, content_hash=_hash_content(dataset))


def load_arrays(
    X: Any,
    y: Any,
    *,
    task: str = "auto",
    groups: Any = None,
    weights: Any = None,
    settings: DatasetSettings | None = None,
    split: SplitSettings | None = None,
    **options: Any,
) -> Dataset:
    """Load features and targets from memory, with no file.

    Parameters
    ----------
    X : DataFrame or array-like of shape (n_rows, n_columns)
        The columns of an array are named x0, x1, ..., unless it holds embeddings.
    y : array-like of shape (n_rows,)
        Aligned with `X` by position. No value of it is taken for a missing-value code.
    task : {"auto", "classification", "regression"}
    groups, weights : array-like of shape (n_rows,), optional
    settings : DatasetSettings, optional
    split : SplitSettings, optional
    **options
        The keyword parameters of `load_dataset`, other than `frame`.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> dataset = load_arrays([[0.5, 1], [1.5, 3], [2.5, 2]], ["a", "b", "a"], weights=[1, 2, 1])
    >>> dataset.schema.names, dataset.schema.task
    (['x0', 'x1'], 'classification')
    """
    settings, split = settings or DatasetSettings(), split or SplitSettings()
    if (template := options.get("template")) is not None:
        X = convert_to_frame(X, ReadOptions(settings, template.names, template.source_format))
        # The template fixes the column types, and features alone need no ID.
        id_name = settings.id if settings.id and has_name(X.columns, settings.id) else None
        settings = replace(settings, id=id_name, keep=[], categorical=[], text=[])
    frame, target = join_target(X, y)
    column_count = frame.shape[1]
    task = settings.task if task == "auto" else task
    settings = replace(settings, target=target, task=task, keep=[*settings.keep, target])
    if groups is not None:
        frame, name = append_column(frame, groups, "groups")
        split = replace(split, group=name)
    if weights is not None:
        frame, name = append_column(frame, weights, "sample_weight")
        settings = replace(settings, weight=name)
    dataset = load_dataset(settings, split, frame=frame, **options)

    # The appended columns are not among the inputs of the model.
    source = dataset.schema.source_format
    source = replace(source, column_names=source.column_names[:column_count])
    return replace(dataset, schema=replace(dataset.schema, source_format=source))


def _read_source(
    settings: DatasetSettings, split: SplitSettings, frame: Any, template: Schema | None
) -> tuple[str, Table, ReadOptions]:
    """Return the dataset's name, its table and the options that apply to it."""
    names = (settings.target, split.group, split.time)
    options = ReadOptions(settings, [str(name) for name in names if name not in (None, "none")])
    if template is not None:
        settings = replace(settings, task=template.task, drop=[])
        expected_names = [*options.expected_names, *template.names]
        options = ReadOptions(settings, expected_names, template.source_format)
    if frame is not None:
        name, table = "table", read_frame(frame)
        limits.check_size(table.source, len(table), len(table.names))
        if not len(table):
            raise UserError("The DataFrame has no rows.")
    elif settings.path is not None:
        name = Path(settings.path).name.lstrip(".").split(".")[0]
        table = read_table(settings.path, options)
    elif settings.builtin is not None:
        table, settings = read_builtin(settings)
        return table.source, table, ReadOptions(settings)
    else:
        raise UserError(
            "Name a table with dataset.path and dataset.target, or try experiment=boston."
        )
    return name, remove_footer(table), options


def _hash_rows(dataset: Dataset) -> np.ndarray:
    arrays = (dataset.y, dataset.groups, dataset.times, dataset.in_test_file, dataset.weights)
    return hash_rows(dataset.features, *arrays)


def _sort_rows(dataset: Dataset, keep_order: bool) -> Dataset:
    if keep_order:
        scalars = np.ascontiguousarray(dataset.features.scalars)
        return replace(dataset, features=replace(dataset.features, scalars=scalars))
    order = np.lexsort([*dataset.identifiers.values(), _hash_rows(dataset)])
    identifiers = {name: codes[order] for name, codes in dataset.identifiers.items()}
    return replace(dataset.take(order), identifiers=identifiers)


def _find_positive_class(dataset: Dataset, label: str | None) -> int | None:
    classes = dataset.schema.classes
    if label is None:
        return int(2 * dataset.y.sum() <= len(dataset)) if len(classes) == 2 else None
    if dataset.schema.task == "regression":
        raise UserError(
            "dataset.positive_class is set, but the task is regression. Remove it, or set "
            "dataset.task=classification."
        )
    [code] = encode_levels(pa.chunked_array([[str(label)]]), Column("", "category", classes), ())
    if not code >= 0:
        raise UserError(
            f"dataset.positive_class: {dataset.schema.target!r} has no class {label!r}. "
            f"{suggest_choices(label, classes)}"
        )
    return int(code)


def _describe_rare_classes(dataset: Dataset, fold_count: int) -> list[Diagnostic]:
    if dataset.schema.task == "regression":
        return []
    rare = [
        f"{label!r} ({pluralize(count, 'row')})"
        for label, count in zip(dataset.schema.classes, np.bincount(dataset.y), strict=True)
        if count <= fold_count
    ]
    message = f"Some classes are too rare to be in every fold: {join_truncated(rare)}."
    return [Diagnostic("rare_classes", dataset.schema.target, message)] if rare else []


def _hash_content(dataset: Dataset) -> str:
    schema = dataset.schema
    columns = [
        (get_name_key(column.name), column.type, list(map(normalize_text, column.categories)))
        for column in schema.columns
    ]
    description = [columns, get_name_key(schema.target), schema.task, schema.classes]
    digest = hashlib.sha256(json.dumps(description).encode())
    digest.update(_hash_rows(dataset).tobytes())
    return digest.hexdigest()
