"""Converts the kernel's weight of each graph entry into the weights of training rows."""

from typing import NamedTuple

import numpy as np

from knn_lab.aggregation.predictions import Explanation
from knn_lab.aggregation.training_set import TrainingSet


class WeightedEntries(NamedTuple):
    """Neighbors in coordinate layout. All fields have the shape (n_entries,)."""

    query_ids: np.ndarray
    neighbors: np.ndarray  # points of the index or, after `expand_points`, training rows
    distances: np.ndarray
    weights: np.ndarray

    def select(self, indices: np.ndarray) -> WeightedEntries:
        return WeightedEntries(*(field[indices] for field in self))


def expand_points(chunks: list[WeightedEntries], training_set: TrainingSet) -> WeightedEntries:
    """Return an entry for each row of each point, ordered by query, distance and row."""
    empty = [np.empty(0, dtype) for dtype in (np.int64, np.int64, np.float64, np.float64)]
    entries = WeightedEntries(*map(np.concatenate, zip(empty, *chunks, strict=True)))
    entries = entries.select(np.argsort(entries.query_ids, stable=True))
    index = training_set.index
    # Without duplicates, a point is a row and the order is already the final one.
    if len(index.counts) < index.n_rows:
        counts = index.counts[entries.neighbors]
        shifts = index.row_offsets[entries.neighbors] - (np.cumsum(counts) - counts)
        rows = index.rows[np.repeat(shifts, counts) + np.arange(counts.sum())]
        entries = entries.select(np.repeat(np.arange(len(counts)), counts))._replace(neighbors=rows)
        is_new_run = np.diff(entries.query_ids, prepend=-1) != 0
        is_new_run[1:] |= entries.distances[1:] != entries.distances[:-1]
        entries = entries.select(
            np.argsort(np.cumsum(is_new_run) * index.n_rows + rows, stable=True)
        )
    if training_set.indexed_rows is None:
        return entries
    return entries._replace(neighbors=training_set.indexed_rows[entries.neighbors])


def drop_negative_classes(entries: WeightedEntries, labels: np.ndarray) -> WeightedEntries:
    """Drop the classes whose weight for a query is not positive, as `predict_class` clips them."""
    keys = entries.query_ids * (labels.max(initial=0) + 1) + labels
    groups = np.unique(keys, return_inverse=True)[1]
    return entries.select(np.bincount(groups, entries.weights)[groups] > 0)


def normalize_weights(entries: WeightedEntries, n_queries: int) -> Explanation:
    """Return the entries of nonzero weight, with each query's weights scaled to the sum 1."""
    totals = np.bincount(entries.query_ids, entries.weights, n_queries)
    entries = entries.select((entries.weights != 0) & (totals[entries.query_ids] != 0))
    offsets = np.searchsorted(entries.query_ids, np.arange(n_queries + 1))
    weights = entries.weights / totals[entries.query_ids]
    return Explanation(offsets, entries.neighbors, weights, entries.distances)
