"""From settings to a dataset, its splits and the problem that the study solves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from knn_lab.config.names import is_import_path
from knn_lab.config.schema import Settings
from knn_lab.config.split import DISABLED
from knn_lab.data.dataset import Dataset
from knn_lab.data.load import load_dataset
from knn_lab.evaluation.dependence import SplitInference, SplitSummary
from knn_lab.evaluation.scorers import Scorer, make_experiment_scorer
from knn_lab.evaluation.splits import MIN_TRAINING_ROWS, adopt_folds, run_splitter, split_train_test
from knn_lab.exceptions import UserError
from knn_lab.tuning.problem import Fold, TuningProblem
from knn_lab.tuning.space import get_metric_choices
from knn_lab.tuning.trainer import is_in_degrees
from knn_lab.utils.diagnostics import Diagnostic
from knn_lab.utils.imports import import_callable

_STANDARD_SCORERS = {
    "regression": ["r2", "mae", "mse", "rmse"],
    "classification": ["accuracy", "balanced_accuracy", "f1_macro", "log_loss", "brier_score"],
}


class TuningData(NamedTuple):
    """A problem whose `settings` have the inferred split filled in, and what to tell the user."""

    problem: TuningProblem
    split: SplitSummary
    diagnostics: list[Diagnostic]


@dataclass(frozen=True)
class ExperimentData:
    """The inputs of an experiment.

    Attributes
    ----------
    problem : TuningProblem
        On the training rows. Its `settings` have the inferred split filled in.
    train, test : Dataset
    test_rows : ndarray of shape (n_test,)
        Indices into `problem.dataset`.
    extra_scorers : list of Scorer
        Reported on the test split: the task's standard ones and `scorer.extra`.
    split : SplitSummary
    diagnostics : list of Diagnostic
    """

    problem: TuningProblem
    train: Dataset
    test: Dataset
    test_rows: np.ndarray
    extra_scorers: list[Scorer]
    split: SplitSummary
    diagnostics: list[Diagnostic]


def prepare_experiment(settings: Settings, frame: Any, scorer: Any) -> ExperimentData:
    """Load and split the table. `frame` and `scorer`, unless None, replace those of `settings`."""
    load = partial(load_dataset, settings.dataset, frame=frame)
    dataset, settings, summary = _load_with_split(settings, load)
    train_rows, test_rows = split_train_test(dataset, settings.split, settings.seed)
    problem = _make_problem(settings, dataset, train_rows, scorer).select_rows(train_rows)
    return ExperimentData(
        problem,
        dataset.take(train_rows),
        dataset.take(test_rows),
        test_rows,
        _make_extra_scorers(settings, dataset),
        summary,
        _list_diagnostics(settings, dataset),
    )


def prepare_tuning_problem(
    settings: Settings,
    load: Callable[..., Dataset],
    *,
    scoring: Any = None,
    cv: Any = None,
    labels: np.ndarray | None = None,
) -> TuningData:
    """Make a problem on all rows of a table, with no test split.

    Parameters
    ----------
    settings : Settings
    load : callable
        `load_dataset` or `load_arrays` with its table bound.
    scoring : str or callable, optional
        A scorer name, with or without "neg_", a `make_scorer` object or `f(y_true, y_pred)`.
    cv : int, splitter or iterable of (train, validation) index arrays, optional
        Indices are positions in the table. Folds that are given state the order in time, so no
        time column is inferred; groups and copies still stay on one side of each.
    labels : ndarray of shape (n_labels,), optional
        If the table's target holds indices into these, the scorer receives the labels.

    Examples
    --------
    >>> from knn_lab.data.load import load_arrays
    >>> X = np.random.default_rng(0).random((40, 2))
    >>> load = partial(load_arrays, X, X.sum(axis=1))
    >>> data = prepare_tuning_problem(Settings(), load, scoring="neg_mean_squared_error", cv=4)
    >>> data.problem.scorer.name, len(data.problem.folds[0].valid)
    ('mean_squared_error', 10)
    """
    split, has_folds = settings.split, cv is not None and not isinstance(cv, Integral)
    if has_folds:
        split = replace(split, time=split.time or DISABLED)
    elif cv is not None:
        if cv < 2:
            raise UserError(f"cv must be at least 2 folds, not {cv}.")
        split = replace(split, name="holdout", folds=int(cv), splitter=None)
    dataset, settings, summary = _load_with_split(replace(settings, split=split), load)
    if len(dataset) < MIN_TRAINING_ROWS:
        raise UserError(
            f"Cross-validation needs at least {MIN_TRAINING_ROWS} rows with a target, and "
            f"{dataset.source} has n_samples={len(dataset)}."
        )
    rows = np.arange(len(dataset))
    problem = _make_problem(settings, dataset, rows, scoring, labels)
    if has_folds:
        problem = problem.with_folds(rows, _convert_folds(dataset, cv))
    else:
        problem = problem.select_rows(rows)
    return TuningData(problem, summary, _list_diagnostics(settings, dataset))


def _load_with_split(
    settings: Settings, load: Callable[..., Dataset]
) -> tuple[Dataset, Settings, SplitSummary]:
    """Return the dataset, `settings` with the inferred split filled in, and its summary."""
    metrics = get_metric_choices(settings)
    # These metrics identify a column by its position.
    is_positional = bool(
        {"haversine", "precomputed"} & set(metrics) or {"V", "VI"} & set(settings.metric.params)
    )
    inference = SplitInference(settings.split, settings.dataset.keep)
    dataset = load(
        split=settings.split,
        keep_order=is_positional or settings.split.splitter is not None,
        audit=not is_positional,
        infer_split=inference.infer_columns,
    )
    _check_compatibility(settings, metrics, dataset)
    dataset = inference.apply(dataset)
    return dataset, replace(settings, split=inference.split), inference.summary


def _check_compatibility(settings: Settings, metrics: list[str], dataset: Dataset) -> None:
    column_count = len(dataset.schema.columns)
    if settings.model.name == "centroid" and dataset.schema.task == "regression":
        raise UserError(
            "model=centroid predicts classes, and this task is regression. Use model=knn."
        )
    if "haversine" in metrics and not column_count == len(dataset.schema.scalar_columns) == 2:
        raise UserError(
            "metric=haversine needs two columns of numbers, latitude then longitude, and the table "
            f"has {dataset.schema.format_type_counts()}. Remove the others with dataset.drop."
        )
    row_count = len(dataset) if dataset.in_test_file is None else np.sum(~dataset.in_test_file)
    if "precomputed" in metrics and column_count != row_count:
        raise UserError(
            "metric=precomputed needs one column of distances for each row, in the rows' order. "
            f"The table has {row_count:,} rows with a target and {column_count:,} other columns."
        )


def _make_problem(
    settings: Settings,
    dataset: Dataset,
    rows: np.ndarray,
    scorer_spec: Any,
    labels: np.ndarray | None = None,
) -> TuningProblem:
    """Return the problem on `rows`, without folds."""
    options = {
        "greater_is_better": settings.scorer.greater_is_better,
        "needs_proba": settings.scorer.needs_proba,
        "y": dataset.y[rows],
    }
    if labels is not None:  # scikit-learn's positive class is the second, not the rarer one
        options["classes"] = labels[dataset.schema.labels.astype(np.intp)]
        options["positive_class"] = None
    spec = settings.scorer.name if scorer_spec is None else scorer_spec
    names = [*get_metric_choices(settings), *settings.search_space.get_choices()["weights"]]
    return TuningProblem(
        dataset,
        rows,
        folds=[],
        scorer=_make_scorer(spec, dataset, **options),
        settings=settings,
        callables={name: import_callable(name) for name in names if is_import_path(name)},
    )


def _make_scorer(spec: Any, dataset: Dataset, **options: Any) -> Scorer:
    defaults: dict[str, Any] = {
        "classes": dataset.schema.labels,
        "positive_class": dataset.positive_class,
    }
    scorer = make_experiment_scorer(spec, task=dataset.schema.task, **defaults | options)
    if dataset.weights is not None and not scorer.accepts_weights:
        raise UserError(
            f"The rows have weights, and the scorer {scorer.name} has no sample_weight parameter. "
            "Add that parameter to the function, or use another scorer."
        )
    return scorer


def _make_extra_scorers(settings: Settings, dataset: Dataset) -> list[Scorer]:
    names = _STANDARD_SCORERS[dataset.schema.task] + ["roc_auc"] * (
        len(dataset.schema.classes) == 2
    )
    scorers = [_make_scorer(name, dataset) for name in names + settings.scorer.extra]
    for scorer in scorers:
        if scorer.function is not None:  # an error should not wait for the end of the search
            scorer.score(dataset.y, dataset.y[::-1], weights=dataset.weights)
    return scorers


def _convert_folds(dataset: Dataset, cv: Any) -> list[Fold]:
    """Return the folds of a splitter or of index pairs, whose indices are source positions."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise UserError(f"cv must be a fold count, a splitter or index pairs, not {cv!r}.")
    assert dataset.positions is not None
    order = dataset.positions.argsort()
    ordered = dataset.take(order)
    if hasattr(cv, "split"):
        folds = adopt_folds(ordered, run_splitter(cv, ordered), "cv")
    else:
        folds = adopt_folds(
            ordered, cv, "cv", None if dataset.weights is None else ordered.positions
        )
    return [Fold(np.sort(order[train]), np.sort(order[valid])) for train, valid in folds]


def _list_diagnostics(settings: Settings, dataset: Dataset) -> list[Diagnostic]:
    diagnostics = list(dataset.diagnostics)
    if "haversine" in get_metric_choices(settings):
        latitude, longitude = dataset.schema.names
        unit = "degrees" if is_in_degrees(dataset.features.scalars) else "radians"
        message = f"Read {latitude!r} as latitude and {longitude!r} as longitude, in {unit}."
        diagnostics.append(Diagnostic("coordinates", None, message))
    if settings.split.name == "loo":
        message = (
            "split=loo scales the columns once, on all training rows, and so tries no transform "
            "that is learned from the target."
        )
        diagnostics.append(Diagnostic("leave_one_out", None, message))
    return diagnostics
