"""What a real SQLite store receives. The synchronizer runs in this process, which is quicker."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import mlflow
import pytest

from knn_lab.config.tracking import TrackingSettings
from knn_lab.results.record import read_record
from knn_lab.tracking.packaging import write_environment
from knn_lab.tracking.synchronizer import RunSynchronizer
from knn_lab.tracking.watchdog import RequestWatchdog
from tests.tracking.fixtures import make_identity, make_trial, make_trials, read_store, write_result

RELEASE_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "release_0_1_0"
RELEASE_RUNS = Path(__file__).with_name("release_0_1_0_runs.json")


class SimulatedKill(BaseException):
    pass


class InterruptingWatchdog(RequestWatchdog):
    """Raises `SimulatedKill` after a given number of requests."""

    def __init__(self, request_count):
        super().__init__(5)
        self.remaining_count = request_count

    def time_request(self):
        self.remaining_count -= 1
        if self.remaining_count < 0:
            raise SimulatedKill
        return super().time_request()


@pytest.fixture
def synchronize(database, tmp_path, monkeypatch):
    def synchronize(identity, trials, directory=None, watchdog=None, project=tmp_path, **settings):
        uri = f"sqlite:///{quote(str(project))}/mlflow.db"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)  # as the worker does
        directory = directory or write_result(project / "result", identity, trials)
        settings = TrackingSettings(uri=uri, **settings)
        watchdog = watchdog or RequestWatchdog(5)
        with RunSynchronizer(settings, watchdog) as synchronizer:
            synchronizer.begin(identity)
            for trial in trials:
                synchronizer.log_trial(trial)
            return synchronizer.finish(directory)

    return synchronize


def read_artifact(uri, name):
    return Path(mlflow.artifacts.download_artifacts(uri), name).read_text()


def count_rows(database):
    tables = ("runs", "metrics", "params", "inputs", "logged_models", "model_versions")
    with closing(sqlite3.connect(database)) as connection:
        return [connection.execute(f"SELECT count(*) FROM {name}").fetchone() for name in tables]


def test_parent_run_has_config_scores_dataset_and_files(synchronize, tmp_path):
    (tmp_path / "result" / "model").mkdir(parents=True)
    directory = write_result(tmp_path / "result", make_identity(), make_trials(3))
    for name in ("private.csv", "model/private.csv"):
        (directory / name).write_text("written by the user")
    result = synchronize(make_identity(), make_trials(3), directory)
    contents = read_store(tmp_path)
    (parent,) = contents.parents
    assert not result.withheld_data
    assert parent.info.run_name == "houses: k=3 distance p=2, seed 7"
    assert parent.data.params == {
        "seed": "7",
        "dataset.path": "data/houses.csv",
        "split.folds": "5",
        "data_hash": "d" * 64,
        "n_neighbors": "3",
        "weights": "distance",
        "p": "2",
        "algorithm": "kd_tree",
        "leaf_size": "16",
    }
    assert parent.data.metrics.items() >= {"test_mae": 2, "test_score_low": 0.7}.items()
    assert parent.data.tags["version.knn-lab"] == "0.1.0"
    assert parent.data.tags["mlflow.note.content"].startswith("**Test R² 0.7500")
    assert [entry.dataset.name for entry in parent.inputs.dataset_inputs] == ["houses.csv"]
    files = contents.list_artifacts(parent)
    assert files >= {"metrics.json", "speed.json", "run.json", "report.html", "plots"}
    assert "private.csv" not in files
    model = Path(mlflow.artifacts.download_artifacts(f"runs:/{parent.info.run_id}/model"))
    assert (model / "data" / "model.json").exists()
    assert not (model / "private.csv").exists()


def test_parent_run_shows_ensemble_and_uncertainty(synchronize, tmp_path):
    members = [
        {"trial": 1, "weight": 0.75, "params": {"n_neighbors": 2, "projection": "neural"}},
        {"trial": 0, "weight": 0.25, "params": {"n_neighbors": 1}},
    ]
    directory = write_result(
        tmp_path / "result",
        make_identity(),
        make_trials(2),
        ensemble={"members": members, "cv_score": 0.55, "gain": 0.04},
        prediction_interval={"level": 0.9, "coverage": 0.85, "mean_width": 3.0},
        prediction_set={"level": 0.9, "coverage": 0.95, "mean_size": 1.5},
    )
    synchronize(make_identity(), make_trials(2), directory)
    (parent,) = read_store(tmp_path).parents
    assert parent.info.run_name == "houses: ensemble of 2, seed 7"
    params = parent.data.params
    assert (params["member_1.weight"], params["member_2.weight"]) == ("0.75", "0.25")
    assert (params["member_1.trial"], params["member_2.trial"]) == ("1", "0")
    assert json.loads(params["member_1.params"]) == members[0]["params"]
    expected = {"ensemble_size": 2, "ensemble_cv_score": 0.55, "ensemble_gain": 0.04}
    expected |= {"interval_coverage": 0.85, "interval_width": 3, "set_size": 1.5}
    assert parent.data.metrics.items() >= expected.items()
    assert (
        "| 75% | n&#95;neighbors=2 projection=neural |" in parent.data.tags["mlflow.note.content"]
    )


def test_all_runs_carry_user_tags_commit_and_scorer(synchronize, tmp_path):
    identity = make_identity(scorer="r2", git_commit="a" * 40)
    synchronize(identity, make_trials(1), tags={"team": "pricing", "ticket": 7})
    contents = read_store(tmp_path)
    expected = {"team": "pricing", "ticket": "7", "scorer": "r2"}
    expected["mlflow.source.git.commit"] = "a" * 40
    assert len(contents.children) == 2
    for run in contents.parents + contents.children:
        assert run.data.tags.items() >= expected.items()


def test_refit_links_to_original_and_has_no_test_score(synchronize, tmp_path):
    original = synchronize(make_identity(), make_trials(1))
    identity = make_identity("refit", name="later", study_key="refit", refit_of="result")
    synchronize(identity, [], write_result(tmp_path / "refit", identity, []))
    (refit,) = read_store(tmp_path, "later").parents
    assert refit.info.run_name.endswith(", refit")
    assert refit.data.metrics == {"n_train": 80}
    assert refit.data.tags["knn_lab.refit_of_run_id"] == original.run_id
    assert f"/runs/{original.run_id})" in refit.data.tags["mlflow.note.content"]
    read_store(tmp_path).assert_complete(make_trials(1))


def test_child_runs_name_their_params_and_sort_by_score(synchronize, tmp_path):
    incomplete = [make_trial(9, state="pruned"), make_trial(3, state="failed")]
    synchronize(make_identity(), make_trials(3) + incomplete)
    contents = read_store(tmp_path)
    by_name = {child.info.run_name.partition(":")[0]: child for child in contents.children}
    for child in contents.children:
        assert child.data.params.keys() >= {"n_neighbors", "weights", "p", "algorithm", "leaf_size"}
    assert by_name["index 0"].info.run_name == "index 0: algorithm=kd_tree leaf_size=16"
    assert by_name["trial 3"].info.status == "FAILED"
    assert by_name["trial 9"].info.status == "FINISHED"
    assert by_name["trial 9"].data.tags["pruned"] == "true"
    curve = contents.client.get_metric_history(by_name["trial 1"].info.run_id, "score_by_k")
    assert sorted((point.step, point.value) for point in curve) == [(1, 0.1), (2, 0.51), (5, 0.3)]
    ranked = contents.client.search_runs(
        [contents.parents[0].info.experiment_id],
        "tags.study = 'geometry'",
        order_by=["metrics.cv_score DESC"],
    )
    assert ranked[0].info.run_name == "trial 2: k=3 distance p=2"


def test_repeat_adds_nothing_and_keeps_user_edits(synchronize, database, tmp_path):
    first = synchronize(make_identity(), make_trials(3), register="prices")
    row_counts = count_rows(database)
    client = read_store(tmp_path).client
    client.set_tag(first.run_id, "mlflow.note.content", "Edited.")
    client.update_run(first.run_id, name="release candidate")
    second = synchronize(make_identity(), make_trials(3), register="prices")
    assert (first.added_trial_count, second.added_trial_count) == (4, 0)
    assert count_rows(database) == row_counts
    parent = client.get_run(first.run_id)
    assert parent.info.run_name == "release candidate"
    assert parent.data.tags["mlflow.note.content"] == "Edited."
    assert second.notes == ["The model is in MLflow's registry as models:/prices/1."]


def test_registry_gets_changed_model_of_same_result_key(synchronize, tmp_path):
    for version, model in enumerate(["kg", "lb", "kg"], start=1):
        directory = write_result(tmp_path / "result", make_identity(), make_trials(1), model=model)
        result = synchronize(make_identity(), make_trials(1), directory, register="prices")
        assert result.notes == [f"The model is in MLflow's registry as models:/prices/{version}."]
        for uri in ("models:/prices/latest", f"runs:/{result.run_id}/model"):
            assert read_artifact(uri, "data/model.json") == model
    assert read_artifact("models:/prices/2", "data/model.json") == "lb"
    read_store(tmp_path).assert_complete(make_trials(1))


def test_logged_score_is_never_overwritten(synchronize, tmp_path):
    synchronize(make_identity(), make_trials(1))
    directory = write_result(tmp_path / "result", make_identity(), make_trials(1), test_score=0.6)
    synchronize(make_identity(), make_trials(1), directory)
    scores = [parent.data.metrics["test_score"] for parent in read_store(tmp_path).parents]
    assert scores == [0.6, 0.75]


def test_repeat_after_kill_at_any_request_logs_each_trial_once(synchronize, tmp_path):
    trials = make_trials(1)
    for request_count in range(1, 100):
        identity = make_identity(name=f"killed after {request_count}")
        directory = write_result(tmp_path / "result", identity, trials)
        watchdog = InterruptingWatchdog(request_count)
        try:
            synchronize(identity, trials, directory, watchdog, register="prices")
            break
        except SimulatedKill:
            synchronize(identity, trials, directory, register="prices")
        contents = read_store(tmp_path, identity.name)
        contents.assert_complete(trials)
        client, parent = contents.client, contents.parents[0].info
        (scored,) = (child for child in contents.children if "cv_score" in child.data.metrics)
        assert len(client.get_metric_history(scored.info.run_id, "score_by_k")) == 3
        (model,) = client.search_logged_models([parent.experiment_id])
        assert model.status == "READY"
        assert len(client.search_model_versions(f"run_id = '{parent.run_id}'")) == 1
    assert 20 < request_count < 99


@pytest.mark.parametrize("result_key", ["longer", "result"], ids=["n_trials", "timeout"])
def test_extended_study_moves_trials_to_new_parent(synchronize, tmp_path, result_key):
    synchronize(make_identity(), make_trials(2))
    synchronize(make_identity(result_key), make_trials(4))
    contents = read_store(tmp_path)
    newer, older = contents.parents
    assert (older.data.params["n_neighbors"], newer.data.params["n_neighbors"]) == ("2", "4")
    assert len(contents.list_trials(newer)) == len(contents.children) == 5
    assert contents.statuses == {"FINISHED"}


def test_extended_study_ends_killed_run(synchronize, tmp_path):
    with pytest.raises(SimulatedKill):
        synchronize(make_identity(), make_trials(5), watchdog=InterruptingWatchdog(12))
    assert "RUNNING" in read_store(tmp_path).statuses
    synchronize(make_identity("longer"), make_trials(6))
    contents = read_store(tmp_path)
    assert [parent.info.status for parent in contents.parents] == ["FINISHED", "KILLED"]
    assert [child.info.status for child in contents.children] == ["FINISHED"] * 7


def test_trial_absent_from_result_is_deleted(synchronize, tmp_path):
    trials = make_trials(2)
    directory = write_result(tmp_path / "result", make_identity(), trials)
    synchronize(make_identity(), [make_trial(0, "index", algorithm="brute")], directory)
    read_store(tmp_path).assert_complete(trials)


def test_markup_long_text_and_non_finite_numbers_are_sanitized(synchronize, tmp_path):
    config = {
        "seed": 0,
        "metric": {"params": {"w": {"重量(kg)": 2}}},
        "dataset": {"path": None, "drop": ["x" * 9000]},
    }
    target = "<img src=x> ![a](http://x) *b*"
    identity = make_identity(name="房价 'a' (%)", config=config, target=target)
    curve = [(1, float("nan")), (2, float("-inf"))]
    trials = [make_trial(0), replace(make_trial(1, p="inf"), curve=curve)]
    scores = {"f(x), 50%": 1.0, "r2": None}
    notes = ["n" * 900] * 20
    directory = write_result(tmp_path / "result", identity, trials, notes, test_metrics=scores)
    synchronize(identity, trials, directory)
    contents = read_store(tmp_path, identity.name)
    contents.assert_complete(trials)
    parent = contents.parents[0].data
    assert json.loads(parent.params["metric.params"]) == {"w": {"重量(kg)": 2}}
    assert parent.params["p"] == "inf"
    assert parent.metrics["test_f_x__ 50_"] == 1
    description = parent.tags["mlflow.note.content"]
    assert not any(markup in description for markup in ("<", "[", "://", "*b"))


def test_deleted_experiment_stays_deleted(synchronize, tmp_path):
    synchronize(make_identity(), make_trials(1))
    contents = read_store(tmp_path)
    contents.client.delete_experiment(contents.parents[0].info.experiment_id)
    result = synchronize(make_identity(), make_trials(1))
    assert "is deleted; this run is in 'houses (2)'" in result.notes[0]
    read_store(tmp_path, "houses (2)").assert_complete(make_trials(1))


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocated_project_logs_result_again(synchronize, database, tmp_path, relocate):
    old, new = tmp_path / "old", tmp_path / "新 50% #1?"
    old.mkdir()
    shutil.copy(database, old)
    synchronize(make_identity(), make_trials(1), project=old, register="prices")
    relocate(old, new)
    old_files = sorted(old.rglob("*"))
    for _ in range(2):
        synchronize(make_identity(), make_trials(1), new / "result", project=new, register="prices")
    assert sorted(old.rglob("*")) == old_files
    assert old.exists() == (relocate is shutil.copytree)
    contents = read_store(quote(str(new)), "houses (2)")
    contents.assert_complete(make_trials(1))
    assert "report.html" in contents.list_artifacts(contents.parents[0])
    assert read_artifact("models:/prices/2", "data/model.json") == "{}"


def test_moved_database_keeps_experiment_and_registered_models(synchronize, database, tmp_path):
    synchronize(make_identity(), make_trials(1), register="prices")
    new = tmp_path / "new"
    new.mkdir()
    shutil.move(database, new)
    for key in ("second", "third"):
        assert not synchronize(make_identity(key, study_key=key), make_trials(1), project=new).notes
    assert len(read_store(new).parents) == 3
    assert read_artifact("models:/prices/1", "data/model.json") == "{}"


def log_release_runs(client):
    """Recreate what release 0.1.0 logged of its "regression" result, model included."""
    experiment_id = client.create_experiment("prices")
    parent_id = None
    for stored in json.loads(RELEASE_RUNS.read_bytes()):
        tags = stored["tags"] | ({"mlflow.parentRunId": parent_id} if parent_id else {})
        run_id = client.create_run(experiment_id, tags=tags).info.run_id
        metrics = [mlflow.entities.Metric(*item, 0, 0) for item in stored["metrics"].items()]
        params = [mlflow.entities.Param(*item) for item in stored["params"].items()]
        client.log_batch(run_id, metrics, params)
        client.set_terminated(run_id)
        parent_id = parent_id or run_id
    model = client.create_logged_model(experiment_id, "model", parent_id)
    client.finalize_logged_model(model.model_id, "READY")
    client.create_registered_model("prices")
    client.create_model_version(
        "prices", f"models:/{model.model_id}", parent_id, model_id=model.model_id
    )
    return parent_id


def test_runs_of_release_0_1_0_are_not_duplicated(synchronize, tmp_path):
    directory = shutil.copytree(RELEASE_DIRECTORY / "regression", tmp_path / "regression")
    record = read_record(directory)
    parent_id = log_release_runs(read_store(tmp_path).client)
    result = synchronize(record.identity, [], directory, register="prices")
    contents = read_store(tmp_path, "prices")
    assert (result.run_id, result.added_trial_count) == (parent_id, 0)
    assert (len(contents.parents), len(contents.children)) == (1, len(record.trials))
    assert "models:/prices/1" in result.notes[0]
    assert "Models saved by 0.1.0" in result.notes[1]

    write_environment(directory / "model")
    (note,) = synchronize(record.identity, [], directory, register="prices").notes
    assert "models:/prices/2" in note
    assert_requires_bundled_wheel("models:/prices/2")


def test_model_of_release_0_1_0_is_logged_with_wheel(synchronize, tmp_path):
    directory = shutil.copytree(RELEASE_DIRECTORY / "radius", tmp_path / "radius")
    result = synchronize(read_record(directory).identity, [], directory)
    assert_requires_bundled_wheel(f"runs:/{result.run_id}/model")
    assert not (directory / "model" / "wheels").exists()


def assert_requires_bundled_wheel(model_uri):
    model = Path(mlflow.artifacts.download_artifacts(model_uri))
    requirements = (model / "requirements.txt").read_text()
    assert (model / requirements.split()[0]).is_file()
    assert "knn-lab" not in requirements
