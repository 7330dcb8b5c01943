"""A missing, stale or corrupted compile cache causes one recompile and never a wrong result."""

import importlib
import sys

import numba
import pytest

from knn_lab.utils import jit, kernel_cache

SOURCE = """
from knn_lab.utils.jit import jit_kernel

@jit_kernel
def scale(x):
    return x * 2
"""


class Install:
    """A directory with one kernel, which each `run` reimports as a new process would."""

    def __init__(self, directory):
        self.directory, self.source = directory, directory / "scaling.py"
        self.source.write_text(SOURCE)
        self.n_compiles = 0

    def count_compile(self):
        self.n_compiles += 1

    def run(self):
        """Return the kernel's result for 21, and the number of compilations."""
        self.n_compiles = 0
        sys.modules.pop("scaling", None)
        return importlib.import_module("scaling").scale(21), self.n_compiles

    def get_cache_file(self):
        (path,) = self.directory.rglob("*.nbc")
        return path


@pytest.fixture
def install(tmp_path, monkeypatch):
    install = Install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(jit, "_compile_callbacks", [])
    jit.register_compile_callback(install.count_compile)
    return install


def test_kernel_compiles_once_per_source_version(install):
    assert [install.run(), install.run()] == [(42, 1), (42, 0)]
    install.source.write_text(SOURCE.replace("2", "3"))
    assert [install.run(), install.run()] == [(63, 1), (63, 0)]


def test_cache_written_after_upgrade_by_old_process_is_ignored(install):
    sys.modules.pop("scaling", None)
    old = importlib.import_module("scaling")
    install.source.write_text(SOURCE.replace("2", "3"))
    assert old.scale(21) == 42
    assert install.run() == (63, 1)


def test_source_hash_covers_imported_modules():
    importlib.import_module("knn_lab.neighbors.kernels.traversal")
    modules = kernel_cache._collect_dependencies("knn_lab.neighbors.kernels.traversal", set())
    assert {"knn_lab.neighbors.kernels.topk", "knn_lab.neighbors.kernels.simd"} <= modules


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:999] + bytes([content[999] ^ 1]) + content[1000:],
    ],
    ids=["empty", "truncated", "one bit"],
)
def test_cache_file_corrupted_is_replaced(install, corrupt):
    install.run()
    install.get_cache_file().write_bytes(corrupt(install.get_cache_file().read_bytes()))
    assert [install.run(), install.run()] == [(42, 1), (42, 0)]


# A file at the directory's path prevents writes even by root.
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME names the user's cache")
def test_cache_of_read_only_install_is_in_user_directory(install):
    (install.directory / "__pycache__").touch()
    assert [install.run(), install.run()] == [(42, 1), (42, 0)]
    assert install.get_cache_file().is_relative_to(install.directory / "home")


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME names the user's cache")
def test_kernel_without_writable_directory_recompiles(install):
    (install.directory / "__pycache__").touch()
    (install.directory / "home").touch()
    assert [install.run(), install.run()] == [(42, 1), (42, 1)]


def test_cache_write_failure_leaves_no_file(install):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        result = install.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (42, 1)
    assert not list((install.directory / "__pycache__").iterdir())


def test_precompile_in_background_process_fills_the_cache_once(install, monkeypatch):
    package = install.directory / "background"
    package.mkdir()
    (package / "kernels.py").write_text(SOURCE + "\ndef warm_up():\n    scale(1)\n")
    monkeypatch.setenv("PYTHONPATH", str(install.directory))
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    kernels = importlib.import_module("background.kernels")
    with jit.precompile(kernels.warm_up):
        assert kernels.scale(21) == 42
        assert kernels.scale(0.5) == 1  # not warmed up: compiled here after the process has exited
    assert [str(signature) for signature in kernels.scale.stats.cache_misses] == ["(float64,)"]
    with jit.precompile(kernels.warm_up):
        assert not jit._precompilers
