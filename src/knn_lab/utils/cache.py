"""A cache that computes each value once, also under concurrent requests."""

import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, cast


class ThreadSafeCache:
    """A FIFO cache with one lock per key. A pickled copy is empty.

    Parameters
    ----------
    max_size : int, optional
        The number of entries to keep. By default nothing is evicted.

    Examples
    --------
    >>> cache = ThreadSafeCache()
    >>> cache.get("key", lambda: 1), cache.get("key", lambda: 2)
    (1, 1)
    """

    def __init__(self, max_size: int | None = None) -> None:
        self._max_size = max_size
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[threading.Lock, list[Any]]] = {}

    def get[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the value of `key`, calling `compute` if it is not cached."""
        with self._lock:
            entry_lock, values = self._entries.setdefault(key, (threading.Lock(), []))
            if self._max_size is not None and len(self._entries) > self._max_size:
                del self._entries[next(iter(self._entries))]
        with entry_lock:
            if not values:
                values.append(compute())
            return values[0]

    def discard(self, key: Hashable) -> None:
        """Remove the entry of `key`, if there is one."""
        with self._lock:
            self._entries.pop(key, None)

    def clear(self) -> None:
        """Remove all entries."""
        with self._lock:
            self._entries.clear()

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return ThreadSafeCache, (self._max_size,)


def cached_method[Method: Callable[..., Any]](method: Method) -> Method:
    """Cache a method's results by positional arguments in `self.cache`, a `ThreadSafeCache`."""

    @wraps(method)
    def call_cached(self: Any, *arguments: Hashable) -> Any:
        return self.cache.get((method.__name__, *arguments), lambda: method(self, *arguments))

    return cast(Method, call_cached)
