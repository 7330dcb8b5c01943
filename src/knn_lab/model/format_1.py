"""Reads the models of format 1, which knn-lab 0.1.0 wrote: one member, stored as points."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import yaml

from knn_lab.data.schema import Schema
from knn_lab.data.validation.statistics import FeatureStatistics
from knn_lab.model.archive import ArrayReader
from knn_lab.model.configuration import TunedConfiguration, select_refit_settings
from knn_lab.model.format_2 import check_training_rows, decode_member
from knn_lab.model.model import Model, TrainingRows
from knn_lab.model.postprocessing import (
    ClassPostprocessor,
    FixedIntervalPostprocessor,
    Postprocessor,
)
from knn_lab.preprocessing.target import POWERS

_AGGREGATION_KEYS = ("n_neighbors", "radius", "weights", "class_weight")


def decode_model(
    metadata: dict[str, Any], reader: ArrayReader, index_params: dict[str, Any], directory: Path
) -> Model:
    """Build the model that is stored in `directory` as `metadata` and the arrays of `reader`."""

    def list_arrays(prefix: str) -> dict[str, str]:
        return {name.removeprefix(prefix): name for name in reader.names if name.startswith(prefix)}

    schema = Schema.from_json(metadata["schema"])
    training = TrainingRows(reader.read("y"), reader.read("rows"))
    points = reader.read("points")
    check_training_rows(schema, training, len(points))
    entry = metadata | {
        "transform": {"type": "affine", "arrays": list_arrays("transform.")},
        "aggregation": {key: metadata[key] for key in _AGGREGATION_KEYS},
        "target_transform": metadata["target_map"],
        "metric_arrays": list_arrays("metric."),
        "centroids": "centroids" if "centroids" in reader.names else None,
    }
    member = decode_member(entry, reader, schema, training, index_params, points)
    postprocessor: Postprocessor = ClassPostprocessor()
    if not schema.classes:
        low, high = metadata["residual_bounds"]
        postprocessor = FixedIntervalPostprocessor((low, high), member.target_transformer)
    statistics = FeatureStatistics(schema, reader.read("ranges"))
    configuration = _derive_configuration(entry, schema, directory)
    return Model(schema, (member,), (1.0,), training, statistics, postprocessor, configuration)


def _derive_configuration(
    entry: dict[str, Any], schema: Schema, directory: Path
) -> TunedConfiguration:
    """From the result files beside the model; without them, the transform's are the defaults."""
    power = entry["target_transform"]["power"]
    params = {key: entry[key] for key in (*_AGGREGATION_KEYS, "metric") if entry[key] is not None}
    params |= entry["callables"] | {"p": entry["p"] or "inf"}
    params["target_transform"] = next(name for name in POWERS if POWERS[name] == power)
    if entry["centroids"]:
        params["shrink_threshold"] = 0
    model_name = "centroid" if entry["centroids"] else "knn" if entry["n_neighbors"] else "radius"
    config = {
        "dataset": {"target": schema.target, "task": schema.task},
        "model": {"name": model_name},
    }
    identity = {key: params.get(key) for key in ("metric", "n_neighbors", "radius", "weights")}
    result_directory = directory.absolute().parent.parent
    with suppress(OSError, ValueError, LookupError, TypeError, yaml.YAMLError):
        best_params = json.loads((result_directory / "metrics.json").read_bytes())["best_params"]
        stored = yaml.safe_load((result_directory / "config.yaml").read_bytes())
        if all(best_params.get(key, value) == value for key, value in identity.items()):
            params, config = best_params, select_refit_settings(stored)
    return TunedConfiguration([params], [1.0], config)
