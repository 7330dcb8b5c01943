"""Inferring the types of a training table's columns."""

from collections.abc import Collection, Iterable

import numpy as np

from knn_lab.data.cells import DictionaryColumn, is_in, is_numeric_list
from knn_lab.data.column import Column
from knn_lab.data.encoder import TableEncoder
from knn_lab.data.parsing.base import MISSING_TOKENS, ParsedColumn
from knn_lab.data.parsing.categories import find_levels
from knn_lab.data.parsing.inference import infer_scalar_types
from knn_lab.data.parsing.names import is_named_as_id, is_named_as_person
from knn_lab.data.parsing.texts import are_compound_labels, is_prose
from knn_lab.data.parsing.vectors import infer_dimension
from knn_lab.data.roles import ColumnRoles
from knn_lab.data.table import Table, join_truncated
from knn_lab.data.validation.audit import are_ids_categories, is_string_identifier
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic


class ColumnInferrer:
    """Collects the types of some columns of `table`, keyed by their index in it."""

    def __init__(self, table: Table, encoder: TableEncoder) -> None:
        self.table, self.encoder = table, encoder
        self.columns: dict[int, Column] = {}
        self.parsed: dict[int, ParsedColumn] = {}
        self.identifiers: list[int] = []  # string columns, which get no type
        self.missing_tokens: set[str] = set()  # that occur among numbers or dates
        self.diagnostics: list[Diagnostic] = []

    def add_features(self, roles: ColumnRoles, audit: bool) -> None:
        table = self.table
        if roles.template is not None:
            self.columns, self.parsed = (
                dict(roles.template),
                self.encoder.parse(table, roles.template),
            )
            for index, column in roles.template.items():
                if column.type == "category":
                    self.add_category(index)
            return
        typed = roles.categorical | roles.text
        self.add_scalars(
            i for i in roles.features if i not in typed and not is_numeric_list(table.columns[i])
        )
        for index, parsed in list(self.parsed.items()):
            if parsed.is_missing.sum() > table.columns[index].null_count:
                tokens = DictionaryColumn.from_cells(table.columns[index].filter(parsed.is_missing))
                self.missing_tokens.update(tokens.casefold().to_pylist())
            if _has_id_codes(parsed, index in roles.kept):
                del self.columns[index], self.parsed[index]
        for index in roles.features:
            name, cells = table.names[index], table.columns[index]
            if index in self.columns:
                continue
            if index in roles.text:
                self.columns[index] = Column(name, "text")
            elif index not in typed and (dimension := infer_dimension(cells, self.encoder.missing)):
                self.columns[index] = Column(name, "vector", dimension=dimension)
            else:
                self._add_strings(index, index not in typed, audit and index not in roles.kept)

    def add_scalars(self, indices: Iterable[int]) -> None:
        """Add those of the columns that hold numbers, booleans, dates or durations."""
        cells = {index: self.table.columns[index] for index in indices}
        names = [self.table.names[index] for index in cells]
        results = infer_scalar_types([*cells.values()], names, self.encoder.missing)
        for index, parsed in zip(cells, results, strict=True):
            if parsed is not None:
                self.columns[index], self.parsed[index] = parsed.column, parsed

    def add_category(self, index: int, level_tokens: Collection[str] = ()) -> None:
        """Add a column as a category, in which the missing tokens `level_tokens` are levels."""
        # Where None or NA is missing among numbers, it is missing among categories too.
        missing = {"none", "na"}.intersection(self.missing_tokens).difference(level_tokens)
        name, dictionary = (
            self.table.names[index],
            DictionaryColumn.from_cells(self.table.columns[index]),
        )
        levels, merged = find_levels(
            dictionary, [*self.encoder.extra_missing, *missing], level_tokens
        )
        self.columns[index] = Column(name, "category", levels)
        self.parsed.pop(index, None)
        if "NA" in levels:
            message = f"In {name!r}, NA is a category; dataset.missing=NA reads it as missing."
            self.diagnostics.append(Diagnostic("na_is_category", name, message))
        if merged:
            cited = join_truncated(list(map(repr, merged)))
            message = f"In {name!r}, read {cited} as the more frequent spelling of the category."
            self.diagnostics.append(Diagnostic("spellings_merged", name, message))

    def resolve(self, index: int) -> np.ndarray:
        """Return the values of one scalar column that was added."""
        parsed = {index: self.parsed[index]} if index in self.parsed else {}
        return self.encoder.resolve(self.table, {index: self.columns[index]}, parsed).scalars[:, 0]

    def read_scalars(self, index: int, key: str) -> np.ndarray:
        """Add and resolve the column that the setting `key` names, which cannot hold labels."""
        self.add_scalars([index])
        column, is_time = self.columns.get(index), key == "split.time"
        if index not in self.parsed or (column and column.type == "date" and not is_time):
            raise UserError(
                f"{key}: column {self.table.names[index]!r} must hold numbers"
                f"{' or dates such as 2024-01-31' * is_time}, but has "
                f"{self.table.format_cells(index)}."
            )
        return self.resolve(index)

    def _add_strings(self, index: int, may_be_text: bool, may_be_identifier: bool) -> None:
        name = self.table.names[index]
        dictionary = DictionaryColumn.from_cells(self.table.columns[index])
        is_present = ~is_in(dictionary.casefold(), MISSING_TOKENS)
        levels, counts = dictionary.strings.filter(is_present), dictionary.counts[is_present]
        may_be_text = may_be_text and not is_named_as_id(name)
        may_be_labels = may_be_text and not is_named_as_person(name)
        if (may_be_text and is_prose(levels, counts)) or (
            may_be_labels and are_compound_labels(levels, counts)
        ):
            self.columns[index] = Column(name, "text")
        elif may_be_identifier and is_string_identifier(name, counts, len(self.table)):
            self.identifiers.append(index)
        else:
            self.add_category(index)


def _has_id_codes(parsed: ParsedColumn, is_kept: bool) -> bool:
    """Numbers under a name like store_id are labels if they repeat or mix with strings."""
    if parsed.column.type != "number" or not is_named_as_id(parsed.column.name):
        return False
    levels = np.unique(parsed.get_valid_values())
    are_categories = are_ids_categories(parsed.column.name, len(levels), parsed.is_valid.sum())
    are_integers = (levels == np.round(levels)).all()
    return bool((are_categories and are_integers and not is_kept) or parsed.is_invalid.any())
