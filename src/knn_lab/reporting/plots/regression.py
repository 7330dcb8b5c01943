"""Plots of a regression's test predictions."""

import numpy as np

from knn_lab.reporting.plots.chart import (
    BLUE,
    GRAY,
    REFERENCE_STYLE,
    Chart,
    Plot,
    Style,
    describe_sample,
    sample_indices,
)
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.formatting import format_number

POINT_STYLE: Style = {"marker": "o", "ms": 4, "mew": 0, "linestyle": "none", "alpha": 0.55}
MAX_WIDTH_BINS = 5
MIN_BIN_ROWS = 25


def plot_predicted_against_actual(result: ExperimentResult) -> Plot:
    (actual, predicted), note = _sample_columns(result, "y_true", "y_pred")
    chart = Chart("predicted_against_actual", "Predicted against actual", height=2.8)
    chart.add_line(actual, predicted, color=BLUE, **POINT_STYLE)
    limits = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    chart.add_line(limits, limits, **REFERENCE_STYLE)
    chart.set_labels(f"actual {result.test.schema.target}", "predicted")
    return chart.render(f"A perfect prediction lies on the dashed line.{note}")


def plot_residuals(result: ExperimentResult) -> Plot:
    (actual, predicted, low, high), note = _sample_columns(
        result, "y_true", "y_pred", "y_low", "y_high"
    )
    chart = Chart("residuals", "Residuals", height=2.8)
    if interval := result.holdout_metrics.prediction_interval:
        # One line with breaks gives a far smaller SVG than a segment per row.
        breaks = np.full(len(actual), np.nan)
        x, y = np.repeat(predicted, 3), np.c_[low - predicted, high - predicted, breaks].ravel()
        label = f"{interval.level:.0%} prediction interval"
        chart.add_line(x, y, label, color=GRAY, alpha=0.35, linewidth=1)
    chart.add_line(predicted, actual - predicted, color=BLUE, **POINT_STYLE)
    chart.axes.axhline(0, **REFERENCE_STYLE)
    chart.set_labels(f"predicted {result.test.schema.target}", "actual minus predicted")
    return chart.render(f"A trend shows bias, and a funnel shows uneven noise.{note}")


def plot_coverage_by_width(result: ExperimentResult) -> Plot | None:
    if (interval := result.holdout_metrics.prediction_interval) is None:
        return None
    actual, low, high = result.test_predictions[["y_true", "y_low", "y_high"]].to_numpy(float).T
    widths, is_covered = high - low, (low <= actual) & (actual <= high)
    bin_count = int(np.clip(len(widths) // MIN_BIN_ROWS, 1, MAX_WIDTH_BINS))
    bins = np.array_split(np.argsort(widths, kind="stable"), bin_count)
    margins = [2 * np.sqrt(interval.level * (1 - interval.level) / len(rows)) for rows in bins]

    chart = Chart("coverage_by_width", "Coverage by interval width")
    coverages = [is_covered[rows].mean() for rows in bins]
    chart.axes.errorbar(range(bin_count), coverages, margins, color=BLUE, fmt="o", capsize=3)
    chart.axes.axhline(interval.level, **REFERENCE_STYLE)
    chart.axes.set_xticks(range(bin_count), [format_number(widths[rows].mean()) for rows in bins])
    chart.axes.set(xlim=(-0.5, bin_count - 0.5), ylim=(min(0.5, min(coverages) - 0.1), 1.03))
    chart.set_labels("mean interval width", "coverage")
    return chart.render(
        "Test rows in equal groups, from the narrowest intervals to the widest. Each should reach "
        f"the dashed {interval.level:.0%} level, within its bar of two standard errors."
    )


def _sample_columns(result: ExperimentResult, *names: str) -> tuple[np.ndarray, str]:
    """Return the named columns of a sample of the test predictions, then a note on the sample."""
    rows = sample_indices(len(result.test))
    columns = result.test_predictions[list(names)].to_numpy(float)[rows].T
    return columns, describe_sample(len(rows), len(result.test), "test")
