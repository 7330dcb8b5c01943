"""Small synthetic results, and a reader of what a store has."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

from mlflow import MlflowClient

from knn_lab.results.directory import open_result_directory
from knn_lab.results.record import RunIdentity, RunRecord, TrialRecord
from knn_lab.tracking.packaging import write_mlmodel

SMALL_RUN = ["study.n_trials=3", "study.index_trials=0", "baselines=false", "report=false"]


def make_identity(result_key="result", *, tracking=None, **changes):
    fields = {
        "name": "houses",
        "study_key": "study",
        "result_key": result_key,
        "config": {"seed": 7, "split": {"folds": 5}, "n_jobs": 2, "tracking": tracking or {}},
        "source": "data/houses.csv",
        "target": "price",
        "columns": ["age", "rooms"],
        "n_rows": 100,
        "data_hash": "d" * 64,
        "split_hash": "s" * 64,
        "versions": {"knn-lab": "0.1.0"},
    } | changes
    fields["config"] = {"dataset": {"path": fields["source"]}} | fields["config"]
    return RunIdentity(**fields)


def make_trial(number, study="geometry", state="complete", **changes):
    params = {"n_neighbors": number + 1, "weights": "distance", "metric": "minkowski", "p": 2.0}
    params |= {"algorithm": "auto", "leaf_size": 30} | changes
    if study == "index" or state == "failed":
        return TrialRecord(study, number, state, params, None, [], [], 0.25)
    score = 0.5 + number / 100
    curve = [(1, 0.1), (2, score), (5, 0.3)]
    return TrialRecord(study, number, state, params, score, [score] * 2, curve, 0.25)


def make_trials(trial_count):
    index_trial = make_trial(0, "index", algorithm="kd_tree", leaf_size=16)
    return [*map(make_trial, range(trial_count)), index_trial]


def make_metrics(trials):
    """Return the contents of metrics.json. Without trials, those of a refit."""
    scored = [trial for trial in trials if trial.score] or [make_trial(0)]
    best = max(scored, key=lambda trial: trial.score)
    metrics = {
        "task": "regression",
        "scorer": "r2",
        "greater_is_better": True,
        "best_params": {name: best.params[name] for name in ("n_neighbors", "weights", "p")},
        "n_train": 80,
    }
    if not trials:
        return metrics
    return metrics | {
        "best_trial": best.number,
        "cv_score": best.score,
        "cv_score_std": 0.0,
        "n_trials": len(trials),
        "n_candidates": 3 * len(trials),
        "n_folds": 2,
        "search_rows": 80,
        "n_test": 20,
        "test_score": 0.75,
        "test_interval": [0.7, 0.8],
        "test_metrics": {"r2": 0.75, "mae": 2.0},
        "baselines": {},
    }


def write_result(path, identity, trials, notes=(), model="{}", overwrite=False, **metric_changes):
    files = {
        "metrics.json": json.dumps(make_metrics(trials) | metric_changes),
        "speed.json": json.dumps({"algorithm": "kd_tree", "leaf_size": 16}),
        "config.yaml": json.dumps(identity.config),
        "report.html": "<p>report</p>",
        "plots/k.svg": "<svg/>",
        "model/data/model.json": model,
    }
    with open_result_directory(path, identity, overwrite=overwrite) as directory:
        for name, text in files.items():
            (directory.staging / name).parent.mkdir(parents=True, exist_ok=True)
            (directory.staging / name).write_text(text)
        schema = SimpleNamespace(names=identity.columns, has_verbatim_names=True)
        write_mlmodel(directory.staging / "model", schema)
        directory.commit(RunRecord(identity, trials, list(notes), files=[]))
    return path


@dataclass
class StoreContents:
    client: MlflowClient
    parents: list
    children: list

    @property
    def statuses(self):
        return {run.info.status for run in self.parents + self.children}

    def list_trials(self, parent):
        return sorted(
            (child.data.tags["study"], int(child.data.tags["trial"]))
            for child in self.children
            if child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        )

    def list_artifacts(self, run):
        return {file.path for file in self.client.list_artifacts(run.info.run_id)}

    def assert_complete(self, trials):
        (parent,) = self.parents
        assert self.statuses == {"FINISHED"}
        assert self.list_trials(parent) == sorted((trial.study, trial.number) for trial in trials)
        assert len(self.children) == len(trials)
        assert parent.data.metrics["test_score"] == 0.75


def read_store(location, experiment_name="houses"):
    """Read an experiment. `location` is a tracking URI, or the directory of an mlflow.db."""
    uri = str(location) if "://" in str(location) else f"sqlite:///{location}/mlflow.db"
    client = MlflowClient(uri, uri)
    experiment = client.get_experiment_by_name(experiment_name)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    children = [run for run in runs if "knn_lab.trial_key" in run.data.tags]
    parents = [run for run in runs if "knn_lab.result_key" in run.data.tags]
    return StoreContents(client, parents, children)
