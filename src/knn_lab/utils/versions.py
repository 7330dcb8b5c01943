"""Identifies the code that computes scores, for study keys and for Dask workers."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

SCORING_LIBRARIES = ("knn-lab", "numba", "numpy", "scikit-learn", "scipy")


@cache
def get_scoring_versions() -> dict[str, str]:
    """Return the versions of Python and the numerical libraries, and a hash of our source."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")):
        digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    versions = {name: version(name) for name in SCORING_LIBRARIES}
    return {"Python": platform.python_version(), **versions, "source": digest.hexdigest()[:16]}
