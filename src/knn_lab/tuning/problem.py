"""The input of a study: training rows, their cross-validation folds and a scorer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from knn_lab.config.schema import Settings
from knn_lab.data.dataset import Dataset
from knn_lab.evaluation.scorers import Scorer
from knn_lab.evaluation.splits import make_folds
from knn_lab.exceptions import UserError
from knn_lab.utils.cache import ThreadSafeCache

# Folds repeat until they hold about this many rows, at most this many times. Networks cost more.
REPEAT_LIMITS, NEURAL_REPEAT_LIMITS = (1000, 4), (400, 2)
MAX_VALIDATION_ROWS = 10_000  # per fold; more would not change the ranking of the top trials
RARE_CLASS_ROWS = 100


@dataclass(frozen=True)
class Fold:
    """The dataset indices of one fold. `valid` is None for leave-one-out over `train`."""

    train: np.ndarray
    valid: np.ndarray | None

    @property
    def scored_rows(self) -> np.ndarray:
        """The rows that are predicted."""
        return self.train if self.valid is None else self.valid


@dataclass(frozen=True)
class TuningProblem:
    """The shared state of all tasks. A worker receives it once and fills its caches.

    Parameters
    ----------
    dataset : Dataset
    rows : ndarray of shape (n_rows,)
        The indices of the rows of `dataset` that the study may use.
    folds : list of Fold
        May be empty if `select_rows` or `with_folds` follows.
    scorer : Scorer
    settings : Settings
    callables : dict
        The user's metric and weight functions, by import path.
    """

    dataset: Dataset
    rows: np.ndarray
    folds: list[Fold]
    scorer: Scorer
    settings: Settings
    callables: dict[str, Callable[..., Any]]
    trainers: ThreadSafeCache = field(default_factory=ThreadSafeCache, init=False)
    evaluators: ThreadSafeCache = field(default_factory=lambda: ThreadSafeCache(16), init=False)
    members: ThreadSafeCache = field(default_factory=lambda: ThreadSafeCache(1), init=False)

    @property
    def sign(self) -> int:
        """The factor that converts a score to a signed score, for which greater is better."""
        return self.scorer.sign

    @property
    def min_train_size(self) -> int:
        """The number of training rows in the smallest fold."""
        return min(len(fold.train) - (fold.valid is None) for fold in self.folds)

    @property
    def scored_rows(self) -> np.ndarray:
        """The predicted rows of all folds, in fold order."""
        return np.concatenate([fold.scored_rows for fold in self.folds])

    def get_weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the weights of `rows`, or None if the dataset has none."""
        return None if self.dataset.weights is None else self.dataset.weights[rows]

    def select_rows(self, rows: np.ndarray) -> TuningProblem:
        """Return the same problem on `rows`, with folds as the settings describe them."""
        dataset, split = self.dataset, self.settings.split
        if split.name == "loo":
            has_dependence = dataset.groups is not None or dataset.times is not None
            if has_dependence or split.splitter or self.settings.model.name == "centroid":
                raise UserError(
                    "split=loo leaves single rows out of one search. It cannot serve split.group, "
                    "split.time, split.splitter or model=centroid: use split=holdout."
                )
            return replace(self, rows=rows, folds=[Fold(rows, None)])
        is_neural = "neural" in self.settings.search_space.get_choices()["projection"]
        row_count, max_repeats = NEURAL_REPEAT_LIMITS if is_neural else REPEAT_LIMITS
        repeats = split.repeats or int(np.clip(round(row_count / len(rows)), 1, max_repeats))
        pairs = make_folds(dataset.take(rows), split, self.settings.seed, repeats)
        return self.with_folds(rows, [Fold(rows[train], rows[valid]) for train, valid in pairs])

    def with_folds(self, rows: np.ndarray, folds: list[Fold]) -> TuningProblem:
        """Return the same problem on `rows`, with those of `folds` where the scorer is defined."""
        usable_folds = [fold for fold in folds if self._can_score(fold)]
        if not usable_folds:
            raise UserError(
                f"scorer={self.scorer.name} is undefined on every validation fold: each has too "
                "few rows, or lacks a class. Lower split.folds, or use split=loo or another scorer."
            )
        return replace(self, rows=rows, folds=usable_folds)

    def subsample_rows(self) -> TuningProblem:
        """Return the problem on `study.sample_rows` rows in the same folds; itself if fewer."""
        size = self.settings.study.sample_rows
        if size is None or len(self.rows) <= size:
            return self
        rows = self._sample_rows(self.rows, size)
        folds = [
            Fold(
                _intersect_rows(fold.train, rows),
                None if fold.valid is None else _intersect_rows(fold.valid, rows),
            )
            for fold in self.folds
        ]
        return self.with_folds(rows, folds)

    def limit_validation_rows(self) -> TuningProblem:
        """Return the problem with all training rows and about `MAX_VALIDATION_ROWS` per fold."""
        folds = [
            fold
            if fold.valid is None
            else Fold(fold.train, self._sample_rows(fold.valid, MAX_VALIDATION_ROWS))
            for fold in self.folds
        ]
        return self.with_folds(self.rows, folds)

    def _sample_rows(self, rows: np.ndarray, size: int) -> np.ndarray:
        """About `size` of the rows, in order, and some more where a class would nearly vanish."""
        shuffled = np.random.default_rng(self.settings.seed).permutation(rows)
        is_selected = np.arange(len(rows)) < size
        if self.dataset.schema.task != "regression":
            y = self.dataset.y[shuffled]
            by_class = np.argsort(y, kind="stable")
            rank_in_class = np.arange(len(y)) - np.searchsorted(y[by_class], y[by_class])
            min_class_size = min(RARE_CLASS_ROWS, size // (4 * len(self.dataset.schema.classes)))
            is_selected[by_class[rank_in_class < min_class_size]] = True
        return np.sort(shuffled[is_selected])

    def _can_score(self, fold: Fold) -> bool:
        """Whether even perfect predictions have a score: ROC AUC has none on a single class."""
        if fold.valid is None:
            return True
        if not len(fold.train) or not len(fold.valid):
            return False
        if self.scorer.function is not None:
            return True
        y = self.dataset.y[fold.valid]
        one_hot = None
        if self.scorer.needs_proba:
            one_hot = (y[:, None] == np.arange(self.scorer.n_classes)).astype(np.float64)
        try:
            return not np.isnan(self.scorer.score(y, y, one_hot))
        except UserError:  # Poisson deviance refuses a prediction of 0, even a right one
            return True


def _intersect_rows(rows: np.ndarray, kept_rows: np.ndarray) -> np.ndarray:
    return rows[np.isin(rows, kept_rows)]
