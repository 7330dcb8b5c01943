"""Resolves a name, an import path, a function or a `make_scorer` object to a `Scorer`."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
lazy import sklearn.metrics

from knn_lab.aggregation.predictions import Predictions
from knn_lab.config.scorer_names import SCORERS, get_canonical_name
from knn_lab.evaluation.vectorized_metrics import (
    COHEN_KAPPA,
    Targets,
    VectorizedMetric,
    compute_r2,
    find_vectorized_metric,
    make_quadratic_kappa,
)
from knn_lab.exceptions import UserError
from knn_lab.utils.imports import import_callable
from knn_lab.utils.sklearn_compat import unpack_scorer
from knn_lab.utils.text import suggest_choices

MAX_DIRECTION_ROWS = 2000
DIRECTION_PERMUTATION_COUNT = 5


def half_r2(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray | None = None
) -> float:
    """Return half of R^2. This is the example of a custom scorer.

    Examples
    --------
    >>> half_r2([1, 2, 3], [1, 2, 4])
    0.25
    """
    y_true = np.asarray(y_true, dtype=np.float64)
    squared_errors = np.square(y_true - y_pred) * (1 if sample_weight is None else sample_weight)
    return 0.5 * float(compute_r2(squared_errors.sum(), y_true, sample_weight))


@dataclass(frozen=True)
class PerCandidateMetric:
    """A metric that is evaluated by one call of `function(y_true, y_pred)` per candidate.

    Attributes
    ----------
    function : callable
        Also receives `sample_weight` if the targets have weights.
    labels : ndarray of shape (n_classes,) or None
        The label of each class code.
    needs_proba : bool
    columns : int or sequence of int
        The class code, or the codes in order, whose probabilities `function` receives.
    error_score : float
        The score of a candidate for which `function` raises.
    """

    function: Callable[..., Any]
    labels: np.ndarray | None = None
    needs_proba: bool = False
    columns: int | Sequence[int] = ()
    error_score: float = np.nan

    def __call__(self, targets: Targets, predictions: Any, errors: list[Exception]) -> np.ndarray:
        y_true = self._decode(targets.y)
        scores = np.full(predictions.values.shape[1], self.error_score, dtype=np.float64)
        for candidate in range(len(scores)):
            if self.needs_proba:
                y_pred = predictions.probabilities[:, candidate].take(self.columns, axis=1)
            else:
                y_pred = self._decode(predictions.values[:, candidate])
            options = {} if targets.weights is None else {"sample_weight": targets.weights.copy()}
            try:
                scores[candidate] = _convert_to_scalar(
                    self.function(y_true.copy(), y_pred, **options)
                )
            except Exception as error:
                # A traceback references the predictions, so only the first is kept.
                errors.append(error.with_traceback(None) if errors else error)
        return scores

    def _decode(self, values: np.ndarray) -> np.ndarray:
        return values.copy() if self.labels is None else self.labels[values.astype(np.intp)]


def _convert_to_scalar(score: Any) -> float:
    if np.size(score) != 1 or isinstance(score, str | dict) or score is None:
        raise TypeError(f"a scorer must return one number, not {score!r:.80}")
    return float(np.asarray(score).item())


@dataclass(frozen=True)
class Scorer:
    """A metric and its direction. Scores have their natural sign: a loss is positive.

    Attributes
    ----------
    name : str
    greater_is_better : bool
    needs_proba : bool
    metric : VectorizedMetric or PerCandidateMetric
    n_classes : int
        0 for regression.
    function : callable or None
        The function of a custom scorer.
    """

    name: str
    greater_is_better: bool
    needs_proba: bool
    metric: VectorizedMetric | PerCandidateMetric
    n_classes: int = 0
    function: Callable[..., Any] | None = None

    @property
    def sign(self) -> int:
        """1 or -1: a score times this is greater for a better model."""
        return 1 if self.greater_is_better else -1

    @property
    def accepts_weights(self) -> bool:
        """Whether the metric is defined for weighted rows."""
        return not isinstance(
            self.metric, PerCandidateMetric
        ) or "sample_weight" in _get_parameters(self.metric.function)

    def score(
        self,
        y_true: np.ndarray,
        values: np.ndarray,
        probabilities: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> float:
        """Score the predictions of one model.

        Parameters
        ----------
        y_true, values : array-like of shape (n_rows,)
            True and predicted class codes or targets.
        probabilities : ndarray of shape (n_rows, n_classes), optional
        weights : ndarray of shape (n_rows,), optional

        Raises
        ------
        UserError
            If the scorer's function raises.
        """
        y = np.ascontiguousarray(y_true, dtype=np.int64 if self.n_classes else np.float64)
        predictions = Predictions(
            np.array(values, dtype=np.float64).reshape(-1, 1),
            None if probabilities is None else probabilities[:, None],
        )
        errors: list[Exception] = []
        [score] = self.score_grid(Targets(y, weights, self.n_classes), predictions, errors)
        if errors:
            raise self.make_error(errors[0]) from errors[0]
        return float(score)

    def score_or_nan(self, *args: Any, **kwargs: Any) -> float:
        """Return the result of `score`, or NaN if the scorer's function raises."""
        try:
            return self.score(*args, **kwargs)
        except UserError:
            return math.nan

    def score_grid(
        self, targets: Targets, predictions: Predictions, errors: list[Exception]
    ) -> np.ndarray:
        """Return the score of each candidate, and append the function's exceptions to `errors`."""
        if isinstance(self.metric, PerCandidateMetric):
            return self.metric(targets, predictions, errors)
        return self.metric(targets, predictions)

    def make_error(self, error: Exception) -> UserError:
        """Wrap an exception that the scorer's function raised."""
        return UserError(f"The scorer {self.name} failed with {type(error).__name__}: {error}")


def make_experiment_scorer(
    spec: Any,
    *,
    task: str,
    classes: Sequence[Any] | np.ndarray | None = None,
    positive_class: int | None = None,
    greater_is_better: bool | None = None,
    needs_proba: bool = False,
    y: np.ndarray | None = None,
) -> Scorer:
    """Resolve a scorer specification.

    Parameters
    ----------
    spec : str or callable
        A built-in name, an import path, a function `f(y_true, y_pred)` or a `make_scorer` object.
    task : {"classification", "regression"}
    classes : sequence of shape (n_classes,), optional
        The label of each class code.
    positive_class : int, optional
        The class code that a binary metric refers to. The default is 1.
    greater_is_better : bool, optional
        The declared direction. It must agree with the scorer's own.
    needs_proba : bool
        Whether a function receives probabilities.
    y : ndarray of shape (n_rows,), optional
        Class codes or targets on which the direction of a function is measured.

    Examples
    --------
    >>> def count_errors(y_true, y_pred):
    ...     return (y_true != y_pred).sum()
    >>> y = np.arange(20) % 2
    >>> scorer = make_experiment_scorer(count_errors, task="classification", classes=[0, 1], y=y)
    >>> scorer.greater_is_better, scorer.score([0, 1, 1], [0, 0, 0])
    (False, 2.0)
    """
    labels = np.asarray(classes) if task == "classification" else None
    if labels is not None and len(labels) == 2 and positive_class is None:
        positive_class = 1
    if isinstance(spec, str):
        if spec == "auto":
            spec = "r2" if labels is None else "balanced_accuracy"
        if name := get_canonical_name(spec):
            scorer = _make_builtin_scorer(name, labels, positive_class)
            return _set_direction(scorer, greater_is_better, scorer.greater_is_better)
        if spec.lower() == "half_r2":
            spec = half_r2
        elif "." in spec or ":" in spec:
            spec = import_callable(spec)
        else:
            raise UserError(
                f"Unknown scorer {spec!r}. {suggest_choices(spec, _list_scorer_names(labels))} "
                "Name a custom function by its import path, such as my_file.py:my_score."
            )
    if spec is half_r2 and labels is not None:
        raise _make_task_error("half_r2", labels)
    options: dict[str, Any] = {}
    if parts := unpack_scorer(spec):
        spec, options, greater_is_better, needs_proba = parts
    scorer = _make_custom_scorer(spec, options, labels, positive_class, needs_proba)
    if y is None:
        return replace(scorer, greater_is_better=greater_is_better is not False)
    try:
        with np.errstate(all="ignore"):
            measured = _measure_direction(scorer, y)
    except UserError:
        if greater_is_better is None:
            raise
        measured = None
    return _set_direction(scorer, greater_is_better, measured)


def _measure_direction(scorer: Scorer, y: np.ndarray) -> bool | None:
    """Return whether correct predictions score higher than permuted ones; None if neither holds."""
    y_true = np.sort(y)[:: 1 + len(y) // MAX_DIRECTION_ROWS]
    if scorer.n_classes:
        y_true = np.concatenate([y_true, np.unique(y)])
        probabilities = 0.98 * (y_true[:, None] == np.arange(scorer.n_classes))
        correct = [y_true, probabilities + 0.02 / scorer.n_classes]
    elif math.isnan(scorer.score_or_nan(y_true, y_true)):  # as a deviance is for a target of 0
        correct = [0.999 * y_true + 0.001 * y_true.mean()]
    else:
        correct = [y_true]
    correct_score, rng = scorer.score(y_true, *correct), np.random.default_rng(0)
    differences = np.array(
        [
            correct_score - scorer.score_or_nan(y_true, *(array[order] for array in correct))
            for order in (rng.permutation(len(y_true)) for _ in range(DIRECTION_PERMUTATION_COUNT))
        ]
    )
    rounding_error = 1e-12 * np.abs(y_true).max()
    is_higher, is_lower = (
        (differences > rounding_error).any(),
        (differences < -rounding_error).any(),
    )
    return None if is_higher == is_lower else bool(is_higher)


def _set_direction(scorer: Scorer, declared: bool | None, measured: bool | None) -> Scorer:
    if declared is None and measured is None:
        raise UserError(
            f"Cannot measure the direction of the scorer {scorer.name}: it does not rank correct "
            "predictions consistently above or below permuted ones. Set scorer.greater_is_better."
        )
    if None not in (declared, measured) and declared != measured:
        raise UserError(
            f"greater_is_better is {str(declared).lower()}, but the scorer {scorer.name} is "
            f"{'higher' if measured else 'lower'} for correct predictions than for permuted ones. "
            f"Set greater_is_better to {str(measured).lower()}."
        )
    return replace(scorer, greater_is_better=bool(declared if measured is None else measured))


def _list_scorer_names(labels: np.ndarray | None) -> list[str]:
    return [name for name, spec in SCORERS.items() if spec.is_regression == (labels is None)]


def _make_task_error(name: str, labels: np.ndarray | None) -> UserError:
    task, examples = (
        ("regression", "r2, rmse or mae")
        if labels is None
        else ("classification", "balanced_accuracy, accuracy or f1_macro")
    )
    return UserError(
        f"scorer={name} cannot score a {task}. Use a scorer such as {examples}, "
        "or set dataset.task if the task is wrong."
    )


def _make_builtin_scorer(name: str, labels: np.ndarray | None, positive: int | None) -> Scorer:
    spec = SCORERS[name]
    if name not in _list_scorer_names(labels):
        raise _make_task_error(name, labels)
    n_classes = 0 if labels is None else len(labels)
    if spec.multiclass_alternative and positive is None:
        raise UserError(
            f"scorer={name} is for two classes, and the target has {n_classes}. "
            f"Use scorer={spec.multiclass_alternative}."
        )
    if n_classes > 2 and not spec.multiclass_alternative:
        positive = None
    metric: VectorizedMetric | PerCandidateMetric | None
    if spec.function == "cohen_kappa_score":
        metric = make_quadratic_kappa(_rank_classes(labels)) if spec.options else COHEN_KAPPA
    else:
        metric = find_vectorized_metric(spec.function, spec.options, positive)
    if metric is None:
        function = getattr(sklearn.metrics, spec.function)
        if spec.function == "class_likelihood_ratios":
            function = partial(_compute_likelihood_ratio, spec.is_loss, positive)
        elif spec.needs_proba:
            function = partial(function, labels=np.arange(n_classes))
        codes = None if labels is None else np.arange(n_classes)
        columns = 1 if n_classes == 2 else range(n_classes)
        metric = PerCandidateMetric(function, codes, spec.needs_proba, columns)
    return Scorer(name, not spec.is_loss, spec.needs_proba, metric, n_classes)


def _rank_classes(labels: Any) -> np.ndarray:
    """Return the ordinal rank of each class, from its leading number or its single letter."""
    texts = [str(label) for label in labels]
    numbers = [float(match[0]) for text in texts if (match := re.match(r"-?\d+(\.\d+)?", text))]
    if len(numbers) < len(texts) and len(texts) > 2 and max(map(len, texts)) > 1:
        raise UserError(
            f"scorer=quadratic_kappa needs ordered classes, and {', '.join(texts[:5])} have no "
            "known order. Start each label with its rank, as in '1 low', or use cohen_kappa."
        )
    keys = np.array(numbers if len(numbers) == len(texts) else texts)
    return keys.argsort(kind="stable").argsort().astype(np.float64)


def _compute_likelihood_ratio(
    is_negative: bool, positive: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> float:
    return sklearn.metrics.class_likelihood_ratios(
        y_true == positive,
        y_pred == positive,
        sample_weight=sample_weight,
        replace_undefined_by=1.0,
    )[is_negative]


def _make_custom_scorer(
    function: Any,
    options: dict[str, Any],
    labels: np.ndarray | None,
    positive: int | None,
    needs_proba: bool,
) -> Scorer:
    """Return the scorer of a function. The caller sets its direction."""
    if not callable(function) or _count_required_arguments(function, options) > 2:
        raise UserError(
            "A scorer is a name, a function f(y_true, y_pred), or a make_scorer object that "
            f"reads predict or predict_proba, not {function!r}."
        )
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    name = "score" if name == "<lambda>" else name
    if labels is None:
        if needs_proba:
            raise UserError(f"The scorer {name} needs probabilities; a regression has none.")
        metric = PerCandidateMetric(partial(function, **options))
        return Scorer(name, True, False, metric, 0, function)

    # As in scikit-learn, a binary function receives the probability of `pos_label`. Without that
    # parameter, scikit-learn's own functions expect the last class in sorted order.
    order = [int(code) for code in np.argsort(labels)]
    if positive is not None and len(labels) == 2:
        is_from_sklearn = getattr(function, "__module__", "").startswith("sklearn.")
        if "pos_label" in options:
            pos_label = str(options["pos_label"])
            positive = next((code for code in order if str(labels[code]) == pos_label), positive)
        if "pos_label" in options or (is_from_sklearn and "pos_label" in _get_parameters(function)):
            options["pos_label"] = labels[positive]
        elif is_from_sklearn:
            positive = order[-1]
    columns = positive if len(labels) == 2 and positive is not None else order
    metric = PerCandidateMetric(partial(function, **options), labels, needs_proba, columns)
    return Scorer(name, True, needs_proba, metric, len(labels), function)


def _get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # a compiled function may have no signature
        return {}


def _count_required_arguments(function: Callable[..., Any], options: dict[str, Any]) -> int:
    """Return 3 for a scorer that takes (estimator, X, y)."""
    return sum(
        parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty
        for name, parameter in _get_parameters(function).items()
        if name not in {*options, "sample_weight"}
    )
