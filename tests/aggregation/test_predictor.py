import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from knn_lab.aggregation.params import (
    WEIGHT_FUNCTIONS,
    WEIGHT_FUNCTIONS_REQUIRING_K,
    AggregationParams,
)
from knn_lab.aggregation.plan import AggregationPlan
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.exceptions import UserError
from tests import reference

ORIGIN = np.zeros((1, 1))
MEAN, LOCAL_LINEAR = {}, {"aggregation": "local_linear", "ridge": 0.05}
each_aggregation = pytest.mark.parametrize(
    "aggregation", [MEAN, LOCAL_LINEAR], ids=["mean", "local_linear"]
)


def decay_weights(distances):
    return np.exp(-5 * distances)


def list_sizes(weights):
    sizes = [{"n_neighbors": k} for k in (1, 2, 7, 59, 60)]
    if weights not in WEIGHT_FUNCTIONS_REQUIRING_K:
        sizes += [{"radius": radius} for radius in (0.0, 0.1, 0.25)]
    return [{**size, "weights": weights} for size in sizes]


def make_weight_matrix(explanation, n_rows):
    matrix = np.zeros((len(explanation.offsets) - 1, n_rows))
    queries = np.repeat(np.arange(len(matrix)), np.diff(explanation.offsets))
    matrix[queries, explanation.rows] = explanation.weights
    return matrix


@pytest.mark.filterwarnings("ignore:All neighbors")
@each_aggregation
@pytest.mark.parametrize(
    ("algorithm", "n_features", "p", "class_weight", "has_sample_weight"),
    [
        ("brute", 3, 2, None, False),
        ("kd_tree", 2, 1, "balanced", True),
        ("ball_tree", 9, 3, {0: 0.5, 2: 3}, True),
    ],
)
@pytest.mark.parametrize("weights", [*WEIGHT_FUNCTIONS, decay_weights])
def test_predict_and_explain_on_tied_data_equal_reference(
    weights, algorithm, n_features, p, class_weight, has_sample_weight, aggregation
):
    X, labels, targets, queries = reference.make_tied_data(p, n_features=n_features)
    queries = np.vstack([queries[:8], X[:2]])
    sample_weight = (
        np.random.default_rng(0).integers(0, 4, len(X)) / 2 if has_sample_weight else None
    )
    options = {"sample_weight": sample_weight, "p": p, "algorithm": algorithm, "leaf_size": 3}
    classifier = NeighborPredictor.fit(X, labels, 3, **options)
    regressor = NeighborPredictor.fit(X, targets, **options)
    distances = reference.compute_distances(queries, X, p=p)
    for size in list_sizes(weights):
        settings = {**size, "n_features": n_features, "ridge": aggregation.get("ridge")}
        settings |= {"offsets": X - queries[:, None], "sample_weight": sample_weight}
        expected_weights = reference.compute_row_weights(distances, **settings)
        has_neighbors = expected_weights.any(axis=1)
        expected_weights[has_neighbors] /= expected_weights[has_neighbors].sum(1, keepdims=True)

        params = AggregationParams(**size, **aggregation)
        actual = regressor.predict(queries, params)
        fallback = np.average(targets, weights=sample_weight)
        expected = np.where(has_neighbors, expected_weights @ targets, fallback)
        assert_allclose(actual.values, expected, atol=1e-7)
        assert_array_equal(actual.has_no_neighbors, ~has_neighbors)
        matrix = make_weight_matrix(regressor.explain(queries, params), len(X))
        assert_allclose(matrix, expected_weights, atol=1e-7)
        assert_allclose((matrix @ targets)[has_neighbors], actual.values[has_neighbors], atol=1e-12)

        params = AggregationParams(**size, **aggregation, class_weight=class_weight)
        actual = classifier.predict(queries, params)
        expected_labels, expected = reference.predict_classes(
            distances, labels, class_weight=class_weight, **settings
        )
        assert np.where(has_neighbors, actual.values, None).tolist() == expected_labels
        assert_allclose(actual.probabilities[has_neighbors], expected[has_neighbors], atol=1e-7)
        assert_array_equal(actual.probabilities.argmax(axis=1), actual.values)
        assert_array_equal(classifier.predict(queries, params, False).values, actual.values)
        by_class = (
            make_weight_matrix(classifier.explain(queries, params), len(X)) @ np.eye(3)[labels]
        )
        assert_allclose(by_class, actual.probabilities * has_neighbors[:, None], atol=1e-11)


@pytest.mark.parametrize("n_features", [3, 11])
@pytest.mark.parametrize("by_radius", [False, True])
@pytest.mark.parametrize("leave_one_out", [False, True])
def test_predict_grid_each_candidate_equals_single_prediction(n_features, by_radius, leave_one_out):
    X, labels, targets, queries = reference.make_tied_data(1, n_features=n_features)
    queries = slice(5, 15) if leave_one_out else queries[:10]
    local_linear = [{**LOCAL_LINEAR, "ridge": ridge} for ridge in (4, 0.01, 1, 0.1, 30)]
    candidates = [
        AggregationParams(**size, **aggregation, class_weight=class_weight)
        for class_weight in (None, "balanced_sqrt", {1: 2.0})
        for aggregation in [*local_linear[: 1 if class_weight else 5], MEAN]
        for weights in (decay_weights, *WEIGHT_FUNCTIONS)
        for size in list_sizes(weights)[::-1]
        if ("radius" in size) == by_radius
    ]
    plan = AggregationPlan(candidates)
    for predictor in NeighborPredictor.fit(X, labels, 3), NeighborPredictor.fit(X, targets):
        grid = predictor.predict_grid(queries, plan, return_proba=True)
        assert_array_equal(predictor.predict_grid(queries, plan, False).values, grid.values)
        for column, params in enumerate(candidates):
            single = predictor.predict(queries, params)
            # The mean within a single radius sums the neighbors in another order.
            rtol = 1e-10 if by_radius and not params.is_local_linear else 0
            assert np.allclose(grid.values[:, column], single.values, rtol, atol=0), params
            if predictor.n_classes:
                assert np.allclose(
                    grid.probabilities[:, column], single.probabilities, rtol, atol=0
                )


@pytest.mark.parametrize("min_weight", [0, 1])
@pytest.mark.parametrize(
    "params",
    [
        AggregationParams(1),
        AggregationParams(4, weights="distance", class_weight="balanced"),
        AggregationParams(6, class_weight="balanced"),
        AggregationParams(5, weights="triangular"),
        AggregationParams(5, weights="optimal"),
        AggregationParams(3, weights=decay_weights),
        AggregationParams(radius=0.05, weights=decay_weights),
        AggregationParams(2, **LOCAL_LINEAR),
        AggregationParams(12, weights="cos", class_weight="balanced", **LOCAL_LINEAR),
        AggregationParams(radius=0.15, **LOCAL_LINEAR),
    ],
)
def test_leave_one_out_equals_refit_without_row(params, min_weight):
    X, labels, targets, _ = reference.make_tied_data(2, n_rows=40)
    weights = np.random.default_rng(0).integers(min_weight, 3, len(X)).astype(float)
    for y, n_classes in (labels, 3), (targets, None):
        predictor = NeighborPredictor.fit(X, y, n_classes, weights)
        actual = predictor.predict(None, params)
        matrix = make_weight_matrix(predictor.explain(None, params), len(X))
        for row in range(0, len(X), 2):
            others = np.arange(len(X)) != row
            refitted = NeighborPredictor.fit(X[others], y[others], n_classes, weights[others])
            expected = refitted.predict(X[[row]], params)
            assert actual.values[row] == pytest.approx(expected.values[0])
            assert actual.has_no_neighbors[row] == expected.has_no_neighbors[0]
            if n_classes:
                assert_allclose(actual.probabilities[row], expected.probabilities[0], atol=1e-11)
            expected_weights = make_weight_matrix(refitted.explain(X[[row]], params), len(X) - 1)
            assert_allclose(matrix[row], np.insert(expected_weights, row, 0), atol=1e-11)


def test_explain_orders_entries_by_distance_then_row():
    predictor = NeighborPredictor.fit(np.array([[2.0], [-1], [1], [-1], [9]]), np.arange(5.0))
    offsets, rows, weights, distances = predictor.explain(ORIGIN, AggregationParams(4))
    assert (offsets.tolist(), rows.tolist()) == ([0, 4], [1, 2, 3, 0])
    assert (weights.tolist(), distances.tolist()) == ([0.25] * 4, [1, 1, 1, 2])
    assert predictor.explain(ORIGIN[:0], AggregationParams(4)).offsets.tolist() == [0]


def test_predict_tied_rows_divide_remaining_ranks():
    predictor = NeighborPredictor.fit(np.array([[0.5], [1], [1], [1], [-1], [-1]]), np.arange(6), 6)
    probabilities = predictor.predict(ORIGIN, AggregationParams(3)).probabilities
    assert_allclose(3 * probabilities[0], [1, 0.4, 0.4, 0.4, 0.4, 0.4])


def test_predict_near_ties_are_not_transitive():
    X = np.array([[1.0], [1 + 0.8e-9], [1 + 1.6e-9]])
    predictor = NeighborPredictor.fit(X, np.array([0.0, 10, 1000]))
    assert predictor.predict(ORIGIN, AggregationParams(1)).values == pytest.approx([5])


@pytest.mark.parametrize(
    ("X", "labels", "expected"),
    [([2, -1, 9], [0, 1, 0], 1), ([1, -1, 9], [0, 1, 1], 1), ([1, -1, 9], [1, 0, 2], 0)],
    ids=["nearer", "more_frequent", "first"],
)
def test_predict_tied_classes_follow_tie_break_order(X, labels, expected):
    predictor = NeighborPredictor.fit(np.array(X, float)[:, None], np.array(labels), 3)
    values, probabilities, *_ = predictor.predict(ORIGIN, AggregationParams(2))
    assert values[0] == probabilities[0].argmax() == expected
    assert 0 < probabilities[0, expected] - probabilities[0, 1 - expected] < 1e-12


@pytest.mark.parametrize(
    "params",
    [
        AggregationParams(7),
        AggregationParams(5, weights="distance"),
        AggregationParams(9, weights="rank", class_weight="balanced"),
    ],
)
def test_predict_equal_probabilities_are_identical(params):
    X, labels, _, _ = reference.make_tied_data(3, n_rows=300, n_features=4, n_classes=2)
    positive = NeighborPredictor.fit(X, labels, 2).predict(None, params).probabilities[:, 1]
    assert np.diff(np.unique(positive[np.abs(positive - 0.5) > 1e-9])).min() > 1e-11


def test_predict_tiny_distances_do_not_overflow():
    predictor = NeighborPredictor.fit(np.array([[1e-170], [1e-160]]), np.arange(2), 2, p=1)
    actual = predictor.predict(ORIGIN, AggregationParams(2, weights="distance_squared"))
    assert_allclose(actual.probabilities[0], [1, 1e-20], rtol=1e-8)


def test_predict_without_neighbors_returns_mean_or_class_frequencies():
    X, queries = np.array([[0.0], [1], [2]]), np.array([[40.0], [0.25]])
    params = AggregationParams(radius=0.5)
    actual = NeighborPredictor.fit(X, np.array([1.0, 2, 6])).predict(queries, params)
    assert (actual.values.tolist(), actual.has_no_neighbors.tolist()) == ([3, 1], [True, False])
    assert actual.nearest_distances.tolist() == [np.inf, 0.25]
    predictor = pickle.loads(pickle.dumps(NeighborPredictor.fit(X, np.array([0, 2, 2]), 4)))
    actual = predictor.predict(queries, params)
    assert actual.values.tolist() == [2, 0]
    assert_allclose(actual.probabilities[0], [1 / 3, 0, 2 / 3, 0])


def test_callable_weights_equal_their_named_equivalents():
    X, _, targets, queries = reference.make_tied_data(4)
    predictor = NeighborPredictor.fit(X, targets)

    def invert_distances(d):
        with np.errstate(divide="ignore"):
            return 1 / d

    def reverse_ranks(d):
        return np.tile(np.arange(d.shape[1], 0, -1), (len(d), 1))

    for pair in (invert_distances, "distance"), (reverse_ranks, "rank"):
        actual, expected = (predictor.predict(queries, AggregationParams(6, None, w)) for w in pair)
        assert_allclose(actual.values, expected.values)
    with pytest.raises(UserError, match="a number for each distance"):
        predictor.predict(queries, AggregationParams(6, weights=np.sum))
    with pytest.raises(UserError, match="negative weight"):
        predictor.predict(queries, AggregationParams(6, weights=np.negative, **LOCAL_LINEAR))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "exactly one"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 2.5}, "an integer"),
        ({"radius": np.nan}, "at least 0"),
        ({"n_neighbors": 3, "weights": "distnace"}, "Did you mean 'distance'"),
        ({"radius": 1, "weights": "gaussian"}, "needs a k"),
        ({"n_neighbors": 3, "class_weight": "even"}, "balanced"),
        ({"n_neighbors": 3, "class_weight": {0: -1}}, "at least 0"),
        ({"n_neighbors": 3, "aggregation": "linear"}, "local_linear"),
        ({"n_neighbors": 3, "ridge": 0}, "ridge must be"),
    ],
)
def test_aggregation_params_invalid_value_raises(settings, message):
    with pytest.raises(UserError, match=message):
        AggregationParams(**settings)
