"""Writes the files that make a saved model an MLflow pyfunc model.

They are written without MLflow, whose import takes longer than a small run.
"""

import json
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from knn_lab.exceptions import UserError
from knn_lab.model.conformal import DEFAULT_LEVEL
from knn_lab.tracking.wheel import build_wheel, list_dependencies
lazy from knn_lab.data.schema import Schema

LOADER_MODULE = "knn_lab.tracking.flavor"
WHEEL_DIRECTORY = "wheels"
# What `predict(X, params=...)` accepts: name, MLflow type and default.
PREDICT_PARAMS = (
    ("output", "string", "prediction"),
    ("level", "double", DEFAULT_LEVEL),
    ("n_neighbors", "long", -1),  # negative: the model's own count
    ("allow_scale_change", "boolean", False),
)


def write_mlmodel(model_directory: Path, schema: Schema) -> None:
    """Write MLmodel and the environment of the model that is saved in `model_directory`/data."""
    params = [
        {"name": name, "type": type_name, "default": default, "shape": None}
        for name, type_name, default in PREDICT_PARAMS
    ]
    # MLflow matches column labels exactly, so it would refuse training data whose labels the schema
    # normalized or generated. Without input columns it passes any data to the model's own check.
    is_from_array = all(re.fullmatch(r"x\d+|X", name) for name in schema.names)
    has_labels = schema.has_verbatim_names and not is_from_array
    mlmodel = {
        "flavors": {
            "python_function": {
                "loader_module": LOADER_MODULE,
                "data": "data",
                "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
                "python_version": platform.python_version(),
            }
        },
        "mlflow_version": version("mlflow"),
        "signature": {
            "inputs": json.dumps(build_column_specs(schema.names)) if has_labels else None,
            "outputs": json.dumps([{"type": "any", "required": True}]),
            "params": json.dumps(params),
        },
    }
    (model_directory / "MLmodel").write_bytes(yaml.safe_dump(mlmodel, encoding="utf-8"))
    write_environment(model_directory)


def write_environment(model_directory: str | Path) -> None:
    """Add a wheel of the running code to a saved model, and require it by path.

    knn-lab is on no package index, so a requirement by name could install an unrelated package.
    Call this on a model of release 0.1.0, which has such a requirement, before serving it.

    Parameters
    ----------
    model_directory : str or Path
        The directory that holds MLmodel, such as ``RESULT_DIR/model``.
    """
    directory = Path(model_directory)
    if not (directory / "MLmodel").is_file():
        raise UserError(f"{directory} has no MLmodel file. Name RESULT_DIR/model.")
    wheel = build_wheel()
    wheel_path = f"{WHEEL_DIRECTORY}/{wheel.filename}"
    requirements = [wheel_path, *_pin_dependencies()]
    python_version = platform.python_version()
    conda_environment = {
        "name": "knn-lab",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python_version}", "pip", {"pip": requirements}],
    }
    python_environment = {
        "python": python_version,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    (directory / WHEEL_DIRECTORY).mkdir(exist_ok=True)
    for name, content in {
        wheel_path: wheel.content,
        "requirements.txt": "".join(f"{line}\n" for line in requirements).encode(),
        "conda.yaml": yaml.safe_dump(conda_environment, encoding="utf-8"),
        "python_env.yaml": yaml.safe_dump(python_environment, encoding="utf-8"),
    }.items():
        (directory / name).write_bytes(content)


def build_column_specs(names: Iterable[str]) -> list[dict[str, Any]]:
    """Return MLflow column specs of type "any": `double` rejects integers, `string` categories."""
    return [{"type": "any", "name": name, "required": True} for name in names]


def _pin_dependencies() -> list[str]:
    """Pin each unconditional dependency to its installed public version."""
    names = [re.split(r"[^\w.-]", line)[0] for line in list_dependencies() if ";" not in line]
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]
