import pytest
from rich.text import Text

from knn_lab.cli.main import execute
from knn_lab.results.compare import compare_results
from knn_lab.results.directory import open_result_directory
from knn_lab.results.record import RunIdentity, RunRecord
from knn_lab.utils.files import write_json
from tests.results.metrics import make_metrics


def write_result(path, *, data="d", split="s", scorer="r2", score=0.8, **config):
    config = {
        "seed": 0,
        "n_jobs": 1,
        "metric": {"name": "auto"},
        "dataset": {"path": None},
    } | config
    identity = RunIdentity("run", "k", "r", config, f"{data}.csv", "y", ["x"], 9, data, split, {})
    metrics = make_metrics(scorer=scorer, cv_score=0.9, test_score=score, test_interval=[0.7, 0.85])
    with open_result_directory(path, identity) as directory:
        write_json(directory.staging / "metrics.json", metrics.to_json())
        directory.commit(RunRecord(identity, [], [], []))
    return path


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "share their data, split and scorer"),
        ({"data": "other"}, "different data"),
        ({"split": "other"}, "different splits"),
        ({"scorer": "mae"}, "different scorers"),
    ],
)
def test_notes_state_whether_scores_are_comparable(tmp_path, changes, expected):
    paths = [write_result(tmp_path / "a"), write_result(tmp_path / "b", **changes)]
    notes = compare_results(paths).notes
    assert expected in notes[-1]
    assert len(notes) == 1 + ("scorer" not in changes)


def test_rows_list_only_differences_that_affect_scores(tmp_path):
    other = write_result(tmp_path / "b", n_jobs=8, metric={"name": "cosine"})
    rows = compare_results([write_result(tmp_path / "a"), other]).rows
    assert [row["differs by"] for row in rows] == ["metric=auto", "metric=cosine"]


def test_directories_with_same_name_are_distinguished(tmp_path):
    paths = [write_result(tmp_path / name / "result") for name in "ab"]
    assert [row["result"] for row in compare_results(paths).rows] == ["a/result", "b/result"]


def test_piped_output_has_one_line_per_result(tmp_path, capsys):
    name = "[red]客户 " + "long" * 30
    paths = [write_result(tmp_path / "a"), write_result(tmp_path / name, score=0.75)]
    assert execute(["compare", *map(str, paths)]) == 0
    [line] = [line for line in capsys.readouterr().out.splitlines() if line.startswith(name)]
    assert line.split()[-8:-3] == ["0.9000", "0.7500", "0.7000", "to", "0.8500"]


def test_narrow_terminal_wraps_text_columns(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "50")
    paths = [write_result(tmp_path / "a"), write_result(tmp_path / "b", seed=1)]
    assert execute(["compare", *map(str, paths)]) == 0
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert max(map(len, lines)) <= 50
    assert "differs by: seed=1; model: k=50 distance p=1" in map(str.strip, lines)


def test_directory_without_result_exits_2(tmp_path, capsys):
    assert execute(["compare", str(tmp_path)]) == 2
    assert "not a complete knn-lab result" in capsys.readouterr().err


def test_directory_with_files_of_two_runs_exits_2(tmp_path, capsys):
    first, second = write_result(tmp_path / "a"), write_result(tmp_path / "b", score=0.1)
    (second / "metrics.json").copy(first / "metrics.json")
    assert execute(["compare", str(first)]) == 2
    assert "metrics.json" in capsys.readouterr().err
