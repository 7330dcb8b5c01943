"""The in-memory result of an experiment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from knn_lab.data.dataset import Dataset
from knn_lab.model.model import Model
from knn_lab.results.metrics import HoldoutMetrics, RunMetrics
from knn_lab.results.record import RunRecord


@dataclass(frozen=True, repr=False, kw_only=True)
class ExperimentResult:
    """What the result files, the summary and the report are made from."""

    result_dir: Path
    record: RunRecord
    run_metrics: RunMetrics
    speed: dict[str, Any]  # speed.json
    candidates: pd.DataFrame  # candidates.csv
    test_predictions: pd.DataFrame  # test_predictions.csv, in the order of `test`
    saved_model: Model
    tested_model: Model  # differs from `saved_model` under refit=all
    train: Dataset
    test: Dataset
    split_description: str
    feature_weights: dict[str, float]  # each column's fraction of the distance
    parameter_importances: dict[str, float]  # they sum to 1; may be empty
    tracking_uri: str | None = None  # of the MLflow store that received the run, redacted

    @property
    def holdout_metrics(self) -> HoldoutMetrics:
        assert self.run_metrics.holdout is not None  # only `refit` has none
        return self.run_metrics.holdout
