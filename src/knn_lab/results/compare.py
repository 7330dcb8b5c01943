"""A table of several results, and whether their scores are comparable."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knn_lab.config.schema import RUNTIME_CONFIG_KEYS
from knn_lab.results.formatting import (
    abbreviate_params,
    format_interval,
    format_number,
    format_parameter,
    get_scorer_title,
)
from knn_lab.results.manifest import verify_result_directory
from knn_lab.results.metrics import RunMetrics, read_run_metrics
from knn_lab.results.record import RunIdentity

IGNORED_CONFIG_KEYS = (*RUNTIME_CONFIG_KEYS, "name", "baselines")  # they change no score
MAX_LISTED_SETTINGS = 3
MAX_LIST_WIDTH = 16


@dataclass(frozen=True)
class Comparison:
    rows: list[dict[str, str]]  # per result, its cell under each heading
    notes: list[str]


@dataclass(frozen=True)
class _StoredResult:
    directory: Path
    identity: RunIdentity
    metrics: RunMetrics


def compare_results(result_directories: Sequence[Path]) -> Comparison:
    """Read result directories, and return their table without its empty columns."""
    results = [
        _StoredResult(
            path.resolve(), verify_result_directory(path).identity, read_run_metrics(path)
        )
        for path in result_directories
    ]
    dataset_numbers = _number_by_key(results, lambda identity: identity.data_hash)
    split_numbers = _number_by_key(
        results, lambda identity: (identity.data_hash, identity.split_hash)
    )
    root = os.path.commonpath([result.directory.parent for result in results])
    scorers = {get_scorer_title(result.metrics.scorer) for result in results}
    rows = [
        {
            "result": result.directory.relative_to(root).as_posix(),
            "differs by": differences,
            "split": str(split_number) if max(split_numbers) > 1 else "",
            "scorer": get_scorer_title(result.metrics.scorer) if len(scorers) > 1 else "",
            **_format_scores(result.metrics),
            "model": _abbreviate_model(result.metrics),
        }
        for result, differences, split_number in zip(
            results, _find_differences(results), split_numbers, strict=True
        )
    ]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]

    direction = "higher" if results[0].metrics.greater_is_better else "lower"
    notes = [
        f"Scores are {min(scorers)}; {direction} is better."
        if len(scorers) == 1
        else "These results use different scorers, whose scores cannot be compared."
    ]
    if max(split_numbers) > 1:
        causes = ["data"] * (max(dataset_numbers) > 1)
        causes += ["splits"] * (max(split_numbers) > max(dataset_numbers))
        notes.append(
            f"These results come from different {' and different '.join(causes)}: "
            "compare scores only between rows with the same split number."
        )
    elif len(scorers) == 1 and len(results) > 1:
        notes.append(
            "These results share their data, split and scorer. Choose by the CV score: "
            "a test score that is chosen among many becomes optimistic too."
        )
    return Comparison([{heading: row[heading] for heading in headings} for row in rows], notes)


def _format_scores(metrics: RunMetrics) -> dict[str, str]:
    search, holdout = metrics.search, metrics.holdout
    if search is None or holdout is None:
        return {"CV": "none", "test": "none", "95% interval": "(refitted)"}
    return {
        "CV": format_number((metrics.ensemble or search).cv_score),
        "test": format_number(holdout.test_score),
        "95% interval": format_interval(holdout.test_interval),
    }


def _abbreviate_model(metrics: RunMetrics) -> str:
    members = metrics.member_params
    return f"ensemble of {len(members)}" if len(members) > 1 else abbreviate_params(members[0])


def _number_by_key(results: list[_StoredResult], key: Callable[[RunIdentity], object]) -> list[int]:
    """Number the distinct keys from 1 in order of appearance, and return each result's."""
    numbers: dict[object, int] = {}
    return [numbers.setdefault(key(result.identity), len(numbers) + 1) for result in results]


def _find_differences(results: list[_StoredResult]) -> list[str]:
    """Return, for each result, the settings in which it differs from others of its dataset."""
    configs = [_flatten_config(result.identity.config) for result in results]
    differences = []
    for result, config in zip(results, configs, strict=True):
        peer_configs = [
            peer_config
            for peer, peer_config in zip(results, configs, strict=True)
            if peer.identity.source == result.identity.source
        ]
        overrides = [
            _format_override(key, value)
            for key, value in config.items()
            if any(peer_config.get(key) != value for peer_config in peer_configs)
        ]
        ellipsis = ["..."] if len(overrides) > MAX_LISTED_SETTINGS else []
        differences.append(" ".join(overrides[:MAX_LISTED_SETTINGS] + ellipsis))
    return differences


def _format_override(key: str, value: Any) -> str:
    text = format_parameter(value).replace("'", "").replace(", ", ",")
    if isinstance(value, list) and len(text) > MAX_LIST_WIDTH:
        text = f"[{len(value)} values]"
    return f"{key.removesuffix('.name').removeprefix('search_space.')}={text}"


def _flatten_config(config: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for group in (group for group in config if group not in IGNORED_CONFIG_KEYS):
        if isinstance(section := config[group], dict):
            flat |= {f"{group}.{key}": value for key, value in section.items()}
        else:
            flat[group] = section
    return flat
