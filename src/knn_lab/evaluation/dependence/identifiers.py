"""Finds the identifier whose rows must stay together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn_lab.data.dataset import Dataset
from knn_lab.data.parsing.names import (
    ID_SUFFIXES,
    PERSON_WORDS,
    SUBJECT_WORDS,
    is_named_as_id,
    split_name_words,
)
from knn_lab.data.table import get_name_key
from knn_lab.evaluation.dependence.targets import encode_target, subtract_group_means

MIN_GROUP_COUNT = 15
MIN_REPEATED_FRACTION = 0.01  # of the identifier's values; fewer are clerical errors
MAX_ROW_ID_SIZE = 3  # mean rows per value of an identifier that is useless as a feature
MIN_CORRELATION, MIN_Z_SCORE = 0.1, 3
MIN_CONSTANT_FRACTION = 0.9
# A study generalizes to new subjects. A business also predicts for the persons that it knows, so
# their identifier is a feature if it has enough rows to learn from.
MAX_PERSON_SIZE = 10
_SUBJECT_WORDS = SUBJECT_WORDS | {"id", "individual", "person"}
_PERSON_WORDS = PERSON_WORDS | {"email"}


class GroupColumn(NamedTuple):
    """An identifier, its group codes of shape (n_rows,), and the evidence as a clause."""

    name: str
    groups: np.ndarray
    evidence: str


def find_group_column(dataset: Dataset, kept_entries: list[str]) -> GroupColumn | None:
    """Return the coarsest identifier that marks dependent rows, or None.

    Columns that `kept_entries` name are features at the user's request, and are not considered.
    """
    columns = []
    for name, codes, is_feature in _list_candidates(dataset, kept_entries):
        if evidence := _describe_dependence(dataset, name, codes, is_feature):
            columns.append(GroupColumn(name, fill_missing_groups(codes), evidence))
    return min(columns, key=lambda column: (column.groups.max(), column.name), default=None)


def fill_missing_groups(codes: np.ndarray) -> np.ndarray:
    """Return consecutive group codes in which each row with the code -1 is a group by itself."""
    unique_codes = np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
    return np.unique(unique_codes, return_inverse=True)[1]


def _list_candidates(
    dataset: Dataset, kept_entries: list[str]
) -> Iterator[tuple[str, np.ndarray, bool]]:
    for name, codes in dataset.identifiers.items():
        yield name, codes, False
    kept_keys = {
        get_name_key(name) for entry in kept_entries for name in (entry, *entry.split(","))
    }
    for column, values in zip(
        dataset.schema.scalar_columns, dataset.features.scalars.T, strict=True
    ):
        # The subjects of a school are words, and those of a study are numbered.
        is_numbered = all(any(map(str.isdigit, level)) for level in column.categories[:100])
        entity = _get_entity(column.name)
        is_identifier = (
            is_named_as_id(column.name)
            or (entity in _SUBJECT_WORDS and is_numbered)
            or (entity in _PERSON_WORDS - {"subject"} and column.type == "category")
        )
        is_kept = get_name_key(column.name) in kept_keys
        if is_identifier and column.type in ("category", "number") and not is_kept:
            codes = np.unique(values, return_inverse=True)[1]
            yield column.name, np.where(np.isnan(values), -1, codes), True


def _get_entity(name: str) -> str:
    """Return "patient" for patient, PatientID and patient_name, and "id" for id."""
    words = [word for word in split_name_words(name) if word not in {"id", "name", *ID_SUFFIXES}]
    return " ".join(words) or ("id" if is_named_as_id(name) else "")


def _describe_dependence(
    dataset: Dataset, name: str, codes: np.ndarray, is_feature: bool
) -> str | None:
    rows = np.flatnonzero(codes >= 0)
    _, first_rows, groups, sizes = np.unique(
        codes[rows], return_index=True, return_inverse=True, return_counts=True
    )
    is_repeated = sizes > 1
    if len(sizes) < MIN_GROUP_COUNT or is_repeated.sum() < max(
        2, MIN_REPEATED_FRACTION * len(sizes)
    ):
        return None
    evidence = f"{name!r} has {len(sizes):,} values in {len(rows):,} rows"
    mean_size, entity = sizes.mean(), _get_entity(name)
    is_row_id = not is_feature and mean_size <= MAX_ROW_ID_SIZE
    is_person = entity in _SUBJECT_WORDS or (
        entity in _PERSON_WORDS and mean_size <= MAX_PERSON_SIZE
    )
    if (is_row_id and is_named_as_id(name)) or (is_person and not is_feature):
        return evidence

    targets, degrees_of_freedom = encode_target(dataset)[rows], len(rows) - len(sizes)
    total_variance = targets[is_repeated[groups]].var(axis=0).sum()
    within_variance = np.square(subtract_group_means(groups, targets)).sum() / degrees_of_freedom
    correlation = 1 - within_variance / total_variance if total_variance else 0.0
    if correlation < max(MIN_CORRELATION, MIN_Z_SCORE / np.sqrt(degrees_of_freedom)):
        return None
    y = dataset.y[rows]
    is_constant = np.bincount(groups, y != y[first_rows][groups]) == 0
    if min(is_constant[is_repeated].mean(), correlation) >= MIN_CONSTANT_FRACTION:
        return f"{evidence}, and the rows of one value have the same target"
    if is_row_id or is_person:
        return f"{evidence}, and the targets of one value have a correlation of {correlation:.2f}"
    return None
