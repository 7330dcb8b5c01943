"""The neighbor index that estimators, the grid evaluator and saved models search."""

from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from knn_lab.exceptions import UserError
from knn_lab.neighbors.backends import choose_algorithm, select_backend
from knn_lab.neighbors.backends.base import BuildOptions, SearchProblem
from knn_lab.neighbors.deduplication import find_unique_rows, make_identity_mapping
from knn_lab.neighbors.expansion import concatenate_chunks, expand_duplicates, write_nearest_rows
from knn_lab.neighbors.graph import CHUNK_ENTRIES, REMAINDER, NeighborGraph, is_within
from knn_lab.neighbors.kernels.sorting import NO_COUNTS, filter_in_point_order, sort_and_truncate
from knn_lab.neighbors.metric_fitting import fit_metric
from knn_lab.neighbors.metric_transform import MetricTransform
from knn_lab.neighbors.metrics import ALGORITHMS, get_metric_spec
from knn_lab.neighbors.validation import (
    MAX_SLICE_VALUES,
    check_matrix,
    check_values,
    convert_samples,
    copy_to_dense,
)
from knn_lab.utils.text import suggest_choices
from knn_lab.utils.threads import choose_thread_count, map_in_threads

type Reducer[Result] = Callable[[np.ndarray, NeighborGraph], Result]

MAX_BATCH_VALUES = 1 << 23  # query values that are converted and ordered at once
CHUNKS_PER_THREAD = 4

# Freeing one large block raises glibc's dynamic trim threshold. Otherwise it returns each chunk's
# buffers to the OS, and the page faults of the next chunk take a tenth of the search time.
np.empty(24 << 20, np.uint8)


class _Request(NamedTuple):
    k: int
    radius: float
    allow_remainder: bool = False
    sort: bool = True


class NeighborIndex:
    """Exact nearest neighbor search among the rows of `X`.

    Identical rows are searched as one *point*.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The training data.
    metric : str, callable or DistanceMetric, default="minkowski"
        A name in `knn_lab.neighbors.metrics.METRICS`, or a function of two rows.
    p : float, default=2
        The exponent of `minkowski` and `wminkowski`, above 0.
    metric_params : dict, optional
        The metric's parameters. Missing variances, covariances and ranges are estimated from `X`.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Affects only the speed, as do `leaf_size` and `n_jobs`.
    leaf_size : int, default=30
        Half the minimum number of points in a leaf.
    n_jobs : int, optional
        The number of threads. None and -1 use all cores.
    expected_queries, expected_k : int, optional
        Workload hints for `algorithm="auto"`.
    copy : bool, default=True
        If False, the index may keep a reference to `X`, which must then not be modified.

    Attributes
    ----------
    algorithm : str
        The algorithm that runs. It differs from the requested one if that cannot serve the input.
    effective_metric, effective_metric_params
        The metric with its estimated parameters. Passing them again builds the same index.
    learns_from_rows : bool
        Whether a metric parameter was estimated from `X`.
    points : array or CSR array of shape (n_points, n_features)
        The unique rows, in order of first occurrence: `X` equals `points[point_of_row]`.
    point_of_row, counts, row_offsets, rows : int64 arrays
        Point j has the `counts[j]` rows `rows[row_offsets[j]:row_offsets[j + 1]]`.

    Examples
    --------
    >>> index = NeighborIndex([[0.0], [1.0], [1.0], [4.0]], metric="manhattan")
    >>> index.kneighbors([[3.0]], 2)
    (array([[1., 2.]]), array([[3, 1]]))
    >>> index.map_nearest([[3.0]], 2, lambda query_ids, graph: index.counts[graph.points])
    [array([1, 2])]
    """

    def __init__(
        self,
        X: Any,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        n_jobs: int | None = None,
        *,
        expected_queries: int | None = None,
        expected_k: int | None = None,
        copy: bool = True,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise UserError(
                f"There is no algorithm {algorithm!r}. {suggest_choices(algorithm, ALGORITHMS)}"
            )
        _check_positive_integer("leaf_size", leaf_size)
        X, spec = check_matrix(X), get_metric_spec(metric)
        self.n_rows, self.n_features = X.shape
        self.n_jobs = n_jobs
        if self.n_rows == 0:
            raise UserError("There are no training rows to search.")
        is_sparse = not isinstance(X, np.ndarray) and not spec.requires_dense
        if spec.family == "precomputed":
            if self.n_rows != self.n_features:
                raise UserError(f"Precomputed matrix must be square, but its shape is {X.shape}.")
            check_values(X, spec)
            self._unique = make_identity_mapping(self.n_rows)
        else:
            if copy and not is_sparse:
                X = copy_to_dense(X, spec, n_jobs)
            else:
                X = convert_samples(X, spec, sparse=is_sparse)
            self._unique = find_unique_rows(X, n_jobs)
        self.point_of_row, self.counts, self.row_offsets, self.rows = self._unique
        n_points = len(self.counts)
        self.points = X if n_points == self.n_rows else X[self.rows[self.row_offsets[:-1]]]

        self._metric = fitted = fit_metric(metric, p, metric_params, X)
        self.effective_metric, self.effective_metric_params = fitted.name, fitted.params
        self.learns_from_rows = fitted.is_data_dependent
        if algorithm == "auto":
            algorithm = choose_algorithm(n_points, self.n_features, expected_queries, expected_k)
        has_negatives = spec.family != "elementwise" or X.min() < 0
        problem = SearchProblem(spec, fitted.p, n_points, self.n_features, is_sparse, has_negatives)
        backend, self.algorithm = select_backend(problem, algorithm)
        options = BuildOptions(self.algorithm, int(leaf_size), n_jobs)
        self._backend = backend(self.points, fitted, options)

    @property
    def duplicate_counts(self) -> np.ndarray:
        """`counts` as kernels expect it: empty if no row is duplicated."""
        return self.counts if len(self.counts) < self.n_rows else NO_COUNTS

    def to_coordinates(self, X: np.ndarray) -> np.ndarray:
        """Express dense samples in the metric's units, each independently of the others.

        Feature weights, variances, whitening and gower's ranges are applied; gower's categorical
        features become 0. Angular metrics and haversine map to the unit sphere, the latter in 3-D.
        Other metrics leave `X` unchanged.

        Returns
        -------
        C-contiguous float64 array of shape (n_samples, n_coordinates)
        """
        return self._metric_transform.to_coordinates(np.ascontiguousarray(X, np.float64))

    @cached_property
    def _metric_transform(self) -> MetricTransform:
        return MetricTransform(self._metric, self.points)

    def map_nearest[Result](
        self, queries: Any, k: int, reduce: Reducer[Result], *, allow_remainder: bool = False
    ) -> list[Result]:
        """Apply `reduce` to each chunk of the k-nearest-neighbor graph, ties included.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, n_features), slice or None
            A slice selects training rows, and None all of them; each then finds itself too.
        k : int
            The graph holds the points of the k nearest rows, and all points tied with the k-th.
        reduce : callable
            Called as `reduce(query_ids, graph)` in the searching thread. `query_ids` are indices
            into `queries`, in no particular order, and `graph` is a `NeighborGraph`.
        allow_remainder : bool, default=False
            If True, a query may have one entry with the point `graph.REMAINDER`. It stands for all
            points that the query's other entries omit, which all lie at its distance.

        Returns
        -------
        list
            The result of `reduce` for each chunk.
        """
        _check_positive_integer("n_neighbors", k)
        request = _Request(min(int(k), self.n_rows), np.inf, allow_remainder)
        return self._search(queries, request, reduce)

    def map_within_radius[Result](
        self, queries: Any, radius: float, reduce: Reducer[Result], *, sort: bool = True
    ) -> list[Result]:
        """Like `map_nearest`, with the points within `radius` or tied with it.

        With `sort=False`, a query's entries are in ascending order of point, which is faster.
        """
        if not radius >= 0:
            raise UserError(f"radius must be at least 0, got {radius!r}.")
        return self._search(queries, _Request(self.n_rows + 1, float(radius), sort=sort), reduce)

    def kneighbors(self, queries: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Find exactly `k` rows for each query, ordered by distance, then by row.

        Parameters
        ----------
        queries : array-like or sparse matrix of shape (n_queries, n_features), or None
            None queries each training row, and excludes it from its own neighbors.
        k : int

        Returns
        -------
        distances : float64 array of shape (n_queries, k)
        rows : int64 array of shape (n_queries, k)
        """
        _check_positive_integer("n_neighbors", k)
        exclude_self = queries is None
        if k > (n_candidates := self.n_rows - exclude_self):
            raise UserError(
                f"n_neighbors is {k}, but there are only {n_candidates} rows to choose from."
            )
        queries = None if exclude_self else check_matrix(queries)
        shape = (self.n_rows if exclude_self else queries.shape[0], k)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)

        def write_chunk(query_ids: np.ndarray, graph: NeighborGraph) -> None:
            write_nearest_rows(graph, query_ids, self._unique, exclude_self, distances, rows)

        self.map_nearest(queries, k + exclude_self, write_chunk, allow_remainder=True)
        return distances, rows

    def radius_neighbors(self, queries: Any, radius: Any) -> NeighborGraph:
        """Find all rows within `radius` of each query, ordered by distance, then by row.

        Parameters
        ----------
        queries : as for `kneighbors`
        radius : float or array of shape (n_queries,)

        Returns
        -------
        NeighborGraph
            Offsets, rows (not points) and distances.
        """

        def expand_chunk(ids: np.ndarray, graph: NeighborGraph) -> tuple[np.ndarray, NeighborGraph]:
            if np.ndim(radius):
                radii = graph.repeat_per_entry(radius[ids])
                graph = graph.filter_entries(is_within(graph.distances, radii))
            graph = expand_duplicates(graph, self._unique)
            if queries is None:
                graph = graph.filter_entries(graph.points != graph.repeat_per_entry(ids))
            return ids, graph

        chunks = self.map_within_radius(queries, np.max(radius), expand_chunk)
        return concatenate_chunks(chunks, self.n_jobs)

    def _check_queries(self, queries: Any) -> Any:
        queries = check_matrix(queries)
        if queries.shape[1] != self.n_features:
            raise UserError(
                f"The queries have {queries.shape[1]} features, "
                f"but the training rows have {self.n_features}."
            )
        return queries

    def _search[Result](
        self, queries: Any, request: _Request, reduce: Reducer[Result]
    ) -> list[Result]:
        spec, query_points = self._metric.spec, None
        if queries is None or isinstance(queries, slice):
            queries, query_points = self.points, self.point_of_row[queries or slice(None)]
        queries = self._check_queries(queries)
        layout_source = queries if spec.family == "precomputed" else self.points
        is_sparse = not isinstance(layout_source, np.ndarray)
        row_size = queries.size // max(queries.shape[0], 1) + 1 if is_sparse else self.n_features
        n_queries = queries.shape[0] if query_points is None else len(query_points)

        results, batch_size = [], max(1, MAX_BATCH_VALUES // row_size)
        for start in range(0, n_queries, batch_size):
            rows = slice(start, start + batch_size)
            batch = queries[rows if query_points is None else query_points[rows]]
            batch = convert_samples(batch, spec, sparse=is_sparse)
            results += self._search_batch(batch, start, request, reduce)
        return results

    def _search_batch[Result](
        self, batch: Any, first_id: int, request: _Request, reduce: Reducer[Result]
    ) -> list[Result]:
        (k, radius, allow_remainder, sort), backend = request, self._backend
        n_queries, order = batch.shape[0], backend.order_queries(batch, self.n_jobs)
        chunk_size, n_threads = self._plan_chunks(batch, k if k <= self.n_rows else 1)
        remainder = backend.get_remainder_distance(batch) if allow_remainder else np.nan

        def search_chunk(start: int) -> list[Result]:
            stop = min(start + chunk_size, n_queries)
            ids = np.arange(start, stop) if order is None else order[start:stop]
            queries = batch[start:stop] if order is None else batch.take(ids, axis=0)
            results = []
            for graph in (
                backend.find_candidates_with_remainder(queries, k)
                if remainder < np.inf
                else backend.find_candidates(queries, k, radius)
            ):
                if sort:
                    graph = sort_and_truncate(graph, self.duplicate_counts, k, radius, remainder)
                else:
                    graph = filter_in_point_order(graph, len(self.counts), radius)
                if remainder < np.inf:
                    graph = _insert_remainder(graph, self.counts, k, remainder)
                n_done = len(graph.offsets) - 1
                results.append(reduce(ids[:n_done] + first_id, graph))
                ids = ids[n_done:]
            return results

        chunks = map_in_threads(search_chunk, range(0, n_queries, chunk_size), n_threads)
        return [result for results in chunks for result in results]

    def _plan_chunks(self, batch: Any, k: int) -> tuple[int, int]:
        """Return the number of queries per chunk, and the number of threads."""
        backend, n_queries = self._backend, batch.shape[0]
        row_size = batch.size // n_queries + 1
        nanoseconds = n_queries * (200 + 20 * k + len(self.counts) * backend.nanoseconds_per_pair)
        n_threads = 1 if backend.holds_gil else choose_thread_count(nanoseconds, self.n_jobs)
        size = min(CHUNK_ENTRIES // (k + k // 4 + 8), MAX_SLICE_VALUES // row_size)
        if n_threads > 1:
            n_chunks = n_threads * min(CHUNKS_PER_THREAD, int(nanoseconds / n_threads / 1e6) + 1)
            size = min(size, n_queries // n_chunks)
        return (size // backend.batch_size + 1) * backend.batch_size, n_threads


def _insert_remainder(
    graph: NeighborGraph, counts: np.ndarray, k: int, distance: float
) -> NeighborGraph:
    """Add a REMAINDER entry to each query that has fewer than `k` rows nearer than `distance`."""

    def sum_per_query(values: np.ndarray) -> np.ndarray:
        return np.diff(np.cumulative_sum(values, include_initial=True)[graph.offsets])

    is_needed = sum_per_query(counts[graph.points] * ~is_within(distance, graph.distances)) < k
    indices = (graph.offsets[:-1] + sum_per_query(graph.distances <= distance))[is_needed]
    return NeighborGraph(
        graph.offsets + np.cumulative_sum(is_needed, include_initial=True),
        np.insert(graph.points, indices, REMAINDER),
        np.insert(graph.distances, indices, distance),
    )


def _check_positive_integer(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise UserError(f"{name} must be an integer of at least 1, got {value!r}.")
