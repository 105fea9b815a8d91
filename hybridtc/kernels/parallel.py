"""Running a serial kernel on several threads, over ranges of rows or of texts."""

import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hybridtc.kernels.jit import Array

# A range with less work than this takes less time than waking a thread.
_MIN_TOKENS = 96
_MIN_MULTIPLICATIONS = 20_000_000
_MAX_POOL_THREADS = 1024  # a thread starts only if none is idle; the executor's default limit is 32


def get_default_thread_count() -> int:
    """Return torch's thread count if torch is loaded, or else `OMP_NUM_THREADS`, or else the number of usable CPUs."""
    if hasattr(torch := sys.modules.get("torch"), "get_num_threads"):
        return torch.get_num_threads()  # type: ignore[union-attr]
    setting = os.environ.get("OMP_NUM_THREADS", "")  # which joblib, Ray and torchrun set for their workers
    return (int(setting) if setting.isdecimal() else 0) or os.process_cpu_count() or 1


@functools.cache
def _get_pool(process_id: int, initializer: Callable[[], None] | None) -> ThreadPoolExecutor:
    """Return one pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MAX_POOL_THREADS, initializer=initializer)


class KernelThreads(NamedTuple):
    """The threads that a kernel may use, the calling one included. `initializer` runs once in each other one."""

    thread_count: int = 1
    initializer: Callable[[], None] | None = None

    def map_rows[T](self, function: Callable[[slice], T], row_count: int, multiplications_per_row: int) -> list[T]:
        """Call `function` on consecutive ranges of `row_count` rows, and return its results in order."""
        max_ranges = max(1, row_count * multiplications_per_row // _MIN_MULTIPLICATIONS)
        range_count = min(self._count_ranges(row_count), max_ranges)
        return self._map_ranges(function, [row_count * index // range_count for index in range(range_count + 1)])

    def map_texts[T](self, function: Callable[[slice, Array], T], offsets: Array) -> list[T]:
        """Call `function` on ranges of texts with about equal token counts, and on each range's `offsets`."""
        range_count, text_count = self._count_ranges(offsets[-1]), len(offsets) - 1
        if range_count == 1:
            return [function(slice(0, text_count), offsets)]
        midpoints = (offsets[:-1] + offsets[1:]) / 2
        boundaries = midpoints.searchsorted(np.arange(1, range_count) * offsets[-1] / range_count)
        return self._map_ranges(
            lambda texts: function(texts, offsets[texts.start : texts.stop + 1]),
            sorted({0, *boundaries.tolist(), text_count}),
        )

    def map_items[T](self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Call `function` on each item, on whichever thread is free, and return its results in order."""
        if self.thread_count == 1 or len(items) <= 1:
            return list(map(function, items))
        results: dict[int, T] = {}
        pending_items = enumerate(items)

        def process_items() -> None:
            try:
                for index, item in pending_items:
                    results[index] = function(item)
            finally:
                deque(pending_items, maxlen=0)  # after an exception, the other threads stop at their current item

        self._run_tasks([process_items] * min(self.thread_count, len(items)))
        return [results[index] for index in range(len(items))]

    def _count_ranges(self, token_count: int) -> int:
        return max(1, min(self.thread_count, token_count // _MIN_TOKENS))

    def _map_ranges[T](self, function: Callable[[slice], T], boundaries: list[int]) -> list[T]:
        return self._run_tasks([functools.partial(function, slice(*ends)) for ends in pairwise(boundaries)])

    def _run_tasks[T](self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Run the first task on the calling thread, and each other one on a thread of the pool."""
        futures = list(map(_get_pool(os.getpid(), self.initializer).submit, tasks[1:]))
        return [tasks[0](), *(future.result() for future in futures)]
