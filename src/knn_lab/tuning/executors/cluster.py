"""Connects to a Dask cluster, or starts one on the loopback interface."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import TextIO

import dask
import psutil
from distributed import Client, LocalCluster

from knn_lab.config.search import ExecutorSettings
from knn_lab.config.tracking import redact_secrets
from knn_lab.exceptions import UserError
from knn_lab.tuning.executors.remote import DaskExecutor
from knn_lab.utils.threads import get_thread_count

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT_SECONDS = 10
DASK_LOGGERS = ("distributed", "distributed.client", "distributed.gc")  # each prints to stderr
SCHEDULER_CONFIG = {
    # By default an idle worker waits up to a second for another's tasks, in every batch.
    "distributed.scheduler.work-stealing-interval": "50ms",
    # The memory manager would drop the replicas of the broadcast data between batches.
    "distributed.scheduler.active-memory-manager.start": False,
}
WORKER_ENVIRONMENT = {
    # Dask's profiler samples every thread each 10 ms, for a dashboard that is off.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    # Dask makes glibc return freed memory at once, and each task then faults it in again.
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "PYTHONUNBUFFERED": "1",
}


@contextmanager
def open_dask_executor(settings: ExecutorSettings, n_jobs: int) -> Iterator[DaskExecutor]:
    """Connect to `settings.address`, or else start a local cluster for the duration of the run."""
    with ExitStack() as stack:
        for name in DASK_LOGGERS:
            stack.enter_context(_redirect_logger(logging.getLogger(name)))
        address, worker_count = settings.address, 1
        if not address:
            worker_count = settings.workers or get_thread_count(n_jobs)
            address = stack.enter_context(_start_local_cluster(worker_count))
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(
                redact_secrets(f"Cannot reach a Dask scheduler at executor.address={address} ")
                + "(tcp://HOST:8786). Start `dask scheduler` there, or leave the address out to "
                "use this machine."
            ) from error
        stack.callback(client.close)
        executor = DaskExecutor(client)
        if settings.address:
            stack.callback(executor.release)
        executor.wait_for_workers(worker_count)
        yield executor


class _RedirectHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logger.info("%s: %s", record.name, record.getMessage(), exc_info=record.exc_info)


@contextmanager
def _redirect_logger(source: logging.Logger) -> Iterator[None]:
    """Send its records to our log and not to the terminal. Failures raise `UserError`."""
    saved = source.handlers, source.propagate
    source.handlers, source.propagate = [_RedirectHandler()], False
    try:
        yield
    finally:
        source.handlers, source.propagate = saved


@contextmanager
def _start_local_cluster(worker_count: int) -> Iterator[str]:
    """Start a scheduler in this process, and `dask worker` processes that exit with it.

    LocalCluster's own workers would import the user's script, and so run it again.
    """
    with dask.config.set(SCHEDULER_CONFIG):
        cluster = LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=False,
        )
    with cluster, TemporaryDirectory(prefix="knn-lab-", ignore_cleanup_errors=True) as directory:
        options = {
            "nworkers": worker_count,
            "nthreads": 1,
            "host": LOOPBACK,
            "dashboard-address": f"{LOOPBACK}:0",
            "memory-limit": 0,
            "death-timeout": CONNECT_TIMEOUT_SECONDS,
            "local-directory": directory,
        }
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", "--no-dashboard"]
        command += [cluster.scheduler_address, *(f"--{key}={options[key]}" for key in options)]
        workers = psutil.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**WORKER_ENVIRONMENT, **os.environ},
            errors="replace",
        )
        threading.Thread(target=_log_worker_output, args=[workers.stdout], daemon=True).start()
        try:
            yield cluster.scheduler_address
        finally:
            _kill_process_tree(workers)


def _log_worker_output(output: TextIO) -> None:
    with output:
        for line in output:
            logger.info("Dask worker: %s", line.rstrip())


def _kill_process_tree(root: psutil.Popen) -> None:
    """Workers hold nothing worth saving. The root goes first, or it would restart them."""
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    root.wait()
