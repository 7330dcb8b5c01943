"""A reference search over all pairs, written from the definitions, and ill-conditioned inputs."""

import numpy as np
from scipy.spatial.distance import cdist

TIE_TOLERANCE = 1e-9


def compute_minkowski(Q, X, p, weights=1.0):
    differences = np.abs(Q[:, None] - X[None]) * weights
    maximum = differences.max(axis=2)
    if p == np.inf:
        return maximum
    with np.errstate(under="ignore"):
        scaled = differences / np.where(maximum > 0, maximum, 1)[:, :, None]
        return maximum * (scaled**p).sum(axis=2) ** (1 / p)


def compute_distances(Q, X, metric, params):
    """Return the distance matrix, with NaN where a distance is undefined."""
    differences = np.abs(Q[:, None] - X[None])
    if metric == "wminkowski":
        return compute_minkowski(Q, X, params["p"], params["w"])
    if metric == "haversine":
        cosines = np.cos(Q[:, :1]) * np.cos(X[:, 0])
        squares = np.sin(differences / 2) ** 2
        return 2 * np.arcsin(np.sqrt(squares[..., 0] + cosines * squares[..., 1]))
    if metric in ("nan_euclidean", "gower"):
        with np.errstate(invalid="ignore"):
            n_present = (~np.isnan(differences)).sum(axis=2)
            if metric == "nan_euclidean":
                return np.sqrt(np.nansum(differences**2, axis=2) / n_present * X.shape[1])
            terms = differences / (np.nanmax(X, axis=0) - np.nanmin(X, axis=0))
            return (
                np.nansum(np.where(params["categorical"], differences > 0, terms), axis=2)
                / n_present
            )
    if metric == "seuclidean":
        params = {"V": X.var(axis=0, ddof=1)} | params
    if metric == "mahalanobis" and "VI" not in params:
        params = {"VI": np.linalg.inv(params.get("V", np.cov(X.T)))}
    if metric in ("jaccard", "dice", "yule"):
        Q, X = Q != 0, X != 0
    return cdist(Q, X, {"manhattan": "cityblock"}.get(metric, metric), **params)


def search_lists(index, queries, k=None, radius=None):
    """Return each query's (points, distances), in the order of the queries."""

    def split(ids, graph):
        boundaries = graph.offsets[1:-1]
        parts = np.split(graph.points, boundaries), np.split(graph.distances, boundaries)
        return zip(ids, *parts, strict=True)

    chunks = (
        index.map_nearest(queries, k, split)
        if k
        else index.map_within_radius(queries, radius, split)
    )
    actual = sorted((item for chunk in chunks for item in chunk), key=lambda item: item[0])
    assert [item[0] for item in actual] == list(range(len(actual)))
    return [(points.tolist(), distances.tolist()) for _, points, distances in actual]


def assert_exact(index, actual, expected, k=None, radius=None, atol=0.0):
    """`actual` holds exactly the rows within or tied with the k-th of the `expected` distances."""
    assert len(actual) == len(expected)
    for (points, distances), reference in zip(actual, expected, strict=True):
        assert sorted(zip(distances, points, strict=True)) == list(
            zip(distances, points, strict=True)
        )
        by_point = np.full(len(index.counts), np.nan)
        by_point[points] = distances
        by_row = by_point[index.point_of_row]
        is_found = ~np.isnan(by_row)
        assert len(set(points)) == len(points)
        assert np.allclose(by_row[is_found], reference[is_found], rtol=1e-11, atol=atol)
        defined = np.sort(reference[~np.isnan(reference)])
        limit = radius if k is None else defined[:k].max(initial=0)
        # Rounding can decide only within 1% of the tie tolerance.
        assert is_found[reference * (1 - 0.99 * TIE_TOLERANCE) <= limit - atol].all()
        assert not is_found[reference * (1 - 1.01 * TIE_TOLERANCE) > limit + atol].any()


def _make_outliers(rng, shape):
    X = rng.normal(size=shape)
    X[rng.random(shape[0]) < 0.05] *= 1e12
    X[rng.random(shape) < 0.01] = 1e45
    return X


HARD_INPUTS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "few values": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "decimals": lambda rng, shape: rng.integers(0, 8, shape) * 0.1 + 0.7,
    "huge offset": lambda rng, shape: rng.integers(0, 50, shape) + 1.7e12,
    "far clusters": lambda rng, shape: (
        rng.normal(size=shape) + rng.integers(0, 3, (shape[0], 1)) * 1e8
    ),
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e250,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-250,
    "every scale": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-60, 60, (shape[0], 1))
    ),
    "mixed units": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-6, 6, shape[1])
    ),
    "outliers": _make_outliers,
    "all equal": lambda rng, shape: np.full(shape, 3.3),
    "mostly zero": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.15),
    "sorted line": lambda rng, shape: np.arange(shape[0])[:, None] * np.ones(shape),
}
