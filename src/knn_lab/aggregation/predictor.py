"""Predictions from the targets of a query's neighbors."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from knn_lab.aggregation.accumulation import SearchInputs
from knn_lab.aggregation.explanation import (
    WeightedEntries,
    drop_negative_classes,
    expand_points,
    normalize_weights,
)
from knn_lab.aggregation.gather import NO_HELD_OUT, compute_target_statistics
from knn_lab.aggregation.local_linear import MAX_SYSTEM_SIZE
from knn_lab.aggregation.params import BALANCING_EXPONENTS, AggregationParams
from knn_lab.aggregation.plan import AggregationPlan, get_single_plan
from knn_lab.aggregation.predictions import Explanation, Predictions
from knn_lab.aggregation.search_aggregator import SearchAggregator
from knn_lab.aggregation.training_set import TrainingSet
from knn_lab.exceptions import UserError
from knn_lab.neighbors.graph import NeighborGraph

_NO_COORDINATES = np.empty((0, 0))


class NeighborPredictor:
    """A training set with one target for each row.

    `queries` is a matrix of shape (n_queries, n_features) in all methods. It may also be None or a
    slice, for leave-one-out predictions of all or some training rows.

    A query without neighbors, or whose neighbors all have the weight 0, gets the weighted mean of
    the targets or the weighted class frequencies.

    Parameters
    ----------
    training_set : TrainingSet
    y : ndarray of shape (n_samples,)
        Regression targets, or class indices below `n_classes`.
    n_classes : int, optional
        None or 0 for a regression.
    outlier : int, optional
        The class index to predict in place of the class frequencies.

    Examples
    --------
    >>> X, y = np.array([[0.0], [1.0], [3.0]]), np.array([10.0, 20.0, 90.0])
    >>> predictor = NeighborPredictor.fit(X, y, metric="manhattan")
    >>> predictor.predict(np.array([[0.25]]), AggregationParams(2, weights="distance")).values
    array([12.5])
    >>> predictor.explain(np.array([[0.25]]), AggregationParams(2, weights="distance")).weights
    array([0.75, 0.25])
    """

    def __init__(
        self,
        training_set: TrainingSet,
        y: np.ndarray,
        n_classes: int | None = None,
        outlier: int | None = None,
    ) -> None:
        self.training_set, self.index = training_set, training_set.index
        self.n_classes, self.outlier = int(n_classes or 0), outlier
        self.y = np.asarray(y, dtype=np.int64 if n_classes else np.float64)
        if self.y.shape != (shape := (training_set.n_samples,)):
            raise ValueError(f"Expected y of shape {shape}, got {self.y.shape}.")
        if n_classes and not 0 <= y.min() <= y.max() < n_classes:
            raise ValueError(f"y must be in [0, {n_classes}), got [{y.min()}, {y.max()}].")
        weights = training_set.sample_weight
        self.sample_weight = np.ones(len(y)) if weights is None else weights
        self._statistics = compute_target_statistics(
            self.index.point_of_row,
            len(self.index.counts),
            training_set.select_indexed(self.y),
            training_set.select_indexed(self.sample_weight),
            self.n_classes,
        )
        self._unit_class_weights = np.ones((1, self.n_classes, 2))

    @classmethod
    def fit(
        cls,
        X: Any,
        y: np.ndarray,
        n_classes: int | None = None,
        sample_weight: np.ndarray | None = None,
        **index_params: Any,
    ) -> Self:
        """Index `X` with `index_params`. A row whose `sample_weight` is 0 is no neighbor."""
        return cls(TrainingSet(X, sample_weight, **index_params), y, n_classes)

    def predict(
        self, queries: Any, params: AggregationParams, return_proba: bool = True
    ) -> Predictions:
        """Predict `queries` with one set of parameters."""
        return predict_outputs([self], queries, [params], return_proba)[0]

    def predict_grid(self, queries: Any, plan: AggregationPlan, return_proba: bool) -> Predictions:
        """Predict `queries` for every candidate of `plan`, from one neighbor search."""
        aggregator = self.make_aggregator(queries, plan, return_proba)
        self._search(queries, plan, aggregator.add_chunk, aggregator.needs_sorted_graph)
        return aggregator.finish(self.outlier)

    def explain(self, queries: Any, params: AggregationParams) -> Explanation:
        """Return the weight of each training row in the predictions of `queries`.

        A regression is `sum(weights * y[rows])`, and the probability of a class is the sum of its
        rows' weights. A query that gets the constant fallback has no entries.
        """
        plan = get_single_plan(params)
        aggregator = self.make_aggregator(queries, plan, return_proba=False)

        def weigh_entries(query_ids: np.ndarray, graph: NeighborGraph) -> WeightedEntries:
            weights = np.zeros(len(graph.points))
            aggregator.add_chunk(query_ids, graph, weights)
            entry_queries = graph.repeat_per_entry(query_ids)
            entries = WeightedEntries(entry_queries, graph.points, graph.distances, weights)
            return entries.select(weights != 0)

        chunks = self._search(queries, plan, weigh_entries, allow_remainder=False)
        entries = expand_points(chunks, self.training_set)
        if _is_leave_one_out(queries):
            query_rows = np.arange(len(self.y))[queries or slice(None)]
            entries = entries.select(entries.neighbors != query_rows[entries.query_ids])
        entries.weights[:] *= self.sample_weight[entries.neighbors]
        if self.n_classes:
            labels = self.y[entries.neighbors]
            is_held_out = labels == aggregator.get_held_out(entries.query_ids)["label"]
            class_weights = aggregator.inputs.class_weights[-1]
            entries.weights[:] *= class_weights[labels, is_held_out.astype(int)]
            if params.is_local_linear:
                entries = drop_negative_classes(entries, labels)
        return normalize_weights(entries, self._count_queries(queries))

    def check_plan(self, plan: AggregationPlan) -> None:
        """Raise `UserError` if `plan` has local linear fits that this training set rules out."""
        if (k := plan.max_local_linear_size) is None:
            return
        if self.training_set.is_precomputed or not isinstance(self.index.points, np.ndarray):
            cause = "metric='precomputed'" if self.training_set.is_precomputed else "sparse X"
            raise UserError(
                f"aggregation='local_linear' needs dense coordinates, but got {cause}. "
                "Use aggregation='mean', or pass dense features."
            )
        if not plan.by_radius and min(k, self.index.n_features) > MAX_SYSTEM_SIZE:
            raise UserError(
                f"aggregation='local_linear' needs n_neighbors or the number of features to be at "
                f"most {MAX_SYSTEM_SIZE}, but they are {k} and {self.index.n_features}."
            )

    def _count_queries(self, queries: Any) -> int:
        if _is_leave_one_out(queries):
            return len(range(len(self.y))[queries or slice(None)])
        return queries.shape[0] if hasattr(queries, "shape") else len(queries)

    def make_aggregator(
        self, queries: Any, plan: AggregationPlan, return_proba: bool
    ) -> SearchAggregator:
        """Return the object that evaluates `plan` on the neighbor graph of `queries`."""
        self.check_plan(plan)
        rows = (queries or slice(None)) if _is_leave_one_out(queries) else None
        held_out = self._held_out_rows[rows] if rows else NO_HELD_OUT
        coordinates = _NO_COORDINATES, _NO_COORDINATES
        if plan.max_local_linear_size is not None:
            X = self.training_set.get_rows(rows) if rows else queries
            coordinates = self._point_coordinates, self._compute_coordinates(X)
        class_weights = self._compute_class_weights(plan.class_weights)
        inputs = SearchInputs(self._statistics, class_weights, held_out, *coordinates)
        return SearchAggregator(
            self.index, inputs, plan, self._count_queries(queries), return_proba
        )

    def _search[Result](
        self,
        queries: Any,
        plan: AggregationPlan,
        reduce: Callable[[np.ndarray, NeighborGraph], Result],
        sort: bool = True,
        allow_remainder: bool = True,
    ) -> list[Result]:
        index_queries, bound = self.training_set.prepare_queries(queries), plan.search_bound
        if plan.by_radius:
            return self.index.map_within_radius(index_queries, bound, reduce, sort=sort)
        # Callables and local linear fits need every neighbor's own distance or coordinates.
        allow_remainder &= not plan.callable_passes and plan.max_local_linear_size is None
        k = int(bound) + _is_leave_one_out(queries)
        return self.index.map_nearest(index_queries, k, reduce, allow_remainder=allow_remainder)

    def _compute_class_weights(self, class_weights: list[Any]) -> np.ndarray:
        if len(class_weights) == 1:
            return self._unit_class_weights
        table = np.ones((len(class_weights), self.n_classes, 2))
        for weights, class_weight in zip(table, class_weights, strict=True):
            if isinstance(class_weight, str) and self.n_classes:
                counts = self._statistics.totals["row_count"][:, None] - np.array([0.0, 1.0])
                weights[:] = np.maximum(counts, 1) ** -BALANCING_EXPONENTS[class_weight]
            elif class_weight and self.n_classes:
                weights[list(class_weight)] = np.array(list(class_weight.values()))[:, None]
        return table

    def _compute_coordinates(self, rows: Any) -> np.ndarray:
        rows = rows.toarray() if hasattr(rows, "toarray") else rows
        # Read-only or strided arrays would compile the kernel a second time.
        return np.require(self.index.to_coordinates(rows), np.float64, ("C", "W"))

    @cached_property
    def _point_coordinates(self) -> np.ndarray:
        return self._compute_coordinates(self.index.points)

    @cached_property
    def _held_out_rows(self) -> np.ndarray:
        held_out = NO_HELD_OUT.repeat(len(self.y))
        rows = self.training_set.select_indexed(np.arange(len(self.y)))
        held_out["point"][rows], held_out["weight"] = self.index.point_of_row, self.sample_weight
        held_out["label"][rows] = self.y[rows] if self.n_classes else 0
        held_out["weighted_sum"] = 0 if self.n_classes else self.sample_weight * self.y
        return held_out


def predict_outputs(
    predictors: Sequence[NeighborPredictor],
    queries: Any,
    params: Sequence[AggregationParams],
    return_proba: bool,
) -> list[Predictions]:
    """Predict several outputs of one training set, from one neighbor search.

    `params` has one element per predictor. The elements may differ only in `class_weight`.
    """
    plans = list(map(get_single_plan, params))
    aggregators = [
        predictor.make_aggregator(queries, plan, return_proba)
        for predictor, plan in zip(predictors, plans, strict=True)
    ]

    def add_chunk(query_ids: np.ndarray, graph: NeighborGraph) -> None:
        for aggregator in aggregators:
            aggregator.add_chunk(query_ids, graph)

    predictors[0]._search(queries, plans[0], add_chunk, aggregators[0].needs_sorted_graph)
    results = []
    for predictor, aggregator in zip(predictors, aggregators, strict=True):
        values, probabilities, has_no_neighbors, nearest = aggregator.finish(predictor.outlier)
        values = values[:, 0].astype(predictor.y.dtype, copy=False)
        probabilities = None if probabilities is None else probabilities[:, 0]
        results.append(Predictions(values, probabilities, has_no_neighbors[:, 0], nearest))
    return results


def _is_leave_one_out(queries: Any) -> bool:
    return queries is None or isinstance(queries, slice)
