"""The Markdown description of a result's run."""

import re

from mlflow.entities import RunInfo

from knn_lab.reporting import summary
from knn_lab.reporting.cautions import list_cautions
from knn_lab.results.formatting import remove_control_characters
from knn_lab.results.metrics import RunMetrics
from knn_lab.results.record import RunRecord
from knn_lab.tracking.run_data import MAX_VALUE_LENGTH


def format_description(
    record: RunRecord, metrics: RunMetrics, original: RunInfo | None, *, include_data: bool
) -> str:
    """Describe a result, with a link to the `original` run of a refit.

    `include_data` adds the cautions and the notes, which may quote class labels and cells.
    """
    identity = record.identity
    sentences = [
        f"Predicts {identity.target} from {identity.source}. {summary.describe_model(metrics)}",
        summary.describe_baselines(metrics),
        summary.format_search_size(metrics),
    ]
    blocks = [f"**{_escape_markdown(summary.format_headline(metrics))}**"]
    if original:
        url = f"#/experiments/{original.experiment_id}/runs/{original.run_id}"
        blocks.append(f"Refit of [{_escape_markdown(original.run_name)}]({url}).")
    blocks += map(_escape_markdown, sentences)
    if len(members := summary.list_members(metrics)) > 1:
        rows = [f"| {weight} | {_escape_markdown(params)} |" for weight, params in members]
        blocks.append("\n".join(["| Weight | Member |", "|---|---|", *rows]))
    if include_data:
        findings = [*list_cautions(metrics), *record.notes]
        blocks.append("\n".join(f"- {_escape_markdown(text)}" for text in findings))
    text = "\n\n".join(filter(None, blocks))
    return text if len(text) <= MAX_VALUE_LENGTH else text[:MAX_VALUE_LENGTH].rpartition("\n")[0]


def _escape_markdown(text: str) -> str:
    """Replace each character that could start markup with its entity."""
    return re.sub(
        r"[\\`*_\[\]<>&~|$#]|:(?=//)",
        lambda match: f"&#{ord(match[0])};",
        remove_control_characters(text),
    )
