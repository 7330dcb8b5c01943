"""The summary that ends a run: the model, how far to trust it, and the next steps."""

import sys
import textwrap
from itertools import accumulate
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from knn_lab.cli.terminal import align_columns, open_console
from knn_lab.config.tracking import DEFAULT_URI
from knn_lab.reporting import summary
from knn_lab.reporting.cautions import list_cautions
from knn_lab.results.formatting import (
    format_parameters,
    format_predict_command,
    remove_control_characters,
    select_index_parameters,
    shorten_path,
)
from knn_lab.results.metrics import RunMetrics
from knn_lab.results.record import RunRecord
lazy from knn_lab.results.experiment_result import ExperimentResult

MAX_RECALL_WIDTH = 120  # characters
LABEL_WIDTH = 11


def print_summary(result: ExperimentResult) -> None:
    metrics, holdout = result.run_metrics, result.holdout_metrics
    scores = align_columns(summary.list_scores(metrics), numeric_columns=[1])
    baselines = align_columns(summary.list_baselines(holdout), numeric_columns=[1])

    console = _print_header(result.record, metrics)
    _print_section(console, "Columns", [result.train.schema.format_type_counts()])
    _print_section(console, "Split", [result.split_description])
    _print_section(console, "Search", [summary.format_search_size(metrics)])
    _print_model(console, metrics)
    _print_section(console, "Index", [format_parameters(select_index_parameters(result.speed))])
    _print_section(console, "Scores", scores[:1], style="bold")
    other_scores = summary.format_other_scores(metrics.scorer, holdout)
    _print_section(console, "", [*scores[1:], f"Test {other_scores}"])
    _print_section(console, "Recall", [_format_recalls(summary.list_recalls(holdout))])
    _print_section(console, "Baselines", baselines)
    _print_section(console, "", [summary.describe_baselines(metrics)], style="bold")
    _print_section(console, "Caution", list_cautions(metrics), style="yellow")
    _print_next_steps(console, result.result_dir, result.tracking_uri)


def print_refit_summary(
    result_directory: Path, record: RunRecord, metrics: RunMetrics, tracking_uri: str | None
) -> None:
    console = _print_header(record, metrics)
    _print_section(console, "Refit", [summary.format_search_size(metrics)])
    _print_model(console, metrics)
    _print_section(console, "Scores", ["None: every row was used to fit and calibrate the model."])
    _print_next_steps(console, result_directory, tracking_uri)


def _print_header(record: RunRecord, metrics: RunMetrics) -> Console:
    console = open_console(sys.stdout)
    title = f"{record.identity.name}: {metrics.task} of {record.identity.target}"
    console.print(f"\n{remove_control_characters(title)}\n", style="bold", soft_wrap=True)
    # Notes come first, so that on a short screen they scroll away and the scores do not.
    _print_section(console, "Notes", record.notes)
    return console


def _print_model(console: Console, metrics: RunMetrics) -> None:
    _print_section(console, "Model", [summary.describe_model(metrics)], style="bold")
    members = align_columns(summary.list_members(metrics), numeric_columns=[0])
    _print_section(console, "", [line.removeprefix("  ") for line in members])


def _print_next_steps(console: Console, result_directory: Path, tracking_uri: str | None) -> None:
    report = result_directory / "report.html"
    label, path = ("Report", report) if report.exists() else ("Results", result_directory)
    steps = {label: [shorten_path(path)], "Predict": [format_predict_command(result_directory)]}
    if tracking_uri == DEFAULT_URI:
        steps["Trials"] = ["mlflow ui", "(in its page, choose Model training)"]
    elif tracking_uri:
        steps["Trials"] = [f"in MLflow at {tracking_uri}"]
    console.print()
    for label, lines in steps.items():
        _print_section(console, label, lines, wrap=False)


def _print_section(
    console: Console, label: str, lines: list[str], *, style: str = "", wrap: bool = True
) -> None:
    """Print `lines` beside `label`. Piped output is not wrapped, so that it can be searched."""
    for line in map(remove_control_characters, filter(None, lines)):
        segments = [line]
        if wrap and console.is_terminal:
            width = max(console.width - LABEL_WIDTH, 30)
            segments = textwrap.wrap(line, width, subsequent_indent="     ", break_on_hyphens=False)
        for segment in segments:
            text = Text.assemble((label.ljust(LABEL_WIDTH), "cyan"), (segment, style))
            console.print(text, soft_wrap=True)
            label = ""


def _format_recalls(recalls: list[tuple[str, float]]) -> str:
    texts = [f"{label} {recall:.0%}" for label, recall in recalls]
    count = max(1, sum(end <= MAX_RECALL_WIDTH for end in accumulate(map(cell_len, texts))))
    line = ", ".join(texts[:count])
    if omitted := recalls[count:]:
        return f"{line}; the other {len(omitted)} at least {omitted[0][1]:.0%} (see metrics.json)"
    return line
