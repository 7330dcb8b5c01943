import errno
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from knn_lab.cli.main import execute
from tests.support import run_command

QUICK = ["search_space=classic", "study=quick", "tracking=none", "baselines=false", "report=false"]
SECRET_URI = "postgresql://ann:s3cret@127.0.0.1:1/runs"


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_fits_screen_and_lists_user_experiments(tmp_path, capsys):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").touch()
    assert execute(["--help"]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 80
    for word in (
        "boston_staged",
        "breast_cancer",
        "mine",
        "predict",
        "refit",
        "compare",
        "sync",
        "init",
    ):
        assert word in text


@pytest.mark.parametrize("arguments", [["--help"], ["sead=1"], ["scorer=acuracy"], ["-c", "job"]])
def test_help_and_config_errors_import_no_heavy_library(arguments):
    script = (
        "import sys; from knn_lab.cli.main import execute; execute(sys.argv[1:]);"
        "print(sys.modules.keys() & {'numpy', 'mlflow', 'optuna', 'rich', 'sqlalchemy'})"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert output.endswith("set()\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "dataset.path=churn.csv dataset.target=churned"),
        (["experiment=boston", "stduy.n_trials=3"], "study.n_trials"),
        (["predcit", "result", "new.csv"], "Did you mean 'predict'"),
        (["--seed", "1"], "key=value"),
        (["--config", "nothing.yaml"], "nothing.yaml"),
        (["--multirun", "experiment=iris,wien"], "Did you mean 'wine'"),
    ],
)
def test_usage_error_prints_one_message_and_writes_nothing(arguments, message, tmp_path):
    result = run_command(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_cfg_job_prints_resolved_settings(capsys):
    assert execute(["experiment=boston", "--cfg", "job", "name=run${seed}", "--resolve"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["name"], config["dataset"]["builtin"]) == ("run0", "boston")
    assert execute(["--cfg", "job", "--package", "split", "split=loo"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["name"] == "loo"


@pytest.mark.parametrize(
    "arguments",
    [
        [f"tracking.uri={SECRET_URI}", "--cfg", "job"],
        [f"tracking={SECRET_URI}"],
        [f"--uri={SECRET_URI}"],
        [SECRET_URI],
        ["init", f"tracking.uri={SECRET_URI}"],
    ],
)
def test_output_has_no_password(arguments, capsys, tmp_path):
    execute(arguments)
    output = "".join(capsys.readouterr())
    assert output
    assert "s3cret" not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device", "a.csv"), 2, "a.csv. Free some disk"),
        (
            PermissionError(errno.EACCES, "Permission denied", "out"),
            2,
            "out. Check its permissions",
        ),
        (KeyboardInterrupt(), 130, "The same command resumes"),
        (RuntimeError(f"lost {SECRET_URI}"), 1, "RuntimeError: lost postgresql://ann@"),
    ],
)
def test_exception_maps_to_exit_code(error, code, message, monkeypatch, capsys):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr("knn_lab.cli.run.run_experiment", fail)
    assert execute(["experiment=iris", "tracking=none"]) == code
    stderr = capsys.readouterr().err
    assert message in stderr
    assert ("Traceback" in stderr) == (code == 1)


def test_special_characters_in_names_run_and_repeat(tmp_path):
    rows = range(60)
    table = {
        "体重 [kg]": [row % 7 + row / 100 for row in rows],
        "city, state": [row % 5 for row in rows],
        "${价格}, net": [2 * (row % 7) + row % 2 for row in rows],
    }
    pd.DataFrame(table).to_csv("销售 [1], 2024.csv", index=False)
    names = ["dataset.path=销售 [1], 2024.csv", "dataset.target=${价格}, net"]
    options = ["dataset.drop=city, state", "dataset.task=regression", "output_dir=结果 (1)"]
    assert execute([*names, *options, *QUICK]) == 0
    assert json.loads((tmp_path / "结果 (1)/run.json").read_bytes())["identity"]["columns"] == [
        "体重 [kg]"
    ]

    assert execute(["--config", "结果 (1)/config.yaml", "output_dir=again"]) == 0
    for name in ("metrics.json", "candidates.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (
            tmp_path / "结果 (1)" / name
        ).read_bytes()


def test_multirun_continues_after_failure(tmp_path, capsys):
    sweep = ["--multirun", "experiment=iris,diabetes,wine", "scorer=accuracy", "output_dir=out"]
    assert execute([*sweep, *QUICK]) == 2
    output, errors = capsys.readouterr()
    assert "1 of 3 runs failed.\nexperiment=diabetes" in errors
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/metrics.json")) == ["0", "2"]
    table = output[output.rindex("\nresult ") :].splitlines()
    assert [row.split()[0] for row in table[2:4]] == ["0", "2"]


def test_params_override_conf_unless_null(tmp_path, capsys):
    params = "seed: null\nscorer: mae\nsearch_space: {p: [1, .inf], n_neighbors: {low: 2, high: 4}}"
    (tmp_path / "params.yaml").write_text(params + "\ndataset: {drop: ['a, b']}")
    assert execute(["--params", "params.yaml", "experiment=boston", "--cfg", "job"]) == 0
    output, stderr = capsys.readouterr()
    config = yaml.safe_load(output)
    assert (config["seed"], config["scorer"]["name"]) == (0, "mae")
    assert config["dataset"]["drop"] == ["a, b"]
    assert list(map(float, config["search_space"]["p"])) == [1, float("inf")]
    assert config["search_space"]["n_neighbors"] == {"low": 2, "high": 4}
    assert stderr.startswith("params.yaml overrides conf/ with scorer=mae")


@pytest.mark.parametrize("python_warnings", ["", "default"])
def test_warnings_are_logged_or_shown_by_pythonwarnings(python_warnings, tmp_path):
    (tmp_path / "costs.py").write_text(
        "import warnings\n"
        "def agreement(y_true, y_pred):\n"
        "    warnings.warn('deprecated column')\n"
        "    return (y_true == y_pred).mean()\n"
    )
    arguments = ["experiment=iris", "scorer=costs.agreement", "search_space.p=2", *QUICK]
    environment = os.environ | {"PYTHONWARNINGS": python_warnings}
    process = run_command(*arguments, cwd=tmp_path, env=environment)
    assert process.returncode == 0
    [log] = [path.read_text() for path in tmp_path.glob(".knn_lab/logs/*.log")]
    assert "Phase search" in log
    assert ("deprecated column" in process.stderr) == bool(python_warnings)
    assert ("deprecated column" in log) != bool(python_warnings)
