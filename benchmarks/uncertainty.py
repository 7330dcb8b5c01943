"""The width of prediction intervals, against MAPIE's conformalized quantile regression (CQR).

Each method's intervals are widened or narrowed until they cover `LEVEL` of the test rows, so the
widths compare at equal coverage. CQR gets the better of two LightGBM configurations on each table.
"""

import logging
import warnings
from statistics import geometric_mean

import numpy as np
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.model_selection import train_test_split

from benchmarks.accuracy_tables import HELD_OUT_REGRESSION, TableSplit, split_table
from benchmarks.timing import Row, is_quick, print_rows
from knn_lab import AutoKNNRegressor
from knn_lab.model.checks import FlaggedRowsWarning

LEVEL = 0.9
BISECTION_STEPS = 10
QUICK_TABLE_COUNT = 5
LIGHTGBM_CONFIGS = ({}, {"num_leaves": 8, "learning_rate": 0.05, "n_estimators": 300})
PEER = "MAPIE's CQR on LightGBM"


def run() -> list[Row]:
    names = HELD_OUT_REGRESSION[: QUICK_TABLE_COUNT if is_quick() else None]
    rows = [_compare_widths(name) for name in names]
    ratio = geometric_mean(row.ratio for row in rows)
    return [*rows, Row("the peer's interval width over ours, geometric mean", PEER, ratio)]


def _compare_widths(name: str) -> Row:
    split = split_table(name, seed=0)
    width, coverage = _measure_knn_lab(split)
    peer_width, peer_coverage = min(_measure_cqr(split, config) for config in LIGHTGBM_CONFIGS)
    detail = f"coverage at level {LEVEL}: {coverage:.1%}, the peer's {peer_coverage:.1%}"
    return Row(
        f"the peer's interval width over ours, {name}", PEER, peer_width / width, detail=detail
    )


def _measure_knn_lab(split: TableSplit) -> tuple[float, float]:
    """Return the mean width at equal coverage, and the coverage at the nominal level."""
    model = AutoKNNRegressor().fit(split.X_train, split.y_train)

    def measure_level(level: float) -> tuple[float, float]:
        with warnings.catch_warnings(action="ignore", category=FlaggedRowsWarning):
            low, high = model.predict_interval(split.X_test, level)
        return np.mean(high - low), np.mean((low <= split.y_test) & (split.y_test <= high))

    lower, upper = 0.5, 0.999
    for _ in range(BISECTION_STEPS):
        middle = (lower + upper) / 2
        lower, upper = (middle, upper) if measure_level(middle)[1] < LEVEL else (lower, middle)
    return measure_level(upper)[0], measure_level(LEVEL)[1]


def _measure_cqr(split: TableSplit, config: dict) -> tuple[float, float]:
    X_fit, X_conformal, y_fit, y_conformal = train_test_split(
        split.X_train, split.y_train, random_state=0
    )
    booster = LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1, n_jobs=1, **config)
    regressor = ConformalizedQuantileRegressor(booster, confidence_level=LEVEL)
    regressor.fit(X_fit, y_fit).conformalize(X_conformal, y_conformal)
    low, high = regressor.predict_interval(split.X_test)[1][:, :, 0].T
    excesses = np.maximum(low - split.y_test, split.y_test - high)
    margin = np.quantile(excesses, LEVEL, method="inverted_cdf")
    return np.mean(np.maximum(high - low + 2 * margin, 0)), np.mean(excesses <= 0)


if __name__ == "__main__":
    logging.disable(logging.INFO)  # MAPIE reports each crossing of quantiles
    print_rows(run())
