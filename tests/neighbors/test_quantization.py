"""Euclidean search on inputs that are large enough to be quantized to int16."""

import numpy as np
import pytest

from knn_lab.neighbors.index import NeighborIndex
from knn_lab.neighbors.kernels.quantization import FEATURE_RANGE, MIN_POINTS
from tests.neighbors.reference_search import (
    HARD_INPUTS,
    assert_exact,
    compute_minkowski,
    search_lists,
)

# One point, or a norm more than 1e6 times the interquartile range.
UNQUANTIZED_INPUTS = ("all equal", "every scale", "outliers")


def assert_all_algorithms_exact(X, queries):
    """Return the quantized blocks of the brute-force index."""
    expected = compute_minkowski(queries, X, 2)
    indexes = [NeighborIndex(X, algorithm=name) for name in ("brute", "kd_tree", "ball_tree")]
    for request in [{"k": 1}, {"k": 30}, {"radius": np.quantile(expected, 0.005, method="lower")}]:
        for index in indexes:
            assert_exact(index, search_lists(index, queries, **request), expected, **request)
    return indexes[0]._backend._quantized


@pytest.mark.parametrize("input_name", HARD_INPUTS)
def test_quantized_search_on_hard_inputs_is_exact(input_name):
    rng = np.random.default_rng(list(HARD_INPUTS).index(input_name))
    shape = 2 * MIN_POINTS + 70, FEATURE_RANGE.start + rng.integers(6)
    X = rng.permutation(HARD_INPUTS[input_name](rng, shape))
    quantized = assert_all_algorithms_exact(X[70:], X[:80])
    assert (quantized.n_pairs > 0) == (input_name not in UNQUANTIZED_INPUTS)


@pytest.mark.parametrize("outlier", [10, 300, 3000, 100_000])
def test_quantized_search_with_coarse_scale_is_exact(outlier):
    X = np.random.default_rng(outlier).normal(size=(MIN_POINTS + 200, 17))
    X[-1, 0] = outlier
    assert assert_all_algorithms_exact(X[200:], X[:200]).n_pairs == 9


@pytest.mark.parametrize("factor", [1, 1.29, 1.31, 1.35, 1.7, 5, 1e9, 1e40])
def test_quantized_score_of_antipodal_queries_does_not_overflow(factor):
    X = np.random.default_rng(0).normal(size=(MIN_POINTS, 16))
    X[:25, 3] = 40
    queries = np.vstack([-factor * X[:2], X[:70], factor * X[:2]])
    assert assert_all_algorithms_exact(X, queries).n_pairs


def test_quantization_error_bound_covers_worst_case_rounding():
    rng = np.random.default_rng(0)
    X = np.round(rng.normal(size=(MIN_POINTS, 16)) * 1000)
    X[rng.random(X.shape) < 0.5] = 0  # makes the center 0
    X[2] = [20_000] + [0] * 15  # makes the quantization step 1
    query = np.full((1, 16), 0.49)
    # Rounding moves the nearest point about 4 steps away, and the next ones as much closer.
    X[1], X[3:19] = 100.51, -99.49 - np.eye(16)
    expected = compute_minkowski(query, X, 2)
    assert expected[0].argmin() == 1
    index = NeighborIndex(X, algorithm="brute")
    assert_exact(index, search_lists(index, query, k=1), expected, k=1)
    # Without the error bound the search misses it, so the quantized scores did select candidates.
    index._backend._quantized = index._backend._quantized._replace(absolute_error=0.0)
    assert search_lists(index, query, k=1)[0][0] != [1]
