"""Reading Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
lazy import python_calamine as calamine

from knn_lab.data.cells import convert_objects
from knn_lab.data.io import limits
from knn_lab.data.io.header import Layout, find_layout, get_search_row_count
from knn_lab.data.table import ReadOptions, Table, find_name_index, find_name_indices, split_names
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

# In a cell that is formatted as a time of day, a duration over 24 hours is a date after this.
_DURATION_EPOCH = datetime(1899, 12, 31)
MAX_SPARSE_CELLS = 2_000_000  # a larger range must be filled to MIN_FILLED_FRACTION
MIN_FILLED_FRACTION = 0.02
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+)(\d+)")([^>]*)(?<!/)>'
_FILLED_CELL = re.compile(_CELL + rb"(?!</)")
_FORMULA_CELL = re.compile(
    _CELL + rb"\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*)<)?"
)


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Table]:
    sheets, uncached_formulas = _load_sheets(path, options)
    layouts = {}
    for name, sheet in sheets.items():
        if sheet.height:
            rows = sheet.to_python(skip_empty_area=False, nrows=get_search_row_count(options))
            strings = [["" if c == "" else str(_convert_cell(c)) for c in row] for row in rows]
            layouts[name] = find_layout(strings, options)
    if not layouts:
        return
    name, layout = max(layouts.items(), key=lambda item: item[1].match_count)
    candidates = [other for other in layouts if layouts[other].match_count == layout.match_count]
    if layout.match_count and len(candidates) > 1:
        raise UserError(
            f"{path} has several sheets that could be the table: {', '.join(candidates)}. "
            f"Name one with {options.format_option('sheet')}."
        )
    _check_formulas(path, uncached_formulas[name], layout, options)
    merged_ranges = sheets[name].merged_cell_ranges if _has_merged_cells(path) else ()
    body = _read_unmerged_rows(sheets[name], layout.first_data_row, merged_ranges)
    columns = map(_convert_column, zip(*body, strict=True))
    row_numbers = np.arange(len(body)) + layout.first_data_row + 1
    fields = layout.get_table_fields(f"Read sheet {name!r} of {path.name}.", options)
    yield Table.from_columns(path, layout.names, columns, row_numbers, **fields)


def _load_sheets(path: Path, options: ReadOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the requested sheet or all visible ones, and their formulas without a result."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.check_size(path, 0, 0, sum(item.file_size for item in archive.infolist()))
    sheets, uncached_formulas = {}, {}
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
            if options.settings.sheet is not None:
                names = [_find_sheet(path, workbook.sheet_names, names, options)]
            for name in names:
                xml, is_stale = _read_sheet_xml(path, name)
                _check_extent(path, name, *_measure_xml(xml))
                uncached_formulas[name] = _find_uncached_formulas(xml, is_stale)
                sheets[name] = sheet = workbook.get_sheet_by_name(
                    name, load_merged_cells=_has_merged_cells(path)
                )
                row, column = sheet.end or (0, 0)  # other formats can be checked only once loaded
                _check_extent(path, name, (row + 1, column + 1), path.stat().st_size)
    except calamine.CalamineError as error:
        raise UserError(f"Cannot read {path} as a workbook: {error}") from error
    return sheets, uncached_formulas


def _has_merged_cells(path: Path) -> bool:
    return path.suffix.lower() != ".ods"  # the reader does not support them there


def _find_sheet(path: Path, names: list[str], visible: list[str], options: ReadOptions) -> str:
    requested = str(options.settings.sheet)
    if (index := find_name_index(requested, names)) is not None:
        return names[index]
    if requested.isdecimal() and 1 <= int(requested) <= len(visible):
        return visible[int(requested) - 1]
    raise UserError(
        f"{options.format_option('sheet')}: {path} has no sheet {requested!r}. "
        f"{suggest_choices(requested, names)}"
    )


def _check_formulas(
    path: Path, formulas: list[tuple[int, int, str]], layout: Layout, options: ReadOptions
) -> None:
    """Refuse formulas without a stored result in the columns that are used."""
    if options.is_streaming or options.training_format.column_names:
        used = set(find_name_indices(options.expected_names, layout.names))
    else:
        dropped = find_name_indices(split_names(options.settings.drop, layout.names), layout.names)
        used = {index for index in range(len(layout.names)) if index not in dropped}
    cells = [
        reference
        for row, column, reference in formulas
        if row >= layout.first_data_row - 1 and column in used
    ]
    if cells:
        raise UserError(
            f"In {path}, formulas have no stored values, first in cell {cells[0]}. Open the "
            "workbook in a spreadsheet program, recalculate it and save it."
        )


def _read_unmerged_rows(sheet: Any, first_row: int, merged_ranges: Any) -> list[list[Any]]:
    """Return the data rows, with a vertically merged cell's value in each of its rows."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merged_ranges:
        if top >= first_row and left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows[first_row:]


def _convert_column(cells: Sequence[Any]) -> pa.Array:
    values = list(map(_convert_cell, cells))
    if time in set(map(type, cells)):
        for index, cell in enumerate(cells):
            if isinstance(cell, date) and cell.year <= 1900:
                values[index] = datetime.fromisoformat(cell.isoformat()) - _DURATION_EPOCH
    return convert_objects(values)


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, float):  # as a float, a long ID would print as 1.2e+12
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return None if cell == "" else cell


def _read_sheet_xml(path: Path, sheet_name: str) -> tuple[bytes, bool]:
    """Return an .xlsx sheet's XML, and whether the workbook asks to be recalculated on opening."""
    if not zipfile.is_zipfile(path):
        return b"", False
    with zipfile.ZipFile(path) as archive:
        try:
            workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            [sheet] = (s for s in workbook.iterfind(".//{*}sheet") if s.get("name") == sheet_name)
            [key] = (value for name, value in sheet.items() if name.endswith("}id"))
            [target] = (item.get("Target", "") for item in relationships if item.get("Id") == key)
            xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
            return xml, workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        except KeyError, ValueError, ElementTree.ParseError:
            return b"", False


def _measure_xml(xml: bytes) -> tuple[tuple[int, int], int]:
    """Return the last filled row and column, counted from 1, and the number of filled cells."""
    last_row, columns, cell_count = 0, set(), 0
    for match in _FILLED_CELL.finditer(xml):
        last_row, cell_count = max(last_row, int(match[2])), cell_count + 1
        columns.add(match[1])
    return (last_row, max(map(_get_column_index, columns), default=0) + 1), cell_count


def _check_extent(path: Path, sheet_name: str, shape: tuple[int, int], max_filled: int) -> None:
    """Refuse a sheet with a remote cell: the reader allocates the whole range up to it."""
    if shape[0] * shape[1] > max(MAX_SPARSE_CELLS, max_filled / MIN_FILLED_FRACTION):
        raise UserError(
            f"Sheet {sheet_name!r} of {path} is nearly empty, but extends to row {shape[0]} and "
            f"column {shape[1]}. Delete the cells that are far from the table."
        )


def _find_uncached_formulas(xml: bytes, is_stale: bool) -> list[tuple[int, int, str]]:
    """Return the 0-based row and column and the reference of each formula without a result."""
    formulas = _FORMULA_CELL.findall(xml) if re.search(rb"<(\w+:)?f\b", xml) else []
    # XlsxWriter stores 0 as the result of every formula.
    are_placeholders = is_stale and all(value == b"0" for *_, value in formulas)
    return [
        (int(row) - 1, _get_column_index(letters), (letters + row).decode())
        for letters, row, attributes, value in formulas
        if are_placeholders or not (value or b't="str"' in attributes)
    ]


def _get_column_index(letters: bytes) -> int:
    index = 0
    for letter in letters:
        index = index * 26 + letter - ord("A") + 1
    return index - 1
