"""KNNSearchCV against the separate fits of GridSearchCV, on the same estimators."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import config_context, neighbors
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import EfficiencyWarning, FitFailedWarning
from sklearn.metrics import f1_score, get_scorer_names, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from knn_lab import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNNSearchCV,
    NearestCentroid,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from knn_lab.aggregation.params import WEIGHT_FUNCTIONS
from knn_lab.config.scorer_names import SCORERS, get_canonical_name
from knn_lab.model_selection import folds
from knn_lab.neighbors.index import NeighborIndex
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore")
X, LABELS, TARGETS, _ = reference.make_tied_data(0)
STRING_LABELS = np.array(["pear", "fig", "apple"], dtype=object)[LABELS]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(X))
K_GRID = {"n_neighbors": [4, 1, 9]}


def compare_with_grid_search(estimator, grid, X, y, swept=True, fit=None, cause="", **settings):
    """Fit both searches, assert that all results but the times agree, and return ours."""
    settings.setdefault("cv", 2)
    with warnings.catch_warnings(record=True, action="always") as records:
        ours = KNNSearchCV(estimator, grid, **settings).fit(X, y, **fit or {})
    causes = [str(each.message) for each in records if each.category is EfficiencyWarning]
    assert [cause in each for each in causes] == [True] * (not np.all(swept))
    theirs = GridSearchCV(estimator, grid, **settings).fit(X, y, **fit or {})
    assert_array_equal(ours.swept_, swept)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        actual = ours.cv_results_[key]
        if key.startswith("param"):
            assert list(actual) == list(expected)
            assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None)
        elif key.endswith("_time"):
            assert actual.shape == expected.shape
        elif not key.startswith("rank"):
            assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, err_msg=key)
    public = {name for name in vars(theirs) if name.endswith("_")}
    assert public == {name for name in vars(ours) if name.endswith("_")} - {"swept_"}
    for name in public & {"best_index_", "best_score_", "n_splits_", "multimetric_"}:
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), nan_ok=True)
    return ours


def compute_manhattan(a, b):
    return np.abs(a - b).sum()


@pytest.mark.parametrize(
    "settings",
    [
        *({"p": p} for p in (0.5, 1, 2, 3)),
        *({"metric": name} for name in ("chebyshev", "seuclidean", "mahalanobis", "cosine")),
        *({"metric": name} for name in ("hamming", "canberra", "braycurtis", "haversine")),
        *({"metric": name} for name in ("nan_euclidean", "gower", "precomputed", "sqeuclidean")),
        {"metric": "wminkowski", "metric_params": {"w": [1, 2]}},
        {"metric": "minkowski", "metric_params": {"w": [1, 2]}},
        {"metric": compute_manhattan},
    ],
    ids=lambda settings: str(next(iter(settings.values())))[:14],
)
def test_scores_each_metric_and_kernel_equal_separate_fits(settings):
    rows = X[:40, :2].copy()
    if settings.get("metric") in ("nan_euclidean", "gower"):
        rows[::5, 0] = np.nan
    rows = cdist(rows, rows) if settings.get("metric") == "precomputed" else rows
    train, test = np.arange(25), np.arange(25, 40)
    part = (slice(None), train) if rows.shape[1] > 2 else slice(None)
    grid = {"n_neighbors": [2, 7], "weights": [*WEIGHT_FUNCTIONS, lambda d: 1 / (1 + d)]}
    for model, y, scoring, loss in (
        (KNeighborsClassifier, LABELS[:40], "accuracy", np.equal),
        (KNeighborsRegressor, TARGETS[:40], "neg_mean_absolute_error", lambda a, b: -abs(a - b)),
    ):
        search = KNNSearchCV(model(**settings), grid, cv=[(train, test)], scoring=scoring)
        results = search.fit(rows, y).cv_results_
        assert search.swept_.all()
        for params, score in zip(results["params"], results["mean_test_score"], strict=True):
            single = model(**settings, **params).fit(rows[train][part], y[train])
            assert score == pytest.approx(loss(single.predict(rows[test][part]), y[test]).mean())


def test_scores_without_ties_equal_sklearn_estimators():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(150, 4))
    y = (rows[:, 0] + rng.normal(size=150) > 0).astype(int)
    grid = {"n_neighbors": [1, 5, 9], "weights": ["uniform", "distance"], "p": [1, 2]}
    ours = KNNSearchCV(KNeighborsClassifier(), grid, cv=3).fit(rows, y)
    theirs = GridSearchCV(neighbors.KNeighborsClassifier(), grid, cv=3).fit(rows, y)
    for key in "mean_test_score", "std_test_score", "rank_test_score", "split2_test_score":
        assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(
        pickle.loads(pickle.dumps(ours)).predict_proba(rows), theirs.predict_proba(rows)
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "y", [LABELS % 2, STRING_LABELS, np.abs(TARGETS)], ids=["binary", "words", "real"]
)
def test_named_scorers_equal_grid_search(y, weighted):
    is_regression = y.dtype == float
    names = [name for name in get_scorer_names() if not name.endswith("_samples")]
    names = [n for n in names if SCORERS[get_canonical_name(n)].is_regression == is_regression]
    model = KNeighborsRegressor() if is_regression else KNeighborsClassifier()
    fit = {"sample_weight": WEIGHTS} if weighted else None
    cv = [(np.arange(30), np.arange(30, 60))]
    compare_with_grid_search(
        model, {"n_neighbors": [2, 9]}, X, y, fit=fit, scoring=names, refit=False, cv=cv
    )


def test_custom_scorers_equal_grid_search():
    y = pd.Series(np.where(LABELS == 1, "churn", "stay"), index=np.arange(len(X)) + 100)
    scoring = {
        "by_index": make_scorer(lambda t, p: t.index[t == p].to_numpy().sum()),
        "loss": make_scorer(
            lambda t, p, pos_label: np.abs((t == pos_label) - p).mean(),
            response_method="predict_proba",
            greater_is_better=False,
            pos_label="churn",
        ),
        "f1": make_scorer(f1_score, pos_label="churn"),
        "brier": "neg_brier_score",
    }
    compare_with_grid_search(
        KNeighborsClassifier(), K_GRID, X, y, scoring=scoring, refit="loss", return_train_score=True
    )


def test_fold_without_class_equals_grid_search():
    order = np.argsort(LABELS, kind="stable")
    scoring = ["balanced_accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr"]
    grid = {**K_GRID, "class_weight": [None, "balanced"]}
    model = KNeighborsClassifier()
    compare_with_grid_search(
        model, grid, X[order], LABELS[order], cv=KFold(4), scoring=scoring, refit=False
    )


def test_pipeline_with_grid_list_and_unsupported_step_equals_grid_search():
    pipeline = Pipeline(
        [("scale", StandardScaler()), ("pca", PCA()), ("m", KNeighborsClassifier())]
    )
    grid = [
        {"pca__n_components": [1, 2], "m__n_neighbors": [1, 6], "m__p": [1, 2]},
        {"scale": [MinMaxScaler(), "passthrough"], "pca": [None], "m__weights": ["rank"]},
        {"m": [DecisionTreeClassifier(random_state=0), KNeighborsClassifier(3)]},
    ]
    swept = [True] * 10 + [False, True]
    search = compare_with_grid_search(
        pipeline, grid, X, STRING_LABELS, swept, return_train_score=True
    )
    assert set(search.predict(X)) <= set(STRING_LABELS)


def test_supervised_step_with_fit_params_equals_grid_search():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1].astype(str)})
    encoder = TargetEncoder(cv=KFold(3))
    encode = make_column_transformer((encoder, ["b"]), remainder="passthrough")
    pipeline = Pipeline([("e", encode), ("s", StandardScaler()), ("m", KNeighborsRegressor())])
    fit = {"s__sample_weight": WEIGHTS[::-1], "m__sample_weight": WEIGHTS}
    compare_with_grid_search(
        pipeline, {"m__n_neighbors": [2, 5]}, frame, TARGETS, fit=fit, return_train_score=True
    )


def test_in_place_step_transforms_each_row_once():
    results = [
        KNNSearchCV(
            Pipeline([("s", StandardScaler(copy=copy)), ("m", KNeighborsRegressor())]),
            {"m__p": [1, 2]},
            return_train_score=True,
            refit=False,
        )
        .fit(X * [1, 5, 50], TARGETS)
        .cv_results_
        for copy in (True, False)
    ]
    for key in "mean_test_score", "mean_train_score":
        assert_allclose(results[0][key], results[1][key])


@pytest.mark.parametrize("scoring", ["average_precision", "neg_brier_score", "f1", "roc_auc"])
def test_first_label_as_positive_class_equals_grid_search(scoring):
    y = pd.Series(LABELS % 2 + 1, dtype="category")
    masks = [(np.arange(60) < 40, np.arange(60) >= 40)]
    compare_with_grid_search(KNeighborsClassifier(), K_GRID, X, y, scoring=scoring, cv=masks)


def test_groups_sparse_input_and_callable_refit_equal_grid_search():
    fit = {"groups": np.arange(len(X)) % 7, "sample_weight": np.round(WEIGHTS - 0.1)}
    compare_with_grid_search(
        KNeighborsRegressor(), K_GRID, sparse.csr_array(X), TARGETS, fit=fit, cv=GroupKFold(3)
    )
    search = compare_with_grid_search(
        KNeighborsClassifier(),
        K_GRID,
        X.tolist(),
        LABELS[:, None],
        cv=TimeSeriesSplit(2),
        refit=lambda _: 2,
    )
    assert search.best_estimator_.n_neighbors == 9
    assert cross_val_score(clone(search), X, LABELS, cv=2).shape == (2,)


@pytest.fixture
def searched_k_values(monkeypatch):
    """Record the k of each nearest-neighbor search."""
    k_values, search = [], NeighborIndex.map_nearest

    def record_search(index, queries, k, *arguments, **options):
        k_values.append(k)
        return search(index, queries, k, *arguments, **options)

    monkeypatch.setattr(NeighborIndex, "map_nearest", record_search)
    return k_values


def test_fit_searches_once_per_fold_and_metric(searched_k_values):
    grid = {
        **K_GRID,
        "weights": ["uniform", "distance"],
        "p": [1, 2],
        "algorithm": ["brute", "kd_tree"],
    }
    KNNSearchCV(KNeighborsClassifier(), grid, cv=3).fit(X, LABELS)
    assert searched_k_values == [9] * 6
    compare_with_grid_search(KNeighborsClassifier(), {**K_GRID, "leaf_size": [1, 9]}, X, LABELS)


@pytest.mark.parametrize(
    ("model", "y", "scoring"),
    [
        (KNeighborsClassifier(class_weight="balanced"), STRING_LABELS, ["accuracy", "f1_macro"]),
        (KNeighborsClassifier(), LABELS % 2, ["neg_brier_score", "neg_log_loss"]),
        (KNeighborsRegressor(), TARGETS, ["r2", "neg_root_mean_squared_error", "neg_max_error"]),
    ],
)
def test_leave_one_out_searches_once(model, y, scoring, searched_k_values):
    settings = {"cv": LeaveOneOut(), "scoring": scoring, "refit": False}
    KNNSearchCV(model, K_GRID, **settings).fit(X[:14], y[:14])
    assert searched_k_values == [10]
    compare_with_grid_search(model, {"n_neighbors": [2, 5]}, X[:14], y[:14], **settings)


def test_leave_one_out_refits_data_dependent_steps():
    settings = {"cv": LeaveOneOut(), "scoring": "neg_mean_squared_error"}
    rows = np.random.default_rng(0).lognormal(size=(12, 2))
    compare_with_grid_search(
        KNeighborsRegressor(2), {"metric": ["seuclidean"]}, rows, TARGETS[:12], **settings
    )
    pipeline = Pipeline([("s", MinMaxScaler()), ("m", KNeighborsRegressor(2))])
    compare_with_grid_search(pipeline, {"m__weights": ["distance"]}, rows, TARGETS[:12], **settings)


def test_radius_models_with_empty_neighborhoods_equal_grid_search():
    grid = {"radius": [0.01, 0.1, 0.3], "weights": ["uniform", "biweight"]}
    compare_with_grid_search(RadiusNeighborsRegressor(), grid, X, TARGETS, error_score=-9)
    grid = {"radius": [0.01, 0.3], "outlier_label": [None, "most_frequent", 1, -1]}
    scoring = ["accuracy", "f1", "f1_macro", "roc_auc"]
    compare_with_grid_search(
        RadiusNeighborsClassifier(), grid, X, LABELS % 2, scoring=scoring, refit="accuracy"
    )
    with pytest.raises(ValueError, match="No neighbors found"):
        KNNSearchCV(RadiusNeighborsClassifier(), grid, error_score="raise").fit(X, LABELS)


def test_unsupported_search_warns_with_cause_and_equals_grid_search():
    def score_with_estimator(estimator, X, y):
        return -estimator.kneighbors(X)[0].mean()

    def compare_unswept(model, y, cause, grid=K_GRID, **settings):
        compare_with_grid_search(model, grid, X, y, False, cause=cause, **settings)

    compare_unswept(
        KNeighborsClassifier(), LABELS, "fitted estimator", scoring=score_with_estimator
    )
    compare_unswept(KNeighborsRegressor(), np.column_stack([TARGETS, LABELS]), "2 outputs")
    compare_unswept(NearestCentroid(), LABELS, "NearestCentroid", {"shrink_threshold": [None, 0.2]})
    compare_unswept(neighbors.KNeighborsClassifier(), LABELS, "import KNeighborsClassifier from")
    with config_context(enable_metadata_routing=True):
        model = KNeighborsRegressor().set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        compare_unswept(model, TARGETS, "metadata routing", fit={"sample_weight": WEIGHTS})


def test_grids_of_numpy_scalars_equal_grid_search():
    grids = [{"p": np.arange(p, p + 2), "n_neighbors": np.array([2, 5])} for p in (1, 4, 2)]
    compare_with_grid_search(
        KNeighborsRegressor(), grids, X + WEIGHTS[:, None] ** [1, 2, 3], TARGETS
    )


@pytest.mark.parametrize("min_rows", [0, 10**6])
def test_scores_ignore_thread_count(min_rows, monkeypatch):
    monkeypatch.setattr(folds, "MIN_ROWS_FOR_INNER_THREADS", min_rows)
    serial, threaded = (
        KNNSearchCV(KNeighborsRegressor(), K_GRID, n_jobs=n_jobs).fit(X, TARGETS).cv_results_
        for n_jobs in (1, 3)
    )
    assert_array_equal(threaded["mean_test_score"], serial["mean_test_score"])


def test_failing_user_metric_warns_with_cause():
    def fail_always(a, b):
        raise ArithmeticError("undefined")

    grid, cause = {"metric": ["euclidean", fail_always]}, "ArithmeticError: undefined"
    compare_with_grid_search(KNeighborsRegressor(), grid, X, TARGETS, [True, False], cause=cause)


@pytest.mark.parametrize("cv", [3, LeaveOneOut()], ids=["k_fold", "leave_one_out"])
def test_local_linear_grid_shares_search_and_equals_grid_search(cv, searched_k_values):
    grids = [K_GRID, {"aggregation": ["local_linear"], "n_neighbors": [2, 9], "ridge": [0.1, 2]}]
    frame, fit = pd.DataFrame(X[:18]), {"sample_weight": np.arange(18) % 5}
    fit["sample_weight"] += cv != 3  # a split of one row needs a positive weight
    for model, y, scoring in (
        (KNeighborsClassifier(), LABELS[:18], "accuracy"),
        (KNeighborsRegressor(), TARGETS[:18], "neg_mean_absolute_error"),
    ):
        searched_k_values.clear()
        KNNSearchCV(model, grids, cv=cv, scoring=scoring).fit(frame, y, **fit)
        assert searched_k_values == ([9] * 3 if cv == 3 else [10])
        compare_with_grid_search(model, grids, frame, y, fit=fit, cv=cv, scoring=scoring)


def test_failing_candidate_gets_error_score_or_raises():
    grid = {"n_neighbors": [0, 3, 31], "algorithm": ["brute", "fast"]}
    with pytest.warns(FitFailedWarning, match="10 fits failed out of a total of 12"):
        compare_with_grid_search(
            KNeighborsClassifier(), grid, X, LABELS, [False, True] + [False] * 4, error_score=-1
        )
    with pytest.raises(ValueError, match="n_neighbors = 31"):
        KNNSearchCV(KNeighborsClassifier(31), {}, cv=2, error_score="raise").fit(X, LABELS)
    with pytest.raises(ValueError, match="Invalid parameter 'k'"):
        KNNSearchCV(KNeighborsClassifier(), {"k": [1]}).fit(X, LABELS)
    with pytest.raises(ValueError, match=r"All the 15 fits failed(.|\n)*NaN"):
        KNNSearchCV(KNeighborsClassifier(), K_GRID).fit(X * np.nan, LABELS)


def test_failing_scorer_gives_error_score_or_raises():
    def fail_if_constant(y_true, y_pred):
        if np.ptp(y_pred) == 0:
            raise ArithmeticError("constant")
        return np.std(y_pred)

    scoring, grid = make_scorer(fail_if_constant, greater_is_better=False), {"n_neighbors": [2, 30]}
    rows = np.zeros((60, 1))
    rows[::2] = 1
    with pytest.warns(UserWarning, match=r"Scoring failed(.|\n)*constant"):
        search = compare_with_grid_search(
            KNeighborsRegressor(), grid, rows, LABELS, scoring=scoring, error_score=-5
        )
    assert search.cv_results_["mean_test_score"][1] == -5
    with pytest.raises(ArithmeticError, match="constant"):
        search.set_params(error_score="raise").fit(rows, LABELS)
