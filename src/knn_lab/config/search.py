"""The settings of the search: the model, the search space, the study and its executor."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any

from knn_lab.config.domains import Numeric, Range
from knn_lab.config.names import check_metric_name
from knn_lab.config.parameters import PARAMETERS
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices


@dataclass
class ModelSettings:
    """The `model.*` settings."""

    name: str = "knn"  # knn, radius or centroid


@dataclass
class MetricSettings:
    """The `metric.*` settings."""

    name: str = "auto"  # auto: search `search_space.metric`
    params: dict[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        """Raise `UserError` for an unknown metric."""
        check_metric_name(self.name)


@dataclass
class AlgorithmSettings:
    """The `algorithm.*` settings."""

    name: str = "auto"  # auto: search `search_space.algorithm`


@dataclass
class StudySettings:
    """The `study.*` settings."""

    n_trials: int | None = None  # None: the default count, or the size of a smaller space
    timeout: float | None = None
    select: str = "best"  # best or one_se
    prune: bool = True
    index_trials: int = 8
    sample_rows: int | None = 20_000  # trials on more rows use a subsample; None: never

    def check(self) -> None:
        """Raise `UserError` for an invalid timeout."""
        if self.timeout is not None and not self.timeout > 0:
            raise UserError(f"study.timeout must be above 0 seconds, not {self.timeout:g}.")


@dataclass
class ExecutorSettings:
    """The `executor.*` settings."""

    name: str = "local"  # local or dask
    address: str | None = None
    workers: int | None = None  # of a cluster that the run starts itself

    def check(self) -> None:
        """Raise `UserError` for Dask settings without the Dask executor."""
        if self.name == "local" and (self.address or self.workers):
            raise UserError("executor.address and executor.workers need executor=dask.")


_ParameterFields: Any = make_dataclass(
    "_ParameterFields",
    [(name, Any, each.config_default or each.default) for name, each in PARAMETERS.items()],
)


@dataclass
class SearchSpaceSettings(_ParameterFields):
    """The `search_space.*` settings: one field per registered parameter, and `stages`.

    A parameter's field holds a value, a list, a range `{low, high, step, log}` or "auto".

    Examples
    --------
    >>> SearchSpaceSettings(p={"low": 1, "high": 2, "step": 0.5}).get_choices()["p"]
    [1, 1.5, 2]
    """

    stages: list[Any] = field(default_factory=list)

    def get_choices(self) -> dict[str, list[Any]]:
        """Return the values of each parameter that is not "auto". Ranges are discretized."""
        return {
            name: parameter.domain.parse_values(f"search_space.{name}", value)
            for name, parameter in PARAMETERS.items()
            if (value := getattr(self, name)) != "auto" or not parameter.allows_auto
        }

    def get_ranges(self) -> dict[str, Range]:
        """Return the range of each parameter that is given as one."""
        return {
            name: parameter.domain.parse_range(f"search_space.{name}", value)
            for name, parameter in PARAMETERS.items()
            if isinstance(parameter.domain, Numeric)
            and isinstance(value := getattr(self, name), dict)
        }

    def check(self) -> None:
        """Raise `UserError` for a value that is invalid for every dataset."""
        self.get_choices()
        for stage in self.stages:
            if not isinstance(stage, list) or not stage:
                raise UserError(
                    "search_space.stages is a list of lists of parameters, such as "
                    f"[[n_neighbors], [weights, p]], and cannot hold {stage!r}."
                )
            for name in map(str, stage):
                if name not in PARAMETERS:
                    raise UserError(
                        f"search_space.stages names {name!r}. {suggest_choices(name, PARAMETERS)}"
                    )
