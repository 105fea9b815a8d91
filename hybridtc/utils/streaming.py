"""Overlapping the stages of a streaming job. Closing either generator waits for its threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_END: Any = object()


def prefetch_items[T](items: Iterable[T]) -> Generator[T]:
    """Yield `items`, while another thread computes the next one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, iterator, _END)
        while (item := future.result()) is not _END:
            future = pool.submit(next, iterator, _END)
            yield item


def map_in_order[T, Result](
    function: Callable[[T], Result], items: Iterable[T], thread_count: int
) -> Generator[Result]:
    """Yield `function(item)` for each item, from `thread_count` threads that run a bounded number of items ahead."""
    futures: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > thread_count + 1:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
