import numpy as np
import pandas as pd
import pytest

from knn_lab.results.candidates import find_rising_edges, select_best_curves

FOLD_OFFSETS = np.array([-0.02, -0.01, 0, 0.01, 0.02])  # a standard error of 0.007
K_VALUES = (1, 2, 4, 8, 16, 30, 32)


def make_candidates(score_function, p_values=(2,), sign=1):
    table = pd.DataFrame(
        {"trial": trial, "state": "complete", "rows": 100, "p": p, "n_neighbors": k}
        for trial, p in enumerate(p_values)
        for k in K_VALUES
    )
    scores = score_function(table.n_neighbors, table.p.astype(float)).to_numpy()
    folds = pd.DataFrame(sign * (scores[:, None] + FOLD_OFFSETS)).add_prefix("fold_")
    is_selected = table.index == scores.argmax()
    return table.join(folds).assign(mean_score=sign * scores, selected=is_selected)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("score_function", "expected"),
    [
        (lambda k, p: 0.05 * np.log2(k), {"n_neighbors": "high"}),
        (lambda k, p: -0.05 * np.log2(k), {"n_neighbors": "low"}),
        (lambda k, p: 0.8 - 0.1 / k, {}),  # the last k wins, on a plateau
        (lambda k, p: -abs(k - 30) / 100, {}),  # near the top, but not the last value
    ],
)
def test_find_rising_edges_of_k(score_function, expected, sign):
    assert find_rising_edges(make_candidates(score_function, sign=sign), sign, 80) == expected


def test_find_rising_edges_ignores_k_at_fold_size():
    assert find_rising_edges(make_candidates(lambda k, p: 0.05 * np.log2(k)), 1, 32) == {}


@pytest.mark.parametrize(
    ("slope", "p_values", "expected"),
    [
        (-0.1, (1, 2, 3), {"p": "low"}),
        (0.1, (1, 2, 3), {"p": "high"}),
        (-0.001, (1, 2, 3), {}),
        (0.1, (1, 2, "inf"), {}),
    ],
)
def test_find_rising_edges_of_p(slope, p_values, expected):
    candidates = make_candidates(lambda k, p: slope * p.clip(0, 9) - abs(k - 8) / 100, p_values)
    assert find_rising_edges(candidates, 1, 80) == expected


def test_find_rising_edges_ignores_p_of_another_transform():
    candidates = make_candidates(lambda k, p: 0.1 * p - abs(k - 8) / 100, (1, 2))
    assert find_rising_edges(candidates.assign(projection="nca", blend=np.nan), 1, 80) == {
        "p": "high"
    }
    projections = np.where(candidates.p == 1, "additive", "nca")
    assert find_rising_edges(candidates.assign(projection=projections), 1, 80) == {}


def test_find_rising_edges_measures_rise_per_doubling():
    candidates = make_candidates(lambda k, p: 0.005 * np.log2(k))
    assert find_rising_edges(candidates[candidates.n_neighbors.isin([2, 32])], 1, 80) == {}


def test_find_rising_edges_ignores_p_of_centroids():
    candidates = make_candidates(lambda k, p: 0.1 * p - abs(k - 8) / 100, (1, 2))
    centroids = candidates.rename(columns={"n_neighbors": "shrink_threshold"})
    assert find_rising_edges(centroids, 1, 80) == {}


def test_select_best_curves_keeps_means_beside_local_linear():
    means = make_candidates(lambda k, p: k / 1000).assign(aggregation="mean", selected=False)
    fits = means[-1:].assign(aggregation="local_linear")
    parts = [means, fits.assign(ridge=0.1), fits.assign(ridge=1.0, selected=True)]
    curves = select_best_curves(pd.concat(parts, ignore_index=True))
    assert curves.ridge.fillna(0).value_counts().to_dict() == {0: len(K_VALUES), 1: 1}
