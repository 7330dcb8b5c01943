"""Each column type reaches the model, and the command and Python read it alike."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from knn_lab import load_model
from knn_lab.cli.main import execute
from tests.data.tables import INPUTS

READERS = {
    ".csv": pd.read_csv,
    ".parquet": pd.read_parquet,
    ".xlsx": partial(pd.read_excel, engine="openpyxl"),
}


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("weekly_pattern.csv", ["split.time=date", "scorer=r2"]),
        ("durations.xlsx", ["scorer=r2"]),
        ("reviews.csv", ["scorer=accuracy"]),
        ("embeddings.parquet", ["scorer=accuracy"]),
    ],
)
def test_experiment_on_typed_column_scores_above_0_9(name, overrides, working_directory):
    path = INPUTS / name
    settings = ["dataset.target=y", "study.n_trials=4", "split.repeats=1", "output_dir=result"]
    assert (
        execute([f"dataset.path={path}", *settings, "tracking=none", "report=false", *overrides])
        == 0
    )
    assert json.loads((working_directory / "result/metrics.json").read_text())["test_score"] > 0.9

    assert execute(["predict", "result", str(path), "-o", "predictions.parquet"]) == 0
    np.testing.assert_array_equal(
        pd.read_parquet("predictions.parquet").prediction,
        load_model("result").predict(READERS[path.suffix](path)),
    )
