"""Reading NumPy's .npy and .npz files."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from knn_lab.data.io import limits
from knn_lab.data.io.frame import get_matrix_names
from knn_lab.data.io.matrix import VECTOR_NAME, convert_to_vectors, has_common_scale
from knn_lab.data.table import ReadOptions, Table
from knn_lab.exceptions import UserError


def read_numpy(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read each array of an .npz file, or each field of a structured array, as a column.

    A plain .npy matrix takes its target from the .npy file that `dataset.target` names, or else is
    a table without a header.
    """
    content = _load(path)
    is_training = not options.training_format.column_names
    target = str(options.settings.target)
    if isinstance(content, dict):
        arrays = content
    elif content.dtype.names:
        arrays = {name: content[name] for name in content.dtype.names}
    elif target.lower().endswith(".npy"):
        if not is_training:
            raise UserError(
                f"{target} holds the labels of the training rows, not of {path}. For a test file "
                "or a refit, save each matrix with its labels as .npz, and tune on that."
            )
        labels = _load(Path(target).expanduser())
        arrays = {VECTOR_NAME: content, target: np.asarray(labels)}
    else:
        matrix = _flatten_rows(content)
        if is_training:
            limits.check_column_count(path, matrix.shape[1])
            names = options.training_format.get_positional_names(matrix.shape[1])
        else:
            names = get_matrix_names(matrix.shape[1], options, path)
        is_vector = len(names) < matrix.shape[1]
        arrays = {names[0]: matrix} if is_vector else dict(zip(names, matrix.T, strict=True))

    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    row_count = lengths.get(target, max(lengths.values(), default=0))
    columns: dict[str, pa.Array] = {}
    for name, array in arrays.items():
        if lengths.get(name) == row_count:
            columns |= _convert_array(name, array, options)
        elif array.ndim > 1:  # a shorter 1-D array is metadata, such as the class names
            raise UserError(f"The arrays of {path} must have equal lengths, got {lengths}.")
    table = Table.from_columns(path, columns, columns.values())
    if not isinstance(content, dict) and is_training:
        hint = "For a file of labels, set dataset.target=labels.npy."
        table = replace(table, layout_hint=hint)
    yield table


def _load(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    try:
        if not zipfile.is_zipfile(path):
            return np.load(path, mmap_mode="r", allow_pickle=False)
        with np.load(path, allow_pickle=False) as archive:
            limits.check_size(path, 0, 0, sum(item.file_size for item in archive.zip.infolist()))
            return dict(archive)
    except (ValueError, MemoryError) as error:
        raise UserError(
            f"Cannot read {path} as NumPy arrays of numbers or strings. Object arrays are pickles, "
            "which are never loaded: save them with .astype(str) or .astype(float)."
        ) from error


def _flatten_rows(array: np.ndarray) -> np.ndarray:
    array = np.atleast_1d(array)
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def _convert_array(name: str, array: np.ndarray, options: ReadOptions) -> dict[str, pa.Array]:
    matrix = _flatten_rows(array).astype(array.dtype.newbyteorder("="), copy=False)
    if matrix.shape[1] == 1:
        return {name: pa.array(matrix[:, 0], from_pandas=True)}
    training_names = options.training_format.column_names
    is_vector = f"{name}_1" not in training_names if training_names else has_common_scale(matrix)
    if matrix.dtype.kind in "fiub" and (is_vector or name == options.settings.target):
        return {name: convert_to_vectors(matrix)}
    limits.check_column_count(name, matrix.shape[1])
    return {f"{name}_{i}": pa.array(cells, from_pandas=True) for i, cells in enumerate(matrix.T, 1)}
