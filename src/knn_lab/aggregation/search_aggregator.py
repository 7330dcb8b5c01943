"""One predictor's side of one neighbor search: the kernel's arguments, and its results."""

import threading
import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from knn_lab.aggregation.accumulation import (
    Outputs,
    RankWeights,
    SearchInputs,
    Workspace,
    aggregate_neighbors,
    allocate_workspace,
)
from knn_lab.aggregation.decision import ACCUMULATOR_DTYPE
from knn_lab.aggregation.gather import NO_HELD_OUT
from knn_lab.aggregation.plan import AggregationPlan, PlanArrays
from knn_lab.aggregation.predictions import Predictions
from knn_lab.aggregation.radius_sum import sum_within_radius
from knn_lab.aggregation.weight_functions import call_weight_function
from knn_lab.exceptions import UserError
from knn_lab.neighbors.graph import NeighborGraph, is_within
from knn_lab.neighbors.index import NeighborIndex

_NO_OFFSETS = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty(0)
MAX_CACHED_SIZE = 256  # of the neighbor list and of the dimension; a workspace has at most 6 MB


@lru_cache(maxsize=16)
def _get_cached_workspace(thread_id: int, *shape: int) -> Workspace:
    """Reuse a thread's buffers, whose allocation takes longer than the kernel does for one row."""
    return allocate_workspace(*shape)


class SearchAggregator:
    """Aggregates the chunks of one search, which may arrive in any order and from any thread."""

    def __init__(
        self,
        index: NeighborIndex,
        inputs: SearchInputs,
        plan: AggregationPlan,
        n_queries: int,
        return_proba: bool,
    ) -> None:
        self._index, self.inputs, self._plan = index, inputs, plan
        self._rank_weights = RankWeights(plan.get_rank_weights(index.n_features), _NO_OFFSETS)
        self.needs_sorted_graph = (
            not plan.is_single_radius_mean or inputs.held_out is not NO_HELD_OUT
        )
        shape = n_queries, len(plan.candidates)
        probabilities = np.zeros((*shape, inputs.statistics.n_classes if return_proba else 0))
        self._outputs = Outputs(np.empty(shape), probabilities, np.empty(n_queries), _NO_WEIGHTS)

    def add_chunk(
        self, query_ids: np.ndarray, graph: NeighborGraph, entry_weights: np.ndarray | None = None
    ) -> None:
        """Evaluate the plan on `graph`. For a plan of one candidate, `entry_weights` can be set."""
        outputs = self._outputs
        if entry_weights is not None:
            outputs = outputs._replace(entry_weights=entry_weights)
        elif not self.needs_sorted_graph:
            labels = np.arange(self.inputs.statistics.n_classes, dtype=np.uint32)
            buffers = np.zeros(len(labels), ACCUMULATOR_DTYPE), labels
            weighting = int(self._plan.arrays.segments[0]["kernel"]), float(self._plan.search_bound)
            sum_within_radius(graph, query_ids, self.inputs, *weighting, *buffers, outputs)
            return
        if len(self._plan.arrays.steps):
            self._run_kernel(query_ids, graph, self._plan.arrays, self._rank_weights, outputs)
        for params, arrays in self._plan.callable_passes:
            weights = self._call_weight_function(params, query_ids, graph)
            allows_negative = not (self.inputs.statistics.n_classes or len(arrays.ridges))
            if not allows_negative and (weights.values < 0).any():
                raise UserError(
                    f"The weights function returned the negative weight {weights.values.min()}, "
                    "which neither a classifier nor aggregation='local_linear' accepts."
                )
            self._run_kernel(query_ids, graph, arrays, weights, outputs)

    def get_held_out(self, query_ids: np.ndarray) -> np.ndarray:
        """Return the held-out row of each query."""
        return self.inputs.held_out.take(query_ids, mode="clip")

    def finish(self, outlier: int | None) -> Predictions:
        """Return the results. A query without weight gets the class `outlier`, or the prior."""
        values, probabilities, nearest_distances, _ = self._outputs
        is_missing = np.isnan(values)
        if np.count_nonzero(is_missing):
            queries, columns = is_missing.nonzero()
            self._fill_missing(queries, columns, outlier)
            # An infinite distance stands for no row at all, so the bounds are finite.
            radii = [params.neighborhood_size for params in self._plan.candidates]
            bounds = np.minimum(np.where(self._plan.by_radius, radii, np.inf), np.finfo(float).max)
            has_neighbors = is_within(nearest_distances[queries], bounds[columns])
            is_missing[queries, columns] = ~has_neighbors
            if outlier is None and has_neighbors.any():
                warnings.warn(
                    "All neighbors of some samples have a weight of 0. These samples get the "
                    "weighted mean of the training targets, or the class with the largest weight.",
                    stacklevel=2,
                )
        optional_probabilities = probabilities if probabilities.shape[2] else None
        return Predictions(values, optional_probabilities, is_missing, nearest_distances)

    def _run_kernel(
        self,
        query_ids: np.ndarray,
        graph: NeighborGraph,
        arrays: PlanArrays,
        rank_weights: RankWeights,
        outputs: Outputs,
    ) -> None:
        statistics, max_entries = self.inputs.statistics, len(graph.points)
        if len(query_ids) > 1:
            max_entries = int((graph.offsets[1:] - graph.offsets[:-1]).max())
        n_labels = len(statistics.totals)
        n_terms = min(max_entries * statistics.max_terms_per_point, len(statistics.terms))
        capacity = n_terms + n_labels + 1
        n_dimensions = self.inputs.point_coordinates.shape[1] if len(arrays.ridges) else 0
        shape = n_labels, len(arrays.sizes), n_dimensions
        if capacity <= MAX_CACHED_SIZE and n_dimensions <= MAX_CACHED_SIZE:
            workspace = _get_cached_workspace(threading.get_ident(), (capacity | 15) + 1, *shape)
        else:
            workspace = allocate_workspace(capacity, *shape)
        aggregate_neighbors(graph, query_ids, self.inputs, arrays, rank_weights, workspace, outputs)

    def _call_weight_function(
        self, params: Any, query_ids: np.ndarray, graph: NeighborGraph
    ) -> RankWeights:
        """Call `params.weights` on the distance of each rank of each query."""
        held_out_points = graph.repeat_per_entry(self.get_held_out(query_ids)["point"])
        counts = self._index.counts[graph.points] - (graph.points == held_out_points)
        if params.radius is None:
            ranks = np.cumulative_sum(counts, include_initial=True)
            ranks = ranks[:-1] - graph.repeat_per_entry(ranks[graph.offsets[:-1]])
            counts = np.clip(params.n_neighbors - ranks, 0, counts)
        else:
            counts = counts * is_within(graph.distances, params.radius)
        offsets = np.cumulative_sum(counts, dtype=np.int64, include_initial=True)[graph.offsets]
        distances = np.repeat(graph.distances, counts)
        return RankWeights(call_weight_function(params.weights, distances, offsets), offsets)

    def _fill_missing(self, queries: np.ndarray, columns: np.ndarray, outlier: int | None) -> None:
        values, probabilities, *_ = self._outputs
        totals, n_classes = self.inputs.statistics.totals, self.inputs.statistics.n_classes
        distinct_queries, inverse = np.unique(queries, return_inverse=True)
        held_out = self.get_held_out(distinct_queries)
        total_weights = np.maximum(
            totals["weight"].sum() - held_out["weight"], np.finfo(float).tiny
        )
        if not n_classes:
            means = (totals["weighted_sum"] - held_out["weighted_sum"]) / total_weights
            values[queries, columns] = means[inverse]
            return
        is_held_out = held_out["label"][:, None] == np.arange(n_classes)
        priors = totals["weight"] - is_held_out * held_out["weight"][:, None]
        priors /= total_weights[:, None]
        if outlier is not None:
            priors[:] = np.arange(n_classes) == outlier
        values[queries, columns] = priors.argmax(axis=1)[inverse]
        if probabilities.shape[2]:
            probabilities[queries, columns] = priors[inverse]
