"""The interface of pretrained word vectors."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

# Approximately GloVe's. Vectors from every source are rescaled to it, so that the same hyperparameters suit them all.
VECTOR_STD = 0.5


class Vectors(ABC):
    """A source of pretrained word vectors.

    Attributes:
        name: The name that is saved with a model. It is never a local path, because models are published.
        words: The source's words, by descending frequency.
        dim: The dimension of the vectors.
        credit: The source's `url` and `license`, where known.
        is_multilingual: Whether `words` mixes many languages.
        is_encoder: Whether the vectors are a transformer's, whose projection depends on the tokens that it embeds.
    """

    name: str
    words: list[str]
    dim: int
    credit: dict[str, str]
    is_multilingual = False
    is_encoder = False

    @property
    def parts(self) -> Sequence[Vectors]:
        """The sources whose vectors are concatenated."""
        return [self]

    def describe_sources(self) -> list[dict[str, Any]]:
        return [{"name": part.name, "dim": part.dim, "encoder": part.is_encoder, **part.credit} for part in self.parts]

    @abstractmethod
    def find_known_words(self, words: Iterable[str]) -> set[str]:
        """Return the `words` that the source has a meaningful vector for."""

    @abstractmethod
    def select_entries(self, words: Iterable[str]) -> set[str]:
        """Return the `words` that are whole entries in the source's own vocabulary, ignoring case."""

    @abstractmethod
    def embed_tokens(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return a boolean mask `[len(tokens)]` of the tokens with a vector, and the vectors `[mask.sum(), dim]`."""


class JoinedVectors(Vectors):
    """The concatenation of several sources, each at the same scale. A source gives zeros for a word that it lacks."""

    def __init__(self, parts: Sequence[Vectors]) -> None:
        self._parts = parts
        self.name = " + ".join(part.name for part in parts)
        self.dim = sum(part.dim for part in parts)
        self.words, self.is_multilingual = parts[0].words, parts[0].is_multilingual

    @property
    def parts(self) -> Sequence[Vectors]:
        return self._parts

    def find_known_words(self, words: Iterable[str]) -> set[str]:
        words = list(words)
        return {word for part in self.parts for word in part.find_known_words(words)}

    def select_entries(self, words: Iterable[str]) -> set[str]:
        words = list(words)
        return {word for part in self.parts for word in part.select_entries(words)}

    def embed_tokens(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        matrix, start = np.zeros((len(tokens), self.dim), np.float32), 0
        for part in filter(lambda part: part.dim, self.parts):
            has_vector, vectors = part.embed_tokens(tokens)
            matrix[has_vector, start : start + part.dim] = rescale_vectors(vectors)
            start += part.dim
        has_vector = matrix.any(1)
        return has_vector, matrix[has_vector]


def rescale_vectors(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` `[words, dim]`, scaled so that the median row has a root mean square of `VECTOR_STD`."""
    if not matrix.size:
        return matrix
    return matrix * (VECTOR_STD / max(float(np.sqrt(np.median(np.mean(matrix**2, 1)))), 1e-12))


def find_principal_components(matrix: np.ndarray, count: int) -> np.ndarray:
    """Return `[columns, count]` for a centered `matrix`. The signs do not depend on the LAPACK build."""
    components = np.linalg.eigh(matrix.T @ matrix).eigenvectors[:, ::-1][:, :count]
    return components * np.sign(components[np.abs(components).argmax(0), np.arange(components.shape[1])])
