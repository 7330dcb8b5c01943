"""The writer of report.html and its plots."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import numpy as np
import yaml

from knn_lab.reporting.largest_errors import find_largest_errors
from knn_lab.reporting.plots import bars, regression, search
from knn_lab.reporting.plots.chart import WIDTH, Plot, use_report_style
from knn_lab.reporting.plots.decision_boundary import plot_feature_space
from knn_lab.reporting.summary import list_recalls
from knn_lab.reporting.templating import render_template
from knn_lab.results.experiment_result import ExperimentResult
lazy from knn_lab.reporting.plots import classification

logger = logging.getLogger(__name__)

type PlotFunction = Callable[[ExperimentResult], Plot | list[Plot] | None]

MAX_RECALLS = 40


class _InlineListDumper(yaml.SafeDumper):
    @override
    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


def write_report(result: ExperimentResult, directory: Path) -> None:
    """Write `directory`/report.html, and each of its plots into `directory`/plots/."""
    failures: list[str] = []
    with use_report_style():
        plots = {
            section: _draw_plots(functions, result, failures)
            for section, functions in _select_plot_functions(result.run_metrics.task).items()
        }
    (directory / "plots").mkdir(parents=True, exist_ok=True)
    for section_plots in plots.values():
        for plot in section_plots:
            (directory / "plots" / f"{plot.name}.svg").write_text(plot.svg, encoding="utf-8")

    config = result.record.identity.config
    page = render_template(
        "report.html",
        result,
        plots=plots,
        plot_width=WIDTH,
        failures=failures,
        recalls=_count_recalls(result),
        max_recalls=MAX_RECALLS,
        largest_errors=find_largest_errors(result),
        config=yaml.dump(config, Dumper=_InlineListDumper, allow_unicode=True, sort_keys=False),
    )
    (directory / "report.html").write_text(page, encoding="utf-8", errors="replace")


def _select_plot_functions(task: str) -> dict[str, list[PlotFunction]]:
    test_plots: list[PlotFunction]
    if task == "regression":
        test_plots = [
            regression.plot_predicted_against_actual,
            regression.plot_residuals,
            regression.plot_coverage_by_width,
        ]
    else:
        test_plots = [
            classification.plot_confusion_matrix,
            classification.plot_threshold_curves,
            classification.plot_reliability,
        ]
    return {
        "search": [
            search.plot_score_by_k,
            search.plot_score_by_distance,
            search.plot_history,
            bars.plot_parameter_importances,
            bars.plot_feature_weights,
        ],
        "test": test_plots,
        "feature_space": [plot_feature_space],
        "speed": [bars.plot_index_times],
    }


def _draw_plots(
    functions: list[PlotFunction], result: ExperimentResult, failures: list[str]
) -> list[Plot]:
    plots: list[Plot] = []
    for function in functions:
        try:
            output = function(result) or []
        except Exception as error:  # a failed plot must not discard a finished search
            logger.info("%s failed.", function.__name__, exc_info=True)
            name = function.__name__.removeprefix("plot_")
            failures.append(f"The plot {name} could not be drawn: {error!r}.")
        else:
            plots += output if isinstance(output, list) else [output]
    return plots


def _count_recalls(result: ExperimentResult) -> list[tuple[str, float, int]]:
    """Return each class's label, recall and number of test rows, lowest recall first."""
    if not (recalls := list_recalls(result.holdout_metrics)):
        return []
    classes = result.test.schema.classes
    counts = dict(zip(classes, np.bincount(result.test.y, minlength=len(classes)), strict=True))
    return [(label, recall, int(counts[label])) for label, recall in recalls]
