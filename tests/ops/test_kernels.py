"""Each CPU kernel's outputs and gradients against the reference implementation, at edge-case sizes."""

import pytest
import torch
from layer_cases import DIM, LAYER_FACTORIES, LENGTHS, VOCAB_SIZE, make_batches, remove_padding
from torch import nn

from hybridtc import layers
from hybridtc.ops.known_words import has_known_word


@pytest.mark.parametrize("is_weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("make_layer", LAYER_FACTORIES.values(), ids=LAYER_FACTORIES)
def test_outputs_and_gradients_match_reference(make_layer, lengths, is_weighted):
    torch.manual_seed(0)
    embedding = nn.Embedding(VOCAB_SIZE, DIM)
    layer = nn.Sequential(layers.WordAttention(DIM) if is_weighted else nn.Identity(), make_layer()).eval()
    parameters = [embedding.weight, *layer.parameters()]
    actual, expected = (remove_padding(layer(batch)) for batch in make_batches(lengths, embedding))
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)

    output_gradient = torch.randn_like(expected)
    actual_gradients = torch.autograd.grad(actual, parameters, output_gradient, materialize_grads=True)
    expected_gradients = torch.autograd.grad(expected, parameters, output_gradient, materialize_grads=True)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=2e-4, rtol=1e-3)


def test_has_known_word_matches_reference():
    token_roles = torch.arange(VOCAB_SIZE).remainder(3).to(torch.int8)
    packed_batch, padded_batch = make_batches(LENGTHS["many texts"], nn.Embedding(VOCAB_SIZE, DIM))
    actual = has_known_word(packed_batch, token_roles)
    assert actual.equal(has_known_word(padded_batch, token_roles))
    assert 0 < actual.sum() < len(actual)
