"""A grid of aggregation parameters, ordered so that consecutive candidates share work."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from knn_lab.aggregation.linear_algebra import LANES
from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.weight_functions import (
    BY_RANK,
    DISTANCE_SQUARED,
    GAUSSIAN,
    KERNEL_CODES,
    compute_gaussian_quantile,
    compute_rank_weights,
)
from knn_lab.exceptions import UserError

# Consecutive steps that have the same neighbor weights, and share running sums over the size.
SEGMENT_DTYPE = np.dtype(
    [
        ("first_step", np.uint32),
        ("stop_step", np.uint32),
        ("size_index", np.uint32),  # into `sizes`: that of the last step
        ("kernel", np.int32),  # -1 keeps the kernel weights of the previous segment
        ("rank_offset", np.uint32),  # into the rank weights
        ("lane", np.int32),  # the column of `ridges`; -1 for the mean
        ("ridge_index", np.uint64),  # the row of `ridges`, which is solved for at lane 0
        ("quantile", np.float64),  # of the Gaussian kernel
    ]
)
# The evaluation of one candidate.
STEP_DTYPE = np.dtype(
    [
        ("column", np.uint32),  # index of the candidate
        ("size_index", np.uint32),
        ("class_weight_index", np.uint32),  # into `class_weights`; 0 is None
    ]
)


class PlanArrays(NamedTuple):
    """The input of one pass of the kernel over a neighbor graph."""

    segments: np.ndarray  # SEGMENT_DTYPE
    steps: np.ndarray  # STEP_DTYPE (n_candidates,), by segment and then by size
    sizes: np.ndarray  # float64: the distinct k or radii, ascending
    ridges: np.ndarray  # (n_solves, LANES)
    by_radius: bool


class _SegmentKey(NamedTuple):
    weights: str  # "" for a callable
    is_local_linear: bool
    size: float  # 0 if one running sum serves all sizes
    ridge: float  # 0 for the mean


class AggregationPlan:
    """Candidates that are evaluated from one neighbor search. A plan serves many searches.

    Parameters
    ----------
    candidates : sequence of AggregationParams
        Either all have `n_neighbors`, or all have `radius`.

    Attributes
    ----------
    search_bound : int or float
        The k or radius of the search.
    arrays : PlanArrays
        The candidates whose `weights` is a name.
    callable_passes : list of (AggregationParams, PlanArrays)
        The others, by callable and size, since a callable's weights depend on both.

    Examples
    --------
    >>> AggregationPlan([AggregationParams(k, weights="cos") for k in (3, 10)]).search_bound
    11
    """

    def __init__(self, candidates: Sequence[AggregationParams]) -> None:
        self.candidates = tuple(candidates)
        if len({params.radius is None for params in self.candidates}) != 1:
            raise UserError("Expected candidates that all have n_neighbors or all have radius.")
        self.by_radius = self.candidates[0].radius is not None
        self.search_bound = max(map(_get_search_bound, self.candidates))
        self.max_local_linear_size = max(
            (params.neighborhood_size for params in self.candidates if params.is_local_linear),
            default=None,
        )
        self.class_weights: list[Any] = [None]
        self._rank_kernels: list[tuple[str, float]] = []
        self._rank_weights: dict[int, np.ndarray] = {}

        named: list[int] = []
        by_callable = defaultdict(list)
        for column, params in enumerate(self.candidates):
            if params.class_weight not in self.class_weights:
                self.class_weights.append(params.class_weight)
            if callable(params.weights):
                by_callable[id(params.weights), params.neighborhood_size].append(column)
            else:
                named.append(column)
        self.arrays = self._make_arrays(named)
        is_single = len(named) == len(self.candidates) == 1
        self.is_single_radius_mean = self.by_radius and is_single and not len(self.arrays.ridges)
        self.callable_passes = [
            (self.candidates[columns[0]], self._make_arrays(columns))
            for columns in by_callable.values()
        ]

    def get_rank_weights(self, n_features: int) -> np.ndarray:
        """Return the concatenated weights of the "rank" and "optimal" steps of `arrays`."""
        if n_features not in self._rank_weights:
            parts = [compute_rank_weights(name, k, n_features) for name, k in self._rank_kernels]
            self._rank_weights[n_features] = np.concatenate([np.empty(0), *parts])
        return self._rank_weights[n_features]

    def _make_arrays(self, columns: list[int]) -> PlanArrays:
        sizes = [params.neighborhood_size for params in self.candidates]
        size_indices = {size: i for i, size in enumerate(sorted({sizes[c] for c in columns}))}
        columns_by_key = defaultdict(list)
        for column in sorted(columns, key=sizes.__getitem__):
            columns_by_key[_get_segment_key(self.candidates[column])].append(column)

        segments = []
        steps: list[tuple[int, int, int]] = []
        ridges: list[list[float]] = []
        previous = _SegmentKey("?", False, 0, 0)
        for key in map(_SegmentKey._make, sorted(columns_by_key)):
            first_step = len(steps)
            for column in columns_by_key[key]:
                class_weight = self.class_weights.index(self.candidates[column].class_weight)
                steps.append((column, size_indices[sizes[column]], class_weight))
            kernel, rank_offset, lane = KERNEL_CODES.get(key.weights, BY_RANK), 0, -1
            quantile = compute_gaussian_quantile(key.size) if kernel == GAUSSIAN else 0.0
            is_same_fit = key[:3] == previous[:3]
            if is_same_fit or (key.weights == previous.weights and kernel <= DISTANCE_SQUARED):
                kernel = -1
            elif key.weights and kernel == BY_RANK:
                rank_offset = sum(int(k) for _, k in self._rank_kernels)
                self._rank_kernels.append((key.weights, key.size))
            if key.is_local_linear:
                if not is_same_fit or len(ridges[-1]) == LANES:
                    ridges.append([])
                lane = len(ridges[-1])
                ridges[-1].append(key.ridge)
            weighting = kernel, rank_offset, lane, max(len(ridges) - 1, 0), quantile
            segments.append((first_step, len(steps), steps[-1][1], *weighting))
            previous = key
        return PlanArrays(
            np.array(segments, SEGMENT_DTYPE),
            np.array(steps, STEP_DTYPE),
            np.array(list(size_indices), np.float64),
            np.array([(row * LANES)[:LANES] for row in ridges], np.float64).reshape(-1, LANES),
            self.by_radius,
        )


def _get_segment_key(params: AggregationParams) -> tuple[str, bool, float, float]:
    """Return the fields of `_SegmentKey`."""
    name = params.weights if isinstance(params.weights, str) else ""
    if params.is_local_linear:
        return name, True, params.neighborhood_size, params.ridge
    has_running_sum = KERNEL_CODES.get(name, BY_RANK) <= DISTANCE_SQUARED
    return name, False, 0 if has_running_sum else params.neighborhood_size, 0


def get_single_plan(params: AggregationParams) -> AggregationPlan:
    """Return the plan of one candidate, cached if possible for the sake of one-row predictions."""
    if isinstance(params.weights, str) and isinstance(params.class_weight, str | None):
        return _get_cached_plan(params)
    return AggregationPlan([params])


@lru_cache(maxsize=64)
def _get_cached_plan(params: AggregationParams) -> AggregationPlan:
    return AggregationPlan([params])


def _get_search_bound(params: AggregationParams) -> Any:
    """Return the radius or k; k + 1 if the distance of that rank is the kernel's bandwidth."""
    kernel = KERNEL_CODES.get(params.weights, BY_RANK) if isinstance(params.weights, str) else 0
    has_bandwidth = DISTANCE_SQUARED < kernel < BY_RANK
    return params.neighborhood_size + (has_bandwidth and params.radius is None)
