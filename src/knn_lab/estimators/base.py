"""The base class of the estimators: input validation, the index, and pickling."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from knn_lab.aggregation.training_set import TrainingSet
from knn_lab.estimators.mixed_columns import (
    add_categorical_mask,
    encode_mixed_columns,
    find_categories,
)
from knn_lab.estimators.validation import check_sample_weight, is_numeric_matrix
from knn_lab.neighbors.metrics import NAN_METRICS
from knn_lab.utils.sklearn_compat import get_training_data


def set_public_module[T](cls: type[T]) -> type[T]:
    """Make pickles refer to the class as `knn_lab.<name>`, which no refactoring changes."""
    cls.__module__ = "knn_lab"
    return cls


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    """An estimator with a `TrainingSet`.

    Its pickle holds the parameters and the training data as plain values. Unpickling rebuilds the
    attributes in `_derived_attributes`.
    """

    _training_set: TrainingSet
    _derived_attributes: tuple[str, ...] = (
        "_training_set",
        "algorithm_",
        "effective_metric_",
        "effective_metric_params_",
    )

    def _set_params_from(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` under their own names, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _check_training_data(self, X: Any) -> Any:
        """Return `X` as a numeric matrix, and record its columns."""
        if isinstance(X, NeighborsBase):
            X = X._training_set.get_rows()
        elif isinstance(X, BaseEstimator):
            X = get_training_data(X)
        elif hasattr(type(X), "get_tree_stats"):  # a KDTree or a BallTree
            X = np.asarray(X.data)
        self._categories = find_categories(X) if self.metric == "gower" else None
        if not is_numeric_matrix(X) or self.metric == "precomputed":
            return self._validate_input(X, reset=True)
        self.n_features_in_ = X.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        return X

    def _fit_index(
        self, X: Any, sample_weight: Any = None, expected_queries: int | None = None
    ) -> None:
        metric_params = self.metric_params
        if self._categories:
            metric_params = add_categorical_mask(metric_params, self._categories)
        # Recorded, since `set_params` after `fit` must not change what unpickling rebuilds.
        self._index_params = {
            "metric": self.metric,
            "p": self.p,
            "metric_params": metric_params,
            "algorithm": self.algorithm,
            "leaf_size": self.leaf_size,
            "expected_queries": expected_queries,
            "expected_k": getattr(self, "n_neighbors", None),
        }
        self._build(X, check_sample_weight(sample_weight, X.shape[0]))

    def _build(self, X: Any, sample_weight: np.ndarray | None) -> None:
        """Set the attributes in `_derived_attributes`."""
        self._training_set = TrainingSet(X, sample_weight, n_jobs=self.n_jobs, **self._index_params)
        index = self._training_set.index
        self.algorithm_ = index.algorithm
        self.effective_metric_ = index.effective_metric
        self.effective_metric_params_ = index.effective_metric_params
        self.n_samples_fit_ = self._training_set.n_samples

    def _check_queries(self, X: Any) -> Any:
        """Return `X` as a numeric matrix. None, which requests leave-one-out, stays None."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        self._training_set.index.n_jobs = self.n_jobs
        if X is None:
            return None
        # scikit-learn's validation takes longer than the search for one row, so numbers skip it.
        array, names = X, getattr(self, "feature_names_in_", None)
        if names is not None:
            is_frame = hasattr(X, "iloc") and getattr(X, "ndim", 0) == 2
            array = X.to_numpy() if is_frame and X.columns.tolist() == names.tolist() else None
        elif type(X) is list and len(X) == 1 and type(X[0]) is list:
            array = np.asarray(X)
        is_valid = is_numeric_matrix(array) and array.shape[1] == self.n_features_in_
        return array if is_valid and not self._categories else self._validate_input(X, reset=False)

    def _validate_input(self, X: Any, reset: bool) -> Any:
        if self._categories:
            validate_data(self, X, reset=reset, skip_check_array=True)
            return encode_mixed_columns(X, self._categories)
        finite = "allow-nan" if self.metric in NAN_METRICS else True
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=finite)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state = {name: state[name] for name in state if name not in self._derived_attributes}
        if self.__sklearn_is_fitted__():
            state["_training_data"] = (
                self._training_set.get_rows(),
                self._training_set.sample_weight,
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        training_data = state.pop("_training_data", None)
        super().__setstate__(state)
        if training_data:
            self._build(*training_data)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_training_set")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self, "aggregation", None) != "local_linear"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric in NAN_METRICS
        return tags
