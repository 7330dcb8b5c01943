"""Converts a model to and from format 2: JSON metadata that names the arrays which it uses."""

from dataclasses import asdict
from typing import Any

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.schema import Schema
from knn_lab.data.validation.statistics import FeatureStatistics
from knn_lab.metric_learning.loading import load_transform
from knn_lab.model.archive import ArrayReader, ArrayWriter
from knn_lab.model.calibration import ProbabilityCalibrator
from knn_lab.model.configuration import TunedConfiguration
from knn_lab.model.error_scale import ErrorScaleModel, ScaleTerm
from knn_lab.model.member import Member
from knn_lab.model.model import Model, TrainingRows
from knn_lab.model.postprocessing import ClassPostprocessor, Postprocessor, RegressionPostprocessor
from knn_lab.preprocessing.target import TargetTransformer
from knn_lab.utils.imports import import_callable

_ROW_ARRAYS = ("y", "rows", "positions", "ids", "weights")
_AGGREGATION_KEYS = ("n_neighbors", "radius", "weights", "class_weight", "aggregation", "ridge")


def encode_model(model: Model, writer: ArrayWriter) -> dict[str, Any]:
    """Return the metadata of `model`, and add its arrays to `writer`."""
    features, configuration = model.training.features, model.configuration
    if features is None:
        raise ValueError("A model of format 1 has no raw training rows, so it cannot be saved.")
    return {
        "schema": model.schema.to_json(),
        "training": writer.add_all({key: getattr(model.training, key) for key in _ROW_ARRAYS}),
        "features": {
            "scalars": writer.add(features.scalars),
            "texts": [writer.add(texts) for texts in features.texts],
            "vectors": [writer.add(vectors) for vectors in features.vectors],
        },
        "ranges": writer.add(model.statistics.bounds),
        "members": [
            {"weight": weight, "params": params, **_encode_member(member, writer)}
            for member, weight, params in zip(
                model.members, model.member_weights, configuration.member_params, strict=True
            )
        ],
        **_encode_postprocessor(model.postprocessor, writer),
        "settings": configuration.settings,
    }


def decode_model(
    metadata: dict[str, Any], reader: ArrayReader, index_params: list[dict[str, Any]]
) -> Model:
    """Build the model of `metadata`. `index_params` has an entry for some or all members."""
    schema, names = Schema.from_json(metadata["schema"]), metadata["features"]
    features = ColumnBlocks(
        reader.read(names["scalars"]),
        tuple(map(reader.read, names["texts"])),
        tuple(map(reader.read, names["vectors"])),
    )
    training = TrainingRows(features=features, **reader.read_all(metadata["training"]))
    check_training_rows(schema, training, len(features))
    entries = metadata["members"]
    members = tuple(
        decode_member(entry, reader, schema, training, params)
        for entry, params in zip(entries, index_params + [{}] * len(entries), strict=False)
    )
    weights = [float(entry["weight"]) for entry in entries]
    configuration = TunedConfiguration(
        [entry["params"] for entry in entries],
        weights,
        metadata["settings"],
        tunes_decision=metadata.get("class_offsets") is not None,
    )
    statistics = FeatureStatistics(schema, reader.read(metadata["ranges"]))
    postprocessor = _decode_postprocessor(metadata, reader, schema)
    return Model(
        schema, members, tuple(weights), training, statistics, postprocessor, configuration
    )


def check_training_rows(schema: Schema, training: TrainingRows, row_count: int) -> None:
    """Raise `ValueError` for arrays that would take the compiled kernels out of bounds."""
    for name in _ROW_ARRAYS:
        if (array := getattr(training, name)) is not None and array.shape != (row_count,):
            raise ValueError(f"{name} has shape {array.shape}, expected ({row_count},)")
    y, class_count = training.y, len(schema.classes)
    if class_count and not 0 <= y.min() <= y.max() < class_count:
        raise ValueError(f"y must be in [0, {class_count}), got [{y.min()}, {y.max()}]")


def decode_member(
    entry: dict[str, Any],
    reader: ArrayReader,
    schema: Schema,
    training: TrainingRows,
    index_params: dict[str, Any],
    points: np.ndarray | None = None,
) -> Member:
    """Build one member. Without `points`, they are computed from the training rows."""
    functions = {role: import_callable(path) for role, path in entry["callables"].items()}
    aggregation = dict(entry["aggregation"])
    aggregation["weights"] = functions.get("weights", aggregation["weights"])
    if isinstance(aggregation["class_weight"], list):
        aggregation["class_weight"] = dict(aggregation["class_weight"])
    if (aggregation["n_neighbors"] or 0) > len(training.y):
        raise ValueError(f"n_neighbors={aggregation['n_neighbors']} exceeds the training rows")
    transform = load_transform(
        entry["transform"]["type"], reader.read_all(entry["transform"]["arrays"])
    )
    if points is None:
        assert training.features is not None
        points = transform.transform(training.features)
    metric_params = entry["metric_params"] | reader.read_all(entry["metric_arrays"])
    return Member(
        transform,
        points,
        training.y,
        class_count=len(schema.classes) or None,
        weights=training.weights,
        aggregation=AggregationParams(**aggregation),
        target_transformer=TargetTransformer(
            entry["target_transform"]["power"], entry["target_transform"]["shift"]
        ),
        distance={
            "metric": functions.get("metric", entry["metric"]),
            "p": _decode_limit(entry["p"]),
            "metric_params": metric_params or None,
        },
        index_params=index_params,
        centroids=reader.read(entry["centroids"]) if entry["centroids"] else None,
        import_paths=entry["callables"],
        far_distance=_decode_limit(entry["far_distance"]),
    )


def _encode_member(member: Member, writer: ArrayWriter) -> dict[str, Any]:
    aggregation = {key: getattr(member.aggregation, key) for key in _AGGREGATION_KEYS}
    if "weights" in member.import_paths:
        aggregation["weights"] = None
    if isinstance(aggregation["class_weight"], dict):
        aggregation["class_weight"] = list(aggregation["class_weight"].items())
    params = member.distance.get("metric_params") or {}
    arrays = {key: value for key, value in params.items() if isinstance(value, np.ndarray)}
    metric, transformer = member.distance.get("metric", "minkowski"), member.target_transformer
    return {
        "transform": {
            "type": member.transform.type_tag,
            "arrays": writer.add_all(member.transform.to_arrays()),
        },
        "target_transform": {"power": transformer.power, "shift": transformer.shift},
        "aggregation": aggregation,
        "metric": None if "metric" in member.import_paths else metric,
        "p": _encode_limit(member.distance.get("p", 2)),
        "metric_params": {key: params[key] for key in params if key not in arrays},
        "metric_arrays": writer.add_all(arrays),
        "centroids": None if member.centroids is None else writer.add(member.centroids),
        "callables": member.import_paths,
        "far_distance": _encode_limit(member.far_distance),
    }


def _encode_postprocessor(postprocessor: Postprocessor, writer: ArrayWriter) -> dict[str, Any]:
    assert isinstance(postprocessor, ClassPostprocessor | RegressionPostprocessor)
    scores = None if postprocessor.scores is None else writer.add(postprocessor.scores)
    if isinstance(postprocessor, ClassPostprocessor):
        return {
            "calibration": postprocessor.calibrator and asdict(postprocessor.calibrator),
            "class_offsets": postprocessor.class_offsets,
            "conformal_scores": scores,
        }
    return {
        "target_bounds": [_encode_limit(bound) for bound in postprocessor.bounds],
        "target_is_integer": postprocessor.is_integer,
        "error_scale": postprocessor.error_scale and asdict(postprocessor.error_scale),
        "conformal_scores": scores,
    }


def _decode_postprocessor(
    metadata: dict[str, Any], reader: ArrayReader, schema: Schema
) -> Postprocessor:
    scores = reader.read(name) if (name := metadata["conformal_scores"]) else None
    if schema.classes:
        calibration, offsets = metadata["calibration"], metadata["class_offsets"]
        calibrator = calibration and ProbabilityCalibrator(**_convert_lists(calibration))
        return ClassPostprocessor(calibrator, offsets and np.array(offsets), scores)
    if error_scale := metadata["error_scale"]:
        terms = tuple(ScaleTerm(**_convert_lists(term)) for term in error_scale["terms"])
        error_scale = ErrorScaleModel(error_scale["intercept"], terms)
    low, high = metadata["target_bounds"]
    bounds = _decode_limit(low, -np.inf), _decode_limit(high)
    return RegressionPostprocessor(bounds, error_scale, scores, metadata["target_is_integer"])


def _convert_lists(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: np.array(item) if isinstance(item, list) else item for key, item in entry.items()}


def _encode_limit(value: float) -> float | None:
    """JSON has no infinity."""
    return None if np.isinf(value) else value


def _decode_limit(value: float | None, default: float = np.inf) -> float:
    return default if value is None else value
