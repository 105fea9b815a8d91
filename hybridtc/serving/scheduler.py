"""Batching of concurrent requests, in three queues by size, so that a large request delays only other large ones.

The engine has a fixed cost for each call, so the requests that are waiting when it becomes free share one. None waits
for a timer. A hand-off to a thread costs as much as a dozen short texts, so small requests run on the event loop.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

# Costs are in characters, which take from 0.02 to 0.5 µs each.
_MAX_SMALL_REQUEST_COST, _MAX_SMALL_BATCH_COST = 10_000, 100_000
_MAX_MEDIUM_REQUEST_COST, _MAX_BATCH_COST = 400_000, 1_000_000

type BatchFunction = Callable[..., list[Any]]  # from texts and any options to one result for each text


@dataclass
class _Batch:
    function: BatchFunction
    options: tuple[Any, ...]
    texts: list[str] = field(default_factory=list)
    requests: list[tuple[asyncio.Future, slice]] = field(default_factory=list)
    cost: int = 0

    def compute_results(self) -> list[Any]:
        return self.function(self.texts, *self.options)


class _BatchQueue:
    """Runs one batch at a time: on `executor` or, if that is None, on the event loop."""

    def __init__(self, max_batch_cost: int, executor: ThreadPoolExecutor | None) -> None:
        self._max_batch_cost, self._executor = max_batch_cost, executor
        self._waiting_batches: deque[_Batch] = deque()
        self._task: asyncio.Task | None = None

    def add_request(self, function: BatchFunction, texts: list[str], cost: int, options: Any) -> asyncio.Future:
        for batch in reversed(self._waiting_batches):
            if batch.function == function and batch.options == options and batch.cost + cost <= self._max_batch_cost:
                break
        else:
            self._waiting_batches.append(batch := _Batch(function, options))
        loop = asyncio.get_running_loop()
        self._task, future = self._task or loop.create_task(self._run_batches()), loop.create_future()
        batch.requests.append((future, slice(len(batch.texts), len(batch.texts) + len(texts))))
        batch.texts += texts
        batch.cost += cost
        return future

    async def _run_batches(self) -> None:
        while self._waiting_batches:
            await self._run_batch(self._waiting_batches.popleft())
            if self._waiting_batches and self._executor is None:
                await asyncio.sleep(0)  # lets the event loop send the responses
        self._task = None

    async def _run_batch(self, batch: _Batch) -> None:
        try:
            if self._executor is None:
                results = batch.compute_results()
            else:
                results = await asyncio.wrap_future(self._executor.submit(batch.compute_results))
        except Exception as error:
            for future, _ in batch.requests:
                if not future.cancelled():
                    future.set_exception(error)
        else:
            for future, rows in batch.requests:
                if not future.cancelled():
                    future.set_result(results[rows])


class Scheduler:
    def __init__(self) -> None:
        self._slow_executor = ThreadPoolExecutor(1)
        self._small_queue = _BatchQueue(_MAX_SMALL_BATCH_COST, None)
        self._medium_queue = _BatchQueue(_MAX_BATCH_COST, ThreadPoolExecutor(1))
        self._large_queue = _BatchQueue(_MAX_BATCH_COST, self._slow_executor)

    def map_texts(self, function: BatchFunction, texts: list[str], cost: int, *options: Any) -> Awaitable[list[Any]]:
        """Schedule `function(texts, *options)`. The call may be shared with requests that have equal `options`."""
        if cost <= _MAX_SMALL_REQUEST_COST:
            return self._small_queue.add_request(function, texts, cost, options)
        queue = self._medium_queue if cost <= _MAX_MEDIUM_REQUEST_COST else self._large_queue
        return queue.add_request(function, texts, cost, options)

    def run_slow_job[T](self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.wrap_future(self._slow_executor.submit(function, *arguments))
