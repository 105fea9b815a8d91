"""Deriving a model's plan from its own code, and keeping an engine that matches the model."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hybridtc.errors import HybridtcError
from hybridtc.inference.engine import Engine, PlanCompiler
from hybridtc.inference.graph import PlanError, require
from hybridtc.inference.plan import Plan
from hybridtc.kernels.jit import Array
from hybridtc.models.inputs import pad_inputs
from hybridtc.models.outputs import pool_features
from hybridtc.models.packages import get_package
from hybridtc.models.snapshot import ModelSnapshot, has_hooks_or_adapters
from hybridtc.ops.symbol import Tracer
from hybridtc.ops.threads import use_kernel_threads
from hybridtc.ops.tracing import TracingBatch
from hybridtc.utils.console import logger

if TYPE_CHECKING:
    from hybridtc.models.base import TextModel

_VERIFICATION_LENGTHS = ([0, 1, 2, 7, 19], [70])
_VERIFICATION_VOCAB_SIZE = 2000  # low ids are frequent words, which have n-gram weights
_LOGIT_TOLERANCE = 4e-3  # in absolute and in relative terms; a probability moves by at most half a logit's error


def trace_plan(model: TextModel, weights: dict[str, Array]) -> Plan:
    """Run `model`, which is in evaluation mode, on symbols. Raises if it does anything that has no operator."""
    config = model.config
    vocab_size, batch_tokens = len(model.token_roles), model.batch_tokens
    tracer = Tracer(PlanCompiler(weights, vocab_size, batch_tokens), model.state_dict(keep_vars=True))
    ids: Any = tracer.record("get_input_ids", is_squeezed=True)
    batch = TracingBatch(model.embedding(ids), penalties=[])
    logits, encoded = cast(tuple[Any, Any], model.compute_batch_outputs(batch))
    try:
        embedding_index = pool_features(encoded).index
    except HybridtcError:  # a custom head may take anything
        embedding_index = None
    skipped: Any = model.skipped(ids)
    require(not batch.penalties and not logits.is_squeezed, "the outputs are not logits alone")
    special_ids = config.pad_token_id, config.unk_token_id
    return Plan(tracer.operations, logits.index, embedding_index, skipped.index, vocab_size, *special_ids, batch_tokens)


def verify_engine(engine: Engine, model: TextModel) -> None:
    """Raise `PlanError` unless `engine` agrees with the reference implementation on random texts."""
    rng = np.random.default_rng(0)
    for lengths in _VERIFICATION_LENGTHS:
        offsets = np.cumsum([0, *lengths])
        ids = rng.integers(min(engine.plan.vocab_size, _VERIFICATION_VOCAB_SIZE), size=offsets[-1], dtype=np.int32)
        inputs = torch.from_numpy(ids), None, torch.from_numpy(offsets)
        batch = pad_inputs(*inputs, model.config, model.embedding).to_batch()
        expected = model.compute_batch_outputs(batch)[0].numpy(force=True)
        actual = engine.compute_logits(ids, offsets)
        if actual.shape != expected.shape or not np.allclose(actual, expected, _LOGIT_TOLERANCE, _LOGIT_TOLERANCE):
            raise PlanError("it does not reproduce the reference implementation")


def compile_model(model: TextModel) -> Engine | None:
    """Return an engine for a float32 `model` on the CPU, or None if it must run through torch."""
    if has_hooks_or_adapters(model) or any(module.training for module in model.modules()):
        return None
    try:
        # Torch's threads hang in a forked child, and a check must not consume the caller's random numbers.
        with torch.no_grad(), use_kernel_threads(), torch.random.fork_rng([]):
            weights = {name: tensor.numpy(force=True) for name, tensor in model.state_dict().items()}
            engine = Engine(trace_plan(model, weights), weights)
            verify_engine(engine, model)
    except Exception as error:  # an architecture's code can raise anything when it is given a symbol
        logger.debug("%s has no plan, and runs through torch: %s", model.config.model_type, error, exc_info=True)
        return None
    return engine


class EngineCache:
    """Holds a model's engine until the model changes. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._entry: tuple[ModelSnapshot, Engine | None] | None = None
        self._is_stateful = False

    def get_engine(self, model: TextModel) -> Engine | None:
        if (entry := self._entry) is not None and entry[0].is_current():
            return entry[1]
        self._entry = entry = None  # frees the lookup tables first
        model.drop_stale_calibration()
        # Code that sets an attribute or a buffer in every call must run in every call. A first call may initialize one.
        for _ in range(0 if self._is_stateful else 2):
            snapshot, engine = ModelSnapshot(model), compile_model(model)
            if snapshot.is_current():
                self._entry = snapshot, engine
                return engine
        self._is_stateful = True
        return None

    def clear(self) -> None:
        self._entry, self._is_stateful = None, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EngineCache, ()


def derive_saved_plan(model: TextModel, state_dict: Mapping[str, Tensor]) -> Plan | None:
    """Return the plan of the model that loading `state_dict` will give: one with no hooks, on the CPU.

    An architecture that a script defines gets none, since no version would show that its code has changed.
    """
    if get_package(type(model)) is None or model.dtype != torch.float32:
        return None
    try:
        with torch.random.fork_rng([]), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            reloaded = type(model)(copy.deepcopy(model.config))
            # The base class's methods, since `TextModel`'s would drop the calibration.
            nn.Module.load_state_dict(reloaded, state_dict)
            engine = nn.Module.train(reloaded, False).get_engine()  # type: ignore[operator]
    except RuntimeError:  # the state dict has other keys, such as an adapter's
        return None
    return None if engine is None else engine.plan
