"""Reading JSON and JSON Lines."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from knn_lab.data.cells import convert_objects
from knn_lab.data.io import limits
from knn_lab.data.io.compression import read_content
from knn_lab.data.table import ReadOptions, Table
from knn_lab.exceptions import UserError


def read_json(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read records, one per line or in an array, or the layouts of `DataFrame.to_json`.

    The json module is used since pandas and Arrow would convert dates and numeric strings by
    their own rules.
    """
    try:
        records = _get_records(_parse_documents(read_content(path)), options)
        if not isinstance(records, list) or not all(isinstance(row, dict) for row in records):
            raise ValueError("expected objects, one per row")
        records = [dict(_flatten_record(record)) for record in records]
    except (ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path} as JSON or JSON Lines: {error}.") from error
    names = list(dict.fromkeys(name for record in records for name in record))
    limits.check_size(path, len(records), len(names))
    columns = [convert_objects([record.get(name) for record in records]) for name in names]
    yield Table.from_columns(path, names, columns, np.arange(len(records)))


def _parse_documents(content: bytes) -> list[Any]:
    text = content.decode(json.detect_encoding(content))
    try:
        return [json.loads(text)]
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    documents = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            documents += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {number} column {error.colno}") from error
    return documents


def _get_records(documents: list[Any], options: ReadOptions) -> Any:
    document = documents[0]
    if len(documents) > 1 or not isinstance(document, dict):
        return documents if len(documents) > 1 else document
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    values = list(document.values())
    has_names = any(name in document for name in options.expected_names)
    arrays = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(arrays) == 1 and not has_names:  # {"data": [...], "count": 3}
        return arrays[0]
    if values and all(isinstance(value, list) for value in values):  # {column: [values]}
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if any(name in values[0] for name in options.expected_names) and not has_names:
            return values  # {index: record}
        labels = dict.fromkeys(label for value in values for label in value)
        return [{name: cells.get(label) for name, cells in document.items()} for label in labels]
    return documents


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
