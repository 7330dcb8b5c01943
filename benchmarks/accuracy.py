"""Test error of the default search, as a ratio to that of tuned, bagged and ensembled LightGBM.

Both sides get the same training and test rows, and one thread. The error is RMSE, or the error rate
under `scorer=accuracy`. Arguments are table names and overrides, such as `study.n_trials=40`.
`--cache=DIRECTORY` keeps each result and skips those present, which resumes an interrupted run;
delete its `knn_lab-*` files after a change to knn-lab. `--seeds=N` sets the number of splits.
"""

import contextlib
import hashlib
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.accuracy_tables import DEVELOPMENT_TABLES, HELD_OUT_TABLES, TableSplit, split_table
from benchmarks.lightgbm_peer import evaluate_lightgbm
from benchmarks.timing import Row, is_quick, print_rows
from knn_lab.config.composition import compose_settings
from knn_lab.experiment.run import run_experiment

QUICK_TABLES = ("boston", "ionosphere")
PEER = "tuned LightGBM"


def evaluate_knn_lab(split: TableSplit, seed: int, overrides=()) -> dict[str, float]:
    """Run the default experiment without tracking, baselines or report; return its test scores."""
    task, scorer = ("regression", "rmse") if split.is_regression else ("classification", "accuracy")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        split.X_train.assign(target=split.y_train).to_parquet("train.parquet", index=False)
        split.X_test.assign(target=split.y_test).to_parquet("test.parquet", index=False)
        settings = [
            *("dataset.path=train.parquet", "dataset.test_path=test.parquet"),
            *("dataset.target=target", f"dataset.task={task}", f"scorer={scorer}", f"seed={seed}"),
            *("tracking=none", "report=false", "baselines=false", "n_jobs=1", *overrides),
        ]
        model = run_experiment(compose_settings(settings)).tested_model
    output = model.predict_encoded(model.schema.encode(split.X_test))
    if split.is_regression:
        return split.score_predictions(output.values)
    probabilities = output.probabilities[:, np.argsort(model.classes_)]
    return split.score_predictions(model.decode(output.values), probabilities)


def measure_table(name: str, seed: int, overrides, cache_directory: Path) -> list[dict]:
    """Return both sides' scores and CPU seconds on one split."""
    suffix = hashlib.sha256(repr(overrides).encode()).hexdigest()[:8] if overrides else ""
    sides = {
        "knn_lab": partial(evaluate_knn_lab, overrides=overrides),
        "lightgbm": evaluate_lightgbm,
    }
    results = []
    for side, evaluate in sides.items():
        path = cache_directory / f"{side}{suffix * (side == 'knn_lab')}-{name}-{seed}.json"
        if not path.exists():
            split, start = split_table(name, seed), time.process_time()
            with threadpool_limits(1):
                scores = evaluate(split, seed)
            path.write_text(json.dumps(scores | {"cpu_seconds": time.process_time() - start}))
        results.append({"table": name, "side": side} | json.loads(path.read_text()))
    return results


def summarize_results(results: list[dict]) -> list[Row]:
    """Average over the seeds, and return a row per table and the summary of each group."""
    means = pd.DataFrame(results).groupby(["side", "table"], sort=False).mean()
    ours, peer = means.loc["knn_lab"], means.loc["lightgbm"]
    ratios, rows = (ours / peer).reindex(columns=["error", "log_loss"]), []
    for group, tables in (("held-out", HELD_OUT_TABLES), ("development", DEVELOPMENT_TABLES)):
        errors, log_losses = (ratios[key][ratios.index.isin(tables)].dropna() for key in ratios)
        for name, ratio in errors.items():
            detail = f"{ours.error[name]:.4g} against {peer.error[name]:.4g}; "
            detail += f"log loss ratio {log_losses[name]:.2f}; " if name in log_losses else ""
            detail += f"{ours.cpu_seconds[name]:.0f} against {peer.cpu_seconds[name]:.0f} CPU s"
            rows.append(Row(f"Test error, {name}", PEER, ratio, detail=detail))
        if len(errors):
            detail = f"median {errors.median():.3f}; lower on {sum(errors < 1)} of {len(errors)}"
            rows.append(
                Row(f"Test error, {group} geometric mean", PEER, gmean(errors), detail=detail)
            )
        if len(log_losses):
            rows.append(Row(f"Log loss, {group} geometric mean", PEER, gmean(log_losses)))
    return rows


def main() -> None:
    """Run the tables named on the command line, or all."""
    options = dict(word[2:].partition("=")[::2] for word in sys.argv[1:] if word.startswith("--"))
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    overrides = [word for word in words if "=" in word]
    names = [word for word in words if "=" not in word]
    names = names or (QUICK_TABLES if is_quick() else HELD_OUT_TABLES + DEVELOPMENT_TABLES)
    seeds = range(int(options.get("seeds", 1 if is_quick() else 3)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(options.get("cache", temporary_directory)).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        # Keep imports and compilation out of the first table's time.
        for name in QUICK_TABLES:
            evaluate_knn_lab(split_table(name, 0), 0, overrides)
        results = [
            result
            for name in names
            for seed in seeds
            for result in measure_table(name, seed, overrides, directory)
        ]
    print_rows(summarize_results(results))


if __name__ == "__main__":
    main()
