"""The estimators against scikit-learn's: predictions, radius models, input types and metrics.

With --quick, there are a tenth as many queries, at least 500. Training sets keep their size.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.feature_extraction.text import HashingVectorizer

import knn_lab
from benchmarks.timing import Row, best_time, is_quick, print_rows

CLASSIFIER, REGRESSOR = "KNeighborsClassifier", "KNeighborsRegressor"
rng = np.random.default_rng(0)


def scale_query_count(count):
    return max(count // 10, 500) if is_quick() else count


def make_gaussian_data(n_rows, n_queries, n_features):
    return np.split(rng.normal(size=(n_rows + scale_query_count(n_queries), n_features)), [n_rows])


def compare_estimators(work, model, X, queries, include_fit=True, n_outputs=1, **params):
    """Time `predict`, and `fit` if `include_fit`, on all cores."""
    y = rng.integers(0, 5, (X.shape[0], n_outputs)).squeeze()
    budget = 0.1 if is_quick() else 0.5

    def measure_seconds(package, n_jobs):
        estimator = getattr(package, model)(n_jobs=n_jobs, **params).fit(X, y)
        estimator.predict(queries[:2])
        if include_fit:
            return best_time(lambda: estimator.fit(X, y).predict(queries), budget=budget)
        return best_time(lambda: estimator.predict(queries), repeats=200, budget=0.5)

    # For one row, scikit-learn is faster without its thread pool.
    baseline = measure_seconds(neighbors, -1 if queries.shape[0] > 1 else None)
    seconds = measure_seconds(knn_lab, -1)
    detail = f"{seconds * 1e3:,.3f} ms against {baseline * 1e3:,.3f} ms"
    work = f"{work}; {X.shape[0]:,} x {X.shape[1]:,}"
    return Row(work, "scikit-learn", baseline / seconds, detail=detail)


def benchmark_predictions():
    X, queries = make_gaussian_data(10_000, 1_000_000, 5)
    frame, wide = pd.DataFrame(X).add_prefix("x"), rng.normal(size=(10_000, 100))
    for model in CLASSIFIER, REGRESSOR:
        yield compare_estimators(f"{model}.predict, one row", model, X, queries[:1], False)
        yield compare_estimators(
            f"{model}.predict, {len(queries):,} rows", model, X, queries, False
        )
    yield compare_estimators("predict, one row of a DataFrame", REGRESSOR, frame, frame[:1], False)
    yield compare_estimators("predict, one wide row", REGRESSOR, wide, wide[:1], False)


def benchmark_radius_models():
    for n_features, radius in (3, 0.3), (30, 5.5), (3, 1.6), (10, 3.3), (50, 9):
        X, queries = make_gaussian_data(20_000, 10_000, n_features)
        graph = knn_lab.NearestNeighbors(radius=radius).fit(X).radius_neighbors_graph(queries[:200])
        for model, params in (
            ("RadiusNeighborsRegressor", {}),
            ("RadiusNeighborsClassifier", {"outlier_label": 0}),
        ):
            work = f"{model}, {graph.nnz / 200:,.0f} neighbors"
            yield compare_estimators(work, model, X, queries, radius=radius, **params)


def benchmark_local_linear():
    for n_features in 8, 32, 128:
        X, queries = make_gaussian_data(10_000, 10_000, n_features)
        model, seconds = knn_lab.KNeighborsRegressor(48).fit(X, X[:, 0]), []
        for aggregation in "mean", "local_linear":
            model.set_params(aggregation=aggregation).predict(queries[:2])
            seconds.append(best_time(lambda: model.predict(queries), budget=0.5))  # noqa: B023
        detail = f"{seconds[1] / len(queries) * 1e6:.1f} us per query"
        work = f"local_linear, k=48; 10,000 x {n_features}"
        yield Row(work, "our weighted mean", seconds[0] / seconds[1], detail=detail)


def benchmark_input_types():
    X, queries = make_gaussian_data(10_000, 2_000, 20)
    converters = {
        "float32": lambda rows: rows.astype(np.float32),
        "integers": lambda rows: (rows * 10).astype(int),
        "DataFrame": pd.DataFrame,
    }
    for name, convert in converters.items():
        yield compare_estimators(name, CLASSIFIER, convert(X), convert(queries))
    yield compare_estimators("5 outputs", REGRESSOR, X, queries, n_outputs=5)
    yield compare_estimators(
        "callable weights", REGRESSOR, X, queries, weights=lambda d: np.exp(-d)
    )
    for n_features, density in (20_000, 0.002), (300, 0.1):
        X, queries = (
            sparse.random_array((n_rows, n_features), density=density, format="csr", rng=rng)
            for n_rows in (10_000, scale_query_count(1_000))
        )
        for metric in "euclidean", "manhattan", "cosine":
            work = f"sparse ({density:.1%}), {metric}"
            yield compare_estimators(work, CLASSIFIER, X, queries, metric=metric)
    documents = rng.integers(0, 100_000, (20_000 + scale_query_count(2_000), 4))
    hashed = HashingVectorizer(analyzer=lambda words: map(str, words)).transform(documents)
    for metric in "euclidean", "cosine":
        work = f"sparse (4 hashed words), {metric}"
        yield compare_estimators(work, CLASSIFIER, hashed[:20_000], hashed[20_000:], metric=metric)


def compute_manhattan(a, b):
    return np.abs(a - b).sum()


def benchmark_metrics():
    X, queries = make_gaussian_data(8_000, 1_000, 16)
    metric_params = {
        "seuclidean": {"V": X.var(axis=0)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
        "minkowski": {"w": rng.random(16)},
    }
    names = ["euclidean", "manhattan", "chebyshev", "cosine", "canberra", "braycurtis"]
    for metric in [*names, *metric_params, "correlation", "sqeuclidean"]:
        params = {"metric": metric, "metric_params": metric_params.get(metric)}
        yield compare_estimators(metric, CLASSIFIER, X, queries, **params)
    for p in 0.5, 3, 2.2:
        yield compare_estimators(f"minkowski, p={p}", CLASSIFIER, X, queries, p=p)
    subset = X[:4_000]
    for metric, *data in (
        ("hamming", X.round(), queries.round()),
        ("jaccard", X > 0, queries > 0),
        ("haversine", X[:, :2] / 4, queries[:, :2] / 4),
        ("nan_euclidean", np.where(X > 1.5, np.nan, X), queries),
        ("precomputed", cdist(subset, subset), cdist(queries, subset)),
    ):
        yield compare_estimators(metric, CLASSIFIER, *data, metric=metric)
    data = X[:500], queries[:500]
    yield compare_estimators("a Python callable", CLASSIFIER, *data, metric=compute_manhattan)


def run_benchmarks():
    # scikit-learn warns about p < 1, and both packages about empty neighborhoods.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield from benchmark_predictions()
        yield from benchmark_radius_models()
        yield from benchmark_local_linear()
        yield from benchmark_input_types()
        yield from benchmark_metrics()


if __name__ == "__main__":
    print_rows(run_benchmarks())
