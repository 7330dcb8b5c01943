import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge

from knn_lab.aggregation.local_linear import MAX_SYSTEM_SIZE
from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.exceptions import UserError
from tests import reference


def make_params(n_neighbors=None, ridge=0.1, **params):
    return AggregationParams(n_neighbors, aggregation="local_linear", ridge=ridge, **params)


def make_data(n_features, n_rows=200):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(n_rows + 12, n_features))
    return X[12:], np.sin(X[12:]).sum(axis=1), X[:12]


@pytest.mark.parametrize("n_features", [1, 7, 8, 23, 24, 25, 70])
def test_local_linear_primal_and_dual_equal_sklearn_ridge(n_features):
    X, y, queries = make_data(n_features)
    predictor, k, ridge = NeighborPredictor.fit(X, y), 24, 2.0
    expected = []
    for query, distances, rows in zip(
        queries, *predictor.index.kneighbors(queries, k), strict=True
    ):
        model = Ridge(ridge * np.mean(distances**2)).fit(X[rows], y[rows])
        expected.append(model.predict([query])[0])
    assert_allclose(predictor.predict(queries, make_params(k, ridge)).values, expected, atol=1e-10)


def test_local_linear_small_ridge_reproduces_linear_target():
    X, _, queries = make_data(3)
    slopes = np.array([2.0, -1.0, 0.5])
    actual = NeighborPredictor.fit(X, X @ slopes).predict(queries / 2, make_params(30, 1e-6))
    assert_allclose(actual.values, queries / 2 @ slopes, atol=1e-5)


@pytest.mark.parametrize("n_features", [2, 40])
@pytest.mark.parametrize("scale", [3, 30, 1e4, 1e12, 1e170])
def test_local_linear_distant_query_stays_within_three_standard_deviations(n_features, scale):
    X, _, queries = make_data(n_features)
    y, queries = X.sum(axis=1), np.abs(queries) * scale
    predictor, params = NeighborPredictor.fit(X, y, p=1), make_params(20, 1e-6)
    means = predictor.predict(queries, AggregationParams(20)).values
    squares = NeighborPredictor.fit(X, y**2, p=1).predict(queries, AggregationParams(20)).values
    scores = (predictor.predict(queries, params).values - means) / np.sqrt(squares - means**2)
    assert np.abs(scores).max() <= 3 + 1e-6
    assert scale > 30 or scores.max() > 1
    explanation = predictor.explain(queries, params)
    assert_allclose(np.add.reduceat(explanation.weights, explanation.offsets[:-1]), 1)


@pytest.mark.parametrize("n_features", [4, 30])
def test_local_linear_ignores_row_order_batch_and_units(n_features):
    X, y, queries = make_data(n_features)
    params, weights = make_params(16, weights="triangular"), 1 + np.arange(len(X)) % 3
    predictor = NeighborPredictor.fit(X, y, None, weights)
    expected = predictor.predict(queries, params).values
    reordered = NeighborPredictor.fit(X[::-1], y[::-1], None, weights[::-1])
    assert_array_equal(reordered.predict(queries, params).values, expected)
    assert_array_equal([predictor.predict(q[None], params).values[0] for q in queries], expected)
    rescaled = NeighborPredictor.fit(X * 1e6 + 5, y, None, weights / 1000)
    assert_allclose(rescaled.predict(queries * 1e6 + 5, params).values, expected, atol=1e-10)


def test_local_linear_uses_coordinates_of_metric():
    X, y, queries = make_data(3)
    units = np.array([1, 1e3, 1e-3])
    actual = NeighborPredictor.fit(X * units, y, metric="seuclidean")
    expected = NeighborPredictor.fit(X / X.std(axis=0), y)
    assert_allclose(
        actual.predict(queries * units, make_params(15)).values,
        expected.predict(queries / X.std(axis=0), make_params(15)).values,
    )


def test_local_linear_missing_coordinate_has_zero_offset():
    X, y, queries = make_data(4)
    X[::3, 0] = queries[::2, 1] = np.nan
    distances = reference.compute_distances(queries, X, "nan_euclidean")
    expected = reference.predict_targets(
        distances, y, offsets=X - queries[:, None], n_neighbors=15, ridge=0.1
    )
    predictor = NeighborPredictor.fit(X, y, metric="nan_euclidean")
    assert_allclose(predictor.predict(queries, make_params(15)).values, expected)


def test_local_linear_oversized_system_raises_for_k_and_averages_for_radius():
    X, y, queries = make_data(MAX_SYSTEM_SIZE + 1, MAX_SYSTEM_SIZE + 20)
    predictor = NeighborPredictor.fit(X, y)
    with pytest.raises(UserError, match=f"at most {MAX_SYSTEM_SIZE}"):
        predictor.predict(queries, make_params(MAX_SYSTEM_SIZE + 1))
    assert_allclose(predictor.predict(queries, make_params(radius=1e3)).values, y.mean())


@pytest.mark.parametrize(
    ("X", "metric", "message"),
    [(sparse.eye_array(4), "euclidean", "sparse X"), (1 - np.eye(4), "precomputed", "precomputed")],
)
def test_local_linear_without_dense_coordinates_raises(X, metric, message):
    with pytest.raises(UserError, match=message):
        NeighborPredictor.fit(X, np.arange(4.0), metric=metric).predict(X, make_params(2))
