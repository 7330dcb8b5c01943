"""The shared thread pool. Kernels are serial and release the GIL, so threads parallelize them."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

from knn_lab.exceptions import UserError

MAX_THREADS = 1024
MIN_NANOSECONDS_PER_THREAD = 200_000  # less work than this does not amortize waking a thread
_thread_state = threading.local()


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` to a thread count: None and -1 are all usable cores, -2 all but one."""
    if n_jobs == 0:
        raise UserError("n_jobs cannot be 0. Use a number of threads, or -1 for all cores.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, (os.process_cpu_count() or 1) + 1 + (n_jobs or -1))


def get_free_thread_count(n_jobs: int | None) -> int:
    """Return the thread count that `map_in_threads` would use here: 1 inside another call."""
    return 1 if getattr(_thread_state, "is_serial", False) else get_thread_count(n_jobs)


def choose_thread_count(nanoseconds: float, n_jobs: int | None) -> int:
    """Return the thread count for a task with an estimated serial time of `nanoseconds`."""
    max_threads = int(nanoseconds // MIN_NANOSECONDS_PER_THREAD)
    return min(max_threads, get_free_thread_count(n_jobs)) if max_threads > 1 else 1


@contextmanager
def run_serially() -> Iterator[None]:
    """Within this block, `map_in_threads` runs in the calling thread."""
    was_serial = getattr(_thread_state, "is_serial", False)
    _thread_state.is_serial = True
    try:
        yield
    finally:
        _thread_state.is_serial = was_serial


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None
) -> list[Result]:
    """Return `function(item)` for each item, in order. Nested calls run in the calling thread.

    After an error or Ctrl-C no further item starts; the error of the earliest item is raised.
    """
    tasks = list(items)
    n_threads = min(get_free_thread_count(n_jobs), len(tasks)) if len(tasks) > 1 else 1
    if n_threads <= 1:
        return [function(item) for item in tasks]

    results: list[Any] = [None] * len(tasks)
    errors: dict[int, BaseException] = {}
    indices = itertools.count()

    @run_serially()
    def run_tasks() -> None:
        index = -1
        try:
            while not errors and (index := next(indices)) < len(tasks):
                results[index] = function(tasks[index])
        except BaseException as error:
            errors[index if isinstance(error, Exception) else -1] = error

    futures = [_get_pool(os.getpid()).submit(run_tasks) for _ in range(n_threads - 1)]
    run_tasks()
    wait([future for future in futures if not future.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


def map_in_slices[Result](
    function: Callable[[slice], Result],
    count: int,
    nanoseconds_per_item: float,
    n_jobs: int | None,
    max_size: int = sys.maxsize,
) -> list[Result]:
    """Apply `function` to slices of range(count): one per useful thread, of at most `max_size`."""
    n_threads = choose_thread_count(count * nanoseconds_per_item, n_jobs)
    n_slices = max(n_threads, -(-count // max(max_size, 1)))
    bounds = [count * i // n_slices for i in range(n_slices + 1)]
    return map_in_threads(function, itertools.starmap(slice, itertools.pairwise(bounds)), n_threads)


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process, since a forked child does not inherit threads."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="knn-lab")
