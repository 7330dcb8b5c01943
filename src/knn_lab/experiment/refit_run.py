"""The run of the `refit` command: a result's configuration, fitted to the rows of another file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from knn_lab.config.composition import compose_settings
from knn_lab.config.schema import Settings
from knn_lab.data.load import load_dataset
from knn_lab.exceptions import UserError
from knn_lab.experiment.identity import make_refit_identity
from knn_lab.experiment.in_memory import check_no_import_paths, refit_in_memory
from knn_lab.experiment.outputs import commit_model
from knn_lab.experiment.resources import open_run_log
from knn_lab.model.serialization import read_model
from knn_lab.results.directory import open_result_directory
from knn_lab.results.manifest import CONFIG_FILE, verify_result_directory
from knn_lab.results.metrics import EnsembleMetrics, MemberMetrics, RunMetrics, read_run_metrics
from knn_lab.results.record import RunRecord
from knn_lab.tracking.tracker import Tracker

# The tuned configuration replaces these sections, so an override of them would have no effect.
SEARCH_KEYS = (
    *("search_space", "study", "sampler", "pruner", "ensemble"),
    *("model", "metric", "experiment", "refit"),
)


class RefitRun(NamedTuple):
    record: RunRecord
    metrics: RunMetrics
    tracking_uri: str | None


def run_refit(
    original_directory: Path,
    source: Path,
    output_directory: Path,
    overrides: Sequence[str] = (),
    *,
    trust: bool = False,
) -> RefitRun:
    """Fit the configuration of `original_directory` to `source`, and write a result directory.

    Every row is used to fit and to calibrate, so the result has no test score.
    """
    original = verify_result_directory(original_directory).identity
    original_metrics = read_run_metrics(original_directory)
    original_model = read_model(original_directory, trust=trust)
    if not trust:  # config.yaml may name a function that the model does not
        check_no_import_paths(_compose_refit_settings(original_directory, ()).to_config())
    settings = _compose_refit_settings(original_directory, overrides)
    settings.dataset.path, settings.output_dir = str(source), str(output_directory)
    settings.dataset.target = settings.dataset.target or original.target
    if output_directory.resolve() == original_directory.resolve() and not settings.overwrite:
        raise UserError(
            f"The refit would replace the original result, {original_directory}. Name another "
            "directory with -o, or set overwrite=true."
        )

    with Tracker(settings.tracking) as tracker, open_run_log():
        configuration = original_model.configuration
        load = partial(load_dataset, settings.dataset, template=original_model.schema)
        model, problem, notes = refit_in_memory(settings, load, configuration, trust=trust)
        sets_scorer = any(override.lstrip("+").startswith("scorer") for override in overrides)
        if problem.scorer.name != original_metrics.scorer and not sets_scorer:
            raise UserError(
                f"The model was tuned for the function {original_metrics.scorer!r}, which a result "
                "does not store. Name it again, as in scorer=my_module.my_function."
            )
        members = zip(configuration.member_weights, configuration.member_params, strict=True)
        metrics = replace(
            original_metrics,
            scorer=problem.scorer.name,
            greater_is_better=problem.scorer.greater_is_better,
            n_train=len(problem.rows),
            refit="all",
            ensemble=EnsembleMetrics(
                [MemberMetrics(None, *pair) for pair in members], np.nan, np.nan
            ),
            search=None,
            holdout=None,
        )
        identity = make_refit_identity(problem, original.result_key)
        record = RunRecord(identity, [], notes, files=[])
        speed = {"algorithm": "auto", "leaf_size": 30} | model.members[0].index_params
        with open_result_directory(
            output_directory.absolute(), identity, overwrite=settings.overwrite
        ) as directory:
            tracker.begin(identity)
            record = commit_model(directory, record, metrics, speed, model)
            sync = tracker.finish(directory.path)
    return RefitRun(replace(record, notes=[*notes, *sync.notes]), metrics, sync.run_id and sync.uri)


def _compose_refit_settings(original_directory: Path, overrides: Sequence[str]) -> Settings:
    for override in overrides:
        if (section := override.lstrip("+~").partition("=")[0].partition(".")[0]) in SEARCH_KEYS:
            raise UserError(f"refit runs no search, so it takes no {section} setting: {override}")
    # The test file and the cluster belong to the original run.
    resets = ["~dataset.test_path", "executor=local"]
    settings = compose_settings([*resets, *overrides], config_file=original_directory / CONFIG_FILE)
    if settings.dataset.test_path:
        raise UserError("refit fits every row and tests none, so it takes no dataset.test_path.")
    settings.dataset.builtin = None
    return settings
