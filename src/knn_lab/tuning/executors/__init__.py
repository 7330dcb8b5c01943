"""Runs the tasks of a study on this process's threads or on Dask workers."""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

from knn_lab.config.search import ExecutorSettings
from knn_lab.exceptions import UserError
from knn_lab.tuning.executors.base import Executor, LocalExecutor
lazy from knn_lab.tuning.executors.cluster import open_dask_executor

__all__ = ["Executor", "LocalExecutor", "open_executor"]


def open_executor(settings: ExecutorSettings, n_jobs: int) -> AbstractContextManager[Executor]:
    """Return a context manager for the configured executor.

    Examples
    --------
    >>> with open_executor(ExecutorSettings(), n_jobs=2) as executor:
    ...     executor
    LocalExecutor(n_jobs=2)
    """
    if settings.name == "local":
        return nullcontext(LocalExecutor(n_jobs))
    if find_spec("distributed") is None:
        raise UserError('executor=dask needs Dask. Install it: pip install "dask[distributed]"')
    return open_dask_executor(settings, n_jobs)
