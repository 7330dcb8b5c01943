"""Runs the tutorial's own commands, and looks at what they leave as a user would."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.request import Request

import pandas as pd
import pytest

from tests.browser import open_page
from tests.servers import DIRECT, HOST, MlflowService

TUTORIAL = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def find_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


def find_block(start):
    [found] = [text for text in find_blocks("sh") if text.startswith(start)]
    return found


def run_shell(script, cwd):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "no_proxy": HOST}
    process = subprocess.run(
        ["bash", "-ec", script], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process


def start_service(start, cwd):
    """The tutorial's server, on a free port."""
    return MlflowService(*shlex.split(re.sub(r"--port \d+", "", find_block(start)))[1:], cwd=cwd)


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tutorial")
    runs = [run_shell(text, directory) for text in find_blocks("sh") if text.startswith("python")]
    metrics = json.loads((directory / "result" / "metrics.json").read_text(encoding="utf-8"))
    return SimpleNamespace(directory=directory, tune=runs[1], compare=runs[2], metrics=metrics)


def test_every_shell_block_is_covered():
    starts = [text.split()[0] for text in find_blocks("sh")]
    assert starts == ["python", "python", "mlflow", "python", "python", "mlflow", "curl"]


def test_summary_fits_screen_without_library_output(tutorial):
    summary, progress = tutorial.tune.stdout, tutorial.tune.stderr
    assert f"{tutorial.metrics['test_score']:.4f}  95% interval" in summary
    assert f"With {tutorial.metrics['n_test']} test rows" in TUTORIAL
    for words in ("optimistic", "gradient boosting", "female", "result/report.html", "mlflow ui"):
        assert words in summary
    assert len(summary.splitlines()) <= 35
    assert "\x1b" not in summary + progress
    assert not re.search(r"Warning|INFO|\[I \d", progress)


def test_results_are_comparable(tutorial):
    table = tutorial.compare.stdout
    assert re.search(rf"^result .*{tutorial.metrics['test_score']:.4f}", table, re.MULTILINE)
    assert "share their data, split and scorer" in table


def test_command_python_and_server_agree(tutorial, monkeypatch):
    monkeypatch.chdir(tutorial.directory)
    table = pd.read_csv("penguins.csv")
    from_command = pd.read_csv("predictions.csv")["prediction"].tolist()
    assert len(from_command) == len(table)
    assert set(from_command) == {"female", "male"}

    names = {}
    exec(*find_blocks("python"), names)
    assert list(names["predictions"]) == from_command

    with start_service("mlflow models serve", tutorial.directory) as server:
        rows = table.drop(columns="sex").to_json(orient="records")
        body = f'{{"dataframe_records": {rows}}}'.encode()
        request = Request(f"{server.url}/invocations", body, {"Content-Type": "application/json"})
        assert json.load(DIRECT.open(request))["predictions"] == from_command

        if not shutil.which("curl"):
            pytest.skip("no curl on PATH")
        response = run_shell(
            find_block("curl").replace(f"http://{HOST}:5001", server.url), tutorial.directory
        )
        assert json.loads(response.stdout) == json.loads(*find_blocks("json"))


def test_mlflow_ui_shows_run_trials_plots_and_report(tutorial):
    test_score = f"{tutorial.metrics['test_score']:.4f}"
    with start_service("mlflow ui", tutorial.directory) as server, open_page(server.url) as page:
        page.goto(server.url)
        page.get_by_role("button", name="Close").first.click()  # a side panel
        page.get_by_text("Model training").first.click()
        page.get_by_role("link", name="penguins", exact=True).first.click()

        parent = page.get_by_role("link", name=re.compile(r"^penguins: ensemble"))
        address = parent.get_attribute("href")
        page.locator(f'[role=gridcell]:has([href="{address}"]) button').click()  # unfolds it
        trials = page.get_by_role("link", name=re.compile(r"^trial \d+: k=\d+"))
        trials.first.wait_for()

        page.get_by_role("button", name="Sort: Created").click()
        page.get_by_role("menuitemcheckbox", name="cv_score", exact=True).click()
        page.keyboard.press("Escape")
        top_row = page.locator('[row-index="0"] [col-id*="cv_score"]')
        top_row.filter(has_text=repr(tutorial.metrics["cv_score"])[:8]).wait_for()

        trial_rows = page.get_by_role("row").filter(has=trials)
        for position in range(3):
            trial_rows.nth(position).get_by_role("checkbox").first.check()
        page.get_by_role("button", name="Compare").click()
        page.locator(".parcoords .y-axis").nth(1).wait_for(state="attached")

        page.goto(f"{server.url}/{address}")
        page.get_by_text(f"Test balanced accuracy {test_score}").wait_for()
        page.get_by_text("penguins.csv (").wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("plots").click()
        page.get_by_text("score_by_k.svg").click()
        picture = page.get_by_alt_text("plots/score_by_k.svg")
        assert picture.evaluate("async image => (await image.decode(), image.naturalWidth)") > 300
        page.get_by_text("report.html").click()
        assert test_score in page.frame_locator("iframe").locator(".headline").inner_text()
