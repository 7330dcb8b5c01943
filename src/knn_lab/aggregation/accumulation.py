"""The kernel that evaluates every step of a plan for every query of a neighbor graph."""

from typing import NamedTuple

import numpy as np

from knn_lab.aggregation.decision import ACCUMULATOR_DTYPE, ClassSums, find_leaders, predict_class
from knn_lab.aggregation.gather import (
    ONE,
    NeighborList,
    TargetStatistics,
    allocate_neighbor_list,
    gather_neighbors,
)
from knn_lab.aggregation.local_linear import (
    IN_GRAM,
    LOADED,
    LocalLinearWorkspace,
    allocate_local_linear_workspace,
    apply_factors,
    compute_factors,
    load_offsets,
)
from knn_lab.aggregation.neighborhoods import NEIGHBORHOOD_DTYPE, find_neighborhoods
from knn_lab.aggregation.plan import PlanArrays
from knn_lab.aggregation.weight_functions import (
    BY_RANK,
    DISTANCE_SQUARED,
    set_weights_by_distance,
    set_weights_by_rank,
)
from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.utils.jit import jit_inline, jit_kernel

_NO_WORKSPACE = allocate_local_linear_workspace(0, 0)


class SearchInputs(NamedTuple):
    """What all chunks of one search have in common. The query id indexes the query arrays."""

    statistics: TargetStatistics
    class_weights: np.ndarray  # (n_class_weights, n_classes, 2): without and with a held-out row
    held_out: np.ndarray  # HELD_OUT_DTYPE (n_queries,), or (1,) for all queries
    point_coordinates: np.ndarray  # (n_points, n_dimensions); empty without local linear steps
    query_coordinates: np.ndarray  # (n_queries, n_dimensions); likewise


class RankWeights(NamedTuple):
    """The weights of the steps whose kernel is BY_RANK."""

    values: np.ndarray  # float64
    offsets: np.ndarray  # int64: the start for each query of the chunk; empty if the step has it


class Workspace(NamedTuple):
    """The buffers of one thread."""

    neighbor_list: NeighborList
    neighborhoods: np.ndarray  # NEIGHBORHOOD_DTYPE (n_sizes,)
    accumulators: np.ndarray  # ACCUMULATOR_DTYPE (max(n_classes, 1),)
    leaders: np.ndarray  # int32, as long as `neighbors`: the result of `find_leaders`
    local_linear: LocalLinearWorkspace


class Outputs(NamedTuple):
    """The results. The first three are indexed by the query id."""

    values: np.ndarray  # (n_queries, n_candidates); NaN where the neighbors have no weight
    probabilities: np.ndarray  # zeros (n_queries, n_candidates, n_classes or 0)
    nearest_distances: np.ndarray  # (n_queries,)
    entry_weights: np.ndarray  # zeros (n_graph_entries or 0,): weight per unit of sample weight


def allocate_workspace(capacity: int, n_labels: int, n_sizes: int, n_dimensions: int) -> Workspace:
    """Return buffers for lists of `capacity` neighbors. `n_dimensions` is 0 for means only."""
    return Workspace(
        allocate_neighbor_list(capacity, n_labels),
        np.empty(n_sizes, NEIGHBORHOOD_DTYPE),
        np.empty(n_labels, ACCUMULATOR_DTYPE),
        np.empty(capacity, np.int32),
        allocate_local_linear_workspace(capacity, n_dimensions) if n_dimensions else _NO_WORKSPACE,
    )


@jit_kernel
def aggregate_neighbors(
    graph: NeighborGraph,
    query_ids: np.ndarray,
    inputs: SearchInputs,
    plan: PlanArrays,
    rank_weights: RankWeights,
    workspace: Workspace,
    out: Outputs,
) -> None:
    """Write the result of each step of `plan` for the graph's query i at `query_ids[i]`."""
    statistics, neighbors = inputs.statistics, workspace.neighbor_list.neighbors
    neighborhoods, local_linear = workspace.neighborhoods, workspace.local_linear
    for label in range(len(statistics.totals)):
        workspace.neighbor_list.last_seen[label] = 0
    for q in range(len(query_ids)):
        query = np.uint64(query_ids[q])
        held_out = inputs.held_out[query if len(inputs.held_out) > 1 else np.uint64(0)]
        count, nearest = gather_neighbors(graph, q, statistics, held_out, workspace.neighbor_list)
        out.nearest_distances[query] = nearest
        find_neighborhoods(neighbors, count, plan.sizes, plan.by_radius, neighborhoods)
        if len(plan.ridges):
            local_linear.progress[LOADED] = local_linear.progress[IN_GRAM] = 0

        for segment in plan.segments:
            neighborhood, kernel = neighborhoods[segment["size_index"]], segment["kernel"]
            if kernel == BY_RANK:
                offsets = rank_weights.offsets
                offset = offsets[q] if len(offsets) else segment["rank_offset"]
                set_weights_by_rank(neighbors, neighborhood, rank_weights.values[offset:])
            elif kernel >= 0:
                end = count if kernel <= DISTANCE_SQUARED else neighborhood["end"]
                bandwidth, quantile = neighborhood["bandwidth"], segment["quantile"]
                set_weights_by_distance(neighbors[:end], kernel, nearest, bandwidth, quantile)
            if segment["lane"] == 0:
                load_offsets(
                    neighbors[: neighborhood["end"]], graph.points, inputs.point_coordinates,
                    inputs.query_coordinates[query], local_linear,
                )  # fmt: skip
                ridges = plan.ridges[segment["ridge_index"]]
                compute_factors(neighbors, neighborhood, ridges, local_linear)
            if segment["lane"] >= 0:
                apply_factors(neighbors[: neighborhood["end"]], segment["lane"], local_linear)

            steps = plan.steps[segment["first_step"] : segment["stop_step"]]
            if statistics.n_classes:
                _predict_classes(
                    steps, segment["lane"] < 0, held_out["label"], inputs, workspace,
                    out.values[query], out.probabilities[query],
                )  # fmt: skip
            else:
                _predict_targets(steps, neighbors, neighborhoods, out.values[query])

        if len(out.entry_weights):
            neighborhood = neighborhoods[0]
            for i in range(neighborhood["end"]):
                fraction = 1.0 if i < neighborhood["untied_end"] else neighborhood["tie_fraction"]
                out.entry_weights[neighbors[i]["entry"]] = fraction * neighbors[i]["scale"]


@jit_inline
def _predict_targets(
    steps: np.ndarray, neighbors: np.ndarray, neighborhoods: np.ndarray, values: np.ndarray
) -> None:
    """Evaluate the `steps` of one segment of a regression."""
    # neighbors[:summed] are in the untied sums, and neighbors[summed:tied_end] in the tied ones.
    summed = tied_end = np.uint64(0)
    untied_weight = untied_sum = tied_weight = tied_sum = 0.0
    for step in steps:
        neighborhood = neighborhoods[step["size_index"]]
        untied_end, end = np.uint64(neighborhood["untied_end"]), np.uint64(neighborhood["end"])
        while summed < untied_end:
            neighbor, summed = neighbors[summed], summed + ONE
            untied_weight += neighbor["scale"] * neighbor["weight"]
            untied_sum += neighbor["scale"] * neighbor["weighted_sum"]
            tied_end, tied_weight, tied_sum = summed, 0.0, 0.0
        while tied_end < end:
            neighbor, tied_end = neighbors[tied_end], tied_end + ONE
            tied_weight += neighbor["scale"] * neighbor["weight"]
            tied_sum += neighbor["scale"] * neighbor["weighted_sum"]
        weight = untied_weight + neighborhood["tie_fraction"] * tied_weight
        weighted_sum = untied_sum + neighborhood["tie_fraction"] * tied_sum
        values[step["column"]] = weighted_sum / weight if weight else np.nan


@jit_inline
def _predict_classes(
    steps: np.ndarray, is_mean: bool, held_out_label: int, inputs: SearchInputs,
    workspace: Workspace, values: np.ndarray, probabilities: np.ndarray,
) -> None:  # fmt: skip
    """Evaluate the `steps` of one segment of a classification."""
    neighbors, labels = workspace.neighbor_list.neighbors, workspace.neighbor_list.labels
    neighborhoods, accumulators = workspace.neighborhoods, workspace.accumulators
    last = neighborhoods[steps[-1]["size_index"]]
    for label in labels[: last["class_count"]]:
        accumulator = accumulators[label]
        accumulator["untied_weight"] = accumulator["untied_sum"] = 0.0
        accumulator["tied_weight"] = accumulator["tied_sum"] = accumulator["score"] = 0.0
    # With a tie, the sums lie between those of two prefixes of the list. So a class that clearly
    # leads in both is the prediction, and most steps need no sums of their own.
    uses_leaders = is_mean and probabilities.shape[1] == 0
    if uses_leaders:
        find_leaders(neighbors, last["end"], accumulators, workspace.leaders)

    # neighbors[:summed] are in the untied sums, and neighbors[summed:tied_end] in the tied ones.
    summed = tied_end = np.uint64(0)
    for step in steps:
        neighborhood = neighborhoods[step["size_index"]]
        untied_end, end = np.uint64(neighborhood["untied_end"]), np.uint64(neighborhood["end"])
        if uses_leaders and step["class_weight_index"] == 0:
            leader = workspace.leaders[end]
            if leader >= 0 and (untied_end == 0 or workspace.leaders[untied_end] == leader):
                values[step["column"]] = leader
                continue
        while summed < untied_end:
            neighbor = neighbors[summed]
            accumulator = accumulators[neighbor["label"]]
            accumulator["untied_weight"] += neighbor["scale"] * neighbor["weight"]
            accumulator["untied_sum"] += neighbor["scale"] * neighbor["weighted_sum"]
            tied_end = summed = summed + ONE
        present_labels = labels[: neighborhood["class_count"]]
        if tied_end == summed < end:
            for label in present_labels:
                accumulators[label]["tied_weight"] = accumulators[label]["tied_sum"] = 0.0
        while tied_end < end:
            neighbor, tied_end = neighbors[tied_end], tied_end + ONE
            accumulator = accumulators[neighbor["label"]]
            accumulator["tied_weight"] += neighbor["scale"] * neighbor["weight"]
            accumulator["tied_sum"] += neighbor["scale"] * neighbor["weighted_sum"]
        values[step["column"]] = predict_class(
            ClassSums(accumulators, present_labels, neighborhood["tie_fraction"], held_out_label),
            inputs.class_weights[step["class_weight_index"]],
            inputs.statistics.totals,
            probabilities[step["column"]],
        )
