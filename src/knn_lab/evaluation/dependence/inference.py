"""Fills in the `split.*` settings that the user left open, and applies them to a Dataset."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from knn_lab.config.split import SplitSettings
from knn_lab.data.dataset import Dataset
from knn_lab.evaluation.dependence.duplicates import find_copied_rows
from knn_lab.evaluation.dependence.identifiers import fill_missing_groups, find_group_column
from knn_lab.evaluation.dependence.serial_correlation import find_time_column
from knn_lab.evaluation.splits import MIN_SCORED_ROWS, compute_start_times
from knn_lab.exceptions import UserError
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.text import pluralize

# Of the latest rows, the fraction that must belong to new groups for a split by group and time.
MIN_NEW_GROUP_FRACTION = 0.7
MAX_MERGED_GROUP_FRACTION = 0.1


@dataclass(frozen=True)
class SplitSummary:
    """How the rows were split, and why.

    Attributes
    ----------
    group, time : str or None
        The columns that split the rows.
    groups_duplicates : bool
        Whether copies of a row stay on one side.
    gap : float
    reason : str
        Sentences that give the evidence and the override for each inference; empty without one.
    """

    group: str | None = None
    time: str | None = None
    groups_duplicates: bool = False
    gap: float = 0.0
    reason: str = ""

    @property
    def method(self) -> Literal["stratified", "group", "time", "group_and_time"]:
        if self.time is not None:
            return "time" if self.group is None else "group_and_time"
        return "group" if self.group is not None or self.groups_duplicates else "stratified"

    def describe(self) -> str:
        """Return the choice and its reason as one line."""
        gap = f", with a gap of {self.gap:g}" if self.gap else ""
        parts = [
            *([f"by time ({self.time!r}{gap})"] if self.time is not None else []),
            *([f"by group ({self.group!r})"] if self.group is not None else []),
            *(["with copies of a row together"] if self.groups_duplicates else []),
        ]
        choice = " and ".join(parts) or "random, stratified by the target"
        return f"{choice[0].upper()}{choice[1:]}. {self.reason}".rstrip()


class SplitInference:
    """Resolves `split` for one table, in two steps.

    `infer_columns` sees the training file, and may name a group and a time column. The loader then
    reads those as it would if the user had named them, and `apply` receives the result. A run with
    the resolved `split` therefore splits in the same way. `kept_entries` is `dataset.keep`.
    """

    def __init__(self, split: SplitSettings, kept_entries: list[str]) -> None:
        self.split = split
        self._kept_entries = kept_entries
        self._reasons: list[str] = []

    @property
    def summary(self) -> SplitSummary:
        split = self.split
        groups_duplicates = bool(split.group_duplicates) and split.time_column is None
        reason = " ".join(self._reasons)
        return SplitSummary(
            split.group_column, split.time_column, groups_duplicates, split.gap, reason
        )

    def infer_columns(self, dataset: Dataset, split: SplitSettings) -> SplitSettings:
        """Fill in `group` and `time` of the loader's `split` where the rows are dependent."""
        self.split = split
        group = find_group_column(dataset, self._kept_entries) if self.split.group is None else None
        groups = dataset.groups if group is None else group.groups
        groups = None if groups is None else fill_missing_groups(groups)
        time = find_time_column(dataset, groups) if self.split.time is None else None
        times = dataset.times if time is None else time.times
        if groups is not None and times is not None and not _has_new_groups(dataset, groups, times):
            # A panel cannot be split both ways. A setting goes first, and then the time.
            group, time = None, None if group is None else time
        if group is not None:
            self._record(f"{group.evidence}; split.group=none overrides this.", group=group.name)
        if time is not None:
            self._record(
                f"Rows adjacent in {time.name!r} have a correlation of {time.correlation:.2f} "
                "after trend and calendar effects; split.time=none overrides this.",
                time=time.name,
            )
        return self.split

    def apply(self, dataset: Dataset) -> Dataset:
        """Check the test file, and return `dataset` with complete groups and times."""
        if self.split.gap and dataset.times is None:
            raise UserError("split.gap is a gap in time, so it needs split.time.")
        dataset = _fill_missing_values(dataset, self.split)
        self._check_test_file(dataset)
        # Copies have equal times, which a split by time never separates.
        setting = self.split.group_duplicates
        is_group_disabled = self.split.group != self.split.group_column
        if dataset.times is None and (not is_group_disabled if setting is None else setting):
            dataset = self._group_copies(_remove_test_copies(dataset))
        if self.split.name == "loo" and (dataset.groups is not None or dataset.times is not None):
            self._record(
                f"{self.split.folds} folds replace split=loo, which would keep the rows that "
                "depend on the one left out.",
                name="holdout",
            )
        return dataset

    def _record(self, reason: str, **settings: Any) -> None:
        self._reasons.append(reason)
        self.split = replace(self.split, **settings)

    def _check_test_file(self, dataset: Dataset) -> None:
        is_test, groups, times = dataset.in_test_file, dataset.groups, dataset.times
        if is_test is None:
            return
        if groups is not None and (count := len(np.intersect1d(groups[is_test], groups[~is_test]))):
            raise UserError(
                f"dataset.test_path shares {pluralize(count, 'group')} of {self.split.group!r} "
                "with the training file, so its score would overstate. Remove them from one file, "
                "or set split.group=none if the model will predict for the same groups."
            )
        if times is not None and (count := np.sum(times[is_test] < times[~is_test].max())):
            raise UserError(
                f"dataset.test_path has {pluralize(count, 'row')} earlier in {self.split.time!r} "
                "than a training row, so its score would overstate. Test on later rows, or set "
                "split.time=none if the model will fill in past dates."
            )

    def _group_copies(self, dataset: Dataset) -> Dataset:
        is_forced = bool(self.split.group_duplicates)
        is_test = dataset.in_test_file
        files = [dataset] if is_test is None else [dataset.take(~is_test), dataset.take(is_test)]
        copies = find_copied_rows(files[0], force=is_forced)
        if copies is None:
            return dataset
        copy_count = len(copies) - copies.max() - 1
        if is_test is not None:
            test_copies: Any = find_copied_rows(files[1], force=True)
            copies = np.concatenate([copies, len(copies) + test_copies])
        groups = copies if dataset.groups is None else _merge_groups(dataset.groups, copies)
        if groups is None:
            return dataset
        if not is_forced:
            self._record(
                f"{copy_count:,} of {len(files[0]):,} rows repeat another row, more than chance "
                "explains; split.group_duplicates=false overrides this.",
                group_duplicates=True,
            )
        return replace(dataset, groups=groups)


def _has_new_groups(dataset: Dataset, groups: np.ndarray, times: np.ndarray) -> bool:
    """Return whether most of the latest fifth of the rows belong to groups that begin in it."""
    times = np.nan_to_num(times, nan=-np.inf)
    cutoff = np.quantile(times, 0.8, method="higher")
    start_times = compute_start_times(replace(dataset, groups=groups, times=times))
    return np.sum(start_times >= cutoff) >= MIN_NEW_GROUP_FRACTION * np.sum(times >= cutoff)


def _fill_missing_values(dataset: Dataset, split: SplitSettings) -> Dataset:
    groups, times, diagnostics = dataset.groups, dataset.times, list(dataset.diagnostics)
    if groups is not None:
        if count := np.sum(groups < 0):
            message = f"{split.group!r} is empty in {pluralize(count, 'row')}; each is a group."
            diagnostics.append(Diagnostic("missing_group", split.group, message))
        groups = fill_missing_groups(groups)
    if times is not None and (count := np.isnan(times).sum()):
        message = f"{split.time!r} is empty in {pluralize(count, 'row')}; those are not held out."
        diagnostics.append(Diagnostic("missing_time", split.time, message))
        is_test = False if dataset.in_test_file is None else dataset.in_test_file
        times = np.where(np.isnan(times), np.where(is_test, np.inf, -np.inf), times)
    return replace(dataset, groups=groups, times=times, diagnostics=diagnostics)


def _remove_test_copies(dataset: Dataset) -> Dataset:
    """Remove the rows of the test file that are copies of training rows."""
    is_test = dataset.in_test_file
    if is_test is None or (copies := find_copied_rows(dataset)) is None:
        return dataset
    is_copy = is_test & np.isin(copies, copies[~is_test])
    if not (count := is_copy.sum()):
        return dataset
    finding = (
        f"{count:,} of the {is_test.sum():,} rows of dataset.test_path are copies of training rows"
    )
    if is_test.sum() - count < MIN_SCORED_ROWS:
        raise UserError(f"{finding}. Name a file of other rows, or remove dataset.test_path.")
    message = f"{finding}, and are not scored; split.group_duplicates=false overrides this."
    diagnostics = [*dataset.diagnostics, Diagnostic("test_copies_removed", None, message)]
    return replace(dataset.take(~is_copy), diagnostics=diagnostics)


def _merge_groups(groups: np.ndarray, copies: np.ndarray) -> np.ndarray | None:
    """Join the groups that share copies; None if there are none, or if they form one large group.

    Equal rows that link much of the table are no copies: they differ in their group.
    """
    group_count = groups.max() + 1
    node_count = group_count + copies.max() + 1
    edges = coo_array((np.ones(len(groups)), (groups, group_count + copies)), (node_count,) * 2)
    merged = csgraph.connected_components(edges, directed=False)[1][groups].astype(np.int64)
    max_size = max(MAX_MERGED_GROUP_FRACTION * len(groups), int(np.bincount(groups).max()))
    is_unchanged = len(np.unique(merged)) == len(np.unique(groups))
    return None if is_unchanged or np.bincount(merged).max() > max_size else merged
