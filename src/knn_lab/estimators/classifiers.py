"""Classification by the k nearest rows, or by the rows within a radius."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.estimators.base import set_public_module
from knn_lab.estimators.labels import encode_labels, encode_outlier_label
from knn_lab.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from knn_lab.estimators.supervised import SupervisedBase


class NeighborsClassifier(ClassifierMixin, SupervisedBase):
    """The base class of both classifiers."""

    _derived_attributes = (*SupervisedBase._derived_attributes, "_labels")

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the largest weight among the neighbors.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None predicts each training row from all other rows.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        outputs = zip(self._predict_classes(X, return_proba=False), self._labels, strict=True)
        columns = [labels[predictions.values] for predictions, labels in outputs]
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def predict_proba(self, X: Any) -> Any:
        """Predict each class's fraction of the neighbors' weight.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None predicts each training row from all other rows.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one per output
            The columns are in the order of `classes_`.
        """
        results, outputs = [], self._predict_classes(X, return_proba=True)
        for predictions, classes, labels in zip(outputs, self._classes, self._labels, strict=True):
            if len(labels) > len(classes) and predictions.has_no_neighbors.any():
                warnings.warn(
                    f"Outlier label {labels[-1]} is not in training classes. "
                    "All class probabilities of outliers will be assigned with 0.",
                    stacklevel=2,
                )
            results.append(predictions.probabilities[:, : len(classes)])
        return results if self.outputs_2d_ else results[0]

    def _predict_classes(self, X: Any, return_proba: bool) -> list[Any]:
        outputs: list[Any] = self._predict_outputs(X, return_proba)
        for output, predictions in enumerate(outputs):
            has_outlier_label = self._predictors[output].outlier is not None
            if not has_outlier_label and np.count_nonzero(predictions.has_no_neighbors):
                self._predict_class_prior(output, predictions)
        return outputs

    def _predict_class_prior(self, output: int, predictions: Any) -> None:
        """Fill in the queries without neighbors from a dict `class_weight`, or raise.

        scikit-learn's estimator checks expect such a dict to determine the prediction.
        """
        cause = self._format_no_neighbors_message(predictions.has_no_neighbors)
        fix = 'Set outlier_label to the class that they should get, or to "most_frequent".'
        class_weight = self._get_output_params()[output].class_weight
        predictor = self._predictors[output]
        prior: np.ndarray = np.zeros(predictor.n_classes)
        if isinstance(class_weight, Mapping):
            weights = [class_weight.get(i, 1.0) for i in range(len(prior))]
            prior = np.bincount(predictor.y, predictor.sample_weight, len(prior)) * weights
        if not prior.any():
            raise ValueError(f"{cause} {fix}")
        warnings.warn(f"{cause} They get the class that class_weight favors. {fix}", stacklevel=4)
        predictions.values[predictions.has_no_neighbors] = prior.argmax()
        if predictions.probabilities is not None:
            predictions.probabilities[predictions.has_no_neighbors] = prior / prior.sum()

    def _encode_targets(self, y: np.ndarray) -> tuple[list[np.ndarray], list[Any]]:
        self.outputs_2d_ = y.ndim == 2 and y.shape[1] > 1
        columns = (
            list(y.T) if self.outputs_2d_ else [y if y.ndim == 1 else column_or_1d(y, warn=True)]
        )
        classes, indices = map(list, zip(*map(encode_labels, columns), strict=True))
        self.classes_ = classes if self.outputs_2d_ else classes[0]
        return indices, classes

    def _fit_index(self, *arguments: Any) -> None:
        self._outlier_labels = self._split_by_output("outlier_label")  # for unpickling, too
        super()._fit_index(*arguments)

    def _make_predictors(self) -> list[NeighborPredictor]:
        self._labels, predictors, outliers = (
            [],
            [],
            [],
        )  # `_labels` adds an outlier that is no class
        for y, classes, label in zip(self._y, self._classes, self._outlier_labels, strict=True):
            indexed_y = self._training_set.select_indexed(y)
            labels, outlier = encode_outlier_label(label, classes, indexed_y)
            self._labels.append(labels)
            outliers.append(None if outlier is None else labels[outlier])
            predictors.append(NeighborPredictor(self._training_set, y, len(labels), outlier))
        self.outlier_label_ = outliers if any(each is not None for each in outliers) else None
        return predictors

    def _get_output_params(self) -> list[AggregationParams]:
        outputs = zip(self._split_by_output("class_weight"), self._classes, strict=True)
        return [self._make_params(vars(self), *output) for output in outputs]

    def _split_by_output(self, name: str) -> list[Any]:
        value, n_outputs = getattr(self, name), len(self._classes)
        if not isinstance(value, list | tuple | np.ndarray):
            return [value] * n_outputs
        if len(value) != n_outputs:
            raise ValueError(
                f"The length of {name}: {value} is inconsistent with the output length: {n_outputs}"
            )
        return list(value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@set_public_module
class KNeighborsClassifier(KNeighborsMixin, NeighborsClassifier):
    """Classifier by the weighted majority vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        Rows that tie with the k-th distance divide the remaining ranks equally.
    weights : str or callable, default="uniform"
        "uniform", "distance", "distance_squared", "triangular", "epanechnikov", "biweight",
        "triweight", "cos", "gaussian", "rank", "optimal", or a function of a distance matrix.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        `algorithm` and `leaf_size` affect only the speed.
    p : float, default=2
        The exponent of the Minkowski metric: any positive number, or inf.
    metric : str or callable, default="minkowski"
        A name that scikit-learn or SciPy accepts, "gower", "wminkowski" or "precomputed".
    metric_params : dict, optional
    n_jobs : int, optional
        The number of threads. None and -1 use all cores.
    class_weight : {"balanced", "balanced_sqrt"}, dict or list of dict, optional
        A dict maps labels to weights. A list has one dict per output.
    outlier_label : label, "most_frequent" or list, optional
        The prediction for a query without neighbors. If None, such a query raises ValueError,
        unless `class_weight` is a dict.
    aggregation : {"mean", "local_linear"}, default="mean"
        "local_linear" fits a ridge regression to the neighbors' one-hot labels and evaluates it
        at the query. It needs dense features.
    ridge : float, default=0.1
        The unit-free penalty of that regression. Large values approach the mean.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list with one per output
    outlier_label_ : list with one label per output, or None
    algorithm_ : str
        The algorithm that runs.
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_features_in_, n_samples_fit_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if `X` has string column names.

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    >>> model.predict([[0.4]]).tolist()
    ['a']
    >>> model.predict_proba([[0.4]]).round(2)
    array([[0.67, 0.33]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        outlier_label: Any = None,
        aggregation: str = "mean",
        ridge: float = 0.1,
    ) -> None:
        self._set_params_from(locals())


@set_public_module
class RadiusNeighborsClassifier(RadiusNeighborsMixin, NeighborsClassifier):
    """Classifier by the weighted majority vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        Rows whose distance ties with it are included.
    weights : str or callable, default="uniform"
        "uniform", "distance", "distance_squared", "triangular", "epanechnikov", "biweight",
        "triweight", "cos", or a function of a distance matrix.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        `algorithm` and `leaf_size` affect only the speed.
    p : float, default=2
        The exponent of the Minkowski metric: any positive number, or inf.
    metric : str or callable, default="minkowski"
        A name that scikit-learn or SciPy accepts, "gower", "wminkowski" or "precomputed".
    metric_params : dict, optional
    n_jobs : int, optional
        The number of threads. None and -1 use all cores.
    class_weight : {"balanced", "balanced_sqrt"}, dict or list of dict, optional
        A dict maps labels to weights. A list has one dict per output.
    outlier_label : label, "most_frequent" or list, optional
        The prediction for a query without neighbors. If None, such a query raises ValueError,
        unless `class_weight` is a dict.
    aggregation : {"mean", "local_linear"}, default="mean"
        "local_linear" fits a ridge regression to the neighbors' one-hot labels and evaluates it
        at the query. It needs dense features.
    ridge : float, default=0.1
        The unit-free penalty of that regression. Large values approach the mean.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list with one per output
    outlier_label_ : list with one label per output, or None
    algorithm_ : str
        The algorithm that runs.
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_features_in_, n_samples_fit_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if `X` has string column names.

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(1.5, outlier_label=-1).fit([[0], [1], [5]], [0, 0, 1])
    >>> model.predict([[4], [20]])
    array([ 1, -1])
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        aggregation: str = "mean",
        ridge: float = 0.1,
    ) -> None:
        self._set_params_from(locals())
