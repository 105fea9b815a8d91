"""Predicting with a model that is loaded in torch, on any device."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from hybridtc.inference.batching import batch_by_length, split_into_blocks
from hybridtc.inference.predictor import Predictor
from hybridtc.models.base import TextModel
from hybridtc.models.inputs import pad_token_ids
from hybridtc.ops.threads import get_kernel_threads, map_in_threads
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.text.packed_ids import PackedTokenIds

GPU_BATCH_TOKENS = 131_072
_GPU_BLOCK_TEXTS = 65_536  # so that texts of similar length fill a batch
_MAX_BATCH_VALUES = 4_000_000  # tokens × outputs, which the reference implementation and SCNN's head hold at once
_TYPICAL_FEATURE_DIM = 512


def get_default_device() -> str:
    """Return "cuda" if there is a CUDA GPU. On a Mac, the CPU has the kernels and "mps" does not."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def build_model_inputs(texts: PackedTokenIds, device: torch.device) -> dict[str, torch.Tensor]:
    """Return CPU tensors for `forward`: flat for a CPU, and otherwise padded, which spares a wait for `device`."""
    ids, offsets = torch.from_numpy(texts.ids), torch.from_numpy(texts.offsets)
    if device.type == "cpu":
        return {"input_ids": ids, "offsets": offsets}
    return dict(zip(("input_ids", "attention_mask"), pad_token_ids(ids, offsets), strict=True))


def compute_logits(model: TextModel, texts: PackedTokenIds) -> np.ndarray:
    """Return `[texts, labels]` from a model in evaluation mode."""
    if (engine := model.get_engine()) is not None:
        parts = get_kernel_threads().map_texts(lambda _, offsets: engine.compute_logits(texts.ids, offsets), texts[1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return _map_batches(model, texts, lambda inputs: model(**inputs)[0], model.config.num_labels)


def compute_embeddings(model: TextModel, texts: PackedTokenIds) -> np.ndarray:
    """Return `[texts, features]` from a model in evaluation mode."""
    if (engine := model.get_engine()) is not None:
        return engine.compute_embeddings(*texts)
    base_model = model.base_model
    return _map_batches(
        model, texts, lambda inputs: base_model(**inputs, return_dict=True).pooler_output, _TYPICAL_FEATURE_DIM
    )


def _map_batches(
    model: TextModel, texts: PackedTokenIds, function: Callable[[dict[str, torch.Tensor]], torch.Tensor], dim: int
) -> np.ndarray:
    """Return the results of `function` on batches of similar length. It gives about `dim` values for each text."""
    if not texts.text_count:  # one empty text gives the result's shape
        return _map_batches(model, PackedTokenIds(texts.ids, np.zeros(2, np.int64)), function, dim)[:0]
    device = model.embedding.weight.device
    token_budget = model.batch_tokens if device.type == "cpu" else GPU_BATCH_TOKENS
    batches = list(batch_by_length(texts.lengths, min(token_budget, _MAX_BATCH_VALUES // dim)))

    def run_batch(text_indices: np.ndarray) -> torch.Tensor:
        inputs = build_model_inputs(texts.take(text_indices), device)
        return function({name: value.to(device, non_blocking=True) for name, value in inputs.items()})

    with torch.inference_mode():
        return torch.cat(list(map(run_batch, batches))).float().cpu().numpy()[np.concatenate(batches).argsort()]


class ModelPredictor(Predictor):
    """Follows every change to `model`: of its weights, its device or its config."""

    def __init__(self, model: TextModel, tokenizer: Any) -> None:
        super().__init__(model.config, BatchTokenizer.from_tokenizer(tokenizer))
        self.model, self.tokenizer = model.eval(), tokenizer
        self._id2label = dict(model.config.id2label)

    def matches(self, model: TextModel, tokenizer: Any) -> bool:
        """Return whether the predictor was built from these objects, with the labels that `model` has now."""
        is_same = model is self.model and tokenizer is self.tokenizer and model.config is self.config
        return is_same and self.config.id2label == self._id2label

    def compute_logits(self, texts: PackedTokenIds) -> np.ndarray:
        return compute_logits(self.model.eval() if self.model.training else self.model, texts)

    def compute_embeddings(self, texts: PackedTokenIds) -> np.ndarray:
        return compute_embeddings(self.model.eval() if self.model.training else self.model, texts)

    def get_thread_count(self) -> int:
        return super().get_thread_count() if self.model.embedding.weight.is_cpu else 1

    def _map_blocks[T](self, function: Callable[[Any], T], texts: Sequence[str], thread_count: int | None) -> list[T]:
        if len(texts) > 1 and not self.model.embedding.weight.is_cpu:
            starts = range(0, len(texts), _GPU_BLOCK_TEXTS)
            return [function(texts[start : start + _GPU_BLOCK_TEXTS]) for start in starts]
        thread_count = thread_count or self.get_thread_count()
        blocks = split_into_blocks(texts, len(self.labels), thread_count)
        if len(blocks) > 1:
            self.compute_logits(self.batch_tokenizer([]))  # so that the threads do not each compile the model
        return map_in_threads(function, blocks, thread_count)

    def find_skipped_tokens(self, ids: np.ndarray) -> np.ndarray:
        return self.model.skipped(torch.from_numpy(ids).to(self.model.device)).numpy(force=True)

    def get_weight(self, name: str) -> np.ndarray:
        tensor = attrgetter(name)(self.model)
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)

    def get_weight_shapes(self) -> Mapping[str, Sequence[int]]:
        return {name: tensor.shape for name, tensor in self.model.state_dict().items()}
