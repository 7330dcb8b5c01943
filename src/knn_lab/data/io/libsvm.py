"""Reading libsvm (SVMlight) files."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
lazy from sklearn.datasets import load_svmlight_file

from knn_lab.data.io import limits
from knn_lab.data.io.compression import read_content
from knn_lab.data.table import ReadOptions, Table
from knn_lab.exceptions import UserError


def read_libsvm(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read the columns label and feature_N, where N is the index as written."""
    content = read_content(path).removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")
    try:
        X, y, query_ids = load_svmlight_file(io.BytesIO(content), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise UserError(f"Cannot read {path} as libsvm (label index:value ...): {error}") from error
    # An omitted feature is 0, also where no row of a new file has it.
    matches = (re.fullmatch(r"feature_(\d+)", name) for name in options.expected_names)
    indices = sorted({*X.indices.tolist(), *(int(match[1]) for match in matches if match)})
    limits.check_size(path, len(y), len(indices))
    X.resize(len(y), max(indices, default=0) + 1)
    columns = {"label": y} | ({"qid": query_ids} if len(query_ids) == len(y) else {})
    columns |= zip((f"feature_{i}" for i in indices), X[:, indices].toarray().T, strict=True)
    yield Table.from_columns(path, columns, map(pa.array, columns.values()))
