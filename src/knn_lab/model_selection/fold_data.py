"""Selects and preprocesses the rows of one split."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from knn_lab.estimators.validation import is_numeric_matrix
from knn_lab.model_selection.candidate_groups import CandidateGroup
from knn_lab.utils.sklearn_compat import select_rows


class FoldData:
    """The arguments of `KNNSearchCV.fit`. `model_prefix` is that of the last step's parameters."""

    def __init__(self, X: Any, y: Any, fit_params: dict[str, Any], model_prefix: str) -> None:
        self.X, self._y = X, y
        self.sample_weight = fit_params.get(f"{model_prefix}sample_weight")
        self._step_params = {
            name: value for name, value in fit_params.items() if not name.startswith(model_prefix)
        }

    @cached_property
    def _array(self) -> Any:
        """`X`, as a C-ordered array if it is numeric, so that no split has to validate it."""
        X = self.X
        if (
            hasattr(X, "iloc")
            and X.ndim == 2
            and all(isinstance(each, np.dtype) for each in X.dtypes)
        ):
            X = X.to_numpy()
        return np.ascontiguousarray(X) if is_numeric_matrix(X) else self.X

    def get_features(
        self, group: CandidateGroup, train: np.ndarray, scored: list[np.ndarray]
    ) -> list[Any]:
        """Return the model's input for the rows `train`, and then for each element of `scored`."""
        if not group.preprocessor:
            if group.model.metric != "precomputed":
                return [select_rows(self._array, rows) for rows in (train, *scored)]
            return [self._select_distances(rows, train) for rows in (train, *scored)]
        # Each matrix is a copy, since a step may transform in place.
        is_pairwise = get_tags(group.preprocessor).input_tags.pairwise
        X_train, *others = (
            self._select_distances(rows, train) if is_pairwise else select_rows(self.X, rows)
            for rows in (train, *scored)
        )
        preprocessor = clone(group.preprocessor)
        params = {
            name: self.select_param(value, train) for name, value in self._step_params.items()
        }
        X_train = preprocessor.fit_transform(X_train, select_rows(self._y, train), **params)
        return [X_train, *map(preprocessor.transform, others)]

    def select_param(self, value: Any, rows: np.ndarray) -> Any:
        """Return the elements `rows` of a fit parameter that has one per sample, else `value`."""
        shape = getattr(value, "shape", (len(value),) if isinstance(value, list | tuple) else ())
        return select_rows(value, rows) if shape[:1] == (len(self._y),) else value

    def _select_distances(self, rows: np.ndarray, train: np.ndarray) -> Any:
        if getattr(self._array, "shape", None) != (len(self._y), len(self._y)):
            raise ValueError("Precomputed distances must be a square array or sparse matrix.")
        return self._array[np.ix_(rows, train)]
