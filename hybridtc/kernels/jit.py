"""How CPU kernels are compiled.

Kernels are serial and release the GIL. Callers distribute them over threads, because Numba's own parallel
loops crash in forked children and ignore `torch.set_num_threads`.

Numba's cache does not notice an edit to a helper in another file: after one, delete `__pycache__`.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.compiler import Compiler

from hybridtc.utils.console import logger

Array = np.ndarray


@functools.cache
def _log_compilation() -> None:
    logger.warning("Compiling CPU kernels for this machine. Later runs reuse them.")


class _LoggingCompiler(Compiler):
    """Numba's default pipeline. It logs once per process, and is not used when a kernel loads from the cache."""

    def define_pipelines(self) -> Any:
        _log_compilation()
        return super().define_pipelines()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and cache the result on disk if there is a writable directory."""
    compiled = numba.njit(nogil=True, error_model="numpy", pipeline_class=_LoggingCompiler)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that LLVM inlines into kernels. It cannot allocate or return an array.

    `_nrt=False` removes reference counting from the inner loops. It is private, so pyproject.toml bounds Numba.
    """
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True)(function)
