"""The hyperparameter registry.

The `search_space.*` keys, their validation, the conditional search space and the columns of
candidates.csv all derive from `PARAMETERS`. A trial's params, and so MLflow and the summary, hold
exactly the parameters that apply to it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from knn_lab.config.domains import Categorical, MetricName, Numeric
from knn_lab.config.names import is_import_path
from knn_lab.neighbors.metrics import ALGORITHMS

type Params = dict[str, Any]

AGGREGATIONS = ("mean", "local_linear")
WEIGHT_FUNCTIONS = (
    *("uniform", "distance", "distance_squared", "triangular", "epanechnikov", "biweight"),
    *("triweight", "cos", "gaussian", "rank", "optimal"),
)
# These metrics compare the original values, so no transform may scale or mix the columns.
RAW_METRICS = (
    *("haversine", "precomputed", "gower", "hamming", "jensenshannon", "jaccard", "dice"),
    *("rogerstanimoto", "russellrao", "sokalsneath", "yule"),
)
# These projections encode the columns themselves, and have no `components`.
_NONLINEAR_PROJECTIONS = ("additive", "neural")


@dataclass(frozen=True)
class SearchContext:
    """The properties of a dataset and its settings on which parameters are conditional."""

    is_regression: bool = False
    is_binary: bool = False
    has_categories: bool = False
    metric_params: Collection[str] = ()


@dataclass(frozen=True)
class Parameter:
    """The declaration of a hyperparameter.

    Parameters
    ----------
    name : str
        Its key in `search_space`.
    stage : {"transform", "aggregation", "index"}
        Whether a trial, the grid inside a trial, or the index benchmark tunes it.
    domain : Categorical or Numeric
        The valid values.
    default : object
        Its value in plain standardized kNN.
    applies : callable, optional
        `applies(params, context)` tells whether it has an effect, given the values of the
        parameters of its stage that are declared before it.
    get_equivalent_values : callable, optional
        `get_equivalent_values(params)` lists values with the same effect; only one is tried.
    allows_auto : bool, default=False
        Whether "auto" leaves its values to the dataset.
    config_default : object, optional
        The value of its `search_space` key where no file sets it, if that is not `default`.

    Examples
    --------
    >>> PARAMETERS["p"].applies({"metric": "cosine"}, SearchContext())
    False
    """

    name: str
    stage: Literal["transform", "aggregation", "index"]
    domain: Categorical | Numeric
    default: Any
    applies: Callable[[Params, SearchContext], bool] = lambda params, context: True
    get_equivalent_values: Callable[[Params], Collection[Any]] = lambda params: ()
    allows_auto: bool = False
    config_default: Any = None


def uses_raw_columns(metric: str, metric_params: Collection[str]) -> bool:
    """Return whether the metric needs the columns untransformed."""
    return metric in RAW_METRICS or "V" in metric_params or "VI" in metric_params


def preserves_columns(metric: str, metric_params: Collection[str]) -> bool:
    """Return whether the metric allows its columns to be scaled, but not weighted or mixed."""
    return metric == "nan_euclidean" or "w" in metric_params or is_import_path(metric)


def _allows_projection(params: Params, context: SearchContext) -> bool:
    arguments = params["metric"], context.metric_params
    return not uses_raw_columns(*arguments) and not preserves_columns(*arguments)


def _has_blend(params: Params, context: SearchContext) -> bool:
    return params.get("projection", "none") not in ("none", "neural")


def _has_linear_projection(params: Params) -> bool:
    return params.get("projection", "none") not in ("none", *_NONLINEAR_PROJECTIONS)


def _has_components(params: Params, context: SearchContext) -> bool:
    return _has_linear_projection(params) and not (
        params["projection"] == "lda" and context.is_binary
    )


def _keeps_features(params: Params) -> bool:
    """Return whether the scaled features are part of the output, and not only the projection."""
    return params.get("projection") != "neural" and params.get("blend", 0) < 1


def _has_scaling(params: Params, context: SearchContext) -> bool:
    is_raw = uses_raw_columns(params["metric"], context.metric_params)
    return not is_raw and (_keeps_features(params) or _has_linear_projection(params))


def _get_equivalent_scalings(params: Params) -> Collection[str]:
    """A linear projection standardizes its input under every scaling but `quantile`."""
    return () if _keeps_features(params) else ("standard", "robust", "minmax", "none", "effect")


def _has_category_encoding(params: Params, context: SearchContext) -> bool:
    is_scaled = context.has_categories and "projection" in params and "scaling" in params
    return is_scaled and (params["scaling"] != "effect" or _has_linear_projection(params))


def _has_feature_weights(params: Params, context: SearchContext) -> bool:
    return "projection" in params and _keeps_features(params) and params["scaling"] != "effect"


def _has_relevance(params: Params, context: SearchContext) -> bool:
    return params.get("relevance", "none") != "none"


_COUNT = Numeric("an integer from 1", lambda x: 1 <= x < 2**31, is_integer=True)
_FRACTION = Numeric("a fraction above 0 and at most 1", lambda x: 0 < x <= 1)
_NONNEGATIVE = Numeric("a number from 0", lambda x: 0 <= x < math.inf)

_DECLARATIONS = (
    Parameter("n_neighbors", "aggregation", _COUNT, 5, allows_auto=True, config_default="auto"),
    Parameter("radius", "aggregation", _NONNEGATIVE, None, allows_auto=True, config_default="auto"),
    Parameter(
        "shrink_threshold",
        "aggregation",
        Numeric(_NONNEGATIVE.description, _NONNEGATIVE.is_valid, none_value=0.0),
        None,
        allows_auto=True,
        config_default="auto",
    ),
    Parameter(
        "weights", "aggregation", Categorical(WEIGHT_FUNCTIONS, allows_import_path=True), "uniform"
    ),
    Parameter(
        "class_weight",
        "aggregation",
        Categorical(("none", "balanced", "balanced_sqrt")),
        "none",
        allows_auto=True,
    ),
    Parameter("aggregation", "aggregation", Categorical(AGGREGATIONS), "mean"),
    Parameter(
        "ridge",
        "aggregation",
        Numeric("a number from 1e-6", lambda x: 1e-6 <= x < math.inf),
        0.1,
        allows_auto=True,
        config_default="auto",
    ),
    Parameter("metric", "transform", MetricName(), "minkowski"),
    Parameter(
        "p",
        "transform",
        Numeric("a number above 0, or inf", lambda x: x > 0),
        2,
        lambda params, context: params["metric"] in ("minkowski", "wminkowski"),
    ),
    Parameter(
        "target_transform",
        "transform",
        Categorical(("none", "log", "power")),
        "none",
        lambda params, context: context.is_regression,
        allows_auto=True,
    ),
    Parameter(
        "projection",
        "transform",
        Categorical(("none", "pca", "lda", "pls", "nca", "whitened_nca", *_NONLINEAR_PROJECTIONS)),
        "none",
        _allows_projection,
    ),
    Parameter(
        "network",
        "transform",
        Categorical(("piecewise", "smooth", "short", "fine")),
        "piecewise",
        lambda params, context: params.get("projection") == "neural",
    ),
    Parameter("components", "transform", _FRACTION, 1, _has_components),
    Parameter("blend", "transform", _FRACTION, 1, _has_blend),
    Parameter(
        "scaling",
        "transform",
        Categorical(("standard", "robust", "minmax", "quantile", "effect", "none")),
        "standard",
        _has_scaling,
        _get_equivalent_scalings,
    ),
    Parameter(
        "categories",
        "transform",
        Categorical(("onehot", "target")),
        "onehot",
        _has_category_encoding,
    ),
    Parameter(
        "relevance",
        "transform",
        Categorical(("none", "mutual_info", "trees", "linear", "nca")),
        "none",
        _has_feature_weights,
    ),
    Parameter("sharpness", "transform", _NONNEGATIVE, 0.5, _has_relevance),
    Parameter("selection", "transform", _FRACTION, 1, _has_relevance),
    Parameter("algorithm", "index", Categorical(ALGORITHMS), "auto"),
    Parameter(
        "leaf_size", "index", _COUNT, 30, lambda params, context: params["algorithm"] != "brute"
    ),
)

PARAMETERS = {parameter.name: parameter for parameter in _DECLARATIONS}
DEFAULT_PARAMS: Params = {
    name: parameter.default
    for name, parameter in PARAMETERS.items()
    if parameter.default is not None
}
AGGREGATION_PARAMETERS, TRANSFORM_PARAMETERS, INDEX_PARAMETERS = (
    tuple(name for name, parameter in PARAMETERS.items() if parameter.stage == stage)
    for stage in ("aggregation", "transform", "index")
)
