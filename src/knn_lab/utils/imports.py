"""Imports user-defined callables by import path."""

import copyreg
import importlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, reduce
from operator import itemgetter
from pathlib import Path
from types import LazyImportType, ModuleType
from typing import Any

from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices

_search_path_lock = threading.RLock()

# cloudpickle refuses a function with unresolved lazy imports, so pickle the imported object.
copyreg.pickle(LazyImportType, lambda proxy: (itemgetter(0), ([proxy.resolve()],)))


def import_callable(path: str) -> Callable[..., Any]:
    """Import the function or class at `path`.

    The working directory is searched too. A file there, or one given by its path, is executed on
    each call, so that edits take effect and its functions are pickled by value.

    Parameters
    ----------
    path : str
        "package.module.name", "package.module:name" or "file.py:name".

    Examples
    --------
    >>> import_callable("math.hypot")(3, 4)
    5.0
    """
    location, _, name = path.rpartition(":" if ":" in path else ".")
    if not location or not name or (":" not in path and name == "py"):
        raise UserError(
            f"{path!r} is not an import path. Write it as module.function or file.py:function."
        )
    try:
        module = _load_module(location)
    except Exception as error:
        raise UserError(f"Cannot import {path!r}: {type(error).__name__}: {error}") from error
    try:
        attribute: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        hint = f" {suggest_choices(name, names)}" if names else ""
        raise UserError(f"Cannot import {path!r}: {location} has no {name!r}.{hint}") from None
    if not callable(attribute):
        raise UserError(f"{path!r} must be a function, but it is a {type(attribute).__name__}.")
    return attribute


def is_user_file(file: str) -> bool:
    """Return whether `file` is outside the standard library, site-packages and knn-lab."""
    return not os.path.normcase(file).startswith(_get_library_directories())


@cache
def _get_library_directories() -> tuple[str, ...]:
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    directories = *installed, str(Path(__file__).parents[1])
    return tuple(os.path.normcase(directory) + os.sep for directory in directories)


def _load_module(location: str) -> ModuleType:
    is_file = location.endswith(".py")
    file = Path(location if is_file else f"{location}.py").expanduser().absolute()
    if not is_file and not file.is_file():
        with _extend_sys_path(Path.cwd()):
            return importlib.import_module(location)
    module = ModuleType(f"knn_lab_user_{file.stem}")
    module.__file__ = str(file)
    code = compile(file.read_bytes(), file, "exec")
    with _extend_sys_path(file.parent):
        # Dataclasses look their module up while it runs. Afterwards no worker could import it.
        sys.modules[module.__name__] = module
        try:
            exec(code, vars(module))
            for name in list(vars(module)):  # resolve lazy imports while sys.path is extended
                with suppress(ImportError):
                    getattr(module, name)
        finally:
            del sys.modules[module.__name__]
    return module


@contextmanager
def _extend_sys_path(directory: Path) -> Iterator[None]:
    with _search_path_lock:
        sys.path.append(str(directory))
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(directory)))
