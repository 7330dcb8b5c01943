"""Plots of a classification's test predictions."""

from typing import NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from rich.cells import cell_len
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_curve

from knn_lab.reporting.plots.chart import (
    BLUE,
    CHARACTERS_PER_INCH,
    COLORS,
    GRAY,
    LINE_STYLES,
    REFERENCE_STYLE,
    TEXT_COLOR,
    WIDTH,
    Chart,
    Plot,
    describe_sample,
    make_distinct_labels,
    sample_indices,
)
from knn_lab.reporting.plots.classes import (
    ClassPalette,
    get_predicted_codes,
    get_test_probabilities,
)
from knn_lab.results.experiment_result import ExperimentResult

MAX_CURVE_ROWS = 50_000
CURVE_POINT_COUNT = 200
NAMED_CURVE_COUNT = 4  # where there are more classes than colors
MAX_RELIABILITY_BINS = 10
MIN_BIN_ROWS = 20


class _Curve(NamedTuple):
    area: float
    class_name: str
    x: np.ndarray
    y: np.ndarray


def plot_confusion_matrix(result: ExperimentResult) -> Plot:
    palette = ClassPalette(result)
    size = len(palette.names)
    counts = np.zeros((size, size), int)
    entries = palette.entry_of_code
    np.add.at(counts, (entries[result.test.y], entries[get_predicted_codes(result)]), 1)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    is_large = size > 12
    width, height = (2 * WIDTH, 0.2 * size) if is_large else (WIDTH, max(1.6, 0.27 * size))
    chart = Chart("confusion_matrix", "Confusion matrix", width=width, height=height)
    shades = np.ma.masked_equal(fractions, 0)
    chart.axes.imshow(shades, cmap="Blues", vmin=-0.1, vmax=1, aspect="auto", interpolation="none")

    row_labels = column_labels = make_distinct_labels(palette.names, 24 if is_large else 14)
    label_width = max(map(cell_len, row_labels))
    cell_width = (width * CHARACTERS_PER_INCH - label_width - 8) / size  # characters
    if label_width > cell_width:
        column_labels = [str(number) for number in range(1, size + 1)]
        row_labels = [f"{label}  ({number})" for number, label in enumerate(row_labels, 1)]
    numbers, unit = counts, "Counts of test rows"
    if len(str(counts.max())) > 1.3 * cell_width:
        numbers, unit = np.rint(100 * fractions).astype(int), "Percent of each class's test rows"
    font_size = min(8 if is_large else 10, 9 * cell_width / len(str(numbers.max())))
    style = {"size": font_size, "ha": "center", "va": "center", "in_layout": False}
    for row, column in zip(*np.nonzero(numbers), strict=True):
        color = "white" if fractions[row, column] > 0.55 else TEXT_COLOR
        chart.axes.text(column, row, str(numbers[row, column]), color=color, **style)
    chart.axes.set_xticks(range(size), column_labels)
    chart.axes.set_yticks(range(size), row_labels)
    chart.axes.tick_params(length=0)
    chart.axes.spines[:].set_visible(True)
    chart.set_labels("predicted", "actual")
    return chart.render(
        f"{unit}; the shade is the fraction of the actual class. "
        f"Correct predictions lie on the diagonal.{palette.note}"
    )


def plot_threshold_curves(result: ExperimentResult) -> list[Plot]:
    """Plot ROC and precision-recall curves: of the positive class, or one-vs-rest."""
    test = result.test
    rows = sample_indices(len(test), MAX_CURVE_ROWS)
    probabilities = get_test_probabilities(result)[rows]
    codes = ClassPalette(result).codes if test.positive_class is None else [test.positive_class]
    roc_curves, precision_curves = [], []
    for code in codes:
        name, pair = test.schema.classes[code], (test.y[rows] == code, probabilities[:, code])
        if 0 < pair[0].sum() < len(rows):
            false_positive_rate, recall, _ = roc_curve(*pair)
            area = auc(false_positive_rate, recall)
            roc_curves.append(_Curve(area, name, false_positive_rate, recall))
            precision, recall, _ = precision_recall_curve(*pair)
            precision_curves.append(_Curve(average_precision_score(*pair), name, recall, precision))
    if not roc_curves:
        return []
    note = " Each class is set against the rest." if len(codes) > 1 else ""
    note += describe_sample(len(rows), len(test), "test")

    roc_chart = Chart("roc", "ROC curve")
    roc_chart.add_line([0, 1], [0, 1], **REFERENCE_STYLE)
    _draw_curves(roc_chart, roc_curves, "AUC")
    roc_chart.set_labels("false positive rate", "recall")

    precision_chart = Chart("precision_recall", "Precision and recall")
    _draw_curves(precision_chart, precision_curves, "AP", drawstyle="steps-post")
    precision_chart.set_labels("recall", "precision")
    chance_note = ""
    if len(precision_curves) == 1:
        precision_chart.axes.axhline(precision_curves[0].y[0], **REFERENCE_STYLE)
        chance_note = " The dashed line is chance."
    return [
        roc_chart.render(f"AUC is the area under the curve. The dashed diagonal is chance.{note}"),
        precision_chart.render(f"AP is the average precision.{chance_note}{note}"),
    ]


def plot_reliability(result: ExperimentResult) -> Plot:
    test, probabilities = result.test, get_test_probabilities(result)
    if test.positive_class is None:
        codes, subject = probabilities.argmax(axis=1), "the most probable class"
    else:
        codes = np.full(len(test), test.positive_class)
        subject = f"class {test.schema.classes[test.positive_class]}"
    observed, predicted = calibration_curve(
        test.y == codes,
        probabilities[np.arange(len(test)), codes].clip(0, 1),
        pos_label=True,
        n_bins=int(np.clip(len(test) // MIN_BIN_ROWS, 2, MAX_RELIABILITY_BINS)),
        strategy="quantile",
    )
    chart = Chart("reliability", "Reliability diagram")
    limit = min(1, 1.2 * max(predicted.max(), observed.max()))
    chart.add_line([0, limit], [0, limit], **REFERENCE_STYLE)
    chart.add_line(predicted, observed, color=BLUE, marker="o", markersize=5)
    chart.set_labels("predicted probability", "observed frequency")
    return chart.render(
        f"Test rows in equal groups by the probability of {subject}. "
        "Calibrated probabilities lie near the dashed diagonal."
    )


def _draw_curves(chart: Chart, curves: list[_Curve], area_name: str, **style: str) -> None:
    """Among many curves, only those with the smallest areas are named."""
    curves = sorted(curves, key=lambda curve: curve.area)
    named_count = len(curves) if len(curves) <= len(COLORS) else NAMED_CURVE_COUNT
    names = make_distinct_labels(
        [curve.class_name for curve in curves[:named_count]], 12 if len(curves) > 4 else 30
    )
    prefix = f"{area_name} " if len(curves) <= 4 else ""
    for index, (area, _, x, y) in enumerate(curves):
        points = np.unique(np.linspace(0, len(x) - 1, CURVE_POINT_COUNT).astype(int))
        if index < named_count:
            line_style = LINE_STYLES[index % len(LINE_STYLES)]
            label = f"{names[index]}: {prefix}{area:.3f}"
            chart.add_line(
                x[points], y[points], label, zorder=3, color=COLORS[index], ls=line_style, **style
            )
        else:
            chart.axes.plot(x[points], y[points], color=GRAY, linewidth=0.6, alpha=0.6, **style)
    if other_count := len(curves) - named_count:
        chart.add_legend_entry(Line2D([], [], color=GRAY, lw=0.6), f"{other_count} better classes")
    chart.axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.03))
