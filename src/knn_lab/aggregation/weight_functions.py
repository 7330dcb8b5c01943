"""Kernel weights, as a function of a neighbor's distance or of its rank."""

import math
from collections.abc import Callable
lazy from statistics import NormalDist

import numpy as np

from knn_lab.exceptions import UserError
from knn_lab.neighbors.graph import is_within
from knn_lab.utils.jit import jit_inline

# Weights up to DISTANCE_SQUARED do not depend on k, and those from TRIANGULAR to GAUSSIAN have a
# bandwidth. BY_RANK reads precomputed weights: "rank", "optimal" and callables.
UNIFORM, DISTANCE, DISTANCE_SQUARED = range(3)
TRIANGULAR, EPANECHNIKOV, BIWEIGHT, TRIWEIGHT, COS, GAUSSIAN, BY_RANK = range(3, 10)
KERNEL_CODES = {
    "uniform": UNIFORM,
    "distance": DISTANCE,
    "distance_squared": DISTANCE_SQUARED,
    "triangular": TRIANGULAR,
    "epanechnikov": EPANECHNIKOV,
    "biweight": BIWEIGHT,
    "triweight": TRIWEIGHT,
    "cos": COS,
    "gaussian": GAUSSIAN,
}
U_MARGIN = 1e-6  # distance / bandwidth is clipped to [U_MARGIN, 1 - U_MARGIN]


@jit_inline
def set_weights_by_distance(
    neighbors: np.ndarray, kernel: int, nearest: float, bandwidth: float, quantile: float
) -> None:
    """Set `kernel_weight` and `scale` of all `neighbors`."""
    for neighbor in neighbors:
        weight = compute_weight(kernel, neighbor["distance"], nearest, bandwidth, quantile)
        neighbor["kernel_weight"] = neighbor["scale"] = weight


@jit_inline
def compute_weight(
    kernel: int, distance: float, nearest: float, bandwidth: float, quantile: float
) -> float:
    """Return the kernel's value, up to a factor that is common to one query's neighbors."""
    if kernel == UNIFORM:
        return 1.0
    if kernel <= DISTANCE_SQUARED:
        # Unlike 1/d, this cannot overflow. If `nearest` is 0, all farther neighbors get 0.
        ratio = 1.0 if distance == nearest else nearest / distance
        return ratio if kernel == DISTANCE else ratio * ratio
    if bandwidth == 0:
        return 1.0
    u = distance / bandwidth
    u = U_MARGIN if u < U_MARGIN else u if u < 1 - U_MARGIN else 1 - U_MARGIN
    if kernel == TRIANGULAR:
        return 1 - u
    if kernel == COS:
        return math.cos(math.pi / 2 * u)
    if kernel == GAUSSIAN:
        return math.exp(-0.5 * quantile * quantile * u * u)
    parabola = 1 - u * u
    if kernel == EPANECHNIKOV:
        return parabola
    return parabola * parabola if kernel == BIWEIGHT else parabola * parabola * parabola


@jit_inline
def set_weights_by_rank(neighbors: np.ndarray, neighborhood: np.void, weights: np.ndarray) -> None:
    """Give each run of tied neighbors the mean of `weights` over the ranks, below k, it covers."""
    start, untied_end, end = 0, neighborhood["untied_end"], neighborhood["end"]
    while start < end:
        stop, stop_rank = end, neighborhood["row_count"]
        if start < untied_end:
            stop, bound = start + 1, neighbors[start]["distance"]
            while stop < untied_end and is_within(neighbors[stop]["distance"], bound):
                stop += 1
            stop_rank = neighbors[stop]["rank"]
        total, start_rank = 0.0, neighbors[start]["rank"]
        for rank in range(start_rank, stop_rank):
            total += weights[rank]
        for i in range(start, stop):
            neighbors[i]["kernel_weight"] = neighbors[i]["scale"] = total / (stop_rank - start_rank)
        start = stop


def compute_gaussian_quantile(k: float) -> float:
    """Return the q of the kernel exp(-(q u)^2 / 2)."""
    return NormalDist().inv_cdf(1 - 1 / (2 * (k + 1)))


def compute_rank_weights(name: str, k: float, n_features: int) -> np.ndarray:
    """Return the weights of the ranks 1 to `k` under "rank" or "optimal" (Samworth 2012)."""
    ranks = np.arange(k + 1.0)
    if name == "rank":
        return k + 1 - ranks[1:]
    half = n_features / 2
    return 1 + half - half / k ** (1 / half) * np.diff(ranks ** (1 + 1 / half))


def call_weight_function(
    function: Callable[[np.ndarray], np.ndarray], distances: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Apply a user's `function` to `distances`, of which query i has `offsets[i]:offsets[i + 1]`.

    As in scikit-learn, the function takes a matrix with a row per query, so it is called once for
    each distinct number of neighbors.
    """
    weights = np.empty_like(distances)
    sizes = np.diff(offsets)
    for size in np.unique(sizes[sizes > 0]):
        indices = offsets[:-1][sizes == size, None] + np.arange(size)
        result = np.asarray(function(distances[indices]))
        result = np.asarray(result.tolist() if result.dtype == object else result, dtype=np.float64)
        if result.shape not in (indices.shape, (size,)) or np.isnan(result).any():
            raise UserError(
                f"The weights function must return a number for each distance. It got shape "
                f"{indices.shape}, and returned shape {result.shape} with "
                f"{np.isnan(result).sum()} NaN."
            )
        is_infinite = result == np.inf
        weights[indices] = np.where(is_infinite.any(axis=-1, keepdims=True), is_infinite, result)
    return weights
