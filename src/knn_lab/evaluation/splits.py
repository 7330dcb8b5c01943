"""The test split and the folds: stratified, by group, by time, or by a scikit-learn splitter."""

import inspect
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy from sklearn import model_selection

from knn_lab.config.names import is_import_path
from knn_lab.config.split import SplitSettings
from knn_lab.data.dataset import Dataset
from knn_lab.exceptions import UserError
from knn_lab.utils.imports import import_callable
from knn_lab.utils.text import suggest_choices

# Ascending indices of the training rows and of the held-out rows.
type Split = tuple[np.ndarray, np.ndarray]

MIN_TRAINING_ROWS = 4
MIN_SCORED_ROWS = 2  # R² needs a variance


def split_train_test(dataset: Dataset, split: SplitSettings, seed: int) -> Split:
    """Return the indices of the training rows and of the test rows.

    Groups stay on one side. With times, the test rows are the latest, and begin more than
    `split.gap` after the last training row.
    """
    if dataset.in_test_file is not None:
        train, test = _split_by_mask(dataset.in_test_file)
        if split.gap:
            train = _remove_late_rows(dataset, train, test, split.gap)
    elif len(dataset) < MIN_TRAINING_ROWS + MIN_SCORED_ROWS:
        train, test = np.arange(0), np.arange(0)
    else:
        test_count = max(MIN_SCORED_ROWS, math.ceil(round(split.test_size * len(dataset), 6)))
        train, test = _hold_out_rows(dataset, test_count, np.random.default_rng([seed, 0]))
        train = _remove_late_rows(dataset, train, test, split.gap)
    if len(train) < MIN_TRAINING_ROWS or len(test) < MIN_SCORED_ROWS:
        keys = [key for key in ("test_size", "group", "time", "gap") if getattr(split, key)]
        raise UserError(
            f"{dataset.source} has too few rows to tune and test a model: {len(dataset)} with a "
            f"target, and at least {MIN_TRAINING_ROWS} must go to training and {MIN_SCORED_ROWS} "
            f"to testing. Add rows, or change {' or '.join(f'split.{key}' for key in keys)}."
        )
    return train, test


def make_folds(dataset: Dataset, split: SplitSettings, seed: int, repeats: int = 1) -> list[Split]:
    """Return each fold's training and validation indices, repeat by repeat.

    A small table may get fewer than `split.folds`. Folds by time or from a splitter are not
    repeated.
    """
    if split.splitter is not None:
        return _make_splitter_folds(dataset, split, seed)
    fold_count = max(2, min(split.folds, len(dataset) // MIN_SCORED_ROWS))
    if dataset.times is not None:
        return _apply_gap(dataset, _make_time_folds(dataset, fold_count), split.gap)
    folds = []
    for repeat in range(repeats):
        rng = np.random.default_rng([seed, 1 + repeat])
        if dataset.groups is None:
            fold_of_row = _assign_stratified_folds(dataset, fold_count, rng)
        else:
            fold_of_row = _assign_group_folds(dataset, np.ones(fold_count), rng)
        folds += [_split_by_mask(fold_of_row == fold) for fold in np.unique(fold_of_row)]
    return folds


def run_splitter(splitter: Any, dataset: Dataset) -> list[Split]:
    """Return the index pairs of a scikit-learn splitter."""
    # scikit-learn warns of ignored groups, which `adopt_folds` then keeps together.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return list(splitter.split(dataset.features.scalars, dataset.y, dataset.groups))


def adopt_folds(
    dataset: Dataset, index_pairs: Iterable[Any], origin: str, positions: np.ndarray | None = None
) -> list[Split]:
    """Validate the user's (training, validation) index pairs, and keep each group on one side.

    A group on both sides of a fold moves to the side of one of its rows, chosen at random.
    `origin` names the pairs in error messages. With `positions`, the pairs refer to rows by those
    numbers and others are ignored, since the loader drops rows of weight 0.
    """
    folds, all_rows = [], np.arange(len(dataset))
    shuffled = np.random.default_rng(0).permutation(all_rows)
    for pair in index_pairs:
        try:
            train, valid = (
                np.unique(all_rows[side if positions is None else np.isin(positions, side)])
                for side in pair
            )
        except (IndexError, TypeError, ValueError) as error:
            raise UserError(
                f"{origin} must give pairs of index arrays into {len(dataset):,} rows ({error})."
            ) from error
        if dataset.groups is not None:
            rows = shuffled[np.isin(shuffled, np.union1d(train, valid))]
            _, first_rows, groups = np.unique(
                dataset.groups[rows], return_index=True, return_inverse=True
            )
            is_valid = np.isin(rows, valid)[first_rows][groups]
            train, valid = np.sort(rows[~is_valid]), np.sort(rows[is_valid])
        elif np.isin(valid, train).any():
            raise UserError(f"{origin} gave a fold that validates on its own training rows.")
        if len(train) and len(valid):
            folds.append((train, valid))
    if not folds:
        raise UserError(f"{origin} gave no fold with rows on both sides.")
    return folds


def compute_start_times(dataset: Dataset) -> np.ndarray:
    """Return each row's time or, if there are groups, the first time of its group."""
    assert dataset.times is not None
    if dataset.groups is None:
        return dataset.times
    start_times = np.full(dataset.groups.max() + 1, np.inf)
    np.minimum.at(start_times, dataset.groups, dataset.times)
    return start_times[dataset.groups]


def _split_by_mask(is_held_out: np.ndarray) -> Split:
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def _remove_late_rows(
    dataset: Dataset, train: np.ndarray, held_out: np.ndarray, gap: float
) -> np.ndarray:
    """Return the training rows that precede the first held-out row by more than `gap`."""
    if dataset.times is None:
        return train
    return train[dataset.times[train] < dataset.times[held_out].min() - gap]


def _apply_gap(dataset: Dataset, folds: list[Split], gap: float) -> list[Split]:
    folds = [(_remove_late_rows(dataset, train, valid, gap), valid) for train, valid in folds]
    if not (folds := [(train, valid) for train, valid in folds if len(train) >= MIN_SCORED_ROWS]):
        raise UserError(
            f"No fold has training rows more than split.gap={gap:g} before its validation period. "
            "Lower split.gap or split.folds."
        )
    return folds


def _hold_out_rows(dataset: Dataset, test_count: int, rng: np.random.Generator) -> Split:
    row_count = len(dataset)
    if dataset.times is not None:
        start_times = compute_start_times(dataset)
        [cutoff] = _find_cutoff_times(start_times, np.array([1 - test_count / row_count]))
        return _split_by_mask(start_times >= cutoff)
    if dataset.groups is not None:
        sizes = np.array([row_count - test_count, test_count]).clip(1)
        is_test = _assign_group_folds(dataset, sizes, rng) == 1
        if not is_test.any():
            is_test = dataset.groups == rng.choice(np.unique(dataset.groups))
        return _split_by_mask(is_test)

    order = _sort_by_target(dataset, rng)
    if dataset.schema.task == "regression":
        band_count = min(test_count, row_count)
        edges = np.arange(band_count + 1) * row_count // band_count
        indices = rng.integers(edges[:-1], edges[1:])  # one row from each band of the target
    else:
        sizes = np.bincount(dataset.y)
        quotas = sizes * test_count / row_count
        counts = quotas.astype(int)
        counts[np.argsort(counts - quotas, kind="stable")[: test_count - counts.sum()]] += 1
        # Every class keeps a training row, and has a test row if it has at least 3.
        counts = np.minimum(np.maximum(counts, sizes >= 3), np.maximum(sizes - 1, 0))
        rank_in_class = np.arange(row_count) - np.repeat(sizes.cumsum() - sizes, sizes)
        indices = np.flatnonzero(rank_in_class < np.repeat(counts, sizes))
    is_test = np.zeros(row_count, bool)
    is_test[order[indices]] = True
    return _split_by_mask(is_test)


def _sort_by_target(dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(dataset))
    return shuffled[np.argsort(dataset.y[shuffled], kind="stable")]


def _assign_stratified_folds(
    dataset: Dataset, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's fold index, assigned round-robin in the order of the target."""
    rounds = np.tile(np.arange(fold_count), (math.ceil(len(dataset) / fold_count), 1))
    if dataset.schema.task == "regression":
        rounds = rng.permuted(rounds, axis=1)
    fold_of_row = np.empty(len(dataset), np.int64)
    fold_of_row[_sort_by_target(dataset, rng)] = rounds.ravel()[: len(dataset)]
    return fold_of_row


def _assign_group_folds(
    dataset: Dataset, fold_weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's fold index. A group goes to the fold with least of its rarest class."""
    assert dataset.groups is not None
    _, group_of_row, sizes = np.unique(dataset.groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise UserError(
            "split.group: too few groups are left to split. The test split and the folds need at "
            "least 3 groups in all. Name a column with more groups, or set split.group=none."
        )
    strata = np.zeros(len(sizes), np.int64)
    if dataset.schema.task == "classification":
        rarity = np.argsort(np.argsort(-np.bincount(dataset.y), kind="stable"))
        np.maximum.at(strata, group_of_row, rarity[dataset.y])
    weights, folds = fold_weights.tolist(), range(len(fold_weights))
    loads = [[0] * len(folds) for _ in range(strata.max() + 1)]
    totals = [0] * len(folds)
    fold_of_group = np.empty(len(sizes), np.int64)
    for group in rng.permutation(len(sizes)).tolist():
        load, size = loads[strata[group]], int(sizes[group])
        *_, fold = min(((load[i] + size / 2) / weights[i], totals[i], i) for i in folds)
        load[fold] += size
        totals[fold] += size
        fold_of_group[group] = fold
    return fold_of_group[group_of_row]


def _find_cutoff_times(times: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the distinct times that have most nearly these `fractions` of the rows before them."""
    unique_times, sizes = np.unique(times, return_counts=True)
    if len(unique_times) < 2:
        raise UserError(
            "split.time: too few different times are left to split. The test split and the folds "
            "need at least 3 in all (with split.group, times at which a group begins)."
        )
    preceding = sizes.cumsum()[:-1] / len(times)
    return np.unique(unique_times[1 + np.abs(preceding - fractions[:, None]).argmin(axis=1)])


def _make_time_folds(dataset: Dataset, fold_count: int) -> list[Split]:
    """Each fold validates on the groups or rows of one period, and trains on the earlier ones."""
    start_times = compute_start_times(dataset)
    period_count = max(2, min(fold_count + 1, len(dataset) // MIN_SCORED_ROWS))
    cutoffs = _find_cutoff_times(start_times, np.arange(1, period_count) / period_count)
    periods = np.searchsorted(cutoffs, start_times, side="right")
    return [
        (np.flatnonzero(periods < period), np.flatnonzero(periods == period))
        for period in range(1, len(cutoffs) + 1)
    ]


def _make_splitter_folds(dataset: Dataset, split: SplitSettings, seed: int) -> list[Split]:
    name, times = str(split.splitter), dataset.times
    names = [item for item in model_selection.__all__ if item.endswith(("Fold", "Split", "Out"))]
    if name not in names and not is_import_path(name):
        raise UserError(
            f"split.splitter: there is no splitter {name!r}. {suggest_choices(name, names)}"
        )
    splitter_class = getattr(model_selection, name) if name in names else import_callable(name)
    accepted, params = inspect.signature(splitter_class).parameters, dict(split.splitter_params)
    if "n_splits" in accepted:
        params.setdefault("n_splits", split.folds)
    if "random_state" in accepted and params.get("shuffle", "shuffle" not in accepted):
        params.setdefault("random_state", seed)
    order = np.arange(len(dataset)) if times is None else times.argsort(kind="stable")
    try:
        splits = run_splitter(splitter_class(**params), dataset.take(order))
    except Exception as error:
        raise UserError(
            f"split.splitter: {name} failed ({error}). Check split.splitter_params; a splitter of "
            "groups also needs split.group."
        ) from error
    pairs = [(order[train], order[valid]) for train, valid in splits]
    folds = adopt_folds(dataset, pairs, f"split.splitter: {name}")
    if times is None:
        return folds
    if any(len(a) and len(b) and times[a].max() > times[b].min() for a, b in pairs):
        raise UserError(
            f"split.splitter: {name} trains on rows later than those that it validates on, and the "
            f"rows are a time series in {split.time!r}. Use a splitter that keeps the order, such "
            "as TimeSeriesSplit, or set split.time=none."
        )
    return _apply_gap(dataset, folds, split.gap)
