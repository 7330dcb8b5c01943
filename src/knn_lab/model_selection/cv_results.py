"""Collects the scores and times of all candidates in the layout of `cv_results_`."""

import warnings
from collections import defaultdict
from typing import Any

import numpy as np

TIME_NAMES = ("fit_time", "score_time")


class CVResultsBuilder:
    """`partitions` is ["test"] or ["test", "train"], and `scorer_names` is ["score"] for one."""

    def __init__(
        self, partitions: list[str], scorer_names: list[str], n_candidates: int, n_splits: int
    ) -> None:
        self.partitions, self.scorer_names, self.n_splits = partitions, scorer_names, n_splits
        self.scores = np.empty((len(partitions), len(scorer_names), n_candidates, n_splits))
        self._time_moments = np.zeros((2, len(TIME_NAMES), n_candidates))  # E[t] and E[t^2]

    def add_times(
        self, candidates: list[int], fit_seconds: float, score_seconds: float, n_splits: int = 1
    ) -> None:
        """Divide the times equally among `candidates` and `n_splits` splits."""
        times = np.array([[fit_seconds], [score_seconds]]) / (len(candidates) * n_splits)
        self._time_moments[:, :, candidates] += (
            np.array([times, times**2]) * n_splits / self.n_splits
        )

    def copy_results(self, candidates: np.ndarray, cv_results: dict[str, Any]) -> None:
        """Take the results of `candidates` from the first rows of another search's results."""
        rows = slice(len(candidates))
        for partition, by_scorer in zip(self.partitions, self.scores, strict=True):
            for name, scores in zip(self.scorer_names, by_scorer, strict=True):
                for split in range(self.n_splits):
                    scores[candidates, split] = cv_results[f"split{split}_{partition}_{name}"][rows]
        for i, name in enumerate(TIME_NAMES):
            mean, std = cv_results[f"mean_{name}"][rows], cv_results[f"std_{name}"][rows]
            self._time_moments[:, i, candidates] = mean, mean**2 + std**2

    def build(self, candidates: list[dict[str, Any]]) -> dict[str, Any]:
        """Return `cv_results_`, with the keys in the order of `GridSearchCV`."""
        results: dict[str, Any] = {}
        for name, mean, mean_square in zip(TIME_NAMES, *self._time_moments, strict=True):
            results[f"mean_{name}"] = mean
            results[f"std_{name}"] = np.sqrt(np.maximum(mean_square - mean**2, 0))
        results |= _make_param_columns(candidates)
        results["params"] = candidates
        for i, name in enumerate(self.scorer_names):
            for partition, scores in zip(self.partitions, self.scores[:, i], strict=True):
                key = f"{partition}_{name}"
                split_keys = [f"split{split}_{key}" for split in range(self.n_splits)]
                results.update(zip(split_keys, scores.T, strict=True))
                mean = results[f"mean_{key}"] = scores.mean(axis=1)
                if not np.isfinite(mean).all():
                    message = f"One or more of the {partition} scores are non-finite: {mean}"
                    warnings.warn(message, stacklevel=2)
                results[f"std_{key}"] = scores.std(axis=1, mean=mean[:, None])
                if partition == "test":
                    losses = np.where(np.isnan(mean), np.inf, -mean)
                    ranks = 1 + np.searchsorted(np.sort(losses), losses)
                    results[f"rank_{key}"] = ranks.astype(np.int32)
        return results


def _make_param_columns(candidates: list[dict[str, Any]]) -> dict[str, np.ma.MaskedArray]:
    """Return one column per parameter, masked for the candidates that do not set it."""
    values_by_name: dict[str, dict[int, Any]] = defaultdict(dict)
    for i, params in enumerate(candidates):
        for name, value in params.items():
            values_by_name[name][i] = value
    columns = {}
    for name, by_candidate in values_by_name.items():
        values = np.fromiter(by_candidate.values(), object, len(by_candidate))
        if all(
            issubclass(each, int | float | np.number | np.bool) for each in set(map(type, values))
        ):
            values = np.array(values.tolist())
        data, mask = np.zeros(len(candidates), values.dtype), np.ones(len(candidates), bool)
        data[list(by_candidate)], mask[list(by_candidate)] = values, False
        columns[f"param_{name}"] = np.ma.MaskedArray(data, mask)
    return columns
