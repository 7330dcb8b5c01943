"""A row of sample weight 0 is no neighbor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.ensemble import BaggingClassifier

from knn_lab import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from tests import reference

X, LABELS, TARGETS, QUERIES = reference.make_tied_data(0)
WEIGHTS = np.random.default_rng(0).integers(0, 3, len(X))
KEPT = np.flatnonzero(WEIGHTS)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(class_weight="balanced"),
        KNeighborsClassifier(weights="triangular", metric="cosine"),
        RadiusNeighborsClassifier(0.08, outlier_label="most_frequent"),
        KNeighborsRegressor(metric="seuclidean"),
        RadiusNeighborsRegressor(0.3, weights="distance"),
    ],
)
def test_fit_zero_weight_equals_removing_row(model, convert):
    actual = clone(model).fit(convert(X), LABELS, WEIGHTS)
    expected = clone(model).fit(convert(X[KEPT]), LABELS[KEPT], WEIGHTS[KEPT])
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert_array_equal(getattr(actual, method)(QUERIES), getattr(expected, method)(QUERIES))


def test_fit_zero_weight_with_precomputed_distances_equals_features():
    train, test = (reference.compute_distances(rows, X) for rows in (X, QUERIES))
    actual = KNeighborsRegressor(metric="precomputed").fit(train, TARGETS, WEIGHTS)
    expected = KNeighborsRegressor().fit(X, TARGETS, WEIGHTS)
    assert_allclose(actual.predict(test), expected.predict(QUERIES))
    assert_allclose(actual.predict(None), expected.predict(None))


def test_neighbor_queries_skip_zero_weight_rows_and_keep_indices():
    data = [[0], [1], [3], [7]], [0, 0, 0, 0], [1, 0, 1, 1]
    model = KNeighborsRegressor(2).fit(*data)
    assert model.kneighbors([[1]], return_distance=False).tolist() == [[0, 2]]
    assert model.kneighbors(return_distance=False).tolist() == [[2, 3], [0, 2], [0, 3], [2, 0]]
    model = RadiusNeighborsRegressor(3).fit(*data)
    assert model.radius_neighbors([[1]], return_distance=False)[0].tolist() == [0, 2]
    assert [rows.tolist() for rows in model.radius_neighbors()[1]] == [[2], [0, 2], [0], []]


def test_bagging_on_small_samples_is_as_accurate_as_sklearn():
    X, y = load_digits(return_X_y=True)
    actual, expected = (
        BaggingClassifier(model_type(1), max_samples=0.1, random_state=0)
        .fit(X[::2], y[::2])
        .score(X[1::2], y[1::2])
        for model_type in (KNeighborsClassifier, neighbors.KNeighborsClassifier)
    )
    assert actual > max(0.9, expected - 0.02)
