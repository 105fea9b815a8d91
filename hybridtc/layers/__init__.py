"""Layers and pooling functions for building architectures. Padding never affects their output."""

from hybridtc.layers.attention import SelfAttentionPooling, WordAttention
from hybridtc.layers.convolution import Convolution, MaxConvolution, SeparableConvolution
from hybridtc.layers.normalization import FeatureNorm
from hybridtc.layers.recurrent import Recurrent
from hybridtc.layers.skip_gate import SkipGate
from hybridtc.ops.attention import attend_multi_head
from hybridtc.ops.batch import Batch
from hybridtc.ops.pooling import max_pool, max_pool_neighbors, mean_pool, relative_softmax

__all__ = [
    "Batch",
    "Convolution",
    "FeatureNorm",
    "MaxConvolution",
    "Recurrent",
    "SelfAttentionPooling",
    "SeparableConvolution",
    "SkipGate",
    "WordAttention",
    "attend_multi_head",
    "max_pool",
    "max_pool_neighbors",
    "mean_pool",
    "relative_softmax",
]
