"""The feature transform that the search learns: an encoder, an affine map and optional networks."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.metric_learning.network import NetworkWeights
from knn_lab.preprocessing.base import Arrays, add_prefix, select_prefix
from knn_lab.preprocessing.encoder import BlockEncoder
from knn_lab.preprocessing.transform import AffineTransform

CHUNK_VALUES = 2**19
MAX_PERMUTED_ROWS = 500


@dataclass(frozen=True, eq=False)
class TransformPipeline:
    """A `FeatureTransform` for any column types. Points are float32 if there is a vector column.

    Parameters
    ----------
    encoder : BlockEncoder
    affine : AffineTransform
        Scales, weights and projects the encoder's output.
    networks : NetworkWeights, optional
        The neural embedding of the affine map's output.
    """

    type_tag: ClassVar[str] = "pipeline"

    encoder: BlockEncoder
    affine: AffineTransform
    networks: NetworkWeights | None = None

    @property
    def direct_columns(self) -> np.ndarray:
        """The schema column of each dimension of the affine map that is not projected."""
        return self.encoder.source_columns[self.affine.direct_columns]

    def transform(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return points of shape (n_rows, n_dimensions)."""
        dimension = self.networks.dimension if self.networks else self.affine.dimension
        points = np.empty((len(blocks), dimension), np.float32 if blocks.vectors else np.float64)
        width = max(len(self.encoder.source_columns), self.affine.dimension, 256)
        size = max(1, CHUNK_VALUES // width)
        for index, chunk in enumerate(self.encoder.encode_chunks(blocks, size)):
            limit = np.finfo(points.dtype).max
            values = self._transform_encoded(chunk)
            np.clip(values, -limit, limit, out=points[index * size : (index + 1) * size])
        return points

    def compute_column_importances(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return each schema column's fraction of the variance of these rows' points."""
        sources = self.encoder.source_columns
        if self.networks is None:
            values = self.encoder.encode(blocks)
            return self.affine.compute_importances(values, sources, self.encoder.column_count)
        # For a nonlinear map, measure how far points move when a column is permuted.
        rows = np.random.default_rng(0).permutation(len(blocks))[:MAX_PERMUTED_ROWS]
        values = self.encoder.encode(blocks[rows])
        points, permuted = self._transform_encoded(values), np.roll(values, 1, axis=0)
        variances = np.zeros(self.encoder.column_count)
        for column in np.unique(sources[self.affine.columns]):
            moved = self._transform_encoded(np.where(sources == column, permuted, values))
            variances[column] = np.sum((moved - points) ** 2)
        return variances / (variances.sum() or 1.0)

    def to_arrays(self) -> Arrays:
        """Return the arrays that `from_arrays` takes."""
        return (
            add_prefix("encoder", self.encoder.to_arrays())
            | add_prefix("affine", self.affine.to_arrays())
            | add_prefix("networks", self.networks._asdict() if self.networks else {})
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Load and validate a pipeline."""
        affine = AffineTransform.from_arrays(select_prefix("affine", arrays))
        networks = select_prefix("networks", arrays)
        return cls(
            BlockEncoder.from_arrays(select_prefix("encoder", arrays)),
            affine,
            NetworkWeights.from_arrays(networks, affine.dimension) if networks else None,
        )

    def _transform_encoded(self, values: np.ndarray) -> np.ndarray:
        points = self.affine.transform_matrix(values)
        return self.networks.embed_features(points) if self.networks else points
