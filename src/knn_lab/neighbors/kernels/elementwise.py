"""Metrics that are a ratio of two sums over the features, computed in float64.

hamming        Σw·[a ≠ b] / Σw
canberra       Σw·|a - b| / (|a| + |b|)
braycurtis     Σw·|a - b| / Σw·|a + b|
jaccard        Σw·[exactly one of a and b is 0] / Σw·[a or b is not 0]
nan_euclidean  √(n_features · Σ(a - b)² / the number of features present in both samples)
gower          the weighted mean, over the features present in both samples, of |a - b| / range, or
               of [a ≠ b] for a categorical feature
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from knn_lab.neighbors.kernels.simd import F64, IRBuilder, IRValue, simd_intrinsic
from knn_lab.neighbors.kernels.topk import BLOCK_SIZE
from knn_lab.neighbors.metric_fitting import FittedMetric
from knn_lab.neighbors.metrics import METRICS
from knn_lab.utils.jit import jit_kernel

ELEMENTWISE_METRICS = tuple(name for name, spec in METRICS.items() if spec.family == "elementwise")
CATEGORICAL = -1.0  # sentinel in `inverse_ranges`


class ElementwiseMetric(NamedTuple):
    """The parameters of a metric as kernels receive them."""

    metric_id: int  # index in ELEMENTWISE_METRICS, or -1 for a metric of another family
    weights: np.ndarray  # float64 (n_features,)
    total_weight: float
    inverse_ranges: np.ndarray  # float64 (n_features,); used by gower only


def make_elementwise_metric(metric: FittedMetric) -> ElementwiseMetric:
    ranges = np.asarray(metric.params.get("ranges", metric.weights), np.float64)
    inverse_ranges = 1 / np.where(ranges > 0, ranges, np.inf)
    inverse_ranges[np.flatnonzero(metric.params.get("categorical", []))] = CATEGORICAL
    metric_id = ELEMENTWISE_METRICS.index(metric.name) if metric.name in ELEMENTWISE_METRICS else -1
    return ElementwiseMetric(metric_id, metric.weights, float(metric.weights.sum()), inverse_ranges)


def _emit_terms(
    name: str, a: IRValue, b: IRValue, inverse_range: IRValue
) -> tuple[IRValue, IRValue]:
    """Return a feature's term of the numerator, and of the denominator or the missing weight.

    Both are 0 where a and b are 0, so that sparse rows can skip such features.
    """
    difference, zero, one = (a - b).call("fabs"), a.broadcast_like(0.0), a.broadcast_like(1.0)
    differs = difference > 0.0
    if name == "hamming":
        return one.where(differs, zero), zero
    if name == "canberra":
        return (difference / (a.call("fabs") + b.call("fabs"))).where(differs, zero), zero
    if name == "braycurtis":
        return difference, (a + b).call("fabs")
    if name == "jaccard":
        in_a, in_b = (one.where(value.call("fabs") > 0.0, zero) for value in (a, b))
        return (in_a - in_b).call("fabs"), in_a.maximum(in_b)
    if name == "gower":
        term = (difference * inverse_range).where(inverse_range >= 0.0, one.where(differs, zero))
    else:
        term = difference * difference
    is_present = difference >= 0.0
    return term.where(is_present, zero), zero.where(is_present, one)


def _emit_distance(
    builder: IRBuilder, metric: Any, lanes: int, count: IRValue, load: Any
) -> IRValue:
    """Return the distance over `count` features; `load(i)` returns a feature index, a and b."""
    result = builder.variable(builder.constant(0, F64, lanes))
    for metric_id, name in enumerate(ELEMENTWISE_METRICS):
        with builder.if_then(metric.metric_id.equals(metric_id)):
            sums = [builder.variable(builder.constant(0, F64, lanes)) for _ in range(2)]
            with builder.loop(count) as i:
                j, a, b = load(i)
                terms = _emit_terms(name, a, a.broadcast_like(b), metric.inverse_ranges.load(j))
                for total, term in zip(sums, terms, strict=True):
                    total.store(total.load() + term * metric.weights.load(j))
            distance, second_sum = (total.load() for total in sums)
            total_weight = distance.broadcast_like(metric.total_weight)
            present_weight = total_weight - second_sum
            if name in ("braycurtis", "jaccard"):
                distance = (distance / second_sum).where(distance > 0.0, 0.0)
            elif name == "nan_euclidean":
                distance = (distance * total_weight / present_weight).call("sqrt")
            elif name != "canberra":
                is_defined = present_weight > total_weight * 1e-12
                distance = (distance / present_weight).where(is_defined, np.nan)
            result.store(distance)
    return result.load()


@simd_intrinsic(types.float64)
def compute_pair_distance(
    builder: IRBuilder, metric: Any, features: IRValue, a: IRValue, b: IRValue, count: IRValue
) -> IRValue:
    """Return the distance between two samples that are zero outside `features[:count]`."""
    return _emit_distance(
        builder, metric, 0, count, lambda i: (features.load(i), a.load(i), b.load(i))
    )


@simd_intrinsic()
def compute_block_distances(
    builder: IRBuilder, metric: Any, query: IRValue, block: IRValue, out: IRValue
) -> None:
    """Write the distances from `query` to a block of shape (n_features, BLOCK_SIZE) to `out`."""

    def load(j: IRValue) -> tuple[IRValue, ...]:
        return j, block.load(j * BLOCK_SIZE, BLOCK_SIZE), query.load(j)

    out.store(_emit_distance(builder, metric, BLOCK_SIZE, query.size, load))


@jit_kernel
def compute_distance_matrix(metric: ElementwiseMetric, queries: Any, blocks: Any, out: Any) -> None:
    for block in range(len(blocks)):
        for i in range(len(queries)):
            compute_block_distances(metric, queries[i], blocks[block], out[i, block * BLOCK_SIZE :])


def convert_to_blocks(points: np.ndarray) -> np.ndarray:
    """Return shape (n_blocks, n_features, BLOCK_SIZE), padded with copies of the last point."""
    padded = np.pad(points, ((0, -len(points) % BLOCK_SIZE), (0, 0)), "edge")
    return padded.reshape(-1, BLOCK_SIZE, points.shape[1]).transpose(0, 2, 1).copy()
