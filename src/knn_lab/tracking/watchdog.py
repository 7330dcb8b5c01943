"""Distinguishes a store that hangs from a slow one, by timing each request."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast


class RequestWatchdog:
    """One thread makes requests under `time_request`, and another polls `get_timeout_error`."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._extra_seconds = 0.0
        self._request = (math.inf, 0.0)  # start time and timeout, replaced atomically

    @contextmanager
    def time_request(self) -> Iterator[None]:
        self._request = (time.monotonic(), self.timeout_seconds + self._extra_seconds)
        try:
            yield
        finally:
            self._request = (math.inf, 0.0)

    @contextmanager
    def extend_timeout(self, seconds: float) -> Iterator[None]:
        """Add `seconds` to the timeout of each request in the block."""
        self._extra_seconds += seconds
        try:
            yield
        finally:
            self._extra_seconds -= seconds

    def get_timeout_error(self) -> str | None:
        """Return an error message if the current request has exceeded its timeout, else None."""
        start_time, timeout_seconds = self._request
        if time.monotonic() - start_time > timeout_seconds:
            return f"request timed out after {timeout_seconds:.0f} s"
        return None

    def wrap_client[Client](self, client: Client) -> Client:
        """Return a proxy of `client` that makes each method call under `time_request`."""
        time_request = self.time_request

        class TimedClient:
            def __getattr__(self, name: str) -> Any:
                return time_request()(getattr(client, name))

        return cast(Client, TimedClient())
