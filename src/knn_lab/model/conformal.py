"""Conformal quantiles, and the natural bounds of a regression target."""

import math
from numbers import Real

import numpy as np

from knn_lab.exceptions import UserError

DEFAULT_LEVEL = 0.9
TAIL_FRACTION = 0.1
MIN_CAPPED_FRACTION, MIN_CAPPED_ROWS = 0.01, 5
PROPORTION_CEILINGS = (1.0, 100.0)
NEAR_CEILING = 0.95


def check_level(level: float) -> None:
    """Raise `UserError` unless `level` is strictly between 0 and 1."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise UserError(f"level must be above 0 and below 1, such as 0.9, not {level!r}.")


def compute_conformal_quantile(scores: np.ndarray, level: float) -> float:
    """Return the value that a new nonconformity score stays within with probability `level`.

    Above the level n / (n + 1) the sample has no such value, so an exponential tail is fitted.

    Parameters
    ----------
    scores : ndarray of shape (n,)
        In ascending order.
    level : float

    Examples
    --------
    >>> compute_conformal_quantile(np.arange(1.0, 20), 0.9)
    18.0
    """
    rank = math.ceil(round((len(scores) + 1) * level, 9))
    if rank <= len(scores):
        return float(scores[max(rank, 1) - 1])
    tail = scores[-2 - int(TAIL_FRACTION * len(scores)) :]
    mean_excess = np.sum(tail - tail[0]) / max(len(tail) - 1, 1)
    return float(scores[-1] - mean_excess * math.log((len(scores) + 1) * (1 - level)))


def infer_target_bounds(y: np.ndarray) -> tuple[float, float]:
    """Return the limits that targets like `y` respect; infinite where there is none.

    Targets of one sign keep it: their limit is half the value nearest to 0, so that a positive
    target's prediction has a logarithm. Other limits are 1 or 100 for proportions that come close
    to it, and an extreme value at which the targets accumulate, as at the end of a rating scale.

    Examples
    --------
    >>> infer_target_bounds(np.array([0.5, 3.0, 12.0]))
    (0.25, inf)
    >>> infer_target_bounds(np.repeat([1.0, 2.0, 3.0], 10))
    (1.0, 3.0)
    """
    minimum, maximum = float(y.min()), float(y.max())
    low = minimum / 2 if minimum >= 0 else -math.inf
    high = maximum / 2 if maximum <= 0 else math.inf
    for ceiling in PROPORTION_CEILINGS:
        if minimum >= 0 and NEAR_CEILING * ceiling <= maximum <= ceiling:
            high = ceiling
    min_count = max(MIN_CAPPED_ROWS, MIN_CAPPED_FRACTION * len(y))
    return (
        minimum if np.sum(y == minimum) >= min_count else low,
        maximum if np.sum(y == maximum) >= min_count else high,
    )
