"""The saved model: versioned JSON and arrays, never code. docs/model-format.md describes it."""

import hashlib
import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from knn_lab.exceptions import UserError
from knn_lab.model import format_1, format_2
from knn_lab.model.archive import ArrayReader, ArrayWriter
from knn_lab.model.model import Model
from knn_lab.neighbors.metrics import ALGORITHMS
from knn_lab.utils.files import atomic_write

FORMAT_VERSION = 2
METADATA_FILE = "model.json"
ARRAYS_FILE = "arrays.npz"
# Chosen by timing and without effect on predictions, so optional and outside the checksum.
INDEX_FILE = "index.json"
_READ_ERRORS = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError, EOFError, MemoryError),
    *(RecursionError, zipfile.BadZipFile),
)


def save_model(model: Model, model_directory: Path) -> None:
    """Write the files of `model` into `model_directory`/data/."""
    directory, writer = Path(model_directory) / "data", ArrayWriter()
    metadata = {"format_version": FORMAT_VERSION, **format_2.encode_model(model, writer)}
    writer.write(directory / ARRAYS_FILE)
    metadata = json.loads(json.dumps(metadata, default=lambda value: value.tolist()))
    metadata["checksum"] = _compute_checksum(metadata, directory / ARRAYS_FILE)
    index = [
        {
            "algorithm": member.index_params.get("algorithm", "auto"),
            "leaf_size": int(member.index_params.get("leaf_size", 30)),
        }
        for member in model.members
    ]
    for name, content in ((INDEX_FILE, index), (METADATA_FILE, metadata)):
        with atomic_write(directory / name) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")


def read_model(path: str | Path, trust: bool = False, allow_scale_change: bool = False) -> Model:
    """Open a saved model of any format version.

    Parameters
    ----------
    path : str or Path
        A result directory, or its model/ or model/data/ directory.
    trust : bool
        Whether to import a user's function that the model names, which runs its module.
    allow_scale_change : bool
        Whether the model accepts a column that seems rescaled.

    Raises
    ------
    UserError
        If the model is absent, damaged, of a newer format, or needs `trust`.
    """
    directory = _find_data_directory(Path(path).expanduser())
    try:
        metadata = _read_metadata(directory, trust)
        index_params = _read_index_params(directory)
        with zipfile.ZipFile(directory / ARRAYS_FILE) as archive:
            reader = ArrayReader(archive)
            if metadata["format_version"] == 1:
                model = format_1.decode_model(metadata, reader, [*index_params, {}][0], directory)
            else:
                model = format_2.decode_model(metadata, reader, index_params)
    except UserError:
        raise
    except _READ_ERRORS as error:
        raise UserError(
            f"The model in {directory} is damaged ({type(error).__name__}: {error}). Restore "
            f"{METADATA_FILE} and {ARRAYS_FILE} from a copy, or repeat the run."
        ) from error
    model.allow_scale_change = allow_scale_change
    return model


def _find_data_directory(path: Path) -> Path:
    for directory in (path / "model" / "data", path / "data", path):
        if (directory / METADATA_FILE).exists() or (directory / ARRAYS_FILE).exists():
            return directory
    raise UserError(
        f"There is no knn-lab model in {path}: it has no model/data/{METADATA_FILE}. "
        "Name the directory that a run printed."
    )


def _read_metadata(directory: Path, trust: bool) -> dict[str, Any]:
    metadata = json.loads((directory / METADATA_FILE).read_bytes())
    if (version := metadata["format_version"]) > FORMAT_VERSION:
        raise UserError(
            f"The model in {directory} has format version {version}, and this knn-lab reads up to "
            f"version {FORMAT_VERSION}. Upgrade knn-lab."
        )
    if metadata.pop("checksum") != _compute_checksum(metadata, directory / ARRAYS_FILE):
        raise ValueError(f"{METADATA_FILE} or {ARRAYS_FILE} has changed since it was saved")
    members = [metadata] if version == 1 else metadata["members"]
    paths = sorted({path for member in members for path in member["callables"].values()})
    if paths and not trust:
        raise UserError(
            f"The model in {directory} calls {' and '.join(paths)}, and importing that runs its "
            "code. If you trust it, pass trust=True to load_model, or --trust to the command."
        )
    return metadata


def _read_index_params(directory: Path) -> list[dict[str, Any]]:
    with suppress(*_READ_ERRORS):
        content = json.loads((directory / INDEX_FILE).read_bytes())
        entries = content if isinstance(content, list) else [content]
        if all(entry["algorithm"] in ALGORITHMS and entry["leaf_size"] >= 1 for entry in entries):
            return [
                {"algorithm": entry["algorithm"], "leaf_size": int(entry["leaf_size"])}
                for entry in entries
            ]
    return []


def _compute_checksum(metadata: dict[str, Any], arrays_file: Path) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    with arrays_file.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest()
