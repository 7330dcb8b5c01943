"""Reading Weka's ARFF files."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from knn_lab.data.io import limits
from knn_lab.data.io.compression import read_content
from knn_lab.data.io.dialect import find_encoding
from knn_lab.data.table import ReadOptions, Table
from knn_lab.exceptions import UserError
from knn_lab.utils.text import pluralize

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(.*)""", re.IGNORECASE)
_SPARSE_ENTRY = re.compile(r"""\b(\d{1,9})\s+('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,}]+)\s*,?""")


def read_arff(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read the @data section with the csv module. SciPy's reader rejects strings and non-ASCII."""
    content = read_content(path)
    encoding = find_encoding(path, content, options)
    lines = (
        (number, stripped)
        for number, line in enumerate(re.split(r"\r\n?|\n", content.decode(encoding)), 1)
        if (stripped := line.strip(" \t\ufeff")) and not stripped.startswith("%")
    )
    names, nominal_names, sparse_defaults = [], set(), []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            names.append(match[1] or match[2] or match[3])
            # A sparse row omits zeros, and the first value of a nominal attribute.
            sparse_defaults.append("0")
            if match[4].startswith("{"):
                nominal_names.add(names[-1])
                sparse_defaults[-1] = _split_values(match[4].strip("{ }") or "?")[0].strip()

    data_lines, rows = dict(lines), []
    limits.check_size(path, len(data_lines), len(names))
    for number, line in data_lines.items():
        if line.startswith("{"):
            row = _expand_sparse_row(line, sparse_defaults, f"Row {number} of {path}")
        else:
            row = _split_values(line)
        if len(row) != len(names):
            raise UserError(
                f"Row {number} of {path} has {pluralize(len(row), 'value')}, and the header "
                f"declares {pluralize(len(names), 'attribute')}: {line[:80]!r}."
            )
        rows.append(row)
    if rows:
        yield Table.from_columns(
            path,
            names,
            [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)],
            np.array(list(data_lines)),
            separator=",",
            encoding=encoding,
            nominal_names=frozenset(nominal_names),
        )


def _split_values(line: str) -> list[str]:
    quote = match[1] if (match := re.search(r"""(?:^|,)\s*(['"])""", line)) else "'"
    return next(csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True))


def _expand_sparse_row(line: str, defaults: list[str], location: str) -> list[str]:
    entries = [(int(index), value) for index, value in _SPARSE_ENTRY.findall(line)]
    remainder = _SPARSE_ENTRY.sub("", line).replace(" ", "")
    if remainder != "{}" or any(index >= len(defaults) for index, _ in entries):
        raise UserError(
            f"{location} is not {{index value, ...}} with indices below {len(defaults)}: "
            f"{line[:80]!r}."
        )
    row = defaults.copy()
    for index, value in entries:
        [row[index]] = _split_values(value)
    return row
