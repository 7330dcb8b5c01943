"""The kernel for a weighted mean within one radius.

Every graph entry counts fully, so the kernel needs neither a neighbor list nor entries sorted by
distance. With thousands of neighbors, those would take most of the time.
"""

import numpy as np

from knn_lab.aggregation.accumulation import Outputs, SearchInputs
from knn_lab.aggregation.decision import ClassSums, predict_class
from knn_lab.aggregation.gather import NOT_HELD_OUT
from knn_lab.aggregation.weight_functions import compute_weight
from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.utils.jit import jit_kernel


@jit_kernel
def sum_within_radius(
    graph: NeighborGraph, query_ids: np.ndarray, inputs: SearchInputs, kernel: int, radius: float,
    accumulators: np.ndarray, labels: np.ndarray, out: Outputs,
) -> None:  # fmt: skip
    """Write column 0 of `out`, with the last of `inputs.class_weights` and no held-out row.

    `accumulators` has a zeroed ACCUMULATOR_DTYPE element for each of `labels`, all classes.
    """
    terms, totals, n_classes, _ = inputs.statistics
    for q in range(len(query_ids)):
        query = query_ids[q]
        points = graph.points[graph.offsets[q] : graph.offsets[q + 1]]
        distances = graph.distances[graph.offsets[q] : graph.offsets[q + 1]]
        nearest = np.inf
        for distance in distances:
            nearest = distance if distance < nearest else nearest
        out.nearest_distances[query] = nearest

        if not n_classes:
            total_weight = total = 0.0
            for i in range(len(points)):
                scale = compute_weight(kernel, distances[i], nearest, radius, 0.0)
                term = terms[np.uint64(points[i])]
                total_weight += scale * term["weight"]
                total += scale * term["weighted_sum"]
            out.values[query, 0] = total / total_weight if total_weight else np.nan
            continue

        for label in labels:
            accumulators[label]["untied_weight"] = accumulators[label]["untied_sum"] = 0.0
        for i in range(len(points)):
            distance, t = distances[i], np.uint64(points[i])
            scale = compute_weight(kernel, distance, nearest, radius, 0.0)
            while True:
                term = terms[t]
                accumulator, weight = accumulators[term["label"]], scale * term["weight"]
                accumulator["untied_weight"] += weight
                accumulator["untied_sum"] += weight * distance
                t = term["next"]
                if not t:
                    break
        sums = ClassSums(accumulators, labels, 0.0, NOT_HELD_OUT)
        probabilities = out.probabilities[query, 0]
        out.values[query, 0] = predict_class(sums, inputs.class_weights[-1], totals, probabilities)
