"""The training rows of one fold, with their encoder, scaled features and targets."""

from dataclasses import dataclass, replace

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.schema import Schema
from knn_lab.preprocessing.encoder import BlockEncoder
from knn_lab.preprocessing.features import Features
from knn_lab.preprocessing.scaling import (
    fit_block_scaling,
    fit_numeric_scaling,
    fit_one_hot_encoding,
    fit_target_encoding,
)
from knn_lab.preprocessing.supervision import Supervision
from knn_lab.preprocessing.target import fit_target_transformer
from knn_lab.utils.cache import ThreadSafeCache, cached_method

MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_VALUES = 8_000_000


@dataclass(frozen=True)
class FeatureParams:
    """How encoded columns become features. `target` names the target's transform."""

    scaling: str = "standard"
    categories: str = "onehot"
    target: str = "none"
    impute: bool = True
    max_levels: int = 24  # of a one-hot encoding


class TrainingFold:
    """Fits and caches the preprocessing of `rows`. The parameters are `TransformLearner`'s.

    Scalar columns are imputed, scaled and encoded from all these rows. Everything more expensive is
    learned from a random sample of them.
    """

    def __init__(
        self,
        blocks: ColumnBlocks,
        rows: np.ndarray,
        schema: Schema,
        y: np.ndarray,
        weights: np.ndarray | None,
        seed: int,
    ) -> None:
        self.cache = ThreadSafeCache()
        self._blocks, self._rows, self._schema = blocks, rows, schema
        self._y, self._weights, self._seed = y, weights, seed
        width = len(schema.columns) + sum(vectors.shape[1] for vectors in blocks.vectors)
        size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // width)
        self._sample = rows[np.sort(np.random.default_rng(seed).permutation(len(rows))[:size])]

    @cached_method
    def get_encoder(self) -> BlockEncoder:
        """Return the encoder of dates, texts and vectors."""
        scalars, sample = self._blocks.scalars[self._rows], self._blocks[self._sample]
        return BlockEncoder.fit(self._schema, scalars, sample, self._seed)

    def read_sample(self) -> np.ndarray:
        """Return the encoded sample, of shape (n_sample_rows, n_encoded_columns)."""
        return self.get_encoder().encode(self._blocks[self._sample])

    @cached_method
    def get_supervision(self, target: str) -> Supervision:
        """Return the sample's targets under the transform named `target`."""
        return self._make_supervision(target, self._sample)

    def get_features(
        self, params: FeatureParams, columns: tuple[int, ...] | None = None
    ) -> Features:
        """Return the scaled features of the given encoded columns, or of all."""
        if params.categories == "onehot":
            params = replace(params, target="none")
        return self._fit_features(params, columns)

    def get_unscaled_features(self, params: FeatureParams) -> Features:
        """Return the features of `get_encoder().copy_without_rescaling()`, in their units."""
        encoder = self.get_encoder().copy_without_rescaling()
        columns = np.arange(len(encoder.source_columns))
        return self._scale_columns(encoder, columns, replace(params, scaling="none"))

    @cached_method
    def _fit_features(self, params: FeatureParams, columns: tuple[int, ...] | None) -> Features:
        encoder = self.get_encoder()
        selected = np.arange(len(encoder.source_columns)) if columns is None else np.array(columns)
        features = self._scale_columns(encoder, selected, params)
        if params.scaling == "none":
            return features
        # A date's trend and calendar features together weigh as much as one column.
        counts = np.bincount(encoder.source_columns)[encoder.source_columns]
        counts[encoder.scalar_count :] = 1
        return features.apply_weights(1 / np.sqrt(counts[features.columns]))

    def _scale_columns(
        self, encoder: BlockEncoder, columns: np.ndarray, params: FeatureParams
    ) -> Features:
        values = encoder.encode_scalars(self._blocks.scalars[self._rows])
        is_scalar, is_categorical = columns < encoder.scalar_count, encoder.is_categorical[columns]
        numeric, categorical = columns[is_scalar & ~is_categorical], columns[is_categorical]
        features = fit_numeric_scaling(values, numeric, params.scaling, impute=params.impute)
        if params.categories == "onehot":
            features += fit_one_hot_encoding(values, categorical, params.max_levels)
        else:
            supervision = self._make_supervision(params.target, self._rows)
            features += fit_target_encoding(values, categorical, supervision)
        sources = encoder.source_columns[columns]
        if not is_scalar.all():
            sample = encoder.encode(self._blocks[self._sample])
            for source in np.unique(sources[~is_scalar]):
                block = columns[sources == source]
                standardize = params.scaling != "none"
                features += fit_block_scaling(sample[:, block], block, standardize=standardize)
        return features

    def _make_supervision(self, target: str, rows: np.ndarray) -> Supervision:
        y = fit_target_transformer(target, self._y[self._rows]).transform(self._y[rows])
        weights = np.ones(len(rows)) if self._weights is None else self._weights[rows]
        return Supervision(y, self._schema.task != "regression", weights / weights.mean())
