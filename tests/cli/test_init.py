from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from knn_lab.cli.main import execute
from knn_lab.config.composition import compose_settings


@pytest.fixture(autouse=True)
def enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_writes_typed_settings():
    for name in ("churn.csv.gz", "later.csv", "costs.py"):
        Path(name).touch()
    typed = ["dataset.path=churn.csv.gz", "dataset.target=${x}", "dataset.test_path=later.csv"]
    typed += ["dataset.drop=[1e3,no,01]", "scorer=costs.py:profit", "search_space=classic"]
    typed += ["tracking.tags.team=pricing", "sampler=random"]
    assert execute(["init", *typed]) == 0
    assert compose_settings(["experiment=churn"]) == replace(compose_settings(typed), name="churn")
    assert yaml.safe_load(Path("dvc.yaml").read_text())["stages"]["tune"]["deps"] == [
        *("conf", "${dataset.path}", "${dataset.test_path}", "costs.py")
    ]


def test_init_without_dataset_names_missing_settings(capsys):
    assert execute(["init"]) == 0
    assert "Set dataset.path and dataset.target in conf" in capsys.readouterr().out
    assert compose_settings(["experiment=my_table"]).dataset.path == "my_table.csv"


def test_init_overwrites_no_file(capsys):
    Path("dvc.yaml").write_text("mine")
    assert execute(["init"]) == 2
    assert "dvc.yaml" in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]

    Path("dvc.yaml").unlink()
    Path(".gitignore").write_text("/mlruns/\nmine")
    assert execute(["init"]) == 0
    lines = Path(".gitignore").read_text().splitlines()
    assert lines[:2] == ["/mlruns/", "mine"]
    assert lines.count("/mlruns/") == lines.count(".knn_lab/") == 1
