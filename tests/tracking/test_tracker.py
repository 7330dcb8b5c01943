"""The tracker with its real worker process."""

import logging
import os
import pickle
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import mlflow
import optuna
import psutil
import pytest

from knn_lab import tune
from knn_lab.cli.main import execute
from knn_lab.config.tracking import TrackingSettings
from knn_lab.tracking.tracker import Tracker, build_worker_environment
from tests.experiment.tables import make_regression_frame
from tests.servers import HOST, Service, has_ended, wait_until
from tests.tracking.fixtures import (
    SMALL_RUN,
    make_identity,
    make_trials,
    read_store,
    write_result,
)

# It has no `if __name__ == "__main__"` guard, which a multiprocessing worker would need.
SCRIPT = """
import os, pickle, sys, time
from pathlib import Path
from knn_lab.config.tracking import TrackingSettings
from knn_lab.tracking.tracker import Tracker

identity, trials, directory = pickle.loads(Path(sys.argv[1]).read_bytes())
with Tracker(TrackingSettings()) as tracker:
    tracker.begin(identity)
    for trial in trials:
        tracker.log_trial(trial)
    if directory is None:
        if os.fork() == 0:  # holds the pipe open
            os.setsid()
            Path("fork.pid").write_text(str(os.getpid()))
        time.sleep(100)
    assert tracker.finish(directory).failure is None
assert "mlflow" not in sys.modules
"""


def write_script(directory, identity, trials, result_directory):
    """Return the command that runs `SCRIPT`."""
    (directory / "script.py").write_text(SCRIPT)
    (directory / "run.pickle").write_bytes(pickle.dumps((identity, trials, result_directory)))
    return [sys.executable, directory / "script.py", directory / "run.pickle"]


def wait_for_finished_runs(database, run_count):
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT count(*) FROM runs WHERE status = 'FINISHED'"
        wait_until(lambda: connection.execute(query).fetchone()[0] == run_count)


def find_workers(process):
    children = (child for child in process.children() if not has_ended(child))
    return [child for child in children if "knn_lab.tracking.worker" in child.cmdline()]


@pytest.fixture
def result_directory(tmp_path):
    return write_result(tmp_path / "result", make_identity(), make_trials(1))


def test_concurrent_trackers_share_new_store(tmp_path):
    (tmp_path / "mlflow.db-wal").write_bytes(b"left by a store that was deleted")
    (tmp_path / "mlflow.py").write_text("raise SystemExit('a file of the user')")
    identities = [make_identity(f"result{n}", study_key=f"study{n}") for n in range(3)]
    with ExitStack() as stack:
        trackers = [stack.enter_context(Tracker(TrackingSettings())) for _ in identities]
        for tracker, identity in zip(trackers, identities, strict=True):
            tracker.begin(identity)
            for trial in make_trials(5):
                tracker.log_trial(trial)
        for tracker, identity in zip(trackers, identities, strict=True):
            directory = write_result(tmp_path / identity.result_key, identity, make_trials(5))
            assert tracker.finish(directory).notes == []
    assert not find_workers(psutil.Process())
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "mlflow.db", tmp_path / "copy")  # without a write-ahead log
    contents = read_store(tmp_path / "copy")
    assert [len(contents.list_trials(parent)) for parent in contents.parents] == [6] * 3
    assert contents.statuses == {"FINISHED"}


def test_worker_of_killed_run_ends_its_runs_and_exits(database, tmp_path):
    trials = make_trials(3)
    with Service(*write_script(tmp_path, make_identity(), trials[:2], None), cwd=tmp_path) as run:
        wait_for_finished_runs(database, 2)
        (worker,) = find_workers(psutil.Process(run.process.pid))
    try:
        wait_until(lambda: has_ended(worker), seconds=20)
    finally:
        os.kill(int((tmp_path / "fork.pid").read_text()), signal.SIGKILL)
    assert [parent.info.status for parent in read_store(tmp_path).parents] == ["KILLED"]

    directory = write_result(tmp_path / "result", make_identity(), trials)
    subprocess.run(write_script(tmp_path, make_identity(), trials, directory), check=True)
    read_store(tmp_path).assert_complete(trials)


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "KILLED"), (OSError, "FAILED")])
def test_exception_ends_parent_run(database, tmp_path, error, status):
    with pytest.raises(error), Tracker(TrackingSettings()) as tracker:
        tracker.begin(make_identity())
        tracker.log_trial(make_trials(1)[0])
        wait_for_finished_runs(database, 1)
        raise error
    assert read_store(tmp_path).parents[0].info.status == status


@pytest.mark.parametrize("enabled", [True, False])
def test_tracker_without_begin_creates_no_file(tmp_path, enabled):
    with Tracker(TrackingSettings(enabled=enabled)):
        assert len(find_workers(psutil.Process())) == enabled
    assert not find_workers(psutil.Process())
    assert not list(tmp_path.iterdir())


def test_killed_worker_is_reported_with_sync_command(result_directory):
    with Tracker(TrackingSettings()) as tracker:
        find_workers(psutil.Process())[0].kill()
        for trial in make_trials(500):
            tracker.log_trial(trial)
        (note,) = tracker.finish(result_directory).notes
    assert note.endswith("python -m knn_lab sync result")


def test_summary_for_optuna_database_reports_failure_and_no_runs(tmp_path, capsys):
    optuna.storages.RDBStorage("sqlite:///optuna.db").engine.dispose()
    content = (tmp_path / "optuna.db").read_bytes()
    assert execute(["experiment=iris", *SMALL_RUN, "tracking.uri=sqlite:///optuna.db"]) == 0
    summary = capsys.readouterr().out
    assert "the database belongs to Optuna" in summary
    assert "\nTrials" not in summary
    assert (tmp_path / "optuna.db").read_bytes() == content


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg2"])
def test_closed_port_is_reported_and_logged_without_password(
    result_directory, monkeypatch, caplog, scheme
):
    caplog.set_level(logging.INFO, "knn_lab")
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"{HOST}:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://ann:hunter2@{address}/runs")
        with Tracker(TrackingSettings()) as tracker:
            tracker.begin(make_identity())
            result = tracker.finish(result_directory)
    assert result.run_id is None
    assert address in result.notes[0]
    assert "refused" in result.notes[0]
    assert "Traceback" in caplog.text
    assert "hunter2" not in repr(result) + caplog.text


def test_worker_by_default_opens_no_connection(database, result_directory, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def audit(event, details):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.sendto'):\n"
        "        print(details, file=open('network.log', 'a'), flush=True)\n"
        "        raise OSError('no network in this test')\n"
        "    if event == 'import' and details[0].startswith('mlflow'):\n"
        "        print(os.getenv('MLFLOW_DISABLE_TELEMETRY'), file=open('telemetry', 'a'))\n"
        "sys.addaudithook(audit)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    with Tracker(TrackingSettings()) as tracker:
        assert tracker.finish(result_directory).notes == []
    assert set((tmp_path / "telemetry").read_text().split()) == {"true"}
    assert not (tmp_path / "network.log").exists()


@pytest.fixture
def fluent_store(database, tmp_path, monkeypatch):
    """A store that `mlflow.set_tracking_uri` has selected, outside the working directory."""
    uri = f"sqlite:///{shutil.move(database, tmp_path / 'notebook.db')}"
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    mlflow.set_tracking_uri(uri)
    yield uri
    mlflow.set_tracking_uri(None)
    os.environ.pop("MLFLOW_EXPERIMENT_ID", None)


def test_tune_follows_set_experiment_and_nests_under_active_run(fluent_store, tmp_path):
    mlflow.set_experiment("notebook")
    frame, overrides = make_regression_frame(), [*SMALL_RUN, "tracking.tags.team=pricing"]
    tune(frame, "y", overrides)
    (unnested,) = read_store(fluent_store, "notebook").parents
    assert "mlflow.parentRunId" not in unnested.data.tags
    assert unnested.data.tags.items() >= {"team": "pricing", "scorer": "r2"}.items()

    mlflow.set_experiment("nested")
    with mlflow.start_run() as outer:
        result = tune(frame, "y", overrides)
        assert mlflow.get_run(outer.info.run_id).info.status == "RUNNING"
    contents = read_store(fluent_store, "nested")
    (nested,) = contents.parents
    assert nested.data.tags["mlflow.parentRunId"] == outer.info.run_id
    assert len(contents.list_trials(nested)) == len(result.record.trials)
    assert not (tmp_path / "mlflow.db").exists()


def test_active_experiment_and_run_are_ignored_for_another_store(fluent_store):
    def get_ids(uri):
        environment = build_worker_environment(TrackingSettings(uri=uri))
        return environment.get("MLFLOW_EXPERIMENT_ID"), environment.get("MLFLOW_RUN_ID")

    experiment_id = mlflow.set_experiment("notebook").experiment_id
    with mlflow.start_run() as run:
        assert get_ids(fluent_store) == (experiment_id, run.info.run_id)
        assert get_ids("sqlite:///other.db") == (None, None)


def test_temporary_dvc_experiment_logs_to_workspace(result_directory, tmp_path):
    dvc = pytest.importorskip("dvc") and [sys.executable, "-m", "dvc"]
    project = tmp_path / "project"
    (project / ".dvc").mkdir(parents=True)
    (project / ".dvc" / "config").write_text("[core]\nanalytics = false\ncheck_update = false\n")
    (project / ".dvc" / ".gitignore").write_text("/tmp\n/cache\n")
    script = write_script(tmp_path, make_identity(), make_trials(1), result_directory)
    (project / "dvc.yaml").write_text(f"stages:\n  tune:\n    cmd: {' '.join(map(str, script))}\n")
    for command in (
        ["git", "init"],
        ["git", "config", "user.name", "test"],
        ["git", "config", "user.email", "test@example.org"],
        ["git", "add", "."],
        ["git", "commit", "-m", "start"],
        [*dvc, "exp", "run", "--temp"],
    ):
        subprocess.run(command, cwd=project, check=True)
    contents = read_store(project)
    contents.assert_complete(make_trials(1))
    assert contents.list_artifacts(contents.parents[0])
