"""The typed content of metrics.json. docs/results.md describes each key.

Scores have their natural sign, and an undefined one is NaN in memory and null in the file.
"""

import json
import math
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from knn_lab.exceptions import UserError
from knn_lab.utils.files import to_json_value

METRICS_FILE = "metrics.json"
_JSON_KEYS = {"no_neighbor_count": "no_voter_rows"}  # where a field's name is not its key


@dataclass(frozen=True)
class BaselineComparison:
    test_score: float
    gap: float  # the baseline's score minus the model's
    gap_interval: list[float] | None
    wins: bool
    within_noise: bool


@dataclass(frozen=True)
class IntervalCoverage:
    level: float
    coverage: float
    mean_width: float


@dataclass(frozen=True)
class SetCoverage:
    level: float
    coverage: float
    mean_size: float


@dataclass(frozen=True)
class NestedScores:
    scores: list[float]
    mean: float
    std: float


@dataclass(frozen=True)
class MemberMetrics:
    trial: int | None  # None after `refit`
    weight: float
    params: dict[str, Any]


@dataclass(frozen=True)
class EnsembleMetrics:
    members: list[MemberMetrics]
    cv_score: float
    gain: float  # over the best single candidate, on the same folds; positive is better


@dataclass(frozen=True, kw_only=True)
class SearchMetrics:
    """The outcome of the study. Its scores are those of the best single candidate."""

    best_trial: int
    cv_score: float
    cv_score_std: float
    at_edge: dict[str, Literal["low", "high"]] = field(default_factory=dict)
    n_trials: int
    n_candidates: int
    n_folds: int
    search_rows: int
    stopped_early: bool = False


@dataclass(frozen=True, kw_only=True)
class HoldoutMetrics:
    """The model's scores on the test split."""

    n_test: int
    test_score: float
    test_interval: list[float] | None
    test_metrics: dict[str, float]
    baselines: dict[str, BaselineComparison] = field(default_factory=dict)
    no_neighbor_count: int = 0
    nested: NestedScores | None = None
    prediction_interval: IntervalCoverage | None = None
    prediction_set: SetCoverage | None = None
    recall_by_class: dict[str, float] | None = None
    positive_class: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunMetrics:
    """All of metrics.json. The result of `refit` has neither `search` nor `holdout`."""

    task: str
    scorer: str
    greater_is_better: bool
    best_params: dict[str, Any]
    n_train: int
    refit: str = "train"
    ensemble: EnsembleMetrics | None = None
    search: SearchMetrics | None = None
    holdout: HoldoutMetrics | None = None

    @property
    def sign(self) -> int:
        """The factor that turns a score into one for which greater is better."""
        return 1 if self.greater_is_better else -1

    @property
    def member_params(self) -> list[dict[str, Any]]:
        """The parameters of each member of the model."""
        if self.ensemble is None:
            return [self.best_params]
        return [member.params for member in self.ensemble.members]

    def to_json(self) -> dict[str, Any]:
        """Return the flat dictionary that metrics.json holds."""
        content = asdict(self)
        content |= (content.pop("search") or {}) | (content.pop("holdout") or {})
        return {
            _JSON_KEYS.get(name, name): to_json_value(value)
            for name, value in content.items()
            if value is not None or name == "test_interval"
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Invert `to_json`. Keys that an earlier release did not write take their defaults."""
        values = dict(content)
        for key, record_type in (
            ("nested", NestedScores),
            ("prediction_interval", IntervalCoverage),
            ("prediction_set", SetCoverage),
        ):
            values[key] = content.get(key) and _build_record(record_type, content[key])
        if ensemble := content.get("ensemble"):
            members = [_build_record(MemberMetrics, member) for member in ensemble["members"]]
            values["ensemble"] = _build_record(EnsembleMetrics, ensemble | {"members": members})
        if "cv_score" in content:
            values["search"] = _build_record(SearchMetrics, values)
        if "test_score" in content:
            values["baselines"] = {
                name: _build_record(BaselineComparison, comparison)
                for name, comparison in content["baselines"].items()
            }
            for key in {"test_metrics", "recall_by_class"} & content.keys():
                values[key] = {name: _to_float(score) for name, score in content[key].items()}
            values["holdout"] = _build_record(HoldoutMetrics, values)
        return _build_record(cls, values)


def read_run_metrics(result_directory: Path) -> RunMetrics:
    """Read metrics.json of a result directory."""
    try:
        return RunMetrics.from_json(json.loads((result_directory / METRICS_FILE).read_bytes()))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"{result_directory} is not a complete knn-lab result: cannot read {METRICS_FILE} "
            f"({error}). Name the directory that a run printed, or repeat the run."
        ) from error


def _build_record[Record](record_type: type[Record], content: dict[str, Any]) -> Record:
    return record_type(
        **{
            entry.name: _to_float(content[key]) if entry.type is float else content[key]
            for entry in fields(record_type)  # type: ignore[arg-type]
            if (key := _JSON_KEYS.get(entry.name, entry.name)) in content
        }
    )


def _to_float(value: float | None) -> float:
    return math.nan if value is None else value
