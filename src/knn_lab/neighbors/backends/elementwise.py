"""Elementwise metrics on dense data, in float64: by brute force, or with a KD-tree."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from knn_lab.neighbors.backends.base import BuildOptions, SearchBackend, SearchProblem, split_rows
from knn_lab.neighbors.graph import CHUNK_ENTRIES, NeighborGraph
from knn_lab.neighbors.kernels.elementwise import (
    ELEMENTWISE_METRICS,
    ElementwiseMetric,
    compute_block_distances,
    compute_distance_matrix,
    compute_pair_distance,
    convert_to_blocks,
    make_elementwise_metric,
)
from knn_lab.neighbors.kernels.minkowski import ScaledRows
from knn_lab.neighbors.kernels.normalization import CoordinateNormalizer
from knn_lab.neighbors.kernels.topk import (
    BLOCK_SIZE,
    append_block,
    bound_kth_score,
    remove_scores_above,
    select_from_matrix,
)
from knn_lab.neighbors.kernels.tree import RIGHT_CHILD, START_BLOCK, STOP_BLOCK, build_tree
from knn_lab.neighbors.metric_fitting import FittedMetric
from knn_lab.utils.jit import jit_inline, jit_kernel

BRAYCURTIS = ELEMENTWISE_METRICS.index("braycurtis")
MIN_POINTS_PER_ORTHANT = 128  # with fewer than this times 2^n_features, the boxes prune too little
MAX_DEPTH = 64
ERROR_FACTOR = 1 + 1e-6  # covers ties, and the rounding of a candidate's distance to float32


class ElementwiseBackend(SearchBackend):
    """Computes the distance matrix for a few queries at a time."""

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        is_supported = problem.spec.family == "elementwise" and not problem.is_sparse
        return is_supported and algorithm == "brute"

    def __init__(self, points: np.ndarray, metric: FittedMetric, options: BuildOptions) -> None:
        super().__init__(points, metric, options)
        self._elementwise, self._blocks = make_elementwise_metric(metric), convert_to_blocks(points)

    def find_candidates(
        self, queries: np.ndarray, k: int, radius: float
    ) -> Iterator[NeighborGraph]:
        for batch in split_rows(queries, len(self._points)):
            distances = np.empty((len(batch), len(self._blocks) * BLOCK_SIZE))
            compute_distance_matrix(self._elementwise, batch, self._blocks, distances)
            distances[:, len(self._points) :] = np.nan
            yield select_from_matrix(distances, k, radius)


class _ExactTree(NamedTuple):
    """As `kernels.tree.Tree`, in float64 and in the original coordinates."""

    nodes: np.ndarray  # int64 (n_nodes, 4)
    boxes: np.ndarray  # float64 (n_nodes, 2, n_features)
    blocks: np.ndarray  # float64 (n_blocks, n_features, BLOCK_SIZE)
    points: np.ndarray  # int32 (n_points,): the point in each lane


class _Scratch(NamedTuple):
    distances: np.ndarray  # float64, by lane: valid for the blocks that this query has scanned
    candidate_scores: np.ndarray  # float32
    candidate_lanes: np.ndarray  # int32
    stack: np.ndarray  # int64 (MAX_DEPTH,): the pending nodes
    lower_bounds: np.ndarray  # float64 (MAX_DEPTH,): of the pending nodes
    features: np.ndarray  # arange(n_features)
    clipped_query: np.ndarray  # float64 (n_features,)


class ElementwiseTreeBackend(SearchBackend):
    """A KD-tree for hamming, canberra and braycurtis, traversed by one query at a time.

    None of these distances decreases as a coordinate moves away from the query's, so the query
    clipped to a box gives a lower bound. For braycurtis this holds only without negative values.
    """

    nanoseconds_per_pair = 0.05

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        names = ("hamming", "canberra", *(() if problem.has_negative_values else ("braycurtis",)))
        is_supported = problem.spec.name in names and not problem.is_sparse
        has_enough_points = problem.n_points >> problem.n_features >= MIN_POINTS_PER_ORTHANT
        return is_supported and has_enough_points and algorithm == "kd_tree"

    def __init__(self, points: np.ndarray, metric: FittedMetric, options: BuildOptions) -> None:
        super().__init__(points, metric, options)
        self._elementwise = make_elementwise_metric(metric)
        deviations = np.abs(points - points[0]).mean(axis=0)
        weights = 1 / np.where(deviations > 1e-300, deviations, 1)
        normalizer = CoordinateNormalizer(ScaledRows(points), weights, allow_rotation=False)
        tree = build_tree(
            ScaledRows(points),
            normalizer.center,
            normalizer.scale,
            options.leaf_size,
            options.n_jobs,
        )
        order = tree.points[: len(points)]
        blocks = convert_to_blocks(points.take(order, axis=0))
        # float32 boxes would be too imprecise for a lower bound near 0.
        ranges = tree.nodes[:, [START_BLOCK, STOP_BLOCK]].ravel()
        corners = [
            ufunc.reduceat(np.pad(ufunc.reduce(blocks, axis=2), ((0, 1), (0, 0))), ranges)[::2]
            for ufunc in (np.minimum, np.maximum)
        ]
        self._tree = _ExactTree(tree.nodes, np.stack(corners, axis=1), blocks, order)

    def find_candidates(
        self, queries: np.ndarray, k: int, radius: float
    ) -> Iterator[NeighborGraph]:
        capacity, n_features = len(self._points) + 2 * BLOCK_SIZE, queries.shape[1]
        scratch = _Scratch(
            distances=np.empty(capacity),
            candidate_scores=np.empty(capacity, np.float32),
            candidate_lanes=np.empty(capacity, np.int32),
            stack=np.empty(MAX_DEPTH, np.int64),
            lower_bounds=np.empty(MAX_DEPTH),
            features=np.arange(n_features),
            clipped_query=np.empty(n_features),
        )
        while len(queries):
            offsets, size = np.zeros(len(queries) + 1, np.int64), CHUNK_ENTRIES + capacity
            out = NeighborGraph(offsets, np.empty(size, np.int64), np.empty(size))
            n_done = _search_tree(self._elementwise, self._tree, queries, k, radius, scratch, out)
            end = offsets[n_done]
            yield NeighborGraph(offsets[: n_done + 1], out.points[:end], out.distances[:end])
            queries = queries[n_done:]


@jit_kernel
def _search_tree(
    metric: ElementwiseMetric, tree: _ExactTree, queries: Any, k: int, radius: float,
    scratch: _Scratch, out: NeighborGraph,
) -> int:  # fmt: skip
    """Search until `out` is full, and return the number of finished queries."""
    distances, scores, lanes, stack, lower_bounds = scratch[:5]
    n_done = n_entries = compacted_end = 0
    while n_done < len(queries) and n_entries < CHUNK_ENTRIES:
        query, bound, end = queries[n_done], radius * ERROR_FACTOR + 1e-37, 0
        stack[0], lower_bounds[0], depth = 0, 0.0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if lower_bounds[depth] > bound:
                continue
            if tree.nodes[node, RIGHT_CHILD]:
                left, right = node + 1, tree.nodes[node, RIGHT_CHILD]
                left_bound = _compute_lower_bound(metric, query, tree.boxes[left], scratch)
                right_bound = _compute_lower_bound(metric, query, tree.boxes[right], scratch)
                i, j = depth + (left_bound <= right_bound), depth + (not left_bound <= right_bound)
                stack[i], lower_bounds[i] = left, left_bound
                stack[j], lower_bounds[j] = right, right_bound
                depth += 2
                continue
            previous_end = end
            for block in range(tree.nodes[node, START_BLOCK], tree.nodes[node, STOP_BLOCK]):
                start, count = block * BLOCK_SIZE, len(tree.points) - block * BLOCK_SIZE
                compute_block_distances(metric, query, tree.blocks[block], distances[start:])
                end = append_block(distances, start, count, bound, scores, lanes, end)
            # A long list is compacted only after it has grown by an eighth.
            if end >= k and (previous_end < k or 8 * end > 9 * compacted_end):
                bound = min(bound, bound_kth_score(scores, 0, end, k) * ERROR_FACTOR + 1e-37)
                end = compacted_end = remove_scores_above(scores, lanes, 0, end, bound)
        for i in range(end):
            out.points[n_entries + i] = tree.points[lanes[i]]
            out.distances[n_entries + i] = distances[lanes[i]]
        n_done, n_entries = n_done + 1, n_entries + end
        out.offsets[n_done] = n_entries
    return n_done


@jit_inline
def _compute_lower_bound(metric: ElementwiseMetric, query: Any, box: Any, scratch: Any) -> float:
    for j in range(len(query)):
        if metric.metric_id == BRAYCURTIS and query[j] < 0:
            return 0.0
        scratch.clipped_query[j] = min(max(query[j], box[0, j]), box[1, j])
    return compute_pair_distance(metric, scratch.features, query, scratch.clipped_query, len(query))
