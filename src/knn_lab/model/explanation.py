"""The weight of each training row in a prediction, merged over the members."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.model.member import Member

MIN_SECANT_SPAN = 1e-7  # relative; below it, rounding dominates a secant's slope


class Contributions(NamedTuple):
    """One entry per query and contributing training row. Each field has shape (n_entries,)."""

    queries: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    distances: np.ndarray


class NeighborTable(NamedTuple):
    """A fixed number of neighbors per query. Each field has shape (n_queries, n_neighbors).

    An absent neighbor has index -1, distance infinity and weight 0. The neighbors of a
    nearest-centroid model have weight NaN.
    """

    indices: np.ndarray
    distances: np.ndarray
    weights: np.ndarray


def compute_contributions(
    members: Sequence[Member], member_weights: Sequence[float], features: ColumnBlocks
) -> Contributions:
    """Return the entries of all queries in order, each query's by descending absolute weight.

    A row's distance is the weighted mean over the members that use it, in the first one's units.
    """
    parts = []
    for member, member_weight in zip(members, member_weights, strict=True):
        queries, indices, weights, distances = _explain_member(member, features)
        unit = members[0].far_distance / member.far_distance
        distances = distances * (unit if 0 < unit < np.inf else 1)
        keys = queries * len(member.y) + indices
        parts.append((keys, member_weight * weights, distances, np.full(len(keys), member_weight)))
    keys, weights, distances, shares = map(np.concatenate, zip(*parts, strict=True))
    keys, inverse = np.unique(keys, return_inverse=True)
    weights = np.bincount(inverse, weights)
    distances = np.bincount(inverse, shares * distances) / np.bincount(inverse, shares)
    queries, indices = np.divmod(keys, len(members[0].y))
    order = np.lexsort((distances, -np.abs(weights), queries))
    return Contributions(queries[order], indices[order], weights[order], distances[order])


def tabulate_neighbors(
    members: Sequence[Member],
    member_weights: Sequence[float],
    features: ColumnBlocks,
    n_neighbors: int,
) -> NeighborTable:
    """Return a single member's nearest rows, or an ensemble's rows of largest absolute weight."""
    shape = (len(features), n_neighbors)
    if len(members) > 1:
        entries = compute_contributions(members, member_weights, features)
        ranks = np.arange(len(entries.queries)) - entries.queries.searchsorted(entries.queries)
        is_listed = ranks < n_neighbors
        cells = entries.queries[is_listed], ranks[is_listed]
        table = NeighborTable(np.full(shape, -1), np.full(shape, np.inf), np.zeros(shape))
        table.indices[cells] = entries.indices[is_listed]
        table.distances[cells] = entries.distances[is_listed]
        table.weights[cells] = entries.weights[is_listed]
        return table

    [member] = members
    distances, indices = member.kneighbors(features, n_neighbors)
    weights = np.full(shape, 0.0 if member.centroids is None else np.nan)
    if member.centroids is None:
        entries = _explain_member(member, features)
        _, flat_cells, matches = np.intersect1d(
            np.arange(len(features))[:, None] * len(member.y) + indices,
            entries.queries * len(member.y) + entries.indices,
            return_indices=True,
        )
        weights.flat[flat_cells] = entries.weights[matches]
    return NeighborTable(np.where(np.isfinite(distances), indices, -1), distances, weights)


def _explain_member(member: Member, features: ColumnBlocks) -> Contributions:
    predictor = member.get_predictor(len(features))
    offsets, indices, weights, distances = predictor.explain(
        member.transform.transform(features), member.aggregation
    )
    queries = np.repeat(np.arange(len(features)), np.diff(offsets))
    if member.target_transformer.power != 1:
        weights = _convert_to_target_units(member, queries, member.y[indices], weights)
    return Contributions(queries, indices, weights, distances)


def _convert_to_target_units(
    member: Member, queries: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Turn weights of transformed targets g(y) into weights of y with the same prediction p.

    From sum(w * (g(y) - g(p))) = 0 follows sum(w * s * (y - p)) = 0, where s is the slope of the
    secant of g from p to y. So the weights w * s, normalized, average y to p.
    """
    transformer = member.target_transformer
    estimates = np.bincount(queries, weights * transformer.transform(y))[queries]
    predicted = transformer.inverse_transform(estimates)
    min_span = MIN_SECANT_SPAN * (predicted + transformer.shift)
    ends = np.where(np.abs(y - predicted) > min_span, y, predicted + min_span)
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = weights * (transformer.transform(ends) - estimates) / (ends - predicted)
        totals = np.bincount(queries, scaled)[queries]
        return np.where(np.isfinite(totals) & (totals != 0), scaled / totals, weights)
