"""The settings of one run."""

from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import Any

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.ensemble import EnsembleSettings
from knn_lab.config.scorer import ScorerSettings
from knn_lab.config.search import (
    AlgorithmSettings,
    ExecutorSettings,
    MetricSettings,
    ModelSettings,
    SearchSpaceSettings,
    StudySettings,
)
from knn_lab.config.split import SplitSettings
from knn_lab.config.tracking import TrackingSettings, redact_secrets
from knn_lab.exceptions import UserError
from knn_lab.neighbors.metrics import ALGORITHMS
from knn_lab.utils.text import suggest_choices

CHOICES = {
    "refit": ("train", "all"),
    "dataset.task": ("auto", "classification", "regression"),
    "split.name": ("holdout", "nested", "loo"),
    "model.name": ("knn", "radius", "centroid"),
    "algorithm.name": ALGORITHMS,
    "study.select": ("best", "one_se"),
    "executor.name": ("local", "dask"),
}
# Where and how fast a run computes, and where its result goes. They change no result.
RUNTIME_CONFIG_KEYS = ("n_jobs", "executor", "tracking", "report", "output_dir", "overwrite")
_BOUNDS = {
    "seed": (0, 2**32 - 1),
    "split.folds": (2, 10_000),
    "split.outer_folds": (2, 1_000),
    "split.repeats": (1, 1_000),
    "study.n_trials": (1, 1_000_000),
    "study.sample_rows": (10, 10**12),
    "study.index_trials": (0, 10_000),
    "executor.workers": (1, 1_024),
}
_MAX_JOB_COUNT = 4_096


@dataclass
class Settings:
    """The settings of one run. docs/configuration.md describes each key.

    Examples
    --------
    >>> Settings(seed=3).to_config()["seed"]
    3
    """

    name: str | None = None  # None: the dataset's name
    seed: int = 0
    n_jobs: int = -1
    output_dir: str | None = None
    overwrite: bool = False
    refit: str = "train"  # train or all
    baselines: bool = True
    report: bool = True
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    split: SplitSettings = field(default_factory=SplitSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    metric: MetricSettings = field(default_factory=MetricSettings)
    algorithm: AlgorithmSettings = field(default_factory=AlgorithmSettings)
    search_space: SearchSpaceSettings = field(default_factory=SearchSpaceSettings)
    ensemble: EnsembleSettings = field(default_factory=EnsembleSettings)
    scorer: ScorerSettings = field(default_factory=ScorerSettings)
    study: StudySettings = field(default_factory=StudySettings)
    # `_target_`, the import path of an Optuna class, and its arguments. Empty: the default.
    sampler: dict[str, Any] = field(default_factory=dict)
    pruner: dict[str, Any] = field(default_factory=dict)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    executor: ExecutorSettings = field(default_factory=ExecutorSettings)

    def to_config(self) -> dict[str, Any]:
        """Return the settings as plain values, without passwords and tokens."""
        config = asdict(self)
        config["overwrite"] = False  # a repeated run must not inherit the permission
        if self.tracking.uri:
            config["tracking"]["uri"] = redact_secrets(self.tracking.uri)
        return config

    def check(self) -> None:
        """Raise `UserError` for a value that is invalid for every dataset."""
        for key, choices in CHOICES.items():
            if (value := attrgetter(key)(self)) not in choices:
                raise UserError(f"{key} cannot be {value!r}. {suggest_choices(value, choices)}")
        for key, (low, high) in _BOUNDS.items():
            if (value := attrgetter(key)(self)) is not None and not low <= value <= high:
                raise UserError(f"{key} must be from {low} to {high:,}, not {value}.")
        if not 0 < abs(self.n_jobs) <= _MAX_JOB_COUNT:
            raise UserError(
                f"n_jobs must be from 1 to {_MAX_JOB_COUNT:,}, or -1 for all cores, "
                f"not {self.n_jobs}."
            )
        if not 0 < self.split.test_size < 1:
            raise UserError(
                "split.test_size is the fraction of rows held out, above 0 and below 1, "
                f"not {self.split.test_size:g}."
            )
        for key, example in (("sampler", "tpe"), ("pruner", "median")):
            config = getattr(self, key)
            if config and not isinstance(config.get("_target_"), str):
                raise UserError(
                    f"{key}.{next(iter(config))} needs a class: set {key}={example}, or "
                    f"{key}._target_ to an import path."
                )
        if self.sampler and self.search_space.stages:
            raise UserError("search_space.stages tries every combination, so it takes no sampler.")
        for section in vars(self).values():
            if hasattr(section, "check"):
                section.check()
