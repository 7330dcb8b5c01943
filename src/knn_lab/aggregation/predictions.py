"""The result types of a predictor."""

from typing import Any, NamedTuple

import numpy as np


class Predictions(NamedTuple):
    """The predictions of one model, or of a grid of candidates.

    For a grid, each field but `nearest_distances` has a second axis of length n_candidates, and
    class indices are stored as float64.

    Attributes
    ----------
    values : ndarray of shape (n_queries,)
        Regression targets or class indices.
    probabilities : ndarray of shape (n_queries, n_classes), or None
    has_no_neighbors : bool ndarray of shape (n_queries,), or None
        Whether the query has no neighbor, so that its prediction is a constant.
    nearest_distances : ndarray of shape (n_queries,), or None
        The distance to the nearest row that the search found, or inf.
    """

    values: np.ndarray
    probabilities: np.ndarray | None = None
    has_no_neighbors: Any = None
    nearest_distances: Any = None


class Explanation(NamedTuple):
    """The training rows behind each prediction, in CSR layout.

    Query i has the entries `offsets[i]:offsets[i + 1]`, ordered by distance and then by row.

    Attributes
    ----------
    offsets : int64 ndarray of shape (n_queries + 1,)
    rows : int64 ndarray of shape (n_entries,)
        Indices into the training data.
    weights : ndarray of shape (n_entries,)
        Nonzero, and 1 in sum for each query that has entries. Local linear weights can be negative.
    distances : ndarray of shape (n_entries,)
    """

    offsets: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    distances: np.ndarray
