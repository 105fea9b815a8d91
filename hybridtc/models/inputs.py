"""Validating the arguments of `forward`, and converting them to a batch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybridtc.errors import HybridtcError
from hybridtc.kernels.jit import Array
from hybridtc.ops.batch import PaddedBatch
from hybridtc.ops.packed_batch import PackedBatch
from hybridtc.text.packed_ids import TokenFilter

_NEAREST_CHUNK_TOKENS = 256


class RequestedOutputs(NamedTuple):
    hidden_states: bool
    attentions: bool

    def select(self, hidden_states: tuple[Tensor, ...], attentions: list[Tensor] | None) -> dict[str, Any]:
        """Return the fields of a model's output."""
        return {
            "hidden_states": hidden_states if self.hidden_states else None,
            "attentions": None if attentions is None else tuple(attentions),
        }


def supports_kernels(weight: Tensor) -> bool:
    """Return whether the CPU kernels apply: they compute in float32, and torch's tracers cannot record them."""
    return (
        weight.is_cpu
        and weight.dtype == torch.get_default_dtype() == torch.float32
        and not (torch.is_autocast_enabled("cpu") or torch.jit.is_tracing() or torch.compiler.is_compiling())
    )


def validate_input_shapes(
    ids: Tensor | None, mask: Tensor | None, offsets: Tensor | None, vectors: Tensor | None
) -> None:
    if ids is None:
        if vectors is None or offsets is not None:
            raise HybridtcError("Pass input_ids, or padded inputs_embeds without offsets.")
    elif ids.dim() != (2 if offsets is None else 1):
        raise HybridtcError(f"input_ids must be [texts, tokens], or [tokens] with offsets, got {list(ids.shape)}.")
    elif mask is not None and mask.shape != ids.shape:
        raise HybridtcError(f"attention_mask has shape {list(mask.shape)}, but input_ids has {list(ids.shape)}.")
    elif offsets is not None and offsets.is_cpu:
        values = offsets.numpy()
        has_ends = values.ndim == 1 and len(values) > 0 and values[0] == 0 and values[-1] == len(ids)
        if not has_ends or (values[1:] < values[:-1]).any():
            raise HybridtcError(
                f"offsets must be non-decreasing from 0 to len(input_ids)={len(ids)}, "
                f"got {np.array2string(values, separator=', ', threshold=10)}."
            )


def flatten_inputs(ids: Tensor, mask: Tensor | None, offsets: Tensor | None) -> tuple[Array, Array, Array | None]:
    """Return the flat ids, the offsets and the flat boolean mask, as `TokenFilter` takes them."""
    id_array = ids.numpy()
    if id_array.dtype != np.int32:
        id_array = id_array.astype(np.int64, copy=False)  # a tokenizer gives floats for an empty text
    if offsets is None:
        offset_array = np.arange(len(id_array) + 1) * id_array.shape[1]
    else:
        offset_array = offsets.numpy().astype(np.int64)
    return id_array.ravel(), offset_array, None if mask is None else mask.numpy().ravel() != 0


def build_packed_batch(
    ids: Tensor, mask: Tensor | None, offsets: Tensor | None, config: Any, embedding: nn.Embedding
) -> PackedBatch:
    filter_tokens = TokenFilter(embedding.num_embeddings, config.pad_token_id, config.unk_token_id)
    return PackedBatch.from_ids(filter_tokens(*flatten_inputs(ids, mask, offsets)), embedding)


def pad_token_ids(ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return flat `ids` as `[texts, max_length]`, and their mask."""
    lengths = offsets.diff()
    mask = torch.arange(int(lengths.max()) if len(lengths) else 0, device=ids.device) < lengths.unsqueeze(1)
    return ids.new_zeros(mask.shape).masked_scatter(mask, ids), mask


class PaddedInputs(NamedTuple):
    """The arguments of `forward`, with a column for each position of the input.

    Attributes:
        is_present: `[texts, tokens]`, false at padding.
        is_read: The same, and false at unknown tokens too.
    """

    ids: Tensor
    vectors: Tensor
    is_present: Tensor
    is_read: Tensor

    def to_batch(self, requested: RequestedOutputs | None = None) -> PaddedBatch:
        batch = PaddedBatch.from_inputs(self.ids, self.vectors, self.is_read, track_sources=requested is not None)
        batch.attentions = [] if requested is not None and requested.attentions else None
        return batch


def pad_inputs(
    ids: Tensor | None,
    mask: Tensor | None,
    offsets: Tensor | None,
    config: Any,
    embedding: nn.Embedding,
    vectors: Tensor | None = None,
) -> PaddedInputs:
    """With `to_batch`, the reference implementation of `build_packed_batch`. `vectors` replaces the embedding's."""
    pad_id, unk_id = config.pad_token_id, config.unk_token_id
    if ids is None:
        assert vectors is not None
        ids, pad_id, unk_id = torch.zeros_like(vectors[..., 0], dtype=torch.long), None, None
    ids = ids.long()
    is_present = ids != (-1 if pad_id is None else pad_id) if mask is None else mask != 0
    if offsets is not None:
        ids, is_present = pad_token_ids(ids, offsets)[0], pad_token_ids(is_present, offsets)[0]
    is_read = is_present if unk_id is None else is_present & (ids != unk_id)
    ids = ids * is_read
    return PaddedInputs(ids, embedding(ids) if vectors is None else vectors, is_present, is_read)


@torch.no_grad()
def find_nearest_ids(vectors: Tensor, embedding: nn.Embedding, config: Any) -> Tensor:
    """Return the `[texts, tokens]` ids of the rows of `embedding` that are nearest to `vectors`.

    The padding and unknown tokens are not read, so only their exact vectors get their ids.
    """
    weight, vectors = embedding.weight.float(), vectors.float()
    special_ids = [each for each in (config.pad_token_id, config.unk_token_id) if each is not None]
    offsets = weight.square().sum(1) / -2
    offsets[special_ids] = -torch.inf
    with torch.autocast("cpu" if weight.is_meta else weight.device.type, enabled=False):
        chunks = vectors.flatten(0, 1).split(_NEAREST_CHUNK_TOKENS)
        ids = torch.cat([F.linear(chunk, weight, offsets).argmax(1) for chunk in chunks]).view(vectors.shape[:2])
    for special_id in special_ids:
        ids = ids.masked_fill((vectors == weight[special_id]).all(2), special_id)
    return ids
