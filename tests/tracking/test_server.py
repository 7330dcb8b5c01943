"""A real `mlflow server` and a real PostgreSQL: running, hanging and killed."""

import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from knn_lab.cli import sync
from knn_lab.cli.main import execute
from knn_lab.config.tracking import TrackingSettings, redact_secrets
from knn_lab.exceptions import UserError
from knn_lab.tracking.tracker import Tracker
from tests.servers import HOST, MlflowService, Service, find_free_port, wait_until
from tests.tracking.fixtures import SMALL_RUN, make_identity, make_trials, read_store, write_result

PASSWORD = "hunter2"


@pytest.fixture(scope="module")
def postgres():
    """The URI of a new PostgreSQL cluster, without a database's name."""
    search_path = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    initdb = shutil.which("initdb", path=os.pathsep.join(search_path))
    if initdb is None:
        report_missing = pytest.fail if os.getenv("KNN_LAB_REQUIRE_POSTGRES") else pytest.skip
        report_missing("PostgreSQL is not installed: there is no initdb")
    bin_directory, port = Path(initdb).resolve().parent, str(find_free_port())
    owner = {"user": pwd.getpwnam("nobody").pw_uid} if os.geteuid() == 0 else {}  # it refuses root
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "password").write_text(PASSWORD)
        os.chown(directory, owner.get("user", -1), -1)
        options = ["-D", "data", "-U", "ann", "-A", "scram-sha-256", "--pwfile", "password", "-N"]
        subprocess.run(
            [initdb, *options, "-E", "UTF8", "--no-locale"], cwd=directory, check=True, **owner
        )
        address = ["-h", HOST, "-p", port]
        command = [bin_directory / "postgres", "-D", "data", *address, "-k", "", "-F"]
        with Service(*command, cwd=directory, **owner) as service:
            service.wait_until(
                lambda: not subprocess.call([bin_directory / "pg_isready", "-q", *address])
            )
            yield f"postgresql+psycopg2://ann:{PASSWORD}@{HOST}:{port}"
            service.process.send_signal(signal.SIGQUIT)  # also ends its children
            service.process.wait()


def log_first_trials(tracker, uri, identity, trials):
    tracker.begin(identity)
    for trial in trials[:2]:
        tracker.log_trial(trial)
    wait_until(lambda: len(read_store(uri, identity.name).children) == 2)


def test_sync_after_server_crash_logs_remaining_trials(postgres, tmp_path, monkeypatch, capsys):
    trials = make_trials(4)
    with MlflowService(
        "server", "--backend-store-uri", f"{postgres}/postgres", cwd=tmp_path
    ) as server:
        settings = TrackingSettings(uri=server.url, register="prices")
        identity = make_identity(tracking=vars(settings))
        directory = write_result(tmp_path / "result", identity, trials)
        with Tracker(settings) as tracker:
            log_first_trials(tracker, server.url, identity, trials)
            server.kill()
            for trial in trials[2:]:
                tracker.log_trial(trial)
            (note,) = tracker.finish(directory).notes
        assert server.url in note
        assert "sync result" in note

        server.start()
        assert "RUNNING" in read_store(server.url).statuses
        sync.main(["result"])
        assert "models:/prices/1" in capsys.readouterr().out
        read_store(server.url).assert_complete(trials)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
        assert (Path(mlflow.artifacts.download_artifacts("models:/prices/1")) / "MLmodel").exists()
    assert not (tmp_path / "mlflow.db").exists()


def test_sync_to_database_takes_password_from_environment(postgres, tmp_path, monkeypatch):
    uri = f"{postgres}/postgres"
    identity = make_identity(name="direct", tracking={"uri": redact_secrets(uri)})
    write_result(tmp_path / "result", identity, make_trials(2))
    with pytest.raises(UserError, match="password authentication failed") as refusal:
        sync.main(["result", "--uri", uri.replace(PASSWORD, "mistyped")])
    assert "mistyped" not in str(refusal.value)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    sync.main(["result"])
    contents = read_store(uri, "direct")
    contents.assert_complete(make_trials(2))
    assert PASSWORD not in repr(contents.parents + contents.children)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MlflowService("server", cwd=tmp_path_factory.mktemp("server")) as service:
        yield service


def test_server_receives_no_training_value_by_default(server, tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    size = rng.normal(size=200).round(3) + 7654321
    label = np.where(size > np.median(size), "canary high", "canary low").astype(object)
    label[:12] = "canary rare"  # never predicted, so that a caution names it
    color = rng.choice(["canary red", "canary blue", "Canary Blue"], 200)
    pd.DataFrame({"size": size, "color": color, "y": label}).to_csv("table.csv", index=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)

    def find_values():
        files = filter(Path.is_file, server.cwd.rglob("*"))
        pattern = re.compile(rb"canary|76543\d\d\.\d", re.IGNORECASE)
        return {path.name for path in files if pattern.search(path.read_bytes())}

    arguments = ["dataset.path=table.csv", "dataset.target=y", "scorer=accuracy", "output_dir=out"]
    assert execute([*arguments, *SMALL_RUN, "report=true"]) == 0
    contents = read_store(server.url, "table")
    (parent,) = contents.parents
    assert find_values() == set()
    aggregates = {"metrics.json", "config.yaml", "speed.json", "candidates.csv", "curve.csv"}
    assert contents.list_artifacts(parent) == aggregates
    assert not contents.client.search_logged_models([parent.info.experiment_id])
    assert parent.data.metrics["test_score"] > 0.5

    command = re.search(r"were withheld.*-m knn_lab (sync .*)", capsys.readouterr().out)[1]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert execute(shlex.split(command)) == 0
    assert find_values() >= {"metrics.json", "report.html", "test_predictions.csv", "model.json"}
    (parent,) = read_store(server.url, "table").parents
    assert "canary rare" in parent.data.tags["mlflow.note.content"]


def test_hanging_server_times_out(server, tmp_path):
    identity, trials = make_identity(name="hang"), make_trials(4)
    directory = write_result(tmp_path / "result", identity, trials)
    with Tracker(TrackingSettings(uri=server.url), request_timeout=1) as tracker:
        log_first_trials(tracker, server.url, identity, trials)
        server.send_signal(signal.SIGSTOP)
        try:
            for trial in make_trials(1000):  # more than a pipe holds
                tracker.log_trial(trial)
            (note,) = tracker.finish(directory).notes
        finally:
            server.send_signal(signal.SIGCONT)
    assert "timed out after 1 s" in note


def test_transient_failure_needs_no_sync(server, tmp_path):
    identity, trials = make_identity(name="transient"), make_trials(4)
    directory = write_result(tmp_path / "result", identity, trials)
    uri = server.url.replace("://", f"://ann:{PASSWORD}@")
    with Tracker(TrackingSettings(uri=uri), request_timeout=30) as tracker:
        log_first_trials(tracker, server.url, identity, trials)
        server.kill()
        for trial in trials[2:]:
            tracker.log_trial(trial)
        server.start()
        assert tracker.finish(directory).failure is None
    contents = read_store(server.url, "transient")
    contents.assert_complete(trials)
    assert PASSWORD not in repr(contents.parents + contents.children)
