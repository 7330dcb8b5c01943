"""The keys that identify a run's study and its result."""

import hashlib
import json
import platform
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from knn_lab.config.schema import RUNTIME_CONFIG_KEYS, Settings
from knn_lab.config.tracking import get_project_root
from knn_lab.experiment.fingerprint import fingerprint_functions
from knn_lab.results.record import RunIdentity
from knn_lab.tuning.problem import TuningProblem
from knn_lab.utils.git import find_git_commit
from knn_lab.utils.versions import get_scoring_versions

RECORDED_LIBRARIES = ("knn-lab", "numpy", "scikit-learn", "pandas", "numba", "optuna", "mlflow")
# The dataset counts by its content. The others apply after a trial is scored.
UNSCORED_CONFIG_KEYS = (
    *("dataset", "name", "refit", "baselines", "ensemble", "scorer.extra"),
    *("study.n_trials", "study.timeout", "study.index_trials"),
)


def make_run_identity(
    problem: TuningProblem, test_rows: np.ndarray, scorer: Any = None
) -> RunIdentity:
    """Compute a run's keys from its data, settings and code. `scorer` is that given to `tune`."""
    dataset, settings = problem.dataset, problem.settings
    config = settings.to_config()
    result_config = _omit_keys(config, RUNTIME_CONFIG_KEYS)
    study_config = _omit_keys(result_config, UNSCORED_CONFIG_KEYS)
    if not settings.search_space.stages:  # only there does the selection steer later trials
        study_config = _omit_keys(study_config, ("study.select",))

    code = [get_scoring_versions(), _compute_digest(*fingerprint_functions(problem, scorer))]
    content = [dataset.content_hash, dataset.positive_class]
    split_hash = _compute_digest(dataset.content_hash, test_rows)
    folds = _compute_digest(*(rows for fold in problem.folds for rows in (fold.train, fold.valid)))
    versions = {name: version(name) for name in RECORDED_LIBRARIES}
    return RunIdentity(
        name=settings.name or dataset.name,
        study_key=_compute_digest(content, split_hash, folds, study_config, code),
        result_key=_compute_digest(content, result_config, code),
        config=config,
        source=dataset.source,
        target=dataset.schema.target,
        columns=list(dataset.schema.names),
        n_rows=len(dataset),
        data_hash=dataset.content_hash,
        split_hash=split_hash,
        versions={"python": platform.python_version(), **versions},
        scorer=problem.scorer.name,
        git_commit=find_git_commit(),
    )


def make_refit_identity(problem: TuningProblem, original_result_key: str) -> RunIdentity:
    """Compute the keys of a refit of the result `original_result_key`. It has no test rows."""
    identity = make_run_identity(problem, np.empty(0, dtype=np.intp))
    return replace(
        identity,
        study_key=_compute_digest(identity.study_key, original_result_key),
        result_key=_compute_digest(identity.result_key, original_result_key),
        refit_of=original_result_key,
    )


def get_result_directory(settings: Settings, identity: RunIdentity) -> Path:
    """Return `output_dir`, or else a directory named after the run and its result key."""
    if settings.output_dir:
        return Path(settings.output_dir).expanduser().absolute()
    name = re.sub(r"[^\w-]+", "_", identity.name)[:60]
    return Path("experiments", "runs", f"{name}-{identity.result_key[:10]}").absolute()


def get_study_directory(identity: RunIdentity) -> Path:
    """Return the directory of the study's journal."""
    return get_project_root() / ".knn_lab" / "studies" / identity.study_key


def _omit_keys(config: dict[str, Any], keys: tuple[str, ...], prefix: str = "") -> dict[str, Any]:
    return {
        name: _omit_keys(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in config.items()
        if f"{prefix}{name}" not in keys
    }


def _compute_digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_binary = isinstance(part, bytes | np.ndarray)
        encoded = part if is_binary else json.dumps(part, sort_keys=True).encode()
        digest.update(hashlib.sha256(encoded).digest())
    return digest.hexdigest()[:16]
