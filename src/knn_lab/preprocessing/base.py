"""The interface of a fitted feature transform."""

from typing import ClassVar, Protocol, Self

import numpy as np

from knn_lab.data.blocks import ColumnBlocks

type Arrays = dict[str, np.ndarray]


class FeatureTransform(Protocol):
    """Maps rows to the points between which distances are measured.

    A new type implements this protocol, and is listed in `knn_lab.metric_learning.loading`.
    """

    type_tag: ClassVar[str]  # names the type in a saved model

    def transform(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return points of shape (n_rows, n_dimensions). A row has the same bits in any batch."""

    def compute_column_importances(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return each schema column's fraction of the variance of these rows' points."""

    def to_arrays(self) -> Arrays:
        """Return the complete state as numeric arrays."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Invert `to_arrays`. Raise KeyError or ValueError for missing or inconsistent arrays."""


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays of a nested part under the names `prefix.name`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Invert `add_prefix`."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
