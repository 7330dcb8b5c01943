"""Failures and conflicts during a run, and what they leave in output_dir."""

import resource
import subprocess

import numpy as np
import pytest

from knn_lab import UserError, load_model
from knn_lab.cli.main import execute
from knn_lab.results.manifest import verify_result_directory
from tests.experiment.tables import MINIMAL_OVERRIDES, make_regression_frame, quick_tune
from tests.support import COMMAND

pytestmark = pytest.mark.usefixtures("working_directory")
SMALL_SEARCH = ["search_space=classic", "study.n_trials=2", "split.repeats=1"]
ARGUMENTS = ["dataset.path=table.csv", "output_dir=out", *MINIMAL_OVERRIDES, *SMALL_SEARCH]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("fail", [lambda: np.nan, lambda: np.inf, lambda: 1 / 0])
def test_candidate_without_finite_score_is_not_selected(fail):
    def score_low_spread(y_true, y_pred):
        is_too_wide = 0.7 * y_true.std() < y_pred.std() < 0.99 * y_true.std()
        return fail() if is_too_wide else -np.abs(y_true - y_pred).mean()

    result = quick_tune(make_regression_frame(), *SMALL_SEARCH, scorer=score_low_spread)
    scores = result.candidates["mean_score"]
    assert 0 < scores.isna().sum() < len(scores)
    assert result.cv_score == scores.max()
    assert any("have no score" in note for note in result.record.notes)


def test_failing_scorer_exits_with_2_and_keeps_previous_result(
    working_directory, monkeypatch, capsys
):
    make_regression_frame().to_csv("table.csv", index=False)
    (working_directory / "failing_scorer.py").write_text(
        "def broken(y_true, y_pred):\n    raise KeyError('price')\n"
    )
    monkeypatch.syspath_prepend(working_directory)
    assert execute([*ARGUMENTS, "dataset.target=y"]) == 0
    files = read_files(working_directory / "out")
    assert execute([*ARGUMENTS, "dataset.target=y", "scorer=failing_scorer.broken"]) == 2
    error = capsys.readouterr().err
    assert "broken failed with KeyError: 'price'" in error
    assert "Traceback" not in error
    assert read_files(working_directory / "out") == files


def test_full_disk_gives_message_and_keeps_previous_result(working_directory):
    make_regression_frame(3000).to_csv("table.csv", index=False)
    assert execute([*ARGUMENTS, "dataset.target=y"]) == 0
    files = read_files(working_directory / "out")
    process = subprocess.run(
        [*COMMAND, *ARGUMENTS, "dataset.target=y", "seed=1"],
        # Enough for the study and the tables, but not for the model.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 2
    assert "File too large" in process.stderr
    assert "Traceback" not in process.stderr
    assert read_files(working_directory / "out") == files


def test_used_output_dir_accepts_updated_file_and_refuses_other_target(working_directory, capsys):
    output = working_directory / "out"
    notes = output / ".draft-notes" / "todo.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("written by the user")
    for row_count in (200, 240):
        make_regression_frame(row_count).to_csv("table.csv", index=False)
        assert execute([*ARGUMENTS, "dataset.target=y"]) == 0
        assert verify_result_directory(output).identity.n_rows == row_count

    files = read_files(output)
    assert execute([*ARGUMENTS, "dataset.target=b"]) == 2
    assert "overwrite=true" in capsys.readouterr().err
    with pytest.raises(UserError, match="another dataset or target"):
        quick_tune(make_regression_frame(seed=1), *SMALL_SEARCH, "output_dir=out")
    assert read_files(output) == files

    assert execute([*ARGUMENTS, "dataset.target=b", "overwrite=true"]) == 0
    assert load_model(output).schema.target == "b"
    assert notes.exists()


def test_concurrent_runs_from_two_directories_leave_one_complete_result(working_directory):
    output, processes = working_directory / "out", []
    for seed in range(2):
        directory = working_directory / f"project {seed}"
        directory.mkdir()
        make_regression_frame(seed=seed).to_csv(directory / "table.csv", index=False)
        arguments = [*ARGUMENTS, "dataset.target=y", f"output_dir={output}"]
        processes.append(subprocess.Popen([*COMMAND, *arguments], cwd=directory))
    assert sorted(process.wait() for process in processes) == [0, 2]
    assert verify_result_directory(output).identity.target == "y"
    assert len(load_model(output).predict(make_regression_frame())) == 240
