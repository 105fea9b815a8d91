"""Choosing an op's implementation by the type of its batch."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.ops.tracing import TracingBatch


class BatchOp[**Parameters, Result]:
    """Decorates the reference implementation of an op whose first parameter is a `Batch`.

    A `PackedBatch` runs the function given to `register_kernel`, if there is one. A `TracingBatch` records a call to
    the engine's operator of the same name.
    """

    def __init__(self, reference: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, reference)
        self.reference = self._kernel = reference

    def register_kernel(self, function: Callable[..., Result]) -> Callable[..., Result]:
        self._kernel = function
        return function

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        batch: Any = args[0] if args else next(iter(kwargs.values()))
        if isinstance(batch, TracingBatch):
            arguments = inspect.signature(self.reference).bind(*args, **kwargs)
            arguments.apply_defaults()
            return batch.record(self.reference.__name__, *arguments.args[1:])
        return (self._kernel if isinstance(batch, PackedBatch) else self.reference)(*args, **kwargs)
