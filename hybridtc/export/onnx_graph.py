"""Tracing of a model's reference implementation to an ONNX graph, and verification at other input shapes."""

import threading
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from hybridtc.data.problem_type import ProblemType
from hybridtc.models.base import TextModel

_TRACING_LENGTHS = [8, 5]
# The sequence lengths of each batch: empty, one token, mixed, longer than an attention window, and a larger batch.
_VERIFICATION_LENGTHS = ([0], [1], [50, 0, 7], [3, 700], [9] * 12)
# Low ids are frequent words, for which the n-gram shortcut and the skip gate have trained weights.
_MAX_SAMPLED_TOKEN_ID = 2000
# The exporter's state and the warnings filters are process-wide, and overlapping exports would not restore them.
_EXPORT_LOCK = threading.Lock()


class _LogitsWrapper(nn.Module):
    """A module that returns only the logits of `model`."""

    def __init__(self, model: TextModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask, return_dict=False)[0]


def _generate_inputs(model: TextModel, lengths: list[int]) -> dict[str, Tensor]:
    """Return random `input_ids` and their `attention_mask`, both `[len(lengths), max(lengths)]`."""
    generator = torch.Generator().manual_seed(0)
    id_limit = min(model.config.vocab_size, _MAX_SAMPLED_TOKEN_ID)
    input_ids = torch.randint(id_limit, (len(lengths), max(lengths)), generator=generator)
    attention_mask = torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1)
    return {"input_ids": input_ids, "attention_mask": attention_mask.long()}


@torch.no_grad()
def write_graph(model: TextModel, path: Path) -> None:
    """Write the ONNX graph of `model` to `path`, with dynamic batch and sequence axes.

    This uses the tracing exporter, because the `torch.export` one makes DPCNN's sequence length static.
    """
    inputs = _generate_inputs(model, _TRACING_LENGTHS)
    dynamic_axes = {name: {0: "texts", 1: "tokens"} for name in inputs} | {"logits": {0: "texts"}}
    # The tracer warns that the graph may not generalize to other inputs, which `verify_graph` tests.
    with _EXPORT_LOCK, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _LogitsWrapper(model).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["logits"],
            dynamic_axes=dynamic_axes,
            opset_version=18,
            dynamo=False,
        )


@torch.no_grad()
def verify_graph(model: TextModel, path: Path) -> float:
    """Return the maximum absolute error of the graph's scores, at input shapes that were not traced.

    A regression model's error is in standard deviations of its labels.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    errors = []
    for lengths in _VERIFICATION_LENGTHS:
        inputs = _generate_inputs(model, lengths)
        (graph_logits,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        with torch.enable_grad():  # bypasses the engine, whose lookup tables are rounded
            model_logits = model(**inputs).logits.numpy(force=True)
        actual, expected = map(ProblemType.from_config(model.config).compute_scores, (graph_logits, model_logits))
        errors.append(np.abs(actual - expected).max())
    return float(np.max(errors)) / (model.config.target_std or 1)
