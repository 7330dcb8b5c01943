"""The base class of the classifiers and regressors."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.plan import get_single_plan
from knn_lab.aggregation.predictions import Predictions
from knn_lab.aggregation.predictor import NeighborPredictor, predict_outputs
from knn_lab.estimators.base import NeighborsBase
from knn_lab.estimators.labels import encode_class_weight
from knn_lab.estimators.queries import KNeighborsMixin
from knn_lab.estimators.validation import check_params, check_targets

MAX_CITED_ROWS = 10


class SupervisedBase(NeighborsBase):
    """An estimator with a `NeighborPredictor` for each output."""

    _derived_attributes = (*NeighborsBase._derived_attributes, "_predictors")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index the training data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Of shape (n_samples, n_samples) if `metric` is "precomputed".
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies the weight of a row as a neighbor. A row of weight 0 is no neighbor.

        Returns
        -------
        self
        """
        self._predictors: list[NeighborPredictor] = []  # a failed fit leaves no model
        check_params(self)
        X = self._check_training_data(X)
        self._fit_encoded(X, *self._encode_targets(check_targets(y, self)), sample_weight)
        predictors, self._predictors = self._predictors, []
        if isinstance(self, KNeighborsMixin):
            self._check_n_neighbors(self.n_neighbors)
        predictors[0].check_plan(get_single_plan(self._get_output_params()[0]))
        self._predictors = predictors
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "_predictors", None))

    def _fit_encoded(
        self,
        X: Any,
        y: list[np.ndarray],
        classes: list[Any],
        sample_weight: Any,
        expected_queries: int | None = None,
    ) -> None:
        """Fit to checked data, as `fit` and each fold of `KNNSearchCV` do.

        For each output, `y` has the targets or class indices, and `classes` the labels or None.
        """
        if len(y[0]) != X.shape[0]:
            counts = [X.shape[0], len(y[0])]
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: {counts}"
            )
        self._y, self._classes = y, classes
        self._fit_index(X, sample_weight, expected_queries)

    def _build(self, X: Any, sample_weight: np.ndarray | None) -> None:
        super()._build(X, sample_weight)
        self._predictors = self._make_predictors()

    def _encode_targets(self, y: np.ndarray) -> tuple[list[np.ndarray], list[Any]]:
        """Return the arguments `y` and `classes` of `_fit_encoded`, and set `outputs_2d_`."""
        raise NotImplementedError

    def _make_predictors(self) -> list[NeighborPredictor]:
        raise NotImplementedError

    def _get_output_params(self) -> list[AggregationParams]:
        """Return the aggregation parameters of each output, from the current parameter values."""
        raise NotImplementedError

    def _make_params(
        self, params: Mapping[str, Any], class_weight: Any = None, classes: Any = None
    ) -> AggregationParams:
        """Convert the estimator parameters `params` for an output with the labels `classes`."""
        has_k = isinstance(self, KNeighborsMixin)
        return AggregationParams(
            params["n_neighbors"] if has_k else None,
            None if has_k else params["radius"],
            "uniform" if params["weights"] is None else params["weights"],
            None if class_weight is None else encode_class_weight(class_weight, classes),
            params["aggregation"],
            params["ridge"],
        )

    def _predict_outputs(self, X: Any, return_proba: bool) -> list[Predictions]:
        queries = self._check_queries(X)
        if isinstance(self, KNeighborsMixin):
            self._check_n_neighbors(self.n_neighbors, leave_one_out=X is None)
            self._check_precomputed_graph(queries, self.n_neighbors)
        return predict_outputs(self._predictors, queries, self._get_output_params(), return_proba)

    def _format_no_neighbors_message(self, has_no_neighbors: Any) -> str:
        rows = np.flatnonzero(has_no_neighbors)
        cited = ", ".join(map(str, rows[:MAX_CITED_ROWS])) + ", ..." * (len(rows) > MAX_CITED_ROWS)
        has_k = isinstance(self, KNeighborsMixin)
        condition = "has a defined distance" if has_k else f"lies within radius={self.radius}"
        return (
            f"No neighbors found for {len(rows)} of {len(has_no_neighbors)} samples "
            f"(rows {cited}): no training row {condition}."
        )
