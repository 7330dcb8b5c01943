"""Fits the member that a candidate's parameters describe, for a fold or for the final model."""

from dataclasses import fields
from typing import Any

import numpy as np

from knn_lab.config.parameters import Params, uses_raw_columns
from knn_lab.data.table import find_name_indices
from knn_lab.exceptions import UserError
from knn_lab.metric_learning.learner import TransformLearner
from knn_lab.metric_learning.params import TransformParams
from knn_lab.metric_learning.pipeline import TransformPipeline
from knn_lab.model.member import Member
from knn_lab.preprocessing.base import FeatureTransform
from knn_lab.preprocessing.scaling import make_passthrough
from knn_lab.preprocessing.target import fit_target_transformer
from knn_lab.preprocessing.transform import AffineTransform
from knn_lab.tuning.aggregation_grid import make_aggregation_params
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.space import get_scoring_index_params
from knn_lab.utils.text import suggest_choices

_TRANSFORM_FIELDS = {field.name for field in fields(TransformParams)}


class Trainer:
    """Learns from some rows of a problem's dataset, and from no others.

    It caches the costly parts of every transform that it has learned.

    Parameters
    ----------
    problem : TuningProblem
    rows : ndarray of shape (n_rows,)
        Indices into `problem.dataset`.
    """

    def __init__(self, problem: TuningProblem, rows: np.ndarray) -> None:
        self.rows = rows
        self._dataset = dataset = problem.dataset
        self._settings = problem.settings
        self._callables = problem.callables
        self._index_params = get_scoring_index_params(problem.settings)
        self._learner = TransformLearner(
            dataset.features, rows, dataset.schema, dataset.y, dataset.weights, self._settings.seed
        )

    def fit_transform(self, params: Params) -> FeatureTransform:
        """Learn the feature transform of `params`."""
        metric = params["metric"]
        if uses_raw_columns(metric, self._settings.metric.params):
            return self._make_raw_transform(metric)
        options = {name: value for name, value in params.items() if name in _TRANSFORM_FIELDS}
        return self._learner.fit(TransformParams(**options, impute=metric != "nan_euclidean"))

    def fit_member(
        self, params: Params, transform: FeatureTransform | None = None, **index_params: Any
    ) -> Member:
        """Fit the member of a candidate.

        Parameters
        ----------
        params : dict
            Transform and aggregation parameters.
        transform : FeatureTransform, optional
            The result of `fit_transform(params)`, if another process has computed it.
        **index_params
            Arguments of `NeighborIndex` that replace those of the settings.
        """
        dataset, metric = self._dataset, params["metric"]
        transform = transform or self.fit_transform(params)
        y = dataset.y[self.rows]
        member = Member.fit(
            transform,
            dataset.features[self.rows],
            y,
            class_count=len(dataset.schema.classes) or None,
            weights=None if dataset.weights is None else dataset.weights[self.rows],
            aggregation=make_aggregation_params(params, self._callables),
            target_transformer=fit_target_transformer(params.get("target_transform", "none"), y),
            distance={
                "metric": self._callables.get(metric, metric),
                "p": float(params.get("p", 2)),
                "metric_params": self._resolve_metric_params(metric, transform) or None,
            },
            index_params=self._index_params | index_params,
            n_jobs=self._settings.n_jobs,
            import_paths={
                name: params[name]
                for name in ("weights", "metric")
                if params.get(name) in self._callables
            },
        )
        threshold = params.get("shrink_threshold")
        return member if threshold is None else member.with_centroids(threshold)

    def _make_raw_transform(self, metric: str) -> FeatureTransform:
        schema, scalars = self._dataset.schema, self._dataset.features.scalars
        if names := schema.names[scalars.shape[1] :]:
            raise UserError(
                f"metric={metric} compares scalar columns only, but {names} hold text or vectors. "
                "Use another metric, or add them to dataset.drop."
            )
        if metric == "precomputed":
            # Column j holds the distances to the file's j-th row.
            return make_passthrough(self.rows)
        in_degrees = metric == "haversine" and is_in_degrees(scalars)
        return make_passthrough(np.arange(scalars.shape[1]), np.pi / 180 if in_degrees else 1)

    def _resolve_metric_params(self, metric: str, transform: FeatureTransform) -> dict[str, Any]:
        metric_params = dict(self._settings.metric.params)
        if "w" in metric_params:
            weights = _parse_column_weights(metric_params["w"], self._dataset.schema.names)
            assert isinstance(transform, TransformPipeline | AffineTransform)
            metric_params["w"] = weights[transform.direct_columns]
        if metric == "gower":
            metric_params["categorical"] = np.asarray(self._dataset.schema.categorical)
        return metric_params


def is_in_degrees(coordinates: np.ndarray) -> bool:
    """Return whether latitudes and longitudes, of shape (n_rows, 2), are too large for radians."""
    return bool(np.any(np.abs(coordinates[:, 0]) > np.pi / 2) or np.any(np.abs(coordinates) > 7))


def _parse_column_weights(weight_by_name: Any, names: list[str]) -> np.ndarray:
    if not isinstance(weight_by_name, dict):
        raise UserError("metric.params.w gives weights by column name, such as {age: 2}.")
    weights = np.ones(len(names))
    for name, weight in weight_by_name.items():
        [index] = find_name_indices([str(name)], names)
        if index is None:
            raise UserError(
                f"metric.params.w names no column {name!r}. {suggest_choices(name, names)}"
            )
        if not isinstance(weight, int | float):
            raise UserError(f"metric.params.w.{name} must be a number, not {weight!r}.")
        weights[index] = weight
    return weights
