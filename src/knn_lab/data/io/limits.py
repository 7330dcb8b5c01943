"""The size limits of a table."""

from contextlib import suppress
from pathlib import Path

lazy import psutil

from knn_lab.exceptions import UserError

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CLASSES = 5_000
BYTES_PER_CELL = 48  # its string while reading; then its value, the splits' copies and the index
CGROUP_LIMIT_FILE = Path("/sys/fs/cgroup/memory.max")


def check_column_count(source: object, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise UserError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save it with fewer columns."
        )


def check_size(source: object, row_count: int, column_count: int, byte_count: int = 0) -> None:
    """Refuse a table that is too large to tune on. `byte_count` is the size of its cells."""
    check_column_count(source, column_count)
    if row_count > MAX_ROWS:
        raise UserError(
            f"{source} has about {row_count:,} rows or more, and the limit is {MAX_ROWS:,}. "
            "Tune on a sample of the rows."
        )
    required = max(row_count * column_count * BYTES_PER_CELL, 2 * byte_count)
    if required > (available := get_available_memory()):
        raise UserError(
            f"{source} needs at least {required / 1e9:.1f} GB of memory, and {available / 1e9:.1f} "
            "GB is available. Use a sample of its rows or columns, or a larger machine."
        )


def get_available_memory() -> int:
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # outside a container, or the limit is "max"
        available = min(available, int(CGROUP_LIMIT_FILE.read_text()))
    return available
