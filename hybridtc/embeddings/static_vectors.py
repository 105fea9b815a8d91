"""Word vectors from a static embedding model, in the format of model2vec or of sentence-transformers."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
from safetensors.numpy import load_file
from scipy import sparse
from tokenizers import Tokenizer

from hybridtc.embeddings.vectors import Vectors, find_principal_components
from hybridtc.text.vocabulary import CHINESE_RANGES, CONTINUATION_PREFIX
from hybridtc.utils.hub import fetch_file, fetch_optional_file, get_model_credit, get_public_name

_WORD_PREFIXES = "▁Ġ"  # which SentencePiece and byte-level vocabularies put before the first piece of a word
_CHINESE_WORD = re.compile(f"[{CHINESE_RANGES}]+")
_MIN_MULTILINGUAL_ENTRIES = 100_000
_PROJECTION_SAMPLE_WORDS = 20_000


def find_static_model(source: str) -> PurePosixPath | None:
    """Return the subdirectory of the model `source` that has a static embedding, or None if it is another kind."""
    if (config_path := fetch_optional_file(source, "config.json")) is not None:
        model_type = json.loads(config_path.read_bytes()).get("model_type", "model2vec")  # early ones state no type
        return PurePosixPath() if model_type == "model2vec" else None
    modules_path = fetch_optional_file(source, "modules.json")
    modules = [] if modules_path is None else json.loads(modules_path.read_bytes())
    return PurePosixPath(modules[0]["path"]) if modules and modules[0]["type"].endswith(".StaticEmbedding") else None


class StaticVectors(Vectors):
    """A word's vector is the sum of its pieces' vectors, projected on the model's first `dim` principal components.

    The components come from the model's own words, so a word gets the same vector in any vocabulary.

    Args:
        source: The model's directory or Hub id.
        subdirectory: The result of `find_static_model`.

    Attributes:
        full_dim: The dimension before the projection. `dim` can be set to any value up to it.
    """

    def __init__(self, source: str, subdirectory: PurePosixPath) -> None:
        self.name, self.credit = get_public_name(source), get_model_credit(source)
        tokenizer_json = Path(fetch_file(source, str(subdirectory / "tokenizer.json"))).read_text("utf-8")
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        model_config = json.loads(tokenizer_json)["model"]
        self._unk_id = model_config.get("unk_id", self._tokenizer.token_to_id(model_config.get("unk_token") or ""))
        tensors = load_file(fetch_file(source, str(subdirectory / "model.safetensors")))
        self._matrix = tensors["embeddings" if "embeddings" in tensors else "embedding.weight"]
        # model2vec's vocabulary quantization gives each token a shared row and a weight.
        token_count = self._tokenizer.get_vocab_size()
        self._row_indices = tensors.get("mapping", np.arange(len(self._matrix)))
        self._token_weights = tensors.get("weights", np.ones(len(self._row_indices))).astype(np.float32)
        if len(self._row_indices) < token_count:
            raise ValueError(f"it has {token_count:,} tokens, but {len(self._row_indices):,} vectors")
        self.dim = self.full_dim = self._matrix.shape[1]
        self.is_multilingual = token_count >= _MIN_MULTILINGUAL_ENTRIES
        self.words = _list_words(self._tokenizer)

    def _tokenize(self, words: Sequence[str]) -> list[list[int]]:
        """Return the ids of each word's pieces, or no ids if a piece is unknown."""
        encodings = self._tokenizer.encode_batch_fast(list(words), add_special_tokens=False)
        return [[] if self._unk_id in (ids := encoding.ids) else ids for encoding in encodings]

    def find_known_words(self, words: Iterable[str]) -> set[str]:
        words = list(words)
        pieces = zip(words, self._tokenize(words), strict=True)
        return {word for word, ids in pieces if 0 < len(ids) <= max(2, len(word) // 3)}

    def select_entries(self, words: Iterable[str]) -> set[str]:
        return set(self.words).intersection(words)

    def embed_words(self, words: Sequence[str]) -> np.ndarray:
        """Return `[words, full_dim]`, with zeros for a word that has no vector.

        A model's norms nearly erase frequent words, which some labels depend on, so their square roots replace them.
        """
        pieces = self._tokenize(words)
        ids = np.fromiter(chain.from_iterable(pieces), np.int64)
        rows, columns = np.unique(self._row_indices[ids], return_inverse=True)
        offsets = np.cumsum([0, *map(len, pieces)])
        weights = sparse.csr_array((self._token_weights[ids], columns, offsets), (len(words), len(rows)))
        vectors = weights @ self._matrix[rows].astype(np.float32)
        return vectors / np.sqrt(np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self.embed_words(self.words[:_PROJECTION_SAMPLE_WORDS])
        mean = sample.mean(0)
        return mean, find_principal_components(sample - mean, self.full_dim)

    def embed_tokens(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        vectors = self.embed_words([token.removeprefix(CONTINUATION_PREFIX) or token for token in tokens])
        has_vector, (mean, components) = vectors.any(1), self._projection
        return has_vector, (vectors[has_vector] - mean) @ components[:, : self.dim]


def _list_words(tokenizer: Tokenizer) -> list[str]:
    """Return the lowercase whole words of the vocabulary in the order of their ids, which is by frequency."""
    vocabulary = tokenizer.get_vocab()
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    if 4 * sum(token[:1] in _WORD_PREFIXES for token in tokens) > len(tokens):
        tokens = [token for token in tokens if token[:1] in _WORD_PREFIXES or _CHINESE_WORD.fullmatch(token)]
    return list(dict.fromkeys(filter(str.isalpha, (token.lstrip(_WORD_PREFIXES).lower() for token in tokens))))
