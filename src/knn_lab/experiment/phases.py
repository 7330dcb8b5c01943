"""Announcing, logging and timing the phases of a run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from knn_lab.utils.progress import Progress

logger = logging.getLogger(__name__)


class PhaseTimer:
    """`seconds` holds the total wall time of each phase, by name."""

    def __init__(self, progress: Progress) -> None:
        self.seconds: dict[str, float] = {}
        self._progress = progress

    @contextmanager
    def time_phase(self, name: str, description: str) -> Iterator[None]:
        self._progress.start_phase(description)
        start = time.perf_counter()
        yield
        elapsed = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0.0) + elapsed
        logger.info("Phase %s took %.2f s.", name, elapsed)
