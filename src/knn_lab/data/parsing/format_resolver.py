"""Resolving ambiguous formats: whether 1,234 is a fraction, and 01/02/2024 in January."""

import numpy as np

from knn_lab.data.parsing.base import ParsedColumn
from knn_lab.data.parsing.dates import DATE_ORDERS
from knn_lab.data.parsing.numbers import DECIMAL_MARKS
from knn_lab.data.table import ReadOptions, Table
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import suggest_choices

_FORMATS = {"decimal": DECIMAL_MARKS, "date_order": DATE_ORDERS}
_DESCRIPTIONS = {
    ".": "a point as the decimal mark",
    ",": "a comma as the decimal mark",
    "dmy": "the day first",
    "mdy": "the month first",
}


class FormatResolver:
    """Chooses between the parse candidates of each column, consistently across one file's chunks.

    In order of precedence: the user's option, the column's own cells, the other columns' cells,
    the training file's format, and the separator. If none decides, `resolve` raises.
    """

    def __init__(self, key: str, options: ReadOptions) -> None:
        self._key, self._options, self._formats = key, options, _FORMATS[key]
        requested = getattr(options.settings, key)
        self._requested: str | None = requested and requested.lower()
        if self._requested not in (None, *self._formats):
            raise UserError(
                f"{options.format_option(key)} cannot be {requested!r}. "
                f"{suggest_choices(requested, map(repr, self._formats))}"
            )
        self._observed: set[int] = set()  # indices of the formats that some column shows
        self._choices: dict[str, int] = {}  # by column name
        self.diagnostics: list[Diagnostic] = []

    @property
    def file_format(self) -> str | None:
        """The format of the whole file, if it has exactly one."""
        indices = set(self._choices.values()) | self._observed
        return self._requested or (self._formats[min(indices)] if len(indices) == 1 else None)

    def observe(self, parsed: ParsedColumn) -> None:
        first, second = parsed.unambiguous_counts
        if first or second:
            self._observed.add(int(second > first))

    def resolve(self, table: Table, column_index: int, parsed: ParsedColumn) -> np.ndarray:
        """Return a column's values; NaN for the cells that contradict its format."""
        candidates, name = parsed.candidates, table.names[column_index]
        if self._requested:
            return candidates[self._formats.index(self._requested)]
        first, second = parsed.unambiguous_counts
        if first or second:
            choice = int(second > first)
            if self._choices.get(name, choice) != choice:
                conflicts = np.isnan(candidates[1 - choice]) & ~np.isnan(candidates[choice])
                raise self._make_error(
                    table, column_index, conflicts, "is unlike the rows above it"
                )
        elif not (is_ambiguous := np.abs(candidates[0] - candidates[1]) > 0).any():
            return candidates[0]
        elif name in self._choices:
            choice = self._choices[name]
        else:
            cell = str(table.columns[column_index][int(is_ambiguous.argmax())])
            default = self._get_default(table.separator, cell)
            if default is None:
                raise self._make_error(table, column_index, is_ambiguous, "can be read in two ways")
            choice = default
            if self._key == "date_order" or choice or "," in cell:  # 1.234 is expected
                message = (
                    f"In {name!r}, read {cell!r} with {_DESCRIPTIONS[self._formats[choice]]}; "
                    f"{self._options.format_option(self._key)} overrides this."
                )
                self.diagnostics.append(Diagnostic(f"{self._key}_assumed", name, message))
        self._choices[name] = choice
        return candidates[choice]

    def _get_default(self, separator: str | None, cell: str) -> int | None:
        if len(self._observed) == 1:
            return min(self._observed)
        training = self._options.training_format
        inherited = getattr(training, self._key)
        if self._key == "decimal" and len({separator, training.separator} - {None}) > 1:
            inherited = None  # this file was saved with other settings than the training file
        if inherited and not self._observed:
            return self._formats.index(inherited)
        # Files with decimal commas are separated by semicolons, or sometimes by tabs.
        has_points = separator == "," or (separator != ";" and "." in cell)
        return 0 if self._key == "decimal" and has_points else None

    def _make_error(
        self, table: Table, column_index: int, mask: np.ndarray, problem: str
    ) -> UserError:
        first, second = (
            self._options.format_option(self._key, value if value.isalpha() else repr(value))
            for value in self._formats
        )
        return UserError(
            f"In column {table.names[column_index]!r} of {table.source}, "
            f"{table.format_cells(column_index, mask)} {problem}. Set {first} or {second}."
        )
