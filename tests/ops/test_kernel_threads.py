"""Distributing items over threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hybridtc.kernels.parallel import KernelThreads

TIMEOUT = 30


@pytest.mark.parametrize("item_count", [0, 1, 2, 100])
def test_concurrent_callers_get_their_results_in_order(item_count):
    def map_range(start):
        return KernelThreads(3).map_items(str, range(start, start + item_count))

    with ThreadPoolExecutor(8) as callers:
        actual = list(callers.map(map_range, range(40)))
    assert actual == [list(map(str, range(start, start + item_count))) for start in range(40)]


@pytest.mark.parametrize("thread_count", [2, 48])
def test_items_run_on_thread_count_threads_including_the_caller(thread_count):
    barrier = threading.Barrier(thread_count, timeout=TIMEOUT)

    def get_thread_id(_):
        barrier.wait()
        return threading.get_ident()

    thread_ids = set(KernelThreads(thread_count).map_items(get_thread_id, range(3 * thread_count)))
    assert len(thread_ids) == thread_count
    assert threading.get_ident() in thread_ids


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_exception_on_either_thread_cancels_the_remaining_items(fails_in_caller):
    caller_id, barrier, processed_items = threading.get_ident(), threading.Barrier(2, timeout=TIMEOUT), []

    def process_item(item):
        if item < 2:
            barrier.wait()
        if (threading.get_ident() == caller_id) == fails_in_caller:
            raise KeyError(item)
        time.sleep(0.01)
        processed_items.append(item)

    with pytest.raises(KeyError):
        KernelThreads(2).map_items(process_item, range(1000))
    time.sleep(0.1)
    processed_count = len(processed_items)
    time.sleep(0.1)
    assert len(processed_items) == processed_count < 999
