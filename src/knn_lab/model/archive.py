"""The arrays of a saved model: an uncompressed .npz file without pickles."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from knn_lab.utils.files import atomic_write


class ArrayWriter:
    """Collects arrays under generated names. Equal arrays are stored once."""

    def __init__(self) -> None:
        self._arrays: dict[str, Any] = {}

    def add(self, array: np.ndarray) -> str:
        """Return the name under which `array` will be stored.

        An array of Python objects is stored as the UTF-8 bytes of a JSON list.
        """
        suffix = ""
        if array.dtype.kind in "OT":
            text = json.dumps(array.tolist(), default=str)
            array, suffix = np.frombuffer(text.encode(), np.uint8), ".json"
        array = np.asarray(array, order="C")
        digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
        name = digest.hexdigest()[:16] + suffix
        self._arrays[name] = array
        return name

    def add_all(self, arrays: Mapping[str, np.ndarray | None]) -> dict[str, str]:
        """Return the name of each array that is not None, by its key."""
        return {key: self.add(array) for key, array in arrays.items() if array is not None}

    def write(self, path: Path) -> None:
        """Write the file atomically."""
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, **self._arrays)


class ArrayReader:
    """Reads an array when it is first asked for, so an unused one costs no memory."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = [name.removesuffix(".npy") for name in archive.namelist()]
        self.read = cache(self._read)

    def read_all(self, names: Mapping[str, str]) -> dict[str, np.ndarray]:
        """Return the array of each name, by its key."""
        return {key: self.read(name) for key, name in names.items()}

    def _read(self, name: str) -> np.ndarray:
        entry = self._archive.getinfo(f"{name}.npy")
        # An uncompressed array cannot occupy more memory than the file has bytes.
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError(f"array {name!r} is compressed")
        with self._archive.open(entry) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if name.endswith(".json"):
            return np.array(json.loads(array.tobytes()), object)
        return array
