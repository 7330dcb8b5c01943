"""Prediction speed against a scikit-learn pipeline with kNN, in Python and as a command.

In Python, the default ensemble predicts one raw row. The command and a script that loads a pickled
pipeline are timed from process start to exit. They read the same CSV and write its columns, the
prediction and the probabilities, from models with the same training rows and parameters.
"""

import pickle
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.timing import Row, best_time, is_quick, print_rows
from knn_lab import tune
from knn_lab.model.checks import FlaggedRowsWarning

N_NEIGHBORS = 15
MIXED_TABLES = ("german", "mlc_churn", "lending_club")
WIDE_SHAPE = (200, 10_000)
COMMON_OVERRIDES = ["refit=all", "baselines=false", "report=false", "tracking=none"]
PLAIN_OVERRIDES = [
    *("search_space=classic", f"search_space.n_neighbors={N_NEIGHBORS}", "search_space.p=2"),
    *("search_space.weights=uniform", "search_space.class_weight=none", "output_dir=result"),
]
PREDICT_ARGUMENTS = ["-m", "knn_lab", "predict", "result", "new.csv", "-o", "ours.csv"]
PEER_SCRIPT = """
import pickle
import pandas as pd

with open("pipeline.pkl", "rb") as file:
    pipeline = pickle.load(file)
table = pd.read_csv("new.csv")
probabilities = pipeline.predict_proba(table[pipeline.feature_names_in_])
table["prediction"] = pipeline.classes_[probabilities.argmax(axis=1)]
table[[f"proba_{label}" for label in pipeline.classes_]] = probabilities
table.to_csv("peer.csv", index=False)
"""
# A child's peak memory starts from its parent's, so a small process in between measures it.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run() -> list[Row]:
    tables = {name: datasets.load(name) for name in MIXED_TABLES[: 1 if is_quick() else None]}
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=WIDE_SHAPE)).add_prefix("x")
    tables["random numbers"] = wide, (wide.x0 + wide.x1 > 0).rename("label")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        rows = [_compare_one_row(name, *table) for name, table in tables.items()]
        return rows + _compare_commands()


def _compare_one_row(name: str, X: pd.DataFrame, y: pd.Series) -> Row:
    model = tune(X[1:].assign(label=y), "label", COMMON_OVERRIDES).model
    pipeline, row = _make_mixed_pipeline().fit(X[1:], y[1:]), X[:1]
    with warnings.catch_warnings(action="ignore", category=FlaggedRowsWarning):
        seconds, peer_seconds = (
            best_time(partial(predictor.predict, row), repeats=200)
            for predictor in (model, pipeline)
        )
    work = f"model.predict, one raw row of {X.shape[1]:,} columns, {name}"
    detail = f"{seconds * 1e3:.2f} ms against {peer_seconds * 1e3:.2f} ms; "
    detail += f"{len(model.model_.members)} members"
    return Row(work, "scikit-learn pipeline", peer_seconds / seconds, detail=detail)


def _make_mixed_pipeline() -> Pipeline:
    numeric = make_pipeline(SimpleImputer(), StandardScaler())
    categorical = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        (categorical, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, KNeighborsClassifier(N_NEIGHBORS))


def _compare_commands() -> list[Row]:
    X, y = datasets.load("magic")
    tune(X.assign(label=y), "label", COMMON_OVERRIDES + PLAIN_OVERRIDES)
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(N_NEIGHBORS, n_jobs=-1))
    Path("pipeline.pkl").write_bytes(pickle.dumps(pipeline.fit(X, y)))
    return [_compare_command(X, count) for count in (1, 50_000 if is_quick() else 1_000_000)]


def _compare_command(X: pd.DataFrame, row_count: int) -> Row:
    queries = X.sample(row_count, replace=True, random_state=0)
    queries += np.random.default_rng(0).normal(size=queries.shape) * X.std().to_numpy() / 10
    queries.round(4).to_csv("new.csv", index=False)

    peak_memory = int(_run_python("-c", PEAK_MEMORY_SCRIPT, *PREDICT_ARGUMENTS))
    megabytes = peak_memory / (1e6 if sys.platform == "darwin" else 1e3)
    seconds = best_time(partial(_run_python, *PREDICT_ARGUMENTS), budget=10)
    peer_seconds = best_time(partial(_run_python, "-c", PEER_SCRIPT), budget=10)
    agreement = (pd.read_csv("ours.csv").prediction == pd.read_csv("peer.csv").prediction).mean()
    if agreement < 0.999:  # they differ only where neighbors tie
        raise AssertionError(f"Only {agreement:.2%} of the predictions agree.")
    work = f"predict command, {row_count:,} row{'s' * (row_count > 1)}, model of magic"
    detail = f"{seconds:.2f} s against {peer_seconds:.2f} s; peak {megabytes:.0f} MB"
    return Row(work, "pickled scikit-learn pipeline", peer_seconds / seconds, detail=detail)


def _run_python(*arguments: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], text=True, capture_output=True, check=True
    ).stdout


if __name__ == "__main__":
    print_rows(run())
