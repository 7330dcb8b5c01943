"""Building a Dataset from a training table, in the table's row order."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.cells import DictionaryColumn, cast_to_string, is_in, is_numeric_list
from knn_lab.data.column import Column
from knn_lab.data.dataset import Dataset
from knn_lab.data.encoder import TableEncoder
from knn_lab.data.inferrer import ColumnInferrer
from knn_lab.data.parsing.base import MISSING_TOKENS
from knn_lab.data.parsing.dates import infer_resolution
from knn_lab.data.parsing.names import is_named_as_code
from knn_lab.data.roles import ColumnRoles
from knn_lab.data.schema import Schema
from knn_lab.data.table import ReadOptions, SourceFormat, Table, find_name_index, get_name_key
from knn_lab.data.target import add_target
from knn_lab.data.validation.audit import audit_features, make_dropped_diagnostic
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize

_PANDAS_NULL_LEVELS = ("None", "NA")


def build_dataset(
    table: Table, options: ReadOptions, roles: ColumnRoles, keep_order: bool, audit: bool
) -> tuple[Dataset, dict[str, Column]]:
    """Return the Dataset, and the columns behind its `y`, `groups`, `times` and `weights`."""
    encoder = TableEncoder(options, is_training=roles.template is None)
    if roles.weight is not None:  # first, since a class may have only rows of weight 0
        weights = ColumnInferrer(table, encoder).read_scalars(roles.weight, "dataset.weight")
        table = drop_unweighted_rows(table, weights)
    features, others = ColumnInferrer(table, encoder), ColumnInferrer(table, encoder)
    features.add_features(roles, audit)
    encoder.observe(features.parsed.values())
    others.missing_tokens = features.missing_tokens - {"none"}
    task, y = add_target(others, roles, options.settings.task)
    if not (is_labeled := ~np.isnan(y)).all():  # dropped rows do not affect the types
        table = others.table = table.filter(is_labeled)
        features = ColumnInferrer(table, encoder)
        features.add_features(roles, audit)

    arrays = {"y": y[is_labeled]}
    indices = {
        "y": roles.target,
        "groups": roles.group,
        "times": roles.time,
        "weights": roles.weight,
    }
    if roles.group is not None:
        others.add_category(roles.group)
        arrays["groups"] = others.resolve(roles.group)
    for field, key in (("times", "split.time"), ("weights", "dataset.weight")):
        if (index := indices[field]) is not None:
            arrays[field] = others.read_scalars(index, key)
    row_columns = {field: others.columns[i] for field, i in indices.items() if i is not None}

    columns, blocks = _select_features(features, roles, arrays["y"], task, keep_order, audit)
    source_format = SourceFormat(
        table.encoding,
        table.separator,
        encoder.decimal.file_format,
        encoder.date_order.file_format,
        tuple(options.settings.missing),
        table.has_header,
        tuple(table.names),
        roles.target,
    )
    schema = Schema(
        _complete_columns(columns, blocks),
        table.names[roles.target],
        task,
        row_columns["y"].categories,
        source_format,
        table.separator is None and table.columns[roles.target].type == pa.string(),
        None if roles.id is None else table.names[roles.id],
        table.has_verbatim_names,
    )
    dataset = assemble_dataset(table, schema, blocks, row_columns, arrays)
    dropped_codes = (index for index in roles.dropped if is_named_as_code(table.names[index]))
    candidates = {*features.identifiers, *dropped_codes, *([] if roles.id is None else [roles.id])}
    for index in sorted(candidates, key=table.names.__getitem__):
        if (codes := _encode_identifier(table.columns[index])) is not None:
            dataset.identifiers[table.names[index]] = codes
    dataset.diagnostics.extend([*others.diagnostics, *features.diagnostics, *encoder.diagnostics])
    dataset.diagnostics.extend(_describe_missing_values(schema, blocks))
    return dataset, row_columns


def drop_unweighted_rows(table: Table, weights: np.ndarray) -> Table:
    if (is_zero := weights == 0).all():
        raise UserError(f"dataset.weight: all weights in {table.source} are zero.")
    if not is_zero.any():
        return table
    message = f"Dropped {pluralize(is_zero.sum(), 'row')} of {table.source} with weight 0."
    return table.filter(~is_zero).add_diagnostics(Diagnostic("rows_without_weight", None, message))


def assemble_dataset(
    table: Table,
    schema: Schema,
    features: ColumnBlocks,
    row_columns: dict[str, Column],
    arrays: dict[str, np.ndarray],
) -> Dataset:
    """Combine the float64 `arrays`, keyed by Dataset field, with the table's rows and IDs."""
    if "weights" in arrays and len(invalid_rows := table.rows[~(arrays["weights"] > 0)]):
        raise UserError(
            f"dataset.weight: {table.source} has a missing or negative weight in "
            f"{pluralize(len(invalid_rows), 'row')}, first in row {invalid_rows[0]}."
        )
    fields: dict[str, Any] = {"rows": table.rows, "positions": table.positions, **arrays}
    for field, column in row_columns.items():
        if column.type == "category":
            fields[field] = np.nan_to_num(arrays[field], nan=-1).astype(np.int64)
    if schema.id_column is not None:
        index = find_name_index(schema.id_column, table.names)  # a test file may lack it
        cells = pa.chunked_array([pa.nulls(len(table))]) if index is None else table.columns[index]
        fields["ids"] = pc.utf8_trim_whitespace(cast_to_string(cells).fill_null("")).to_numpy()
    return Dataset("", table.source, schema, features, diagnostics=[*table.diagnostics], **fields)


def _select_features(
    features: ColumnInferrer,
    roles: ColumnRoles,
    y: np.ndarray,
    task: str,
    keep_order: bool,
    audit: bool,
) -> tuple[list[Column], ColumnBlocks]:
    """Order, resolve and audit the features. Adds to their `identifiers` and `diagnostics`."""
    table, columns, diagnostics = features.table, features.columns, features.diagnostics
    for index in {roles.group, roles.time} - {roles.id, *roles.kept, *roles.dropped}:
        if index is not None and (index not in columns or columns[index].type != "date"):
            columns.pop(index, None)
            name = table.names[index]
            message = f"Column {name!r} only splits the rows; dataset.keep makes it a feature too."
            diagnostics.append(Diagnostic("split_column", name, message))
    order = sorted(columns)
    if not keep_order:
        order.sort(key=lambda index: (get_name_key(table.names[index]), table.names[index]))
    columns = {i: columns[i] for i in sorted(order, key=lambda i: columns[i].block_index)}
    blocks = features.encoder.resolve(table, columns, features.parsed)

    reasons = dict.fromkeys(features.identifiers, "identifier")
    if audit:
        reasons |= audit_features(columns, blocks, roles.kept, y, task, diagnostics)
    features.identifiers = [index for index, reason in reasons.items() if reason == "identifier"]
    dropped = [make_dropped_diagnostic(table.names[i], reason) for i, reason in reasons.items()]
    diagnostics += filter(None, dropped)
    is_used = np.array([index not in reasons for index in columns], bool)
    if not is_used.any():
        message = f"No column of {table.source} is left to predict {table.names[roles.target]!r}."
        raise UserError(" ".join([message, *(item.message for item in dropped if item)]))
    if not is_used.all():
        scalar_mask, other_mask = np.split(is_used, [blocks.scalars.shape[1]])
        texts = tuple(compress(blocks.texts, other_mask))
        vectors = tuple(compress(blocks.vectors, other_mask[len(blocks.texts) :]))
        blocks = ColumnBlocks(blocks.scalars[:, scalar_mask], texts, vectors)
    return list(compress(columns.values(), is_used)), blocks


def _complete_columns(columns: list[Column], blocks: ColumnBlocks) -> tuple[Column, ...]:
    """Add the attributes that depend on the resolved values."""
    for index, (column, values) in enumerate(zip(columns, blocks.scalars.T, strict=False)):
        if column.type == "date" and column.resolution != "time":
            columns[index] = replace(column, resolution=infer_resolution(values))
        null_levels = [level for level in _PANDAS_NULL_LEVELS if level in column.categories]
        if len(null_levels) == 1 and not np.isnan(values).any():
            columns[index] = replace(column, null_category=null_levels[0])
    return tuple(columns)


def _encode_identifier(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Return integer codes, with -1 for a missing value; None if no value repeats."""
    if is_numeric_list(cells) or pc.count_distinct(cells).as_py() == len(cells):
        return None
    dictionary = DictionaryColumn.from_cells(cells)
    ranks = pc.rank(dictionary.strings, tiebreaker="dense").to_numpy().astype(np.int64)
    ranks[is_in(dictionary.casefold(), MISSING_TOKENS)] = 0
    codes = ranks[dictionary.indices]
    return codes - 1 if np.bincount(codes)[1:].max(initial=0) > 1 else None


def _describe_missing_values(schema: Schema, blocks: ColumnBlocks) -> list[Diagnostic]:
    counts = blocks.find_missing().sum(axis=0)
    name = schema.names[counts.argmax()]
    message = (
        f"Found {pluralize(counts.sum(), 'missing value')} in "
        f"{pluralize(np.count_nonzero(counts), 'column')}, most in {name!r} ({counts.max():,}); "
        "they are imputed inside each fold."
    )
    return [Diagnostic("missing_values", name, message)] if counts.any() else []
