"""Serializes data and user functions for Dask workers, and runs tasks there."""

import pickle
import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import cloudpickle
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before its threads can be limited)
from threadpoolctl import threadpool_limits

from knn_lab.exceptions import UserError
from knn_lab.utils.cache import ThreadSafeCache
from knn_lab.utils.imports import is_user_file
from knn_lab.utils.threads import run_serially
from knn_lab.utils.versions import get_scoring_versions

# Dask may drop an idle replica of a payload and fetch it again. Its caches must survive that.
_deserialized = ThreadSafeCache(4)


@dataclass
class SharedPayload:
    """The pickle of what all tasks share, and the client's software versions."""

    data: bytes = field(repr=False)
    versions: dict[str, str] = field(default_factory=get_scoring_versions)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def deserialize(self) -> Any:
        """Unpickle the data, on a worker that has the client's software."""
        check_versions("A Dask worker", get_scoring_versions(), self.versions)
        threadpool_limits(1, "blas")  # more threads would sum in another order
        return pickle.loads(self.data)


def run_tasks(payload: SharedPayload, pickled_call: bytes) -> list[Any]:
    """Run a bundle of tasks on one thread: Dask gives the worker's other cores to other tasks."""
    shared = _deserialized.get(payload.token, payload.deserialize)
    function, tasks = pickle.loads(pickled_call)
    with run_serially():
        return [function(shared, task) for task in tasks]


def release_payloads(tokens: list[str]) -> None:
    """Free a worker's copies of a finished run's data."""
    for token in tokens:
        _deserialized.discard(token)


def check_versions(worker: str, actual: dict[str, str], expected: dict[str, str]) -> None:
    """Refuse other software, which could round differently and silently change the study."""
    differences = [
        f"{name} {actual.get(name)} instead of {version}"
        for name, version in expected.items()
        if actual.get(name) != version
    ]
    if differences:
        raise UserError(
            f"{worker} must have the same software as this run, but has {', '.join(differences)}. "
            "Install the same versions and the same knn-lab source there, and restart it."
        )


def serialize(objects: Iterable[Any]) -> list[bytes]:
    """Pickle each object, with the code of the user's modules, which a worker may not have."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _list_user_modules() if module.__name__ not in registered]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        return [cloudpickle.dumps(each) for each in objects]
    except (pickle.PicklingError, TypeError) as error:
        raise UserError(
            f"A user function cannot be sent to Dask workers: {error}. It must not refer to an "
            "open file, lock or connection. Otherwise run with executor=local."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _list_user_modules() -> list[ModuleType]:
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and module.__name__ == name
        and (file := vars(module).get("__file__") or "").endswith(".py")
        and is_user_file(file)
    ]
