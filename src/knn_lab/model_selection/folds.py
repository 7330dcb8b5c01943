"""Scores each group of candidates on each split, with one neighbor search."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from knn_lab.evaluation.grid_evaluator import GridEvaluator
from knn_lab.evaluation.vectorized_metrics import Targets
from knn_lab.model_selection.candidate_groups import CandidateGroup, describe_error
from knn_lab.model_selection.cv_results import CVResultsBuilder
from knn_lab.model_selection.fold_data import FoldData
from knn_lab.model_selection.scorer_adapter import ScorerAdapter
from knn_lab.utils.threads import get_free_thread_count, map_in_threads

TASKS_PER_THREAD = 6  # prepared at a time; each may hold a preprocessed copy of its fold
MIN_ROWS_FOR_INNER_THREADS = 20_000  # with fewer, the serial part of a search dominates


class FoldTask(NamedTuple):
    group: CandidateGroup
    split: int
    train: np.ndarray
    scored: list[np.ndarray]  # the rows of each partition: test, and optionally train
    features: list[Any] | None  # the preprocessor's output for `train` and `scored`
    preprocessing_seconds: float


class FoldResult(NamedTuple):
    """The result of one search. The arrays have the shape (n_plan_candidates, n_splits covered)."""

    scores: list[list[np.ndarray]]  # by partition and scorer, with their natural sign
    has_no_neighbors: list[np.ndarray]  # by partition: whether some query had no neighbor
    n_train: int
    errors: list[Exception]  # raised by the scorers
    seconds: tuple[float, float] = (0, 0)  # to fit and to score


@dataclass
class FoldEvaluator:
    """Writes the scores to `results`, and sets `is_swept` for the candidates that it completes.

    A failure leaves the group to separate fits, which report it as `GridSearchCV` does. `causes`
    lists such failures.
    """

    data: FoldData
    targets: np.ndarray  # class indices or float64 targets
    classes: np.ndarray | None
    scorers: list[ScorerAdapter]
    results: CVResultsBuilder
    is_swept: np.ndarray  # bool (n_candidates,)
    error_score: float | str
    n_jobs: int | None
    causes: list[str] = field(default_factory=list)
    scoring_errors: list[Exception] = field(default_factory=list)

    def evaluate_splits(self, groups: list[CandidateGroup], splits: list[Any]) -> None:
        """Score `groups` on the (train, test) pairs `splits`."""
        for group in groups:
            self.is_swept[group.candidates] = True
        n_threads = get_free_thread_count(self.n_jobs)
        tasks = self._generate_tasks(groups, splits)
        for batch in batched(tasks, TASKS_PER_THREAD * n_threads, strict=False):
            calls = [partial(self._try_call, [task.group], self._run_task, task) for task in batch]
            # One thread per search. Large searches that would leave threads idle use all of them.
            is_large = len(self.targets) >= MIN_ROWS_FOR_INNER_THREADS
            n_concurrent = len(calls) - (len(calls) % n_threads if is_large else 0)
            results = map_in_threads(lambda call: call(), calls[:n_concurrent], self.n_jobs)
            results += [call() for call in calls[n_concurrent:]]
            for task, result in zip(batch, results, strict=True):
                if result:
                    self._record(task.group, slice(task.split, task.split + 1), result)
                    self.results.add_times(task.group.candidates, *result.seconds)

    def evaluate_leave_one_out(self, group: CandidateGroup) -> bool:
        """Score all splits with one search. Return False if that would change a score."""
        if group.preprocessor or len(self.results.partitions) > 1 or not self._is_stable(group):
            return False
        started, rows = time.perf_counter(), np.arange(len(self.targets))
        model = self._try_call([group], self._fit, group, self.data.X, rows, len(rows))
        if model is None:
            return True
        if model._training_set.index.learns_from_rows:
            return False
        fitted = time.perf_counter()
        self.is_swept[group.candidates] = True
        self._try_call([group], self._score_each_row, group, model)
        seconds = fitted - started, time.perf_counter() - fitted
        self.results.add_times(group.candidates, *seconds, len(rows))
        return True

    def _try_call(
        self, groups: list[CandidateGroup], function: Callable[..., Any], *arguments: Any
    ) -> Any:
        # Pipeline steps, metrics and weight functions are user code, which can raise anything.
        try:
            return function(*arguments)
        except Exception as error:
            for group in groups:
                self._reject(group.candidates, describe_error(error))
            return None

    def _reject(self, candidates: Any, cause: str) -> None:
        if len(candidates):
            self.is_swept[candidates] = False
            self.causes.append(cause)

    def _is_stable(self, group: CandidateGroup) -> bool:
        """Return whether no single row changes the set of classes or the most frequent class."""
        if self.classes is None:
            return True
        counts = np.sort(np.bincount(self.targets))
        if any(scorer.needs_proba for scorer in self.scorers) and counts[0] < 2:
            return False
        is_close = len(counts) > 1 and counts[-1] - counts[-2] < 2
        is_close |= self.data.sample_weight is not None  # rows of weight 0 do not count
        return not (is_close and str(group.model.outlier_label) == "most_frequent")

    def _generate_tasks(
        self, groups: list[CandidateGroup], splits: list[Any]
    ) -> Iterator[FoldTask]:
        """Yield the tasks. A fold is preprocessed once for all groups with that preprocessor."""
        all_rows = np.arange(len(self.targets))
        by_preprocessor = defaultdict(list)
        for group in groups:
            by_preprocessor[group.preprocessor_key].append(group)
        for members in by_preprocessor.values():
            for split, selectors in enumerate(splits):
                started, features = time.perf_counter(), None
                train, test = (all_rows[np.asarray(selector)] for selector in selectors)
                scored = [test, train][: len(self.results.partitions)]
                if members[0].preprocessor:
                    # In this thread, since steps may use NumPy's global random state.
                    arguments = members[0], train, scored
                    features = self._try_call(members, self.data.get_features, *arguments)
                    if features is None:
                        break
                seconds = (time.perf_counter() - started) / len(members)
                for group in members:
                    yield FoldTask(group, split, train, scored, features, seconds)

    def _run_task(self, task: FoldTask) -> FoldResult:
        started, group = time.perf_counter(), task.group
        X_train, *features = task.features or self.data.get_features(group, task.train, task.scored)
        model = self._fit(group, X_train, task.train, sum(map(len, task.scored)))
        fitted = time.perf_counter()
        labels, train_classes = self._get_labels(model), self._find_classes(task.train)
        result = FoldResult([], [], len(task.train), [])
        for rows, X in zip(task.scored, features, strict=True):
            # scikit-learn's metrics of probabilities have their own rules for a missing class.
            has_all_classes = labels is None or (
                len(labels) == len(train_classes) == len(self._find_classes(rows))
            )
            scorers, weights = [], None
            for adapter, metric in zip(self.scorers, self._get_metrics(labels), strict=True):
                metric = metric if has_all_classes or not adapter.needs_proba else None
                scorers.append(adapter.make_scorer(rows, metric, labels, train_classes))
                if metric and adapter.sample_weight is not None:
                    weights = np.asarray(adapter.sample_weight, dtype=np.float64)[rows]
            evaluator, queries = GridEvaluator(group.plan, scorers), model._check_queries(X)
            _check_precomputed_graph(model, queries, group)
            predictor = model._predictors[0]
            state = evaluator.accumulate(predictor, queries, self.targets[rows], weights=weights)
            result.scores.append(list(evaluator.compute_scores([state], result.errors)[..., None]))
            result.has_no_neighbors.append(state.no_neighbor_counts[:, None] > 0)
        fit_seconds = task.preprocessing_seconds + fitted - started
        return result._replace(seconds=(fit_seconds, time.perf_counter() - fitted))

    def _score_each_row(self, group: CandidateGroup, model: Any) -> None:
        _check_precomputed_graph(model, None, group)
        rows, predictor = np.arange(len(self.targets)), model._predictors[0]
        labels, classes = self._get_labels(model), self._find_classes(rows)
        scorers = [adapter.make_scorer(rows, None, labels, classes) for adapter in self.scorers]
        blocks = GridEvaluator(group.plan, scorers).predict_blocks(predictor, None, len(rows))
        for block, predictions in blocks:
            targets = Targets(self.targets[block], None, predictor.n_classes)
            result = FoldResult([[]], [predictions.has_no_neighbors.T], len(rows) - 1, [])
            for adapter, metric in zip(self.scorers, self._get_metrics(labels), strict=True):
                arguments = rows[block], metric, labels, classes, result.errors
                result.scores[0].append(adapter.score_each_row(targets, predictions, *arguments).T)
            self._record(group, block, result)

    def _fit(self, group: CandidateGroup, X: Any, rows: np.ndarray, n_queries: int) -> Any:
        """Fit a copy of the group's model, with the class indices of the complete `y`."""
        model = copy(group.model)
        model.n_jobs = self.n_jobs if model.n_jobs is None else model.n_jobs
        if not group.plan.by_radius:
            model.n_neighbors = min(group.plan.search_bound, len(rows))  # guides algorithm="auto"
        weights = self.data.select_param(self.data.sample_weight, rows)
        X = model._check_training_data(X)
        model._fit_encoded(X, [self.targets[rows]], [self.classes], weights, n_queries)
        return model

    def _get_labels(self, model: Any) -> np.ndarray | None:
        return None if self.classes is None else model._labels[0]

    def _find_classes(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices of the classes that occur in `rows`."""
        return rows[:0] if self.classes is None else np.flatnonzero(np.bincount(self.targets[rows]))

    def _get_metrics(self, labels: np.ndarray | None) -> list[Any]:
        n_classes = 0 if self.classes is None else len(self.classes)
        return [adapter.get_vectorized_metric(labels, n_classes) for adapter in self.scorers]

    def _record(self, group: CandidateGroup, splits: slice, result: FoldResult) -> None:
        if result.errors and self.error_score == "raise":
            raise result.errors[0]
        self.scoring_errors += result.errors[:1]
        candidates, columns = np.array(group.candidates), np.array(group.columns)
        if not group.plan.by_radius and group.plan.search_bound > result.n_train:
            is_too_large = np.array([each.n_neighbors for each in group.params]) > result.n_train
            cause = f"n_neighbors exceeds the {result.n_train} training rows of a split."
            self._reject(candidates[is_too_large[columns]], cause)
        for out, by_scorer, has_no_neighbors in zip(
            self.results.scores, result.scores, result.has_no_neighbors, strict=True
        ):
            signed = [
                scores if scorer.sign > 0 else -scores
                for scores, scorer in zip(by_scorer, self.scorers, strict=True)
            ]
            if getattr(group.model, "outlier_label", None) is None and has_no_neighbors.any():
                cause = "No neighbors found for some test samples."
                if self._fails_without_neighbors(group) and self.error_score != "raise":
                    signed = [np.where(has_no_neighbors, self.error_score, each) for each in signed]
                    self.scoring_errors.append(ValueError(cause))
                else:
                    self._reject(candidates[has_no_neighbors.any(axis=1)[columns]], cause)
            for scorer_out, scores in zip(out, signed, strict=True):
                # Leave-one-out accuracy is boolean, which transposes much faster than float64.
                scorer_out[candidates, splits] = np.ascontiguousarray(scores)[columns]

    def _fails_without_neighbors(self, group: CandidateGroup) -> bool:
        """Return whether a separate fit would certainly get `error_score` for such a query."""
        if self.classes is None:  # a user's function might be able to score the NaN predictions
            return all(scorer.is_sklearn_metric for scorer in self.scorers)
        return not any(isinstance(each, dict) for each in group.plan.class_weights)


def _check_precomputed_graph(model: Any, queries: Any, group: CandidateGroup) -> None:
    if model.metric == "precomputed" and not group.plan.by_radius:
        model._check_precomputed_graph(queries, max(each.n_neighbors or 0 for each in group.params))
