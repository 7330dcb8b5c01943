"""From the summed weight of each class to the predicted class and the probabilities."""

import math
from typing import NamedTuple

import numpy as np

from knn_lab.neighbors.graph import TIE_TOLERANCE, is_within
from knn_lab.utils.jit import jit_inline

# The sums over one query's neighbors of one class. A `sum` is that of weight * distance. The
# tied sums are not yet multiplied by the tie fraction.
ACCUMULATOR_DTYPE = np.dtype(
    [
        ("untied_weight", np.float64),
        ("untied_sum", np.float64),
        ("tied_weight", np.float64),
        ("tied_sum", np.float64),
        ("score", np.float64),  # total weight * class weight
    ]
)
# Probabilities are rounded to multiples of 1 / ROUNDING_DENOMINATOR, so that rounding errors do not
# separate equal ones. Fractions with a denominator up to 30 stay exact, and the irrational offset
# keeps every fraction away from a rounding boundary.
ROUNDING_DENOMINATOR = float(math.lcm(*range(1, 31)))
ROUNDING_OFFSET = math.sqrt(2) - 1
TIE_BREAK_EPSILON = 2.0**-48


class ClassSums(NamedTuple):
    """The accumulated neighborhood of one query."""

    accumulators: np.ndarray  # ACCUMULATOR_DTYPE, by label
    labels: np.ndarray  # the labels that occur in the neighborhood
    tie_fraction: float
    held_out_label: int  # this class has one training row less


@jit_inline
def find_leaders(
    neighbors: np.ndarray, end: int, accumulators: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[i]`, for i <= `end`, to the heaviest class in `neighbors[:i]`, or to -1 for a tie.

    The weights must be nonnegative, and each `score` in `accumulators` zero.
    """
    leader, top, runner_up, out[0] = neighbors[0]["label"], 0.0, 0.0, -1
    for i in range(end):
        label, weight = neighbors[i]["label"], neighbors[i]["scale"] * neighbors[i]["weight"]
        if label == leader:
            top += weight
        else:
            weight += accumulators[label]["score"]
            accumulators[label]["score"], accumulators[leader]["score"] = weight, top
            smaller = top if weight > top else weight
            runner_up = smaller if smaller > runner_up else runner_up
            leader, top = (label, weight) if weight > top else (leader, top)
        # The tolerance applies twice, so that rounding in other sums cannot produce a tie.
        out[i + 1] = -1 if is_within(top * (1 - TIE_TOLERANCE), runner_up) else np.int32(leader)


@jit_inline
def predict_class(
    sums: ClassSums, class_weights: np.ndarray, totals: np.ndarray, probabilities: np.ndarray
) -> float:
    """Return the class with the largest score, or NaN if no score is positive.

    `class_weights[c]` holds the weight of class c without and with a held-out row. `probabilities`
    is zero on entry, or empty if not requested.
    """
    best = -1
    top = runner_up = total = 0.0
    for label in sums.labels:
        accumulator = sums.accumulators[label]
        score = accumulator["untied_weight"] + sums.tie_fraction * accumulator["tied_weight"]
        score *= class_weights[label, np.uint64(label == sums.held_out_label)]
        score = score if score > 0 else 0.0  # a local linear fit can give a class less than 0
        accumulator["score"] = score
        total += score
        smaller = top if score > top else score
        runner_up = smaller if smaller > runner_up else runner_up
        best = label if score > top else best
        top = score if score > top else top
    if best < 0:
        return np.nan
    is_tied = is_within(top, runner_up)
    if is_tied:
        best = _break_tie(sums, totals, top)
    if len(probabilities):
        for label in sums.labels:
            probabilities[label] = _round_probability(sums.accumulators[label]["score"] / total)
        if is_tied:
            probabilities[best] = _round_probability(top / total) * (1 + TIE_BREAK_EPSILON)
    return float(best)


@jit_inline
def _compute_mean_distance(accumulator: np.void, tie_fraction: float) -> float:
    weight = accumulator["untied_weight"] + tie_fraction * accumulator["tied_weight"]
    weighted_sum = accumulator["untied_sum"] + tie_fraction * accumulator["tied_sum"]
    return abs(weighted_sum / weight)


@jit_inline
def _break_tie(sums: ClassSums, totals: np.ndarray, top: float) -> int:
    """Of the classes with the score `top`: the nearest, then the most frequent, then the first."""
    nearest = np.inf
    for label in sums.labels:
        accumulator = sums.accumulators[label]
        distance = _compute_mean_distance(accumulator, sums.tie_fraction)
        if is_within(top, accumulator["score"]) and distance < nearest:
            nearest = distance
    best = best_count = -1
    for label in sums.labels:
        accumulator = sums.accumulators[label]
        distance = _compute_mean_distance(accumulator, sums.tie_fraction)
        is_nearest = nearest == np.inf or is_within(distance, nearest)
        count = np.int64(totals[label]["row_count"]) - (label == sums.held_out_label)
        is_preferred = count > best_count or (count == best_count and label < best)
        if is_within(top, accumulator["score"]) and is_nearest and is_preferred:
            best, best_count = label, count
    return best


@jit_inline
def _round_probability(probability: float) -> float:
    """Round to about 12 decimals, or to at least 9 significant digits if `probability` is small."""
    denominator = ROUNDING_DENOMINATOR
    while 0 < probability * denominator < 1e9 and denominator < 1e300:
        denominator *= 1024
    return int(probability * denominator + ROUNDING_OFFSET) / denominator
