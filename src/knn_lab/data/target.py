"""Typing and validating the target column, and inferring the task."""

import numpy as np

from knn_lab.data.cells import DictionaryColumn, is_in, is_numeric_list
from knn_lab.data.column import Column
from knn_lab.data.inferrer import ColumnInferrer
from knn_lab.data.io import limits
from knn_lab.data.parsing.base import ParsedColumn, are_boolean_tokens, merge_tokens
from knn_lab.data.parsing.categories import find_levels
from knn_lab.data.parsing.durations import parse_durations
from knn_lab.data.parsing.inference import infer_scalar_types
from knn_lab.data.parsing.numbers import INTERVAL_UNIT, parse_numbers
from knn_lab.data.roles import ColumnRoles
from knn_lab.data.validation.missing_codes import find_missing_codes, format_codes
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize

MAX_INFERRED_CLASSES = 20
FREQUENT_FRACTION = 0.1
# Missing tokens that are also plausible class labels.
_LABEL_TOKENS = frozenset({"missing", "null", "na", "n/a"})


def add_target(inferrer: ColumnInferrer, roles: ColumnRoles, task: str) -> tuple[str, np.ndarray]:
    """Type the target. Return the task, and float64 values with NaN in rows without a target."""
    table, index, is_kept = inferrer.table, roles.target, roles.target in roles.kept
    name = table.names[index]
    if is_numeric_list(table.columns[index]):
        raise UserError(f"The target {name!r} holds vectors, but one target is supported.")
    task = "classification" if task == "auto" and index in roles.categorical else task
    parsed = None if task == "classification" else _parse_target(inferrer, index)
    if parsed is None and task == "regression":
        raise UserError(
            f"dataset.task is regression, but the target {name!r} holds labels, as in "
            f"{table.format_cells(index)}. Set dataset.task=classification, or name another "
            "dataset.target."
        )
    if parsed is not None and not is_kept:
        _check_missing_codes(parsed)
    if task == "auto":
        task, reason = _infer_task(parsed)
        message = f"The task is {task}, since {name!r} {reason}; dataset.task overrides this."
        inferrer.diagnostics.append(Diagnostic("task_inferred", name, message))

    # With an invalid cell, the column stays numeric so that the cell is reported.
    if parsed is not None and (task == "regression" or parsed.is_invalid.any()):
        inferrer.columns[index], inferrer.parsed[index] = parsed.column, parsed
    else:
        inferrer.add_category(
            index, _LABEL_TOKENS if is_kept else _find_class_tokens(inferrer, index)
        )
    y = inferrer.resolve(index)
    _check_values(table.source, inferrer.columns[index], y)
    if (mask := np.isnan(y)).any():
        cells = table.format_cells(index, mask)
        message = f"Dropped {pluralize(mask.sum(), 'row')} with no target: {cells}."
        inferrer.diagnostics.append(Diagnostic("rows_without_target", name, message))
    return task, y


def _parse_target(inferrer: ColumnInferrer, index: int) -> ParsedColumn | None:
    """Parse the target as a number, boolean or duration; return None if it holds labels."""
    name, cells = inferrer.table.names[index], inferrer.table.columns[index]
    missing = inferrer.encoder.missing
    [parsed] = infer_scalar_types([cells], [name], missing)
    if parsed is None or parsed.column.type != "date":
        return parsed
    if parsed.column.resolution == "time":  # 2:55:10, a race time
        return parse_durations(cells, Column(name, "duration"), missing, infer=True)
    if parsed.column.unit:
        return next(parse_numbers([cells], [Column(name, "number")], missing, infer=True))
    raise UserError(
        f"The target {name!r} holds dates. Predict a number, such as the days from another date, "
        "or set dataset.task=classification to treat each as a class."
    )


def _infer_task(parsed: ParsedColumn | None) -> tuple[str, str]:
    """Return the task and the reason for it."""
    if parsed is None or parsed.column.type == "boolean" or parsed.column.unit == INTERVAL_UNIT:
        return "classification", "holds labels"
    values = parsed.get_valid_values()
    levels = np.unique(values)
    if len(levels) <= 2:
        return "classification", "has two values"
    if parsed.column.type == "duration":
        return "regression", "holds durations, which are predicted in seconds"
    if (levels != np.round(levels)).any():
        return "regression", "holds fractions"
    if len(levels) <= min(MAX_INFERRED_CLASSES, len(values) / 3):
        return "classification", f"holds only {len(levels)} distinct integers"
    return "regression", f"holds {len(levels):,} distinct numbers"


def _check_missing_codes(parsed: ParsedColumn) -> None:
    first, second = parsed.unambiguous_counts
    values = parsed.candidates[int(second > first)]
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if codes := find_missing_codes(levels, counts):
        name, row_count = parsed.column.name, np.isin(values, codes).sum()
        raise UserError(
            f"The target {name!r} is {format_codes(codes)} in {pluralize(row_count, 'row')}, far "
            "from all its other values. If that is a code for a missing value, set "
            f"dataset.missing=[{format_codes(codes)}]. If it is data, add {name!r} to dataset.keep."
        )


def _find_class_tokens(inferrer: ColumnInferrer, index: int) -> set[str]:
    """Return the missing tokens that are classes. Raise UserError for one that could be either."""
    name, cells = inferrer.table.names[index], inferrer.table.columns[index]
    dictionary, extra_missing = DictionaryColumn.from_cells(cells), inferrer.encoder.extra_missing
    strings, class_tokens = dictionary.casefold(), set[str]()
    levels = [level for level in find_levels(dictionary, extra_missing)[0] if level != "None"]
    if not any(character.isalpha() for level in levels for character in level):
        return class_tokens  # among numbers, a word is missing
    are_words = not are_boolean_tokens(set(merge_tokens((), levels)))
    for token in sorted(
        _LABEL_TOKENS - merge_tokens(inferrer.missing_tokens, [*extra_missing, *levels])
    ):
        mask = is_in(strings, [token])[dictionary.indices]
        is_frequent = mask.mean() >= FREQUENT_FRACTION
        if token == "missing" and is_frequent and are_words:
            class_tokens.add(token)
        elif is_frequent or (token == "missing" and mask.any()):
            cell = cells[int(mask.argmax())].as_py().strip()
            raise UserError(
                f"The target {name!r} is {cell!r} in {pluralize(mask.sum(), 'row')}, which may "
                f"be a class or a missing value. Set dataset.missing={cell} to drop those rows, or "
                f"add {name!r} to dataset.keep to make it a class."
            )
    return class_tokens


def _check_values(source: str, column: Column, y: np.ndarray) -> None:
    labeled_count, class_count = np.count_nonzero(~np.isnan(y)), len(column.categories)
    if not labeled_count or np.nanmin(y) == np.nanmax(y):
        noun = "class" if class_count else "value"
        raise UserError(
            f"The target {column.name!r} of {source} has "
            f"{f'only one {noun}' if labeled_count else 'no values'}, so it cannot be predicted. "
            "Check dataset.target."
        )
    if class_count > limits.MAX_CLASSES or class_count > max(10, 0.6 * labeled_count):
        raise UserError(
            f"The target {column.name!r} has {class_count:,} classes in {labeled_count:,} rows. "
            f"The limit is {limits.MAX_CLASSES:,}, and most classes need several rows. Check "
            "dataset.target, or set dataset.task=regression if it holds quantities."
        )
