"""Assembling the result of an experiment, and writing the files of a result directory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from knn_lab.experiment.candidates import (
    build_candidate_table,
    collect_search_metrics,
    describe_failures,
)
from knn_lab.experiment.preparation import ExperimentData
from knn_lab.experiment.refit import RefitResult
from knn_lab.experiment.testing import HoldoutEvaluation
from knn_lab.model.model import Model
from knn_lab.model.serialization import save_model
from knn_lab.results.candidates import get_size_parameter, select_best_curves
from knn_lab.results.directory import ResultDirectory
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.manifest import CONFIG_FILE, MODEL_DIRECTORY, SPEED_FILE
from knn_lab.results.metrics import METRICS_FILE, RunMetrics
from knn_lab.results.record import RunRecord
from knn_lab.tracking.packaging import write_mlmodel
from knn_lab.tuning.search import Search, SearchResult
from knn_lab.utils.files import write_csv, write_json
lazy from knn_lab.reporting.report import write_report

MAX_IMPORTANCE_ROWS = 2000


def build_result(
    result_directory: Path,
    record: RunRecord,
    data: ExperimentData,
    search: Search,
    search_result: SearchResult,
    refit: RefitResult,
    evaluation: HoldoutEvaluation,
    phase_seconds: dict[str, float],
) -> ExperimentResult:
    train, scorer, settings = data.train, data.problem.scorer, data.problem.settings
    candidates = build_candidate_table(search_result)
    metrics = RunMetrics(
        task=train.schema.task,
        scorer=scorer.name,
        greater_is_better=scorer.greater_is_better,
        best_params=search_result.best_candidate.params,
        n_train=len(train),
        refit=settings.refit,
        ensemble=refit.ensemble,
        search=collect_search_metrics(search, search_result, candidates),
        holdout=evaluation.metrics,
    )
    timings = [{**timing.index, "seconds": timing.seconds} for timing in refit.timings]
    sample = train.features[:: 1 + len(train) // MAX_IMPORTANCE_ROWS]
    feature_weights = np.average(
        [member.transform.compute_column_importances(sample) for member in refit.tested.members],
        axis=0,
        weights=refit.tested.member_weights,
    )
    return ExperimentResult(
        result_dir=result_directory,
        record=replace(record, notes=[*record.notes, *describe_failures(search_result.trials)]),
        run_metrics=metrics,
        speed={**refit.index, "timings": timings, "phases": phase_seconds},
        candidates=candidates,
        test_predictions=evaluation.predictions,
        saved_model=refit.shipped,
        tested_model=refit.tested,
        train=train,
        test=data.test,
        split_description=data.split.describe(),
        feature_weights=dict(zip(train.schema.names, map(float, feature_weights), strict=True)),
        # Only the report shows these, and they import scikit-learn's forests.
        parameter_importances=search_result.parameter_importances if settings.report else {},
    )


def write_result(result: ExperimentResult, directory: ResultDirectory) -> RunRecord:
    """Write and commit every file of an experiment. Return the record with its file names."""
    staging, candidates = directory.staging, result.candidates
    curve_columns = [get_size_parameter(candidates), "weights", "mean_score", "aggregation"]
    curves = select_best_curves(candidates).filter(curve_columns)
    write_csv(candidates, staging / "candidates.csv")
    write_csv(curves.rename(columns={"mean_score": "score"}), staging / "curve.csv")
    write_csv(result.test_predictions.sort_values("row"), staging / "test_predictions.csv")
    if result.record.identity.config["report"]:
        write_report(result, staging)
    return commit_model(
        directory, result.record, result.run_metrics, result.speed, result.saved_model
    )


def commit_model(
    directory: ResultDirectory,
    record: RunRecord,
    metrics: RunMetrics,
    speed: dict[str, Any],
    model: Model,
) -> RunRecord:
    """Stage the files that every result has, and commit the directory."""
    staging = directory.staging
    write_json(staging / METRICS_FILE, metrics.to_json())
    write_json(staging / SPEED_FILE, speed)
    config = yaml.safe_dump(record.identity.config, sort_keys=False, allow_unicode=True)
    (staging / CONFIG_FILE).write_text(config, encoding="utf-8")
    save_model(model, staging / MODEL_DIRECTORY)
    write_mlmodel(staging / MODEL_DIRECTORY, model.schema)
    return directory.commit(record)
