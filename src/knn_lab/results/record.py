"""The run record (run.json): a run's identity, trials and notes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knn_lab.exceptions import UserError

RECORD_FILE = "run.json"
RECORD_VERSION = 2  # version 1 has no manifest beside it

# The file format: each JSON key, and the attribute that holds its value.
_TRIAL_KEYS = {
    "study": "study",
    "number": "number",
    "state": "state",
    "params": "params",
    "score": "score",
    "fold_scores": "fold_scores",
    "curve": "curve",
    "seconds": "seconds",
}
_IDENTITY_KEYS = {
    "name": "name",
    "study_key": "study_key",
    "result_key": "result_key",
    "config": "config",
    "source": "source",
    "target": "target",
    "columns": "columns",
    "n_rows": "n_rows",
    "data_hash": "data_hash",
    "split_hash": "split_hash",
    "versions": "versions",
    "scorer": "scorer",
    "git_commit": "git_commit",
    "refit_of": "refit_of",
}


@dataclass(frozen=True)
class TrialRecord:
    """One finished trial, as run.json and MLflow show it."""

    study: str  # "geometry", "final" or "index"
    number: int  # from 0 within its study
    state: str  # "complete", "pruned" or "failed"
    params: dict[str, Any]  # transform, best aggregation and index parameters
    score: float | None  # mean CV score in its natural sign; None if failed or an index trial
    fold_scores: list[float]
    curve: list[tuple[float, float]]  # (k or radius, mean score) under the best weighting
    seconds: float  # the objective of an index trial


@dataclass(frozen=True)
class RunIdentity:
    """The inputs of a run, known before its first trial."""

    name: str
    study_key: str  # shared by runs that resume, shorten or extend one study
    result_key: str  # shared only by runs that request the same result
    config: dict[str, Any]  # resolved and redacted
    source: str  # the dataset's path or built-in name
    target: str
    columns: list[str]
    n_rows: int
    data_hash: str
    split_hash: str
    versions: dict[str, str]
    scorer: str | None = None
    git_commit: str | None = None
    refit_of: str | None = None  # the `result_key` of the run whose configuration was refitted


@dataclass(frozen=True)
class RunRecord:
    """The contents of run.json."""

    identity: RunIdentity
    trials: list[TrialRecord]
    notes: list[str]  # complete sentences, which may quote values of the dataset
    files: list[str]  # POSIX paths, relative to the result directory
    version: int = RECORD_VERSION


def encode_record(record: RunRecord) -> dict[str, Any]:
    """Return `record` in the format of run.json."""
    return {
        "identity": _encode_fields(record.identity, _IDENTITY_KEYS),
        "trials": [_encode_fields(trial, _TRIAL_KEYS) for trial in record.trials],
        "notes": record.notes,
        "files": record.files,
        "version": record.version,
    }


def read_record(result_directory: Path) -> RunRecord:
    """Read run.json. `manifest.verify_result_directory` also checks the files beside it."""
    path = result_directory / RECORD_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] <= RECORD_VERSION:
            return RunRecord(
                RunIdentity(**_decode_fields(stored["identity"], _IDENTITY_KEYS)),
                [TrialRecord(**_decode_fields(trial, _TRIAL_KEYS)) for trial in stored["trials"]],
                stored["notes"],
                stored["files"],
                stored["version"],
            )
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"{result_directory} is not a complete knn-lab result: cannot read {RECORD_FILE} "
            f"({error}). Name the directory that a run printed, or repeat the run."
        ) from error
    raise UserError(
        f"{path} has format version {stored['version']}, and this knn-lab reads up to version "
        f"{RECORD_VERSION}. Upgrade knn-lab."
    )


def _encode_fields(instance: object, keys: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(instance, attribute) for key, attribute in keys.items()}


def _decode_fields(stored: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    return {attribute: stored[key] for key, attribute in keys.items() if key in stored}
