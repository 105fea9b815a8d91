"""The batch that an architecture receives, and its padded layout for the reference implementation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Batch(ABC):
    """Texts as sequences of vectors. hybridtc's layers take a batch, and so can stock `torch.nn` ones:

    ```python
    states, _ = self.lstm(batch.vectors)
    batch = batch.with_vectors(states)
    ```

    Attributes:
        ids: `[texts, max_length]`, the token ids. Padding is on the right, and `max_length` is at least 1.
        vectors: `[texts, max_length, dim]`, with zeros at padding.
        mask: `[texts, max_length]`, true at tokens.
        lengths: `[texts]`. A text may be empty.
        values: The vectors in the batch's own layout, `[..., dim]`, for operations on single tokens. On a CPU
            they have no padding.
        penalties: Scalars that layers add to the training loss.
    """

    ids: Tensor
    vectors: Tensor
    mask: Tensor
    lengths: Tensor
    values: Tensor
    penalties: list[Tensor]
    attentions: list[Tensor] | None = None  # a list while `output_attentions` collects them

    @abstractmethod
    def with_vectors(self, vectors: Tensor) -> Self:
        """Return the same texts with new padded vectors, whose values at padding are discarded."""

    @abstractmethod
    def with_values(self, values: Tensor) -> Self:
        """Return the same texts with new vectors, laid out like `values`."""

    @abstractmethod
    def map(self, module: nn.Module) -> Self:
        """Apply a module to each vector separately. On word vectors, it runs once for each distinct word."""

    @abstractmethod
    def scaled(self, weights: Tensor) -> Self:
        """Multiply each vector by a number. `weights` is laid out like `values[..., 0]`."""

    @abstractmethod
    def select(self, keep: Tensor) -> Self:
        """Drop the tokens where `keep`, laid out like `values[..., 0]`, is false."""

    @abstractmethod
    def token_mean(self, numbers: Tensor) -> Tensor:
        """Return the mean over all the batch's tokens of `numbers`, which are laid out like `values[..., 0]`."""

    @abstractmethod
    def positions(self) -> Tensor:
        """Return each token's index in its text, laid out like `values[..., 0]`."""

    @abstractmethod
    def random(self) -> Tensor:
        """Return a uniform random number in [0, 1) for each token, laid out like `values[..., 0]`."""

    def derived[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`, which must depend on the weights alone. A plan stores the result as a constant."""
        return build()

    def at(self, positions: Tensor) -> Tensor:
        """Return `[texts, n, dim]`: each text's vectors at its `positions` `[texts, n]`."""
        return self.vectors.gather(1, positions.unsqueeze(2).expand(-1, -1, self.vectors.shape[2]))

    def reversed(self) -> Self:
        """Return each text's vectors in reverse order."""
        from_end = self.lengths.unsqueeze(1) - self.mask.long().cumsum(1)
        return self.with_vectors(self.at(from_end))

    def windows(self, size: int) -> tuple[Tensor, Tensor]:
        """Return `vectors` as `[texts, windows, size, dim]`, and their mask. `size` is at most `max_length`."""
        text_count, max_length, dim = self.vectors.shape
        size = self.mask[:, :size].shape[1]  # `min`, in a form that a tracer keeps
        padding = (max_length + size - 1) // size * size - max_length
        mask = F.pad(self.mask.long(), (0, padding)).reshape(text_count, -1, size) > 0
        return F.pad(self.vectors, (0, 0, 0, padding)).reshape(text_count, -1, size, dim), mask


@dataclass(eq=False)
class PaddedBatch(Batch):
    """Padded and masked. No shape depends on the data, so it runs on any device and exports to ONNX.

    Attributes:
        sources: `[texts, max_length]`, if it is tracked: the position in the model's input that each column is from.
    """

    ids: Tensor
    vectors: Tensor
    mask: Tensor
    penalties: list[Tensor] = field(default_factory=list)
    attentions: list[Tensor] | None = None
    sources: Tensor | None = None

    def __post_init__(self) -> None:
        self.vectors = self.values = torch.where(self.mask.unsqueeze(2), self.vectors, 0.0)
        self.lengths = self.mask.sum(1)

    @classmethod
    def from_inputs(cls, ids: Tensor, vectors: Tensor, keep: Tensor, track_sources: bool = False) -> Self:
        """Build from inputs that are padded on either side, or that have no columns."""
        keep = F.pad(keep.long(), (0, 1)) > 0
        batch = cls(F.pad(ids, (0, 1)), F.pad(vectors, (0, 0, 0, 1)), keep)
        batch.sources = batch.positions() if track_sources else None
        return batch.select(keep)

    def restore_input_order(self, tensor: Tensor, dim: int) -> Tensor:
        """Reorder the axis `dim` of `[texts, ...]` from this batch's columns to the positions of the model's input."""
        assert self.sources is not None
        shape = [len(tensor), *(-1 if axis == dim else 1 for axis in range(1, tensor.dim()))]
        return tensor.take_along_dim(self.sources.argsort(1).view(shape), dim).narrow(dim, 0, tensor.shape[dim] - 1)

    def with_vectors(self, vectors: Tensor) -> Self:
        return replace(self, vectors=vectors)

    def with_values(self, values: Tensor) -> Self:
        return self.with_vectors(values)

    def map(self, module: nn.Module) -> Self:
        return self.with_vectors(module(self.vectors))

    def scaled(self, weights: Tensor) -> Self:
        return self.with_vectors(self.vectors * weights.unsqueeze(2).to(self.vectors.dtype))

    def select(self, keep: Tensor) -> Self:
        keep = keep & self.mask
        position, count = self.positions(), keep.sum(1, keepdim=True)
        cumulative_count = keep.long().cumsum(1)
        destination = torch.where(keep, cumulative_count - 1, count + position - cumulative_count)
        source = torch.zeros_like(position).scatter(1, destination, position)
        ids, sources = self.ids.gather(1, source), None if self.sources is None else self.sources.gather(1, source)
        return replace(self, ids=ids, vectors=self.at(source), mask=position < count, sources=sources)

    def token_mean(self, numbers: Tensor) -> Tensor:
        return (numbers * self.mask).sum() / self.lengths.sum().clamp(min=1)

    def random(self) -> Tensor:
        return torch.rand_like(self.mask, dtype=torch.float32)

    def positions(self) -> Tensor:
        return torch.ones_like(self.mask, dtype=torch.long).cumsum(1) - 1
