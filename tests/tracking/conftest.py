import shutil

import pytest

from knn_lab.tracking.store import Store
from knn_lab.tracking.watchdog import RequestWatchdog

MLFLOW_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")


@pytest.fixture(autouse=True)
def isolate_environment(working_directory, monkeypatch):
    for name in (*MLFLOW_VARIABLES, "MLFLOW_RUN_ID", "DVC_ROOT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "mlflow.db"
    Store(f"sqlite:///{path}", RequestWatchdog(5)).close()
    return path


@pytest.fixture
def database(empty_database, tmp_path):
    """An empty mlflow.db in the working directory; copying is quicker than creating."""
    return shutil.copy(empty_database, tmp_path / "mlflow.db")
