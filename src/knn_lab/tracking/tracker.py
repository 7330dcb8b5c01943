"""The run's side of tracking: it sends events to a worker process, and waits only at the end.

MLflow takes longer to import than a small search takes to run, and a server may hang. In a
subprocess it can neither hold the search's GIL nor lose its result.
"""

import json
import logging
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

from knn_lab.config.tracking import (
    DEFAULT_URI,
    URI_VARIABLE,
    TrackingSettings,
    get_project_root,
    redact_secrets,
)
from knn_lab.results.formatting import format_command
from knn_lab.results.record import RunIdentity, TrialRecord
from knn_lab.utils.files import to_json_value

logger = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = 5
MAX_FAILURE_LENGTH = 400
SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
EXPERIMENT_ID_VARIABLE, RUN_ID_VARIABLE = "MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID"
DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a blind retry could create a run twice
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class SyncResult:
    """The outcome of logging a result. Its text is redacted."""

    uri: str = ""
    run_id: str | None = None  # None if tracking is disabled or failed
    failure: str | None = None
    experiment: str | None = None  # None for the default, the run's name
    added_trial_count: int = 0
    withheld_data: bool = False
    notes: list[str] = field(default_factory=list)  # sentences for the user


class Tracker:
    """Logs one run to MLflow. No method raises because of MLflow, and only `finish` waits for it.

    Create it early, so that the worker imports MLflow while the caller continues. `request_timeout`
    is the seconds that `finish` waits for one response of a server.
    """

    def __init__(
        self, settings: TrackingSettings, request_timeout: float = REQUEST_TIMEOUT_SECONDS
    ) -> None:
        settings.check()
        uri = settings.resolve_uri()
        self._uri = redact_secrets(uri)
        self._worker: subprocess.Popen[bytes] | None = None
        if not settings.enabled:
            return
        password = re.search(r"://[^/:]*:(.+)@", uri)
        self._secrets = [*map(os.getenv, SECRET_VARIABLES), password and password[1]]
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "knn_lab.tracking.worker", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=get_project_root(),
            env=build_worker_environment(settings),
            # It must survive Ctrl-C and a kill of the process group, to end the open runs.
            start_new_session=True,
        )
        self._log_thread = threading.Thread(
            target=self._log_worker_output, args=[self._worker.stderr], daemon=True
        )
        self._log_thread.start()
        self._send_message("open", [asdict(replace(settings, uri=uri)), request_timeout])

    def begin(self, identity: RunIdentity) -> None:
        """Open the result's run."""
        self._send_message("begin", asdict(identity))

    def log_trial(self, trial: TrialRecord) -> None:
        """Log a finished trial as a child run."""
        self._send_message("trial", asdict(trial))

    def finish(self, result_directory: Path) -> SyncResult:
        """Wait until MLflow has the committed result, or has failed to respond."""
        if self._worker is None:
            return SyncResult(self._uri)
        result = self._stop_worker("finish", str(result_directory.absolute()))
        command: list[str | Path] = ["sync", result_directory]
        # A later command may run without the environment that selected these.
        if self._uri != DEFAULT_URI:
            command += ["--uri", self._uri]
        if result.experiment:
            command += ["--experiment", result.experiment]
        failure, notes = None, result.notes
        if result.failure:
            failure = self._redact(result.failure)[:MAX_FAILURE_LENGTH].rstrip(".")
            notes = [
                f"Logging to MLflow at {self._uri} failed: {failure}. The result is complete on "
                f"disk. To log it later: {format_command(*command)}"
            ]
        elif result.withheld_data:
            notes = [
                *notes,
                f"MLflow at {self._uri} is remote, so it received params, metrics and aggregates "
                "only. The model, the report, the notes and the test predictions hold training "
                "values and were withheld. To send them, set tracking.log_data=true or run: "
                f"{format_command(*command, '--log-data')}",
            ]
        return replace(result, uri=self._uri, failure=failure, notes=notes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._worker is not None:
            self._stop_worker("stop", "FAILED" if isinstance(error, Exception) else "KILLED")

    def _stop_worker(self, message_type: str, content: str) -> SyncResult:
        """Send the last message, and return the worker's response. It keeps its own deadlines."""
        worker = self._worker
        assert worker is not None and worker.stdout is not None
        self._send_message(message_type, content)
        response = worker.stdout.readline()
        self._worker = None
        with suppress(BrokenPipeError), worker:
            if response:
                worker.kill()  # it has closed the store, and its interpreter is slow to shut down
            self._log_thread.join(timeout=1)
        if not response:
            return SyncResult(failure=f"the tracking process exited with code {worker.wait()}")
        return SyncResult(**json.loads(response))

    def _send_message(self, message_type: str, content: Any) -> None:
        if self._worker is None or self._worker.stdin is None:
            return
        line = json.dumps([message_type, to_json_value(content)], default=str) + "\n"
        with suppress(OSError):  # `finish` reports a dead worker
            self._worker.stdin.write(line.encode())
            self._worker.stdin.flush()

    def _log_worker_output(self, stream: IO[bytes]) -> None:
        with suppress(ValueError):  # closed by `_stop_worker`
            for line in stream:
                logger.info("%s", self._redact(line.decode(errors="replace").rstrip()))

    def _redact(self, text: str) -> str:
        text = redact_secrets(text)
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def build_worker_environment(settings: TrackingSettings) -> dict[str, str]:
    """Return the environment that gives the worker the caller's active experiment and run.

    `mlflow.set_tracking_uri` and `set_experiment` export variables, and `start_run` does not. Only
    a caller that has imported MLflow can have an active run.
    """
    environment = DEFAULT_ENVIRONMENT | os.environ | {URI_VARIABLE: settings.resolve_uri()}
    if settings.resolve_uri() != TrackingSettings().resolve_uri():  # the IDs are of another store
        environment.pop(EXPERIMENT_ID_VARIABLE, None)
        environment.pop(RUN_ID_VARIABLE, None)
    elif (mlflow := sys.modules.get("mlflow")) and (active_run := mlflow.active_run()):
        environment[RUN_ID_VARIABLE] = active_run.info.run_id
    return environment
