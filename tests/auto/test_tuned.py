"""A model from `tune` or `load_model`, used through scikit-learn."""

import contextlib
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from knn_lab import UserError, load_model, tune
from knn_lab.tuning.search import Search

OVERRIDES = {
    "tracking": "none",
    "report": False,
    "baselines": False,
    "study": {"n_trials": 3, "index_trials": 0},
    "split.repeats": 1,
}


def make_table(seed, row_count=160):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "customer_id": rng.permutation(row_count),
            "signal": rng.uniform(1, 5, row_count),
            "noise": rng.uniform(1, 5, row_count),
            "region": rng.choice(["north", "south"], row_count),
        }
    )
    return X, 3 * X.signal + (X.region == "north") + rng.normal(0, 0.3, row_count)


def binarize(y):
    return np.where(y > 11, "high", "low")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    X, y = make_table(0)
    with contextlib.chdir(tmp_path_factory.mktemp("tuned")):
        return [tune(X.assign(y=target), "y", OVERRIDES) for target in (y, binarize(y))]


@pytest.fixture
def regressor(results):
    return load_model(results[0].result_dir)


@pytest.fixture
def classifier(results):
    return load_model(results[1].result_dir)


def test_estimator_type_and_score(regressor, classifier):
    X, y = make_table(1)
    assert is_regressor(regressor) and not hasattr(regressor, "predict_proba")
    assert is_classifier(classifier) and not hasattr(classifier, "predict_interval")
    assert list(regressor.feature_names_in_) == list(X)
    assert regressor.score(X, y) > 0.9
    assert classifier.score(X, binarize(y)) > 0.85


def test_permutation_importance_ranks_signal_first(regressor):
    X, y = make_table(1)
    importances = permutation_importance(regressor, X, y, n_repeats=2, random_state=0)
    by_column = dict(zip(X, importances.importances_mean, strict=True))
    assert by_column["signal"] > 1 > 0.1 > by_column["noise"]
    assert by_column["customer_id"] == 0


def test_partial_dependence_follows_signal(regressor, classifier):
    X, _ = make_table(1)
    dependence = partial_dependence(regressor, X, ["signal"], grid_resolution=4)
    slope = np.polyfit(dependence["grid_values"][0], dependence["average"][0], 1)[0]
    assert slope == pytest.approx(3, abs=0.4)
    [of_low] = partial_dependence(classifier, X, ["signal"], grid_resolution=4)["average"]
    assert of_low[0] > 0.9 > 0.1 > of_low[-1]


def test_frozen_estimator_is_not_refitted(classifier):
    X, y = make_table(1)
    frozen = clone(FrozenEstimator(classifier)).fit(X, binarize(-y))
    np.testing.assert_array_equal(frozen.predict_proba(X), classifier.predict_proba(X))
    assert CalibratedClassifierCV(frozen).fit(X, binarize(y)).score(X, binarize(y)) > 0.85


def test_clone_refits_configuration_without_search(regressor, monkeypatch, working_directory):
    monkeypatch.delattr(Search, "run")
    X, y = make_table(1)
    before, unfitted = regressor.predict(X), clone(regressor)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    refitted = unfitted.fit(X, y + 100)
    assert refitted.score(X, y + 100) > 0.9
    assert refitted.model_.configuration.member_params == regressor.configuration.member_params
    assert refitted.model_.schema.names == regressor.schema.names
    np.testing.assert_array_equal(regressor.predict(X), before)
    assert not list(working_directory.iterdir())


def test_cross_val_score_in_pipeline(results):
    X, y = make_table(1)
    pipeline = make_pipeline(FunctionTransformer(), results[1].model)
    assert cross_val_score(pipeline, X, binarize(y), cv=2, scoring="roc_auc").min() > 0.9


def test_transform_gives_space_of_kneighbors(regressor):
    X, _ = make_table(0)
    points = regressor.transform(X)
    distances, rows = regressor.kneighbors(X[:1], 3)
    p = regressor.configuration.member_params[0]["p"]
    np.testing.assert_allclose(np.linalg.norm(points[rows[0]] - points[0], p, 1), distances[0])


def test_fit_imports_user_scorer_only_with_trust(regressor):
    regressor.configuration.settings["scorer"]["name"] = "sklearn.metrics.r2_score"
    X, y = make_table(1)
    with pytest.raises(UserError, match="trust=True"):
        clone(regressor).fit(X, y)
    assert clone(regressor).set_params(trust=True).fit(X, y).score(X, y) > 0.9


def test_pickle_round_trip(classifier):
    X, _ = make_table(1)
    restored = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(restored.predict_proba(X), classifier.predict_proba(X))


def test_load_and_predict_import_no_heavy_library(results):
    script = (
        "import sys; from knn_lab import load_model;"
        "load_model(sys.argv[1]).predict({'signal': 2, 'noise': 2, 'region': 'north'});"
        "print(sys.modules.keys() & {'sklearn', 'hydra', 'optuna', 'mlflow', 'matplotlib'})"
    )
    command = [sys.executable, "-c", script, results[0].result_dir]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_predict_proba_of_mixed_case_labels_has_sorted_columns():
    X, y = make_table(0)
    labels = pd.qcut(y, 3, ["a10", "a9", "B"]).astype(str)
    model = tune(X, labels, OVERRIDES).model
    assert list(model.classes_) == ["B", "a10", "a9"]
    assert get_scorer("roc_auc_ovr")(model, X, labels) > 0.95
    assert model.predict_set(X)[labels == "B", 0].mean() > 0.8


def test_fit_without_id_column_or_target_name_succeeds():
    X, y = make_table(0)
    overrides = OVERRIDES | {"dataset": {"id": "customer_id", "keep": ["price"]}}
    model = tune(X.assign(price=y), "price", overrides).model
    features = X.drop(columns="customer_id")
    assert clone(model).fit(features, y).score(features, y) > 0.9


@pytest.mark.parametrize("index_name", ["day", None])
def test_tune_with_date_index_splits_by_time(index_name):
    X, y = make_table(0)
    X.index = pd.date_range("2020", periods=len(X), name=index_name)
    y = np.random.default_rng(0).normal(size=len(X)).cumsum()
    result = tune(X, y, OVERRIDES)
    assert result.test_predictions["row"].min() == 0.8 * len(X)
    expected = result.model.predict(X.reset_index())
    np.testing.assert_array_equal(result.model.predict(X), expected)
