"""Encodes text, category and date columns as numbers, for Gower's distance."""

from typing import Any

import numpy as np
lazy import pandas as pd

type Categories = list[list[Any] | None]  # by column: its distinct values, or None if numeric


def find_categories(X: Any) -> Categories | None:
    """Return the categories of the columns of `X`, or None for a numeric array."""
    if hasattr(X, "dtype") and X.dtype.kind not in "OUS":
        return None
    return [
        None if column.dtype.kind in "fiumM" else column.dropna().unique().tolist()
        for column in _split_columns(X)
    ]


def add_categorical_mask(
    metric_params: dict[str, Any] | None, categories: Categories
) -> dict[str, Any]:
    """Return `metric_params` with the columns that have categories set in `categorical`."""
    mask = np.array([values is not None for values in categories])
    if (user_mask := (metric_params or {}).get("categorical")) is not None:
        if np.shape(user_mask) != mask.shape:
            raise ValueError(
                f"categorical must have shape {mask.shape}, one boolean per column, "
                f"not {np.shape(user_mask)}."
            )
        mask |= np.asarray(user_mask, dtype=bool)
    return {**(metric_params or {}), "categorical": mask}


def encode_mixed_columns(X: Any, categories: Categories) -> np.ndarray:
    """Return a matrix with category codes (-1 if unseen), microseconds, and NaN if missing."""
    encoded = []
    for column, values in zip(_split_columns(X), categories, strict=True):
        if values is not None:
            numbers = pd.Index(values).get_indexer(column.astype(object))
        elif column.dtype.kind in "mM":
            numbers = column.dt.as_unit("us").array.asi8
        else:
            numbers = column.to_numpy(np.float64, na_value=np.nan)
        encoded.append(np.where(column.isna(), np.nan, numbers))
    return np.column_stack(encoded)


def _split_columns(X: Any) -> list[Any]:
    if np.ndim(X) != 2:
        raise ValueError(f"Expected a 2D table, got {np.ndim(X)}D. Reshape your data.")
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    return [column.infer_objects() for _, column in frame.items()]
