"""Fits feature transforms to one set of training rows, and caches their expensive parts."""

import math
from dataclasses import replace

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.schema import Schema
from knn_lab.metric_learning import projections, relevance
from knn_lab.metric_learning.additive import AdditiveModel, fit_additive_model
from knn_lab.metric_learning.nca import fit_nca
from knn_lab.metric_learning.neural import NETWORK_PRESETS, fit_neural_embedding
from knn_lab.metric_learning.params import TransformParams
from knn_lab.metric_learning.pipeline import TransformPipeline
from knn_lab.preprocessing.features import Features, Projection, concatenate_transforms
from knn_lab.preprocessing.fold import FeatureParams, TrainingFold
from knn_lab.preprocessing.scaling import compute_total_std
from knn_lab.utils.cache import ThreadSafeCache, cached_method

MIN_SCREENED_COLUMNS, MAX_PROJECTED_FEATURES = 128, 512
INITIAL_SHARPNESS = 0.35
NEURAL_MAX_LEVELS = 100
NEURAL_BLOCK_SCALE = 3.0  # a text or vector starts with the weight of 9 standardized columns


class TransformLearner:
    """Fits any feature transform to the given rows, and reads no others.

    Parts that several transforms share are fitted once. `fit` is thread-safe, and its result does
    not depend on earlier calls.

    Parameters
    ----------
    blocks : ColumnBlocks
        The features of the entire dataset.
    rows : ndarray of shape (n_training_rows,)
        The indices of the training rows. They are read on demand, not copied.
    schema : Schema
    y : ndarray of shape (n_rows,)
        The class indices or regression targets of the entire dataset.
    weights : ndarray of shape (n_rows,), optional
        Positive row weights for the supervised parts.
    seed : int, default=0

    Examples
    --------
    >>> from knn_lab.data.column import Column
    >>> schema = Schema((Column("x", "number"),), "y", "regression")
    >>> blocks = ColumnBlocks(np.array([[0.0], [2.0], [5.0]]))
    >>> learner = TransformLearner(blocks, np.array([0, 1]), schema, y=np.arange(3.0))
    >>> learner.fit(TransformParams()).transform(blocks).ravel()
    array([-1.,  1.,  4.])
    """

    def __init__(
        self,
        blocks: ColumnBlocks,
        rows: np.ndarray,
        schema: Schema,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        self.cache = ThreadSafeCache()
        self._fold = TrainingFold(blocks, rows, schema, y, weights, seed)
        self._row_count, self._seed = len(rows), seed

    def fit(self, params: TransformParams) -> TransformPipeline:
        """Return the transform that `params` describes."""
        # Both transforms of the target share the parts that are learned from it.
        target = "none" if params.target_transform == "none" else "log"
        # Scalings that differ only by an affine map share what is learned on top of them.
        scaling = "quantile" if params.scaling == "quantile" else "standard"
        base = FeatureParams(scaling, params.categories, target)
        encoder, projection = self._fold.get_encoder(), None
        if params.projection == "neural":
            return self._fit_neural(params.network, target)
        if params.projection == "additive":
            projection = self._fit_projection("additive", FeatureParams(target=target))
        elif params.projection != "none":
            projection = self._fit_projection(params.projection, base)
        elif params.scaling == "none" and params.relevance == "none":
            features = self._fold.get_unscaled_features(replace(base, impute=params.impute))
            return TransformPipeline(encoder.copy_without_rescaling(), features.to_transform())
        if projection is None:
            return TransformPipeline(
                encoder, self._get_weighted_features(params, base).to_transform()
            )

        component_count = math.ceil(params.components * projection.matrix.shape[1])
        matrix = projection.matrix[:, :component_count] * math.sqrt(params.blend)
        direct = Features.from_parts([])
        if params.blend < 1:
            direct = self._normalize_variance(
                self._get_weighted_features(params, base), 1 - params.blend
            )
        affine = concatenate_transforms(direct, Projection(projection.features, matrix))
        return TransformPipeline(encoder, affine)

    def _get_weighted_features(self, params: TransformParams, base: FeatureParams) -> Features:
        if params.scaling == "effect":
            return self._fit_additive_model(base.target).shape_functions
        scaled = replace(base, scaling=params.scaling, impute=params.impute)
        if params.relevance == "none":
            return self._fold.get_features(scaled)
        features = self._get_screened_features(scaled)
        if not features:
            return features
        if params.relevance in ("mutual_info", "trees"):
            base = replace(base, scaling="standard")
        importances = self._compute_relevance(params.relevance, base)
        return features.apply_weights(
            relevance.compute_feature_weights(importances, params.sharpness, params.selection)
        )

    def _normalize_variance(self, features: Features, variance: float) -> Features:
        total_std = compute_total_std(self._transform_sample(features))
        return features.apply_weights(np.full(len(features), math.sqrt(variance) / total_std))

    def _transform_sample(self, features: Features) -> np.ndarray:
        return features.transform_centered(self._fold.read_sample())

    @cached_method
    def _rank_columns(self, target: str) -> np.ndarray:
        """Return the encoded columns by descending mutual information with the target."""
        information = relevance.compute_mutual_information(
            self._fold.read_sample(), self._fold.get_supervision(target)
        )
        return np.argsort(-information, kind="stable")

    @cached_method
    def _get_screened_features(self, params: FeatureParams) -> Features:
        """Return the features of the most informative columns, which bounds each fit's cost."""
        if len(self._fold.get_encoder().source_columns) <= MAX_PROJECTED_FEATURES:
            return self._fold.get_features(params)
        count = np.clip(self._row_count, MIN_SCREENED_COLUMNS, MAX_PROJECTED_FEATURES)
        columns = self._rank_columns(params.target)[:count]
        return self._fold.get_features(params, tuple(np.sort(columns).tolist()))

    @cached_method
    def _fit_additive_model(self, target: str) -> AdditiveModel:
        return fit_additive_model(
            self._fold.read_sample(),
            self._fold.get_encoder().is_categorical,
            self._rank_columns(target),
            self._fold.get_supervision(target),
        )

    @cached_method
    def _compute_relevance(self, measure: str, params: FeatureParams) -> np.ndarray:
        """Return each screened feature's importance. All features of a block get the block's."""
        features = self._get_screened_features(params)
        X, supervision = self._transform_sample(features), self._fold.get_supervision(params.target)
        if measure == "mutual_info":
            importances = relevance.compute_mutual_information(X, supervision)
        elif measure == "trees":
            importances = relevance.compute_tree_importances(X, supervision, self._seed)
        elif measure == "linear":
            importances = relevance.compute_linear_importances(X, supervision)
        else:
            importances = (
                fit_nca(X, supervision, self._get_initial_weights(params), self._seed) ** 2
            )
        encoder = self._fold.get_encoder()
        sources = encoder.source_columns[features.columns]
        for column in range(len(encoder.categorical), encoder.column_count):
            in_block = sources == column
            # Coefficients count by their feature's variance; the other measures are additive.
            factors = X[:, in_block].var(axis=0) if measure in ("linear", "nca") else 1
            importances[in_block] = np.sum(importances[in_block] * factors)
        return importances

    def _get_initial_weights(self, params: FeatureParams) -> np.ndarray:
        importances = self._compute_relevance("trees", replace(params, scaling="standard"))
        return relevance.compute_feature_weights(importances, INITIAL_SHARPNESS, 1.0)

    def _select_features(self, params: FeatureParams, *, is_weighted: bool = False) -> Features:
        """Return at most MAX_PROJECTED_FEATURES screened features; one-hot codes can exceed it."""
        features = self._get_screened_features(params)
        weights = np.ones(len(features))
        if len(features) > MAX_PROJECTED_FEATURES:
            importances = self._compute_relevance(
                "mutual_info", replace(params, scaling="standard")
            )
            weights[np.argsort(-importances, kind="stable")[MAX_PROJECTED_FEATURES:]] = 0
        if is_weighted and features:
            weights *= self._get_initial_weights(params)
        return features.apply_weights(weights)

    @cached_method
    def _fit_projection(self, name: str, params: FeatureParams) -> Projection | None:
        """Return components by descending variance, with a total of 1; None if there are none."""
        supervision = self._fold.get_supervision(params.target)
        if name == "additive":
            features = self._fit_additive_model(params.target).prediction.features
        elif name == "pca":
            features = self._fold.get_features(params)
        elif name == "nca":
            # With each column's shape function as a further input, a linear map is nonlinear in it.
            weighted = self._select_features(params, is_weighted=True)
            shapes = self._fit_additive_model(params.target).shape_functions
            features = self._normalize_variance(weighted, 1) + self._normalize_variance(shapes, 1)
        else:
            features = self._select_features(params)
        X = self._transform_sample(features)
        if not X.any() or (name != "pca" and not supervision.responses.any()):
            return None
        if name == "additive":
            matrix = self._fit_additive_model(params.target).prediction.matrix
        else:
            matrix = projections.fit_linear_projection(name, X, supervision, self._seed)
        variances, axes = projections.compute_principal_axes(X @ matrix)
        if not len(variances):
            return None
        leading = slice(projections.MAX_COMPONENTS)
        return Projection(features, matrix @ axes[:, leading] / np.sqrt(variances[leading].sum()))

    @cached_method
    def _fit_neural(self, network: str, target: str) -> TransformPipeline:
        encoder, supervision = self._fold.get_encoder(), self._fold.get_supervision(target)
        features = self._select_features(FeatureParams(target=target, max_levels=NEURAL_MAX_LEVELS))
        if not features or not supervision.responses.any():
            return TransformPipeline(encoder, features.to_transform())
        is_block = np.arange(len(encoder.source_columns)) >= encoder.scalar_count
        features = features.apply_weights(
            np.where(is_block, NEURAL_BLOCK_SCALE, 1)[features.columns]
        )
        ranked = self._rank_columns(target)
        is_numeric = ~(is_block | encoder.is_categorical)[ranked] & np.isin(
            ranked, features.columns
        )
        affine, networks = fit_neural_embedding(
            self._fold.read_sample(),
            features,
            ranked[is_numeric],
            supervision,
            NETWORK_PRESETS[network],
            self._seed,
        )
        return TransformPipeline(encoder, affine, networks)
