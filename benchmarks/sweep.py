"""KNNSearchCV against GridSearchCV and a hand-written sweep, and leave-one-out against a search.

With --quick, GridSearchCV runs 2 of the 50 values of k, and its time is multiplied by 25.
"""

from functools import partial

import numpy as np
from sklearn import neighbors
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, LeaveOneOut, StratifiedKFold

import knn_lab
from benchmarks.datasets import load
from benchmarks.timing import Row, best_time, is_quick, print_rows

MAX_K, FOLD_COUNT = 50, 5
GRID = {"n_neighbors": range(1, MAX_K + 1), "weights": ["uniform", "distance"], "p": [1, 2]}
QUICK_K_VALUES = [13, 38]
# None of these datasets was used to optimize KNNSearchCV.
UNSEEN_DATASETS = ("twonorm", "marketing", "banana", "lending_club", "mlc_churn")
DATASETS = ("letter", "magic", "optdigits", *UNSEEN_DATASETS)


def run_hand_written_sweep(X, y):
    """Return the mean accuracy by p, weights and k, from one scikit-learn search per fold and p."""
    classes, y = np.unique(y, return_inverse=True)
    scores = np.zeros((2, 2, MAX_K))
    for train, test in StratifiedKFold(FOLD_COUNT).split(X, y):
        for p in (1, 2):
            search = neighbors.NearestNeighbors(n_neighbors=MAX_K, p=p, n_jobs=-1).fit(X[train])
            distances, rows = search.kneighbors(X[test])
            labels, queries = y[train][rows], np.arange(len(test))
            inverse_distances = 1 / np.maximum(distances, 1e-12)
            for i, weights in enumerate((np.ones_like(distances), inverse_distances)):
                totals = np.zeros((len(test), len(classes)))
                for k in range(MAX_K):
                    totals[queries, labels[:, k]] += weights[:, k]
                    scores[p - 1, i, k] += np.mean(totals.argmax(axis=1) == y[test])
    return scores / FOLD_COUNT


def load_arrays(name):
    X, y = load(name)
    return X.select_dtypes("number").to_numpy(float), y.to_numpy()


def measure_warm_seconds(function):
    function()
    return best_time(function, budget=0.5)


def time_search(X, y, grid=GRID, model="KNeighborsClassifier", **options):
    search = knn_lab.KNNSearchCV(getattr(knn_lab, model)(), grid, n_jobs=-1, **options)
    return measure_warm_seconds(partial(search.fit, X, y))


def time_grid_search(X, y, grid=GRID, model="KNeighborsClassifier", **options):
    k_values = QUICK_K_VALUES if is_quick() and grid is GRID else grid["n_neighbors"]
    search = GridSearchCV(
        getattr(neighbors, model)(),
        grid | {"n_neighbors": k_values},
        n_jobs=-1,
        refit=False,
        **options,
    )
    seconds = best_time(partial(search.fit, X, y), budget=0.5)
    return seconds * len(grid["n_neighbors"]) / len(k_values)


def benchmark_standard_grid():
    ratios = {"GridSearchCV": {}, "hand-written sweep": {}}
    for name in DATASETS:
        X, y = load_arrays(name)
        seconds, work = time_search(X, y), f"KNNSearchCV, 200 candidates, 5 folds: {name} {X.shape}"
        peer_seconds = (
            time_grid_search(X, y),
            best_time(partial(run_hand_written_sweep, X, y), budget=0.5),
        )
        for peer, baseline in zip(ratios, peer_seconds, strict=True):
            ratios[peer][name] = baseline / seconds
            yield Row(
                work, peer, baseline / seconds, detail=f"{seconds:.3f} s against {baseline:.2f} s"
            )
    for peer, by_dataset in ratios.items():
        for label, names in ("all datasets", DATASETS), ("unseen datasets", UNSEEN_DATASETS):
            mean = np.exp(np.mean(np.log([by_dataset[name] for name in names])))
            yield Row(f"KNNSearchCV, geometric mean of {label}", peer, mean)


def benchmark_leave_one_out(name):
    X, y = load_arrays(name)
    seconds = time_search(X, y, {"n_neighbors": GRID["n_neighbors"]}, cv=LeaveOneOut())
    model = knn_lab.NearestNeighbors(n_neighbors=MAX_K)
    baseline = measure_warm_seconds(lambda: model.fit(X).kneighbors())
    work, detail = f"Leave-one-out, k 1-50: {name}", f"{seconds:.3f} s against {baseline:.3f} s"
    yield Row(work, "one of our searches", baseline / seconds, detail=detail)


def compute_max_error(y_true, y_pred):
    return np.abs(y_true - y_pred).max()


def benchmark_scorers():
    custom = make_scorer(compute_max_error, greater_is_better=False)
    grid = {"n_neighbors": range(1, 21)}
    for name, model, scorings in (
        ("concrete", "KNeighborsRegressor", ["r2", "neg_median_absolute_error", custom]),
        ("vehicle", "KNeighborsClassifier", ["roc_auc_ovo", "adjusted_rand_score"]),
        ("spambase", "KNeighborsClassifier", ["f1_macro", "roc_auc", "neg_log_loss"]),
    ):
        X, y = load_arrays(name)
        for scoring in scorings[: 1 if is_quick() else None]:
            baseline = time_grid_search(X, y, grid, model, scoring=scoring)
            ratio = baseline / time_search(X, y, grid, model, scoring=scoring)
            label = "a custom function" if scoring is custom else scoring
            yield Row(f"KNNSearchCV, k 1-20, {label}: {name}", "GridSearchCV", ratio)


def run_benchmarks():
    time_grid_search(
        *load_arrays("concrete"), {"n_neighbors": [1]}, "KNeighborsRegressor"
    )  # starts the workers
    yield from benchmark_scorers()
    yield from benchmark_standard_grid()
    for name in ("letter", "optdigits", "banana"):
        yield from benchmark_leave_one_out(name)


if __name__ == "__main__":
    print_rows(run_benchmarks())
