"""Regression by the k nearest rows, or by the rows within a radius."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.estimators.base import set_public_module
from knn_lab.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from knn_lab.estimators.supervised import SupervisedBase


class NeighborsRegressor(RegressorMixin, SupervisedBase):
    """The base class of both regressors."""

    def predict(self, X: Any) -> np.ndarray:
        """Predict a weighted sum of the neighbors' targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), or None
            None predicts each training row from all other rows.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            NaN, with a warning, for a query without neighbors.
        """
        outputs: list[Any] = self._predict_outputs(X, return_proba=False)
        columns = [predictions.values for predictions in outputs]
        values = np.column_stack(columns) if self.outputs_2d_ else columns[0]
        if np.count_nonzero(has_no_neighbors := outputs[0].has_no_neighbors):
            values[has_no_neighbors] = np.nan
            message = self._format_no_neighbors_message(has_no_neighbors)
            warnings.warn(f"{message} Predicting NaN.", stacklevel=2)
        return values

    def _encode_targets(self, y: np.ndarray) -> tuple[list[np.ndarray], list[Any]]:
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        self.outputs_2d_ = y.ndim == 2
        columns = list(y.reshape(len(y), -1).T.copy())
        return columns, [None] * len(columns)

    def _make_predictors(self) -> list[NeighborPredictor]:
        return [NeighborPredictor(self._training_set, y) for y in self._y]

    def _get_output_params(self) -> list[AggregationParams]:
        return [self._make_params(vars(self))] * len(self._y)


@set_public_module
class KNeighborsRegressor(KNeighborsMixin, NeighborsRegressor):
    """Regression by the weighted mean, or a local linear fit, of the k nearest training rows.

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
    aggregation : {"mean", "local_linear"}, default="mean"
        "local_linear" fits a ridge regression to the neighbors' targets and evaluates it
        at the query. It needs dense features.
    ridge : float, default=0.1
        The unit-free penalty of that regression. Large values approach the mean.

    Attributes
    ----------
    algorithm_ : str
        The algorithm that runs.
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_features_in_, n_samples_fit_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if `X` has string column names.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [0, 10, 20, 30]
    >>> KNeighborsRegressor(3).fit(X, y).predict([[3.5]])
    array([20.])
    >>> model = KNeighborsRegressor(3, aggregation="local_linear", ridge=0.001)
    >>> model.fit(X, y).predict([[3.5]]).round(1)
    array([35.])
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
        aggregation: str = "mean",
        ridge: float = 0.1,
    ) -> None:
        self._set_params_from(locals())


@set_public_module
class RadiusNeighborsRegressor(RadiusNeighborsMixin, NeighborsRegressor):
    """Regression by the weighted mean, or a local linear fit, of the rows within a radius.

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
    aggregation : {"mean", "local_linear"}, default="mean"
        "local_linear" fits a ridge regression to the neighbors' targets and evaluates it
        at the query. It needs dense features.
    ridge : float, default=0.1
        The unit-free penalty of that regression. Large values approach the mean.

    Attributes
    ----------
    algorithm_ : str
        The algorithm that runs.
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_features_in_, n_samples_fit_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if `X` has string column names.

    Examples
    --------
    >>> RadiusNeighborsRegressor(1.0).fit([[0], [1], [2], [3]], [0, 10, 20, 30]).predict([[1.5]])
    array([15.])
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
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        aggregation: str = "mean",
        ridge: float = 0.1,
    ) -> None:
        self._set_params_from(locals())
