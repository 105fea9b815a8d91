"""Tokenizing many texts into packed ids."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import model2vec_rs
import numpy as np
import tokenizers

from hybridtc.constants import MAX_TOKENS
from hybridtc.errors import HybridtcError
from hybridtc.text.limits import validate_text_lengths
from hybridtc.text.normalization import normalize_texts, remove_surrogates, split_normalizer_config
from hybridtc.text.packed_ids import PackedTokenIds

_BLOCK_TEXTS = 20_000  # that are held as strings at once
_CHUNK_TEXTS = 64  # for more texts, model2vec-rs uses its own thread pool, which takes every core


class BatchTokenizer:
    """Gives a tokenizer's ids many times faster, through model2vec-rs, which omits unknown tokens.

    Args:
        config: The content of `tokenizer.json`. Its padding and truncation are ignored.
        split_special_tokens: Whether a special token in a text is tokenized like other characters.
    """

    def __init__(self, config: dict[str, Any], split_special_tokens: bool) -> None:
        config = config | {"padding": None, "truncation": None}
        self._split_special_tokens, self._native_tokenizer, self._normalize = split_special_tokens, None, False
        added_tokens = config["added_tokens"]
        self._model_json, self._config = json.dumps(config.pop("model")), config  # a vocabulary is smaller as JSON
        # hybridtc's own tokenizers always pass this test.
        if split_special_tokens and all(token["special"] for token in added_tokens) and not self._adds_tokens():
            # With an NFKC or Replace step, model2vec-rs is 40 times slower, so `_encode` applies those steps itself.
            self._normalize, normalizer = split_normalizer_config(config["normalizer"])
            self._native_tokenizer = model2vec_rs.Tokenizer.from_str(
                self._to_json(normalizer=normalizer, added_tokens=[])
            )

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> Self:
        """Wrap a `PreTrainedTokenizerFast`."""
        return cls(json.loads(tokenizer.backend_tokenizer.to_str()), tokenizer.split_special_tokens)

    def _to_json(self, **changes: Any) -> str:
        return f'{json.dumps(self._config | changes)[:-1]}, "model": {self._model_json}}}'

    def _adds_tokens(self) -> bool:
        processor = self._config["post_processor"]
        return processor is not None and [*map(list, processor.get("single", []))] != [["Sequence"]]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (json.loads(self._to_json()), self._split_special_tokens)

    @cached_property
    def reference(self) -> tokenizers.Tokenizer:
        """The same tokenizer in the `tokenizers` library, which also gives character offsets."""
        tokenizer = tokenizers.Tokenizer.from_str(self._to_json())
        tokenizer.encode_special_tokens = self._split_special_tokens
        return tokenizer

    @property
    def vocab_size(self) -> int:
        return self.reference.get_vocab_size() if self._native_tokenizer is None else self._native_tokenizer.vocab_size

    def list_tokens(self) -> list[str]:
        """Return the tokens in the order of their ids."""
        vocabulary = self.reference.get_vocab()
        return sorted(vocabulary, key=vocabulary.__getitem__)

    def __call__(self, texts: Sequence[str]) -> PackedTokenIds:
        """Raises `HybridtcError` for a text over the limit on characters or on tokens."""
        if len(texts) > _BLOCK_TEXTS:
            return _join([self(texts[start : start + _BLOCK_TEXTS]) for start in range(0, len(texts), _BLOCK_TEXTS)])
        texts = texts[:]  # a `datasets` column becomes a list
        validate_text_lengths(texts)
        try:
            encoded = self._encode(texts)
        except UnicodeError, TypeError:
            encoded = self._encode([remove_surrogates(text) for text in texts])
        if len(encoded.ids) > MAX_TOKENS and (token_count := encoded.lengths.max()) > MAX_TOKENS:
            raise HybridtcError(f"A text has {token_count:,} tokens, and the limit is {MAX_TOKENS:,}: split it.")
        return encoded

    def encode_pairs(self, inputs: Sequence[str | tuple[str, str]]) -> PackedTokenIds:
        """Encode texts and pairs of texts, with the slower `reference`."""
        rows = [encoding.ids for encoding in self.reference.encode_batch_fast(list(inputs))]
        return PackedTokenIds.concatenate([np.fromiter(chain.from_iterable(rows), np.int32)], list(map(len, rows)))

    def _encode(self, texts: Sequence[str]) -> PackedTokenIds:
        if self._native_tokenizer is None:
            return self.encode_pairs(texts)
        tokenize, texts = self._native_tokenizer.tokenize, normalize_texts(texts) if self._normalize else texts
        if len(texts) <= _CHUNK_TEXTS:
            return PackedTokenIds(*tokenize(texts))
        return _join([tokenize(texts[start : start + _CHUNK_TEXTS]) for start in range(0, len(texts), _CHUNK_TEXTS)])


def _join(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> PackedTokenIds:
    ids, offsets = zip(*parts, strict=True)
    # Each part's offsets restart from 0, and the differences across those boundaries are dropped.
    lengths = np.delete(np.diff(np.concatenate(offsets)), np.cumsum(list(map(len, offsets[:-1])), dtype=np.intp) - 1)
    return PackedTokenIds.concatenate(ids, lengths)
