"""Examples with known results, and inputs that commonly expose faults in kNN libraries."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import knn_lab
from knn_lab import KNeighborsClassifier, KNNSearchCV, NearestNeighbors

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())
POINTS = np.array([(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)])
each_algorithm = pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])


@each_algorithm
@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_edge_case_gives_expected_result(case, algorithm):
    family = "RadiusNeighbors" if "radius" in case["params"] else "KNeighbors"
    task = "Regressor" if case["task"] == "regression" else "Classifier"
    model = getattr(knn_lab, family + task)(**case["params"], algorithm=algorithm, leaf_size=1)
    X, query = (np.array(case[key], dtype=float) for key in ("X", "query"))
    if case.get("sparse"):
        X, query = sparse.csr_matrix(X), sparse.csr_matrix(query)
    if case["expected"] == "error in fit":
        with pytest.raises(ValueError, match=r"n_neighbors = 4 .* n_samples = 3"):
            model.fit(X, case["y"])
    elif case["expected"] == "NaN":
        with pytest.warns(UserWarning, match="No neighbors found"):
            assert np.isnan(model.fit(X, case["y"]).predict(query)).all()
    else:
        assert model.fit(X, case["y"]).predict(query)[0] == pytest.approx(case["expected"])


def test_predict_four_collinear_points():
    assert KNeighborsClassifier(2).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[6]]) == [1]


def test_predict_film_genres():
    films = {
        "comedy": [(39, 0, 31), (21, 17, 5), (45, 2, 9)],
        "action": [(3, 2, 65), (5, 2, 57)],
        "romance": [(2, 3, 55), (9, 38, 2), (8, 34, 17)],
    }
    X, y = zip(*[(film, genre) for genre, rows in films.items() for film in rows], strict=True)
    model, query = KNeighborsClassifier(5).fit(X, y), [(23, 3, 17)]
    assert model.predict(query) == ["comedy"]
    assert model.predict_proba(query).tolist() == [[0, 0.6, 0.4]]
    assert_allclose(model.kneighbors(query)[0], [[18.55, 21.47, 23.43, 34.44, 40.57]], atol=0.005)


@each_algorithm
def test_kneighbors_six_planar_points(algorithm):
    model = NearestNeighbors(algorithm=algorithm, leaf_size=1).fit(POINTS)
    distances, rows = model.kneighbors([(2.1, 3.1)], 1)
    assert POINTS[rows[0]].tolist() == [[2, 3]]
    assert_allclose(distances, [[0.141421]], atol=5e-7)
    distances, rows = model.kneighbors([(2, 4.5)], 3)
    assert POINTS[rows[0]].tolist() == [[2, 3], [5, 4], [4, 7]]
    assert_allclose(distances, [[1.5, 3.041, 3.202]], atol=5e-4)


@pytest.fixture
def iris():
    return train_test_split(*load_iris(return_X_y=True), random_state=22)


def test_search_cv_iris_scaled_once(iris):
    X_train, X_test, y_train, y_test = iris
    scaler = StandardScaler().fit(X_train)
    search = KNNSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5]}, cv=3)
    search.fit(scaler.transform(X_train), y_train)
    assert_allclose(search.cv_results_["mean_test_score"], [0.964201, 0.946183, 0.97321], atol=5e-7)
    assert search.best_params_ == {"n_neighbors": 5}
    assert search.score(scaler.transform(X_test), y_test) == pytest.approx(0.947368, abs=5e-7)


def test_search_cv_iris_scaled_in_each_fold(iris):
    X_train, _, y_train, _ = iris
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier())
    search = KNNSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 3, 5]}, cv=3)
    scores = search.fit(X_train, y_train).cv_results_["mean_test_score"]
    assert_allclose(scores, [0.964201, 0.946183, 0.964201], atol=5e-7)


def test_one_neighbor_error_is_within_cover_hart_bounds():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 12_000)
    X = rng.normal(size=(len(y), 2)) + y[:, None] * [2.0, 0.0]
    bayes = stats.norm.cdf(-1)
    error = 1 - KNeighborsClassifier(1).fit(X[:8000], y[:8000]).score(X[8000:], y[8000:])
    assert bayes < error < 2 * bayes * (1 - bayes)
