"""The executors' contract, on a real scheduler and real workers."""

import logging
import signal
import socket
import sys
import threading
import time
from importlib import import_module

import psutil
import pytest

from knn_lab.config.search import ExecutorSettings
from knn_lab.exceptions import UserError
from knn_lab.tuning.executors import open_executor
from knn_lab.utils.versions import get_scoring_versions
from tests.servers import HOST, Service, has_ended, start_dask_cluster, wait_until

distributed = pytest.importorskip("distributed")

USER_MODULE = """
import os, signal, time
from dataclasses import dataclass

import threadpoolctl
from knn_lab.exceptions import UserError
from knn_lab.utils.threads import get_free_thread_count

@dataclass
class Task:
    number: int
    affinity: int | None = None

def double(number):
    return 2 * number

def run_task(shared, task):
    time.sleep(shared.get("sleep_seconds", 0))
    if task.number in shared.get("failing", ()):
        raise UserError(f"task {task.number}")
    if os.getpid() in shared.get("killed_pids", ()):
        os.kill(os.getpid(), signal.SIGKILL)
    shared.setdefault("seen", []).append(task.number)
    return double(task.number), os.getpid(), len(shared["seen"])

def count_threads(shared, task):
    pools = threadpoolctl.threadpool_info()
    blas_threads = {it["num_threads"] for it in pools if it["user_api"] == "blas"}
    return get_free_thread_count(-1), blas_threads
"""
UNGUARDED_SCRIPT = """
import logging, time
from knn_lab.config.search import ExecutorSettings
from knn_lab.tuning.executors import open_executor
from user_module import Task

logging.getLogger("knn_lab").addHandler(logging.FileHandler("run.log"))
logging.getLogger("knn_lab").setLevel(logging.INFO)

def add(shared, task):
    print(f"output of task {task.number}")
    return shared + task.number

with open_executor(ExecutorSettings("dask", workers=2), -1) as executor:
    sums = executor.map(add, 10, [Task(1), Task(2)])
    print(sums, flush=True)
    time.sleep(100)
"""


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    """A module in the working directory, which the workers cannot import."""
    (tmp_path / "user_module.py").write_text(USER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("user_module")
    del sys.modules["user_module"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_dask_cluster(tmp_path_factory.mktemp("cluster"), 2) as cluster:
        yield cluster


def connect_executor(cluster):
    return open_executor(ExecutorSettings("dask", cluster.address), -1)


@pytest.fixture(params=["local", "dask"])
def executor(request):
    if request.param == "local":
        context = open_executor(ExecutorSettings(), 2)
    else:
        context = connect_executor(request.getfixturevalue("cluster"))
    with context as executor:
        yield executor


def test_map_results_are_in_task_order(executor, user_module):
    tasks = [user_module.Task(number, affinity=-number % 3) for number in range(20)]
    results = executor.map(user_module.run_task, {}, tasks)
    assert [result[0] for result in results] == list(range(0, 40, 2))
    assert executor.map(user_module.run_task, {}, []) == []


def test_map_failing_tasks_raise_first_error(executor, user_module):
    tasks = [user_module.Task(number, affinity=-number) for number in range(6)]
    with pytest.raises(UserError, match="task 1"):
        executor.map(user_module.run_task, {"failing": (1, 5)}, tasks)


def test_map_task_timeout_error_propagates(executor, user_module):
    def raise_timeout(shared, task):
        raise TimeoutError("mine")

    with pytest.raises(TimeoutError, match="mine"):
        executor.map(raise_timeout, {}, [user_module.Task(0)])


def test_map_equal_affinity_uses_one_worker(cluster, user_module):
    tasks = [user_module.Task(number, affinity=number % 2) for number in range(10)]
    with connect_executor(cluster) as executor:
        results = executor.map(user_module.run_task, {"sleep_seconds": 0.02}, tasks)
    assert [len({result[1] for result in results[first::2]}) for first in (0, 1)] == [1, 1]


def test_map_pinned_worker_dies_tasks_complete(user_module, tmp_path):
    tasks = [user_module.Task(number, affinity=number % 2) for number in range(6)]
    with start_dask_cluster(tmp_path, 2) as cluster, connect_executor(cluster) as executor:
        executor.wait_for_workers(2)
        shared = {"killed_pids": [cluster.workers[0].process.pid]}
        results = executor.map(user_module.run_task, shared, tasks)
    assert [result[0] for result in results] == list(range(0, 12, 2))


def test_map_shared_data_is_sent_once_per_worker(cluster, user_module):
    shared, counts = {"sleep_seconds": 0.02}, {}
    with connect_executor(cluster) as executor, distributed.Client(cluster.address) as client:
        for _ in range(3):
            client.amm.run_once()  # every few seconds, Dask drops the copies that no task awaits
            tasks = [user_module.Task(number) for number in range(10)]
            for _, process_id, count in executor.map(user_module.run_task, shared, tasks):
                counts.setdefault(process_id, []).append(count)
    assert counts.keys() == {worker.process.pid for worker in cluster.workers}
    for seen in counts.values():  # a second copy would have started to count again
        assert sorted(seen) == list(range(1, len(seen) + 1))


def test_map_busy_worker_does_not_block(cluster, user_module, tmp_path):
    def occupy(flag):
        flag.touch()
        while flag.exists():
            time.sleep(0.02)

    tasks, flag = (
        [user_module.Task(number, affinity=number) for number in range(4)],
        tmp_path / "on",
    )
    with distributed.Client(cluster.address) as other, connect_executor(cluster) as executor:
        other_task = other.submit(occupy, flag)
        wait_until(flag.exists, seconds=30)
        results = executor.map(user_module.run_task, {}, tasks)
        assert not other_task.done()
        flag.unlink()
    assert [result[0] for result in results] == [0, 2, 4, 6]


def test_map_task_uses_one_thread(cluster, user_module):
    with connect_executor(cluster) as executor:
        assert executor.map(user_module.count_threads, {}, [user_module.Task(0)]) == [(1, {1})]


def test_map_unpicklable_data_raises(cluster, user_module):
    with connect_executor(cluster) as executor, pytest.raises(UserError, match="executor=local"):
        executor.map(user_module.run_task, {"lock": threading.Lock()}, [user_module.Task(0)])


def test_open_executor_dask_records_go_to_our_log(cluster, caplog):
    logger = logging.getLogger("distributed.client")
    handlers = list(logger.handlers)
    with caplog.at_level(logging.INFO, "knn_lab"), connect_executor(cluster):
        logger.error("lost")
    assert ("knn_lab.tuning.executors.cluster", logging.INFO, "distributed.client: lost") in (
        caplog.record_tuples
    )
    assert logger.handlers == handlers


@pytest.mark.parametrize("name", ["Python", "source", "numpy"])
def test_open_executor_other_software_raises(cluster, monkeypatch, name):
    monkeypatch.setitem(get_scoring_versions(), name, "0.0")
    with pytest.raises(UserError, match=f"{name} .* instead of 0.0"), connect_executor(cluster):
        pass


def test_map_software_differs_after_initial_check_raises(cluster, user_module, monkeypatch):
    with connect_executor(cluster) as executor, pytest.raises(UserError, match="same software"):
        monkeypatch.setitem(get_scoring_versions(), "source", "0.0")
        executor.map(user_module.run_task, {}, [user_module.Task(0)])


def test_map_worker_and_scheduler_loss_is_reported(tmp_path_factory, user_module, monkeypatch):
    tasks = [user_module.Task(number) for number in range(8)]
    with (
        start_dask_cluster(tmp_path_factory.mktemp("cluster"), 2) as cluster,
        connect_executor(cluster) as executor,
    ):
        first, second = (worker.process.pid for worker in cluster.workers)
        results = executor.map(
            user_module.run_task, {"killed_pids": [first], "sleep_seconds": 0.05}, tasks
        )
        assert [result[:2] for result in results] == [(2 * n, second) for n in range(8)]

        monkeypatch.setattr("knn_lab.tuning.executors.remote.WORKER_TIMEOUT_SECONDS", 0)
        with pytest.raises(UserError, match="too few workers"):
            executor.map(user_module.run_task, shared := {"killed_pids": [second]}, tasks)

        monkeypatch.undo()
        cluster.workers[0].kill()
        cluster.workers[0].start()
        assert len(executor.map(user_module.run_task, shared, tasks)) == 8  # its data was lost
        threading.Timer(0.3, cluster.scheduler.kill).start()
        with pytest.raises(UserError, match="scheduler is gone"):
            executor.map(user_module.run_task, {"sleep_seconds": 1}, tasks)


def test_open_executor_closed_port_raises(monkeypatch):
    monkeypatch.setattr("knn_lab.tuning.executors.cluster.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        settings = ExecutorSettings("dask", f"tcp://{HOST}:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match=r"executor\.address"), open_executor(settings, -1):
            pass


def test_local_cluster_binds_loopback_and_exits_with_parent(tmp_path, user_module):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    with Service(sys.executable, "script.py", cwd=tmp_path) as script:
        script.wait_until(script.log.read_text)
        assert script.log.read_text() == "[11, 12]\n"
        wait_until(lambda: "output of task 2" in (tmp_path / "run.log").read_text(), seconds=30)
        root = psutil.Process(script.process.pid)
        processes = [root, *root.children(recursive=True)]
        sockets = [it for process in processes for it in process.net_connections()]
        assert {it.laddr.ip for it in sockets} == {HOST}
        script.process.send_signal(signal.SIGKILL)
        wait_until(lambda: all(map(has_ended, processes)), seconds=30)
