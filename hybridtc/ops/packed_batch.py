"""The batch that CPU kernels train on: one flat sequence of tokens, with no padding."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView, index_distinct_ids, scatter_gradients, view_rows
from hybridtc.ops.arrays import as_array
from hybridtc.ops.batch import Batch
from hybridtc.ops.matmul import Linear
from hybridtc.text.packed_ids import PackedTokenIds


@dataclass(eq=False)
class PackedBatch(Batch):
    """Token `t` has the vector `source[row_indices[t]] * scales[t]`.

    The tokens of one word share a row of `source` until a layer mixes neighbors, so the first layers run once a word.
    """

    texts: PackedTokenIds
    source: Tensor
    row_indices: Array | None = None  # None: a row for each token
    scales: Tensor | None = None  # None: ones
    penalties: list[Tensor] = field(default_factory=list)

    @classmethod
    def from_ids(cls, texts: PackedTokenIds, embedding: nn.Embedding) -> Self:
        distinct_ids, row_indices = index_distinct_ids(texts.ids, embedding.num_embeddings)
        return cls(texts, embedding(torch.from_numpy(distinct_ids).long()), row_indices)

    @cached_property
    def lengths(self) -> Tensor:  # type: ignore[override]
        return torch.from_numpy(self.texts.lengths)

    @cached_property
    def mask(self) -> Tensor:  # type: ignore[override]
        return torch.arange(self.texts.lengths.max(initial=1)) < self.lengths.unsqueeze(1)

    @cached_property
    def ids(self) -> Tensor:  # type: ignore[override]
        return self._pad(torch.from_numpy(self.texts.ids).long())

    @cached_property
    def vectors(self) -> Tensor:  # type: ignore[override]
        return self._pad(self.values)

    @cached_property
    def values(self) -> Tensor:  # type: ignore[override]
        values = self.source
        if self.row_indices is not None:
            values = values.index_select(0, torch.from_numpy(self.row_indices).long())
        return values if self.scales is None else values * self.scales.unsqueeze(1)

    def _pad(self, flat: Tensor) -> Tensor:
        return flat.new_zeros(*self.mask.shape, *flat.shape[1:]).index_put((self.mask,), flat)

    def with_vectors(self, vectors: Tensor) -> Self:
        return self.with_values(vectors[self.mask])

    def with_values(self, values: Tensor) -> Self:
        return type(self)(self.texts, values, penalties=self.penalties)

    def map(self, module: Callable[[Tensor], Tensor]) -> Self:
        if self.scales is None:
            return replace(self, source=module(self.source))
        return self.with_values(module(self.values))

    def scaled(self, weights: Tensor) -> Self:
        return replace(self, scales=weights if self.scales is None else self.scales * weights)

    def select(self, keep: Tensor) -> Self:
        kept = keep.numpy().nonzero()[0]
        row_indices = kept if self.row_indices is None else self.row_indices[kept]
        scales = None if self.scales is None else self.scales[kept]
        return type(self)(self.texts.select_tokens(kept), self.source, row_indices, scales, self.penalties)

    def token_mean(self, numbers: Tensor) -> Tensor:
        return numbers.sum() / max(len(self.texts.ids), 1)

    def positions(self) -> Tensor:
        return torch.from_numpy(self.texts.get_positions())

    def random(self) -> Tensor:
        return torch.rand(len(self.texts.ids))

    def project(self, weight: Tensor) -> Self:
        """Multiply each vector by the transpose of `weight`. That commutes with `scales`, so rows stay shared."""
        return replace(self, source=Linear.apply(self.source, weight))

    def get_view(self) -> TableView:
        """Return the vectors as a kernel reads them."""
        return view_rows(
            as_array(self.source), self.row_indices, None if self.scales is None else as_array(self.scales)
        )

    def apply(self, function: type[PackedFunction], *arguments: Any) -> Tensor:
        scales = torch.ones(len(self.texts.ids)) if self.scales is None else self.scales
        return function.apply(self.source, scales, self, *arguments)


class PackedFunction(torch.autograd.Function):
    """An op that reads a batch through `get_view`. Call it with `PackedBatch.apply`.

    `forward(ctx, source, scales, batch, ...)` gets the batch's two tensors only so that autograd tracks them.
    """

    @staticmethod
    def compute_batch_gradients(view: TableView, grad_tokens: Tensor) -> tuple[Tensor, Tensor, None]:
        """Return the first three results of `backward`, from the gradient of each token's vector."""
        grad_source, grad_scales = torch.zeros(view.table.shape), torch.empty(len(view.scales))
        scatter_gradients(view, as_array(grad_tokens), grad_source.numpy(), grad_scales.numpy())
        return grad_source, grad_scales, None
