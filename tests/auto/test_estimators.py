import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from knn_lab import AutoKNNClassifier, AutoKNNRegressor, UserError

# The default search space, with few trials and folds.
FAST = {"n_trials": 2, "cv": 2, "n_jobs": 1, "overrides": {"split.repeats": 1}}
EXCUSED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight scales a row's vote, while a repeated row also fills more of the k neighbors."
    ),
}


@pytest.fixture(autouse=True)
def assert_no_file_is_written(working_directory):
    yield
    assert not list(working_directory.iterdir())


def make_customers(row_count=150):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "spend": rng.normal(50, 10, row_count),
            "plan": rng.choice(["basic", "plus", None], row_count),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 999, row_count), "D"),
        },
        index=rng.permutation(row_count) + 1000,
    )
    return X, X.spend / 10 + 2 * (X.plan == "plus") + rng.normal(0, 0.2, row_count)


@parametrize_with_checks(
    [AutoKNNClassifier(**FAST), AutoKNNRegressor(**FAST)],
    expected_failed_checks=lambda estimator: EXCUSED_CHECKS,
    xfail_strict=True,
)
def test_check_estimator(estimator, check):
    check(estimator)


def test_cross_val_score_on_raw_frame():
    X, y = make_customers()
    assert cross_val_score(AutoKNNRegressor(**FAST), X, y, cv=2).min() > 0.8
    labels = np.where(y > y.median(), "high", "low")
    scores = cross_val_score(AutoKNNClassifier(**FAST), X, labels, cv=2, scoring="roc_auc")
    assert scores.min() > 0.9


def test_pipeline_step_as_predictor_and_as_transformer():
    X = np.random.default_rng(0).normal(size=(120, 3))
    y = X[:, 0] > 0
    classifier = make_pipeline(StandardScaler(), AutoKNNClassifier(**FAST)).fit(X, y)
    assert classifier.score(X, y) > 0.9
    clusterer = make_pipeline(AutoKNNClassifier(**FAST), KMeans(2, random_state=0)).fit(X, y)
    assert set(clusterer.predict(X)) == {0, 1}


@pytest.mark.parametrize("classes", [["NA", "None", "na"], [-999, 0, 10], ["01", "1", "1.0"]])
def test_classifier_keeps_labels_that_a_file_would_reinterpret(classes):
    X = np.random.default_rng(0).normal(size=(90, 2)) + 9 * (np.arange(90) % 3)[:, None]
    y = np.array(classes * 30)
    model = AutoKNNClassifier(**FAST).fit(X, y)
    np.testing.assert_array_equal(model.classes_, np.unique(y))
    np.testing.assert_array_equal(model.predict(X), y)
    assert model.predict_set(X)[np.arange(90), np.searchsorted(model.classes_, y)].all()
    explanation = model.explain(X[:1])
    assert explanation.weight.sum() == pytest.approx(1)
    assert explanation.target[explanation.weight.idxmax()] == classes[0]


def test_scorer_object_receives_labels():
    X, y = make_customers()
    labels = np.where(y > y.quantile(0.7), "left", "stayed")
    scoring = make_scorer(fbeta_score, beta=2, pos_label="left")
    assert AutoKNNClassifier(**FAST, scoring=scoring).fit(X, labels).best_score_ > 0.7


def test_groups_stay_in_one_fold():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(50), 3)
    X = rng.normal(size=(50, 4))[groups] + rng.normal(0, 0.01, (150, 4))
    y = rng.normal(size=50)[groups]
    model = AutoKNNRegressor(**FAST | {"cv": GroupKFold(3)})
    assert model.fit(X, y, groups=groups).best_score_ < 0.4
    assert model.set_params(cv=3).fit(X, y).best_score_ > 0.6


def test_fit_does_not_depend_on_row_order_or_threads():
    X, y = make_customers()
    model = AutoKNNRegressor(**FAST).fit(X, y)
    other = clone(model).set_params(n_jobs=2).fit(X[::-1], y[::-1])
    np.testing.assert_array_equal(other.predict(X), model.predict(X))
    low, high = model.predict_interval(X, level=0.8)
    assert np.mean((low <= y) & (y <= high)) > 0.7


def test_pickle_uses_public_name():
    X, y = make_customers()
    model = AutoKNNRegressor(**FAST).fit(X, y)
    content = pickle.dumps(model)
    assert b"knn_lab.auto" not in content
    np.testing.assert_array_equal(pickle.loads(content).predict(X), model.predict(X))


def test_invalid_parameter_raises_in_fit():
    X, y = make_customers()
    with pytest.raises(UserError, match=r"study\.n_trials"):
        AutoKNNRegressor(n_trials=0).fit(X, y)


@pytest.mark.filterwarnings("ignore::knn_lab.model.checks.FlaggedRowsWarning")
def test_predict_proba_with_class_of_zero_weight_keeps_its_column():
    X, y = make_customers()
    labels = pd.qcut(y, 3, labels=False)
    model = AutoKNNClassifier(**FAST).fit(X, labels, sample_weight=1.0 * (labels != 1))
    assert list(model.predict_proba(X).max(axis=0) > 0) == [True, False, True]


def test_pipeline_set_output_gives_named_columns():
    X, y = make_customers()
    pipeline = make_pipeline(StandardScaler(), AutoKNNRegressor(**FAST))
    transformed = pipeline.set_output(transform="pandas").fit_transform(X[["spend"]], y)
    assert transformed.columns[0] == "autoknnregressor0" and transformed.index.equals(X.index)


def test_fit_with_missing_code_equal_to_class_index_keeps_class():
    X, y = make_customers()
    overrides = {**FAST["overrides"], "dataset.missing": [0]}
    labels = pd.qcut(y, 3, list("abc"))
    model = AutoKNNClassifier(**FAST | {"overrides": overrides}).fit(X, labels)
    assert set(model.predict(X)) == set("abc")
