"""The conditional search spaces of the feature transform and of the index."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from knn_lab.config.domains import Range
from knn_lab.config.parameters import (
    DEFAULT_PARAMS,
    INDEX_PARAMETERS,
    PARAMETERS,
    TRANSFORM_PARAMETERS,
    Params,
    SearchContext,
    preserves_columns,
)
from knn_lab.config.schema import Settings
from knn_lab.data.schema import Schema
from knn_lab.exceptions import UserError
from knn_lab.preprocessing.target import compute_skewness

UNSUPERVISED_CHOICES = {
    "scaling": ["standard", "robust", "minmax", "quantile", "none"],
    "categories": ["onehot"],
    "relevance": ["none"],
    "projection": ["none", "pca"],
}
MIN_TRANSFORMED_SKEWNESS = 1.0
MAX_COUNTED_POINTS = 2000
MAX_GRID_POINTS = 10_000


@dataclass(frozen=True)
class SearchSpace:
    """The values that each parameter of one stage may take.

    A point of the space holds only the parameters that apply, by their registered conditions.

    Parameters
    ----------
    choices : dict of str to list
        The values of each parameter, in the registry's order.
    context : SearchContext, optional
        The dataset properties on which parameters are conditional.
    ranges : dict of str to Range, optional
        The continuous parameters. A sampler draws from the range; a grid takes `choices`.

    Examples
    --------
    >>> space = SearchSpace({"algorithm": ["brute", "kd_tree"], "leaf_size": [16]})
    >>> list(space.iterate_points())
    [{'algorithm': 'brute'}, {'algorithm': 'kd_tree', 'leaf_size': 16}]
    """

    choices: dict[str, list[Any]]
    context: SearchContext = field(default_factory=SearchContext)
    ranges: dict[str, Range] = field(default_factory=dict)

    def suggest_params(self, suggest_value: Callable[[str], Any]) -> Params:
        """Build a point, calling `suggest_value(name)` for each parameter that applies."""
        params: Params = {}
        for name, choices in self.choices.items():
            if PARAMETERS[name].applies(params, self.context):
                value = suggest_value(name)
                equivalent = PARAMETERS[name].get_equivalent_values(params)
                is_redundant = value in equivalent
                params[name] = select_first_allowed(choices, *equivalent) if is_redundant else value
        return params

    def project_params(self, requested: Params) -> Params:
        """Return the point with the `requested` values where allowed, and defaults elsewhere."""

        def project_value(name: str) -> Any:
            preferred = [requested.get(name), DEFAULT_PARAMS[name]]
            if (bounds := self.ranges.get(name)) is None:
                return select_first_allowed(self.choices[name], *preferred)
            inside = (x for x in preferred if x is not None and bounds.low <= x <= bounds.high)
            return next(inside, self.choices[name][0])

        return self.suggest_params(project_value)

    def sample_value(self, name: str, rng: np.random.Generator) -> Any:
        """Draw one of the parameter's values, uniformly on its scale."""
        if bounds := self.ranges.get(name):
            return bounds.round_value(bounds.get_quantile(rng.random()))
        return self.choices[name][rng.integers(len(self.choices[name]))]

    def count_points(self, limit: int) -> int:
        """Return the number of points up to `limit`, or `limit` if they are too many to count."""
        points = list(islice(self.iterate_points(), min(limit, MAX_COUNTED_POINTS)))
        is_continuous = any(self.ranges.keys() & point for point in points)
        return limit if is_continuous or len(points) == MAX_COUNTED_POINTS else len(points)

    def iterate_points(self, fixed: Params | None = None) -> Iterator[Params]:
        """Yield each grid point that agrees with `fixed`."""
        fixed = fixed or {}
        point = self.project_params(fixed)
        free_name = next((name for name in point if name not in fixed), None)
        if free_name is None:
            yield point
            return
        for value in self.choices[free_name]:
            if self.project_params(fixed | {free_name: value})[free_name] == value:
                yield from self.iterate_points(fixed | {free_name: value})

    def list_grid_points(self, params: Params, free_names: list[str]) -> list[Params]:
        """Return each combination of `free_names`, with the other parameters as in `params`."""
        fixed = {name: params.get(name) for name in self.choices if name not in free_names}
        points = list(islice(self.iterate_points(fixed), MAX_GRID_POINTS + 1))
        if len(points) > MAX_GRID_POINTS:
            raise UserError(
                f"The grid over {', '.join(free_names)} has more than {MAX_GRID_POINTS:,} "
                "combinations. Narrow these keys of search_space, or split them into stages."
            )
        return points


def select_first_allowed(choices: list[Any], *preferred: Any) -> Any:
    """Return the first of `preferred` that is in `choices`, or else the first choice."""
    return next((value for value in preferred if value in choices), choices[0])


def get_metric_choices(settings: Settings) -> list[str]:
    """Return the metrics that the search may try."""
    if settings.metric.name != "auto":
        return [settings.metric.name]
    if "w" in settings.metric.params or settings.model.name == "centroid":
        return ["minkowski"]
    return settings.search_space.get_choices()["metric"]


def make_transform_space(settings: Settings, schema: Schema, y: np.ndarray) -> SearchSpace:
    """Return the configured transform space, restricted to what suits the training targets `y`."""
    is_regression = schema.task == "regression"
    choices = settings.search_space.get_choices() | {"metric": get_metric_choices(settings)}
    if "target_transform" not in choices:
        is_skewed = is_regression and compute_skewness(y) > MIN_TRANSFORMED_SKEWNESS
        choices["target_transform"] = ["none", "log", "power"] if is_skewed else ["none"]
    ranges = {
        name: bounds
        for name, bounds in settings.search_space.get_ranges().items()
        if name in TRANSFORM_PARAMETERS and bounds.step is None and bounds.low < bounds.high
    }

    def restrict_choices(name: str, allowed: list[Any], reason: str) -> None:
        if bounds := ranges.pop(name, None):
            choices[name] = [value for value in allowed if bounds.low <= value <= bounds.high]
        choices[name] = [value for value in choices[name] if value in allowed]
        if not choices[name]:
            raise UserError(
                f"search_space.{name} needs one of {', '.join(map(str, allowed))}: {reason}."
            )

    if settings.split.name == "loo":
        for name, allowed in UNSUPERVISED_CHOICES.items():
            restrict_choices(
                name, allowed, "split=loo learns from all rows, so not from the target"
            )
    if settings.model.name == "centroid":
        reason = "model=centroid is defined for Euclidean and Manhattan distance"
        restrict_choices("metric", ["minkowski", "euclidean", "manhattan"], reason)
        restrict_choices("p", [1, 2], reason)
    if any(preserves_columns(metric, settings.metric.params) for metric in choices["metric"]):
        reason = "this metric needs every column"
        restrict_choices("scaling", UNSUPERVISED_CHOICES["scaling"], reason)
    context = SearchContext(
        is_regression,
        is_binary=not is_regression and len(np.unique(y)) == 2,
        has_categories=bool(np.any(schema.categorical)),
        metric_params=tuple(settings.metric.params),
    )
    return SearchSpace({name: choices[name] for name in TRANSFORM_PARAMETERS}, context, ranges)


def make_index_space(settings: Settings) -> SearchSpace:
    """Return the configured space of `algorithm` and `leaf_size`."""
    choices = settings.search_space.get_choices()
    if settings.algorithm.name != "auto":
        choices["algorithm"] = [settings.algorithm.name]
    return SearchSpace({name: choices[name] for name in INDEX_PARAMETERS})


def get_scoring_index_params(settings: Settings) -> Params:
    """Return the index parameters of cross-validation: the fixed ones, or else the defaults."""
    return {
        name: choices[0] if len(choices) == 1 else DEFAULT_PARAMS[name]
        for name, choices in make_index_space(settings).choices.items()
    }
