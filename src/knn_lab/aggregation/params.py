"""The hyperparameters that turn one neighbor search into a prediction."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from knn_lab.config.parameters import AGGREGATIONS, WEIGHT_FUNCTIONS
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

WEIGHT_FUNCTIONS_REQUIRING_K = ("gaussian", "rank", "optimal")
# A class with n training rows has the weight n ** -exponent.
BALANCING_EXPONENTS = {"balanced": 1.0, "balanced_sqrt": 0.5}
MIN_RIDGE = 1e-6  # the condition number of a local linear fit is at most about k / ridge


@dataclass(frozen=True)
class AggregationParams:
    """The size of a neighborhood, its weights, and how its targets are combined.

    Parameters
    ----------
    n_neighbors : int, optional
    radius : float, optional
        Exactly one of `n_neighbors` and `radius` is required.
    weights : str or callable, default="uniform"
        One of `WEIGHT_FUNCTIONS`, or a function of a distance matrix.
    class_weight : {"balanced", "balanced_sqrt"} or mapping, optional
        A mapping is keyed by class index. A class that it omits has the weight 1.
    aggregation : {"mean", "local_linear"}, default="mean"
    ridge : float, default=0.1
        The unit-free penalty on the slopes of a local linear fit. "mean" ignores it.

    Examples
    --------
    >>> AggregationParams(32, weights="triangular", aggregation="local_linear").neighborhood_size
    32
    """

    n_neighbors: int | None = None
    radius: float | None = None
    weights: str | Callable[[np.ndarray], np.ndarray] = "uniform"
    class_weight: str | Mapping[int, float] | None = None
    aggregation: str = "mean"
    ridge: float = 0.1

    def __post_init__(self) -> None:
        self._check_neighborhood_size()
        self._check_weights()
        self._check_class_weight()
        _check_choice("aggregation", self.aggregation, AGGREGATIONS)
        if not (isinstance(self.ridge, float | Real) and MIN_RIDGE <= self.ridge < math.inf):
            raise UserError(f"ridge must be finite and at least {MIN_RIDGE}, not {self.ridge!r}.")

    @property
    def neighborhood_size(self) -> float:
        """`n_neighbors` or `radius`, whichever is set."""
        return self.n_neighbors or self.radius or 0.0

    @property
    def is_local_linear(self) -> bool:
        return self.aggregation == "local_linear"

    def _check_neighborhood_size(self) -> None:
        k, radius = self.n_neighbors, self.radius
        if (k is None) == (radius is None):
            raise UserError(f"Set exactly one of n_neighbors and radius, not {k!r} and {radius!r}.")
        if k is not None and not (isinstance(k, int | Integral) and k >= 1):
            raise UserError(f"n_neighbors must be an integer of at least 1, not {k!r}.")
        if radius is not None and not (isinstance(radius, float | Real) and radius >= 0):
            raise UserError(f"radius must be a number of at least 0, not {radius!r}.")

    def _check_weights(self) -> None:
        if not callable(self.weights):
            _check_choice("weights", self.weights, WEIGHT_FUNCTIONS)
        if self.radius is not None and self.weights in WEIGHT_FUNCTIONS_REQUIRING_K:
            choices = [w for w in WEIGHT_FUNCTIONS if w not in WEIGHT_FUNCTIONS_REQUIRING_K]
            raise UserError(
                f"weights={self.weights!r} needs a k, which a radius model does not have. "
                f"Choose from: {', '.join(choices)}."
            )

    def _check_class_weight(self) -> None:
        if self.class_weight is None:
            return
        if not isinstance(self.class_weight, Mapping):
            _check_choice("class_weight", self.class_weight, tuple(BALANCING_EXPONENTS))
            return
        for weight in self.class_weight.values():
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise UserError(f"A class_weight must be finite and at least 0, not {weight!r}.")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(f"Unknown {name} {value!r}. {suggest_choices(value, choices)}")
