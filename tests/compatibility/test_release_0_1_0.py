"""Files that knn-lab 0.1.0 wrote open in this version and give the same predictions."""

import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from knn_lab import load_model
from knn_lab.cli.main import execute

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")
RESULT_NAMES = ["regression", "classification", "radius", "centroid"]
for_each_result = pytest.mark.parametrize("name", RESULT_NAMES)


@pytest.fixture(autouse=True)
def copy_release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE_DIRECTORY, tmp_path / "project"))


def read_table(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def read_json(path):
    return json.loads(Path(path).read_bytes())


def assert_predictions_equal(actual, expected):
    pd.testing.assert_series_equal(pd.Series(actual), expected, check_names=False, rtol=1e-9)


@for_each_result
def test_predict_command_matches_release(name):
    assert execute(["predict", name, "queries.csv", "-o", "out.csv", "--neighbors", "2"]) == 0
    expected = read_table(f"predictions/{name}.csv").drop(columns="flags")
    pd.testing.assert_frame_equal(read_table("out.csv")[expected.columns], expected, rtol=1e-9)


@for_each_result
def test_load_model_matches_release(name):
    model, queries = load_model(name), read_table("queries.csv")
    expected = read_table(f"predictions/{name}.csv")
    assert_predictions_equal(model.predict(queries), expected.prediction)
    np.testing.assert_array_equal(model.kneighbors(queries, 2)[1], expected.filter(like="_row"))
    if "prediction_low" in expected:
        intervals = np.transpose(model.predict_interval(queries))
        np.testing.assert_allclose(intervals, expected[["prediction_low", "prediction_high"]])
    else:
        np.testing.assert_allclose(model.predict_proba(queries), expected.filter(like="proba_"))


@for_each_result
def test_pyfunc_matches_release(name):
    predictions = mlflow.pyfunc.load_model(f"{name}/model").predict(read_table("queries.csv"))
    assert_predictions_equal(predictions, read_table(f"predictions/{name}.csv").prediction)


def test_compare_lists_every_result(capsys):
    assert execute(["compare", *RESULT_NAMES]) == 0
    output = capsys.readouterr().out
    for name in RESULT_NAMES:
        assert f"{read_json(f'{name}/metrics.json')['test_score']:.4f}" in output


def test_sync_logs_scores_trials_and_models():
    assert execute(["sync", *RESULT_NAMES, "--experiment", "release"]) == 0
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    runs = client.search_runs([client.get_experiment_by_name("release").experiment_id])
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    expected_scores = [read_json(f"{name}/metrics.json")["test_score"] for name in RESULT_NAMES]
    assert sorted(run.data.metrics["test_score"] for run in parents) == sorted(expected_scores)
    trial_count = sum(len(read_json(f"{name}/run.json")["trials"]) for name in RESULT_NAMES)
    assert len(runs) - len(parents) == trial_count


@for_each_result
def test_stored_config_runs_again_in_its_directory(name):
    expected = read_json(f"{name}/metrics.json")
    overrides = ["tracking.enabled=false", "report=false", "baselines=false"]
    assert execute(["--config", f"{name}/config.yaml", *overrides]) == 0
    actual = read_json(f"{name}/metrics.json")
    assert actual["baselines"] == {}
    for key in ("task", "scorer", "n_train", "n_test"):
        assert actual[key] == expected[key]


def test_study_journal_opens():
    record = read_json("regression/run.json")
    backend = JournalFileBackend(f"studies/{record['identity']['study_key']}/journal.log")
    study = optuna.load_study(study_name="geometry", storage=JournalStorage(backend))
    assert study.best_value == pytest.approx(read_json("regression/metrics.json")["cv_score"])


@for_each_result
def test_refit_writes_current_format(name):
    source = read_json(f"{name}/run.json")["identity"]["source"]
    assert execute(["refit", name, source, "-o", "refitted", "tracking.enabled=false"]) == 0
    table = read_table(source)
    assert load_model("refitted").score(table, table.iloc[:, -1]) > 0.5
