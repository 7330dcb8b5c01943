"""The disk cache of the kernels' machine code.

numba's own cache raises on a truncated file or a read-only directory, runs corrupted machine code,
and misses changes to callees in other modules. Here each of these causes a recompile.
"""

import hashlib
import itertools
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


class ChecksummedFiles:
    """One file per function, key and CPU, prefixed by a checksum of content and source code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Hashed on import, so that a process that outlives an upgrade does not cache stale code.
        self._source_hash = _hash_sources(function.__module__)

    @cached_property
    def store(self) -> Any:
        """numba's serializer and cache directory, or None if no directory is writable."""
        with suppress(RuntimeError):
            return CompileResultCacheImpl(self._function)
        return None

    def read(self, key: str) -> bytes | None:
        """Return the content, or None if the file is missing, corrupted or stale."""
        with suppress(OSError):
            if self.store:
                checksum, _, content = self._get_path(key).read_bytes().partition(b" ")
                return content if checksum == self._compute_checksum(content) else None
        return None

    def write(self, key: str, content: bytes) -> None:
        """Write the file atomically, or not at all. Requires `store`."""
        path = self._get_path(key)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            try:
                temporary_path.write_bytes(self._compute_checksum(content) + b" " + content)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: str) -> Path:
        platform = cpu_target.target_context.codegen().magic_tuple(), numba.__version__, sys.version
        digest = hashlib.sha256(repr((key, *platform)).encode()).hexdigest()[:16]
        name = f"{self._function.__module__}.{self._function.__name__}-{digest}.nbc"
        return Path(self.store.locator.get_cache_path(), name)

    def _compute_checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._source_hash + content).hexdigest().encode()


class KernelCache(NullCache):
    """numba's cache interface. A miss calls `on_miss`, and is retried each time that yields."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], Iterator[None]]) -> None:
        self._files, self._on_miss = ChecksummedFiles(function), on_miss

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for _ in itertools.chain([None], self._on_miss()):
            if content := self._files.read(str(sig)):
                # Machine code needs only the runtime, not the compiler's slow-loading registries.
                rtsys.initialize(target_context)
                return self._files.store.rebuild(target_context, pickle.loads(content))
        target_context.refresh()
        return None

    def save_overload(self, sig: Any, compiled: Any) -> None:
        if (store := self._files.store) and store.check_cachable(compiled):
            self._files.write(str(sig), dumps(store.reduce(compiled)))


def _hash_sources(module: str) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(_collect_dependencies(module, set())):
        with suppress(OSError):  # numba caches nothing for a module without a file
            digest.update(Path(str(sys.modules[name].__file__)).read_bytes())
    return digest.digest()


def _collect_dependencies(module: str, visited: set[str]) -> set[str]:
    """Add `module` and, recursively, the knn_lab modules that it imports from to `visited`."""
    if module not in visited:
        visited.add(module)
        for value in list(vars(sys.modules[module]).values()):
            if callable(value) and str(getattr(value, "__module__", "")).startswith("knn_lab."):
                _collect_dependencies(value.__module__, visited)
    return visited
