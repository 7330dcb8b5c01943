"""Atomic file writes, strict JSON, and CSV that is safe to open in a spreadsheet."""

import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from knn_lab.exceptions import UserError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if the block ends without an exception."""
    if path.exists() and not path.is_file():
        raise UserError(f"Cannot write {path}: it is a directory or a device. Name a file.")
    destination = path.resolve()
    temporary = destination.with_name(f".{uuid.uuid4().hex}.part")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            if destination.exists():
                temporary.chmod(destination.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(destination)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically as indented JSON, converted by `to_json_value`."""
    text = json.dumps(to_json_value(content), indent=2, ensure_ascii=False, allow_nan=False)
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode())


def to_json_value(content: Any) -> Any:
    """Convert NumPy values to Python's, and non-finite floats to None.

    >>> to_json_value({"scores": (0.5, math.nan)})
    {'scores': [0.5, None]}
    """
    if isinstance(content, dict):
        return {key: to_json_value(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [to_json_value(value) for value in content]
    if hasattr(content, "tolist"):
        return to_json_value(content.tolist())
    return None if isinstance(content, float) and not math.isfinite(content) else content


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index. Floats keep every digit, and formulas are escaped."""
    columns = [
        pa.array(series if series.dtype.kind in "iuf" else series.astype("str"), from_pandas=True)
        for _, series in frame.items()
    ]
    with atomic_write(path) as file:
        file.write(format_csv_header([str(name) for name in frame.columns]))
        file.write(format_csv_lines(columns))


def format_csv_header(names: Sequence[str], separator: str = ",") -> bytes:
    """Return the header line in UTF-8."""
    return format_csv_lines([pa.array([name], pa.string()) for name in names], separator)


def format_csv_lines(columns: Sequence[pa.Array], separator: str = ",") -> bytes:
    """Return the rows of `columns` as UTF-8 lines, quoted only where needed."""
    if not len(columns[0]):
        return b""
    cells = [_format_csv_cells(column, separator) for column in columns]
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    if isinstance(lines, pa.ChunkedArray):
        lines = lines.combine_chunks()
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return b"".join([text[0].as_buffer(), b"\n"])


def _format_csv_cells(column: pa.Array, separator: str) -> pa.Array:
    text = column.cast(pa.string())
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        column.cast(pa.float64(), safe=False)
        return text  # numbers need neither escaping nor quotes
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])"),
        pc.match_substring_regex(text, r"^ *([-+][\d., ]*(\d[eE][-+]?\d+)?%?|--+) *$"),
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    # Where a spreadsheet splits at semicolons or tabs, a formula could start after one.
    needs_quotes = pc.match_substring_regex(text, rf'["\r\n\t;{separator}]')
    if not pc.any(needs_quotes).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)
