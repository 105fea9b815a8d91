"""Wall-clock and GPU timers, and interleaved throughput measurement."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple, Self

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

IDLE_SECONDS = 0.15  # after a call, OpenBLAS's and OpenMP's threads spin on cores that the next workload needs


class PredictionWorkload(NamedTuple):
    predict: Callable[[list[str]], object]
    warm_up_texts: list[str]
    timed_texts: list[str]


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call to `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_throughputs(workloads: dict[str, PredictionWorkload], round_count: int) -> dict[str, float]:
    """Return each workload's median texts per second over `round_count` rounds.

    The workloads are interleaved, so that drift in the machine's speed affects them equally.
    """
    for workload in workloads.values():
        workload.predict(workload.warm_up_texts)
    throughputs: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(round_count):
        for name, workload in workloads.items():
            if torch.get_num_threads() > 1:
                time.sleep(IDLE_SECONDS)
            seconds = measure_seconds(partial(workload.predict, workload.timed_texts))
            throughputs[name].append(len(workload.timed_texts) / seconds)
    return {name: median(values) for name, values in throughputs.items()}


def synchronize_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class Timer:
    """A context manager that sets `seconds` to the wall-clock time, including the GPU work queued inside it."""

    seconds: float

    def __enter__(self) -> Self:
        synchronize_device()
        self._start_time = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        synchronize_device()
        self.seconds = time.perf_counter() - self._start_time


class DeviceTimer(Timer):
    """A timer that counts only GPU kernels and memory copies. Without a GPU, it counts torch's CPU operators."""

    def __enter__(self) -> Self:
        synchronize_device()
        self._device_name = "CUDA" if torch.cuda.is_available() else "CPU"
        self._profile = profile(activities=[getattr(ProfilerActivity, self._device_name)])
        self._profile.start()
        return self

    def __exit__(self, *_: object) -> None:
        synchronize_device()
        self._profile.stop()
        device_type = getattr(DeviceType, self._device_name)
        # `profile.events()` builds a call tree, which takes minutes for the kernels of a recurrent layer.
        intervals = [
            (event.start_ns(), event.end_ns())
            for event in self._profile.profiler.kineto_results.events()
            if event.device_type() == device_type and not event.is_user_annotation()
        ]
        self.seconds = compute_union_length(intervals) / 1e9


def compute_union_length(intervals: list[tuple[int, int]]) -> int:
    """Return the length of the union of `(start, end)` intervals. Kernels on different streams can overlap."""
    length = covered_end = 0
    for start, end in sorted(intervals):
        length += max(0, end - max(start, covered_end))
        covered_end = max(covered_end, end)
    return length
