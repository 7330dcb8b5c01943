"""Statistics of the training values, for detecting new values on another scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knn_lab.data.schema import Schema
from knn_lab.utils.diagnostics import Diagnostic

MIN_ROWS = 5  # fewer rows say nothing about a column's scale
MIN_DISTINCT_VALUES = 4
LARGE_BATCH_ROWS = 20
MAX_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class FeatureStatistics:
    """The range and the typical magnitude of each scalar column.

    Parameters
    ----------
    schema : Schema
    bounds : ndarray of shape (n_scalar_columns, 7)
        The minimum and the maximum; then, of the nonzero magnitudes, the minimum, 3rd percentile,
        median, 97th percentile and maximum. NaN for dates and categories.

    Examples
    --------
    >>> from knn_lab.data.column import Column
    >>> schema = Schema((Column("mass", "number"),), "y", "regression")
    >>> kilograms = np.arange(60.0, 80.0)[:, None]
    >>> statistics = FeatureStatistics.fit(schema, kilograms)
    >>> [item.column for item in statistics.find_rescaled_columns(kilograms * 1000, "new.csv")]
    ['mass']
    """

    schema: Schema
    bounds: np.ndarray

    @classmethod
    def fit(cls, schema: Schema, scalars: np.ndarray) -> FeatureStatistics:
        """Compute the statistics of `scalars`, of shape (n_rows, n_scalar_columns)."""
        bounds = np.full((len(schema.scalar_columns), 7), np.nan)
        for index, (column, values) in enumerate(
            zip(schema.scalar_columns, scalars.T, strict=True)
        ):
            magnitudes = _get_magnitudes(values)
            if column.type not in ("date", "category") and len(magnitudes):
                sample = np.sort(magnitudes[:: len(magnitudes) // MAX_SAMPLE_ROWS + 1])
                ranks = np.array([0.03, 0.5, 0.97]) * (len(sample) - 1)
                percentiles = np.interp(ranks, np.arange(len(sample)), sample)
                extremes = np.fmin.reduce(values), np.fmax.reduce(values)
                bounds[index] = *extremes, magnitudes.min(), *percentiles, magnitudes.max()
        return cls(schema, bounds)

    def find_out_of_range(self, scalars: np.ndarray) -> np.ndarray:
        """Return the mask of values beyond the training range by more than twice its width."""
        low, high = self._limits
        return (scalars < low) | (scalars > high)

    def find_rescaled_columns(self, scalars: np.ndarray, source: str) -> list[Diagnostic]:
        """Return a Diagnostic for each column of `scalars` that seems to be in another unit."""
        if len(scalars) < MIN_ROWS:
            return []
        scalars = scalars[:: len(scalars) // MAX_SAMPLE_ROWS + 1]
        # A rescaled column is mostly outside the central training magnitudes.
        magnitudes = np.abs(scalars)
        is_nonzero = magnitudes > 0
        is_in_tails = (magnitudes < self.bounds[:, 3]) | (magnitudes > self.bounds[:, 5])
        is_suspect = (is_in_tails & is_nonzero).sum(axis=0) > 0.75 * is_nonzero.sum(axis=0)
        diagnostics = []
        for index in np.flatnonzero(is_suspect):
            name, values, bounds = (
                self.schema.columns[index].name,
                scalars[:, index],
                self.bounds[index],
            )
            if _is_rescaled(values, bounds):
                message = (
                    f"Column {name!r} of {source} seems to be on another scale: its median "
                    f"magnitude is {np.median(_get_magnitudes(values)):.4g}, and in training it "
                    f"was {bounds[4]:.4g} (values from {bounds[0]:.4g} to {bounds[1]:.4g})."
                )
                diagnostics.append(Diagnostic("rescaled_column", name, message))
        return diagnostics

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.bounds[:, 0], self.bounds[:, 1]
        margin = np.where(high > low, 2 * (high - low), np.inf)
        return low - margin, high + margin


def _get_magnitudes(values: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(values)
    return magnitudes[magnitudes > 0]


def _is_rescaled(values: np.ndarray, bounds: np.ndarray) -> bool:
    minimum, maximum, smallest, low, training_median, high, largest = bounds
    magnitudes = _get_magnitudes(values)
    # Rows of one shop or month share values, and one or two values say little about a scale.
    is_varied = len(np.unique(magnitudes)) >= MIN_DISTINCT_VALUES
    is_out_of_range = np.any((values < minimum) | (values > maximum))
    if len(magnitudes) < MIN_ROWS or not (is_varied or is_out_of_range):
        return False
    median, margin = np.median(magnitudes), 1.4 if is_varied else 8
    is_mostly_outside = np.mean((magnitudes < smallest) | (magnitudes > largest)) >= 0.8
    if is_mostly_outside and not smallest / margin <= median <= largest * margin:
        return True
    # The tails of a wide distribution can contain the rescaled values.
    factor = 20 if len(magnitudes) >= LARGE_BATCH_ROWS else 100
    high_fraction = np.mean(magnitudes > high) * (magnitudes.max() > largest)
    is_in_one_tail = max(np.mean(magnitudes < low), high_fraction) >= 0.8
    return bool(is_in_one_tail and not training_median / factor < median < training_median * factor)
