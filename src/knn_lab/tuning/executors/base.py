"""The interface between a study and its executor, and the executor on local threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from knn_lab.utils.threads import get_thread_count, map_in_threads


class AffinityTask(Protocol):
    """A task that may prefer the worker of earlier tasks."""

    @property
    def affinity(self) -> int | None:
        """Tasks with equal affinity share one worker's cache. None runs anywhere."""


class Executor(Protocol):
    """Applies a function to tasks in parallel."""

    def count_threads(self) -> int:
        """Return how many tasks can run at once."""

    def map[Shared, Task: AffinityTask, Result](
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Sequence[Task]
    ) -> list[Result]:
        """Return `function(shared, task)` for each task, in order. A task's error propagates.

        Each worker keeps one copy of `shared` across calls, and so also the caches inside it.
        """


@dataclass(frozen=True)
class LocalExecutor:
    """An `Executor` on `n_jobs` threads of this process."""

    n_jobs: int

    def count_threads(self) -> int:
        return get_thread_count(self.n_jobs)

    def map[Shared, Task: AffinityTask, Result](
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Sequence[Task]
    ) -> list[Result]:
        return map_in_threads(partial(function, shared), tasks, self.n_jobs)
