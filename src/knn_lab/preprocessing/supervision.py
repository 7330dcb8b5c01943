"""Representations of the target for supervised feature transforms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_CLASSES = 32  # rarer classes are merged, which bounds the number of response columns


@dataclass(frozen=True)
class Supervision:
    """The targets and weights of the rows that a learner reads."""

    y: np.ndarray  # class indices or regression targets
    is_classification: bool
    weights: np.ndarray  # positive, with a mean of 1

    @cached_property
    def groups(self) -> np.ndarray:
        """Consecutive codes of the frequent classes, or of a regression target's quantile bins."""
        if not self.is_classification:
            return np.unique(assign_quantile_bins(self.y), return_inverse=True)[1]
        _, codes, counts = np.unique(self.y, return_inverse=True, return_counts=True)
        rank = np.argsort(np.argsort(-counts, kind="stable"))
        return np.minimum(rank, MAX_CLASSES - 1)[codes]

    @cached_property
    def responses(self) -> np.ndarray:
        """Centered class indicators or the standardized target, shape (n_rows, n_responses)."""
        if self.is_classification:
            indicators = np.eye(self.groups.max() + 1)[self.groups]
            return indicators - np.average(indicators, axis=0, weights=self.weights)
        deviations = self.y - np.average(self.y, weights=self.weights)
        return (deviations / (self.y.std() or 1.0))[:, None]


def assign_quantile_bins(values: np.ndarray) -> np.ndarray:
    """Return each value's bin index along axis 0. NaN gets the last bin."""
    bin_count = int(np.clip(len(values) ** (1 / 3), 2, 16))
    sorted_values = np.sort(values, axis=0)
    bins = np.zeros(values.shape, np.int8)
    # The first edge gives a frequent minimum, such as the 0 of a sparse column, a separate bin.
    for edge in sorted_values[np.arange(bin_count) * len(values) // bin_count]:
        bins += values > edge
    return np.where(np.isnan(values), bin_count + 1, bins).astype(np.int64)
