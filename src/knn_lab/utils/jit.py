"""JIT decorators for kernels, and their compilation in background processes."""

import gc
import logging
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from knn_lab.utils.kernel_cache import ChecksummedFiles, KernelCache
from knn_lab.utils.threads import get_thread_count

logger = logging.getLogger(__name__)

_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INLINE_OPTIONS: Any = {"no_cpython_wrapper": True, "forceinline": True}
_POLL_SECONDS = 0.02
_compile_callbacks: list[Callable[[], None]] = []
_precompilers: dict[str, subprocess.Popen[bytes]] = {}  # by the package that each compiles


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call. It releases the GIL and divides like NumPy.

    A kernel cannot allocate arrays, which lets it slice them without reference counting.
    """
    dispatcher: Any = numba.njit(**_OPTIONS, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = KernelCache(function, lambda: _handle_cache_miss(function.__module__))
    return dispatcher


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that is inlined into kernels and cannot be called from Python."""
    return numba.njit(**_OPTIONS, **_INLINE_OPTIONS, pipeline_class=_KernelCompiler)(function)


def register_compile_callback(callback: Callable[[], None]) -> None:
    """Call `callback` whenever a kernel is not in the cache, just before it is compiled."""
    _compile_callbacks.append(callback)


@contextmanager
def precompile(*warm_ups: Callable[[], None]) -> Iterator[None]:
    """Run each warm-up function in a background process, unless its kernels are already cached.

    Within the block, a kernel that is not cached waits for the process of its package instead of
    being compiled twice. Processes that are still running at the end of the block are terminated.

    Parameters
    ----------
    *warm_ups : callable
        Module-level functions without parameters, one per package, that call its kernels.
    """
    packages = []
    try:
        for warm_up in warm_ups if get_thread_count(None) > 1 else ():
            package, stamps = warm_up.__module__.rpartition(".")[0], ChecksummedFiles(warm_up)
            if package in _precompilers or not stamps.store or stamps.read("") is not None:
                continue
            script = (
                f"from {warm_up.__module__} import {warm_up.__name__} as warm_up\n"
                f"from {__name__} import _run_warm_up\n_run_warm_up(warm_up)"
            )
            _precompilers[package] = subprocess.Popen(
                [sys.executable, "-P", "-c", script], stderr=subprocess.DEVNULL
            )
            packages.append(package)
        yield
    finally:
        for package in packages:
            process = _precompilers.pop(package)
            process.terminate()
            logger.debug("Precompilation of %s exited with code %d.", package, process.wait())


def _run_warm_up(warm_up: Callable[[], None]) -> None:
    stamps = ChecksummedFiles(warm_up)
    gc.disable()  # the compiler allocates millions of objects, and the process is short-lived
    warm_up()
    stamps.write("", b"")


def _handle_cache_miss(module: str) -> Iterator[None]:
    """Yield whenever a background process may have added a kernel of `module` to the cache."""
    for callback in _compile_callbacks:
        callback()
    for package, process in list(_precompilers.items()):
        while module.startswith(f"{package}.") and process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            yield


class _KernelLibrary(JITCodeLibrary):
    """Runs one module pipeline, without numba's preparatory passes for reference counting."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, pass_builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, pass_builder)


class _InlineLibrary(_KernelLibrary):
    """Leaves optimization and code generation to the kernel that inlines the function."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # caches the copy that kernels link
        for function in self.get_defined_functions():
            function.linkage = Linkage.available_externally
        super()._finalize_specific()


class _KernelCompiler(Compiler):
    """numba's pipeline, with each function optimized once instead of at every call depth."""

    def define_pipelines(self) -> Any:
        state = self.state
        library_class = _InlineLibrary if state.flags.forceinline else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()
