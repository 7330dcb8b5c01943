"""The config files outside conf/: a run's config.yaml and DVC's params.yaml."""

import json
from pathlib import Path

import yaml

from knn_lab.config.composition.groups import Layer
from knn_lab.config.composition.overrides import flatten_sections
from knn_lab.config.composition.yaml_files import escape_interpolation, read_yaml
from knn_lab.config.names import is_import_path
from knn_lab.exceptions import UserError


def read_stored_config(path: Path) -> Layer:
    """Read the config.yaml of a result directory, as written by any release."""
    values = read_yaml(path, yaml.safe_load)  # PyYAML wrote it
    if not values or "defaults" in values:
        raise UserError(
            f"--config takes the config.yaml in a result directory, and {path} is not one."
        )
    if "ensemble" not in values:  # 0.1.0 stored a direction for built-in scorers, and ignored it
        scorer = values.get("scorer")
        if isinstance(scorer, dict) and not is_import_path(str(scorer.get("name"))):
            scorer.pop("greater_is_better", None)
    return Layer(str(path), "", escape_interpolation(values))


def read_params(path: Path) -> list[str]:
    """Return an override for each value in DVC's params.yaml that is not null."""
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in flatten_sections(read_yaml(path))
        if value is not None
    ]
