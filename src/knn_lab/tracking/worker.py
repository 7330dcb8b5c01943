"""The process that calls MLflow. It reads JSON lines, and writes one `SyncResult`.

One thread reads the pipe, so that the run never blocks on it, and one processes the messages. The
main thread responds when that is done, when a request times out, or soon after the run has died.
"""

import gc
import json
import logging
import math
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from knn_lab.config.tracking import TrackingSettings
from knn_lab.results.record import RunIdentity, TrialRecord
from knn_lab.tracking.tracker import SyncResult
from knn_lab.tracking.watchdog import RequestWatchdog
lazy from knn_lab.tracking.synchronizer import RunSynchronizer

logger = logging.getLogger(__name__)

STOP_TIMEOUT_SECONDS = 5
RETRY_DELAY_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.1
STOPPED = SyncResult(failure="the run was stopped")
# MLflow imports these eagerly, and tracking uses none of them.
UNUSED_MLFLOW_PACKAGES = ("mlflow.genai", "mlflow.models", "mlflow.projects", "mlflow.pyfunc")


class Worker:
    """Processes the messages of one `Tracker`."""

    def __init__(self, settings: TrackingSettings, watchdog: RequestWatchdog) -> None:
        self._settings = settings
        self._watchdog = watchdog
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[SyncResult] = queue.SimpleQueue()
        self._has_started_logging = False
        self._identity: RunIdentity | None = None
        self._is_cache_stale = True  # at first, and after a failed request
        self._retry_time = -math.inf
        self._is_parent_waiting = False
        self._stop_status: str | None = None
        self._stop_deadline = math.inf

    def run(self, pipe: BinaryIO, parent_pid: int) -> SyncResult:
        threading.Thread(target=self._read_messages, args=[pipe], daemon=True).start()
        threading.Thread(target=self._synchronize, daemon=True).start()
        while True:
            with suppress(queue.Empty):
                return self._results.get(timeout=POLL_INTERVAL_SECONDS)
            # A fork of the run may hold the pipe open after the run has died.
            if os.name == "posix" and os.getppid() != parent_pid:
                self._request_stop("KILLED")
            is_overdue = time.monotonic() > self._stop_deadline
            if self._stop_status and (is_overdue or not self._has_started_logging):
                return STOPPED
            if self._is_parent_waiting and (error := self._watchdog.get_timeout_error()):
                return SyncResult(failure=error)

    def _read_messages(self, pipe: BinaryIO) -> None:
        for line in pipe:
            if not line.endswith(b"\n"):  # truncated by a kill
                break
            message_type, content = json.loads(line)
            if message_type == "stop":
                self._request_stop(content)
            else:
                self._is_parent_waiting |= message_type == "finish"
                self._messages.put((message_type, content))
        self._request_stop("KILLED")

    def _request_stop(self, status: str) -> None:
        if self._stop_status is None:
            self._stop_deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            self._stop_status = status
            self._messages.put(("stop", None))

    def _synchronize(self) -> None:
        try:
            _import_mlflow()
            with RunSynchronizer(self._settings, self._watchdog) as synchronizer:
                gc.freeze()
                gc.enable()
                result = self._process_messages(synchronizer)
        except Exception as error:
            logger.exception("Logging to MLflow failed.")
            result = SyncResult(failure=_describe_root_cause(error))
        self._results.put(result)

    def _process_messages(self, synchronizer: RunSynchronizer) -> SyncResult:
        while True:
            message_type, content = self._messages.get()
            if self._stop_status:  # queued trials are in the study, and are sent again on resume
                synchronizer.end_open_runs(self._stop_status)
                return STOPPED
            self._has_started_logging = True
            if message_type == "finish":
                try:
                    return synchronizer.finish(Path(content), refresh=self._is_cache_stale)
                except Exception:
                    logger.exception("Logging the result failed. Retrying once.")
                    return synchronizer.finish(Path(content), refresh=True)
            if message_type == "begin":
                self._identity = RunIdentity(**content)
            trial = TrialRecord(**content) if message_type == "trial" else None
            self._log_progress(synchronizer, trial)

    def _log_progress(self, synchronizer: RunSynchronizer, trial: TrialRecord | None) -> None:
        """A failure only pauses this, since `finish` logs the trials that were skipped."""
        if self._identity is None or time.monotonic() < self._retry_time:
            return
        try:
            if self._is_cache_stale:
                synchronizer.begin(self._identity)
            if trial is not None:
                synchronizer.log_trial(trial)
            self._is_cache_stale = False
        except Exception:
            logger.exception("A request failed. Retrying in %d s.", RETRY_DELAY_SECONDS)
            self._is_cache_stale = True
            self._retry_time = time.monotonic() + RETRY_DELAY_SECONDS


def _describe_root_cause(error: BaseException) -> str:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return " ".join(str(error).split()) or type(error).__name__


def _import_mlflow() -> None:
    """Import MLflow's client with `UNUSED_MLFLOW_PACKAGES` deferred, which saves a fifth."""

    def is_lazy(importer: str | None, imported: str, _: object) -> bool:
        if importer is None or importer.startswith(UNUSED_MLFLOW_PACKAGES):
            return False
        is_unused = importer.startswith("mlflow.") and imported.startswith(UNUSED_MLFLOW_PACKAGES)
        return is_unused or importer == "mlflow"

    sys.set_lazy_imports_filter(is_lazy)
    sys.set_lazy_imports("all")
    try:
        import_module("mlflow.tracking.client")
        import_module("mlflow.store.tracking.sqlalchemy_store")
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)


def main() -> None:
    gc.disable()  # a collection during MLflow's import frees nothing, and takes a fifth of its time
    logging.basicConfig(format="%(message)s")
    # Private descriptors: MLflow and its plugins print, and a daemon thread that holds the lock of
    # sys.stdin aborts the interpreter's shutdown.
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    _, (settings, default_timeout) = json.loads(requests.readline())
    timeout = float(os.getenv("MLFLOW_HTTP_REQUEST_TIMEOUT") or default_timeout)
    worker = Worker(TrackingSettings(**settings), RequestWatchdog(timeout))
    result = worker.run(requests, parent_pid=int(sys.argv[1]))
    with suppress(OSError):  # the run may have died
        responses.write(json.dumps(asdict(result)).encode() + b"\n")


if __name__ == "__main__":
    main()
