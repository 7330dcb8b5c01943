"""Scores a grid of aggregation parameters from one neighbor search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.plan import AggregationPlan
from knn_lab.aggregation.predictions import Predictions
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.evaluation.scorers import Scorer
from knn_lab.evaluation.vectorized_metrics import StreamingMetric, Targets

MAX_ELEMENTS = 2**23  # predictions and probabilities in memory at once: 64 MB

type InverseTransform = Callable[[np.ndarray], np.ndarray]


@dataclass
class MetricState:
    """What the scorers need from one set of queries."""

    targets: Targets
    no_neighbor_counts: np.ndarray  # (n_candidates,): queries without a neighbor
    sums: dict[int, np.ndarray] = field(default_factory=dict)  # by index of a streaming scorer
    # A metric such as ROC AUC needs all predictions together. They are stored if they fit in
    # MAX_ELEMENTS. Otherwise `predict` repeats the search for a few candidates at a time.
    predictions: Predictions | None = None
    predict: Callable[[AggregationPlan], Predictions] | None = None


class GridEvaluator:
    """Candidates and scorers, prepared once. It holds no results, so threads can share it.

    Parameters
    ----------
    candidates : sequence of AggregationParams, or AggregationPlan
    scorers : sequence of Scorer

    Examples
    --------
    >>> from knn_lab.evaluation.scorers import make_experiment_scorer
    >>> X, y = np.arange(5.0)[:, None], np.arange(5.0)
    >>> scorer = make_experiment_scorer("mae", task="regression")
    >>> evaluator = GridEvaluator([AggregationParams(1), AggregationParams(2)], [scorer])
    >>> evaluator.compute_scores([evaluator.accumulate(NeighborPredictor.fit(X, y), None, y)])
    array([[0.4, 0.6]])
    """

    def __init__(
        self, candidates: Sequence[AggregationParams] | AggregationPlan, scorers: Sequence[Scorer]
    ) -> None:
        if not isinstance(candidates, AggregationPlan):
            candidates = AggregationPlan(candidates)
        self.plan = candidates
        self.scorers = tuple(scorers)
        self._n_candidates = len(self.plan.candidates)
        self._needs_proba = any(scorer.needs_proba for scorer in scorers)
        self._updates: list[Any] = [getattr(scorer.metric, "update", None) for scorer in scorers]
        # Scorers with the same `update`, such as accuracy and F1, use the sums of the first one.
        self._sum_indices = {i: self._updates.index(f) for i, f in enumerate(self._updates) if f}
        self._needs_predictions = None in self._updates

    def accumulate(
        self,
        predictor: NeighborPredictor,
        queries: Any,
        y_true: np.ndarray,
        inverse_transform: InverseTransform | None = None,
        weights: np.ndarray | None = None,
    ) -> MetricState:
        """Predict `queries` for all candidates, and reduce the predictions to a `MetricState`.

        Parameters
        ----------
        predictor : NeighborPredictor
        queries : matrix of shape (n_queries, n_features), None or slice
            None and a slice select training rows for leave-one-out.
        y_true : ndarray of shape (n_queries,)
        inverse_transform : callable, optional
            Maps a regression's predictions to the scale of `y_true`.
        weights : ndarray of shape (n_queries,), optional
            The positive weights of the queries in the scores.
        """
        y = np.ascontiguousarray(y_true, dtype=predictor.y.dtype)
        state = MetricState(
            Targets(y, weights, predictor.n_classes), np.zeros(self._n_candidates, np.int64)
        )
        if self._needs_predictions and len(y) > self._get_block_size(predictor.n_classes):
            state.predict = partial(self._predict, predictor, queries, len(y), inverse_transform)
        for rows, predictions in self.predict_blocks(predictor, queries, len(y), inverse_transform):
            if predictions.has_no_neighbors.any():
                state.no_neighbor_counts += np.count_nonzero(predictions.has_no_neighbors, axis=0)
            targets = Targets(
                y[rows], None if weights is None else weights[rows], predictor.n_classes
            )
            for i in set(self._sum_indices.values()):
                state.sums[i] = self._updates[i](targets, predictions) + state.sums.get(i, 0)
            if self._needs_predictions and not state.predict:
                state.predictions = Predictions(predictions.values, predictions.probabilities)
        return state

    def compute_scores(
        self, states: Sequence[MetricState], errors: list[Exception] | None = None
    ) -> np.ndarray:
        """Return the scores of the queries of all `states`, of shape (n_scorers, n_candidates).

        Scores have their natural sign. If a scorer's function raises, the score is NaN and the
        exception is appended to `errors`.
        """
        errors = [] if errors is None else errors
        y = _concatenate([state.targets.y for state in states])
        weights = _concatenate([state.targets.weights for state in states])
        targets = Targets(y, weights, states[0].targets.n_classes)
        scores = np.empty((len(self.scorers), self._n_candidates))
        for i, scorer in enumerate(self.scorers):
            if isinstance(scorer.metric, StreamingMetric):
                sums: Any = sum(state.sums[self._sum_indices[i]] for state in states)
                scores[i] = scorer.metric.compute(sums, y, weights)
        if self._needs_predictions:
            step = max(1, MAX_ELEMENTS // (len(y) * self._count_outputs(targets.n_classes)))
            for start in range(0, self._n_candidates, step):
                columns = slice(start, start + step)
                parts = [self._select_candidates(state, columns) for state in states]
                predictions = Predictions(*map(_concatenate, zip(*parts, strict=True)))
                for i, scorer in enumerate(self.scorers):
                    if i not in self._sum_indices:
                        scores[i, columns] = scorer.score_grid(targets, predictions, errors)
        return scores

    def predict_blocks(
        self,
        predictor: NeighborPredictor,
        queries: Any,
        n_queries: int,
        inverse_transform: InverseTransform | None = None,
    ) -> Iterator[tuple[slice, Predictions]]:
        """Yield slices of the queries that fit in memory, with the predictions of all candidates.

        The slices depend on the shapes alone, so sums have the same order on every machine.
        """
        step = self._get_block_size(predictor.n_classes)
        for start in range(0, n_queries, step):
            rows = slice(start, min(start + step, n_queries))
            if step >= n_queries:
                block = queries
            elif queries is None or isinstance(queries, slice):
                first = (queries and queries.start) or 0
                block = slice(first + rows.start, first + rows.stop)
            else:
                block = queries[rows]
            size = rows.stop - rows.start
            yield rows, self._predict(predictor, block, size, inverse_transform, self.plan)

    def _count_outputs(self, n_classes: int) -> int:
        """Return the number of elements per query and candidate."""
        return 1 + n_classes * self._needs_proba

    def _get_block_size(self, n_classes: int) -> int:
        return max(1, MAX_ELEMENTS // (self._n_candidates * self._count_outputs(n_classes)))

    def _predict(
        self,
        predictor: NeighborPredictor,
        queries: Any,
        n_queries: int,
        inverse_transform: InverseTransform | None,
        plan: AggregationPlan,
    ) -> Predictions:
        predictions = predictor.predict_grid(queries, plan, self._needs_proba)
        if len(predictions.values) != n_queries:
            raise ValueError(f"Got {len(predictions.values)} queries but {n_queries} targets.")
        if inverse_transform is None:
            return predictions
        return predictions._replace(values=inverse_transform(predictions.values))

    def _select_candidates(self, state: Any, columns: slice) -> tuple[Any, Any]:
        """Return the values and probabilities of the candidates `columns`."""
        if state.predict:
            return state.predict(AggregationPlan(self.plan.candidates[columns]))[:2]
        values, probabilities = state.predictions[:2]
        return values[:, columns], None if probabilities is None else probabilities[:, columns]


def _concatenate(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else np.concatenate(parts)
