"""Row order, input types, limits and error messages of NeighborIndex."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

from knn_lab.exceptions import UserError
from knn_lab.neighbors.backends import list_algorithms
from knn_lab.neighbors.graph import CHUNK_ENTRIES, REMAINDER
from knn_lab.neighbors.index import NeighborIndex
from knn_lab.neighbors.kernels import traversal
from tests.neighbors.reference_search import search_lists

ALGORITHMS = ["brute", "kd_tree", "ball_tree"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_values", [2, 5, 1000])
@pytest.mark.parametrize("exclude_self", [False, True])
def test_neighbors_are_ordered_by_distance_then_row(algorithm, n_values, exclude_self):
    X = np.random.default_rng(n_values).integers(0, n_values, (400, 3))
    index, queries = NeighborIndex(X, p=1, algorithm=algorithm), None if exclude_self else X
    matrix = cdist(X, X, "cityblock")
    if exclude_self:
        np.fill_diagonal(matrix, np.inf)
    order, ordered = np.argsort(matrix, kind="stable"), np.sort(matrix)
    for k in [1, 17, 399]:
        distances, rows = index.kneighbors(queries, k)
        assert np.array_equal(rows, order[:, :k])
        assert np.array_equal(distances, ordered[:, :k])
    for radius in [0, n_values // 2, 1e9]:
        offsets, rows, distances = index.radius_neighbors(queries, radius)
        assert np.array_equal(np.diff(offsets), (ordered <= radius).sum(axis=1))
        assert np.array_equal(rows, order[ordered <= radius])
        assert np.array_equal(distances, ordered[ordered <= radius])


@pytest.mark.parametrize("container", [np.array, sparse.coo_array])
def test_identical_rows_become_one_point(container):
    X = container([[5, 0.0], [np.nan, 1], [5, -0.0], [0, 5], [np.nan, 1], [5, 0]])
    index = NeighborIndex(X, "nan_euclidean")
    assert index.point_of_row.tolist() == [0, 1, 0, 2, 1, 0]
    assert index.counts.tolist() == [3, 2, 1]
    assert index.row_offsets.tolist() == [0, 3, 5, 6]
    assert index.rows.tolist() == [0, 2, 5, 1, 4, 3]


def test_kneighbors_lists_undefined_distances_last():
    index = NeighborIndex([[np.nan, 1], [2, np.nan], [np.nan, 5]], "nan_euclidean")
    distances, rows = index.kneighbors([[2, np.nan]], 3)
    assert rows.tolist() == [[1, 0, 2]]
    assert np.array_equal(distances, [[0, np.nan, np.nan]], equal_nan=True)


def test_index_on_any_container_type_gives_same_graph():
    X = np.random.default_rng(0).integers(0, 9, (150, 4))
    read_only = X.astype(float)
    read_only.flags.writeable = False
    expected = search_lists(NeighborIndex(X), X, k=5)
    inputs = [X.astype(np.float32), X.astype(np.uint8), np.asfortranarray(X), X.tolist(), read_only]
    for data in [*inputs, pd.DataFrame(X), sparse.lil_matrix(X), sparse.csr_array(X)]:
        assert search_lists(NeighborIndex(data), data, k=5) == expected
    assert search_lists(NeighborIndex(X), slice(20, 120), k=5) == expected[20:120]


def test_index_after_input_is_modified_is_unchanged():
    X = np.arange(10.0)[:, None]
    index = NeighborIndex(X)
    X[:] = 0
    assert index.kneighbors([[7.25]], 1)[0].tolist() == [[0.25]]


def test_search_without_queries_returns_empty_result():
    index = NeighborIndex(np.eye(3))
    assert index.kneighbors(np.empty((0, 3)), 2)[1].shape == (0, 2)
    assert index.radius_neighbors(np.empty((0, 3)), 2)[0].tolist() == [0]


def test_chunk_size_with_infinite_radius_is_bounded():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    sizes = NeighborIndex(X).map_within_radius(None, np.inf, lambda _, graph: len(graph.points))
    assert sum(sizes) == 2000**2
    assert max(sizes) <= CHUNK_ENTRIES + traversal.MAX_BATCH_CANDIDATES


def test_algorithm_attribute_reports_fallback():
    X = np.random.default_rng(0).normal(size=(5000, 3))
    assert NeighborIndex(X).algorithm == "kd_tree"
    assert NeighborIndex(X, expected_queries=1).algorithm == "brute"
    assert NeighborIndex(X, "cosine", algorithm="ball_tree").algorithm == "ball_tree"
    assert NeighborIndex(X, p=0.5, algorithm="ball_tree").algorithm == "kd_tree"
    assert NeighborIndex(sparse.csr_array(X), algorithm="kd_tree").algorithm == "brute"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NeighborIndex([[np.nan]]), "contains NaN"),
        (lambda: NeighborIndex([[np.inf]], "gower"), "infinity"),
        (lambda: NeighborIndex([1, 2]), "shape"),
        (lambda: NeighborIndex(np.empty((0, 2))), "no training rows"),
        (lambda: NeighborIndex([[1]], algorithm="kdtree"), "Did you mean 'kd_tree'"),
        (lambda: NeighborIndex([[1]], leaf_size=0), "leaf_size"),
        (lambda: NeighborIndex([[0, 1]], "precomputed"), "square"),
        (lambda: NeighborIndex([[-1]], "precomputed"), "Negative"),
        (lambda: NeighborIndex([[1]]).kneighbors([[np.nan]], 1), "contains NaN"),
        (lambda: NeighborIndex([[1]]).kneighbors([[1, 2]], 1), "2 features"),
        (lambda: NeighborIndex([[1], [2]]).kneighbors(None, 2), "only 1 rows"),
        (lambda: NeighborIndex([[1]]).kneighbors([[1]], 0.5), "an integer"),
        (lambda: NeighborIndex([[1]]).radius_neighbors([[1]], -1), "at least 0"),
    ],
)
def test_invalid_input_raises_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "hamming", "braycurtis", "gower", "yule"]
)
@pytest.mark.parametrize("shape", [(300, 2), (600, 2), (600, 5)])
def test_list_algorithms_matches_built_index(metric, shape):
    X = np.random.default_rng(0).random(shape)
    built = {NeighborIndex(X, metric, algorithm=name).algorithm for name in ALGORITHMS}
    assert set(list_algorithms(metric, 2, shape, has_negative_values=False)) == built


@pytest.mark.parametrize("k", [1, 8, 150, 200])
def test_remainder_entry_stands_for_all_unlisted_points(k):
    X = sparse.random_array((200, 300), density=0.01, rng=0, format="csr")
    X.data -= 0.3
    index = NeighborIndex(X, "cosine")
    expected = search_lists(index, X[:40], k=200)
    (graph,) = index.map_nearest(X[:40], k, lambda _, graph: graph, allow_remainder=True)
    assert k == 1 or REMAINDER in graph.points
    for query, (points, distances) in enumerate(expected):
        entries = slice(*graph.offsets[query : query + 2])
        listed = dict(zip(graph.points[entries], graph.distances[entries], strict=True))
        assert list(listed.values()) == sorted(listed.values())
        for point, distance in zip(points, distances, strict=True):
            if REMAINDER in listed or distance <= max(listed.values()):
                assert listed.get(point, listed.get(REMAINDER)) == pytest.approx(distance)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "cosine"])
def test_to_coordinates_preserves_distances(metric):
    X = np.random.default_rng(0).normal(size=(30, 3)) * [1, 10, 100]
    coordinates = NeighborIndex(X, metric).to_coordinates(X)
    expected = pdist(X, metric)
    assert pdist(coordinates) == pytest.approx(
        (2 * expected) ** 0.5 if metric == "cosine" else expected
    )


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_unsorted_radius_graph_is_in_point_order(metric):
    X = np.random.default_rng(0).integers(0, 30, (9000, 3)) / 29
    index = NeighborIndex(X, metric)
    chunks = index.map_within_radius(X[:40], 5 / 29, lambda _, graph: graph, sort=False)
    points, distances = (np.concatenate([graph[field] for graph in chunks]) for field in (1, 2))
    lists = search_lists(index, X[:40], radius=5 / 29)
    expected = [entry for entries in lists for entry in sorted(zip(*entries, strict=True))]
    assert list(zip(points, distances, strict=True)) == expected


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_wide_float32_input_matches_its_float64_copy(metric, algorithm):
    X = np.random.default_rng(0).normal(size=(2200, 67)).astype(np.float32)
    X[[5, 150, 151]], X[200] = 0, X[3]
    index = NeighborIndex(X[100:], metric, algorithm=algorithm)
    assert index.points.dtype == np.float32
    reference = NeighborIndex(X[100:].astype(float), metric)
    assert search_lists(index, X[:100], k=4) == search_lists(reference, X[:100].astype(float), k=4)


def test_cosine_on_float32_allocates_less_than_twice_the_input():
    X = np.random.default_rng(0).random((12_000, 384), np.float32)
    NeighborIndex(X[:2100], "cosine").kneighbors(X[:1], 1)  # compiling allocates too
    tracemalloc.start()
    try:
        NeighborIndex(X, "cosine", n_jobs=1).kneighbors(X[:200], 10)
        assert tracemalloc.get_traced_memory()[1] < 2 * X.nbytes
    finally:
        tracemalloc.stop()


def test_small_radius_among_many_points_keeps_candidate_lists_short():
    X = np.random.default_rng(0).random((20_001, 2))
    with patch.object(traversal, "get_query_batch", wraps=traversal.get_query_batch) as spy:
        NeighborIndex(X).radius_neighbors(X[:100], 0.01)
    assert {call.args[-1] for call in spy.call_args_list} == {traversal.BATCH_SIZE}


def test_to_coordinates_for_gower_applies_weights_and_omits_categories():
    X = np.array([[0.0, 3, 5], [4, 7, 5]])
    index = NeighborIndex(X, "gower", metric_params={"w": [2, 1, 1], "categorical": [0, 1, 0]})
    assert index.to_coordinates(X).tolist() == [[0, 0, 0], [2, 0, 0]]
