"""Layers and batches at edge-case sizes, for testing the kernels and the engine against the reference."""

import numpy as np
import torch
from torch import nn

from hybridtc import layers
from hybridtc.layers.ngram_shortcut import NgramShortcut
from hybridtc.models.inputs import pad_token_ids
from hybridtc.ops.batch import PaddedBatch
from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.text.packed_ids import PackedTokenIds

VOCAB_SIZE = 60
DIM = 37  # not a multiple of the SIMD lane count
LENGTHS = {
    "mixed": [0, 1, 2, 3, 7, 33, 0, 70, 5, 32, 31],
    "many texts": [(7 * i) % 13 for i in range(53)],
    "one token": [1],
    "all empty": [0, 0],
}


class Pooling(nn.Module):
    def __init__(self, pooling_function):
        super().__init__()
        self.pooling_function = pooling_function

    def forward(self, batch):
        return self.pooling_function(batch)


class AveragedConvolution(layers.Convolution):
    def forward(self, batch):
        return self.averaged(batch)


def randomize_parameters(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


def attend_with_three_heads(batch):
    return layers.attend_multi_head(batch.with_values(batch.values[..., :36]), head_count=3, window_size=20)


def make_shortcut():
    layer = randomize_parameters(NgramShortcut(num_buckets=256, num_features=40, num_labels=3))
    layer.slots.random_(0, 41)
    layer.squares.uniform_(0.5, 2)
    return layer


LAYER_FACTORIES = {
    "max convolution": lambda: layers.MaxConvolution(DIM, 35, [1, 2, 5]),
    "k-max convolution": lambda: layers.MaxConvolution(DIM, 64, [1, 3, 6], k=3),
    "k-max in text order": lambda: layers.MaxConvolution(DIM, 5, [1, 6], k=2, text_order=True),
    "convolution": lambda: layers.Convolution(DIM, 3, 4),
    "stacked separable convolutions": lambda: nn.Sequential(
        # The first layer's input is embedding rows, and the second's is per-token values.
        layers.SeparableConvolution(DIM, 33, 2, relu=True),
        layers.SeparableConvolution(33, 9, 8, relu=True),
    ),
    "gru": lambda: layers.Recurrent(nn.GRU, DIM, 35),
    "stacked bilstm": lambda: layers.Recurrent(nn.LSTM, DIM, 19, layers=2, bidirectional=True),
    "attention": lambda: randomize_parameters(layers.SelfAttentionPooling(64)),
    "windowed attention": lambda: randomize_parameters(layers.SelfAttentionPooling(5)),
    "word attention": lambda: layers.WordAttention(DIM),
    "skip gate": lambda: nn.Sequential(layers.SkipGate(DIM, 8, 0.5, 1.0), layers.Recurrent(nn.GRU, DIM, 4)),
    "max pooling": lambda: Pooling(layers.max_pool),
    "mean pooling": lambda: Pooling(layers.mean_pool),
    "averaged convolution": lambda: AveragedConvolution(DIM, 3, 6),
    "plain rnn": lambda: layers.Recurrent(nn.RNN, DIM, 17, bidirectional=True),
    "neighbor pooling": lambda: Pooling(layers.max_pool_neighbors),
    "multi-head attention": lambda: Pooling(attend_with_three_heads),
    "shortcut": make_shortcut,
}


def make_batches(lengths, embedding):
    """Return the same random texts as a `PackedBatch`, for the kernels, and a `PaddedBatch`, for the reference."""
    offsets = np.cumsum([0, *lengths])
    token_ids = np.random.default_rng(0).integers(VOCAB_SIZE, size=offsets[-1], dtype=np.int32)
    padded_ids, mask = pad_token_ids(torch.from_numpy(token_ids).long(), torch.from_numpy(offsets))
    packed_batch = PackedBatch.from_ids(PackedTokenIds(token_ids, offsets), embedding)
    return packed_batch, PaddedBatch.from_inputs(padded_ids, embedding(padded_ids), mask)


def remove_padding(output):
    return output if torch.is_tensor(output) else output.vectors[output.mask]
