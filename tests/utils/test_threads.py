import multiprocessing
import threading
import time

import pytest

from knn_lab.exceptions import UserError
from knn_lab.utils.threads import (
    get_free_thread_count,
    get_thread_count,
    map_in_slices,
    map_in_threads,
    run_serially,
)


def test_get_thread_count_resolves_n_jobs():
    assert get_thread_count(3) == 3
    assert get_thread_count(None) == get_thread_count(-1) >= 1
    assert get_thread_count(-2) == max(1, get_thread_count(-1) - 1)
    with pytest.raises(UserError, match="n_jobs"):
        get_thread_count(0)


def map_with_barrier(n_threads):
    """Raises unless `n_threads` items run concurrently."""
    barrier = threading.Barrier(n_threads, timeout=30)

    def wait_at_barrier(item):
        barrier.wait()
        return item, get_free_thread_count(n_threads)

    return map_in_threads(wait_at_barrier, range(2 * n_threads), n_threads)


def test_map_in_threads_is_concurrent_ordered_and_serial_when_nested():
    assert map_with_barrier(3) == [(item, 1) for item in range(6)]
    assert map_in_threads(lambda _: get_free_thread_count(3), ["single"], 3) == [3]
    with run_serially():
        assert get_free_thread_count(3) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_map_in_threads_in_forked_child_uses_new_pool():
    map_with_barrier(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert len(pool.apply(map_with_barrier, [2])) == 4


def test_map_in_threads_on_error_raises_earliest_and_stops():
    started = []

    def fail(item):
        started.append(item)
        time.sleep(0.05 if item == 0 else 0)
        raise KeyError(item)

    with pytest.raises(KeyError, match="0"):
        map_in_threads(fail, range(100), 2)
    assert len(started) <= 2


def test_map_in_slices_splits_only_long_tasks():
    assert map_in_slices(lambda rows: rows, 10, 1, 3) == [slice(0, 10)]
    assert map_in_slices(lambda rows: rows, 10, 1e9, 3) == [slice(0, 3), slice(3, 6), slice(6, 10)]
