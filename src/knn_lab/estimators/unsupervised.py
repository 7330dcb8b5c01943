"""Neighbor search without targets."""

from typing import Any, Self

from knn_lab.estimators.base import NeighborsBase, set_public_module
from knn_lab.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from knn_lab.estimators.validation import check_params


@set_public_module
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin):
    """Exact search for the k nearest training rows, or for those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default of `kneighbors`.
    radius : float, default=1.0
        The default of `radius_neighbors`.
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
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [4]]).kneighbors([[3]])
    (array([[1.]]), array([[1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._set_params_from(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the training data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Of shape (n_samples, n_samples) if `metric` is "precomputed".
        y : ignored

        Returns
        -------
        self
        """
        check_params(self)
        self._fit_index(self._check_training_data(X))
        return self


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Compute the graph from each row of `X` to its k nearest rows.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features), or a fitted estimator
    n_neighbors : int
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether to store ones or distances.
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbor. "auto" is True for the mode "connectivity".

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)

    Examples
    --------
    >>> kneighbors_graph([[0], [1], [3]], 1, mode="distance").toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 2., 0.]])
    """
    distance = {"metric": metric, "p": p, "metric_params": metric_params}
    model = _get_fitted_estimator(X, distance, n_neighbors=n_neighbors, n_jobs=n_jobs)
    return model.kneighbors_graph(_get_graph_queries(model, include_self, mode), n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Compute the graph from each row of `X` to the rows within `radius`.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features), or a fitted estimator
    radius : float
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether to store ones or distances.
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbor. "auto" is True for the mode "connectivity".

    Returns
    -------
    CSR matrix of shape (n_samples, n_samples)

    Examples
    --------
    >>> radius_neighbors_graph([[0], [1], [3]], 1.5).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """
    distance = {"metric": metric, "p": p, "metric_params": metric_params}
    model = _get_fitted_estimator(X, distance, radius=radius, n_jobs=n_jobs)
    return model.radius_neighbors_graph(_get_graph_queries(model, include_self, mode), radius, mode)


def _get_fitted_estimator(X: Any, distance: dict[str, Any], **params: Any) -> Any:
    if not isinstance(X, NeighborsBase):
        return NearestNeighbors(**distance, **params).fit(X)
    for name, value in distance.items():
        if (fitted_value := getattr(X, name)) is not value and fitted_value != value:
            raise ValueError(
                f"Got {name}={value!r}, but the estimator has {name}={fitted_value!r}."
            )
    return X


def _get_graph_queries(model: NeighborsBase, include_self: bool | str, mode: str) -> Any:
    if include_self not in (True, False, "auto"):
        raise ValueError(f'include_self must be True, False or "auto", not {include_self!r}.')
    if include_self == "auto":
        include_self = mode == "connectivity"
    return model._training_set.get_rows() if include_self else None
