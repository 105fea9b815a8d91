"""Pooling in float16, whose maximum is 65,504. tests/test_gpu.py tests whole models."""

from functools import partial

import pytest
import torch

from hybridtc.ops.attention import attend
from hybridtc.ops.batch import PaddedBatch
from hybridtc.ops.pooling import mean_pool

POOLING_FUNCTIONS = {"mean": mean_pool, "attention": partial(attend, position_weights=torch.ones(4, 4).half())}


@pytest.mark.parametrize("pooling", POOLING_FUNCTIONS)
@pytest.mark.parametrize(("length", "value"), [(70_000, 0.5), (10_000, 8.0)], ids=["large length", "large sum"])
def test_pooling_does_not_overflow(pooling, length, value):
    mask = torch.ones(2, length, dtype=torch.bool)
    vectors = torch.full((2, length, 2), value, dtype=torch.float16)
    pooled = POOLING_FUNCTIONS[pooling](PaddedBatch(mask.long(), vectors, mask))
    torch.testing.assert_close(pooled, vectors[:, 0])
