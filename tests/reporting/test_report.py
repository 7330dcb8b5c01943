"""The report of real runs, as a file and in a browser."""

import contextlib
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

from knn_lab import tune
from knn_lab.cli.summary import print_summary
from knn_lab.reporting.largest_errors import find_largest_errors
from knn_lab.reporting.plots import classes, search
from knn_lab.reporting.plots.chart import make_distinct_labels
from knn_lab.reporting.report import write_report
from tests.browser import open_page

QUICK = ["tracking=none", "study.n_trials=3", "study.index_trials=0", "split.repeats=1"]
MARKUP = "<img src=x onerror=alert(1)>"
COLUMNS = [
    MARKUP,
    "客户年龄",
    "$a_1$ [bold]",
    "the mean spend over the last twelve months " * 2,
    "_e",
]
LABELS = ["<script>alert(2)</script>", "产品类别", "_c & --> $x$"]
LABELS += [f"a very long name for the product family number {position}" for position in range(40)]
PANELS = {"seeing_k_small", "seeing_k_chosen", "seeing_k_large"}
SEARCH = {"score_by_k", "score_by_distance", "history", "feature_weights"}
REGRESSION = {"predicted_against_actual", "residuals", "coverage_by_width"}
CLASSIFICATION = {"confusion_matrix", "roc", "precision_recall", "reliability"}

# Features, classes (0 for regression), overrides, and the plots that must be there.
RUNS = {
    "curve": (1, 0, ["scorer=mae"], REGRESSION | PANELS),
    "regions": (2, 2, ["study.index_trials=2"], CLASSIFICATION | PANELS | {"index_times"}),
    "3d": (3, 0, ["refit=all"], REGRESSION | {"scatter_3d"}),
    "many": (5, 30, [], CLASSIFICATION | {"projection"}),
    "too many": (2, 43, [], CLASSIFICATION | {"seeing_k_chosen"}),
    "radius": (1, 3, ["model=radius"], CLASSIFICATION | PANELS),
    "centroid": (2, 3, ["model=centroid"], CLASSIFICATION | {"seeing_k_chosen"}),
    "mixed": (2, 0, [], REGRESSION | {"seeing_k_chosen"}),
    "ensemble": (2, 0, ["search_space=default"], REGRESSION | {"seeing_k_chosen"}),
    "text": (2, 2, [], CLASSIFICATION | {"projection"}),
}


def make_table(name):
    n_features, n_classes, _, _ = RUNS[name]
    rng = np.random.default_rng(0)
    n_rows = max(300, 12 * n_classes)
    codes = np.arange(n_rows) % max(n_classes, 1)
    values = rng.normal(size=(n_rows, n_features)) + 0.8 * codes[:, None]
    frame = pd.DataFrame(values, columns=COLUMNS[:n_features])
    noisy = values.sum(axis=1) + rng.normal(size=n_rows)
    frame["<i>y</i>"] = np.array(LABELS)[codes] if n_classes else noisy
    if name == "mixed":
        frame[COLUMNS[0]] = np.array([*LABELS[:3], None])[np.digitize(values[:, 0], [-1, 0, 1])]
        frame[COLUMNS[1]] = pd.to_datetime((19_000 + 50 * values[:, 1]).astype(int), unit="D")
    if name == "text":
        words = rng.choice(
            [MARKUP, *["red", "green", "blue", "large", "small", "old", "new"]], (n_rows, 9)
        )
        frame[COLUMNS[0]] = [" ".join(row) for row in words]
    return frame


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @cache
    def result(name):
        directory = tmp_path_factory.mktemp("report")
        plain = ["search_space=classic", "baselines=false", f"output_dir={directory / 'result'}"]
        with contextlib.chdir(directory):
            return tune(make_table(name), "<i>y</i>", [*QUICK, *plain, *RUNS[name][2]])

    return result


def read_report(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", RUNS)
def test_report_embeds_expected_plots(run, name):
    directory = run(name).result_dir
    html = read_report(directory)
    files = list((directory / "plots").iterdir())
    assert "could not be drawn" not in html
    assert {file.stem for file in files} >= SEARCH | RUNS[name][3]
    for file in files:
        assert ElementTree.parse(file).getroot().tag.endswith("svg")
        assert file.read_text(encoding="utf-8") in html


def test_browser_shows_names_as_text_without_overflow(run):
    clipped_text = """() => [...document.querySelectorAll("svg text")].filter(text => {
        const inner = text.getBoundingClientRect();
        const outer = text.closest("svg").getBoundingClientRect();
        return inner.left < outer.left - 2 || inner.right > outer.right + 2
            || inner.top < outer.top - 2 || inner.bottom > outer.bottom + 2;
    }).map(text => text.textContent)"""
    with open_page(width=375, height=700) as browser:
        requests = []
        browser.on("request", lambda request: requests.append(request.url))
        for name in RUNS:
            address = (run(name).result_dir / "report.html").as_uri()
            requests.clear()
            browser.goto(address)
            assert [url for url in requests if not url.startswith("data:")] == [address]
            assert browser.locator("script, img, i").count() == 0
            assert "<i>y</i>" in browser.inner_text("header")
            assert set(browser.locator(".rows thead th").all_inner_texts()) & {*COLUMNS}
            assert browser.evaluate("document.documentElement.scrollWidth") == 375
            assert browser.evaluate(clipped_text) == []
            assert browser.locator(".headline").bounding_box()["y"] < 300
        browser.goto((run("many").result_dir / "report.html").as_uri())
        weights = browser.text_content("#feature_weights")
        assert COLUMNS[1] in weights
        assert COLUMNS[2] in weights
        assert "projection" in browser.text_content("#projection svg")
        assert LABELS[0] in browser.inner_text(".recalls")


@pytest.mark.parametrize("name", ["3d", "many"])
def test_largest_errors_list_true_neighbors(run, name):
    result, frame = run(name), make_table(name)
    predictions = result.test_predictions.set_index("row")
    largest = find_largest_errors(result).errors
    rows = [error.test_row.row for error in largest]
    if name == "3d":
        errors = (predictions["y_true"] - predictions["y_pred"]).abs()
        assert rows == errors.nlargest(5).index.tolist()
    else:
        assert [error.predicted for error in largest] == predictions["y_pred"][rows].tolist()
        assert all(error.predicted != error.test_row.target for error in largest)

    space = result.tested_model.transform(frame)
    differences = space[result.train.rows] - space[rows[0]]
    distances = np.linalg.norm(differences, float(result.best_params["p"]), axis=1)
    listed = [neighbor.row for neighbor in largest[0].neighbors]
    assert listed
    assert listed == result.train.rows[np.argsort(distances)[: len(listed)]].tolist()


def test_class_styles_are_distinct(run):
    listed = classes.ClassPalette(run("too many"))
    styles = {
        tuple(listed.get_point_style(position).values()) for position in range(len(listed.names))
    }
    assert len(styles) == len(listed.names) == classes.MAX_CLASSES
    assert listed.names[-1] == "9 others"


def test_truncated_labels_fit_and_stay_distinct():
    names = [f"{'spend ' * 9}{middle}{' per month' * 9}" for middle in "ab"] + ["长" * 40]
    labels = make_distinct_labels(names, 12)
    assert len(set(labels)) == 3
    assert max(map(cell_len, labels)) <= 12


def test_large_test_split_is_sampled(run, tmp_path):
    result = run("curve")
    rows = np.arange(200_000) % len(result.test)
    predictions = result.test_predictions.iloc[rows]
    large = replace(result, test=result.test.take(rows), test_predictions=predictions)
    write_report(large, tmp_path)
    assert "A sample of 800 of the 200,000 test rows" in read_report(tmp_path)
    assert len(read_report(tmp_path)) < 1_000_000


def test_user_rc_params_are_ignored_and_restored(run, tmp_path):
    result = run("3d")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        write_report(result, tmp_path)
        assert matplotlib.rcParams["font.size"] == 30
    assert read_report(tmp_path).count("font-size: 30") == 0
    assert "could not be drawn" not in read_report(tmp_path)


def test_failed_plot_is_reported_and_others_drawn(run, tmp_path, monkeypatch):
    def broken(result):
        raise ValueError("odd data")

    result = run("3d")
    monkeypatch.setattr(search, "plot_history", broken)
    write_report(result, tmp_path)
    assert "The plot broken could not be drawn" in read_report(tmp_path)
    assert (tmp_path / "plots" / "score_by_k.svg").exists()


def test_summary_of_many_classes_names_lowest_recall(run, capsys):
    result = run("many")
    print_summary(result)
    summary = capsys.readouterr().out
    recalls = result.metrics["recall_by_class"]
    worst = min(recalls, key=recalls.get)
    assert f"{worst} {recalls[worst]:.0%}" in summary
    assert max(map(len, summary.partition("Report")[0].splitlines())) < 250
    assert "<i>y</i>" in summary
