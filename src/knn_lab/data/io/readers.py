"""Choosing the reader of a file, and reading it as chunks of raw cells."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_lab.data.cells import cast_to_string, to_mask
from knn_lab.data.io import limits
from knn_lab.data.io.arff import read_arff
from knn_lab.data.io.compression import get_format_suffix, open_binary
from knn_lab.data.io.delimited import read_delimited
from knn_lab.data.io.json_records import read_json
from knn_lab.data.io.libsvm import read_libsvm
from knn_lab.data.io.numpy_files import read_numpy
from knn_lab.data.io.parquet import read_parquet
from knn_lab.data.io.workbook import read_workbook
from knn_lab.data.table import UNNAMED_PREFIX, ReadOptions, Table
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

type Reader = Callable[[Path, ReadOptions], Iterator[Table]]

READERS_BY_SUFFIX: dict[str, Reader] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".npy", ".npz"), read_numpy),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), read_libsvm),
    ".arff": read_arff,
}
# For a file with any other suffix: a pattern of its first bytes, and its reader or format name.
_SIGNATURES: dict[bytes, Reader | str] = {
    rb"PAR1\x15": read_parquet,
    rb"\x93NUMPY": read_numpy,
    rb"(?i)(\s*%[^\n]*\n)*+\s*@relation\s": read_arff,
    rb'\s*(\[\s*)?\{\s*"': read_json,
    rb"(#[^\n]*\n)*+[-+]?[\d.]+( +qid:\d+)?( +\d+:[-+\d.eE]+){2,} *\r?\n": read_libsvm,
    rb"PK\x03\x04": "a ZIP archive or a workbook with the wrong extension",
    rb"\xd0\xcf\x11\xe0": "an Office document with the wrong extension",
    rb"\x1f\x8b": "gzip-compressed (an R .rds file, or a table without the extension .gz)",
    rb"ARROW1|FEA1": "a Feather file",
    rb"\x89HDF": "an HDF5 file",
    rb"MATLAB \d": "a MATLAB file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*": "a SAS file",
    rb"RD[XA][23]\n": "an R data file",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "an XML or HTML document",
    rb"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
}
_SIGNATURE_BYTES = 1 << 16
_READ_ERRORS = (
    *(OSError, EOFError, UnicodeError, csv.Error, pa.ArrowException),
    *(zipfile.BadZipFile, lzma.LZMAError, zlib.error),
)


def read_chunks(path: str | Path, options: ReadOptions) -> Iterator[Table]:
    """Yield a file's rows in order, without blank rows and repetitions of the header."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise _make_not_found_error(path)
    position, is_empty = 0, True
    try:
        reader = READERS_BY_SUFFIX.get(get_format_suffix(path)) or _detect_reader(path)
        for chunk in reader(path, options):
            table = replace(chunk, positions=np.arange(position, position + len(chunk)))
            position += len(chunk)
            if reader in (read_delimited, read_workbook):
                table = table.filter(_find_filled_rows(table) & ~_find_header_rows(table))
            if len(table):
                is_empty = False
                yield table
    except _READ_ERRORS as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if is_empty:
        raise UserError(f"{path} has no rows below its header. {options.format_layout_hint()}")


def read_table(path: str | Path, options: ReadOptions) -> Table:
    """Read a whole file, within the size limits."""
    chunks: list[Table] = []
    row_count = byte_count = 0
    for chunk in read_chunks(path, options):
        chunks.append(chunk)
        row_count += len(chunk)
        byte_count += sum(cells.get_total_buffer_size() for cells in chunk.columns)
        limits.check_size(chunk.source, row_count, len(chunk.names), byte_count)
    columns = [
        pa.chunked_array([array for cells in parts for array in cells.chunks], parts[0].type)
        for parts in zip(*(chunk.columns for chunk in chunks), strict=True)
    ]
    return replace(
        chunks[0],
        columns=columns,
        rows=np.concatenate([chunk.rows for chunk in chunks]),
        positions=np.concatenate([chunk.positions for chunk in chunks]),
    ).add_diagnostics(*(item for chunk in chunks for item in chunk.diagnostics))


def _detect_reader(path: Path) -> Reader:
    with open_binary(path) as file:
        head = file.read(_SIGNATURE_BYTES).removeprefix(b"\xef\xbb\xbf")
    for pattern, reader in _SIGNATURES.items():
        if not re.match(pattern, head):
            continue
        if isinstance(reader, str):
            raise UserError(
                f"{path} is {reader}. The supported formats are delimited text, workbooks, "
                "Parquet, JSON, NumPy, ARFF and libsvm."
            )
        return reader
    return read_delimited


def _find_header_rows(table: Table) -> np.ndarray:
    """Concatenated files repeat their header. Under names like 0,1 or a,b, such a row is data."""
    named = {i: n for i, n in enumerate(table.names) if not n.startswith(UNNAMED_PREFIX)}
    word_count = sum(len(name) > 1 and name[0].isalpha() for name in named.values())
    is_header = np.full(len(table), word_count > 1)
    for index, name in named.items():
        if not is_header.any():
            break
        strings = pc.utf8_trim(cast_to_string(table.columns[index]), ' "\ufeff')
        is_header &= to_mask(pc.equal(strings, name))
    return is_header


def _find_filled_rows(table: Table) -> np.ndarray:
    is_filled = np.zeros(len(table), bool)
    for cells in table.columns:
        is_string = cells.type == pa.string()
        is_filled |= to_mask(pc.invert(pc.utf8_is_space(cells)) if is_string else cells.is_valid())
        if is_filled.all():
            break
    return is_filled


def _make_not_found_error(path: Path) -> UserError:
    if path.exists():
        return UserError(f"{path} is not a file. Name a table, such as a CSV or Parquet file.")
    directory = path.absolute().parent
    siblings = sorted(other.name for other in directory.glob("*.*") if other.suffix == path.suffix)
    hint = suggest_choices(path.name, siblings) if siblings else ""
    return UserError(f"There is no file {path} (in {directory}). {hint}".strip())
