"""Queries on the table of candidates (candidates.csv)."""

from typing import Literal

import numpy as np
import pandas as pd

from knn_lab.config.parameters import AGGREGATION_PARAMETERS, TRANSFORM_PARAMETERS
from knn_lab.results.formatting import SIZE_PARAMETER_TITLES


def get_best_candidate(candidates: pd.DataFrame) -> pd.Series:
    return candidates[candidates["selected"]].iloc[0]


def get_size_parameter(candidates: pd.DataFrame) -> str:
    """Return "n_neighbors", "radius" or "shrink_threshold"."""
    return next(name for name in SIZE_PARAMETER_TITLES if name in candidates)


def select_best_curves(candidates: pd.DataFrame) -> pd.DataFrame:
    """Return the candidates that differ from the best one only in size and `weights`.

    A local linear fit is tried at few sizes, so the weighted means are returned beside it.
    Where an earlier stage of a staged search fixed the size, they are that stage's candidates.
    """
    best, size_name = get_best_candidate(candidates), get_size_parameter(candidates)
    complete = candidates[candidates["state"] == "complete"]
    size_counts = complete.groupby("trial")[size_name].nunique()
    is_fixed_earlier = size_counts[best["trial"]] == 1 < size_counts.max()
    trial = size_counts.idxmax() if is_fixed_earlier else best["trial"]
    curves = complete[complete["trial"] == trial]
    for name in AGGREGATION_PARAMETERS:
        if name in curves and name not in (size_name, "weights", "aggregation"):
            is_equal = (curves[name].map(str) == str(best[name])) | curves[name].isna()
            curves = curves[is_equal] if is_equal.any() else curves
    return curves.sort_values(size_name, kind="stable")


def find_rising_edges(
    candidates: pd.DataFrame, sign: int, max_n_neighbors: int
) -> dict[str, Literal["low", "high"]]:
    """Find the parameters whose best value probably lies beyond the values that were tried.

    The best value must be the lowest or highest one tried, and the score must have risen by more
    than its standard error over the last factor of two before it.
    """
    best = get_best_candidate(candidates)
    fold_scores = best.filter(regex=r"^fold_\d+$").dropna().to_numpy(float)
    if len(fold_scores) < 2:
        return {}
    standard_error = fold_scores.std(ddof=1) / np.sqrt(len(fold_scores))
    # A trial that differs in another transform parameter too says nothing about p.
    fixed = [name for name in ("state", "rows", *TRANSFORM_PARAMETERS) if name in best.index]
    fixed.remove("p")
    is_equal = (candidates[fixed] == best[fixed]) | (candidates[fixed].isna() & best[fixed].isna())
    comparable = candidates[is_equal.all(axis=1)]
    curves = select_best_curves(candidates)
    if "aggregation" in curves:
        curves = curves[curves["aggregation"] == best["aggregation"]]
    tried = {get_size_parameter(candidates): curves}
    if "shrink_threshold" not in tried:  # a centroid is defined for p=1 and p=2 only
        tried["p"] = comparable

    edges: dict[str, Literal["low", "high"]] = {}
    for name, table in tried.items():
        value, values = float(best[name]), table[name].astype(float)
        # Radii are chosen per trial; the other parameters' ranges are common to all trials.
        all_values = values if name == "radius" else candidates[name].astype(float)
        profile = (sign * table["mean_score"]).groupby(values).max().dropna()
        if value not in profile.index or len(profile) < 2 or not 0 < value < np.inf:
            continue
        side: Literal["low", "high"]
        if value == all_values.max() and (name != "n_neighbors" or value < max_n_neighbors):
            side, inner = "high", profile.loc[: max(value / 2, profile.index[0])]
        elif value == all_values.min():
            side, inner = "low", profile.loc[min(value * 2, profile.index[-1]) :]
        else:
            continue
        # Where the values are far apart, the rise is spread over their doublings.
        doublings = abs(np.log2(np.clip(inner.idxmax() / value, 1e-3, 1e3)))
        if (profile[value] - inner.max()) / max(doublings, 1) > standard_error:
            edges[name] = side
    return edges
