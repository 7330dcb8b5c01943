"""Partitions the candidates of a parameter grid into groups that share one neighbor search."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from knn_lab import estimators
from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.plan import AggregationPlan
from knn_lab.estimators.validation import check_index_params, check_params

# Subclasses are excluded, since they may override `fit` or `predict`.
SUPPORTED_ESTIMATORS = (
    estimators.KNeighborsClassifier,
    estimators.KNeighborsRegressor,
    estimators.RadiusNeighborsClassifier,
    estimators.RadiusNeighborsRegressor,
)
AGGREGATION_PARAMS = ("n_neighbors", "radius", "weights", "class_weight", "aggregation", "ridge")
INDEX_PARAMS = ("algorithm", "leaf_size")  # they cannot change a prediction


class UnsupportedSearchError(ValueError):
    """Some candidates cannot share a neighbor search. The message is the cause."""


@dataclass
class CandidateGroup:
    """Candidates that differ only in `AGGREGATION_PARAMS` and `INDEX_PARAMS`."""

    model: Any
    preprocessor: Pipeline | None  # the steps before the model
    preprocessor_key: tuple[Any, ...]  # equal for groups with the same preprocessor
    candidates: list[int] = field(default_factory=list)  # indices into the list of all candidates
    columns: list[int] = field(default_factory=list)  # for each candidate, its index into `params`
    params: list[AggregationParams] = field(default_factory=list)
    _column_of: dict[tuple[Any, ...], int] = field(default_factory=dict)

    @cached_property
    def plan(self) -> AggregationPlan:
        return AggregationPlan(self.params)

    def add_candidate(self, candidate: int, changes: dict[str, Any], classes: Any) -> None:
        """Add `model` with the parameters `changes`. Raises if one of them is invalid."""
        params = vars(self.model) | changes
        if unknown := changes.keys() - vars(self.model).keys():
            raise ValueError(f"{type(self.model).__name__} has no parameter {unknown.pop()!r}.")
        if not changes.keys().isdisjoint(INDEX_PARAMS):
            check_index_params(params["algorithm"], params["leaf_size"])
        key = tuple(id(params.get(name)) for name in AGGREGATION_PARAMS)
        if key not in self._column_of:
            self.params.append(self.model._make_params(params, params.get("class_weight"), classes))
            self._column_of[key] = len(self.params) - 1
        self.candidates.append(candidate)
        self.columns.append(self._column_of[key])


def get_model_prefix(estimator: Any) -> str:
    """Return the prefix of the parameter names of the last step, or "" if there is no pipeline."""
    return f"{estimator.steps[-1][0]}__" if type(estimator) is Pipeline else ""


def describe_error(error: Exception) -> str:
    return (
        str(error) if type(error) is UnsupportedSearchError else f"{type(error).__name__}: {error}"
    )


def group_candidates(
    estimator: Any, candidates: list[dict[str, Any]], classes: np.ndarray | None
) -> tuple[list[CandidateGroup], list[str]]:
    """Return the groups, and the causes for which some candidates are in none."""
    prefix, causes = get_model_prefix(estimator), []
    short_names = {prefix + name: name for name in AGGREGATION_PARAMS + INDEX_PARAMS}
    groups: dict[tuple[Any, ...], CandidateGroup | None] = {}
    for i, candidate in enumerate(candidates):
        shared = {name: value for name, value in candidate.items() if name not in short_names}
        changes = {short_names[name]: candidate[name] for name in candidate.keys() - shared.keys()}
        try:
            if (key := _make_key(shared)) not in groups:
                groups[key] = None
                groups[key] = _make_group(estimator, shared, classes is not None)
            if group := groups[key]:
                group.add_candidate(i, changes, classes)
        except (AttributeError, TypeError, ValueError) as error:  # a separate fit raises it again
            causes.append(describe_error(error))
    return [group for group in groups.values() if group and group.candidates], causes


def _make_group(template: Any, shared: dict[str, Any], is_classification: bool) -> CandidateGroup:
    model = estimator = clone(template).set_params(**clone(shared, safe=False))
    prefix, preprocessor = get_model_prefix(template), None
    if prefix:
        model = estimator[-1]
        if any(step not in (None, "passthrough") for _, step in estimator.steps[:-1]):
            preprocessor = estimator[:-1]
    has_same_task = hasattr(model, "predict_proba") == is_classification
    is_supported = type(model) in SUPPORTED_ESTIMATORS and has_same_task
    if not is_supported or get_model_prefix(estimator) != prefix:
        raise UnsupportedSearchError(_describe_unsupported(type(model)))
    check_params(model)
    steps = {name: shared[name] for name in shared if not f"{name}__".startswith(prefix)}
    return CandidateGroup(model, preprocessor, _make_key(steps))


def _describe_unsupported(model_type: type) -> str:
    name = model_type.__name__
    supported_names = [each.__name__ for each in SUPPORTED_ESTIMATORS]
    if model_type.__module__.startswith("sklearn.") and name in supported_names:
        return (
            f"scikit-learn's {name} breaks ties by row order. "
            f"To share the searches, import {name} from knn_lab."
        )
    return f"{name} is not one of knn_lab's neighbors estimators for this task."


def _make_key(params: dict[str, Any]) -> tuple[Any, ...]:
    """Return a hashable key that compares scalars by value, and other objects by identity."""
    return tuple(
        (name, type(value), value if np.isscalar(value) else id(value))
        for name, value in params.items()
    )
