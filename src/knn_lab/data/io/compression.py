"""Opening plain and compressed files."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from knn_lab.data.io import limits
from knn_lab.exceptions import UserError

_BLOCK_BYTES = 64 << 20


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
        if len(names) != 1:
            raise UserError(f"{path} holds {len(names)} files. Unpack it and name the table.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


def open_binary(path: Path) -> Any:
    """Open a file for reading, and decompress it if its suffix says so."""
    return DECOMPRESSORS.get(path.suffix.lower(), lambda plain: plain.open("rb"))(path)


def read_content(path: Path) -> bytes:
    """Read a whole file that is parsed to Python objects, which need about 8 times its size."""
    blocks: list[bytes] = []
    with open_binary(path) as file:
        while block := file.read(_BLOCK_BYTES):
            blocks.append(block)
            limits.check_size(path, 0, 0, 4 * sum(map(len, blocks)))
    return b"".join(blocks)


def get_format_suffix(path: Path) -> str:
    """Return ".csv" for both t.CSV and t.csv.gz."""
    return (Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()
