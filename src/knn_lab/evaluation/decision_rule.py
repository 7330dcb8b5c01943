"""Tunes the rule that turns class probabilities into labels.

The rule is `argmax(log(probabilities) + offsets)`; with two classes that is a threshold. A label
score depends on the confusion matrix alone. Offsets are compared on the *expected* confusion
matrix, in which a row's true class is mostly replaced by its calibrated probabilities. That matrix
varies far less between samples than the observed one, so small tables do not overfit.
"""

import numpy as np

from knn_lab.evaluation.scorers import Scorer

# Observed labels and probabilities count equally when the rarest class has this many rows.
LABEL_HALF_WEIGHT_ROWS = 500
# Above this, only the prior exponent is tuned, since a pass costs rows x classes^2.
MAX_CLASSES_TUNED_SEPARATELY = 50
MIN_PROBABILITY = 1e-12
MIN_CELL_WEIGHT = 1e-9  # above the rounding error of an emptied cell
SYNTHETIC_ROW_COUNT = 512
REPLICATED_ROW_COUNT = 5000  # for a scorer without `sample_weight`
_PRIOR_EXPONENTS = np.linspace(0, 1, 5)
_OFFSET_STEPS = np.sinh(np.linspace(-3, 3, 41)) * 0.7  # 0.1 apart near 0, and up to 7


def fit_class_offsets(
    scorer: Scorer, y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Find the offsets for which `argmax(log(probabilities) + offsets)` scores best.

    Parameters
    ----------
    scorer : Scorer
    y : ndarray of shape (n_rows,)
        Class codes.
    probabilities : ndarray of shape (n_rows, n_classes)
        Calibrated out-of-fold probabilities.
    weights : ndarray of shape (n_rows,), optional

    Returns
    -------
    ndarray of shape (n_classes,)
        Zeros if `scorer` reads probabilities, since no decision affects it.

    Examples
    --------
    If a missed positive costs 9 times as much as a false alarm, the threshold is 0.1.

    >>> from knn_lab.evaluation.scorers import make_experiment_scorer
    >>> def cost(y_true, y_pred):
    ...     return np.mean(9 * (y_true > y_pred) + (y_true < y_pred))
    >>> rng = np.random.default_rng(0)
    >>> p = rng.random(500)
    >>> y = (rng.random(500) < p).astype(int)
    >>> scorer = make_experiment_scorer(cost, task="classification", classes=[0, 1], y=y)
    >>> offsets = fit_class_offsets(scorer, y, np.column_stack([1 - p, p]))
    >>> print(f"{1 / (1 + np.exp(offsets[1] - offsets[0])):.1f}")
    0.1
    """
    n_classes = probabilities.shape[1]
    if scorer.needs_proba:
        return np.zeros(n_classes)
    logits, soft_labels = _make_soft_labels(y, probabilities, weights)
    class_weights = soft_labels.sum(axis=0)
    # A class without rows keeps the smallest offset: its probability is only a floor.
    is_present = np.bincount(y, minlength=n_classes) > 0
    log_ratios = np.where(is_present, np.log(class_weights.max() / class_weights), 0)
    candidates = np.outer(_PRIOR_EXPONENTS, log_ratios)
    scores = [
        _score_confusion(scorer, _sum_by_decision(soft_labels, (logits + offsets).argmax(axis=1)))
        for offsets in candidates
    ]
    offsets = candidates[np.argmax(scores)]
    if n_classes <= MAX_CLASSES_TUNED_SEPARATELY:
        # The first pass finds each offset's range, and the second refines it on a finer grid.
        codes = [1] if n_classes == 2 else np.flatnonzero(is_present).tolist()
        for steps in _OFFSET_STEPS[::2], _OFFSET_STEPS[10:-10]:
            for code in codes:
                offsets[code] += _find_best_step(scorer, logits + offsets, soft_labels, code, steps)
    return offsets


def _make_soft_labels(
    y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log probabilities and the weight that each row gives to each true class.

    Synthetic rows, together as heavy as one real row, decide where the real rows leave a range of
    offsets tied, as they do for separable classes.
    """
    probabilities = np.maximum(probabilities, MIN_PROBABILITY)
    class_sizes = np.bincount(y)
    rarest_size = class_sizes[class_sizes > 0].min()
    label_fraction = rarest_size / (rarest_size + LABEL_HALF_WEIGHT_ROWS)
    soft_labels = (1 - label_fraction) * probabilities
    soft_labels[np.arange(len(y)), y] += label_fraction
    if weights is not None:
        soft_labels *= (weights / weights.mean())[:, None]
    noise = np.random.default_rng(0).normal(0, 2, (SYNTHETIC_ROW_COUNT, probabilities.shape[1]))
    synthetic = soft_labels.mean(axis=0) * np.exp(noise)
    synthetic /= synthetic.sum(axis=1, keepdims=True)
    return (
        np.log(np.vstack([probabilities, synthetic])),
        np.vstack([soft_labels, synthetic / SYNTHETIC_ROW_COUNT]),
    )


def _sum_by_decision(soft_labels: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Return the confusion matrix, indexed by predicted class and then true class."""
    n_classes = soft_labels.shape[1]
    cells = decisions[:, None] * n_classes + np.arange(n_classes)
    return np.bincount(cells.ravel(), soft_labels.ravel(), n_classes**2).reshape(n_classes, -1)


def _find_best_step(
    scorer: Scorer, logits: np.ndarray, soft_labels: np.ndarray, code: int, steps: np.ndarray
) -> float:
    """Return the best of the ascending `steps` to add to the offset of class `code`."""
    other_logits = np.where(np.arange(logits.shape[1]) == code, -np.inf, logits)
    alternatives = other_logits.argmax(axis=1)
    first_step = np.searchsorted(steps, other_logits.max(axis=1) - logits[:, code])
    confusion = _sum_by_decision(soft_labels, alternatives)
    scores = np.empty(len(steps))
    for index in range(len(steps)):
        rows = first_step == index
        moved = _sum_by_decision(soft_labels[rows], alternatives[rows])
        confusion -= moved
        confusion[code] += moved.sum(axis=0)
        scores[index] = _score_confusion(scorer, confusion)
    best_steps = steps[np.isclose(scores, scores.max(), rtol=1e-12, atol=0)]
    return float(best_steps[np.abs(best_steps).argmin()])


def _score_confusion(scorer: Scorer, confusion: np.ndarray) -> float:
    """Return the signed score of a confusion matrix, or -inf if it is undefined."""
    if scorer.accepts_weights:
        predicted, true = np.nonzero(confusion > MIN_CELL_WEIGHT)
        score = scorer.score_or_nan(true, predicted, weights=confusion[predicted, true])
    else:
        # Cumulative rounding within each true class keeps the class sizes fixed.
        cumulative = np.rint(confusion.cumsum(axis=0) * REPLICATED_ROW_COUNT / confusion.sum())
        counts = np.diff(cumulative, axis=0, prepend=0).clip(0).astype(np.intp)
        predicted, true = np.divmod(np.arange(counts.size).repeat(counts.ravel()), len(counts))
        score = scorer.score_or_nan(true, predicted)
    return scorer.sign * score if np.isfinite(score) else -np.inf
