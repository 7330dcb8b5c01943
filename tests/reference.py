"""A slow, row-by-row reference implementation. It shares no code with the package."""

import math
from statistics import NormalDist

import numpy as np
from scipy.spatial.distance import cdist


def is_tied(a, b):
    return abs(a - b) <= 1e-9 * max(abs(a), abs(b))


def compute_distances(queries, X, metric="minkowski", p=2, **params):
    """Return shape (n_queries, n_rows), with NaN where a distance is undefined."""
    queries, X = np.asarray(queries, float), np.asarray(X, float)
    differences = np.abs(queries[:, None] - X)
    if metric in ("minkowski", "wminkowski"):
        w = np.asarray(params.get("w", 1.0))
        if p == np.inf:
            return differences.max(axis=2)
        terms = w * differences**p if metric == "minkowski" else (w * differences) ** p
        return terms.sum(axis=2) ** (1 / p)
    if metric == "seuclidean":
        return np.sqrt((differences**2 / X.var(axis=0, ddof=1)).sum(axis=2))
    if metric == "mahalanobis":
        return cdist(queries, X, metric, VI=np.linalg.inv(np.cov(X.T)))
    if metric == "haversine":
        cosines = np.cos(queries[:, None, 0]) * np.cos(X[:, 0])
        sines = np.sin(differences / 2) ** 2
        return 2 * np.arcsin(np.sqrt(sines[..., 0] + cosines * sines[..., 1]))
    defined_counts = (~np.isnan(differences)).sum(axis=2)
    with np.errstate(invalid="ignore"):
        if metric == "nan_euclidean":
            return np.sqrt(np.nansum(differences**2, axis=2) * X.shape[1] / defined_counts)
        if metric == "gower":
            ranges = np.nanmax(X, axis=0) - np.nanmin(X, axis=0)
            is_categorical = params.get("categorical", False)
            terms = np.where(is_categorical, np.sign(differences), differences / ranges)
            return np.nansum(terms, axis=2) / defined_counts
    return cdist(queries, X, {"manhattan": "cityblock"}.get(metric, metric))


def compute_kernel_weights(d, n_neighbors=None, radius=None, weights="uniform", n_features=1):
    """Return {row: tie fraction * kernel} for the distances `d`, of which NaN is no neighbor."""
    rows = sorted((row for row in range(len(d)) if not math.isnan(d[row])), key=lambda row: d[row])
    if radius is not None:
        fractions = {row: 1.0 for row in rows if d[row] <= radius or is_tied(d[row], radius)}
        bandwidth, k = radius, len(fractions)
    elif rows:
        k = min(n_neighbors, len(rows))
        kth = d[rows[k - 1]]
        tied_rows = [row for row in rows if is_tied(d[row], kth)]
        fractions = {row: 1.0 for row in rows if d[row] < kth and row not in tied_rows}
        fractions |= dict.fromkeys(tied_rows, (k - len(fractions)) / len(tied_rows))
        bandwidth = d[rows[min(k, len(rows) - 1)]]
    if not rows or not fractions:
        return {}

    def weigh_rank(i):
        if weights == "rank":
            return n_neighbors + 1 - i
        D = n_features
        increment = i ** (1 + 2 / D) - (i - 1) ** (1 + 2 / D)
        return 1 + D / 2 - D / (2 * n_neighbors ** (2 / D)) * increment

    def weigh_row(row):
        if callable(weights):
            return weights(np.array([[d[row]]]))[0, 0]
        if weights in ("rank", "optimal"):
            return np.mean([weigh_rank(i + 1) for i in range(k) if is_tied(d[rows[i]], d[row])])
        if weights in ("distance", "distance_squared"):
            if d[rows[0]] == 0:
                return float(d[row] == 0)
            return 1 / d[row] ** (1 if weights == "distance" else 2)
        if weights == "uniform" or bandwidth == 0:
            return 1.0
        u = min(max(d[row] / bandwidth, 1e-6), 1 - 1e-6)
        if weights == "gaussian":
            return math.exp(-((NormalDist().inv_cdf(1 - 1 / (2 * (n_neighbors + 1))) * u) ** 2) / 2)
        return {
            "triangular": 1 - u,
            "epanechnikov": 1 - u**2,
            "biweight": (1 - u**2) ** 2,
            "triweight": (1 - u**2) ** 3,
            "cos": math.cos(math.pi * u / 2),
        }[weights]

    return {row: fraction * weigh_row(row) for row, fraction in fractions.items()}


def fit_local_linear(weights, offsets, k, ridge):
    """Return the weight of each target in the intercept of a weighted ridge regression."""
    weights = weights / weights.sum()
    penalty = ridge * (weights * (offsets**2).sum(axis=1)).sum() / k
    if penalty == 0:
        return weights
    design = np.column_stack([np.ones(len(weights)), offsets])
    normal_matrix = design.T * weights @ design + np.diag([0] + [penalty] * offsets.shape[1])
    correction = np.linalg.solve(normal_matrix, design.T * weights)[0] - weights
    deviation = math.sqrt(sum(c * c / w for c, w in zip(correction, weights, strict=True) if w))
    return weights + correction * 3 / max(deviation, 3)


def compute_row_weights(distances, sample_weight=None, offsets=None, ridge=None, **params):
    """Return shape (n_queries, n_rows), unnormalized.

    A local linear fit takes `ridge`, and `offsets` of shape (n_queries, n_rows, n_dimensions).
    """
    sample_weight = np.ones(distances.shape[1]) if sample_weight is None else sample_weight
    result = np.zeros(distances.shape)
    for query, d in enumerate(np.where(sample_weight > 0, distances, np.nan)):
        by_row = compute_kernel_weights(d, **params)
        rows = list(by_row)
        weights = np.array(list(by_row.values())) * sample_weight[rows]
        if ridge is not None and weights.any():
            k = min(params.get("n_neighbors") or len(rows), len(rows))
            weights = fit_local_linear(weights, np.nan_to_num(offsets[query, rows]), k, ridge)
        result[query, rows] = weights
    return result


def predict_targets(distances, y, sample_weight=None, **params):
    """Return the regression for each row of `distances`; NaN without a neighbor."""
    weights = compute_row_weights(distances, sample_weight, **params)
    with np.errstate(invalid="ignore"):
        return weights @ y / weights.sum(axis=1)


def predict_classes(distances, y, sample_weight=None, class_weight=None, **params):
    """Return the labels (None without a neighbor), and the probabilities of the sorted classes."""
    classes = sorted(set(y))
    counted = list(y if sample_weight is None else y[sample_weight > 0])
    if isinstance(class_weight, str):
        exponent = {"balanced": 1, "balanced_sqrt": 0.5}[class_weight]
        class_weight = {c: (len(y) / len(classes) / counted.count(c)) ** exponent for c in classes}
    labels, probabilities = [], []
    row_weights = compute_row_weights(distances, sample_weight, **params)
    for d, weights in zip(np.nan_to_num(distances), row_weights, strict=True):
        scores = {
            c: max(weights[y == c].sum(), 0) * (class_weight or {}).get(c, 1) for c in classes
        }
        total = sum(scores.values())
        probabilities.append([score / total if total else np.nan for score in scores.values()])
        if not total:
            labels.append(None)
            continue
        best = [c for c in classes if is_tied(scores[c], max(scores.values()))]
        means = {c: abs(np.average(d[y == c], weights=weights[y == c])) for c in best}
        best = [c for c in best if is_tied(means[c], min(means.values()))]
        labels.append(max(best, key=counted.count))
    return labels, np.array(probabilities)


def make_tied_data(seed, n_rows=60, n_features=3, n_classes=3):
    """Return X, class indices, targets and queries on a coarse grid, with ties and duplicates."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 5, (n_rows, n_features)) / 10
    labels = rng.permutation(np.arange(n_rows) % (n_classes + 1) % n_classes)
    return X, labels, rng.normal(size=n_rows), rng.integers(2, 10, (20, n_features)) / 20
