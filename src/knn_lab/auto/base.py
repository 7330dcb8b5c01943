"""The methods that `TunedModel` and the AutoKNN estimators share."""

from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd
lazy from sklearn.utils import check_array, check_consistent_length, column_or_1d
lazy from sklearn.utils.multiclass import check_classification_targets

from knn_lab.exceptions import UserError
from knn_lab.model.conformal import DEFAULT_LEVEL
from knn_lab.model.model import Model
from knn_lab.utils.text import suggest_choices
lazy from knn_lab.config.schema import Settings
lazy from knn_lab.data.dataset import Dataset
lazy from knn_lab.data.load import load_arrays
lazy from knn_lab.experiment.in_memory import Loader


class ModelMixin:
    """Delegates to a fitted `Model`.

    `X` is a DataFrame of raw columns, or an array of shape (n_queries, n_features_in_).
    """

    _task: ClassVar[str]
    model_: Model
    classes_: np.ndarray
    # After `fit`, the model predicts indices into `classes_`, so that labels of any type survive.
    _predicts_class_indices = False

    def predict(self, X: Any) -> np.ndarray:
        """Return the class label or the target of each row, of shape (n_queries,).

        The class follows a decision rule that is tuned for the scorer, so it need not be the most
        probable one.
        """
        X = self._check_queries(X)
        return self._decode_labels(self.model_.predict(X))

    def explain(self, X: Any) -> pd.DataFrame:
        """Return the training rows behind each prediction, with their weights.

        Returns
        -------
        DataFrame
            A row per query and neighbor; docs/uncertainty.md describes the columns. A query's
            weights sum to 1, and reproduce its prediction before clipping and calibration.
        """
        X = self._check_queries(X)
        explanation = self.model_.explain(X)
        return explanation.assign(target=self._decode_labels(explanation["target"].to_numpy()))

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[np.ndarray, ...]:
        """Find the nearest training rows in the space of `transform`.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
        rows : ndarray of shape (n_queries, n_neighbors)
            Row numbers as a spreadsheet shows them if the model was trained on a text file or a
            workbook, and positions from 0 otherwise.
        """
        X = self._check_queries(X)
        return self.model_.kneighbors(X, n_neighbors)

    def transform(self, X: Any) -> np.ndarray:
        """Return the rows in the heaviest member's learned space, as (n_queries, n_dimensions)."""
        X = self._check_queries(X)
        return self.model_.transform(X)

    def _check_queries(self, X: Any) -> Any:
        """Raise `NotFittedError` before `fit`, and return `X` as the model takes it."""
        raise NotImplementedError

    def _encode_target(self, X: Any, y: Any) -> np.ndarray:
        """Validate `y`. For a classification, set `classes_` and return indices into it as text."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        dtype = np.float64 if self._task == "regression" else None
        y = column_or_1d(check_array(y, dtype=dtype, ensure_2d=False, input_name="y"), warn=True)
        check_consistent_length(X, y)
        if self._task == "regression":
            return y
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        self._predicts_class_indices = True
        return np.array([_format_class_index(i) for i in range(len(self.classes_))])[indices]

    def _make_loader(self, settings: Settings, X: Any, y: Any, **options: Any) -> Loader:
        """Bind `load_arrays` to the rows of `fit`."""
        target = self._encode_target(X, y)
        if self._task != "regression" and (label := settings.dataset.positive_class) is not None:
            names = [str(name) for name in self.classes_]
            if label not in names:
                raise UserError(f"y has no class {label!r}. {suggest_choices(label, names)}")
            settings.dataset.positive_class = _format_class_index(names.index(label))
        settings.dataset.test_path = None

        def load(*, audit: bool, **load_options: Any) -> Dataset:
            return load_arrays(
                X,
                target,
                task=self._task,
                settings=settings.dataset,
                # scikit-learn's contract is that every column of a numeric array is a feature.
                audit=audit and not isinstance(X, np.ndarray),
                **options | load_options,
            )

        return load

    def _decode_labels(self, values: np.ndarray) -> np.ndarray:
        return self.classes_[values.astype(np.intp)] if self._predicts_class_indices else values


class ClassifierMethodsMixin(ModelMixin):
    _task = "classification"

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities, of shape (n_queries, n_classes) as in `classes_`."""
        X = self._check_queries(X)
        return self._align_columns(self.model_.predict_proba(X))

    def predict_set(self, X: Any, level: float = DEFAULT_LEVEL) -> np.ndarray:
        """Return conformal sets, which hold the true class with a probability of at least `level`.

        Returns
        -------
        ndarray of bool, of shape (n_queries, n_classes)
            In the order of `classes_`.
        """
        X = self._check_queries(X)
        return self._align_columns(self.model_.predict_set(X, level))

    def _align_columns(self, values: np.ndarray) -> np.ndarray:
        """Order the model's columns as `classes_`, which scikit-learn's metrics assume is sorted.

        The model orders its classes naturally ("2" before "10"), and lacks those of zero weight.
        """
        aligned = np.zeros((len(values), len(self.classes_)), values.dtype)
        labels = self._decode_labels(self.model_.classes_)
        aligned[:, np.searchsorted(self.classes_, labels)] = values
        return aligned


class RegressorMethodsMixin(ModelMixin):
    _task = "regression"

    def predict_interval(self, X: Any, level: float = DEFAULT_LEVEL) -> tuple[np.ndarray, ...]:
        """Return conformal intervals, which hold the target with a probability of `level`.

        Returns
        -------
        low, high : ndarray of shape (n_queries,)
        """
        X = self._check_queries(X)
        return self.model_.predict_interval(X, level)


def _format_class_index(index: int) -> str:
    """Pad the index with zeros, so that no number in `dataset.missing` matches it."""
    return f"{index:05}"
