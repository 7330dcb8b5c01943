"""Per-point target statistics, and the list of one query's neighbors.

A *point* is a distinct training row. A *term* sums the rows of one point and class, so the cost of
a query does not grow with the number of duplicates. A regression has the single class 0.
"""

from typing import NamedTuple

import numpy as np

from knn_lab.neighbors.graph import REMAINDER, NeighborGraph
from knn_lab.utils.jit import jit_inline

# Indices are unsigned, for which numba emits no check for negative values. An unsigned integer
# plus a Python int would be a float, hence ONE.
ONE = np.uint64(1)
TERM_DTYPE = np.dtype(
    [
        ("label", np.uint32),
        ("row_count", np.uint32),
        ("next", np.uint64),  # index of the point's next term; 0 after its last
        ("weight", np.float64),  # sum of the sample weights
        ("weighted_sum", np.float64),  # sum of sample weight * target; 0 in a classification
    ]
)
# The training row that a leave-one-out query excludes.
HELD_OUT_DTYPE = np.dtype(
    [("point", np.int64), ("label", np.int64), ("weight", np.float64), ("weighted_sum", np.float64)]
)
NOT_HELD_OUT = -2  # as `point` and `label`: the query excludes no row
NO_HELD_OUT = np.array([(NOT_HELD_OUT, NOT_HELD_OUT, 0, 0)], HELD_OUT_DTYPE)
# A term in a query's list. One more element ends the list; only its `rank` and `class_count` count.
NEIGHBOR_DTYPE = np.dtype(
    [
        ("distance", np.float64),
        ("weight", np.float64),
        ("weighted_sum", np.float64),  # in a classification, of the distance
        ("kernel_weight", np.float64),
        ("scale", np.float64),  # `kernel_weight`, times the factor of a local linear fit
        ("label", np.uint32),
        ("entry", np.uint32),  # index into the NeighborGraph
        ("rank", np.uint32),  # number of rows in the preceding elements
        ("class_count", np.uint32),  # number of distinct classes in the preceding elements
    ]
)
CANCELLATION_THRESHOLD = 1e-13  # a smaller fraction of a total weight is rounding error


class TargetStatistics(NamedTuple):
    """The targets and sample weights of the indexed rows, summed by point and class."""

    terms: np.ndarray  # TERM_DTYPE (n_terms,); term i < n_points is the first one of point i
    totals: np.ndarray  # TERM_DTYPE (max(n_classes, 1),): the sums over all rows
    n_classes: int  # 0 in a regression
    max_terms_per_point: int


class NeighborList(NamedTuple):
    """The buffers that `gather_neighbors` fills for one query at a time."""

    neighbors: np.ndarray  # NEIGHBOR_DTYPE, ordered by distance
    labels: np.ndarray  # uint32: the distinct labels of `neighbors`, in order of appearance
    last_seen: np.ndarray  # uint32, by label: 1 + the last query that listed it; initially 0
    remainder: np.ndarray  # TERM_DTYPE, by label: the rows that the graph does not list


def compute_target_statistics(
    point_of_row: np.ndarray, n_points: int, y: np.ndarray, weights: np.ndarray, n_classes: int
) -> TargetStatistics:
    """Sum `y` and `weights`, both of shape (n_rows,), by point and class."""
    term_of_row, next_terms, max_terms = point_of_row, np.zeros(n_points, np.uint64), 1
    if n_classes and n_points < len(y):
        # The first term of a point has its smallest label. Few rows need a further term.
        first_labels = np.full(n_points, n_classes)
        np.minimum.at(first_labels, point_of_row, y)
        if len(rows := np.flatnonzero(y != first_labels[point_of_row])):
            keys, inverse = np.unique(point_of_row[rows] * n_classes + y[rows], return_inverse=True)
            points, further_terms = keys // n_classes, n_points + np.arange(len(keys))
            term_of_row, next_terms = point_of_row.copy(), np.zeros(n_points + len(keys), np.uint64)
            term_of_row[rows] = further_terms[inverse]
            is_second = np.diff(points, prepend=-1) > 0
            next_terms[np.where(is_second, points, further_terms - 1)] = further_terms
            max_terms += int(np.bincount(points).max())
    terms, totals = np.zeros(len(next_terms), TERM_DTYPE), np.zeros(n_classes or 1, TERM_DTYPE)
    terms["row_count"] = np.bincount(term_of_row) if len(terms) < len(y) else 1
    terms["next"], terms["weight"] = next_terms, np.bincount(term_of_row, weights)
    if n_classes:
        terms["label"][term_of_row], totals["label"] = y, np.arange(n_classes)
        totals["next"][:-1] = totals["label"][1:]
        totals["row_count"] = np.bincount(y, None, n_classes)
        totals["weight"] = np.bincount(y, weights, n_classes)
    else:
        weighted = weights * y
        terms["weighted_sum"] = np.bincount(term_of_row, weighted)
        totals[0] = 0, len(y), 0, weights.sum(), weighted.sum()
    return TargetStatistics(terms, totals, n_classes, max_terms)


def allocate_neighbor_list(capacity: int, n_labels: int) -> NeighborList:
    """Return buffers for lists of up to `capacity` elements, the final one included."""
    labels, last_seen = np.empty((2, n_labels), np.uint32)
    return NeighborList(
        np.empty(capacity, NEIGHBOR_DTYPE), labels, last_seen, np.empty(n_labels, TERM_DTYPE)
    )


@jit_inline
def gather_neighbors(
    graph: NeighborGraph, q: int, statistics: TargetStatistics, held_out: np.void, out: NeighborList
) -> tuple[np.uint64, float]:
    """List the terms of the graph's query `q`, without the row `held_out`.

    Return their count and their smallest distance.
    """
    held_out_point, held_out_label, stamp = held_out["point"], held_out["label"], np.uint32(q + 1)
    count, rank, class_count, nearest = np.uint64(0), np.int64(0), np.uint64(0), np.inf
    for entry in range(np.uint64(graph.offsets[q]), np.uint64(graph.offsets[q + 1])):
        point, distance = graph.points[entry], graph.distances[entry]
        terms, t = statistics.terms, np.uint64(point)
        if point == REMAINDER:
            _sum_remainder(graph, q, statistics, out.remainder)
            terms, t = out.remainder, np.uint64(0)
        while True:
            term = terms[t]
            label, row_count, t = term["label"], np.int64(term["row_count"]), term["next"]
            weight, weighted_sum = term["weight"], term["weighted_sum"]
            if point == held_out_point and label == held_out_label:
                row_count -= 1
                weight -= held_out["weight"]
                weighted_sum -= held_out["weighted_sum"]
            if row_count:
                neighbor = out.neighbors[count]
                weighted_sum = weight * distance if statistics.n_classes else weighted_sum
                neighbor["distance"], neighbor["weight"] = distance, weight
                neighbor["weighted_sum"], neighbor["label"] = weighted_sum, label
                neighbor["entry"], neighbor["rank"] = entry, rank
                neighbor["class_count"] = class_count
                if out.last_seen[label] != stamp:
                    out.labels[class_count], out.last_seen[label] = label, stamp
                    class_count += ONE
                count, rank = count + ONE, rank + row_count
                nearest = distance if distance < nearest else nearest
            if not t:
                break
    out.neighbors[count]["rank"], out.neighbors[count]["class_count"] = rank, class_count
    return count, nearest


@jit_inline
def _sum_remainder(
    graph: NeighborGraph, q: int, statistics: TargetStatistics, remainder: np.ndarray
) -> None:
    """Subtract the points that query `q` lists, the held-out row among them, from the totals."""
    for label in range(len(remainder)):
        remainder[label] = statistics.totals[label]
    for entry in range(graph.offsets[q], graph.offsets[q + 1]):
        t = graph.points[entry]
        while t != REMAINDER:
            term = statistics.terms[t]
            rest, total = remainder[term["label"]], statistics.totals[term["label"]]
            rest["row_count"] -= term["row_count"]
            rest["weight"] -= term["weight"]
            rest["weighted_sum"] -= term["weighted_sum"]
            if rest["weight"] < CANCELLATION_THRESHOLD * total["weight"]:
                rest["weight"] = rest["weighted_sum"] = 0.0
            t = np.int64(term["next"]) if term["next"] else REMAINDER
