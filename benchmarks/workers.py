"""One single-threaded Dask worker against two, on a search of about a minute.

The time is that of the whole command, including cluster startup and the serial phases.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.command import COMMAND, compare_times, time_command
from benchmarks.timing import Row, is_quick, print_rows

FEATURE_COUNT = 40
SEARCHES = (("classic", 80_000, 7), ("default", 20_000, 12))  # searches, then fits
REPRODUCIBLE_FILES = ("metrics.json", "candidates.csv")


def compare_worker_counts(space: str, n_rows: int, n_trials: int) -> Row:
    X, y = make_classification(n_rows, FEATURE_COUNT, n_informative=20, n_classes=4, random_state=0)
    with TemporaryDirectory() as name:
        directory = Path(name)
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(directory / "table.parquet")
        search = [*COMMAND, f"dataset.path={directory / 'table.parquet'}", "dataset.target=y"]
        search += ["baselines=false", "report=false", "study.index_trials=0"]
        search += ["study.sample_rows=null", f"search_space={space}"]
        time_command([*search, "study.n_trials=2"])  # fills the compile cache
        search += [f"study.n_trials={n_trials}", "executor=dask"]
        one, two = (
            time_command([*search, f"executor.workers={n}", f"output_dir={directory / str(n)}"])
            for n in (1, 2)
        )
        for file in REPRODUCIBLE_FILES:
            if (directory / "1" / file).read_bytes() != (directory / "2" / file).read_bytes():
                raise RuntimeError(f"{file} depends on the number of workers")
    description = f"Two Dask workers, {n_trials} {space} trials on {n_rows:,} rows"
    description += f" of {FEATURE_COUNT} features"
    return compare_times(description, two, "one worker", one)


def run_benchmarks() -> list[Row]:
    shrink = 10 if is_quick() else 1
    return [
        compare_worker_counts(space, n_rows // shrink, n_trials)
        for space, n_rows, n_trials in SEARCHES
    ]


if __name__ == "__main__":
    print_rows(run_benchmarks())
