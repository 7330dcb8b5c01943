"""Imputes and scales numbers, and encodes categories. Constant columns give no feature."""

import numpy as np

from knn_lab.preprocessing.features import Features
from knn_lab.preprocessing.supervision import Supervision
from knn_lab.preprocessing.transform import (
    IDENTITY,
    INTERPOLATE,
    LOOKUP,
    AffineTransform,
    ColumnMap,
)

QUANTILE_KNOTS = 64
MAX_TARGET_COMPONENTS = 4
TARGET_SMOOTHING = 10.0  # rows of the overall mean that are added to each level

type ScaledMap = tuple[ColumnMap, float, float]


def make_passthrough(columns: np.ndarray, scale: float = 1.0) -> AffineTransform:
    """Return scalar columns times `scale`, NaN included, for metrics that read them by position."""
    maps = [ColumnMap(column, IDENTITY, np.nan) for column in columns]
    return AffineTransform.from_maps(maps, scale=np.full(len(maps), float(scale)))


def fit_block_scaling(block: np.ndarray, columns: np.ndarray, *, standardize: bool) -> Features:
    """Scale the `columns` of a text or vector by one factor, to a total variance of 1.

    That preserves the distances within the `block`. A missing row gets the mean.
    """
    observed = block[~np.isnan(block).any(axis=1)]
    mean = observed.sum(axis=0, dtype=np.float64) / max(1, len(observed))
    maps = [ColumnMap(column, IDENTITY, value) for column, value in zip(columns, mean, strict=True)]
    if not standardize:
        return Features(maps, np.zeros(len(maps)), np.ones(len(maps)))
    return Features(maps, mean, np.full(len(maps), 1 / compute_total_std(observed - mean)))


def compute_total_std(centered: np.ndarray) -> float:
    """Return the root of the summed variances of centered columns, or 1 if that is 0."""
    return float(np.sqrt(np.sum(centered**2) / max(1, len(centered)))) or 1.0


def fit_numeric_scaling(
    values: np.ndarray, columns: np.ndarray, scaling: str, *, impute: bool
) -> Features:
    """Scale each numeric column. With `impute`, a missing value becomes the median."""
    parts: list[ScaledMap] = []
    for column in columns:
        column_values = values[:, column]
        observed = np.sort(column_values[~np.isnan(column_values)])
        if len(observed) and observed[0] < observed[-1]:
            feature, center, scale = _fit_scaler(column, observed, scaling)
            parts.append((feature if impute else feature._replace(missing=np.nan), center, scale))
        if impute and 0 < len(observed) < len(column_values):
            # Missingness is often informative, so it gets an indicator feature.
            parts.append((ColumnMap(column, LOOKUP, missing=1.0), 0.0, 1.0))
    return Features.from_parts(parts)


def _fit_scaler(column: int, observed: np.ndarray, scaling: str) -> ScaledMap:
    """Fit one column's scaler to its sorted non-missing values."""
    median = (observed[(len(observed) - 1) // 2] + observed[len(observed) // 2]) / 2
    identity = ColumnMap(column, IDENTITY, missing=median)
    if scaling == "none":
        return identity, 0.0, 1.0
    if scaling == "minmax":
        return identity, observed[0], 1 / (observed[-1] - observed[0])
    if scaling == "quantile":
        knots = compute_quantile_knots(observed, QUANTILE_KNOTS)
        ranks = (observed.searchsorted(knots, "left") + observed.searchsorted(knots, "right")) / 2
        ranked = np.interp(observed, knots, ranks)
        feature = ColumnMap(column, INTERPOLATE, np.interp(median, knots, ranks), knots, ranks)
        return feature, ranked.mean(), 1 / ranked.std()
    interquartile_range = observed[3 * len(observed) // 4] - observed[len(observed) // 4]
    if scaling == "robust" and interquartile_range > 0:
        return identity, median, 1 / interquartile_range
    mean = observed.sum() / len(observed)
    magnitude = max(-observed[0], observed[-1])  # squares of extreme values would overflow
    deviations = (observed - mean) / magnitude
    return identity, mean, 1 / (np.sqrt(deviations @ deviations / len(observed)) * magnitude)


def compute_quantile_knots(sorted_values: np.ndarray, interval_count: int) -> np.ndarray:
    """Return the distinct values among `interval_count + 1` evenly spaced quantiles."""
    return np.unique(
        sorted_values[np.arange(interval_count + 1) * (len(sorted_values) - 1) // interval_count]
    )


class CategoryLevels:
    """The levels of a column of category codes, the most frequent first. Missing is a level."""

    def __init__(self, column: int, column_values: np.ndarray) -> None:
        codes, level_indices, counts = np.unique(
            column_values, return_inverse=True, return_counts=True
        )
        order = np.argsort(-counts, kind="stable")
        self.column = column
        self.codes = codes[order]
        self.counts = counts[order]
        self.level_indices = np.argsort(order)[level_indices]

    def make_lookup_map(self, levels: np.ndarray, unseen: float = 0.0) -> ColumnMap:
        """Map the most frequent levels to the values `levels`, and the others to `unseen`."""
        codes = self.codes[: len(levels)]
        is_missing = np.isnan(codes)
        missing = levels[is_missing][0] if is_missing.any() else unseen
        stored = np.flatnonzero(~is_missing & (levels != unseen))
        stored = stored[np.argsort(codes[stored])]
        return ColumnMap(self.column, LOOKUP, missing, codes[stored], levels[stored], unseen)


def fit_one_hot_encoding(values: np.ndarray, columns: np.ndarray, max_levels: int) -> Features:
    """Encode the `max_levels` most frequent levels; the others share the all-zero code.

    Two different levels lie √2 apart, as two standardized numbers do on average.
    """
    parts: list[ScaledMap] = []
    for column in columns:
        levels = CategoryLevels(column, values[:, column])
        if len(levels.codes) == 2:
            parts.append(
                (levels.make_lookup_map(np.array([0.0, 1.0]), unseen=0.5), 0.0, np.sqrt(2))
            )
        elif len(levels.codes) > 2:
            indicators = np.eye(min(len(levels.codes), max_levels))
            parts += [(levels.make_lookup_map(indicator), 0.0, 1.0) for indicator in indicators]
    return Features.from_parts(parts)


def fit_target_encoding(
    values: np.ndarray, columns: np.ndarray, supervision: Supervision
) -> Features:
    """Encode each level as its mean response, shrunk toward the overall mean."""
    responses = supervision.responses * supervision.weights[:, None]
    parts: list[ScaledMap] = []
    for column in columns:
        levels = CategoryLevels(column, values[:, column])
        sums = np.column_stack(
            [np.bincount(levels.level_indices, response) for response in responses.T]
        )
        totals = np.bincount(levels.level_indices, supervision.weights)
        means = sums / (totals + TARGET_SMOOTHING)[:, None]
        _, singular_values, directions = np.linalg.svd(
            means * np.sqrt(levels.counts / len(values))[:, None], full_matrices=False
        )
        nonzero = np.flatnonzero(singular_values[:MAX_TARGET_COMPONENTS] > 1e-6)
        total = np.linalg.norm(singular_values[nonzero])
        parts += [(levels.make_lookup_map(means @ directions[i]), 0.0, 1 / total) for i in nonzero]
    return Features.from_parts(parts)
