"""The estimators are drop-in replacements for scikit-learn's."""

import doctest
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import DistanceMetric
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import knn_lab
from knn_lab import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNNSearchCV,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    estimators,
)

SUPERVISED = [
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
]
EXPECTED_FAILURES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")],
    "A weight of 2 doubles a neighbor's weight, but a repeated row occupies two of the k ranks.",
)
rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(120, 4)), rng.normal(size=(25, 4)) / 2
LABELS, TARGETS = rng.choice(["no", "yes"], 120), rng.normal(size=120)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        *(model_type() for model_type in (*SUPERVISED, NearestNeighbors)),
        KNeighborsRegressor(metric="precomputed"),
        KNeighborsRegressor(aggregation="local_linear"),
        KNNSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 2]}, cv=2, error_score="raise"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    failed = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    assert len(results) > 30
    assert not failed


def test_predict_without_neighbors_uses_class_weight_dict_as_prior():
    rows, labels = [[0], [1], [2], [3]], ["a", "a", "a", "b"]
    weighted = RadiusNeighborsClassifier(class_weight={"b": 9}).fit(rows, labels)
    with pytest.warns(UserWarning, match="class_weight favors"):
        assert_allclose(weighted.predict_proba([[50]]), [[0.25, 0.75]])
    assert weighted.set_params(outlier_label="a").fit(rows, labels).predict([[50]]) == ["a"]
    with pytest.raises(ValueError, match="No neighbors found"):
        RadiusNeighborsClassifier(class_weight="balanced").fit(rows, labels).predict([[50]])


@pytest.mark.filterwarnings("ignore")
def test_search_cv_without_neighbors_equals_separate_fits():
    grid = {"radius": [0.5, 9], "class_weight": [None, {"yes": 5}]}
    ours, separate = (
        model_type(RadiusNeighborsClassifier(), grid).fit(X, LABELS).cv_results_["mean_test_score"]
        for model_type in (KNNSearchCV, GridSearchCV)
    )
    assert_allclose(ours, separate)
    assert np.isnan(ours).tolist() == [True, False, False, False]


@pytest.mark.parametrize("name", estimators.__all__)
def test_signature_starts_with_sklearn_parameters(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(model_type).parameters.values()]
        for model_type in (getattr(knn_lab, name), getattr(neighbors, name))
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("model_type", SUPERVISED)
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize("outputs", [1, 2])
def test_predict_without_ties_equals_sklearn(model_type, weights, outputs):
    is_radius = "Radius" in model_type.__name__
    settings = {"radius": 3.5} if is_radius else {"n_neighbors": 7}
    y = LABELS if hasattr(model_type, "predict_proba") else TARGETS
    y = y if outputs == 1 else np.column_stack([y, y[::-1]])
    ours, theirs = (
        constructor(**settings, weights=weights, p=1.5).fit(X, y)
        for constructor in (model_type, getattr(neighbors, model_type.__name__))
    )
    for queries in [QUERIES] if is_radius else [QUERIES, None]:
        if not hasattr(model_type, "predict_proba"):
            assert_allclose(ours.predict(queries), theirs.predict(queries))
            continue
        probabilities = np.array(theirs.predict_proba(queries))
        assert_allclose(ours.predict_proba(queries), probabilities, atol=1e-12)
        is_untied = (probabilities[..., 0] != 0.5).T
        assert_array_equal(ours.predict(queries)[is_untied], theirs.predict(queries)[is_untied])


@pytest.mark.parametrize(
    "settings",
    [{}, {"p": 1}, {"p": 3}, {"p": np.inf}, {"metric": "cosine"}, {"metric": "manhattan"}],
)
def test_fitted_attributes_equal_sklearn(settings):
    frame = pd.DataFrame(X, columns=list("abcd"))
    ours = KNeighborsClassifier(**settings).fit(frame, LABELS)
    theirs = neighbors.KNeighborsClassifier(**settings).fit(frame, LABELS)
    for name in [name for name in vars(theirs) if name.endswith("_")]:
        assert_array_equal(getattr(ours, name), getattr(theirs, name), err_msg=name)


@pytest.mark.parametrize("queries", [QUERIES, None])
def test_neighbors_and_graphs_equal_sklearn(queries):
    ours, theirs = NearestNeighbors().fit(X), neighbors.NearestNeighbors().fit(X)
    assert_allclose(ours.kneighbors(queries, 4), theirs.kneighbors(queries, 4))
    expected = theirs.radius_neighbors(queries, sort_results=True)
    for actual_part, expected_part in zip(ours.radius_neighbors(queries), expected, strict=True):
        assert actual_part.dtype == object
        assert list(map(len, actual_part)) == list(map(len, expected_part))
        assert_allclose(np.concatenate(actual_part), np.concatenate(expected_part))
    for name in "kneighbors_graph", "radius_neighbors_graph":
        for mode in "connectivity", "distance":
            actual, expected = (
                getattr(model, name)(queries, mode=mode) for model in (ours, theirs)
            )
            assert type(actual) is type(expected)
            assert_allclose(actual.toarray(), expected.toarray())


@pytest.mark.parametrize("name", ["kneighbors_graph", "radius_neighbors_graph"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
def test_graph_functions_equal_sklearn(name, include_self):
    expected = getattr(neighbors, name)(X, 2, p=1, include_self=include_self).toarray()
    for source in X, NearestNeighbors(p=1).fit(X):
        actual = getattr(knn_lab, name)(source, 2, p=1, include_self=include_self)
        assert_array_equal(actual.toarray(), expected)
    with pytest.raises(ValueError, match="the estimator has p=1"):
        getattr(knn_lab, name)(source, 2)


def test_predict_precomputed_matrix_or_graph_equals_features():
    expected = KNeighborsRegressor().fit(X, TARGETS).predict(QUERIES)
    search = NearestNeighbors().fit(X)
    for k, convert in (120, sparse.csr_matrix.toarray), (8, sparse.csr_matrix):
        train, test = (convert(search.kneighbors_graph(Z, k, "distance")) for Z in (X, QUERIES))
        model = KNeighborsRegressor(metric="precomputed").fit(train, TARGETS)
        assert_allclose(model.predict(test), expected)


@pytest.mark.parametrize(
    ("outlier_label", "predicted", "probabilities"),
    [("most_frequent", "b", [0, 1]), ("a", "a", [1, 0]), ("unknown", "unknown", [0, 0])],
)
@pytest.mark.filterwarnings("ignore:Outlier label unknown is not in training classes")
def test_predict_without_neighbors_returns_outlier_label(outlier_label, predicted, probabilities):
    model = RadiusNeighborsClassifier(outlier_label=outlier_label)
    model.fit([[0], [5], [6]], ["a", "b", "b"])
    assert model.predict([[0], [40]]).tolist() == ["a", predicted]
    assert model.predict_proba([[0], [40]]).tolist() == [[1, 0], probabilities]
    assert model.outlier_label_ == [predicted]


def test_predict_without_neighbors_or_outlier_label_raises():
    with pytest.raises(ValueError, match=r"1 of 2 samples \(rows 1\).*outlier_label"):
        RadiusNeighborsClassifier().fit([[0], [5]], [0, 1]).predict([[0], [40]])
    model = KNeighborsClassifier(1, metric="nan_euclidean").fit([[0.0], [5.0]], [0, 1])
    with pytest.raises(ValueError, match="defined distance"):
        model.predict([[np.nan]])


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (RadiusNeighborsClassifier(weights="rank"), ValueError, "needs a k"),
        (RadiusNeighborsClassifier(outlier_label=-1), TypeError, "dtype of outlier_label"),
        (KNeighborsClassifier(class_weight={"No": 2}), ValueError, "the classes are"),
        (KNeighborsClassifier(metric="euclid"), ValueError, "euclid"),
        (KNeighborsClassifier(p=0), ValueError, "p must be a number above 0"),
        (KNeighborsClassifier(n_jobs="all"), ValueError, "n_jobs must be"),
        (KNeighborsClassifier(weights=3), ValueError, "Unknown weights 3"),
        (KNeighborsClassifier(ridge=-1), ValueError, "ridge must be"),
        (KNeighborsClassifier(121), ValueError, "n_neighbors = 121"),
    ],
)
def test_fit_invalid_parameter_raises_and_leaves_no_model(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, LABELS)
    with pytest.raises(NotFittedError):
        model.predict(QUERIES)


def test_neighbors_of_zero_class_weight_fall_back_to_class_frequencies():
    model = KNeighborsClassifier(1, class_weight={"a": 0})
    model.fit([[0], [5], [6]], ["a", "a", "b"], sample_weight=[1, 1, 3])
    with pytest.warns(UserWarning, match="weight of 0"):
        assert model.predict_proba([[0]]).tolist() == [[0.4, 0.6]]


def test_fit_missing_label_raises():
    with pytest.raises(ValueError, match="must be a string, but one is None"):
        KNeighborsClassifier().fit(X, [*LABELS[1:], None])


def test_metric_object_equals_metric_name():
    actual, expected = (
        NearestNeighbors(metric=metric).fit(X).kneighbors(QUERIES)
        for metric in (DistanceMetric.get_metric("manhattan"), "manhattan")
    )
    assert_allclose(actual, expected)


def test_class_weight_is_keyed_by_label():
    model = KNeighborsClassifier(3, class_weight={"rare": 4})
    model.fit([[0], [1], [2]], ["usual", "usual", "rare"])
    assert model.predict_proba([[0]]).tolist() == [[2 / 3, 1 / 3]]


def test_set_params_aggregation_applies_without_refit():
    model = KNeighborsRegressor().fit(X, TARGETS).set_params(n_neighbors=9, weights="cos")
    expected = clone(model).fit(X, TARGETS).predict(QUERIES)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(QUERIES), expected)


def test_fit_copies_training_data():
    rows, targets = X.copy(), TARGETS.copy()
    model = KNeighborsRegressor().fit(rows, targets)
    before = model.predict(QUERIES), model.predict(None)
    rows[:] = targets[:] = 0
    assert_array_equal(model.predict(QUERIES), before[0])
    assert_array_equal(model.predict(None), before[1])


def test_predict_frame_checks_column_names():
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"a": "Float64", "b": "float32"})
    model = KNeighborsRegressor(1).fit(frame, TARGETS)
    assert_array_equal(model.predict(frame), TARGETS)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("dcba")])


def test_gower_accepts_strings_dates_and_missing_values():
    frame = pd.DataFrame(
        {
            "size": [0, 10, 5],
            "color": ["red", "blue", None],
            "day": pd.to_datetime(["2020-01-01", "2020-01-05", "2020-01-02"]),
        }
    )
    model = NearestNeighbors(n_neighbors=3, metric="gower").fit(frame)
    distances, rows = model.kneighbors(frame[:1].assign(color="green"))
    assert rows.tolist() == [[0, 2, 1]]
    assert_allclose(distances, [[1 / 3, (0.5 + 0.25) / 2, 1]])


@pytest.mark.parametrize("name", [*estimators.__all__[:2], *estimators.__all__[3:6], "KNNSearchCV"])
def test_docstring_example_passes(name):
    """pytest does not collect these, since the classes report the module `knn_lab`."""
    model_type = getattr(knn_lab, name)
    test = doctest.DocTestParser().get_doctest(
        model_type.__doc__, {name: model_type}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > failed == 0


def test_import_estimator_loads_no_experiment_framework():
    code = (
        "import sys; from knn_lab import KNeighborsClassifier, KNNSearchCV; "
        "assert not {'hydra', 'optuna', 'mlflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fit_accepts_tree_or_fitted_estimator():
    rows = np.random.default_rng(0).random((20, 3))
    expected = NearestNeighbors().fit(rows).kneighbors()
    for source in (
        neighbors.KDTree(rows),
        neighbors.BallTree(rows),
        NearestNeighbors().fit(rows),
        neighbors.NearestNeighbors().fit(rows),
    ):
        assert_array_equal(NearestNeighbors().fit(source).kneighbors(), expected)


def test_radius_neighbors_accepts_radius_per_query():
    search = NearestNeighbors().fit([[0], [1], [1], [3]])
    result = search.radius_neighbors([[0], [3]], [0.5, 2], return_distance=False)
    assert [rows.tolist() for rows in result] == [[0], [3, 1, 2]]
    result = search.radius_neighbors(None, [1, 0, 2, 0], return_distance=False)
    assert [rows.tolist() for rows in result] == [[1, 2], [2], [1, 0, 3], []]
    with pytest.raises(ValueError, match="one for each query"):
        search.radius_neighbors([[0]], [1, 2])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_precomputed_graph_with_too_few_neighbors_raises():
    rows, labels = np.random.default_rng(0).random((30, 2)), np.arange(30) % 2
    graph = knn_lab.kneighbors_graph(rows, 4, mode="distance", include_self=True)
    model = KNeighborsClassifier(4, metric="precomputed").fit(graph, labels)
    assert_array_equal(
        model.predict(graph), KNeighborsClassifier(4).fit(rows, labels).predict(rows)
    )
    for query in (lambda: model.predict(None), lambda: model.kneighbors(graph, 5)):
        with pytest.raises(ValueError, match="store only"):
            query()
    with pytest.raises(ValueError, match="store only"):
        KNNSearchCV(model, {"n_neighbors": [4]}, error_score="raise").fit(graph, labels)
