"""The metric registry: each built-in metric with its parameters and capabilities.

Configuration checks import this module, so it must not import NumPy or numba.
"""

from typing import Any, Literal, NamedTuple

from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")


class MetricSpec(NamedTuple):
    """The declaration of a metric.

    Attributes
    ----------
    name : str
        The canonical name.
    family : str
        How distances are computed; back ends select on it. "minkowski": an increasing function of
        the Minkowski distance between transformed samples. "elementwise": a ratio of two sums over
        the features. "external": by SciPy or a `DistanceMetric`. "callable": by the user's
        function. "precomputed": the input holds the distances.
    parameters : tuple of str
        The valid keys of `metric_params`. Not checked for "external" and "callable".
    aliases : tuple of str
        Other accepted names.
    p : float or None
        The Minkowski exponent, or None if the parameter `p` sets it.
    allows_nan : bool
        Whether the input may contain NaN.
    requires_dense : bool
        Whether sparse input is converted to a dense array.
    is_boolean : bool
        Whether SciPy expects the input as booleans.

    Examples
    --------
    >>> get_metric_spec("l1").name, get_metric_spec("l1").p
    ('manhattan', 1.0)
    """

    name: str
    family: Literal["minkowski", "elementwise", "external", "callable", "precomputed"]
    parameters: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    p: float | None = 2.0
    allows_nan: bool = False
    requires_dense: bool = False
    is_boolean: bool = False


_SPECS = (
    MetricSpec("euclidean", "minkowski", ("w",), aliases=("l2",)),
    MetricSpec("manhattan", "minkowski", ("w",), aliases=("cityblock", "l1"), p=1.0),
    MetricSpec("chebyshev", "minkowski", ("w",), aliases=("infinity",), p=float("inf")),
    MetricSpec("minkowski", "minkowski", ("p", "w"), aliases=("p",), p=None),
    MetricSpec("wminkowski", "minkowski", ("p", "w"), p=None),
    MetricSpec("sqeuclidean", "minkowski", ("w",)),
    MetricSpec("seuclidean", "minkowski", ("V",)),
    MetricSpec("mahalanobis", "minkowski", ("V", "VI"), requires_dense=True),
    MetricSpec("cosine", "minkowski", ("w",)),
    MetricSpec("correlation", "minkowski", ("w",), requires_dense=True),
    MetricSpec("haversine", "minkowski", requires_dense=True),
    MetricSpec("hamming", "elementwise", ("w",)),
    MetricSpec("canberra", "elementwise", ("w",)),
    MetricSpec("braycurtis", "elementwise", ("w",)),
    MetricSpec("jaccard", "elementwise", ("w",)),
    MetricSpec("nan_euclidean", "elementwise", allows_nan=True),
    MetricSpec("gower", "elementwise", ("categorical", "ranges", "w"), allows_nan=True),
    MetricSpec("precomputed", "precomputed"),
    MetricSpec("jensenshannon", "external"),
    MetricSpec("dice", "external", is_boolean=True),
    MetricSpec("rogerstanimoto", "external", aliases=("sokalmichener",), is_boolean=True),
    MetricSpec("russellrao", "external", is_boolean=True),
    MetricSpec("sokalsneath", "external", is_boolean=True),
    MetricSpec("yule", "external", is_boolean=True),
)
METRICS = {name: spec for spec in _SPECS for name in (spec.name, *spec.aliases)}
NAN_METRICS = tuple(spec.name for spec in _SPECS if spec.allows_nan)


def get_metric_spec(metric: Any) -> MetricSpec:
    """Return the declaration of a metric name, a callable or a scikit-learn `DistanceMetric`."""
    if isinstance(metric, str):
        if metric not in METRICS:
            raise UserError(f"There is no metric {metric!r}. {suggest_choices(metric, METRICS)}")
        return METRICS[metric]
    if callable(metric):
        return MetricSpec("callable", "callable", allows_nan=True)
    if hasattr(metric, "pairwise"):
        return MetricSpec("DistanceMetric", "external")
    raise UserError(f"metric must be a name or a function of two samples, got {metric!r}.")
