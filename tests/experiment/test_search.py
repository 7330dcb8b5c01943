import contextlib

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from knn_lab import UserError, load_model
from knn_lab.config.parameters import TRANSFORM_PARAMETERS
from tests.experiment.tables import (
    have_identical_files,
    make_classification_frame,
    make_regression_frame,
    quick_tune,
)

pytestmark = pytest.mark.usefixtures("working_directory")
CLASSIC = "search_space=classic"
SINGLE_REPEAT = "split.repeats=1"


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("default")):
        return quick_tune(
            make_regression_frame(), SINGLE_REPEAT, "baselines=true", "study.index_trials=4"
        )


def test_search_default_starts_with_plain_knn_and_has_no_duplicates(default_run):
    trials = default_run.candidates.drop_duplicates("trial")
    assert len(trials.drop_duplicates(list(TRANSFORM_PARAMETERS))) == len(trials) > 8
    first = trials.iloc[0][["p", "scaling", "relevance", "projection"]]
    assert first.tolist() == [2, "standard", "none", "none"]


def test_search_fixed_parameters_bind_every_member():
    fixed = {"n_neighbors": 12, "weights": "distance", "metric": "minkowski", "p": 1}
    overrides = [f"search_space.{name}={value}" for name, value in fixed.items()]
    result = quick_tune(make_regression_frame(), SINGLE_REPEAT, "study.n_trials=4", *overrides)
    members = result.run_metrics.ensemble.members
    assert len(members) > 1
    assert all(member.params.items() >= fixed.items() for member in members)


def test_search_equivalent_params_are_evaluated_once():
    space = ["projection=pca", "scaling=[robust,minmax,quantile]", "p=[1,2]"]
    result = quick_tune(
        make_regression_frame(), CLASSIC, SINGLE_REPEAT, *(f"search_space.{each}" for each in space)
    )
    trials = result.candidates.drop_duplicates("trial")
    assert sorted(trials["scaling"]) == ["quantile", "quantile", "robust", "robust"]


@pytest.mark.parametrize("point_count", [4, 5])
def test_search_uncounted_space_stops_when_exhausted(point_count, monkeypatch):
    monkeypatch.setattr("knn_lab.tuning.space.MAX_COUNTED_POINTS", 2)
    space = f"search_space.p=range(1,{point_count + 1})"
    metrics = quick_tune(
        make_regression_frame(), CLASSIC, SINGLE_REPEAT, space, "study.n_trials=1000000"
    ).metrics
    assert (metrics["n_trials"], metrics["stopped_early"]) == (point_count, False)


def test_search_learned_transform_beats_plain_knn(default_run):
    knn = default_run.metrics["baselines"]["knn"]
    assert 1 - default_run.test_score < 0.5 * (1 - knn["test_score"])
    assert (knn["wins"], knn["within_noise"]) == (False, False)
    assert sum(default_run.feature_weights[name] for name in ("a", "b", "kind")) > 0.9


@pytest.mark.filterwarnings("ignore::knn_lab.model.checks.FlaggedRowsWarning")
def test_saved_model_reproduces_test_predictions(default_run):
    tested = default_run.test_predictions
    predicted = load_model(default_run.result_dir).predict(
        make_regression_frame().iloc[tested["row"]]
    )
    assert np.array_equal(predicted, tested["y_pred"])
    low, high = default_run.metrics["test_interval"]
    assert low < default_run.test_score < high


def test_journal_both_studies_load_in_optuna(default_run):
    (journal,) = default_run.result_dir.parents[2].glob(".knn_lab/studies/*/journal.log")
    storage = JournalStorage(JournalFileBackend(str(journal)))
    geometry, index = (
        optuna.load_study(study_name=name, storage=storage) for name in ("geometry", "index")
    )
    assert geometry.best_value == default_run.cv_score
    assert index.best_params["algorithm"] == default_run.speed["algorithm"]
    assert {trial.params["algorithm"] for trial in index.trials} >= {"brute"}
    assert not {"algorithm", "leaf_size"} & {*default_run.best_params, *default_run.candidates}


def test_search_scores_match_grid_search_cv():
    frame = make_regression_frame().drop(columns="kind")
    space = ["search_space.n_neighbors=[1,4,9]", "search_space.p=[1,3]"]
    result = quick_tune(frame, CLASSIC, *space, "split.splitter=KFold", "scorer=rmse")
    train = frame.iloc[result.train.rows]
    grid = {"p": [1, 3], "n_neighbors": [1, 4, 9], "weights": ["uniform", "distance"]}
    expected = GridSearchCV(
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        {f"kneighborsregressor__{name}": values for name, values in grid.items()},
        scoring="neg_root_mean_squared_error",
        cv=KFold(5),
    ).fit(train.drop(columns="y"), train["y"])
    actual = result.candidates.sort_values(
        ["n_neighbors", "p", "weights"], ascending=[True, True, False]
    )
    assert np.allclose(actual["mean_score"], -expected.cv_results_["mean_test_score"])
    assert result.cv_score == pytest.approx(-expected.best_score_)


def test_search_leave_one_out_matches_refitting():
    frame = make_regression_frame(60).drop(columns="kind")
    space = ["search_space.n_neighbors=3", "search_space.p=2", "search_space.weights=distance"]
    result = quick_tune(frame, CLASSIC, *space, "split=loo", "scorer=mae")
    train = frame.iloc[result.train.rows]
    X, y = StandardScaler().fit_transform(train.drop(columns="y")), train["y"]
    predicted = cross_val_predict(
        KNeighborsRegressor(3, weights="distance"), X, y, cv=LeaveOneOut()
    )
    assert result.cv_score == pytest.approx(np.abs(predicted - y).mean())


def test_search_row_order_column_order_and_threads_change_no_score(working_directory):
    frame = make_classification_frame()
    first = quick_tune(frame, SINGLE_REPEAT, "study.n_trials=10", "output_dir=first")
    (working_directory / ".knn_lab").rename(working_directory / "old_studies")
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    second = quick_tune(
        shuffled, SINGLE_REPEAT, "study.n_trials=10", "n_jobs=1", "output_dir=second"
    )
    assert have_identical_files(
        first.result_dir, second.result_dir, ["metrics.json", "candidates.csv"]
    )


def test_staged_search_fixes_best_params_per_stage():
    result = quick_tune(
        make_regression_frame(), "search_space=staged", "scorer=half_r2", SINGLE_REPEAT
    )
    first, second, *third = (rows for _, rows in result.candidates.groupby("trial"))
    best_k = first.loc[first["mean_score"].idxmax(), "n_neighbors"]
    assert set(first["weights"]) == {"uniform"}
    assert second[["n_neighbors", "weights"]].to_numpy().tolist() == [
        [best_k, "uniform"],
        [best_k, "distance"],
    ]
    assert [rows["p"].item() for rows in third] == [1, 1.5, 2, 2.5, 3, 4, 5]
    assert [timing["algorithm"] for timing in result.speed["timings"][:3]] == [
        "brute",
        "kd_tree",
        "ball_tree",
    ]
    assert result.test_score == pytest.approx(result.metrics["test_metrics"]["r2"] / 2)


@pytest.mark.parametrize(
    ("model", "setting"), [("radius", "radius"), ("centroid", "shrink_threshold")]
)
def test_search_radius_and_centroid_models_are_tuned(model, setting):
    result = quick_tune(
        make_classification_frame(), f"model={model}", "study.n_trials=4", SINGLE_REPEAT
    )
    assert result.candidates[setting].nunique() > 4
    assert result.test_score > 0.8


@pytest.mark.parametrize(
    "override",
    [
        "metric=gower",
        "metric=mahalanobis",
        "metric=nan_euclidean",
        "metric=canberra",
        "search_space.p=inf",
    ],
)
def test_search_other_metrics_handle_missing_values(override):
    frame = make_regression_frame(n_noise=0)
    frame.loc[::17, "b"] = np.nan
    assert quick_tune(frame, CLASSIC, override, "study.n_trials=1", SINGLE_REPEAT).test_score > 0.7


def test_metric_weights_by_name_apply_to_columns():
    weights = [f"metric.params.w.noise{i}=0" for i in range(3)]
    settings = [CLASSIC, "search_space.p=2", SINGLE_REPEAT]
    ignored = quick_tune(make_regression_frame(), *settings, *weights, "split.splitter=KFold")
    noisy = quick_tune(make_regression_frame(), *settings, "split.splitter=KFold")
    assert ignored.cv_score > 0.9 > noisy.cv_score


def test_search_precomputed_matrix_matches_points():
    frame = make_regression_frame(60, n_noise=0).drop(columns="kind")
    points = frame[["a", "b"]].to_numpy()
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    matrix = frame[["y"]].assign(**{f"to{i}": column for i, column in enumerate(distances.T)})
    settings = [CLASSIC, "split.splitter=KFold", "search_space.scaling=none"]
    direct = quick_tune(frame, *settings, "metric=euclidean")
    precomputed = quick_tune(matrix, *settings, "metric=precomputed", "study.index_trials=2")
    assert (precomputed.cv_score, precomputed.test_score) == pytest.approx(
        (direct.cv_score, direct.test_score)
    )


def test_search_haversine_degrees_match_radians():
    frame = make_regression_frame(n_noise=0).drop(columns="kind") * [30, 80, 1]
    radians = frame.assign(a=np.radians(frame["a"]), b=np.radians(frame["b"]))
    scores = [quick_tune(each, CLASSIC, "metric=haversine").cv_score for each in (frame, radians)]
    assert scores[0] == pytest.approx(scores[1])


def test_search_make_scorer_keeps_options_and_direction():
    def tune_pinball(alpha):
        scorer = make_scorer(mean_pinball_loss, alpha=alpha, greater_is_better=False)
        return quick_tune(
            make_regression_frame(), CLASSIC, "study.n_trials=1", SINGLE_REPEAT, scorer=scorer
        )

    low, high = tune_pinball(0.1), tune_pinball(0.9)
    tested = high.test_predictions
    assert high.test_score == mean_pinball_loss(tested["y_true"], tested["y_pred"], alpha=0.9)
    assert low.cv_score == low.candidates["mean_score"].min() != high.cv_score


def test_search_large_table_subsamples_then_uses_all_rows():
    overrides = ["study.sample_rows=200", "study.n_trials=5"]
    result = quick_tune(make_regression_frame(1000), CLASSIC, *overrides)
    rows = result.candidates.drop_duplicates("trial")["rows"]
    assert sorted(rows) == [200, 200, 800, 800, 800]
    assert result.candidates.query("selected")["rows"].item() == 800
    assert (result.metrics["search_rows"], len(result.saved_model.training.y)) == (200, 800)


def test_search_query_blocks_match_single_block(monkeypatch, working_directory):
    single_block = quick_tune(
        make_classification_frame(), CLASSIC, "study.n_trials=2", "scorer=roc_auc"
    )
    (working_directory / ".knn_lab").rename(working_directory / "old_studies")
    monkeypatch.setattr("knn_lab.tuning.fold_tasks.PAIRS_PER_BLOCK", 2000)
    in_blocks = quick_tune(
        make_classification_frame(), CLASSIC, "study.n_trials=2", "scorer=roc_auc"
    )
    assert in_blocks.candidates.equals(single_block.candidates)


def test_search_tiny_table_caps_n_neighbors():
    result = quick_tune(
        make_regression_frame(12),
        "search_space.n_neighbors=[1,50]",
        "study.n_trials=4",
        SINGLE_REPEAT,
    )
    assert set(result.candidates["n_neighbors"]) == {1, 6}


def test_search_poisson_deviance_accepts_zero_counts():
    frame = make_regression_frame().assign(y=np.random.default_rng(0).poisson(2, 240))
    settings = ["scorer=neg_mean_poisson_deviance", "dataset.task=regression", "study.n_trials=1"]
    assert 0.8 < quick_tune(frame, CLASSIC, SINGLE_REPEAT, *settings).cv_score < 1.5


def test_search_best_value_at_range_edge_is_reported():
    result = quick_tune(
        make_regression_frame(), CLASSIC, "search_space.n_neighbors=[1,2]", "search_space.p=2"
    )
    assert result.metrics["at_edge"] == {"n_neighbors": "high"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=centroid"], "predicts classes"),
        (["metric=haversine"], "two columns"),
        (["metric=precomputed"], "one column of distances for each row"),
        (["metric.params.w.kinds=2"], "Did you mean 'kind'"),
        (["split=loo", "search_space.projection=nca"], "not from the target"),
    ],
)
def test_search_incompatible_settings_raise(overrides, message):
    with pytest.raises(UserError, match=message):
        quick_tune(make_regression_frame(), *overrides)
