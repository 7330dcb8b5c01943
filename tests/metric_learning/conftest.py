import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before its threads can be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def limit_blas_threads():
    """Use one BLAS thread, as an experiment does; more only spin on these small matrices."""
    with threadpool_limits(1):
        yield
