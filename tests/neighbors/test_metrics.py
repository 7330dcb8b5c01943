"""Each metric against SciPy or its definition, on dense and sparse rows."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric

from knn_lab.exceptions import UserError
from knn_lab.neighbors.index import NeighborIndex
from knn_lab.neighbors.metrics import METRICS
from tests.neighbors.reference_search import assert_exact, compute_distances, search_lists

W = np.array([2, 0.5, 0, 1, 3, 1, 1, 7, 1])
V = np.eye(9) + 0.3
CASES = [
    *((name, {}) for name in ["euclidean", "manhattan", "chebyshev", "sqeuclidean", "cosine"]),
    *((name, {}) for name in ["correlation", "hamming", "canberra", "braycurtis", "haversine"]),
    *((name, {}) for name in ["seuclidean", "mahalanobis", "nan_euclidean", "jaccard", "dice"]),
    *((name, {"w": W}) for name in ["euclidean", "manhattan", "sqeuclidean", "cosine"]),
    *((name, {"w": W}) for name in ["correlation", "hamming", "canberra", "braycurtis"]),
    *(("minkowski", {"p": p, "w": W}) for p in [0.5, 3, np.inf]),
    ("wminkowski", {"p": 1.5, "w": W}),
    ("seuclidean", {"V": W + 1}),
    ("mahalanobis", {"V": V}),
    ("mahalanobis", {"VI": V}),
    ("gower", {"categorical": W == 1}),
]


def make_rows(metric, has_ties):
    rng = np.random.default_rng(3)
    rows = rng.integers(-2, 3, (260, 9)) / 2 if has_ties else rng.normal(size=(260, 9))
    rows *= rng.random(rows.shape) < 0.7
    rows[:, 0] += ~rows[:, :2].any(axis=1)
    rows[100:130] = rows[rng.integers(0, 20, 30)]
    if metric in ("nan_euclidean", "gower"):
        rows[rng.random(rows.shape) < 0.4] = np.nan
        rows[[7, -1]] = np.nan
    return rows[:, :2] / 3 if metric == "haversine" else rows


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize(("metric", "params"), CASES)
def test_metric_matches_definition(metric, params, has_ties):
    rows = make_rows(metric, has_ties)
    X, queries = rows[:220], rows[210:]
    expected = compute_distances(queries, X, metric, params)
    atol = 1e-14 if metric in ("cosine", "correlation") else 0  # SciPy's 1 - x loses digits
    for request in [{"k": 6}, {"radius": np.nanquantile(expected, 0.1, method="lower")}]:
        index = NeighborIndex(X, metric, metric_params=params, algorithm="brute")
        actual = search_lists(index, queries, **request)
        assert_exact(index, actual, expected, atol=atol, **request)
        fitted = {"metric_params": index.effective_metric_params}
        for algorithm in ["kd_tree", "ball_tree"]:
            other = NeighborIndex(X, index.effective_metric, algorithm=algorithm, **fitted)
            assert not other.learns_from_rows
            assert (
                search_lists(
                    pickle.loads(pickle.dumps(other)), sparse.csr_matrix(queries), **request
                )
                == actual
            )
        index = NeighborIndex(sparse.csc_matrix(X), metric, metric_params=params)
        assert_exact(index, search_lists(index, queries, **request), expected, atol=atol, **request)


@pytest.mark.parametrize("metric", sorted(set(METRICS) - {"precomputed", "russellrao"}))
def test_distance_of_identical_rows_is_zero(metric):
    X = np.random.default_rng(0).random((40, 2 if metric == "haversine" else 6)) * 1e3
    assert not NeighborIndex(X, metric).kneighbors(X, 1)[0].any()


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_cosine_of_parallel_and_zero_rows_is_exact(container):
    index = NeighborIndex(
        container([[1.0, 2, 3], [0.1, 0.2, 0.3], [3e200, 6e200, 9e200], [0, 0, 0]]), "cosine"
    )
    distances, rows = index.kneighbors([[7, 14, 21], [0, 0, 0]], 4)
    assert distances[0, :3].tolist() == [0, 0, 0]
    assert distances == pytest.approx(np.array([[0, 0, 0, 1], [0, 1, 1, 1]]))
    assert rows[1, 0] == 3


@pytest.mark.parametrize(
    "request_", [{"k": 1}, {"k": 4}, {"k": 45}, {"radius": 0.7}, {"radius": 1}]
)
def test_correlation_with_constant_rows_matches_definition(request_):
    X = np.random.default_rng(0).normal(size=(60, 30))
    X[5:15] = np.arange(10.0)[:, None]
    is_constant = np.ptp(X, axis=1) == 0
    expected = np.nan_to_num(cdist(X, X, "correlation"), nan=1)
    expected[np.ix_(is_constant, is_constant)] = 0
    index = NeighborIndex(X[10:], "correlation")
    actual = search_lists(index, X[:10], **request_)
    assert_exact(index, actual, expected[:10, 10:], atol=1e-14, **request_)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_fitted_metric_ignores_constant_features_and_units(metric):
    X = np.random.default_rng(0).normal(size=(80, 3))
    degenerate = np.column_stack([X * [1e-9, 1, 1e9], np.full(80, 0.1)])
    if metric == "mahalanobis":
        degenerate = np.column_stack([degenerate, X[:, 0] - 2 * X[:, 1]])
    baseline, index = NeighborIndex(X, metric), NeighborIndex(degenerate, metric)
    assert index.learns_from_rows
    assert index.kneighbors(None, 5)[0] == pytest.approx(baseline.kneighbors(None, 5)[0])
    assert NeighborIndex(X[:1], metric).kneighbors(X[:2], 1)[0].tolist() == [[0], [0]]


def test_weighted_metric_far_from_origin_keeps_ties():
    X = 1.7e12 + np.array([[-3.0], [3], [4], [-1e12], [-1e12 + 1], [-1e12 + 2], [-1e12 + 3]])
    index = NeighborIndex(X, metric_params={"w": [0.37]})
    assert search_lists(index, [[1.7e12]], k=1)[0][0] == [0, 1]


def test_haversine_at_one_meter_keeps_ties():
    step = 2.0**-23
    X = np.array([[0.75 + step, 2], [0.75 - step, 2], [0.75 + 2 * step, 2], [-1, -1]])
    assert search_lists(NeighborIndex(X, "haversine"), [[0.75, 2]], k=1)[0][0] == [0, 1]


def test_callable_with_parameters_is_exact():
    def scaled_manhattan(a, b, factor):
        return factor * np.abs(a - b).sum()

    rows = make_rows("manhattan", has_ties=True)[:60]
    index = NeighborIndex(rows, scaled_manhattan, metric_params={"factor": 2})
    assert_exact(
        index, search_lists(index, rows[:9], k=4), 2 * cdist(rows[:9], rows, "cityblock"), k=4
    )
    index = NeighborIndex(sparse.csr_array(rows), lambda a, b: abs(a - b).sum())
    assert_exact(index, search_lists(index, rows[:2], k=4), cdist(rows[:2], rows, "cityblock"), k=4)


def test_distance_metric_object_is_exact():
    rows = make_rows("canberra", has_ties=True)
    index = NeighborIndex(rows, DistanceMetric.get_metric("canberra"))
    assert_exact(index, search_lists(index, rows[:9], k=4), cdist(rows[:9], rows, "canberra"), k=4)


def test_precomputed_dense_and_sparse_is_exact():
    rows = make_rows("euclidean", has_ties=True)
    matrix = cdist(rows, rows[:200]).astype(np.float32)
    index = NeighborIndex(matrix[:200], "precomputed")
    assert_exact(index, search_lists(index, matrix[200:], k=5), matrix[200:].astype(float), k=5)
    assert_exact(index, search_lists(index, None, radius=1), matrix[:200].astype(float), radius=1)

    stored = np.nonzero(matrix < 1.6)
    graph = sparse.csr_matrix((matrix[stored], stored), matrix.shape)
    index = NeighborIndex(graph[:200], "precomputed")
    expected = np.where(matrix < 1.6, matrix.astype(float), np.nan)
    assert_exact(index, search_lists(index, graph, k=5), expected, k=5)


def test_sparse_input_with_million_features_is_not_densified():
    columns = np.random.default_rng(0).choice(10**6, (20_000, 3))
    columns[1] = columns[0, 0], columns[0, 1], 5
    X = sparse.csr_array(
        (np.ones(60_000), columns.ravel(), np.arange(0, 60_001, 3)), (20_000, 10**6)
    )
    for metric, distance in [("manhattan", 2), ("cosine", 1 / 3), ("hamming", 2e-6)]:
        distances, rows = NeighborIndex(X, metric).kneighbors(X[:1], 2)
        assert rows.tolist() == [[0, 1]]
        assert distances[0] == pytest.approx([0, distance])


@pytest.mark.parametrize(
    ("settings", "effective"),
    [
        ({"p": 1}, ("manhattan", {})),
        ({"p": 1, "metric_params": {"p": 2}}, ("euclidean", {})),
        ({"p": 3}, ("minkowski", {"p": 3, "w": None})),
    ],
)
def test_effective_metric_matches_scikit_learn(settings, effective):
    index = NeighborIndex([[0.0]], **settings)
    assert (index.effective_metric, index.effective_metric_params) == effective


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "manhatan"}, "Did you mean 'manhattan'"),
        ({"metric": 3}, "a name or a function"),
        ({"p": 0}, "p must be"),
        ({"p": np.nan}, "p must be"),
        ({"metric_params": {"V": [1, 1, 1]}}, "no parameter 'V'"),
        ({"metric_params": {"w": [1, 1]}}, r"shape \(3,\)"),
        ({"metric_params": {"w": [1, -1, 1]}}, "negative"),
        ({"metric_params": {"w": "abc"}}, "must be numeric"),
        ({"metric": "hamming", "metric_params": {"w": [0, 0, 0]}}, "above 0"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.diag([1, -1, 1])}}, "semi-definite"),
        ({"metric": "haversine"}, "2 columns"),
        ({"metric": lambda a, b: a - b}, "one number"),
        ({"metric": lambda a, b: -1}, "negative distance"),
    ],
)
def test_invalid_metric_raises_user_error(settings, message):
    with pytest.raises(UserError, match=message):
        NeighborIndex(np.eye(3), **settings).kneighbors(None, 1)


@pytest.mark.parametrize("metric", ["hamming", "canberra", "braycurtis"])
@pytest.mark.parametrize("minimum", [0, -5])
def test_elementwise_tree_matches_brute_force(metric, minimum):
    rng = np.random.default_rng(0)
    X = rng.integers(minimum, 30, (3000, 3)) * [1e-3, 1, 1]
    queries = np.vstack([X[:40], rng.integers(-20, 40, (60, 3)) * [1e-3, 1, 0.5], np.zeros((1, 3))])
    tree, brute = (
        NeighborIndex(X, metric, 2, {"w": [2, 1, 1]}, name, 1) for name in ("kd_tree", "brute")
    )
    assert tree.algorithm == ("brute" if minimum and metric == "braycurtis" else "kd_tree")
    for k in (1, 7, 2500):
        np.testing.assert_array_equal(tree.kneighbors(queries, k), brute.kneighbors(queries, k))
    for radius in (0, 0.3, 1):
        actual = (index.radius_neighbors(queries, radius) for index in (tree, brute))
        for result, expected in zip(*actual, strict=True):
            np.testing.assert_array_equal(result, expected)
