"""Dividing the threads that `torch.set_num_threads` allows between torch and the serial kernels.

Torch's idle workers spin for milliseconds after each operation, and would occupy the cores that kernels need.
So torch is limited to one thread for as long as kernels use the others.
"""

import ctypes
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from hybridtc.kernels.parallel import KernelThreads

_PARENT_PROCESS_ID = os.getpid()
_kernel_thread_count = ContextVar("kernel_thread_count", default=1)


@functools.cache
def _load_thread_setters() -> list[Callable[[int], Any]]:
    """Return the functions of OpenMP and MKL that set the thread count of the calling thread alone.

    `torch.set_num_threads` calls them too, but also sets the count with which every new thread starts.
    """
    library = ctypes.CDLL(torch._C.__file__)  # a lookup searches the libraries that it links to
    setters = [getattr(library, name, None) for name in ("omp_set_num_threads", "MKL_Set_Num_Threads_Local")]
    return list(filter(None, setters)) if setters[0] else [torch.set_num_threads]


def _set_local_thread_count(thread_count: int) -> None:
    torch.get_num_threads()  # a thread's first call applies the process's count, which would undo this
    for set_thread_count in _load_thread_setters():
        set_thread_count(thread_count)


def _limit_to_one_thread() -> None:
    _set_local_thread_count(1)


def get_kernel_threads() -> KernelThreads:
    """Return the threads that a kernel may use: one, except inside `use_kernel_threads`."""
    return KernelThreads(_kernel_thread_count.get(), _limit_to_one_thread)


@contextmanager
def use_kernel_threads(kernel_thread_count: int | None = None) -> Iterator[None]:
    """Limit the calling thread's torch operations to one thread. By default, its kernels get torch's threads."""
    thread_count = torch.get_num_threads()
    _limit_to_one_thread()
    token = _kernel_thread_count.set(kernel_thread_count or thread_count)
    try:
        yield
    finally:
        _kernel_thread_count.reset(token)
        _set_local_thread_count(thread_count)


def map_in_threads[T](function: Callable[[Any], T], items: Sequence[Any], thread_count: int) -> list[T]:
    """`KernelThreads.map_items` for a `function` that may call torch, which gets one thread for each item."""
    # In a forked child even one item must avoid torch's threads, which hang there.
    if len(items) == 1 and thread_count >= torch.get_num_threads() and os.getpid() == _PARENT_PROCESS_ID:
        return [function(items[0])]
    with use_kernel_threads(1):
        return KernelThreads(thread_count, _limit_to_one_thread).map_items(function, items)
