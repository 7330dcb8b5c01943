"""Redraws the pictures in this directory from real runs: `python docs/images/redraw.py`.

It needs playwright, and chromium on PATH.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright
from sklearn.datasets import make_blobs, make_moons

IMAGES = Path(__file__).resolve().parent
PLAIN = ["search_space=classic", "baselines=false", "dataset.target=label"]
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def run_experiment(name: str, *overrides: str) -> Path:
    command = [sys.executable, "-m", "knn_lab", "tracking=none", f"output_dir={name}"]
    subprocess.run([*command, *overrides], check=True)
    return Path(name).resolve()


def run_on_arrays(name: str, features, labels, *overrides: str) -> Path:
    pd.DataFrame(features).add_prefix("x").assign(label=labels).to_csv(f"{name}.csv", index=False)
    return run_experiment(name, f"dataset.path={name}.csv", *PLAIN, *overrides)


def copy_plots(result: Path, *plots: str) -> None:
    for plot in plots:
        shutil.copy(result / "plots" / f"{plot}.svg", IMAGES / f"{result.name}_{plot}.svg")


def take_screenshot(result: Path) -> None:
    """The report from its top to the end of its first row of plots."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        page = browser.new_page(viewport={"width": 1040, "height": 1600})
        page.goto((result / "report.html").as_uri())
        last = page.locator("#score_by_k").bounding_box()
        area = {"x": 0, "y": 0, "width": 1040, "height": last["y"] + last["height"] + 16}
        page.screenshot(path=IMAGES / "report.png", clip=area)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        moons = make_moons(250, noise=0.3, random_state=0)
        wide = ["search_space.n_neighbors={low:1,high:150}", "search_space.p=2"]
        result = run_on_arrays("moons", *moons, *wide, "search_space.weights=uniform")
        copy_plots(result, "seeing_k_small", "seeing_k_chosen", "seeing_k_large", "score_by_k")
        blobs = make_blobs(30_000, n_features=3, centers=8, cluster_std=2.5, random_state=0)
        copy_plots(run_on_arrays("blobs", *blobs, "search_space.p=2"), "index_times")
        boston = run_experiment("boston", "experiment=boston")
        copy_plots(boston, "score_by_distance", "feature_weights")
        take_screenshot(boston)


if __name__ == "__main__":
    main()
