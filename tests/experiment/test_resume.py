import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from knn_lab.tuning.storage import lock_study
from knn_lab.utils.progress import Progress
from tests.experiment.tables import (
    MINIMAL_OVERRIDES,
    have_identical_files,
    make_regression_frame,
    quick_tune,
)
from tests.support import COMMAND, run_command

pytestmark = pytest.mark.usefixtures("working_directory")
SMALL_SEARCH = [
    "search_space=classic",
    "search_space.scaling=[standard,robust,minmax,quantile]",
    "split.repeats=1",
]


def start_command(*arguments, cwd):
    return subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def read_stored_trials(directory):
    journals = directory.glob(".knn_lab/studies/*/journal.log")
    lines = (line for journal in journals for line in journal.read_bytes().splitlines(True))
    return {line for line in lines if b"signed_fold_scores" in line and line.endswith(b"\n")}


def read_run_statuses(directory):
    """The statuses of the parents, and of the children."""
    with closing(sqlite3.connect(directory / "mlflow.db")) as store:
        runs = store.execute(
            "SELECT status,"
            " run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'mlflow.parentRunId')"
            " FROM runs WHERE lifecycle_stage = 'active'"
        ).fetchall()
    return [[status for status, is_child in runs if is_child == expected] for expected in (0, 1)]


def test_resume_after_signals_matches_uninterrupted_run(working_directory):
    arguments = [
        "experiment=wine",
        "search_space.projection=[none,pca,nca]",
        "study.n_trials=24",
        "report=false",
        "baselines=false",
        "study.index_trials=1",
        "output_dir=out",
    ]
    uninterrupted, interrupted = (
        working_directory / "uninterrupted",
        working_directory / "interrupted",
    )
    uninterrupted.mkdir(), interrupted.mkdir()
    assert run_command(*arguments, "tracking=none", cwd=uninterrupted).returncode == 0

    for stop, after in [(signal.SIGKILL, 2), (signal.SIGINT, 9), (signal.SIGKILL, 14)]:
        run = start_command(*arguments, cwd=interrupted)
        wait_until(lambda after=after: len(read_stored_trials(interrupted)) >= after)
        run.send_signal(stop)
        assert "Traceback" not in run.communicate()[1]
        assert run.returncode != 0
    (journal,) = interrupted.glob(".knn_lab/studies/*/journal.log")
    journal.write_bytes(journal.read_bytes()[:-9])
    saved = read_stored_trials(interrupted)

    assert run_command(*arguments, cwd=interrupted).returncode == 0
    assert saved <= read_stored_trials(interrupted)
    assert have_identical_files(uninterrupted / "out", interrupted / "out")
    assert read_run_statuses(interrupted) == [["FINISHED"], ["FINISHED"] * 25]


def test_concurrent_runs_share_new_mlflow_store(working_directory):
    arguments = [
        "experiment=iris",
        "search_space=classic",
        "study.n_trials=2",
        *MINIMAL_OVERRIDES[1:],
    ]
    runs = [start_command(*arguments, f"seed={seed}", cwd=working_directory) for seed in range(4)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0] * 4
    assert len(list(working_directory.glob("experiments/runs/*/metrics.json"))) == 4
    assert read_run_statuses(working_directory) == [["FINISHED"] * 4, ["FINISHED"] * 8]


def test_study_lock_held_second_run_waits(working_directory):
    make_regression_frame().to_csv(working_directory / "table.csv", index=False)
    arguments = [
        "dataset.path=table.csv",
        "dataset.target=y",
        "search_space=classic",
        "study.n_trials=1",
        *MINIMAL_OVERRIDES,
    ]
    assert run_command(*arguments, cwd=working_directory).returncode == 0
    (study,) = working_directory.glob(".knn_lab/studies/*")
    with lock_study(study, Progress()):
        run = start_command(*arguments, cwd=working_directory)
        notice = next(line for line in run.stderr if "Waiting" in line)
        assert f"Process {os.getpid()} " in notice
        assert run.poll() is None
    run.communicate()
    assert run.returncode == 0


def test_resume_n_trials_extends_or_truncates_study(working_directory):
    short = quick_tune(make_regression_frame(), *SMALL_SEARCH, "study.n_trials=10")
    saved = read_stored_trials(working_directory)
    extended = quick_tune(make_regression_frame(), *SMALL_SEARCH, "study.n_trials=23")
    assert saved < read_stored_trials(working_directory)
    assert extended.candidates.query("trial < 10")["mean_score"].equals(
        short.candidates["mean_score"]
    )
    assert (
        quick_tune(make_regression_frame(), *SMALL_SEARCH, "study.n_trials=10").metrics
        == short.metrics
    )

    (working_directory / ".knn_lab").rename(working_directory / "old_studies")
    at_once = quick_tune(
        make_regression_frame(), *SMALL_SEARCH, "study.n_trials=23", "output_dir=at_once"
    )
    assert have_identical_files(extended.result_dir, at_once.result_dir)


def test_resume_longer_timeout_continues_study():
    truncated = quick_tune(
        make_regression_frame(), *SMALL_SEARCH, "study.n_trials=12", "study.timeout=1e-6"
    )
    assert (truncated.metrics["n_trials"], truncated.metrics["stopped_early"]) == (4, True)
    extended = quick_tune(
        make_regression_frame(), *SMALL_SEARCH, "study.n_trials=12", "study.timeout=600"
    )
    assert extended.record.trials[:4] == truncated.record.trials
    assert (extended.metrics["n_trials"], extended.metrics["stopped_early"]) == (12, False)


def test_resume_edited_scorer_dependency_starts_new_study(working_directory, monkeypatch):
    monkeypatch.setenv(
        "PYTHONSAFEPATH", "1"
    )  # no working directory on the path, as under `knn-lab`
    (working_directory / "mine.py").write_text(
        "from prices import unit\ndef cost(y, guess):\n    return unit() * abs(y - guess).mean()\n"
    )
    arguments = [
        "experiment=diabetes",
        "search_space=classic",
        "study.n_trials=1",
        "output_dir=out",
        *MINIMAL_OVERRIDES,
    ]
    scores = []
    for unit in (1, 100):
        (working_directory / "prices.py").write_text(f"def unit():\n    return {unit}\n")
        run_command(
            *arguments, "scorer=mine.cost", "scorer.greater_is_better=false", cwd=working_directory
        )
        scores.append(json.loads((working_directory / "out/metrics.json").read_text())["cv_score"])
    assert scores[1] == pytest.approx(100 * scores[0])
