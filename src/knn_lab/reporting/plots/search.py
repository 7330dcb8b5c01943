"""Plots of the scores that the search found."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from knn_lab.reporting.plots.chart import (
    BLUE,
    COLORS,
    GRAY,
    LINE_STYLES,
    TEXT_COLOR,
    Chart,
    Plot,
    Style,
)
from knn_lab.results.candidates import get_best_candidate, get_size_parameter, select_best_curves
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.results.formatting import (
    SIZE_PARAMETER_TITLES,
    format_distance,
    format_parameter,
    get_scorer_title,
)
from knn_lab.results.record import TrialRecord

MAX_DISTANCES = 12
BEST_STYLE: Style = {
    "marker": "*",
    "markersize": 15,
    "color": TEXT_COLOR,
    "markeredgecolor": "white",
    "markeredgewidth": 0.8,
    "linestyle": "none",
    "zorder": 5,
    "clip_on": False,
}
TRIAL_STYLES: dict[str, Style] = {
    "complete": {"color": BLUE, "alpha": 0.7, "label": "trial"},
    "pruned": {"color": GRAY, "fillstyle": "none", "label": "pruned early"},
}


def plot_score_by_k(result: ExperimentResult) -> Plot:
    best, parameter = get_best_candidate(result.candidates), get_size_parameter(result.candidates)
    curves, title = select_best_curves(result.candidates), SIZE_PARAMETER_TITLES[parameter]
    chart = Chart("score_by_k", f"Score against {title}")
    by_label = curves.groupby(curves.apply(_get_curve_label, axis=1), sort=False)
    for index, (label, rows) in enumerate(by_label):
        x, mean, std = rows[[parameter, "mean_score", "std_score"]].to_numpy(float).T
        color, is_best = COLORS[index % len(COLORS)], label == _get_curve_label(best)
        chart.add_line(
            x,
            mean,
            label or None,
            color=color,
            linestyle=LINE_STYLES[index % len(LINE_STYLES)],
            linewidth=2.2 if is_best else 1.3,
            marker="." if len(x) < 12 else "",
        )
        if is_best or len(by_label) <= 2:
            chart.axes.fill_between(x, mean - std, mean + std, color=color, alpha=0.13, lw=0)
    label = f"chosen: {format_parameter(best[parameter])}"
    chart.add_line(best[parameter], best["mean_score"], label, **BEST_STYLE)
    if parameter == "n_neighbors":
        _set_k_scale(chart, int(curves[parameter].min()), int(curves[parameter].max()))
    chart.set_labels(title, _get_score_label(result))
    chart.axes.grid(axis="y")
    trial = curves["trial"].iloc[0]
    source = "the best trial" if trial == best["trial"] else f"trial {trial}, an earlier stage"
    return chart.render(
        f"Mean score in {source}. The band is one standard deviation over the folds."
    )


def plot_score_by_distance(result: ExperimentResult) -> Plot:
    sign = result.run_metrics.sign
    trials = _get_scored_trials(result)
    ranked = sorted(
        trials, key=lambda trial: (trial.state != "complete", -sign * (trial.score or 0))
    )
    all_names = list(dict.fromkeys(map(_get_distance_name, ranked)))
    names = all_names[:MAX_DISTANCES]
    trials = [trial for trial in trials if _get_distance_name(trial) in names]
    positions = np.array([names.index(_get_distance_name(trial)) for trial in trials], dtype=float)
    positions += np.random.default_rng(0).uniform(-0.18, 0.18, len(positions))
    height = min(2.4, 0.6 * len(names)) if len(names) < 8 else 0.3 * len(names)
    chart = Chart("score_by_distance", "Score by metric and p", height=height)
    note = _draw_trials(chart, result, trials, positions, score_on_x=True)
    chart.set_row_names(names)
    chart.set_labels(_get_score_label(result))
    if len(all_names) > len(names):
        note += f" The best {len(names)} of {len(all_names)} distances are shown."
    return chart.render(f"Each trial's best score. Trials differ in other parameters too.{note}")


def plot_history(result: ExperimentResult) -> Plot:
    sign, trials = result.run_metrics.sign, _get_scored_trials(result)
    chart = Chart("history", "The study, trial by trial")
    complete = [trial for trial in trials if trial.state == "complete"]
    best = sign * np.maximum.accumulate(sign * np.array([trial.score for trial in complete]))
    numbers = [*(trial.number for trial in complete), trials[-1].number]
    style = {"color": TEXT_COLOR, "linewidth": 1, "drawstyle": "steps-post"}
    chart.add_line(numbers, [*best, best[-1]], "best so far", **style)
    positions = np.array([trial.number for trial in trials])
    note = _draw_trials(chart, result, trials, positions, score_on_x=False)
    chart.axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    chart.axes.grid(axis="y")
    chart.set_labels("trial", _get_score_label(result))
    return chart.render(f"If the line still moves at the end, raise study.n_trials.{note}")


def _get_curve_label(candidate: pd.Series) -> str:
    is_local_linear = candidate.get("aggregation") == "local_linear"
    return candidate.get("weights", "") + ", linear fit" * is_local_linear


def _set_k_scale(chart: Chart, low: int, high: int) -> None:
    axis = chart.axes.xaxis
    if high < 20 * low:
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        return
    chart.axes.set_xscale("log")
    steps = (1, 2, 5) if high < 1000 * low else (1,)
    ticks = [step * 10**power for power in range(7) for step in steps]
    axis.set_ticks([tick for tick in ticks if low <= tick <= high])
    axis.set_major_formatter(StrMethodFormatter("{x:.0f}"))
    axis.set_minor_locator(NullLocator())


def _draw_trials(
    chart: Chart,
    result: ExperimentResult,
    trials: list[TrialRecord],
    positions: np.ndarray,
    score_on_x: bool,
) -> str:
    """Draw a point per trial and return a note. Outliers are clipped, to keep the rest apart."""
    sign = result.run_metrics.sign
    signed_scores = sign * np.array([trial.score for trial in trials], dtype=float)
    quartile, highest = np.quantile(signed_scores, [0.25, 1])
    limit = quartile - 3 * (highest - quartile) if quartile < highest else -np.inf
    scores, is_clipped = sign * np.maximum(signed_scores, limit), signed_scores < limit
    x, y = (scores, positions) if score_on_x else (positions, scores)

    def draw_points(mask: np.ndarray, **style: Any) -> None:
        if mask.any():
            chart.add_line(x[mask], y[mask], **style)

    states = np.array([trial.state for trial in trials])
    for state, style in TRIAL_STYLES.items():
        draw_points((states == state) & ~is_clipped, marker="o", ms=5, linestyle="none", **style)
    draw_points(is_clipped, label="off the scale", marker="x", color=GRAY, linestyle="none")
    best_trial = get_best_candidate(result.candidates)["trial"]
    is_best = np.array([trial.number == best_trial for trial in trials])
    draw_points(is_best, label="best", **BEST_STYLE)
    note = " A pruned trial ran only its first folds." if "pruned" in states else ""
    if any(trial.study == "final" for trial in result.record.trials):
        note += " These scores are from a sample of the rows; the best trials were scored again."
    return note


def _get_scored_trials(result: ExperimentResult) -> list[TrialRecord]:
    return [
        trial
        for trial in result.record.trials
        if trial.study == "geometry" and trial.score is not None and np.isfinite(trial.score)
    ]


def _get_distance_name(trial: TrialRecord) -> str:
    name, p = format_distance(trial.params), trial.params.get("p")
    return name if p is None or "p=" in name else f"{name} (p={format_parameter(p)})"


def _get_score_label(result: ExperimentResult) -> str:
    direction = "" if result.run_metrics.greater_is_better else " (lower is better)"
    return f"CV {get_scorer_title(result.run_metrics.scorer)}{direction}"
