"""What MLflow shows of a result and of a trial: names, params, metrics and tags."""

import hashlib
import json
import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from knn_lab.config.parameters import INDEX_PARAMETERS
from knn_lab.config.schema import RUNTIME_CONFIG_KEYS
from knn_lab.results.formatting import (
    format_parameter,
    format_parameters,
    remove_control_characters,
)
from knn_lab.results.metrics import RunMetrics
from knn_lab.results.record import RunIdentity, TrialRecord

# Runs that earlier releases logged are recognized by these tags.
STUDY_TAG = "knn_lab.study_key"
RESULT_TAG = "knn_lab.result_key"
TRIAL_TAG = "knn_lab.trial_key"
REFIT_OF_TAG = "knn_lab.refit_of"
REFIT_OF_RUN_TAG = "knn_lab.refit_of_run_id"
PARENT_TAG = "mlflow.parentRunId"
DESCRIPTION_TAG = "mlflow.note.content"
GIT_COMMIT_TAG = "mlflow.source.git.commit"

MAX_NAME_LENGTH = 200
MAX_KEY_LENGTH = 240
MAX_VALUE_LENGTH = 5000
SIZE_ABBREVIATIONS = {"n_neighbors": "k", "radius": "radius", "shrink_threshold": "shrink"}
TRIAL_NAME_PARAMETERS = ("projection", "relevance", "scaling")

type MetricPoint = tuple[str, float, int]  # key, value, step


@dataclass(frozen=True)
class RunData:
    """The contents of one MLflow run."""

    name: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[MetricPoint] = field(default_factory=list)


def build_common_tags(identity: RunIdentity, user_tags: dict[str, str]) -> dict[str, str]:
    """Return the tags that a result's run shares with its trials."""
    tags = {"scorer": identity.scorer, GIT_COMMIT_TAG: identity.git_commit} | user_tags
    tags[STUDY_TAG] = identity.study_key
    return {key: _format_value(value) for key, value in tags.items() if value is not None}


def build_initial_run_data(identity: RunIdentity) -> RunData:
    """Return the result's run as it is before the first trial."""
    # Runtime settings may differ between two commands that share a run, and a param cannot change.
    config = {
        key: value for key, value in identity.config.items() if key not in RUNTIME_CONFIG_KEYS
    }
    tags = {RESULT_TAG: identity.result_key}
    tags |= {"data_hash": identity.data_hash, "split_hash": identity.split_hash}
    tags |= {_format_key(f"version.{name}"): text for name, text in identity.versions.items()}
    if identity.refit_of:
        tags[REFIT_OF_TAG] = identity.refit_of
    params = _flatten_params(config | {"data_hash": identity.data_hash})
    return RunData(_format_name(identity.name), params, tags)


def build_result_run_data(
    identity: RunIdentity, metrics: RunMetrics, speed: dict[str, Any]
) -> RunData:
    """Return the run of a finished result. `speed` is the contents of speed.json."""
    initial = build_initial_run_data(identity)
    params = metrics.best_params | {name: speed.get(name) for name in INDEX_PARAMETERS}
    summary = _abbreviate_params(params)
    members = metrics.ensemble.members if metrics.ensemble else []
    if len(members) > 1:
        summary = f"ensemble of {len(members)}"
        for number, member in enumerate(members, start=1):
            description = {"weight": member.weight, "trial": member.trial, "params": member.params}
            params[f"member_{number}"] = description
    suffix = "refit" if identity.refit_of else f"seed {initial.params.get('seed')}"
    return RunData(
        _format_name(f"{initial.name}: {summary}, {suffix}"),
        initial.params | _flatten_params(params),
        initial.tags | {"task": metrics.task, "scorer": metrics.scorer},
        _select_finite(_collect_scores(metrics)),
    )


def build_trial_run_data(trial: TrialRecord) -> RunData:
    """Return the child run of a trial."""
    params = _flatten_params(trial.params)
    # The index study restarts for a new best candidate, so a number alone identifies no trial.
    digest = hashlib.sha256(json.dumps([params, trial.state], sort_keys=True).encode()).hexdigest()
    tags = {TRIAL_TAG: f"{trial.study}/{trial.number}/{digest[:12]}"}
    tags |= {"study": trial.study, "trial": str(trial.number), "state": trial.state}
    scores: dict[str, float | None] = {}
    if trial.state == "pruned":
        tags["pruned"] = "true"
        scores["partial_score"] = trial.score  # of fewer folds, so not comparable with cv_score
    else:
        scores["cv_score"] = trial.score
        if trial.fold_scores and all(map(_is_finite, trial.fold_scores)):
            scores["cv_score_std"] = statistics.pstdev(trial.fold_scores)
    scores["seconds"] = trial.seconds  # last, since the UI plots the first metric
    if trial.study == "index":
        summary = format_parameters({name: trial.params.get(name) for name in INDEX_PARAMETERS})
    else:
        summary = _abbreviate_params(trial.params, TRIAL_NAME_PARAMETERS)
    prefix = "trial" if trial.study == "geometry" else trial.study
    name = _format_name(f"{prefix} {trial.number}: {summary}")
    return RunData(name, params, tags, [*_select_finite(scores), *_iterate_curve(trial)])


def _collect_scores(metrics: RunMetrics) -> dict[str, float | None]:
    scores: dict[str, float | None] = {}
    if search := metrics.search:
        scores |= {"cv_score": search.cv_score, "cv_score_std": search.cv_score_std}
        scores["n_trials"] = search.n_trials
    if holdout := metrics.holdout:
        low, high = holdout.test_interval or (None, None)
        scores |= {"test_score": holdout.test_score, "test_score_low": low, "test_score_high": high}
        scores |= {f"test_{name}": score for name, score in holdout.test_metrics.items()}
        scores |= {f"baseline_{name}": each.test_score for name, each in holdout.baselines.items()}
        scores["n_test"] = holdout.n_test
        if holdout.nested:
            scores["nested_score"] = holdout.nested.mean
        if interval := holdout.prediction_interval:
            scores |= {
                "interval_coverage": interval.coverage,
                "interval_width": interval.mean_width,
            }
        if sets := holdout.prediction_set:
            scores |= {"set_coverage": sets.coverage, "set_size": sets.mean_size}
    if ensemble := metrics.ensemble:
        scores["ensemble_size"] = len(ensemble.members)
        scores |= {"ensemble_cv_score": ensemble.cv_score, "ensemble_gain": ensemble.gain}
    return scores | {"n_train": metrics.n_train}


def _iterate_curve(trial: TrialRecord) -> Iterator[MetricPoint]:
    """A step is an integer, so a radius or a threshold is a second metric on the same steps."""
    axis = next((short for name, short in SIZE_ABBREVIATIONS.items() if name in trial.params), "k")
    for index, (size, score) in enumerate(trial.curve):
        if _is_finite(score) and _is_finite(size):
            yield f"score_by_{axis}", score, int(size) if axis == "k" else index
            if axis != "k":
                yield f"swept_{axis}", size, index


def _abbreviate_params(params: dict[str, Any], extra_names: tuple[str, ...] = ()) -> str:
    """Return text such as "k=7 distance p=1", which fits a column of MLflow's table."""
    sizes = {short: params.get(name) for name, short in SIZE_ABBREVIATIONS.items()}
    metric = None if params.get("metric") == "minkowski" else params.get("metric")  # implied by p
    aggregation = None if params.get("aggregation") == "mean" else params.get("aggregation")
    words = [format_parameters(sizes), params.get("weights"), aggregation, metric]
    words.append(format_parameters({name: params.get(name) for name in ("p", *extra_names)}))
    return " ".join(filter(None, words))


def _flatten_params(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Sections become dotted keys. Deeper values, whose keys may be column names, become JSON."""
    params: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and not prefix:
            params |= _flatten_params(value, f"{name}.")
        elif value not in (None, [], {}):
            params[_format_key(prefix + name)] = _format_value(value)
    return params


def _format_value(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return format_parameter(int(value))  # p=2 and p=2.0 are one value to MLflow's charts
    is_nested = isinstance(value, list | dict)
    text = json.dumps(value, ensure_ascii=False, sort_keys=True) if is_nested else value
    return remove_control_characters(text)[:MAX_VALUE_LENGTH]


def _select_finite(scores: dict[str, Any]) -> list[MetricPoint]:
    return [
        (_format_key(name), float(score), 0) for name, score in scores.items() if _is_finite(score)
    ]


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _format_key(name: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", name)[:MAX_KEY_LENGTH]


def _format_name(text: str) -> str:
    return remove_control_characters(text)[:MAX_NAME_LENGTH]
