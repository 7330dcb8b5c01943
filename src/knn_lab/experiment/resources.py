"""Process-wide resources that a run holds: compiler processes, BLAS threads and a log."""

import os
import time
from contextlib import AbstractContextManager

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before its threads can be limited)
from threadpoolctl import threadpool_limits

from knn_lab.aggregation import warmup as aggregation_warmup
from knn_lab.config.tracking import get_project_root, redact_secrets
from knn_lab.neighbors import warmup as neighbors_warmup
from knn_lab.utils.jit import precompile
from knn_lab.utils.logging import log_to_file


def precompile_kernels() -> AbstractContextManager[None]:
    """On the first run after an install, compile the kernels in parallel with the block."""
    return precompile(neighbors_warmup.warm_up, aggregation_warmup.warm_up)


def limit_blas_threads() -> AbstractContextManager[object]:
    """A threaded BLAS sums in an order that depends on the number of cores, so use one thread."""
    return threadpool_limits(1, "blas")


def open_run_log() -> AbstractContextManager[None]:
    """Log to a new file under .knn_lab/logs/, without passwords and tokens."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    return log_to_file(get_project_root() / ".knn_lab" / "logs" / name, redact_secrets)
