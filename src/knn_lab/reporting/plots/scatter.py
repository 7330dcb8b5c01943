"""Scatter plots of the training rows: in their own units, or projected onto a plane."""

from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.column import Column
from knn_lab.reporting.plots.chart import (
    MAX_POINTS,
    TEXT_COLOR,
    Chart,
    Plot,
    Style,
    describe_sample,
    make_distinct_labels,
    sample_indices,
    truncate_text,
)
from knn_lab.reporting.plots.classes import ClassPalette
from knn_lab.results.experiment_result import ExperimentResult

MAX_PROJECTED_VALUES = 400_000


def make_target_colormap(result: ExperimentResult) -> ScalarMappable:
    return ScalarMappable(Normalize(*np.quantile(result.train.y, [0.01, 0.99])), "viridis")


def draw_points(chart: Chart, result: ExperimentResult, points: np.ndarray, y: np.ndarray) -> str:
    """Draw `points` of shape (n, 2) or (n, 3), colored by their target. Return a caption note."""
    if result.train.schema.task == "regression":
        colormap = make_target_colormap(result)
        chart.axes.scatter(*points.T, c=colormap.to_rgba(y), s=18, edgecolors="white", lw=0.4)
        chart.add_colorbar(colormap, result.train.schema.target)
        return ""
    palette = ClassPalette(result)
    style = {"linestyle": "none", "markersize": 4.5, "markeredgecolor": "white", "mew": 0.4}
    for entry, name in enumerate(palette.names):
        mask = palette.entry_of_code[y] == entry
        zorder = 3 - mask.mean()  # a rare class is drawn above a common one
        [artist] = chart.axes.plot(
            *points[mask].T, zorder=zorder, **palette.get_point_style(entry), **style
        )
        chart.add_legend_entry(artist, name)
    return palette.note


def set_column_ticks(axis: Any, column: Column) -> None:
    """Label the ticks with dates or category names, where the column holds those."""
    if column.type == "date":
        locator = AutoDateLocator(minticks=2, maxticks=5)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    elif column.type == "boolean":
        axis.set_ticks([0, 1])
    elif column.type == "category":
        is_vertical = axis.axis_name == "y"
        last_code = len(column.categories) - 1
        codes = np.unique(np.linspace(0, last_code, 12 if is_vertical else 4).astype(int))
        max_width = 11 if is_vertical else min(11, 24 // len(codes))
        names = [column.categories[code] for code in codes]
        axis.set_ticks(codes, make_distinct_labels(names, max_width))


def plot_scatter_3d(result: ExperimentResult) -> Plot:
    train, scalars = result.train, result.train.features.scalars
    chart = Chart("scatter_3d", "The training rows in 3-D", height=3.3, projection="3d")
    rows = sample_indices(len(train))
    rows = rows[np.isfinite(scalars[rows]).all(axis=1)]
    note = draw_points(chart, result, scalars[rows], train.y[rows])
    axes = chart.axes
    axes.locator_params(nbins=3)
    axes.set_box_aspect(None, zoom=0.85)  # the layout engine does not measure 3-D labels
    for axis, column in zip(
        (axes.xaxis, axes.yaxis, axes.zaxis), train.schema.columns, strict=True
    ):
        axis.set_label_text(truncate_text(column.name, 22))
        set_column_ticks(axis, column)
    note += describe_sample(len(rows), len(train), "training")
    return chart.render(f"All three features, in their own units.{note}")


def plot_projection(result: ExperimentResult) -> Plot:
    train, model = result.train, result.tested_model
    transform = model.members[0].transform
    query = result.test.features[sample_indices(len(result.test), 1)]
    dimension = transform.transform(query).shape[1]
    rows = sample_indices(len(train), max(100, min(MAX_POINTS, MAX_PROJECTED_VALUES // dimension)))
    neighbors = np.empty(0, dtype=int)
    if "n_neighbors" in result.run_metrics.best_params:
        member_model = model.with_aggregation(model.members[0].aggregation)
        table = member_model.predict_encoded(query, n_neighbors=member_model.n_neighbors).neighbors
        assert table is not None
        neighbors = table.indices[table.indices >= 0]
    drawn = np.r_[rows, neighbors]
    embedded = transform.transform(ColumnBlocks.concatenate([train.features[drawn], query]))
    points, explained_variance = _project_onto_plane(embedded, len(rows))

    chart = Chart("projection", "A 2-D projection of the model's space", height=3.0)
    note = draw_points(chart, result, points[:-1], train.y[drawn])
    if len(neighbors):
        style: Style = {"linestyle": "none", "color": TEXT_COLOR, "zorder": 4}
        x, y = points[-1]
        chart.add_line(x, y, "a test row", marker="X", markersize=10, mec="white", **style)
        label = f"its {len(neighbors)} neighbors"
        x, y = points[len(rows) : -1].T
        chart.add_line(x, y, label, marker="o", markersize=7, fillstyle="none", mew=0.8, **style)
    chart.axes.set(xticks=[], yticks=[])
    subject = "the model" if len(model.members) == 1 else "the heaviest member"
    if explained_variance is None:
        chart.set_labels("the one learned dimension", "random jitter")
        return chart.render(f"All features, as {subject} projects them onto one line.{note}")
    chart.set_labels("first principal component", "second")
    return chart.render(
        f"A projection (PCA) that keeps {explained_variance:.0%} of the variance in the space "
        f"where {subject} measures distance. Rows that look close here may be far apart there."
        + note
        + describe_sample(len(rows), len(train), "training")
    )


def _project_onto_plane(X: np.ndarray, fit_count: int) -> tuple[np.ndarray, float | None]:
    """Apply the PCA of the first `fit_count` rows, and return its explained variance ratio too."""
    masked = np.ma.masked_invalid(X)
    centered = (masked - masked[:fit_count].mean(axis=0)).filled(0)
    if X.shape[1] == 1:
        return np.c_[centered, np.random.default_rng(0).random(len(X))], None
    _, singular_values, components = np.linalg.svd(centered[:fit_count], full_matrices=False)
    variances = singular_values**2
    return centered @ components[:2].T, float(variances[:2].sum() / (variances.sum() or 1))
