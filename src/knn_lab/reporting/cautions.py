"""Findings that limit a result, each with what to do about it."""

import math

from knn_lab.reporting.summary import list_recalls
from knn_lab.results.formatting import SIZE_PARAMETER_TITLES, format_parameter
from knn_lab.results.metrics import HoldoutMetrics, RunMetrics
from knn_lab.utils.text import pluralize

# Coverage is far from its level if it differs by more than both of these.
MAX_COVERAGE_ERROR = 0.05
MAX_COVERAGE_STANDARD_ERRORS = 3


def list_cautions(metrics: RunMetrics) -> list[str]:
    """Return plain sentences. One may quote a class label."""
    search, holdout = metrics.search, metrics.holdout
    if search is None or holdout is None:
        return []
    cautions = [
        _describe_edge(name, metrics.best_params[name], side)
        for name, side in search.at_edge.items()
    ]
    if search.stopped_early:
        cautions.append(
            f"study.timeout ended the search after {pluralize(search.n_trials, 'trial')}. "
            "Raise it to continue from there."
        )
    if search.search_rows < metrics.n_train:
        cautions.append(
            f"The trials used a sample of {search.search_rows:,} of the {metrics.n_train:,} "
            "training rows. The tested model holds them all."
        )
    if holdout.no_neighbor_count:
        fallback = "training mean" if metrics.task == "regression" else "most frequent class"
        rows = pluralize(holdout.no_neighbor_count, "test row")
        cautions.append(f"{rows} had no neighbor, and got the {fallback}.")
    if labels := [label for label, recall in list_recalls(holdout) if recall == 0]:
        classes = f"class {labels[0]!r}" if len(labels) == 1 else f"{len(labels)} classes"
        cautions.append(f"No test row of {classes} was predicted correctly.")
    cautions += _check_coverage(holdout)
    if metrics.refit == "all":
        cautions.append(
            "The saved model was refitted on every row (refit=all). The test score belongs to "
            "the tested model, which never saw the test rows."
        )
    return cautions


def _check_coverage(holdout: HoldoutMetrics) -> list[str]:
    if (measured := holdout.prediction_interval or holdout.prediction_set) is None:
        return []
    level, coverage = measured.level, measured.coverage
    standard_error = math.sqrt(level * (1 - level) / holdout.n_test)
    tolerance = max(MAX_COVERAGE_ERROR, MAX_COVERAGE_STANDARD_ERRORS * standard_error)
    subject = "intervals" if holdout.prediction_interval else "sets"
    finding = f"The {level:.0%} prediction {subject} cover {coverage:.0%} of the test rows"
    if coverage < level - tolerance:
        return [
            f"{finding}, so they are too narrow there. The test rows may differ from the training "
            "rows; refit on recent data, or ask for a higher level."
        ]
    # A set holds at least one class, so an accurate classifier always exceeds the level.
    if coverage > level + tolerance and holdout.prediction_interval:
        return [f"{finding}, so they are wider than necessary there."]
    return []


def _describe_edge(name: str, value: float, side: str) -> str:
    finding = (
        f"The best {SIZE_PARAMETER_TITLES.get(name, name)}, {format_parameter(value)}, is the "
        f"{side}est one tried, and the score still rises there."
    )
    if name == "n_neighbors" and value == 1:
        return f"{finding} If near-copies of a row share a source, name it in split.group."
    factors = (1, 1.5, 2, 4) if side == "high" else (0.25, 0.5, 0.75, 1)
    values = {value * factor for factor in factors}
    if name == "n_neighbors":
        values = {max(1, round(k)) for k in values}
    choices = ",".join(map(format_parameter, sorted(values)))
    return f"{finding} Try 'search_space.{name}=[{choices}]'."
