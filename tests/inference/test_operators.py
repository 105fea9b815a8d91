"""The engine's operators against the reference implementation, through the tracer."""

import numpy as np
import pytest
import torch
from layer_cases import DIM, LAYER_FACTORIES, LENGTHS, VOCAB_SIZE, Pooling, make_batches, remove_padding
from torch import nn
from torch.nn import functional as F

from hybridtc import layers
from hybridtc.inference import graph
from hybridtc.inference.engine import PlanCompiler
from hybridtc.inference.program import Program
from hybridtc.kernels.matmul import INT16_INPUT_SCALE, multiply, pack_weight_int16
from hybridtc.ops.symbol import Tracer
from hybridtc.ops.tracing import TracingBatch


@torch.no_grad()
def compile_layer(layer, embedding, table_words=VOCAB_SIZE):
    """Return a function from `PackedTokenIds` to the layer's output, without padding."""
    tensors = nn.ModuleList([embedding, layer]).state_dict(keep_vars=True)
    compiler = PlanCompiler(
        {name: tensor.numpy(force=True) for name, tensor in tensors.items()}, len(embedding.weight), 64
    )
    ids = Tracer(compiler, tensors).record("get_input_ids", is_squeezed=True)
    output = layer(TracingBatch(embedding(ids), []))
    symbol = output.values if isinstance(output, TracingBatch) else output
    program = Program([compiler.graph.texts], compiler.graph.get_dense(compiler.values[symbol.index]))
    compiler.graph.reserve_tables(table_words * sum(table.row_bytes for table in compiler.graph._tables.values()))
    return program


@torch.no_grad()
def assert_matches_reference(layer, embedding, atol=5e-4, table_words=VOCAB_SIZE):
    program = compile_layer(layer, embedding, table_words)
    for lengths in [*LENGTHS.values(), LENGTHS["mixed"]]:  # the last call reads rows that the first one stored
        packed_batch, padded_batch = make_batches(lengths, embedding)
        actual, expected = torch.from_numpy(program(packed_batch.texts)), remove_padding(layer(padded_batch))
        torch.testing.assert_close(actual, expected, atol=atol, rtol=1e-4)


@pytest.mark.parametrize("table_words", [0, 20, VOCAB_SIZE], ids=["disabled", "partial", "full"])
@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("make_layer", LAYER_FACTORIES.values(), ids=LAYER_FACTORIES)
def test_layer_matches_reference(make_layer, is_weighted, table_words, monkeypatch):
    monkeypatch.setattr(graph, "_SMALL_TABLE_BYTES", 0)
    torch.manual_seed(0)
    layer = nn.Sequential(layers.WordAttention(DIM) if is_weighted else nn.Identity(), make_layer())
    assert_matches_reference(layer.eval(), nn.Embedding(VOCAB_SIZE, DIM), table_words=table_words)


TENSOR_FUNCTIONS = {
    "activations": lambda x: F.gelu(x) + F.silu(x) + F.selu(x) + F.elu(x, 0.5) + F.leaky_relu(x) + x.sigmoid(),
    "reflected arithmetic": lambda x: (1 - x) / 3 + 2 / (1 + x.abs()).sqrt() - (-x).exp().log(),
    "gated linear unit": lambda x: F.glu(x[..., 1:]),
    "one column": lambda x: x * x[..., -1].tanh().unsqueeze(-1),
    "constant vector": lambda x: torch.linspace(0, 1, DIM) * x,
    "selection": lambda x: torch.where(x > 0.5, x, 0.25),
    "layer norm": nn.LayerNorm(DIM),
    "softmax": nn.Softmax(-1),
}


@pytest.mark.parametrize("function", TENSOR_FUNCTIONS.values(), ids=TENSOR_FUNCTIONS)
def test_tensor_function_matches_torch(function):
    torch.manual_seed(0)
    layer = Pooling(lambda batch: batch.with_values(function(batch.values)))
    assert_matches_reference(layer, nn.Embedding(VOCAB_SIZE, DIM), atol=1e-5)


UNTRACEABLE_FUNCTIONS = {
    "padded vectors": lambda batch: batch.vectors,
    "data-dependent branch": lambda batch: batch if layers.max_pool(batch) > 0 else None,
    "row count": lambda batch: len(batch.values),
    "reduction over rows": lambda batch: layers.max_pool(batch).softmax(0),
    "layout-dependent axis": lambda batch: batch.values.softmax(1),
    "active dropout": lambda batch: F.dropout(batch.values, 0.5),
    "mixed rows": lambda batch: batch.values + layers.max_pool(batch),
}


@pytest.mark.parametrize("function", UNTRACEABLE_FUNCTIONS.values(), ids=UNTRACEABLE_FUNCTIONS)
def test_code_without_an_equivalent_plan_raises(function):
    with pytest.raises((graph.PlanError, AttributeError, TypeError)):
        compile_layer(Pooling(function), nn.Embedding(VOCAB_SIZE, DIM))


def test_outlier_embedding_does_not_reduce_precision_of_other_rows():
    embedding = nn.Embedding(VOCAB_SIZE + 1, DIM)
    embedding.weight.data[-1] *= 1e4
    assert_matches_reference(layers.MaxConvolution(DIM, 8, [2]), embedding, atol=2e-4)


def test_result_does_not_depend_on_earlier_calls():
    embedding = nn.Embedding(VOCAB_SIZE, DIM)
    program = compile_layer(layers.MaxConvolution(DIM, 40, [2, 3]), embedding)
    texts = make_batches(LENGTHS["mixed"], embedding)[0].texts
    np.testing.assert_array_equal(program(texts), program(texts))


@pytest.mark.parametrize("input_dim", [1, 2, 33, 256])
def test_int16_product_does_not_overflow_on_extreme_inputs(input_dim):
    weight = np.random.default_rng(0).normal(size=(5, input_dim)).astype(np.float32)
    signs = np.pad(np.sign(weight), [(0, 0), (0, input_dim % 2)])
    panels, scales = pack_weight_int16(weight)
    out = np.empty((5, 5), np.float32)
    multiply(out, (signs * INT16_INPUT_SCALE).astype(np.int16), panels, np.stack([scales, 0 * scales]), -np.inf)
    np.testing.assert_allclose(out.diagonal(), np.abs(weight).sum(1), rtol=1e-4)
