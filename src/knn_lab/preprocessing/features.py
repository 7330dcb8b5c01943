"""Scaled column maps: the building blocks of an affine transform."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_lab.preprocessing.transform import AffineTransform, ColumnMap


@dataclass(frozen=True)
class Features:
    """Column maps, each with the center and scale of its output."""

    maps: list[ColumnMap]
    center: np.ndarray  # (n_maps,)
    scale: np.ndarray  # (n_maps,), never 0

    @classmethod
    def from_parts(cls, parts: list[tuple[ColumnMap, float, float]]) -> Self:
        """Build from (map, center, scale) triples."""
        return cls(
            [part[0] for part in parts],
            np.array([part[1] for part in parts], dtype=np.float64),
            np.array([part[2] for part in parts], dtype=np.float64),
        )

    def __len__(self) -> int:
        return len(self.maps)

    def __add__(self, other: Features) -> Features:
        return Features(
            self.maps + other.maps,
            np.concatenate([self.center, other.center]),
            np.concatenate([self.scale, other.scale]),
        )

    @property
    def columns(self) -> np.ndarray:
        """The input column of each feature."""
        return np.array([column_map.column for column_map in self.maps], np.int64)

    def apply_weights(self, weights: np.ndarray) -> Features:
        """Multiply the scales by `weights`, and drop the features of weight 0."""
        nonzero = np.flatnonzero(weights)
        return Features(
            [self.maps[i] for i in nonzero], self.center[nonzero], (self.scale * weights)[nonzero]
        )

    def center_on(self, values: np.ndarray) -> Features:
        """Return these features with a mean of 0 on `values`."""
        means = self.to_transform().transform_matrix(values)[:, : len(self)].mean(axis=0)
        return Features(self.maps, self.center + means / self.scale, self.scale)

    def to_transform(self) -> AffineTransform:
        """Return the transform whose output is these features."""
        return AffineTransform.from_maps(self.maps, self.center, self.scale)

    def transform_centered(self, values: np.ndarray) -> np.ndarray:
        """Return the features of `values` with zero mean, shape (n_rows, n_maps)."""
        X = self.to_transform().transform_matrix(values)[:, : len(self)]
        X -= X.mean(axis=0)
        return X


@dataclass(frozen=True)
class Projection:
    """A linear map of features."""

    features: Features
    matrix: np.ndarray  # (n_features, n_components)


def concatenate_transforms(direct: Features, projection: Projection) -> AffineTransform:
    """Return the transform whose output is the `direct` features, then the projection."""
    inputs = projection.features
    combined = direct + inputs
    unprojected = np.zeros((len(direct), projection.matrix.shape[1]))
    return AffineTransform.from_maps(
        combined.maps,
        combined.center,
        np.concatenate([direct.scale, np.zeros(len(inputs))]),
        np.vstack([unprojected, projection.matrix * inputs.scale[:, None]]),
    )
