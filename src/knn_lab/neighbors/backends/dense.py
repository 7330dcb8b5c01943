"""Minkowski-family metrics on dense data, by brute force, a KD-tree or a ball tree."""

from collections.abc import Iterator

import numpy as np

from knn_lab.neighbors.backends.base import BuildOptions, SearchBackend, SearchProblem
from knn_lab.neighbors.graph import NeighborGraph
from knn_lab.neighbors.kernels.blocks import convert_to_ball_tree, fill_tree
from knn_lab.neighbors.kernels.error_bound import ConcaveRoundingBound, make_error_bound
from knn_lab.neighbors.kernels.minkowski import ScaledRows, compute_distances
from knn_lab.neighbors.kernels.normalization import CoordinateNormalizer
from knn_lab.neighbors.kernels.quantization import NOT_QUANTIZED, allocate_quantized_blocks
from knn_lab.neighbors.kernels.query_batch import BATCH_SIZE
from knn_lab.neighbors.kernels.topk import select_from_graph
from knn_lab.neighbors.kernels.traversal import find_leaves, search_tree
from knn_lab.neighbors.kernels.tree import Tree, build_tree
from knn_lab.neighbors.metric_fitting import FittedMetric
from knn_lab.neighbors.metric_transform import MetricTransform, compute_haversine_distances
from knn_lab.neighbors.validation import MAX_SLICE_VALUES
from knn_lab.utils.threads import map_in_slices


class DenseBackend(SearchBackend):
    """Selects candidates in float32 or int16, then computes their distances in float64."""

    batch_size = BATCH_SIZE

    @classmethod
    def is_usable_for(cls, problem: SearchProblem, algorithm: str) -> bool:
        is_supported = problem.spec.family == "minkowski" and not problem.is_sparse
        return is_supported and (algorithm != "ball_tree" or problem.p >= 1)

    def __init__(self, points: np.ndarray, metric: FittedMetric, options: BuildOptions) -> None:
        super().__init__(points, metric, options)
        (algorithm, leaf_size, n_jobs), p = options, metric.p
        self.nanoseconds_per_pair = points.shape[1] / 100
        self._transform = transform = MetricTransform(metric, points)
        self._transformed = X = transform.transform(points, n_jobs)
        self._n_zero_points = np.count_nonzero(X.scales == 0)
        allow_rotation = p == 2 and algorithm != "brute"
        self._normalizer = normalizer = CoordinateNormalizer(X, transform.weights, allow_rotation)
        transform_error = (transform.absolute_error + 1e-320) / normalizer.unit
        self._error = make_error_bound(p, len(transform.weights), transform_error)
        X, coordinates = normalizer.rotate(X), (normalizer.center, normalizer.scale)
        self._concave_bound = ConcaveRoundingBound(X.values, *coordinates, p) if p < 1 else None
        tree = build_tree(
            X, *coordinates, len(points) if algorithm == "brute" else leaf_size, n_jobs
        )
        self._quantized = allocate_quantized_blocks(X, tree, n_jobs) if p == 2 else NOT_QUANTIZED
        self._tree = fill_tree(X, tree, self._quantized, n_jobs)
        if algorithm == "ball_tree":
            convert_to_ball_tree(self._get_float_tree(), self._error.p)

    def _get_float_tree(self) -> Tree:
        """Return the tree with float32 blocks, which a quantized index builds on first use."""
        if not len((tree := self._tree).blocks):
            X = self._normalizer.rotate(self._transformed)
            tree = self._tree = fill_tree(X, tree, NOT_QUANTIZED, 1)
        return tree

    def order_queries(self, queries: np.ndarray, n_jobs: int | None) -> np.ndarray | None:
        if len(self._tree.nodes) == 1 or len(queries) <= BATCH_SIZE:
            return None
        leaves, n_features = np.zeros(len(queries), np.int64), queries.shape[1]

        def find_range(rows: slice) -> None:
            X = self._transform.transform(np.asarray(queries[rows], np.float64))
            find_leaves(self._tree, self._normalizer.rotate(X).materialize(), leaves[rows])

        map_in_slices(find_range, len(queries), 50, n_jobs, MAX_SLICE_VALUES // (n_features + 16))
        return np.sort(leaves << 32 | np.arange(len(queries))) & 0xFFFFFFFF

    def find_candidates(
        self, queries: np.ndarray, k: int, radius: float
    ) -> Iterator[NeighborGraph]:
        transform, p, start = self._transform, self._metric.p, 0
        scaled = transform.transform(np.asarray(queries, np.float64))
        transformed = scaled.materialize()
        rotated = self._normalizer.rotate(ScaledRows(transformed)).values
        margins = np.zeros(len(queries))
        if self._concave_bound:
            margins = self._concave_bound.compute_margins(transformed)
        bound = (transform.reduce_radius(radius) / self._normalizer.unit) ** min(p, 1.0)
        # The scan underestimates the angular distance to a zero point, so it must not count to k.
        request = rotated, margins, k + int(self._n_zero_points), bound
        structures = self._tree, self._get_float_tree, self._quantized, self._error
        for offsets, points in search_tree(*structures, *request):
            graph = NeighborGraph(offsets, points, np.empty(len(points)))
            rows = slice(start, start := start + len(offsets) - 1)
            if self._metric.name == "haversine":
                compute_haversine_distances(queries[rows], self._points, graph)
            else:
                compute_distances(transformed[rows], self._transformed, transform.weights, p, graph)
            graph = NeighborGraph(offsets, points, transform.restore_distances(graph.distances))
            if transform.is_angular and (self._n_zero_points or not scaled.scales.all()):
                is_zero_query = graph.repeat_per_entry(scaled.scales[rows] == 0)
                graph.distances[is_zero_query != (self._transformed.scales[points] == 0)] = 1.0
            # Far from the center, float32 admits many points; select among them before sorting.
            has_excess = len(points) > (4 * k + 128) * len(offsets)
            yield select_from_graph(graph, k, radius) if has_excess else graph
