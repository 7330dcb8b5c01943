"""A finished trial: one feature transform, and the scores of its aggregation grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knn_lab.config.parameters import Params
from knn_lab.tuning.aggregation_grid import AggregationGrid

TIE_TOLERANCE = 1e-12  # relative; closer means differ only by the order of summation


@dataclass(frozen=True)
class Trial:
    """The cross-validation scores of every candidate that shares one feature transform.

    Attributes
    ----------
    study : str
        "geometry", or "final" for a finalist of a subsampled search, scored on all rows.
    number : int
        The trial's number, from 0.
    transform_params : dict
        The transform parameters that apply.
    grid : AggregationGrid
        The aggregation parameters of the candidates.
    signed_scores : ndarray of shape (n_candidates, n_scored_folds)
        The scores, signed so that greater is better. NaN where the scorer failed.
    pruned : bool
        Whether the pruner stopped it before the last fold.
    seconds : float
        Its fraction of its batch's wall time.
    rows : int
        The number of training rows in the study.
    error : str or None
        Why some or all candidates have no score.
    """

    study: str
    number: int
    transform_params: Params
    grid: AggregationGrid
    signed_scores: np.ndarray
    pruned: bool
    seconds: float
    rows: int
    error: str | None = None

    @cached_property
    def means(self) -> np.ndarray:
        """The mean signed score of each candidate."""
        return self.signed_scores.mean(axis=1)

    @property
    def state(self) -> str:
        """One of "complete", "pruned" and "failed"."""
        return "failed" if np.isnan(self.means).all() else "pruned" if self.pruned else "complete"

    @cached_property
    def best_index(self) -> int:
        """The index of the best candidate: of tied ones the middle, far from a plateau's edge."""
        tied = np.flatnonzero(ties_or_beats(self.means, self.best_signed_score))
        return int(tied[(len(tied) - 1) // 2])

    @cached_property
    def best_signed_score(self) -> float:
        """The highest of `means`."""
        return compute_best_mean(self.signed_scores)

    def get_params(self, candidate: int) -> Params:
        """Return the aggregation and transform parameters of the candidate at that index."""
        return self.grid.candidates[candidate] | self.transform_params

    def get_curve(self, candidate: int) -> list[tuple[float, float]]:
        """Return (size, mean signed score) of the candidates that differ only in k or radius."""
        name, params = self.grid.size_name, self.grid.candidates[candidate]
        return [
            (other[name], float(mean))
            for other, mean in zip(self.grid.candidates, self.means, strict=True)
            if other == params | {name: other[name]} and not np.isnan(mean)
        ]


def compute_best_mean(signed_scores: np.ndarray) -> float:
    """Return the highest mean over folds, or NaN if no candidate has one."""
    return float(np.fmax.reduce(signed_scores.mean(axis=1), initial=np.nan))


def ties_or_beats(signed_scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return a mask of the scores that reach `threshold`, up to rounding."""
    return signed_scores >= threshold - TIE_TOLERANCE * abs(threshold)
