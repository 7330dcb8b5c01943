"""The search back ends, and the selection of one for a metric, a shape and an algorithm."""

from typing import Any

from knn_lab.neighbors.backends.base import SearchBackend, SearchProblem
from knn_lab.neighbors.backends.dense import DenseBackend
from knn_lab.neighbors.backends.elementwise import ElementwiseBackend, ElementwiseTreeBackend
from knn_lab.neighbors.backends.pairwise import CallableBackend, PrecomputedBackend, ScipyBackend
from knn_lab.neighbors.backends.sparse import SparseBackend
from knn_lab.neighbors.metrics import ALGORITHMS, get_metric_spec

MAX_AUTO_TREE_FEATURES = 128
BACKENDS: list[type[SearchBackend]] = [
    DenseBackend,
    ElementwiseTreeBackend,
    ElementwiseBackend,
    SparseBackend,
    ScipyBackend,
    CallableBackend,
    PrecomputedBackend,
]


def select_backend(problem: SearchProblem, algorithm: str) -> tuple[type[SearchBackend], str]:
    """Return the first usable back end and its algorithm: the requested, a KD-tree, or brute."""
    fallbacks = ("brute",) if algorithm == "brute" else (algorithm, "kd_tree", "brute")
    return next(
        (backend, name)
        for name in fallbacks
        for backend in BACKENDS
        if backend.is_usable_for(problem, name)
    )


def list_algorithms(
    metric: Any, p: float, shape: tuple[int, int], *, has_negative_values: bool = True
) -> tuple[str, ...]:
    """Return the algorithms that an index on dense data can run, without building one.

    `shape` counts unique rows. `has_negative_values` matters only for braycurtis.

    Examples
    --------
    >>> list_algorithms("canberra", 2, (5000, 3)), list_algorithms("canberra", 2, (300, 3))
    (('brute', 'kd_tree'), ('brute',))
    """
    spec = get_metric_spec(metric)
    problem = SearchProblem(spec, spec.p or p, *shape, False, has_negative_values)
    return tuple(name for name in ALGORITHMS if select_backend(problem, name)[1] == name != "auto")


def choose_algorithm(n_points: int, n_features: int, n_queries: int | None, k: int | None) -> str:
    """Return "kd_tree" if the estimated query savings exceed its build time, else "brute".

    A tree that prunes nothing is up to 10% slower than brute force, and on clustered data it prunes
    at dozens of features. A ball tree has the same leaves with looser bounds, so it never wins.
    """
    if n_features > MAX_AUTO_TREE_FEATURES:
        return "brute"
    build_nanoseconds = 20_000 + n_points * (20 + n_features / 3)
    query_nanoseconds = n_points * (n_features + 6) / 100 + 20 * (k or 5)
    saved_fraction = min(max(3 / n_features, 0.2), 0.9)
    n_queries = n_queries or max(n_points // 4, 1000)
    saved_nanoseconds = n_queries * query_nanoseconds * saved_fraction
    return "kd_tree" if saved_nanoseconds > build_nanoseconds else "brute"
