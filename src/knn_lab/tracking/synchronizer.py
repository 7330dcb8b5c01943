"""Logs a result to MLflow as one parent run, with a child run for each trial.

Every step first reads what the store has. A resumed run, a repeated run and `sync` therefore share
this code, and none of them logs a trial twice.
"""

import getpass
import json
import math
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunInfo, RunTag

from knn_lab.config.tracking import TrackingSettings
from knn_lab.results.manifest import SPEED_FILE
from knn_lab.results.metrics import RunMetrics, read_run_metrics
from knn_lab.results.record import RunIdentity, RunRecord, TrialRecord, read_record
from knn_lab.tracking.artifacts import MODEL_DIGEST_TAG, ArtifactUploader
from knn_lab.tracking.description import format_description
from knn_lab.tracking.run_data import (
    DESCRIPTION_TAG,
    PARENT_TAG,
    REFIT_OF_RUN_TAG,
    RESULT_TAG,
    STUDY_TAG,
    TRIAL_TAG,
    RunData,
    build_common_tags,
    build_initial_run_data,
    build_result_run_data,
    build_trial_run_data,
)
from knn_lab.tracking.store import Store
from knn_lab.tracking.tracker import EXPERIMENT_ID_VARIABLE, RUN_ID_VARIABLE, SyncResult
from knn_lab.tracking.watchdog import RequestWatchdog

RUNS_PER_PAGE = 200
MAX_SEARCHED_EXPERIMENTS = 500
LOCK_DIRECTORY = Path(".knn_lab/tracking")
LOCK_TIMEOUT_SECONDS = 60


@dataclass
class CachedRun:
    """What the store has of one run, updated with each write."""

    id: str
    status: str
    start_time: int
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]

    @classmethod
    def from_run(cls, run: Run) -> Self:
        info, data = run.info, run.data
        return cls(info.run_id, info.status, info.start_time, data.params, data.metrics, data.tags)

    def is_compatible_with(self, data: RunData) -> bool:
        """Return whether logging `data` would change no param or score, and move no nested run."""
        return (
            all(
                self.tags.get(key) == data.tags[key]
                for key in {RESULT_TAG, PARENT_TAG} & {*data.tags}
            )
            and all(self.params.get(key, value) == value for key, value in data.params.items())
            and all(
                math.isclose(self.metrics.get(key, value), value, rel_tol=1e-6)
                for key, value, _ in data.metrics
            )
        )


class RunSynchronizer:
    """Logs one result to the store at `settings.uri`, which it closes as a context manager."""

    def __init__(self, settings: TrackingSettings, watchdog: RequestWatchdog) -> None:
        self._settings = settings
        self._watchdog = watchdog
        self._resources = ExitStack()
        self._store: Store | None = None
        self._parents: list[CachedRun] = []  # of the study, newest first
        self._children: dict[str, CachedRun] = {}  # by trial key
        self._added_trial_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._resources, suppress(Exception):  # the store may be the cause of `error`
            if isinstance(error, Exception):
                self.end_open_runs("FAILED")

    def begin(self, identity: RunIdentity) -> None:
        """Read the study's runs, and open the parent run."""
        if self._store is None:
            self._resources.close()  # of a failed attempt
            self._lock_study(identity.study_key)
            self._store = Store(str(self._settings.uri), self._watchdog)
            self._resources.callback(self._store.close)
        self._select_experiment(self._store, identity.name)
        self._common_tags = build_common_tags(identity, self._settings.tags)
        self._parents, self._children = [], {}
        for run in self._search_study_runs(identity.study_key):
            key = run.tags.get(TRIAL_TAG)
            if key is None:
                self._parents.append(run)
            elif self._children.setdefault(key, run) is not run:
                self._delete_run(run)  # two machines logged it at once
        self._open_parent(build_initial_run_data(identity))
        self.end_open_runs("KILLED", exclude=self._parent)

    def log_trial(self, trial: TrialRecord) -> CachedRun:
        """Log a trial under the parent run, or move it there from an earlier one."""
        data = build_trial_run_data(trial)
        data.tags.update(self._common_tags | data.tags | {PARENT_TAG: self._parent.id})
        key = data.tags[TRIAL_TAG]
        duration = round(trial.seconds * 1000)
        if key not in self._children:
            self._children[key] = self._create_run(data, _get_timestamp() - duration)
        child = self._children[key]
        status = "FAILED" if trial.state == "failed" else "FINISHED"
        if child.status == status:
            self._log_missing(child, RunData(data.name, {}, data.tags))
        else:
            # With the run's start time as timestamp, a metric that is sent again is stored once.
            self._log_missing(child, data, child.start_time)
            self._end_run(child, status, child.start_time + duration)
            self._added_trial_count += 1
        return child

    def finish(self, result_directory: Path, *, refresh: bool = False) -> SyncResult:
        """Log a committed result. Pass `refresh` unless every call since `begin` has succeeded."""
        record, metrics = read_record(result_directory), read_run_metrics(result_directory)
        speed = json.loads((result_directory / SPEED_FILE).read_bytes())
        if refresh:
            self.begin(record.identity)
        data = build_result_run_data(record.identity, metrics, speed)
        self._open_parent(data)
        parent = self._parent
        self._log_description(data.name, record, metrics)
        trial_run_ids = {self.log_trial(trial).id for trial in record.trials}
        for key, child in list(self._children.items()):
            if child.tags.get(PARENT_TAG) == parent.id and child.id not in trial_run_ids:
                self._delete_run(self._children.pop(key))  # of an attempt that was killed
        notes = self._upload_artifacts(result_directory, record.identity, metrics)
        if parent.status != "FINISHED":
            self._end_run(parent, "FINISHED")
        self.end_open_runs("KILLED")
        is_default_experiment = self._requested_experiment == record.identity.name
        return SyncResult(
            run_id=parent.id,
            experiment=None if is_default_experiment else self._requested_experiment,
            added_trial_count=self._added_trial_count,
            withheld_data=not self._sends_data,
            notes=list(filter(None, [self._experiment_note, *notes])),
        )

    def end_open_runs(self, status: str, exclude: CachedRun | None = None) -> None:
        """End the study's running parent runs with `status`, and its running trials as KILLED."""
        for runs, end_status in ((self._parents, status), (self._children.values(), "KILLED")):
            for run in runs:
                if run.status == "RUNNING" and run is not exclude:
                    self._end_run(run, end_status)

    @property
    def _client(self) -> MlflowClient:
        assert self._store is not None
        return self._store.client

    def _lock_study(self, study_key: str) -> None:
        """Wait for the worker of a killed run, which may still be ending its runs."""
        with self._watchdog.extend_timeout(LOCK_TIMEOUT_SECONDS), self._watchdog.time_request():
            self._resources.enter_context(FileLock(LOCK_DIRECTORY / f"{study_key}.lock"))

    def _select_experiment(self, store: Store, default_name: str) -> None:
        settings, active_run_id = self._settings, os.getenv(RUN_ID_VARIABLE)
        active_run = self._client.get_run(active_run_id).info if active_run_id else None
        active_id = active_run.experiment_id if active_run else os.getenv(EXPERIMENT_ID_VARIABLE)
        self._requested_experiment = (
            settings.experiment
            or (active_id and self._client.get_experiment(active_id).name)
            or os.getenv("MLFLOW_EXPERIMENT_NAME")
            or default_name
        )
        experiment, self._experiment_note = store.open_experiment(self._requested_experiment)
        self._experiment_id = experiment.experiment_id
        # MLflow shows a nested run only within its parent's experiment.
        is_nested = active_run and active_id == self._experiment_id
        self._nesting_tags = {PARENT_TAG: str(active_run_id)} if is_nested else {}
        self._sends_data = (
            store.is_local(experiment) or settings.log_data or bool(settings.register)
        )

    def _search_study_runs(self, study_key: str) -> list[CachedRun]:
        query = f"tags.`{STUDY_TAG}` = '{study_key}'"
        runs: list[CachedRun] = []
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], query, max_results=RUNS_PER_PAGE, page_token=token
            )
            runs += map(CachedRun.from_run, page)
            if not (token := page.token):
                return runs

    def _find_result_run(self, result_key: str) -> RunInfo | None:
        experiments = self._client.search_experiments(max_results=MAX_SEARCHED_EXPERIMENTS)
        ids = list({self._experiment_id, *(experiment.experiment_id for experiment in experiments)})
        query = f"tags.`{RESULT_TAG}` = '{result_key}' and attributes.status = 'FINISHED'"
        return next((run.info for run in self._client.search_runs(ids, query, max_results=1)), None)

    def _open_parent(self, data: RunData) -> None:
        data.tags.update(self._common_tags | self._nesting_tags)
        parent = next((run for run in self._parents if run.is_compatible_with(data)), None)
        if parent is None:
            parent = self._create_run(data, _get_timestamp())
            self._parents.insert(0, parent)
        elif parent.status not in ("RUNNING", "FINISHED"):
            self._client.update_run(parent.id, "RUNNING")
            parent.status = "RUNNING"
        self._parent = parent
        self._log_missing(parent, data, _get_timestamp())

    def _log_description(self, name: str, record: RunRecord, metrics: RunMetrics) -> None:
        """Name and describe the parent run, unless the user may have edited it since."""
        refit_of = record.identity.refit_of
        original = self._find_result_run(refit_of) if refit_of else None
        tags = {REFIT_OF_RUN_TAG: original.run_id} if original else {}
        current = self._parent.tags.get(DESCRIPTION_TAG)
        if not current:
            tags["mlflow.runName"] = name
        if not current or current == format_description(
            record, metrics, original, include_data=False
        ):
            tags[DESCRIPTION_TAG] = format_description(
                record, metrics, original, include_data=self._sends_data
            )
        self._log_missing(self._parent, RunData(name, {}, tags))

    def _upload_artifacts(
        self, result_directory: Path, identity: RunIdentity, metrics: RunMetrics
    ) -> list[str]:
        uploader = ArtifactUploader(
            self._client, self._watchdog, self._experiment_id, self._parent.id, result_directory
        )
        uploader.log_dataset(identity)
        if not self._sends_data:
            uploader.upload_aggregates(metrics)
            return []
        model, notes = uploader.upload_all(), []
        if self._settings.register:
            model_uri = uploader.register_model(self._settings.register, model.model_id)
            notes.append(f"The model is in MLflow's registry as {model_uri}.")
        if MODEL_DIGEST_TAG not in model.tags:
            notes.append(
                "knn-lab 0.1.0 logged this model, which installs knn-lab from a package index when "
                'served. To replace it, see "Models saved by 0.1.0" in docs/tracking.md.'
            )
        return notes

    def _create_run(self, data: RunData, start_time: int) -> CachedRun:
        tags = data.tags | {"mlflow.source.name": "knn-lab", "mlflow.source.type": "LOCAL"}
        with suppress(OSError):  # a container's user may have no name
            tags["mlflow.user"] = getpass.getuser()
        run = self._client.create_run(self._experiment_id, start_time, tags, data.name)
        return CachedRun.from_run(run)

    def _log_missing(self, run: CachedRun, data: RunData, timestamp: int = 0) -> None:
        """Send what `run` lacks of `data`, in at most one call."""
        self._client.log_batch(
            run.id,
            [
                Metric(key, value, timestamp, step)
                for key, value, step in data.metrics
                if TRIAL_TAG in data.tags or key not in run.metrics
            ],
            [Param(key, value) for key, value in data.params.items() if key not in run.params],
            [RunTag(key, value) for key, value in data.tags.items() if run.tags.get(key) != value],
            synchronous=True,
        )
        run.params |= data.params
        run.tags |= data.tags
        run.metrics |= {key: value for key, value, _ in data.metrics}

    def _end_run(self, run: CachedRun, status: str, end_time: int | None = None) -> None:
        self._client.set_terminated(run.id, status, end_time)
        run.status = status

    def _delete_run(self, run: CachedRun) -> None:
        if run.status == "RUNNING":
            self._end_run(run, "KILLED")
        self._client.delete_run(run.id)


def _get_timestamp() -> int:
    """Return the time in milliseconds since 1970, MLflow's unit."""
    return round(time.time() * 1000)
