"""Runs tasks on Dask workers."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker

from knn_lab.exceptions import UserError
from knn_lab.tuning.executors.base import AffinityTask
from knn_lab.tuning.executors.payload import (
    SharedPayload,
    check_versions,
    release_payloads,
    run_tasks,
    serialize,
)
from knn_lab.utils.versions import get_scoring_versions

logger = logging.getLogger(__name__)

WORKER_TIMEOUT_SECONDS = 60
POLL_SECONDS = 2
MAX_BROADCAST_COUNT = 3
RESUME_HINT = "Finished trials are saved: the same command resumes the study."


class DaskExecutor:
    """An `Executor` on the workers of a Dask client. It recovers from the loss of workers."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._checked_workers: set[str] = set()
        self._broadcast: tuple[Any, Future] | None = None
        self._tokens: list[str] = []

    def map[Shared, Task: AffinityTask, Result](
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Sequence[Task]
    ) -> list[Result]:
        """Return `function(shared, task)` for each task, in order."""
        for _ in range(MAX_BROADCAST_COUNT):
            try:
                return self._run_tasks(function, shared, tasks)
            except KilledWorker:
                break
            except CancelledError:  # Dask cannot recompute scattered data
                logger.warning("The Dask workers that held the data are gone. Sending it again.")
                self._broadcast = None
        raise UserError(
            "Several Dask workers died on the same task, most likely for lack of memory. "
            f"Give each worker more. {RESUME_HINT}"
        )

    def count_threads(self) -> int:
        """Return how many tasks can run at once."""
        return sum(self._get_thread_counts().values())

    def wait_for_workers(self, worker_count: int = 1) -> list[str]:
        """Return the sorted addresses of at least `worker_count` workers with our software."""
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        while len(workers := sorted(self._get_thread_counts())) < worker_count:
            if time.monotonic() > deadline:
                raise UserError(
                    f"The Dask cluster had too few workers for {WORKER_TIMEOUT_SECONDS} s. Start "
                    f"one with `dask worker {self._client.scheduler.address}`. {RESUME_HINT}"
                )
            time.sleep(0.05)
        if unchecked := sorted(set(workers) - self._checked_workers):
            self._check_workers(unchecked)
        return workers

    def release(self) -> None:
        """Free the run's data on the workers."""
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(release_payloads, self._tokens, on_error="ignore")

    def _run_tasks(
        self, function: Callable[..., Any], shared: Any, tasks: Sequence[AffinityTask]
    ) -> list[Any]:
        workers = self.wait_for_workers()
        payload = self._broadcast_payload(shared)
        bundles = _bundle_tasks(tasks, workers)
        calls = serialize((function, [tasks[i] for i in indices]) for indices, _ in bundles)
        # The worker is a preference: Dask moves a task whose worker is dead or occupied.
        futures = [
            self._client.submit(
                run_tasks,
                payload,
                call,
                pure=False,
                workers=worker,
                allow_other_workers=bool(worker),
            )
            for call, (_, worker) in zip(calls, bundles, strict=True)
        ]
        results: dict[int, Any] = {}
        try:
            for (indices, _), future in zip(bundles, futures, strict=True):
                results.update(zip(indices, self._wait_for_result(future), strict=True))
        finally:
            for future in futures:
                future.release()
        return [results[index] for index in range(len(tasks))]

    def _broadcast_payload(self, shared: Any) -> Future:
        if self._broadcast is None or self._broadcast[0] is not shared:
            payload = SharedPayload(serialize([shared])[0])
            self._tokens.append(payload.token)
            try:
                self._broadcast = shared, self._client.scatter(payload, broadcast=True, hash=False)
            except OSError as error:  # a worker or the scheduler died meanwhile
                raise CancelledError from error
        return self._broadcast[1]

    def _wait_for_result(self, future: Future) -> list[Any]:
        timeout = POLL_SECONDS
        while True:
            try:
                return future.result(timeout=timeout)
            except TimeoutError:
                if future.status == "error":  # raised by the task itself
                    raise
                if future.done():  # the result is large, or its worker has just died
                    timeout *= 2
                self.wait_for_workers()  # without any, Dask would wait forever
            except Exception:
                self.wait_for_workers()  # the cause may be a new worker with other software
                raise

    def _get_thread_counts(self) -> dict[str, int]:
        with suppress(OSError, CancelledError):
            if self._client.status == "running":
                return self._client.nthreads()
        raise UserError(f"The Dask scheduler is gone. {RESUME_HINT}")

    def _check_workers(self, workers: list[str]) -> None:
        # `eval` needs nothing of ours on the worker, which may lack knn-lab altogether.
        function = get_scoring_versions
        code = f"__import__({function.__module__!r}, fromlist=['']).{function.__name__}()"
        replies = self._client.run(eval, code, workers=workers, on_error="return")
        for worker, reply in replies.items():
            if not isinstance(reply, OSError):  # else it died meanwhile
                versions = {"knn-lab": repr(reply)} if isinstance(reply, Exception) else reply
                expected = {name: function()[name] for name in versions}
                check_versions(f"The Dask worker at {worker}", versions, expected)
                self._checked_workers.add(worker)


def _bundle_tasks(
    tasks: Sequence[AffinityTask], workers: list[str]
) -> list[tuple[list[int], str | None]]:
    """Return the task indices of each bundle, and its preferred worker.

    Tasks of one affinity form one bundle, which prefers the same worker every time.
    """
    by_affinity = defaultdict(list)
    for index, task in enumerate(tasks):
        if task.affinity is not None:
            by_affinity[task.affinity].append(index)
    singles = [([index], None) for index, task in enumerate(tasks) if task.affinity is None]
    return [*((group, workers[key % len(workers)]) for key, group in by_affinity.items()), *singles]
