"""scikit-learn's scorer names, known here without importing it."""

from typing import Any, NamedTuple


class ScorerSpec(NamedTuple):
    function: str  # in sklearn.metrics
    options: dict[str, Any] = {}  # noqa: RUF012
    is_regression: bool = False
    is_loss: bool = False
    needs_proba: bool = False
    multiclass_alternative: str | None = None  # set if the metric is binary


def _make_regression_loss(function: str) -> ScorerSpec:
    return ScorerSpec(function, is_regression=True, is_loss=True)


_PER_CLASS_METRICS = ("f1", "precision", "recall", "jaccard")
CLUSTERING_METRICS = (
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "completeness_score",
    "fowlkes_mallows_score",
    "homogeneity_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "rand_score",
    "v_measure_score",
)
_REGRESSION_LOSSES = (
    "mean_absolute_error",
    "mean_squared_error",
    "root_mean_squared_error",
    "mean_absolute_percentage_error",
    "median_absolute_error",
    "max_error",
    "mean_squared_log_error",
    "root_mean_squared_log_error",
    "mean_poisson_deviance",
    "mean_gamma_deviance",
)

SCORERS = {
    "r2": ScorerSpec("r2_score", is_regression=True),
    "rmse": _make_regression_loss("root_mean_squared_error"),
    "mae": _make_regression_loss("mean_absolute_error"),
    "mse": _make_regression_loss("mean_squared_error"),
    **{name: _make_regression_loss(name) for name in _REGRESSION_LOSSES},
    "explained_variance": ScorerSpec("explained_variance_score", is_regression=True),
    "d2_absolute_error_score": ScorerSpec("d2_absolute_error_score", is_regression=True),
    "accuracy": ScorerSpec("accuracy_score"),
    "balanced_accuracy": ScorerSpec("balanced_accuracy_score"),
    "matthews_corrcoef": ScorerSpec("matthews_corrcoef"),
    "cohen_kappa": ScorerSpec("cohen_kappa_score"),
    "quadratic_kappa": ScorerSpec("cohen_kappa_score", {"weights": "quadratic"}),
    "roc_auc": ScorerSpec("roc_auc_score", needs_proba=True, multiclass_alternative="roc_auc_ovr"),
    "average_precision": ScorerSpec(
        "average_precision_score", needs_proba=True, multiclass_alternative="roc_auc_ovr"
    ),
    "log_loss": ScorerSpec("log_loss", is_loss=True, needs_proba=True),
    "brier_score": ScorerSpec("brier_score_loss", is_loss=True, needs_proba=True),
    **{
        name: ScorerSpec(f"{name}_score", multiclass_alternative=f"{name}_macro")
        for name in _PER_CLASS_METRICS
    },
    **{
        f"{name}_{average}": ScorerSpec(f"{name}_score", {"average": average})
        for name in _PER_CLASS_METRICS
        for average in ("macro", "micro", "weighted")
    },
    **{
        f"roc_auc_{method}{suffix}": ScorerSpec(
            "roc_auc_score", {"multi_class": method, "average": average}, needs_proba=True
        )
        for method in ("ovr", "ovo")
        for suffix, average in (("", "macro"), ("_weighted", "weighted"))
    },
    "top_k_accuracy": ScorerSpec("top_k_accuracy_score", needs_proba=True),
    "d2_log_loss_score": ScorerSpec("d2_log_loss_score", needs_proba=True),
    "d2_brier_score": ScorerSpec("d2_brier_score", needs_proba=True),
    "positive_likelihood_ratio": ScorerSpec(
        "class_likelihood_ratios", multiclass_alternative="balanced_accuracy"
    ),
    "negative_likelihood_ratio": ScorerSpec(
        "class_likelihood_ratios", is_loss=True, multiclass_alternative="balanced_accuracy"
    ),
    **{name: ScorerSpec(name) for name in CLUSTERING_METRICS},
}


def get_canonical_name(name: str) -> str | None:
    """The key of METRICS for `name`. A loss goes by its unsigned name, with or without "neg_"."""
    name = name.strip().lower()
    unsigned = name.removeprefix("neg_")
    return (
        unsigned
        if unsigned in SCORERS and (unsigned == name or SCORERS[unsigned].is_loss)
        else None
    )
