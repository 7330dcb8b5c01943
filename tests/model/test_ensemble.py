"""Ensemble selection, the shipped model of a run, and its refit."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from knn_lab.config.composition import compose_settings
from knn_lab.experiment.ensemble import select_ensemble
from knn_lab.experiment.preparation import prepare_experiment
from knn_lab.experiment.refit import fit_tuned_model, refit_configuration
from knn_lab.metric_learning import learner
from knn_lab.model.ensemble import select_ensemble_weights
from knn_lab.model.serialization import read_model, save_model
from knn_lab.tuning import fold_tasks
from knn_lab.tuning.executors import LocalExecutor
from knn_lab.tuning.search import Search
from knn_lab.tuning.trainer import Trainer
from tests.experiment.tables import make_classification_frame, make_regression_frame
from tests.model.models import SHORT_SEARCH, tune_in_directory

pytestmark = pytest.mark.filterwarnings("ignore::knn_lab.model.checks.FlaggedRowsWarning")

EXECUTOR = LocalExecutor(1)


def make_problem(frame, *overrides):
    settings = compose_settings(["dataset.target=y", *SHORT_SEARCH, *overrides])
    return prepare_experiment(settings, frame, None).problem


def select_members(search_result, directory=None, problem=None):
    problem = problem or search_result.final_problem
    trials, best = search_result.final_trials, search_result.best_candidate
    return select_ensemble(EXECUTOR, problem, trials, best, directory)[0]


@pytest.fixture(scope="module", params=[make_regression_frame, make_classification_frame])
def make_frame(request):
    return request.param


@pytest.fixture(scope="module")
def search_result(make_frame):
    return Search(make_problem(make_frame(), "ensemble.max_members=3")).run(EXECUTOR)


@pytest.mark.parametrize("seed", range(5))
def test_select_ensemble_weights_matches_direct_greedy_search(seed):
    rng = np.random.default_rng(seed)
    targets, row_weights = rng.normal(size=(80, 2)), rng.uniform(0.1, 3, 80)
    predictions = targets + rng.normal(size=(7, 80, 2)) * rng.uniform(0.5, 1.5, (7, 1, 1))

    def compute_loss(indices):
        return row_weights @ np.square(predictions[indices].mean(axis=0) - targets).sum(axis=1)

    path = []
    for _ in range(6):
        choices = set(path) if len(set(path)) == 3 else range(7)
        path.append(min(choices, key=lambda index: compute_loss([*path, index])))
    best = min((path[:size] for size in range(1, 7)), key=compute_loss)
    actual = select_ensemble_weights(list(predictions), targets, 3, row_weights)
    np.testing.assert_allclose(actual, np.bincount(best, minlength=7) / len(best))


def test_select_ensemble_weights_identical_candidates_give_one_member():
    weights = select_ensemble_weights([np.ones((5, 1))] * 3, np.zeros((5, 1)), 3)
    assert weights.tolist() == [1, 0, 0]


def test_select_ensemble_reports_members_and_gain(search_result):
    ensemble = select_members(search_result)
    weights = [member.weight for member in ensemble.members]
    assert 2 <= len(weights) <= 3 and weights == sorted(weights, reverse=True)
    assert sum(weights) == pytest.approx(1)
    for member in ensemble.members:
        assert search_result.trials[member.trial].transform_params.items() <= member.params.items()
    best_score = search_result.best_candidate.signed_fold_scores.mean()
    assert ensemble.cv_score - ensemble.gain == pytest.approx(best_score)


def test_ensemble_cv_score_equals_members_refitted_in_each_fold(search_result):
    problem = search_result.final_problem
    model, ensemble = fit_tuned_model(problem, search_result, EXECUTOR)
    scores = []
    for fold in problem.folds:
        trainer = Trainer(problem, fold.train)
        members = tuple(trainer.fit_member(member.params) for member in ensemble.members)
        output = replace(model, members=members).predict_encoded(
            problem.dataset.features[fold.valid]
        )
        scores.append(problem.scorer.score(problem.dataset.y[fold.valid], *output[:2]))
    assert np.mean(scores) == pytest.approx(ensemble.cv_score, rel=1e-12)


def test_select_ensemble_stored_predictions_need_no_fit(search_result, tmp_path, monkeypatch):
    expected = select_members(search_result, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(Trainer, "fit_transform")
        assert select_members(search_result, tmp_path) == expected
    (tmp_path / "out_of_fold.npz").write_bytes(b"PK\x03\x04 truncated")
    assert select_members(search_result, tmp_path) == expected


def test_select_ensemble_fold_blocks_change_no_member(search_result, monkeypatch):
    expected = select_members(search_result)
    monkeypatch.setattr(fold_tasks, "PAIRS_PER_BLOCK", 3000)
    assert select_members(search_result) == expected


def test_select_ensemble_memory_limit_reduces_members(search_result, monkeypatch):
    monkeypatch.setattr("knn_lab.experiment.ensemble.MAX_MEMBER_BYTES", 1000)
    assert len(select_members(search_result).members) == 1


def test_run_learns_each_transform_once_per_set_of_rows(monkeypatch):
    calls = []
    fit = learner.fit_neural_embedding
    monkeypatch.setattr(
        learner, "fit_neural_embedding", lambda *a, **k: calls.append(1) or fit(*a, **k)
    )
    overrides = ["search_space.projection=neural", "study.n_trials=1", "split.folds=2"]
    settings = compose_settings(
        ["dataset.target=y", "split.repeats=1", "ensemble.max_members=2", *overrides]
    )
    problem = prepare_experiment(settings, make_classification_frame(80), None).problem
    fit_tuned_model(problem, Search(problem).run(EXECUTOR), EXECUTOR)
    assert len(calls) == len(problem.folds) + 1


def test_refit_configuration_same_rows_reproduces_saved_model(search_result, make_frame, tmp_path):
    problem, queries = search_result.final_problem, make_frame(30, seed=1)
    model, _ = fit_tuned_model(problem, search_result, EXECUTOR)
    save_model(model, tmp_path)
    loaded = read_model(tmp_path)
    assert loaded.configuration == model.configuration
    refitted = refit_configuration(problem, loaded.configuration, EXECUTOR)
    for copy in (loaded, refitted):
        np.testing.assert_equal(copy.predict_all(queries, 0.8), model.predict_all(queries, 0.8))


def test_refit_configuration_few_rows_limits_n_neighbors(search_result, make_frame):
    model, _ = fit_tuned_model(search_result.final_problem, search_result, EXECUTOR)
    member_params = [params | {"n_neighbors": 100} for params in model.configuration.member_params]
    configuration = replace(model.configuration, member_params=member_params)
    problem = make_problem(make_frame(40, seed=2))
    refitted = refit_configuration(problem, configuration, EXECUTOR)
    assert refitted.members[0].aggregation.n_neighbors == problem.min_train_size
    assert len(refitted.training.y) == len(problem.rows)


def test_model_row_has_the_same_output_in_any_batch(search_result, make_frame):
    model, _ = fit_tuned_model(search_result.final_problem, search_result, EXECUTOR)
    queries = make_frame(50, seed=1)
    singles = [model.predict_all(queries[index : index + 1]) for index in range(5)]
    batch = model.predict_all(queries)
    for field in ("values", "probabilities", "sets"):
        if (expected := getattr(batch, field)) is not None:
            np.testing.assert_array_equal([getattr(one, field)[0] for one in singles], expected[:5])


def test_tune_fixed_parameters_bind_every_member(tmp_path):
    fixed = {"n_neighbors": 7, "weights": "distance", "class_weight": "balanced", "p": 1}
    overrides = [f"search_space.{name}={value}" for name, value in fixed.items()]
    result = tune_in_directory(
        tmp_path, make_classification_frame(), *overrides, "ensemble.max_members=5"
    )
    for params in result.saved_model.configuration.member_params:
        assert fixed.items() <= params.items()


@pytest.mark.parametrize("search_space", ["classic", "staged"])
def test_tune_plain_search_space_matches_sklearn_knn(search_space, tmp_path):
    frame, queries = make_classification_frame(), make_classification_frame(100, seed=1)
    overrides = [f"search_space={search_space}", "search_space.projection=none"]
    result = tune_in_directory(tmp_path, frame, *overrides, "search_space.n_neighbors=[5,9]")
    model = read_model(tmp_path / result.result_dir)
    metrics = json.loads((tmp_path / result.result_dir / "metrics.json").read_bytes())
    [member], params = model.members, metrics["best_params"]
    assert model.configuration.member_params == [params] and metrics["ensemble"]["gain"] == 0
    reference = KNeighborsClassifier(
        params["n_neighbors"], weights=params["weights"], p=params["p"]
    )
    reference.fit(member.points, model.decode(member.y))
    assert model.predict(queries).tolist() == reference.predict(model.transform(queries)).tolist()


def test_select_ensemble_one_se_ships_selected_candidate_alone(search_result):
    problem = search_result.final_problem
    study = replace(problem.settings.study, select="one_se")
    problem = replace(problem, settings=replace(problem.settings, study=study))
    [member] = select_members(search_result, problem=problem).members
    assert member.params == search_result.best_candidate.params
