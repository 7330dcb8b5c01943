"""Bar charts: parameter importances, feature weights and index timings."""

from typing import NamedTuple

from knn_lab.reporting.plots.chart import BLUE, GRAY, Chart, Plot
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.formatting import select_index_parameters

MAX_BARS = 20
BAR_HEIGHT = 0.23  # inches


class _Bar(NamedTuple):
    name: str
    length: float
    text: str
    color: str = BLUE


def plot_parameter_importances(result: ExperimentResult) -> Plot | None:
    caption = "The fraction of the variation between trials that each parameter explains, roughly."
    title = "Which parameters mattered"
    importances = result.parameter_importances
    return _plot_fractions("importances", title, importances, "importance", caption)


def plot_feature_weights(result: ExperimentResult) -> Plot | None:
    caption = "How much each column counts when the model measures distance."
    weights, label = result.feature_weights, "fraction of the distance"
    return _plot_fractions("feature_weights", "Feature weights", weights, label, caption)


def plot_index_times(result: ExperimentResult) -> Plot | None:
    bars = []
    for timing in sorted(result.speed["timings"], key=lambda timing: timing["seconds"])[:MAX_BARS]:
        index_params = select_index_parameters(timing)
        name = ", leaf_size ".join(map(str, index_params.values()))
        milliseconds = 1000 * timing["seconds"]
        text = f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"
        is_selected = index_params == select_index_parameters(result.speed)
        bars.append(_Bar(name, milliseconds, text, BLUE if is_selected else GRAY))
    if not bars:
        return None
    chart = _draw_bars("index_times", "Time by algorithm and leaf_size", "time of one search", bars)
    return chart.render("The index changes no prediction, only the time. The blue one was chosen.")


def _plot_fractions(
    name: str, title: str, fractions: dict[str, float], label: str, caption: str
) -> Plot | None:
    if not fractions:
        return None
    ranked = sorted(fractions.items(), key=lambda item: -item[1])
    if omitted := [fraction for _, fraction in ranked[MAX_BARS:]]:
        caption += f" The other {len(omitted):,} hold {sum(omitted):.0%} together."
    bars = [_Bar(key, fraction, f"{fraction:.1%}") for key, fraction in ranked[:MAX_BARS]]
    return _draw_bars(name, title, label, bars).render(caption)


def _draw_bars(name: str, title: str, label: str, bars: list[_Bar]) -> Chart:
    names, lengths, texts, colors = zip(*bars, strict=True)
    chart = Chart(name, title, height=BAR_HEIGHT * len(bars))
    rectangles = chart.axes.barh(range(len(bars)), lengths, color=colors, height=0.7)
    chart.axes.bar_label(rectangles, texts, padding=4, size=8.5, in_layout=False)
    chart.axes.set(xlim=(0, 1.3 * (max(lengths) or 1)), xticks=[])
    chart.axes.spines["bottom"].set_visible(False)
    chart.set_row_names(names)
    chart.set_labels(label)
    return chart
