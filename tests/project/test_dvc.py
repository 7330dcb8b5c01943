import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from knn_lab.results.manifest import MANIFEST_FILE, RESULT_NAMES, verify_result_directory

ROOT = Path(__file__).parents[2]
SMALL_SEARCH = {
    "baselines: true": "baselines: false",
    "study: default": "study: quick",
    "search_space: default": "search_space: classic",
    "tracking: default": "tracking: none",
}


def replace_text(path, replacements):
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)


def list_executed_stages(output):
    return re.findall(r"Running stage '(.*?)'", output)


def read_files(directory, pattern="**/*"):
    return {path: path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


@pytest.fixture(scope="module")
def reproduced_clone(repository, run_shell, tmp_path_factory):
    """A fresh clone with a small search, after its first `dvc repro` and a commit."""
    directory = tmp_path_factory.mktemp("clone")
    run_shell("git", "clone", repository, ".", cwd=directory)
    replace_text(directory / "conf/config.yaml", SMALL_SEARCH)
    stages = list_executed_stages(run_shell("dvc", "repro", cwd=directory))
    assert stages == ["compose", "tune@boston", "tune@iris"]
    run_shell("git", "commit", "--no-gpg-sign", "-am", "Search less", cwd=directory)
    assert run_shell("git", "status", "--short", cwd=directory) == ""
    return directory


@pytest.fixture
def clone(reproduced_clone, tmp_path):
    return shutil.copytree(reproduced_clone, tmp_path / "clone")


def test_committed_results_are_current(repository, run_shell):
    status = json.loads(run_shell("dvc", "status", "--json", cwd=repository))
    stale = {
        f"{stage}: {change}" if isinstance(change, str) else path
        for stage, changes in status.items()
        for change in changes
        for paths in ([{"": ""}] if isinstance(change, str) else change.values())
        for path, state in paths.items()
        if state != "not in cache"  # a clone has only the outputs that git tracks
    }
    assert not stale, "Run `make repro`, and commit dvc.lock and experiments/."


def test_pipeline_lists_every_result_file_and_package():
    stage = yaml.safe_load((ROOT / "dvc.yaml").read_bytes())["stages"]["tune"]["do"]
    outputs = {Path(path).name for path in [*stage["outs"], *stage["metrics"][0]]}
    assert outputs == {MANIFEST_FILE, *RESULT_NAMES}
    packages = {path.parent.name for path in ROOT.glob("src/knn_lab/*/__init__.py")}
    unlisted = packages - {Path(path).name for path in stage["deps"]}
    assert unlisted == {"auto", "cli", "estimators", "model_selection"}  # they affect no result


def test_clean_run_reproduces_scores_and_model(clone, run_shell):
    directory = clone / "experiments/iris"
    timed = ("speed.json", "index.json", "run.json", "manifest.json", "report.html", "index_times")
    expected = {
        path: content
        for path, content in read_files(directory).items()
        if not path.name.startswith(timed)
    }
    run_shell("git", "clean", "-xdf", cwd=clone)
    shutil.rmtree(clone / "experiments")
    run_shell("dvc", "repro", "tune@iris", cwd=clone)
    assert {path.suffix for path in expected} >= {".json", ".csv", ".npz", ".whl"}
    assert [path for path, content in expected.items() if path.read_bytes() != content] == []


def test_edit_reruns_only_affected_stage_and_checkout_restores_run(clone, run_shell):
    directory = clone / "experiments/iris"
    original_files = read_files(directory)
    replace_text(clone / "conf/experiment/boston.yaml", {"House prices": "Prices"})
    replace_text(clone / "conf/scorer/mae.yaml", {"mae": "mse"})
    replace_text(
        clone / "conf/experiment/iris.yaml", {"iris\n": "iris\n  - override /scorer: f1_macro\n"}
    )
    assert list_executed_stages(run_shell("dvc", "repro", cwd=clone)) == ["compose", "tune@iris"]
    changes = json.loads(run_shell("dvc", "metrics", "diff", "--json", cwd=clone))
    assert list(changes) == ["experiments/iris/metrics.json"]
    assert changes["experiments/iris/metrics.json"]["scorer"]["new"] == "f1_macro"

    run_shell("git", "checkout", ".", cwd=clone)
    run_shell("dvc", "checkout", cwd=clone)
    assert read_files(directory) == original_files
    assert verify_result_directory(directory).identity.scorer != "f1_macro"

    with next(clone.glob("src/**/boston.csv")).open("a") as table:
        table.write("\n")
    assert list(json.loads(run_shell("dvc", "status", "--json", cwd=clone))) == ["tune@boston"]


def test_set_param_takes_effect(clone, run_shell):
    changes = ["seed=7", "scorer=f1_macro", "conf/study/quick.yaml:n_trials=2"]
    run_shell("dvc", "exp", "run", "tune@iris", *(f"-S{change}" for change in changes), cwd=clone)
    config = yaml.safe_load((clone / "experiments/iris/config.yaml").read_text())
    actual = (config["seed"], config["scorer"]["name"], config["study"]["n_trials"])
    assert actual == (7, "f1_macro", 2)


def test_plots_have_data(clone, run_shell):
    plots = json.loads(run_shell("dvc", "plots", "show", "--json", cwd=clone))
    assert not plots.get("errors")
    assert len(plots["data"]) == 4
    assert all(plot[0]["content"]["data"]["values"] for plot in plots["data"].values())


def test_init_pipeline_reruns_after_dataset_changes(tmp_path, run_shell):
    table = pd.DataFrame({"x": [row % 9 + row / 99 for row in range(60)]})
    table["noise"] = [row * 37 % 11 for row in range(60)]
    path, directory = tmp_path / "客户, 2024.csv", tmp_path / "experiments/客户_2024"
    table.assign(**{"1e3": table.x + table.noise / 9 > 4}).to_csv(path, index=False)
    dataset = [f"dataset.path={path.name}", "dataset.target=1e3"]
    overrides = ["study=quick", "search_space=classic", "baselines=false", "report=false"]
    run_shell("knn-lab", "init", *dataset, *overrides, cwd=tmp_path)
    assert list_executed_stages(run_shell("dvc", "repro", cwd=tmp_path)) == ["tune"]
    assert json.loads((directory / "metrics.json").read_bytes())["task"] == "classification"
    assert "mlflow.db" not in run_shell("git", "status", "--short", cwd=tmp_path)
    outputs = yaml.safe_load((tmp_path / "dvc.lock").read_bytes())["stages"]["tune"]["outs"]
    assert {tmp_path / output["path"] for output in outputs} == set(directory.iterdir())

    table.assign(**{"1e3": table.x + table.noise / 9 > 5})[:50].to_csv(path, index=False)
    assert list_executed_stages(run_shell("dvc", "repro", cwd=tmp_path)) == ["tune"]
    assert verify_result_directory(directory).identity.n_rows == 50
