"""The manifest of a result directory, and the check that its files belong to one run."""

import csv
import json
import math
from dataclasses import dataclass, field
from pathlib import Path

lazy import yaml

from knn_lab.exceptions import UserError
from knn_lab.results.metrics import METRICS_FILE
from knn_lab.results.record import RECORD_FILE, RunRecord, read_record
from knn_lab.utils.files import hash_file, write_json

MANIFEST_FILE = "manifest.json"
CONFIG_FILE = "config.yaml"
SPEED_FILE = "speed.json"
MODEL_DIRECTORY = "model"
REPORT_NAMES = ("report.html", "plots")
# The top-level entries that a manifest can list.
RESULT_NAMES = (
    *(RECORD_FILE, METRICS_FILE, CONFIG_FILE, SPEED_FILE, MODEL_DIRECTORY, *REPORT_NAMES),
    *("candidates.csv", "curve.csv", "test_predictions.csv"),
)


@dataclass(frozen=True)
class Manifest:
    """The files that a run wrote to a result directory.

    Attributes
    ----------
    checksums : dict
        The SHA-256 digest of each file, by relative POSIX path. It is None while a commit is in
        progress, and in a result of release 0.1.0.
    dataset_path : str or None
        The training file, relative to the result directory, so that it does not depend on the
        working directory.
    """

    checksums: dict[str, str | None] = field(default_factory=dict)
    dataset_path: str | None = None

    def list_modified_files(self, result_directory: Path) -> list[str]:
        """Return the existing files whose contents differ from their checksums."""
        return [
            name
            for name, checksum in self.checksums.items()
            if checksum
            and (result_directory / name).is_file()
            and hash_file(result_directory / name) != checksum
        ]

    def write(self, result_directory: Path) -> None:
        content = {"dataset_path": self.dataset_path, "sha256": self.checksums}
        write_json(result_directory / MANIFEST_FILE, content)


def read_manifest(result_directory: Path) -> Manifest:
    """Read manifest.json, or else the file list of run.json. Without both it is empty."""
    path = result_directory / MANIFEST_FILE
    try:
        if path.exists():
            stored = json.loads(path.read_bytes())
            checksums, dataset_path = stored["sha256"], stored["dataset_path"]
        elif (result_directory / RECORD_FILE).exists():
            checksums, dataset_path = dict.fromkeys(read_record(result_directory).files), None
        else:
            return Manifest()
        # A manifest decides what is deleted and uploaded, so it may name no other path.
        valid = {name: checksum for name, checksum in checksums.items() if _is_result_path(name)}
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a knn-lab manifest ({error!r}).") from error
    return Manifest(valid, dataset_path)


def verify_result_directory(result_directory: Path) -> RunRecord:
    """Return the record of a result directory whose files all belong to one run.

    The report and its plots may have been deleted, and other files may have been added.

    Raises
    ------
    UserError
        If a file is missing or modified, or if the run was killed while it wrote its files.
    """
    record = read_record(result_directory)
    manifest = read_manifest(result_directory)
    has_checksums = record.version > 1 or (result_directory / MANIFEST_FILE).exists()
    missing = [
        name
        for name in [*manifest.checksums, *([MANIFEST_FILE] if has_checksums else [])]
        if not name.startswith(REPORT_NAMES) and not (result_directory / name).is_file()
    ]
    if missing or (has_checksums and None in manifest.checksums.values()):
        cause = f"{missing[0]} is missing" if missing else "its run was interrupted while writing"
        raise UserError(
            f"{result_directory} is not a complete knn-lab result: {cause}. Repeat the run, or "
            "restore the directory (under DVC: dvc checkout)."
        )
    if has_checksums:
        mismatched = manifest.list_modified_files(result_directory)
    else:
        mismatched = _list_inconsistent_files(result_directory, record)
    if mismatched:
        raise UserError(
            f"{result_directory} mixes files of different runs, or has edited files. Not written "
            f"with {MANIFEST_FILE if has_checksums else RECORD_FILE}: {', '.join(mismatched)}. "
            "Restore the directory (under DVC: dvc checkout), or repeat the run with "
            "overwrite=true."
        )
    return record


def _is_result_path(name: str) -> bool:
    parts = Path(name).parts
    return parts[0] in RESULT_NAMES and ".." not in parts


def _list_inconsistent_files(result_directory: Path, record: RunRecord) -> list[str]:
    """Compare run.json of release 0.1.0, which has no checksums, with the files that repeat it."""
    # The last record of a trial is the one that candidates.csv describes.
    trials = {trial.number: trial for trial in record.trials if trial.study != "index"}
    try:
        config = yaml.safe_load((result_directory / CONFIG_FILE).read_bytes())
        metrics = json.loads((result_directory / METRICS_FILE).read_bytes())
        with (result_directory / "candidates.csv").open(encoding="utf-8", newline="") as file:
            best_trial = metrics["best_trial"]
            rows = [row for row in csv.DictReader(file) if int(row["trial"]) == best_trial]
        scores = [float(row["mean_score"]) for row in rows if row["mean_score"]]
        cv_score = float(metrics["cv_score"])
    except (ValueError, LookupError, TypeError, yaml.YAMLError, csv.Error) as error:
        raise UserError(f"{result_directory} has a corrupt result file ({error!r}).") from error

    def is_candidate_score(value: float | None) -> bool:
        return value is not None and any(math.isclose(value, score) for score in scores)

    is_consistent = {
        # Via JSON, as in run.json, where infinity is null and every key is a string.
        CONFIG_FILE: json.loads(json.dumps(config, default=str), parse_constant=lambda _: None)
        == record.identity.config,
        METRICS_FILE: is_candidate_score(cv_score),
        "candidates.csv": best_trial in trials and is_candidate_score(trials[best_trial].score),
    }
    return [name for name, consistent in is_consistent.items() if not consistent]
