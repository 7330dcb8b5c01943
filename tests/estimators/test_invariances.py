"""Invariances of the predictions, on seeded data with many ties."""

import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

from knn_lab import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from knn_lab.aggregation.params import WEIGHT_FUNCTIONS
from knn_lab.aggregation.search_aggregator import SearchAggregator
from tests import reference

METRICS = [
    {"p": 1},
    {"p": 2},
    {"p": 0.5},
    {"p": 3},
    *({"metric": name} for name in ("chebyshev", "seuclidean", "mahalanobis", "cosine")),
    *({"metric": name} for name in ("hamming", "canberra", "braycurtis")),
]


@pytest.fixture(params=range(2 * len(WEIGHT_FUNCTIONS)))
def case(request):
    """Return a classifier, a regressor and data. The seeds cover all weights and metrics."""
    seed = request.param
    rng = np.random.default_rng(seed)
    X, labels, targets, queries = reference.make_tied_data(seed, n_rows=90)
    X[rng.random(len(X)) < 0.3, 0] = 0
    settings = {**METRICS[seed % len(METRICS)], "weights": WEIGHT_FUNCTIONS[seed // 2]}
    class_weight = [None, "balanced"][seed % 2]
    if seed % 4 == 1:
        settings["aggregation"] = "local_linear"
    if seed % 3 == 0 and seed < 16:
        radius = (
            NearestNeighbors(**METRICS[seed % len(METRICS)]).fit(X).kneighbors(queries)[0].max()
        )
        classifier = RadiusNeighborsClassifier(radius, class_weight=class_weight, **settings)
        return classifier, RadiusNeighborsRegressor(radius, **settings), X, labels, targets, queries
    k = int(rng.integers(1, 13))
    classifier = KNeighborsClassifier(k, class_weight=class_weight, **settings)
    return classifier, KNeighborsRegressor(k, **settings), X, labels, targets, queries


def fit_and_predict(classifier, regressor, X, labels, targets, queries):
    classifier.fit(X, labels)
    probabilities, predicted = classifier.predict_proba(queries), classifier.predict(queries)
    assert_array_equal(classifier.classes_[probabilities.argmax(axis=1)], predicted)
    return predicted, probabilities, regressor.fit(X, targets).predict(queries)


def assert_predictions_close(actual, expected):
    assert_array_equal(actual[0], expected[0])
    assert_allclose(actual[1], expected[1], atol=1e-8)
    assert_allclose(actual[2], expected[2], atol=1e-8)


def test_predict_ignores_row_order(case):
    *models, X, labels, targets, queries = case
    order = np.random.default_rng(0).permutation(len(X))
    assert_predictions_close(
        fit_and_predict(*models, X[order], labels[order], targets[order], queries),
        fit_and_predict(*case),
    )


def test_local_linear_gower_ignores_category_order():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.random(60), "color": rng.choice(list("abcd"), 60)})
    model = KNeighborsRegressor(30, metric="gower", aggregation="local_linear")
    y = frame["size"] + (frame["color"] == "b")
    expected = model.fit(frame, y).predict(frame)
    assert_allclose(model.fit(frame[::-1], y[::-1]).predict(frame), expected)


def test_predict_ignores_column_order(case):
    *models, X, labels, targets, queries = case
    assert_predictions_close(
        fit_and_predict(*models, X[:, ::-1], labels, targets, queries[:, ::-1]),
        fit_and_predict(*case),
    )


def test_predict_ignores_class_names(case):
    classifier, _, X, labels, _, queries = case
    labels[np.flatnonzero(labels == 2)[:3]] = 0  # unequal frequencies: label order never decides
    names = np.array(["pear", "fig", "apple"], dtype=object)
    expected = names[classifier.fit(X, labels).predict(queries)]
    assert_array_equal(classifier.fit(X, names[labels]).predict(queries), expected)


def test_predict_ignores_algorithm_and_leaf_size(case):
    expected = fit_and_predict(*case)
    for algorithm, leaf_size in ("brute", 30), ("kd_tree", 1), ("ball_tree", 7):
        for model in case[:2]:
            model.set_params(algorithm=algorithm, leaf_size=leaf_size)
        assert_equal(fit_and_predict(*case), expected)


@pytest.mark.parametrize("aggregation", ["mean", "local_linear"])
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_predict_ignores_thread_count(algorithm, aggregation, monkeypatch):
    X, labels, targets, _ = reference.make_tied_data(0, n_rows=4000, n_features=6)
    settings = {"n_neighbors": 9, "algorithm": algorithm, "aggregation": aggregation}
    models = KNeighborsClassifier(**settings, n_jobs=1), KNeighborsRegressor(**settings, n_jobs=1)
    data = X[:1000], labels[:1000], targets[:1000], X[1000:]
    expected = fit_and_predict(*models, *data)

    # Each chunk waits until a second thread has taken one, so a serial run fails.
    threads, is_concurrent, add_chunk = set(), threading.Event(), SearchAggregator.add_chunk

    def add_chunk_concurrently(*arguments):
        threads.add(threading.get_ident())
        if len(threads) > 1:
            is_concurrent.set()
        assert is_concurrent.wait(timeout=20)
        add_chunk(*arguments)

    monkeypatch.setattr(SearchAggregator, "add_chunk", add_chunk_concurrently)
    assert_equal(fit_and_predict(*(m.set_params(n_jobs=3) for m in models), *data), expected)
    assert len(threads) > 1


def test_predict_ignores_batch_size(case):
    classifier, regressor, *_, queries = case
    _, probabilities, means = fit_and_predict(*case)
    assert_array_equal(classifier.predict_proba(queries[3:4]), probabilities[3:4])
    assert_array_equal(regressor.predict(np.tile(queries, (150, 1))), np.tile(means, 150))


def test_predict_ignores_container_type(case):
    *models, X, labels, targets, queries = case
    for model in models:
        model.set_params(aggregation="mean")
    for convert in sparse.csr_matrix, sparse.coo_array, pd.DataFrame:
        assert_predictions_close(
            fit_and_predict(*models, convert(X), labels, targets, convert(queries)),
            fit_and_predict(*case),
        )


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_predict_ignores_dtype(dtype):
    X, labels, targets, queries = reference.make_tied_data(0)
    X, queries = np.round(X * 20), np.round(queries * 20)
    models = KNeighborsClassifier(), KNeighborsRegressor(weights="distance")
    actual = fit_and_predict(*models, X.astype(dtype), labels, targets, queries.astype(dtype))
    assert_predictions_close(actual, fit_and_predict(*models, X, labels, targets, queries))


@pytest.mark.parametrize(
    "settings",
    [
        *METRICS,
        {"metric": "haversine"},
        {"metric": "nan_euclidean"},
        {"metric": "gower", "metric_params": {"categorical": np.array([True, False, False])}},
        {"metric": "minkowski", "p": 3, "metric_params": {"w": [1, 2, 0.5]}},
        {"metric": "wminkowski", "p": 3, "metric_params": {"w": [1, 2, 0.5]}},
    ],
    ids=str,
)
def test_predict_each_metric_equals_reference(settings):
    metric = settings.get("metric", "minkowski")
    X, _, targets, queries = reference.make_tied_data(
        5, n_features=2 if metric == "haversine" else 3
    )
    if metric in ("nan_euclidean", "gower"):
        X[::4, 1:] = queries[::3, 0] = np.nan
    d = reference.compute_distances(
        queries, X, metric, settings.get("p", 2), **settings.get("metric_params", {})
    )
    d[d < 1e-15] = 0  # SciPy's cosine of parallel rows
    actual = KNeighborsRegressor(9, weights="rank", **settings).fit(X, targets).predict(queries)
    assert_allclose(
        actual, reference.predict_targets(d, targets, n_neighbors=9, weights="rank"), atol=1e-9
    )


@pytest.mark.parametrize("weights", [*WEIGHT_FUNCTIONS, np.exp])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "sqeuclidean", "manhattan"])
@pytest.mark.parametrize(("sign", "dtype"), [(1, float), (-1, float), (1, np.float32)])
def test_predict_sparse_disjoint_support_equals_dense(weights, metric, sign, dtype):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 3, (90, 40)) * (rng.random((90, 40)) < 0.04)
    lengths = np.linalg.norm(rows, 1 if metric == "manhattan" else 2, axis=1, keepdims=True)
    X, queries = np.split((rows / np.maximum(lengths, 1)).astype(dtype), [70])
    queries[:5] *= sign
    labels, targets, sample_weight = rng.integers(0, 3, 70), rng.normal(size=70), rng.random(70)
    for query_rows in (queries, None):
        results = []
        for training_rows in (X, sparse.csr_array(X)):
            settings = {"n_neighbors": 25, "weights": weights, "metric": metric}
            classifier = KNeighborsClassifier(**settings).fit(training_rows, labels, sample_weight)
            regressor = KNeighborsRegressor(**settings).fit(training_rows, targets, sample_weight)
            outputs = classifier.predict(query_rows), classifier.predict_proba(query_rows)
            results.append(
                (*outputs, regressor.predict(query_rows), regressor.kneighbors(query_rows)[0])
            )
        assert_predictions_close(*results)
        assert_allclose(results[0][3], results[1][3], rtol=1e-12)


@pytest.mark.parametrize("weights", ["uniform", "distance", "triangular", "rank"])
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "cityblock"])
@pytest.mark.parametrize("k", [2, 12, 55, 69])
def test_predict_sparse_opposite_signs_equals_dense(weights, metric, k):
    rng = np.random.default_rng(k)
    rows = rng.choice([-2, -1, 1, 2], (90, 12)) * (rng.random((90, 12)) < 0.15)
    lengths = np.linalg.norm(rows, 1 if metric == "cityblock" else 2, axis=1, keepdims=True)
    X, queries = np.split(rows / np.maximum(lengths, 1), [70])
    labels, targets = rng.integers(0, 3, 70), rng.normal(size=70)
    settings = {"n_neighbors": k, "weights": weights, "metric": metric}
    for query_rows in (queries, None):
        results = []
        for training_rows in (X, sparse.csr_array(X)):
            classifier = KNeighborsClassifier(**settings).fit(training_rows, labels)
            regressor = KNeighborsRegressor(**settings).fit(training_rows, targets)
            outputs = classifier.predict(query_rows), classifier.predict_proba(query_rows)
            results.append((*outputs, regressor.predict(query_rows)))
        assert_predictions_close(*results)

    dense = KNeighborsRegressor(70, metric=metric).fit(X, targets)
    all_distances, order = dense.kneighbors(queries)
    distances, nearest = regressor.kneighbors(queries)
    assert_allclose(distances, all_distances[:, :k], rtol=1e-12)
    by_row = np.take_along_axis(all_distances, order.argsort(), axis=1)
    assert_allclose(distances, np.take_along_axis(by_row, nearest, axis=1), rtol=1e-12)
    assert all(len(set(row)) == k for row in nearest)
    assert (np.diff(nearest)[np.diff(distances) == 0] > 0).all()
