"""Opens an MLflow store, and selects the experiment to log to."""

import itertools
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment

from knn_lab.exceptions import UserError
from knn_lab.tracking import sqlite
from knn_lab.tracking.watchdog import RequestWatchdog

DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
ARTIFACT_DIRECTORY = "mlruns/knn-lab"
CREATE_TABLES_TIMEOUT_SECONDS = 120
SQLITE_TIMEOUT_SECONDS = 60  # a file cannot be down, but other runs can keep it locked
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # as opposed to GenAI

_open_engines: set[sqlalchemy.Engine] = set()  # MLflow has no call that closes them


class Store:
    """A connection to a tracking server or a database, whose requests `watchdog` times."""

    def __init__(self, uri: str, watchdog: RequestWatchdog) -> None:
        self._sqlite_path: Path | None = None
        self._artifact_directory: Path | None = None  # None: the server chooses
        if uri.startswith(DATABASE_SCHEMES):
            client = self._connect_to_database(uri, watchdog)
        else:
            with watchdog.time_request():
                client = MlflowClient(uri)
        self.client = watchdog.wrap_client(client)

    def open_experiment(self, requested_name: str) -> tuple[Experiment, str | None]:
        """Get or create an experiment. If that of `requested_name` is unusable, append a number.

        Also return a note that says why the experiment has another name, if it has.
        """
        requested = experiment = self._get_or_create_experiment(requested_name)
        numbers = itertools.count(2)
        while self._describe_unusable(experiment):
            experiment = self._get_or_create_experiment(f"{requested_name} ({next(numbers)})")
        reason = self._describe_unusable(requested)
        return experiment, reason and (
            f"MLflow's experiment {requested_name!r} {reason}; this run is in {experiment.name!r}."
        )

    def is_local(self, experiment: Experiment) -> bool:
        """Return whether both the metadata and the artifacts of `experiment` are local files."""
        location = experiment.artifact_location
        is_file = location.startswith("file:") or Path(location).is_absolute()
        return self._sqlite_path is not None and is_file

    def close(self) -> None:
        """Close the connections, so that SQLite merges its write-ahead log into the database."""
        while _open_engines:
            _open_engines.pop().dispose()

    def _connect_to_database(self, uri: str, watchdog: RequestWatchdog) -> MlflowClient:
        path = None
        if uri.startswith("sqlite"):
            path = Path(sqlalchemy.make_url(uri).database or "mlflow.db").absolute()
            uri = f"sqlite:///{quote(path.as_posix(), safe='/:')}"
            watchdog.timeout_seconds = max(watchdog.timeout_seconds, SQLITE_TIMEOUT_SECONDS)
        self._sqlite_path = path
        self._artifact_directory = (path.parent if path else Path.cwd()) / ARTIFACT_DIRECTORY
        if path is None or path.exists():
            with watchdog.time_request():
                if path:
                    sqlite.disable_unsupported_wal(path)
                _check_database(uri)
        # Two processes that create the tables at once both fail.
        lock = FileLock(self._artifact_directory.with_suffix(".lock"))
        with watchdog.extend_timeout(CREATE_TABLES_TIMEOUT_SECONDS), watchdog.time_request(), lock:
            if path and not (path.exists() and path.stat().st_size):
                sqlite.create_database(path, self._artifact_directory.parent)
            return MlflowClient(uri)

    def _get_or_create_experiment(self, name: str) -> Experiment:
        if experiment := self.client.get_experiment_by_name(name):
            return experiment
        location = self._artifact_directory.as_uri() if self._artifact_directory else None
        try:
            self.client.create_experiment(name, location, EXPERIMENT_TAGS)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run created it first
                raise
        experiment = self.client.get_experiment_by_name(name)
        assert experiment is not None
        return experiment

    def _describe_unusable(self, experiment: Experiment) -> str | None:
        if experiment.lifecycle_stage != "active":
            return "is deleted"
        # An experiment's artifact location is absolute, and cannot be changed.
        location = experiment.artifact_location
        is_project_location = location.startswith("file:") and location.endswith(ARTIFACT_DIRECTORY)
        if not (self._sqlite_path and is_project_location):
            return None
        artifact_directory = Path.from_uri(location)
        original_root = artifact_directory.parents[1]
        if original_root.resolve() == self._sqlite_path.parent.resolve():
            return None
        with suppress(OSError):
            is_copy = (original_root / self._sqlite_path.name).exists()
            if not is_copy and any(artifact_directory.iterdir()):
                return None  # only the database was moved
        return f"stores its files in {original_root}, from which this project was moved or copied"


def _check_database(uri: str) -> None:
    """Fail at once on an unreachable or corrupt database, which MLflow would retry for 100 s.

    Also refuse the database of another program, to which MLflow would add its tables.
    """
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    tables = set(sqlalchemy.inspect(engine).get_table_names())
    # A database server may be shared, unless its tables are under Alembic, as MLflow's are.
    is_in_use = bool(tables) if uri.startswith("sqlite") else "alembic_version" in tables
    if is_in_use and not {"experiments", "runs", "params"} <= tables:
        owner = "Optuna" if {"studies", "trials"} <= tables else "another program"
        raise UserError(f"the database belongs to {owner}; set tracking.uri to another one")


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "engine_connect")
def _register_engine(connection: sqlalchemy.Connection) -> None:
    _open_engines.add(connection.engine)
