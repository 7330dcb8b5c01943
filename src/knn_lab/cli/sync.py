"""The `sync` command: logs to MLflow what it lacks of finished results."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from knn_lab.config.tracking import TrackingSettings
from knn_lab.exceptions import UserError
from knn_lab.results.formatting import COMMAND, remove_control_characters
from knn_lab.results.manifest import verify_result_directory
from knn_lab.tracking.tracker import Tracker
from knn_lab.utils.text import pluralize

REQUEST_TIMEOUT_SECONDS = 30  # longer than a run's, since nothing else is waiting


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog=f"{COMMAND} sync",
        description="Log to MLflow what it lacks of finished results. Safe to repeat.",
    )
    parser.add_argument("result_directories", nargs="+", type=Path, metavar="RESULT_DIR")
    parser.add_argument(
        "--uri", help="default: the run's tracking.uri, else MLFLOW_TRACKING_URI, else ./mlflow.db"
    )
    parser.add_argument("--experiment", help="default: the run's")
    parser.add_argument("--register", metavar="NAME", help="add the model to the registry")
    parser.add_argument(
        "--log-data",
        action="store_true",
        help="send a remote store the model, the report and the other files with training values",
    )
    options = vars(parser.parse_args(argv))
    records = {path: verify_result_directory(path) for path in options.pop("result_directories")}
    overrides = {key: value for key, value in options.items() if value}
    for path, record in records.items():
        stored = TrackingSettings(**record.identity.config.get("tracking", {}))
        _sync_result(path, replace(stored, enabled=True, **overrides))


def _sync_result(result_directory: Path, settings: TrackingSettings) -> None:
    with Tracker(settings, REQUEST_TIMEOUT_SECONDS) as tracker:
        result = tracker.finish(result_directory)
    if result.failure is not None:
        raise UserError(
            f"Cannot sync {result_directory} with MLflow at {result.uri}: {result.failure}. Retry "
            "when the store responds, or name another with --uri. A password is never stored with "
            "a result: give it in MLFLOW_TRACKING_URI."
        )
    summary = (
        f"{result_directory} is logged to MLflow at {result.uri}: run {result.run_id}, "
        f"{pluralize(result.added_trial_count, 'trial')} added."
    )
    print(*map(remove_control_characters, [summary, *result.notes]), sep="\n")
