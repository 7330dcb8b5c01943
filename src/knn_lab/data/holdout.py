"""Reading and checking `dataset.test_path`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from knn_lab.config.dataset import DatasetSettings
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.cells import DictionaryColumn
from knn_lab.data.column import Column
from knn_lab.data.dataset import Dataset, hash_rows
from knn_lab.data.encoder import TableEncoder
from knn_lab.data.io.footer import remove_footer
from knn_lab.data.io.readers import read_table
from knn_lab.data.parsing.categories import UNSEEN_CODE, encode_levels, find_levels
from knn_lab.data.table import (
    ReadOptions,
    find_name_index,
    get_name_key,
    join_truncated,
    split_names,
)
from knn_lab.data.training import assemble_dataset, drop_unweighted_rows
from knn_lab.data.validation.statistics import FeatureStatistics
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize

MAX_CITED_COLUMNS = 5


def read_test_file(
    train: Dataset, row_columns: dict[str, Column], settings: DatasetSettings
) -> Dataset:
    """Read the test file with the training schema. New classes and groups get the last codes."""
    schema = train.schema
    options = ReadOptions(settings, [*schema.names, schema.target], schema.source_format)
    table, encoder = (
        remove_footer(read_table(str(settings.test_path), options)),
        TableEncoder(options),
    )
    if "weights" in row_columns:
        weights = encoder.encode(table, [row_columns["weights"]]).scalars[:, 0]
        table = drop_unweighted_rows(table, weights)
    if (is_missing := np.isnan(encoder.encode(table, [row_columns["y"]]).scalars[:, 0])).all():
        raise UserError(
            f"dataset.test_path: {table.source} has no values of {schema.target!r} to score "
            "against. For rows without a target, use the predict command."
        )
    table, columns, arrays = table.filter(~is_missing), dict(row_columns), {}
    for field, column in row_columns.items():
        index = find_name_index(column.name, table.names)
        if index is None and field == "groups":  # an anonymized test file lacks the identifier
            arrays[field] = np.full(len(table), np.nan)
            continue
        if index is not None and column.type == "category":
            cells = table.columns[index]
            unseen = cells.filter(encode_levels(cells, column, settings.missing) == UNSEEN_CODE)
            levels, _ = find_levels(DictionaryColumn.from_cells(unseen), settings.missing)
            columns[field] = replace(column, categories=(*column.categories, *levels))
        arrays[field] = encoder.encode(table, [columns[field]]).scalars[:, 0]
    schema = replace(schema, classes=columns["y"].categories)
    test = assemble_dataset(table, schema, encoder.encode(table, schema.columns), columns, arrays)
    _check_independence(train, test)
    _check_scales(train, test, settings.keep)
    if is_missing.any():
        message = f"Dropped {pluralize(is_missing.sum(), 'test row')} with no target."
        test.diagnostics.append(Diagnostic("test_rows_without_target", schema.target, message))
    test.diagnostics.extend([*encoder.diagnostics, *_check_levels(train, test)])
    return test


def append_test_rows(train: Dataset, test: Dataset) -> Dataset:
    test_arrays = test.get_row_arrays()
    arrays: dict[str, Any] = {
        field: np.concatenate([array, test_arrays[field]])
        for field, array in train.get_row_arrays().items()
    }
    return replace(
        train,
        schema=test.schema,
        features=ColumnBlocks.concatenate([train.features, test.features]),
        in_test_file=np.arange(len(train) + len(test)) >= len(train),
        identifiers={},
        diagnostics=[*train.diagnostics, *test.diagnostics],
        **arrays,
    )


def _check_independence(train: Dataset, test: Dataset) -> None:
    """Refuse the training file, a copy of it, or a sample of its rows."""
    train_hashes, test_hashes = (np.sort(hash_rows(d.features, d.y)) for d in (train, test))
    # In a table of few discrete columns, a new row equals a training row as often as they repeat.
    _, counts = np.unique(train_hashes, return_counts=True)
    repeated_fraction = counts[counts > 1].sum() / len(train)
    is_sample = np.isin(test_hashes, train_hashes).all() and repeated_fraction ** len(test) < 1e-6
    if is_sample or np.array_equal(train_hashes, test_hashes):
        raise UserError(
            f"dataset.test_path: every row of {test.source} is also a training row, so the test "
            "score would be meaningless. Name a file of other rows, or remove dataset.test_path to "
            "hold out a test split."
        )


def _check_scales(train: Dataset, test: Dataset, kept_entries: list[str]) -> None:
    kept = set(map(get_name_key, split_names(kept_entries, train.schema.names)))
    statistics = FeatureStatistics.fit(train.schema, train.features.scalars)
    findings = statistics.find_rescaled_columns(test.features.scalars, test.source)
    if messages := [f.message for f in findings if get_name_key(str(f.column)) not in kept]:
        raise UserError(
            f"dataset.test_path: {' '.join(messages)} Convert it to the training file's unit or, "
            "if the values are right, add the column to dataset.keep."
        )


def _check_levels(train: Dataset, test: Dataset) -> Iterator[Diagnostic]:
    classes, target = train.schema.classes, train.schema.target
    if new_classes := join_truncated(test.schema.classes[len(classes) :]):
        if (test.y >= len(classes)).all():
            raise UserError(
                f"dataset.test_path: {test.source} has none of the training classes. Its "
                f"{target!r} holds {new_classes}, and training has {join_truncated(classes)}."
            )
        message = f"The test file has classes that training lacks: {new_classes}."
        yield Diagnostic("unseen_classes", target, message)
    counts = ((test.features.scalars == UNSEEN_CODE) & test.schema.categorical).sum(axis=0)
    for index in np.argsort(-counts, kind="stable")[: min(MAX_CITED_COLUMNS, (counts > 0).sum())]:
        name = test.schema.columns[index].name
        message = f"In {pluralize(counts[index], 'test row')}, {name!r} has an unseen category."
        yield Diagnostic("unseen_categories", name, message)
