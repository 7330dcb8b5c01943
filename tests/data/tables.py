"""A small table with the basic column types, and helpers that load tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.split import SplitSettings
from knn_lab.data.load import load_dataset

INPUTS = Path(__file__).parents[1] / "inputs"


def customers(n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "joined": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(0, 365, n_rows), "D"),
            "weight": rng.normal(70, 9, n_rows).round(2),
            "balance": rng.uniform(-3000, 20000, n_rows).round(1),
            "visits": rng.integers(0, 9, n_rows),
            "city": rng.choice(["Málaga", "São Paulo", "Zürich"], n_rows),
            "member": rng.random(n_rows) < 0.5,
        }
    )
    frame["churned"] = np.where(frame.weight + rng.normal(0, 5, n_rows) > 74, "left", "stayed")
    frame.loc[3, ["weight", "city"]] = np.nan
    return frame


def load(source, target="churned", split=None, **options):
    """A Dataset from a DataFrame or a path."""
    is_frame = isinstance(source, pd.DataFrame)
    settings = DatasetSettings(path=None if is_frame else str(source), target=target, **options)
    return load_dataset(settings, split or SplitSettings(), frame=source if is_frame else None)


def get_values(dataset, name):
    """A column's values in the file's order."""
    return dataset.features.scalars[np.argsort(dataset.rows), dataset.schema.get_column_index(name)]


def load_cells(directory, cells, separator=",", **options):
    """A Dataset whose only feature, x, has these cells."""
    lines = [f'"{cell}"{separator}{row * 7 % 5}' for row, cell in enumerate(cells)]
    path = directory / "cells.csv"
    path.write_text("\n".join([f"x{separator}y", *lines]), encoding="utf-8")
    return load(path, "y", keep=["x"], task="regression", **options)


def get_column(dataset, name):
    return dataset.schema.columns[dataset.schema.get_column_index(name)]


def get_messages(dataset):
    return [diagnostic.message for diagnostic in dataset.diagnostics]


def load_column(values, name="x", **options):
    """A Dataset from a DataFrame with this column, a noise feature and a regression target."""
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(len(values), 2)), columns=["noise", "y"])
    return load(noise.assign(**{name: values}), "y", **options)


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
