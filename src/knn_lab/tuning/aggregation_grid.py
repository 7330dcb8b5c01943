"""The grid of aggregation parameters that each trial evaluates."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.config.parameters import DEFAULT_PARAMS, Params, uses_raw_columns
from knn_lab.exceptions import UserError
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.space import get_metric_choices, select_first_allowed

SIZE_PARAMETERS = {"knn": "n_neighbors", "radius": "radius", "centroid": "shrink_threshold"}
CUMULATIVE_WEIGHTS = ("uniform", "distance", "distance_squared")  # one running sum serves every k
SHRINK_THRESHOLDS = (0, 0.1, 0.2, 0.5, 1, 2, 4, 8)
MAX_CONSECUTIVE_K, K_GROWTH, MAX_K = 16, 1.15, 200
LOCAL_LINEAR_K_VALUES = (32, 128)
LOCAL_LINEAR_WEIGHTS = "triweight"
RIDGES = (0.01, 0.08, 0.5, 3.0)  # four share one SIMD solve
MAX_NARROW_COLUMNS = 100  # with more, a local fit's cost is cubic in k, so only the least is tried
IMBALANCE_RATIO = 1.25
MAX_CANDIDATES = 100_000


@dataclass(frozen=True)
class AggregationGrid:
    """The combinations of a neighborhood size, a weight function, an aggregation and class weights.

    Parameters
    ----------
    size_name : {"n_neighbors", "radius", "shrink_threshold"}
    sizes : tuple of float
        Empty for radii that follow from each transform's distances.
    weights, class_weights, aggregations, ridges : tuple
        The values of these parameters; empty if a parameter does not apply.
    kernel_stride : int, default=1
        Weight functions that depend on k take only every n-th size.
    local_sizes, local_weights : tuple
        If not empty, they replace `sizes` and `weights` under `local_linear`, which costs more.

    Examples
    --------
    >>> AggregationGrid("n_neighbors", (1, 5), ("uniform",)).candidates
    [{'n_neighbors': 1, 'weights': 'uniform'}, {'n_neighbors': 5, 'weights': 'uniform'}]
    """

    size_name: str
    sizes: tuple[float, ...]
    weights: tuple[str, ...] = ()
    class_weights: tuple[str, ...] = ()
    kernel_stride: int = 1
    aggregations: tuple[str, ...] = ()
    ridges: tuple[float, ...] = ()
    local_sizes: tuple[float, ...] = ()
    local_weights: tuple[str, ...] = ()

    @property
    def candidates(self) -> list[Params]:
        """The parameters of each combination."""
        return _list_candidates(self)

    def fix_params(self, best_params: Params, free_names: list[str]) -> AggregationGrid:
        """Return the grid where only `free_names` vary; others take their best or default value."""

        def select_values(name: str, choices: tuple[Any, ...]) -> tuple[Any, ...]:
            if name in best_params and name not in free_names:
                return (best_params[name],)
            if name in free_names or not choices:
                return choices
            return (select_first_allowed(list(choices), DEFAULT_PARAMS.get(name)),)

        return AggregationGrid(
            self.size_name,
            select_values(self.size_name, self.sizes),
            select_values("weights", self.weights),
            select_values("class_weight", self.class_weights),
            aggregations=select_values("aggregation", self.aggregations),
            ridges=select_values("ridge", self.ridges),
        )


@lru_cache(maxsize=64)
def _list_candidates(grid: AggregationGrid) -> list[Params]:
    names = (grid.size_name, "weights", "class_weight", "aggregation", "ridge")
    candidates = []
    for aggregation, class_weight in product(
        grid.aggregations or [None], grid.class_weights or [None]
    ):
        is_local = aggregation == "local_linear"
        for weights in (is_local and grid.local_weights) or grid.weights or [None]:
            stride = 1 if weights in (None, *CUMULATIVE_WEIGHTS) else grid.kernel_stride
            sizes = (is_local and grid.local_sizes) or grid.sizes[::-stride][::-1]
            for size, ridge in product(sizes, grid.ridges if is_local else [None]):
                values = zip(names, (size, weights, class_weight, aggregation, ridge), strict=True)
                candidates.append({name: value for name, value in values if value is not None})
    return candidates


def make_aggregation_grid(problem: TuningProblem) -> AggregationGrid:
    """Return the configured grid, with each `auto` resolved for the problem's training rows."""
    settings, y = problem.settings, problem.dataset.y[problem.rows]
    choices = settings.search_space.get_choices()
    size_name = SIZE_PARAMETERS[settings.model.name]
    if settings.model.name == "centroid":
        return AggregationGrid(size_name, tuple(choices.get(size_name, SHRINK_THRESHOLDS)))
    class_weights: list[str] = []
    if problem.dataset.schema.task != "regression":
        class_weights = choices.get("class_weight") or _get_default_class_weights(y)
    grid = AggregationGrid(
        size_name,
        tuple(choices.get(size_name, ())),
        tuple(choices["weights"]),
        tuple(class_weights),
        aggregations=_select_aggregations(problem, choices["aggregation"]),
        ridges=tuple(choices.get("ridge", RIDGES)),
    )
    if settings.model.name == "knn":
        grid = _resolve_k_values(grid, problem)
    local_count = len(grid.ridges) if "local_linear" in grid.aggregations else 0
    count = len(grid.sizes) * len(grid.weights) * max(1, len(class_weights)) * (1 + local_count)
    if count > MAX_CANDIDATES:
        raise UserError(
            f"A trial can sweep at most {MAX_CANDIDATES:,} combinations of search_space."
            f"{size_name}, weights, class_weight and ridge, got {count:,}. Give a range a larger "
            "step."
        )
    return grid


def _select_aggregations(problem: TuningProblem, choices: list[str]) -> tuple[str, ...]:
    """Where `mean` is allowed, drop `local_linear` for radii and for coordinates unsuited to it."""
    settings = problem.settings
    has_coordinates = not any(
        uses_raw_columns(metric, settings.metric.params) or metric == "nan_euclidean"
        for metric in get_metric_choices(settings)
    )
    if "mean" in choices and (
        len(choices) == 1 or settings.model.name != "knn" or not has_coordinates
    ):
        return ()
    return tuple(choices)


def _resolve_k_values(grid: AggregationGrid, problem: TuningProblem) -> AggregationGrid:
    def cap_k_values(k_values: Any) -> tuple[float, ...]:
        return tuple(sorted({min(k, problem.min_train_size) for k in k_values}))

    if grid.sizes:
        return replace(grid, sizes=cap_k_values(grid.sizes))
    features = problem.dataset.features
    is_narrow = features.scalars.shape[1] <= MAX_NARROW_COLUMNS and not (
        features.texts or features.vectors
    )
    local_weights = (select_first_allowed(list(grid.weights), LOCAL_LINEAR_WEIGHTS),)
    return replace(
        grid,
        sizes=cap_k_values(compute_default_k_values(len(problem.rows))),
        kernel_stride=2,
        local_sizes=cap_k_values(LOCAL_LINEAR_K_VALUES[: None if is_narrow else 1]),
        local_weights=local_weights if "mean" in grid.aggregations else (),
    )


def compute_default_k_values(row_count: int) -> list[int]:
    """Return every small k, then geometrically spaced values up to 1.5 √row_count.

    >>> compute_default_k_values(300)[-5:]
    [16, 18, 21, 24, 25]
    """
    max_k = int(np.clip(1.5 * np.sqrt(row_count), MAX_CONSECUTIVE_K, MAX_K))
    k_values = list(range(1, MAX_CONSECUTIVE_K + 1))
    while k_values[-1] < max_k:
        k_values.append(min(round(k_values[-1] * K_GROWTH), max_k))
    return k_values


def _get_default_class_weights(y: np.ndarray) -> list[str]:
    counts = np.unique(y, return_counts=True)[1]
    is_imbalanced = counts.max() > IMBALANCE_RATIO * counts.min()
    return ["none", "balanced_sqrt", "balanced"] if is_imbalanced else ["none"]


def make_aggregation_params(params: Params, callables: dict[str, Any]) -> AggregationParams:
    """Convert a candidate. `callables` holds the user's weight functions by import path."""
    if "shrink_threshold" in params:
        return AggregationParams(n_neighbors=1)  # the index holds one centroid per class
    weights, class_weight = params["weights"], params.get("class_weight", "none")
    return AggregationParams(
        n_neighbors=params.get("n_neighbors"),
        radius=params.get("radius"),
        weights=callables.get(weights) or weights,
        class_weight=None if class_weight == "none" else class_weight,
        **{name: params[name] for name in ("aggregation", "ridge") if name in params},
    )
