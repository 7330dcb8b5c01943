"""Writing predictions as CSV, TSV or Parquet, and recognizing such a file."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import dropwhile
from pathlib import Path

import pyarrow as pa
lazy from pyarrow import parquet

from knn_lab.data.cells import cast_to_string, is_numeric
from knn_lab.exceptions import UserError
from knn_lab.utils.files import atomic_write, format_csv_header, format_csv_lines

SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
ADDED_COLUMN = re.compile(
    r"prediction(_low|_high|_set)?|proba_.*|flags|unlisted_weight|neighbor_\d+_[a-z]+", re.DOTALL
)


@contextmanager
def open_prediction_writer(path: Path) -> Iterator[Callable[[list[str], list[pa.Array]], None]]:
    """Yield a function that appends named columns. The file appears only if the block succeeds."""
    suffix = path.suffix.lower()
    if suffix not in (*SEPARATORS, ".parquet"):
        raise UserError(f"Cannot write {path}: the output's name ends in .csv, .tsv or .parquet.")
    with atomic_write(path) as file, ExitStack() as stack:
        writer = None

        def write_text(names: list[str], columns: list[pa.Array]) -> None:
            if not file.tell():
                file.write(format_csv_header(names, SEPARATORS[suffix]))
            cells = [column if is_numeric(column) else cast_to_string(column) for column in columns]
            file.write(format_csv_lines(cells, SEPARATORS[suffix]))

        def write_parquet(names: list[str], columns: list[pa.Array]) -> None:
            nonlocal writer
            table = pa.table(columns, names)
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)

        yield write_parquet if suffix == ".parquet" else write_text


def is_prediction_file(path: Path) -> bool:
    """Return whether the file's last columns are those that `predict` adds, and no others."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            names = parquet.read_schema(path).names
        else:
            with path.open(encoding="utf-8", newline="") as file:
                names = next(csv.reader(file, delimiter=SEPARATORS.get(suffix, ",")), [])
    except ValueError, csv.Error:
        return False
    added = list(dropwhile(lambda name: name != "prediction", names))
    return "flags" in added[2:] and all(map(ADDED_COLUMN.fullmatch, added))
