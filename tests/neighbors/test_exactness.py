"""Every algorithm matches the reference search, and is bit-identical to the other algorithms."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from scipy import sparse

from knn_lab.neighbors.index import NeighborIndex
from knn_lab.neighbors.kernels.minkowski import emit_add_term
from knn_lab.neighbors.kernels.power import EXP_ERROR, LOG_ERROR
from knn_lab.neighbors.kernels.simd import simd_intrinsic
from tests.neighbors.reference_search import (
    HARD_INPUTS,
    assert_exact,
    compute_minkowski,
    search_lists,
)

EXPONENTS = [0.1, 0.6, 1, 1.5, 2, 2.7, 3, 11, 13, 400, np.inf]
TREE_OPTIONS = [("kd_tree", 1, 1), ("kd_tree", 70, 2), ("ball_tree", 30, 3)]


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("input_name", HARD_INPUTS)
def test_minkowski_on_hard_inputs_is_exact(input_name, p):
    rng = np.random.default_rng([list(HARD_INPUTS).index(input_name), EXPONENTS.index(p)])
    n_rows, n_features = rng.choice([31, 97, 450, 900]), rng.choice([1, 2, 3, 8, 13])
    rows = rng.permutation(HARD_INPUTS[input_name](rng, (n_rows + 60, n_features)))
    X, queries = rows[:n_rows], rows[n_rows - 10 :]
    expected = compute_minkowski(queries, X, p)
    brute = NeighborIndex(X, p=p, algorithm="brute")
    trees = [NeighborIndex(X, "minkowski", p, None, *options) for options in TREE_OPTIONS]
    sparse_index = NeighborIndex(sparse.csr_array(X), p=p)
    radius = np.quantile(expected, 0.1, method="lower")
    for request in [{"k": 1}, {"k": int(rng.choice([4, 20, 50, 300]))}, {"radius": radius}]:
        actual = search_lists(brute, queries, **request)
        assert_exact(brute, actual, expected, **request)
        for tree in trees:
            assert search_lists(tree, queries, **request) == actual
        assert_exact(
            sparse_index, search_lists(sparse_index, queries, **request), expected, **request
        )


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_search_with_thousands_of_ties_returns_all(algorithm):
    X = np.array(np.unravel_index(np.arange(4096), [2] * 12), float).T
    queries = np.vstack([np.full((70, 12), 0.5), X[:5]])
    index = NeighborIndex(X, algorithm=algorithm)
    actual = search_lists(index, queries, k=3)
    assert [len(points) for points, _ in actual] == [4096] * 70 + [13] * 5
    assert_exact(index, actual, compute_minkowski(queries, X, 2), k=3)


@pytest.mark.parametrize("p", [1, 2])
def test_search_with_many_features_is_exact(p):
    rows = np.random.default_rng(0).normal(size=(230, 700)) + 50
    index = NeighborIndex(rows[:200], p=p)
    assert_exact(
        index,
        search_lists(index, rows[190:], k=7),
        compute_minkowski(rows[190:], rows[:200], p),
        k=7,
    )


def test_ties_do_not_chain():
    X = 1 + np.array([[0], [0.8e-9], [1.6e-9], [2.4e-9]])
    assert search_lists(NeighborIndex(X), [[0.0]], k=1)[0][0] == [0, 1]
    assert search_lists(NeighborIndex(X), [[0.0]], radius=1)[0][0] == [0, 1]


def test_query_alone_or_in_any_chunk_is_bit_identical(monkeypatch):
    rows = np.random.default_rng(1).normal(size=(900, 5))
    for metric in ["euclidean", "mahalanobis", "cosine", "correlation", "canberra"]:
        index = NeighborIndex(rows[:500], metric)
        actual = search_lists(index, rows[500:], k=6)
        assert [search_lists(index, rows[i : i + 1], k=6)[0] for i in range(500, 520)] == actual[
            :20
        ]
        with monkeypatch.context() as patch:
            patch.setattr("knn_lab.neighbors.index.MAX_BATCH_VALUES", 5 * 77)
            assert search_lists(index, rows[500:], k=6) == actual


@simd_intrinsic()
def _raise_block(builder, values, p):
    block = values.load(0, 8)
    values.store(emit_add_term(block.broadcast_like(0.0), block, None, p))


@numba.njit
def raise_in_place(values, p):
    for start in range(0, len(values), 8):
        _raise_block(values[start:], p)
    return values


@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 1.1, 2.5, 4.0, 12.0])
def test_approximate_pow_is_within_error_bound(p):
    limit = 2.0 ** min(120, 120 / p)
    bases = np.geomspace(1 / limit, limit, 400_000).astype(np.float32)
    actual = raise_in_place(bases.copy(), p).astype(float)
    error = np.abs(np.log(actual) - p * np.log(bases.astype(float))).max()
    assert error < 0.97 * (p * LOG_ERROR + EXP_ERROR)


@pytest.mark.parametrize("p", [0.01, 0.75, 2.5, 20.0])
def test_float64_pow_matches_libm(p):
    for limit, tolerance in [(4.0, (p + 2) * 5e-16), (2.0 ** min(1020, 1000 / p), 3e-13)]:
        bases = np.geomspace(1 / limit, limit, 8000)
        np.testing.assert_allclose(raise_in_place(bases.copy(), p), bases**p, rtol=tolerance)
    bases = np.array([0, 1, np.inf, np.nan, 5e-324, 1e-310, 1e-300, 1.7e308])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(raise_in_place(bases.copy(), p), bases**p, 3e-13, 3e-308)


@pytest.mark.parametrize("p", [0.1, 0.3])
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_small_p_with_differences_below_float32_resolution_is_exact(p, algorithm):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4, (900, 6)) + (rng.random((900, 6)) < 0.5) * rng.normal(0, 3e-8, (900, 6))
    index, expected = (
        NeighborIndex(X[60:], p=p, algorithm=algorithm),
        compute_minkowski(X[:70], X[60:], p),
    )
    assert_exact(index, search_lists(index, X[:70], k=5), expected, k=5)


@pytest.mark.parametrize("p", [0.1, 0.25, 13, 20, 1e9])
def test_extreme_p_computes_few_exact_distances(p):
    X = np.random.default_rng(0).normal(size=(3100, 20))
    graphs = NeighborIndex(X[100:], p=p)._backend.find_candidates(X[:100], 10, np.inf)
    assert sum(len(graph.points) for graph in graphs) < 100 * 25


def test_search_on_generic_cpu_is_bit_identical(tmp_path):
    script = """
import hashlib, numpy as np
from knn_lab.neighbors.index import NeighborIndex
rows = np.random.default_rng(0).integers(0, 9, (900, 11)) / 7
for p in (0.5, 1, 1.5, 2, 2.5, 20):
    distances, nearest = NeighborIndex(rows[:700], p=p, algorithm="kd_tree").kneighbors(rows, 20)
    print(hashlib.sha256(distances.tobytes() + nearest.tobytes()).hexdigest())
wide = np.random.default_rng(0).integers(-99, 99, (2100, 21)) / 7  # quantized
print(hashlib.sha256(np.array(NeighborIndex(wide).kneighbors(wide[:99] / 2, 9))).hexdigest())
"""
    generic_cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | env, cwd=tmp_path)
        for env in ({}, generic_cpu)
    ]
    assert outputs[0] == outputs[1]
    assert len(set(outputs[0].split())) == 7


@pytest.mark.parametrize("input_name", HARD_INPUTS)
def test_rotated_tree_built_in_threads_matches_brute_force(input_name):
    rng = np.random.default_rng(list(HARD_INPUTS).index(input_name))
    rows = HARD_INPUTS[input_name](rng, (32_000, 4))
    rows = rng.permutation(np.column_stack([rows, rows[:, 0] + rows[:, 1], rows[:, 2]]))
    X, queries, params = rows[80:], rows[:80], {"w": [1, 1, 2, 0, 1, 1]}
    brute = NeighborIndex(X, metric_params=params, algorithm="brute", n_jobs=1)
    actual = search_lists(brute, queries, k=12)
    assert_exact(
        brute, actual[:4], compute_minkowski(queries[:4], X, 2, np.sqrt(params["w"])), k=12
    )
    for algorithm in ["kd_tree", "ball_tree"]:
        tree = NeighborIndex(X, metric_params=params, algorithm=algorithm, n_jobs=3)
        assert search_lists(tree, queries, k=12) == actual


def test_search_at_float64_limits_is_exact():
    X = np.array([[-1.7e308]] * 3 + [[1.7e308], [1.6e308], [0], [1e-320], [3e-320]])
    X[:3] += [[0], [1e300], [2e300]]
    distances, rows = NeighborIndex(X).kneighbors([[1.61e308], [2.5e-320]], 1)
    assert rows.tolist() == [[4], [7]]
    assert distances.tolist() == [[1.61e308 - 1.6e308], [3e-320 - 2.5e-320]]
