"""The Boston command, from process start to exit, against the usual script.

Every run has a new working directory, so nothing is resumed and MLflow's store is created.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.datasets import load
from benchmarks.timing import Row, is_quick, print_rows

COMMAND = [sys.executable, "-m", "knn_lab"]
BOSTON = [*COMMAND, "experiment=boston"]
CLASSIC = [*BOSTON, "search_space=classic", "baselines=false", "report=false"]
USUAL_SCRIPT = Path(__file__).with_name("usual_script.py").resolve()


def time_command(command: list[str], exit_code: int = 0, is_cold: bool = False) -> float:
    """Return the seconds of one run. `is_cold` gives it an empty compile cache."""
    excluded = ("MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in excluded}
    environment["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with TemporaryDirectory() as directory:
        if is_cold:
            environment["NUMBA_CACHE_DIR"] = str(Path(directory, "cache"))
        start = time.perf_counter()
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        elapsed = time.perf_counter() - start
    output = process.stdout + process.stderr
    if process.returncode != exit_code or "Logging to MLflow" in output:
        raise RuntimeError(f"{command} exited with code {process.returncode}:\n{output}")
    return elapsed


def time_best_run(command: list[str], exit_code: int = 0) -> float:
    return min(time_command(command, exit_code) for _ in range(1 if is_quick() else 3))


def compare_times(work: str, seconds: float, peer: str, peer_seconds: float) -> Row:
    detail = f"{seconds:.2f} s against {peer_seconds:.2f} s"
    return Row(work, peer, peer_seconds / seconds, detail=detail)


def run_benchmarks() -> Iterator[Row]:
    X, y = load("boston")
    with TemporaryDirectory() as directory:
        path = Path(directory, "boston.csv")
        X.assign(target=y).to_csv(path, index=False)
        script = "the usual script", time_best_run([sys.executable, str(USUAL_SCRIPT), str(path)])
    for command in (CLASSIC, BOSTON):  # fills the compile cache
        time_command(command)
    default = time_best_run(BOSTON)
    yield compare_times("Boston, every default on", default, *script)
    yield compare_times("Boston, no report", time_best_run([*BOSTON, "report=false"]), *script)
    yield compare_times("Boston, classic, no baselines or report", time_best_run(CLASSIC), *script)
    first = time_command(BOSTON, is_cold=True)
    yield compare_times("Boston, a later run", default, "the first run after an install", first)

    peer = "`import mlflow`", time_best_run([sys.executable, "-c", "import mlflow"])
    yield compare_times("`--help`", time_best_run([*COMMAND, "--help"]), *peer)
    yield compare_times("A config error", time_best_run([*BOSTON, "sead=5"], exit_code=2), *peer)


if __name__ == "__main__":
    print_rows(run_benchmarks())
