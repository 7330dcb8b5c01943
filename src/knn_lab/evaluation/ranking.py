"""Ranking metrics (ROC AUC, average precision), computed for all candidates at once."""

from itertools import combinations

import numpy as np

from knn_lab.utils.jit import jit_kernel

ROC_AUC, AVERAGE_PRECISION = range(2)


def compute_ranking_metrics(
    probabilities: np.ndarray,
    positive_rows: np.ndarray,
    negative_rows: np.ndarray,
    weights: np.ndarray | None,
) -> np.ndarray:
    """Return ROC_AUC and AVERAGE_PRECISION (2, n_candidates) of one class's `probabilities`."""
    scores = np.empty((2, probabilities.shape[1]))
    _scan_thresholds(
        *_sort_rows(probabilities, positive_rows, weights),
        *_sort_rows(probabilities, negative_rows, weights),
        scores,
    )
    return scores


def compute_multiclass_auc(
    y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None, method: str, average: str
) -> np.ndarray:
    """Return the mean ROC AUC of each class against the rest ("ovr") or of each pair ("ovo").

    Classes that do not occur in `y` are excluded. `average` is "macro" or "weighted".
    """
    rows = {label: np.flatnonzero(y == label) for label in np.unique(y)}
    if len(rows) < 2:
        return np.full(probabilities.shape[1], np.nan)
    class_sizes = np.bincount(y, weights)
    if method == "ovr":
        contrasts = ((label, y != label) for label in rows)
        sizes = [class_sizes[label] for label in rows]
    else:
        pairs = [pair for a, b in combinations(rows, 2) for pair in ((a, b), (b, a))]
        contrasts = ((a, rows[b]) for a, b in pairs)
        sizes = [class_sizes[a] + class_sizes[b] for a, b in pairs]
    scores = [
        compute_ranking_metrics(probabilities[:, :, label], rows[label], others, weights)[ROC_AUC]
        for label, others in contrasts
    ]
    return np.average(scores, axis=0, weights=sizes if average == "weighted" else None)


def _sort_rows(
    probabilities: np.ndarray, rows: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's ascending probabilities, and the weight that precedes each entry.

    Without `weights`, one row of cumulative weights serves all candidates.
    """
    values = np.ascontiguousarray(probabilities[rows].T)
    if weights is None:
        cumulative = np.arange(values.shape[1] + 1.0)[None]
    else:
        cumulative = np.pad(weights[rows][values.argsort()].cumsum(axis=1), ((0, 0), (1, 0)))
    values.sort()
    return values, cumulative


@jit_kernel
def _scan_thresholds(
    positives: np.ndarray,
    positive_weights: np.ndarray,
    negatives: np.ndarray,
    negative_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write both metrics to `out`. The inputs are the results of `_sort_rows`."""
    n_positives, n_negatives = positives.shape[1], negatives.shape[1]
    for candidate in range(len(positives)):
        positive_sums = positive_weights[min(candidate, len(positive_weights) - 1)]
        negative_sums = negative_weights[min(candidate, len(negative_weights) - 1)]
        positive_total, negative_total = positive_sums[n_positives], negative_sums[n_negatives]
        concordance = precision_sum = 0.0
        start = below = 0
        while start < n_positives:
            threshold = positives[candidate, start]
            stop = start + 1
            while stop < n_positives and positives[candidate, stop] == threshold:
                stop += 1
            while below < n_negatives and negatives[candidate, below] < threshold:
                below += 1
            tie_end = below
            while tie_end < n_negatives and negatives[candidate, tie_end] == threshold:
                tie_end += 1
            weight = positive_sums[stop] - positive_sums[start]
            recalled = positive_total - positive_sums[start]
            concordance += weight * (negative_sums[below] + negative_sums[tie_end]) / 2
            precision_sum += weight * recalled / (recalled + negative_total - negative_sums[below])
            start, below = stop, tie_end
        out[ROC_AUC, candidate] = concordance / (positive_total * negative_total)
        out[AVERAGE_PRECISION, candidate] = precision_sum / positive_total if n_positives else 0.0
