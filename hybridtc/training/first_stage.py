"""Distilling a trained network into the first stage of its early exit."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from hybridtc.data.problem_type import ProblemType
from hybridtc.layers.first_stage import FirstStage
from hybridtc.models.base import TextModel
from hybridtc.models.predictor import compute_logits
from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.ops.threads import use_kernel_threads
from hybridtc.text.packed_ids import PackedTokenIds

_MAX_TRAINING_TOKENS = 4_000_000
_MAX_TARGETS = 20_000_000  # rows × labels
_BATCH_TOKENS, _MAX_BATCH_SIZE = 12_000, 256
_MAX_STEPS, _MAX_EPOCHS = 3000, 40
_LEARNING_RATE = 3e-2
_REFIT_FRACTION = 0.3  # of the steps and of the learning rate
_TEMPERATURE = 2.0  # softens the targets, so that the margins of confident texts are learnt too


def distill_first_stage(
    network: TextModel, texts: PackedTokenIds, seed: int, initial_stage: FirstStage | None = None
) -> FirstStage:
    """Return a first stage, on the CPU, that is trained on the softened probabilities of `network` for `texts`.

    An `initial_stage`, which was distilled from an earlier state of `network`, takes a fraction of the steps.
    """
    config, rng = network.config, np.random.default_rng(seed)
    order = rng.permutation(texts.text_count)[: _MAX_TARGETS // config.num_labels]
    texts = texts.take(order[: max(1, texts.lengths[order].cumsum().searchsorted(_MAX_TRAINING_TOKENS))])
    with use_kernel_threads():
        logits = compute_logits(network.eval(), texts)
    targets = torch.from_numpy(ProblemType.from_config(config).compute_scores(logits / _TEMPERATURE))
    compute_loss: Any = F.binary_cross_entropy_with_logits if config.multi_label else F.cross_entropy

    stage = FirstStage(config.embedding_dim, 32 if config.num_labels <= 16 else 64, config.num_labels)
    layers = stage.projection, stage.hidden, stage.output
    for layer in layers:
        layer.weight.copy_(torch.from_numpy(rng.uniform(-1, 1, layer.weight.shape) / layer.weight.shape[1] ** 0.5))
    stage.output.bias.copy_(torch.from_numpy(logits.mean(0)))
    if initial_stage is not None:
        stage.load_state_dict(initial_stage.state_dict())
    weights = [tensor.requires_grad_() for layer in layers for tensor in (layer.weight, layer.bias)]
    batch_size = int(np.clip(_BATCH_TOKENS / max(texts.lengths.mean(), 1), 16, _MAX_BATCH_SIZE))
    step_count = min(_MAX_STEPS, _MAX_EPOCHS * texts.text_count // batch_size)
    fraction = 1 if initial_stage is None else _REFIT_FRACTION
    step_count = max(int(fraction * step_count), 20)
    optimizer = torch.optim.Adam(weights, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, fraction * _LEARNING_RATE, step_count, pct_start=0.1)
    embedding = _get_frozen_embedding(network)
    with torch.enable_grad(), use_kernel_threads():
        for _ in range(step_count):
            rows = rng.integers(texts.text_count, size=batch_size)
            optimizer.zero_grad()
            batch = PackedBatch.from_ids(texts.take(rows), embedding)
            compute_loss(stage.estimate_logits(batch) / _TEMPERATURE, targets[rows]).backward()
            optimizer.step()
            schedule.step()
    optimizer.zero_grad()
    for tensor in weights:
        tensor.requires_grad_(False)
    return stage


def _get_frozen_embedding(network: TextModel) -> nn.Embedding:
    return nn.Embedding.from_pretrained(network.embedding.weight.detach().cpu().float())


@torch.no_grad()
def compute_first_stage_logits(stage: FirstStage, network: TextModel, texts: PackedTokenIds) -> np.ndarray:
    return stage.estimate_logits(PackedBatch.from_ids(texts, _get_frozen_embedding(network))).numpy()
