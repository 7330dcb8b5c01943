"""Finds rows that are copies of one record, as opposed to rows that are equal by chance."""

import numpy as np
lazy import pandas as pd

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.dataset import Dataset, hash_rows

MIN_DISTINCT_ROWS = 20
MIN_COPIED_ROWS, MIN_COPIED_FRACTION = 5, 0.01  # distinct rows that have a copy
MIN_REPEAT_FRACTION = 0.15  # of all repeats; with fewer copies, the table repeats naturally
MAX_EXPECTED_MATCHES = 0.5  # of a row whose repetition is evidence of copying
MIN_EXCESS_RATIO = 4  # of observed to expected repeated rows
MAX_COMPARED_COLUMNS = 32  # those whose values repeat most
CONTENT_PSEUDOCOUNT = 0.01  # unlike a rounded number, a text or vector rarely repeats by chance
MAX_ROW_ESTIMATE = 20  # so that no single row decides a sum


def find_copied_rows(dataset: Dataset, *, force: bool = False) -> np.ndarray | None:
    """Return a group code for each row, shared by its copies; None if chance explains all repeats.

    Rows are compared on the features and the target. Those that are likely to repeat by chance,
    such as a row of zeros in a table of counts, stay separate groups. With `force`, the result is
    never None.
    """
    _, first_rows, distinct_of_row, counts = np.unique(
        hash_rows(dataset.features, dataset.y),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    min_count = max(MIN_COPIED_ROWS, MIN_COPIED_FRACTION * len(counts))
    if not force and (len(counts) < MIN_DISTINCT_ROWS or (counts > 1).sum() < min_count):
        return None
    if np.gcd.reduce(counts) > 1:  # the whole table was repeated
        return distinct_of_row
    columns = _list_columns(dataset.features[first_rows], dataset.y[first_rows])
    estimates = _estimate_chance_matches(columns, counts)
    is_rare = estimates.max(axis=0) < MAX_EXPECTED_MATCHES
    is_copied = is_rare & (counts > 1)
    expected_count = estimates[:, is_rare].sum(axis=1).max()
    # Large if equal features come with different targets, as they never do in copies.
    expected_by_target = np.minimum(estimates[-1], MAX_ROW_ESTIMATE)[estimates[0] < 1].sum()
    if not force and (
        is_copied.sum() < max(min_count, MIN_EXCESS_RATIO * expected_count, expected_by_target)
        or (counts[is_copied] - 1).sum() < MIN_REPEAT_FRACTION * (counts - 1).sum()
    ):
        return None
    own_codes = len(counts) + np.arange(len(dataset))
    codes = np.where(is_copied[distinct_of_row], distinct_of_row, own_codes)
    return np.unique(codes, return_inverse=True)[1]


def _list_columns(features: ColumnBlocks, y: np.ndarray) -> list[np.ndarray]:
    """Return the columns as 1-D arrays, with vectors as unsigned hashes and the target last."""
    no_scalars = features.scalars[:, :0]
    vector_keys = [hash_rows(ColumnBlocks(no_scalars, (), (block,))) for block in features.vectors]
    return [*features.scalars.T, *features.texts, *vector_keys, y]


def _estimate_chance_matches(columns: list[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Estimate how many other rows equal each distinct row by chance: (n_estimates, n_distinct).

    The first estimate assumes independent columns, and is too low if they are correlated. But rows
    that are equal by chance come with rows that differ in a single column, so each column gives
    another estimate from those. The target's is the last.
    """
    rng, row_count = np.random.default_rng(0), counts.sum()
    log_probabilities, row_keys = np.zeros(len(counts)), np.zeros(len(counts), np.uint64)
    compared: list[tuple[float, np.ndarray, np.ndarray]] = []
    for column in columns:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        level_counts = np.bincount(codes, counts)
        # A row's own copies are no evidence that its value is frequent.
        pseudocount = 1 if column.dtype.kind in "fi" else CONTENT_PSEUDOCOUNT
        frequencies = (level_counts[codes] - counts + pseudocount) / row_count
        log_probabilities += np.log(frequencies)
        keys = rng.integers(2**64, size=len(level_counts), dtype=np.uint64)[codes]
        row_keys += keys
        compared.sort(key=lambda entry: -entry[0])
        compared = [*compared[:MAX_COMPARED_COLUMNS], (frequencies.mean(), frequencies, keys)]
    estimates = np.empty((1 + len(compared), len(counts)), np.float32)
    estimates[0] = row_count * np.exp(log_probabilities)
    for index, (_, frequencies, keys) in enumerate(compared, start=1):
        patterns = pd.factorize(row_keys - keys)[0]
        near_counts = np.bincount(patterns, counts)[patterns] - counts
        estimates[index] = near_counts * frequencies / np.maximum(1 - frequencies, 1 / row_count)
    return estimates
