"""Plots of the model over its features, at a small, the chosen and a large k."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgba_array

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.column import Column
from knn_lab.model.model import Model
from knn_lab.reporting.plots.chart import (
    BLUE,
    GRAY,
    WIDTH,
    Chart,
    Plot,
    describe_sample,
    sample_indices,
)
from knn_lab.reporting.plots.classes import ClassPalette
from knn_lab.reporting.plots.scatter import (
    draw_points,
    make_target_colormap,
    plot_projection,
    plot_scatter_3d,
    set_column_ticks,
)
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.formatting import SIZE_PARAMETER_TITLES, format_parameter

PANEL_WIDTH = 3.4
PANEL_POINT_COUNT = 400
MAX_K = 1000
GRID_RESOLUTIONS = (40, 80, 160)
MAX_SECONDS_TO_REFINE = 0.06  # the next resolution costs four times as much
CAPTIONS = {
    "small": "Few neighbors: the model follows every row, noise included.",
    "chosen": "What the search chose.",
    "large": "Many neighbors: smooth, with no detail.",
}


class _Panel(NamedTuple):
    name: str  # a key of CAPTIONS
    title: str
    model: Model


def plot_feature_space(result: ExperimentResult) -> list[Plot]:
    """Plot decision regions for one or two features, a 3-D scatter for three, else a projection."""
    feature_count = len(result.train.schema.columns)
    if feature_count > 3 or feature_count > result.train.features.scalars.shape[1]:
        return [plot_projection(result)]
    if feature_count == 3:
        return [plot_scatter_3d(result)]
    panels = _make_panels(result)
    width = PANEL_WIDTH if len(panels) > 2 else WIDTH
    return [_plot_panel(result, panel, width) for panel in panels]


def _make_panels(result: ExperimentResult) -> list[_Panel]:
    """The small and large panels vary the heaviest member."""
    model = result.tested_model
    if "shrink_threshold" in result.run_metrics.best_params:
        return [_Panel("chosen", "Nearest centroid", model)]
    params = model.members[0].aggregation
    if params.radius is not None:
        parameter, chosen = "radius", params.radius
        small, large = chosen / 3, chosen * 3
    else:
        parameter, chosen, row_count = "n_neighbors", params.n_neighbors or 1, len(result.train)
        tenfold = min(max(10 * chosen, 50), MAX_K, row_count // 2)
        small, large = 1, min(max(tenfold, 2 * chosen), row_count)

    panels = []
    for name, value in {"small": small, "chosen": chosen, "large": large}.items():
        title = (
            f"{name.capitalize()} {SIZE_PARAMETER_TITLES[parameter]} = {format_parameter(value)}"
        )
        if name == "chosen":
            panels.append(_Panel(name, title if len(model.members) == 1 else "The ensemble", model))
        elif value != chosen:
            variant = replace(params, **{parameter: value})  # type: ignore[arg-type]
            panels.append(_Panel(name, title, model.with_aggregation(variant)))
    return panels


def _plot_panel(result: ExperimentResult, panel: _Panel, width: float) -> Plot:
    train, columns = result.train, result.train.schema.columns
    chart = Chart(f"seeing_k_{panel.name}", panel.title, width=width, height=0.68 * width)
    rows = sample_indices(len(train), PANEL_POINT_COUNT)
    points, y = train.features.scalars[rows], train.y[rows]
    limits = [_compute_limits(values) for values in train.features.scalars.T]
    panel.model.predict_encoded(train.features[:1])  # builds the index before the timed calls
    grid, predicted = _predict_grid(panel.model, columns, limits)
    is_regression = train.schema.task == "regression"
    note = ""
    if len(columns) == 1 and is_regression:
        line_width = 0.7 if panel.name == "small" else 1.6
        chart.add_line(points[:, 0], y, color=GRAY, marker=".", linestyle="none", mew=0)
        chart.add_line(grid[:, 0], predicted, color=BLUE, linewidth=line_width)
        chart.set_labels(columns[0].name, train.schema.target)
    else:
        if len(columns) == 1:
            points = np.c_[points, np.random.default_rng(0).uniform(0.05, 0.95, len(rows))]
            limits.append((0, 1))
            chart.axes.set_yticks([])
            note = " Rows are spread out vertically at random."
        elif columns[0].type == "category":  # the vertical axis fits longer names
            columns, limits = columns[::-1], limits[::-1]
            points, predicted = points[:, ::-1], predicted.T
        chart.axes.imshow(
            _color_regions(result, np.atleast_2d(predicted)),
            extent=(*limits[0], *limits[1]),
            origin="lower",
            aspect="auto",
            interpolation="none",
        )
        note += draw_points(chart, result, points, y)
        chart.set_labels(*(column.name for column in columns))
    for axis, column in zip((chart.axes.xaxis, chart.axes.yaxis), columns, strict=False):
        set_column_ticks(axis, column)
    if "radius" in result.run_metrics.best_params:
        fallback = "mean" if is_regression else "most frequent class"
        note += f" With no row within the radius, the model gives the {fallback}."
    note += describe_sample(len(rows), len(train), "training")
    return chart.render(CAPTIONS[panel.name] + (note if panel.name == "chosen" else ""))


def _compute_limits(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    is_discrete = high - low < 10 and np.array_equal(finite, np.rint(finite))
    margin = 0.49 if is_discrete else 0.04 * (high - low) or 0.5
    return float(low - margin), float(high + margin)


def _predict_grid(
    model: Model, columns: tuple[Column, ...], limits: list[tuple[float, float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Predict on the finest grid that is quick, since a query's cost varies a millionfold."""
    for resolution in GRID_RESOLUTIONS:
        count = resolution if len(columns) == 2 else 5 * resolution
        mesh = np.meshgrid(
            *(
                _make_coordinates(column, *bounds, count)
                for column, bounds in zip(columns, limits, strict=True)
            )
        )
        grid = np.stack([coordinates.ravel() for coordinates in mesh], axis=1)
        start = time.perf_counter()
        predicted = model.predict_encoded(ColumnBlocks(grid)).values
        if time.perf_counter() - start > MAX_SECONDS_TO_REFINE:
            break
    return grid, predicted.reshape(mesh[0].shape)


def _make_coordinates(column: Column, low: float, high: float, count: int) -> np.ndarray:
    centers = low + (np.arange(count) + 0.5) * (high - low) / count
    if column.type == "category":
        return np.clip(np.rint(centers), 0, len(column.categories) - 1)
    return np.rint(centers) if column.type == "boolean" else centers


def _color_regions(result: ExperimentResult, predicted: np.ndarray) -> np.ndarray:
    """Return an RGBA image of the predictions."""
    if result.train.schema.task == "regression":
        return make_target_colormap(result).to_rgba(predicted, alpha=0.8)
    palette = ClassPalette(result)
    entries = palette.entry_of_code[predicted]
    if len(entries) > 1:  # upsampled, so that borders are thin on a coarse grid too
        entries = np.kron(entries, np.ones((GRID_RESOLUTIONS[-1] // len(entries),) * 2, dtype=int))
    image = to_rgba_array(palette.colors, alpha=0.25)[entries]
    # Colors repeat among many classes, so borders are drawn too.
    is_border = np.diff(entries, axis=0, prepend=entries[:1]) != 0
    is_border |= np.diff(entries, axis=1, prepend=entries[:, :1]) != 0
    image[is_border, 3] = 0.55
    return image
