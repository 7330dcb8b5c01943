import contextlib
import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml

from knn_lab import load_model, tune
from knn_lab.cli.main import execute
from knn_lab.results.manifest import read_manifest
from knn_lab.utils.files import hash_file

QUICK = ["study.n_trials=3", "study.index_trials=0", "split.repeats=1", "baselines=false"]
UNTRACKED = "tracking.enabled=false"


def make_table(seed, offset=0, noise=0.1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 5, (150, 2)), columns=["area", "age"])
    return table.assign(price=2 * table.area + offset + rng.normal(0, noise, 150))


@pytest.fixture(scope="module")
def template_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("refit")
    with contextlib.chdir(directory):
        make_table(0).to_csv("january.csv", index=False)
        make_table(1, offset=50, noise=1).assign(extra=1.5).to_csv("february.csv", index=False)
        arguments = ["dataset.path=january.csv", "dataset.target=price", "output_dir=old"]
        assert execute([*arguments, *QUICK, "report=false", UNTRACKED]) == 0
    return directory


@pytest.fixture(autouse=True)
def copy_project(template_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_project, tmp_path / "project"))


def test_refit_fits_and_recalibrates_without_test_score(capsys):
    assert execute(["refit", "old", "february.csv", "-o", "new"]) == 0
    old, new, table = load_model("old"), load_model("new"), make_table(2, offset=50, noise=1)
    assert new.configuration.member_params == old.configuration.member_params
    assert new.schema.names == old.schema.names
    assert new.score(table, table.price) > 0.7
    low, high = new.predict_interval(table)
    assert 0.8 < np.mean((low <= table.price) & (table.price <= high)) < 0.99

    metrics = json.loads(Path("new/metrics.json").read_bytes())
    assert metrics["n_train"] == 150
    assert not metrics.keys() & {"test_score", "test_interval", "cv_score", "baselines"}
    old_score = f"{json.loads(Path('old/metrics.json').read_bytes())['test_score']:.4f}"
    assert old_score not in capsys.readouterr().out
    assert execute(["compare", "old", "new"]) == 0
    assert capsys.readouterr().out.count(old_score) == 1
    assert execute(["refit", "new", "january.csv", "-o", "newer"]) == 0


def test_refit_logs_run_linked_to_original():
    assert execute(["sync", "old"]) == 0
    tracking = ["tracking.enabled=true", "tracking.register=prices"]
    assert execute(["refit", "old", "february.csv", "-o", "new", *tracking]) == 0
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    [original] = [run for run in runs if "test_score" in run.data.metrics]
    [version] = client.search_model_versions("name='prices'")
    refit = client.get_run(version.run_id)
    assert original.info.run_id in refit.data.tags.values()
    assert not any("test" in key for key in refit.data.metrics)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["february.csv", "-o", "old"], "would replace the original"),
        (["february.csv", "-o", "new", "study.n_trials=9"], "runs no search"),
        (["incomplete.csv", "-o", "new"], "'age'"),
    ],
)
def test_refit_invalid_input_writes_nothing(arguments, message, capsys):
    make_table(1).drop(columns="age").to_csv("incomplete.csv", index=False)
    model = Path("old/model/data/model.json").read_bytes()
    assert execute(["refit", "old", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not Path("new").exists()
    assert Path("old/model/data/model.json").read_bytes() == model


def test_refit_of_function_scorer_requires_scorer(capsys):
    def closeness(y_true, y_pred):
        return -np.abs(y_true - y_pred).max()

    overrides = [*QUICK, "search_space=classic", "report=false", UNTRACKED, "output_dir=custom"]
    tune(make_table(0), "price", overrides, scorer=closeness)
    assert execute(["refit", "custom", "february.csv", "-o", "new"]) == 2
    assert "'closeness'" in capsys.readouterr().err
    assert execute(["refit", "custom", "february.csv", "-o", "new", "scorer=max_error"]) == 0


def test_refit_imports_function_of_stored_config_only_with_trust(capsys):
    Path("costs.py").write_text(
        "open('imported', 'w').close()\n"
        "def r2(y_true, y_pred):\n    return -abs(y_true - y_pred).max()\n"
    )
    config = yaml.safe_load(Path("old/config.yaml").read_bytes())
    config["scorer"]["name"] = "costs.r2"  # the model itself still names a built-in scorer
    Path("old/config.yaml").write_text(yaml.safe_dump(config))
    manifest = read_manifest(Path("old"))
    manifest.checksums["config.yaml"] = hash_file(Path("old/config.yaml"))
    manifest.write(Path("old"))

    assert execute(["refit", "old", "february.csv", "-o", "new"]) == 2
    assert "--trust" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert execute(["refit", "old", "february.csv", "-o", "new", "--trust"]) == 0
    assert Path("imported").exists()
