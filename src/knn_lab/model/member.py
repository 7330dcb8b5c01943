"""One kNN model. Cross-validation, the refit, the baseline and loading all build this class."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.plan import AggregationPlan
from knn_lab.aggregation.predictions import Predictions
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.exceptions import UserError
from knn_lab.preprocessing.base import FeatureTransform
from knn_lab.preprocessing.target import TargetTransformer
lazy from knn_lab.aggregation.centroid import fit_centroids

MAX_BRUTE_FORCE_QUERIES = 32  # for so few, building a tree takes longer than it saves


class _PredictorCache:
    """The predictors built so far, and the number of queries seen. A pickled copy is empty."""

    def __init__(self) -> None:
        self.query_count = 0
        self.predictors: dict[tuple[bool, bool], NeighborPredictor] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _PredictorCache, ()


@dataclass(frozen=True, eq=False, repr=False)
class Member:
    """A feature transform, the transformed training rows, and how their targets are aggregated.

    Parameters
    ----------
    transform : FeatureTransform
    points : ndarray of shape (n_rows, n_dimensions)
        The transformed training rows.
    y : ndarray of shape (n_rows,)
        Class indices, or targets in their original units.
    class_count : int, optional
        None for regression.
    weights : ndarray of shape (n_rows,), optional
        Row weights.
    aggregation : AggregationParams
    target_transformer : TargetTransformer
        Applied to `y` before aggregation, and inverted after it.
    distance : dict
        `metric`, `p` and `metric_params`, as `NeighborIndex` takes them.
    index_params : dict
        Further arguments of `NeighborIndex`. They cannot change a prediction.
    n_jobs : int, optional
    centroids : ndarray of shape (n_classes, n_dimensions), optional
        If given, the nearest centroid decides. An absent class has NaN.
    import_paths : dict
        The import path of a user's function, under "weights" or "metric".
    far_distance : float
        A query with no training row within this distance is flagged.

    Examples
    --------
    >>> from knn_lab.preprocessing.scaling import make_passthrough
    >>> features = ColumnBlocks(np.array([[0.0], [1.0], [9.0]]))
    >>> transform, y = make_passthrough(np.arange(1)), np.array([10.0, 20.0, 90.0])
    >>> member = Member.fit(transform, features, y, aggregation=AggregationParams(2))
    >>> member.predict(ColumnBlocks(np.array([[0.4]]))).values
    array([15.])
    """

    transform: FeatureTransform
    points: np.ndarray
    y: np.ndarray
    class_count: int | None = None
    weights: np.ndarray | None = None
    aggregation: AggregationParams = field(default_factory=lambda: AggregationParams(5))
    target_transformer: TargetTransformer = field(default_factory=TargetTransformer)
    distance: dict[str, Any] = field(default_factory=dict)
    index_params: dict[str, Any] = field(default_factory=dict)
    n_jobs: int | None = None
    centroids: np.ndarray | None = None
    import_paths: dict[str, str] = field(default_factory=dict)
    far_distance: float = np.inf
    _cache: _PredictorCache = field(default_factory=_PredictorCache, init=False)

    @classmethod
    def fit(
        cls, transform: FeatureTransform, features: ColumnBlocks, y: np.ndarray, **fields: Any
    ) -> Self:
        """Transform the training rows `features`. `fields` are the other parameters."""
        return cls(transform, transform.transform(features), y, **fields)

    def with_aggregation(self, aggregation: AggregationParams) -> Self:
        """Return a member with another aggregation, which shares this one's index."""
        member = replace(self, aggregation=aggregation)
        object.__setattr__(member, "_cache", self._cache)
        return member

    def with_centroids(self, shrink_threshold: float) -> Self:
        """Return the nearest-centroid classifier of the same points."""
        if self.weights is not None:
            raise UserError(
                "model=centroid takes no row weights. Unset dataset.weight, or use knn."
            )
        is_manhattan = self.distance.get("metric") == "manhattan" or self.distance.get("p") == 1
        metric = "manhattan" if is_manhattan else "euclidean"
        centroids = fit_centroids(self.points, self.y, shrink_threshold, metric, self.class_count)
        return replace(self, centroids=centroids, aggregation=AggregationParams(1))

    def predict(self, features: ColumnBlocks) -> Predictions:
        """Predict the rows `features`, with targets in their original units."""
        predictor = self.get_predictor(len(features))
        return self._invert(predictor.predict(self.transform.transform(features), self.aggregation))

    def predict_grid(self, queries: np.ndarray | slice, plan: AggregationPlan) -> Predictions:
        """Predict for each aggregation in `plan`, with one search.

        `queries` are transformed rows, or a slice of the training rows for leave-one-out.
        """
        return self._invert(self.get_predictor().predict_grid(queries, plan, True))

    def kneighbors(self, features: ColumnBlocks, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Return distances and training row indices, each of shape (n_queries, n_neighbors)."""
        rows = self.get_predictor(len(features), use_centroids=False).training_set
        return rows.kneighbors(self.transform.transform(features), n_neighbors)

    def get_predictor(
        self, query_count: int | None = None, *, use_centroids: bool = True
    ) -> NeighborPredictor:
        """Return the predictor for `query_count` more queries, or for many if None.

        It is built on first use: by brute force while the queries so far are few.
        """
        cache = self._cache
        cache.query_count += MAX_BRUTE_FORCE_QUERIES + 1 if query_count is None else query_count
        is_brute_force = cache.query_count <= MAX_BRUTE_FORCE_QUERIES
        centroids = self.centroids if use_centroids else None
        key = (centroids is not None, is_brute_force)
        if (predictor := cache.predictors.get(key)) is None:
            points, y, weights = (
                self.points,
                self.target_transformer.transform(self.y),
                self.weights,
            )
            if centroids is not None:
                y = np.flatnonzero(~np.isnan(centroids).all(axis=1))
                points, weights = centroids[y], None
            options = self.distance | self.index_params | {"n_jobs": self.n_jobs, "copy": False}
            if is_brute_force:
                options["algorithm"] = "brute"
            cache.predictors.pop((centroids is not None, True), None)
            predictor = NeighborPredictor.fit(points, y, self.class_count, weights, **options)
            cache.predictors[key] = predictor
        return predictor

    def _invert(self, predictions: Predictions) -> Predictions:
        values = self.target_transformer.inverse_transform(predictions.values)
        return predictions._replace(values=values)
