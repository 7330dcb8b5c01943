"""The target as numeric columns, on which correlations are measured."""

import numpy as np

from knn_lab.data.dataset import Dataset

MAX_INDICATOR_COUNT = 10


def encode_target(dataset: Dataset) -> np.ndarray:
    """Return indicators of the most frequent classes, or the winsorized target: (n_rows, m)."""
    y = dataset.y
    if dataset.schema.task == "classification":
        frequent = np.argsort(-np.bincount(y), kind="stable")[:MAX_INDICATOR_COUNT]
        return (y[:, None] == frequent).astype(np.float64)
    low, high = np.quantile(y, [0.005, 0.995])
    return (y.clip(low, high) if low < high else y)[:, None]


def sum_by_code(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the column sums of `values` (n_rows, m) for each code: (n_codes, m)."""
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def subtract_group_means(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Center `values` (n_rows, m) within each group of the consecutive `codes`."""
    return values - (sum_by_code(codes, values) / np.bincount(codes)[:, None])[codes]
