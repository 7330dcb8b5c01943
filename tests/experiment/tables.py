"""Seeded tables with a known structure, and a minimal `tune` call."""

import numpy as np
import pandas as pd

from knn_lab import tune

MINIMAL_OVERRIDES = ["tracking=none", "report=false", "baselines=false", "study.index_trials=0"]


def quick_tune(frame, *overrides, **options):
    keys = {text.partition("=")[0] for text in overrides}
    defaults = [text for text in MINIMAL_OVERRIDES if text.partition("=")[0] not in keys]
    return tune(frame, "y", [*defaults, *overrides], **options)


def make_regression_frame(n_rows=240, n_noise=3, seed=0):
    """y depends on a, b and kind; the other columns are noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, n_noise)).round(3)).add_prefix("noise")
    a, b = rng.uniform(-2, 2, (2, n_rows)).round(3)
    kind = rng.choice(["red", "green", "blue"], n_rows)
    y = a**2 + b + 2 * (kind == "red") + rng.normal(0, 0.2, n_rows)
    return frame.assign(a=a, b=b, kind=kind, y=y.round(3))


def make_classification_frame(n_rows=240, n_noise=3, seed=0, share=0.3):
    frame = make_regression_frame(n_rows, n_noise, seed)
    return frame.assign(y=np.where(frame["y"] > frame["y"].quantile(1 - share), "yes", "no"))


def have_identical_files(
    first, second, names=("metrics.json", "candidates.csv", "test_predictions.csv")
):
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in names)
