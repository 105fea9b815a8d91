"""The probe: a linear model on a static embedding, folded into the weights of the n-gram shortcut.

Up to a norm, a linear function of a sum of word vectors is a weight for each word and label. So the probe adds
nothing to the cost of prediction, and it gives a weight to words that no training text has.
"""

import copy
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from hybridtc.data.problem_type import ProblemType
from hybridtc.embeddings.static_vectors import StaticVectors
from hybridtc.embeddings.vectors import Vectors
from hybridtc.kernels.ngrams import compute_ngram_buckets, find_ngram_rows
from hybridtc.layers.ngram_shortcut import NgramShortcut
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.text.vocabulary import CHINESE_RANGES, CONTINUATION_PREFIX
from hybridtc.training.linear_model import fit_linear_model, get_regularization

_CHINESE_BIGRAM = re.compile(f"[{CHINESE_RANGES}]{{2}}")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]{2,}(?![^\W\d_A-Z])|[^\W\d_]{2,}")  # also splits camelCase
_NAME_PRIOR_SCALE = 4.0  # the logit of a text whose embedding is that of a label's name, before any row is seen
_HASH_BUCKETS = 2**30  # a smaller table uses the low bits


class Lexicon(NamedTuple):
    """The unigrams and bigrams that have a static embedding.

    Attributes:
        hashes: `[entries]`, the hash of each n-gram, by descending frequency.
        vectors: `[entries, dim]`.
        label_vectors: `[labels, dim]`, the unit embedding of each label's name, or zeros if it has no word.
    """

    hashes: np.ndarray
    vectors: np.ndarray
    label_vectors: np.ndarray

    def get_buckets(self, num_buckets: int) -> np.ndarray:
        return self.hashes & (num_buckets - 1)

    def embed_texts(self, texts: PackedTokenIds) -> np.ndarray:
        """Return `[texts, dim]`: the sum of the vectors of each text's distinct entries, at unit norm."""
        slots = np.zeros(2 ** (len(self.hashes).bit_length() + 7), np.int32)
        slots[self.get_buckets(len(slots))[::-1]] = np.arange(len(self.hashes), 0, -1)
        return normalize(_find_features(texts, slots, len(self.hashes) + 1)[:, 1:] @ self.vectors)


def build_lexicon(word_vectors: Vectors | None, tokens: Sequence[str], label_names: Sequence[str]) -> Lexicon | None:
    """Return the vocabulary's whole words, and the sources' Chinese words of two characters, which are two tokens.

    Returns None if no source of `word_vectors` is a static embedding model.
    """
    sources = [part for part in (word_vectors.parts if word_vectors else []) if isinstance(part, StaticVectors)]
    if not sources:
        return None

    def embed_words(words: Sequence[str]) -> np.ndarray:
        matrices = [source.embed_words(words) for source in sources]
        return np.hstack([matrix / (np.linalg.norm(matrix) or 1) for matrix in matrices]) * len(words) ** 0.5

    token_ids = {token: index for index, token in enumerate(tokens) if not token.startswith(CONTINUATION_PREFIX)}
    entries = {token: [index] for token, index in token_ids.items()}
    for source in sources:
        bigrams = (word for word in filter(_CHINESE_BIGRAM.fullmatch, source.words) if set(word) <= token_ids.keys())
        entries |= {word: [token_ids[word[0]], token_ids[word[1]]] for word in bigrams}
    ids, offsets = PackedTokenIds.concatenate(list(entries.values()), list(map(len, entries.values())))  # type: ignore[arg-type]
    hashes = compute_ngram_buckets(ids.astype(np.int32), offsets, _HASH_BUCKETS)[offsets[1:] - 1, 1]

    name_words = [[word.lower() for word in _NAME_WORD.findall(name)] for name in label_names]
    vectors = embed_words([*entries, *(word for words in name_words for word in words)])
    vectors, *name_vectors = np.split(vectors, np.cumsum([len(entries), *map(len, name_words)])[:-1])
    return Lexicon(hashes, vectors, normalize(np.array([each.sum(0) for each in name_vectors])))


def _find_features(texts: PackedTokenIds, slots: np.ndarray, feature_count: int) -> sparse.csr_array:
    feature_ids, offsets = find_ngram_rows(*texts, slots, feature_count)
    ones = np.ones(len(feature_ids), np.float32)
    return sparse.csr_array((ones, feature_ids, offsets), (texts.text_count, feature_count))


@torch.no_grad()
def fit_probe(
    shortcut: NgramShortcut,
    lexicon: Lexicon,
    texts: PackedTokenIds,
    targets: np.ndarray,
    row_weights: np.ndarray,
    problem_type: ProblemType,
) -> NgramShortcut:
    """Return a copy of `shortcut`, with the same features, whose outputs are the probe's logits.

    Args:
        targets: `[texts, labels]` scores.
        row_weights: `[texts]` sample weights.
    """
    slots, squares = shortcut.slots.numpy(), shortcut.squares.numpy()
    feature_ids, entry_ids = np.unique(slots[lexicon.get_buckets(len(slots))], return_index=True)
    feature_ids, vectors = feature_ids[feature_ids > 0], lexicon.vectors[entry_ids[feature_ids > 0]]
    all_features = _find_features(texts, slots, len(squares))
    features = all_features[:, feature_ids]

    # The shortcut divides by another norm than the embedding's. Centering the word vectors keeps the bias small,
    # so that the ratio of the two norms scales a text's logits, and rarely changes their order.
    sums, word_counts = features @ vectors, features.sum(1)
    inverse_norms = row_weights / np.linalg.norm(sums, axis=1).clip(min=1e-6) * (word_counts > 0)
    mean_vector = (inverse_norms @ sums / max(inverse_norms @ word_counts, 1e-6)).astype(np.float32)
    sums -= word_counts[:, None] * mean_vector
    norms = np.linalg.norm(sums, axis=1).clip(min=1e-6)
    norm_ratios = (np.sqrt(all_features @ squares) / norms)[word_counts > 0]

    prior_weight = _NAME_PRIOR_SCALE * (lexicon.label_vectors - lexicon.label_vectors.mean(0)).T
    regularization = get_regularization(targets.shape[1])
    model = fit_linear_model(sums / norms[:, None], targets, row_weights, problem_type, regularization, prior_weight)

    probe = copy.deepcopy(shortcut)
    scale = float(np.median(norm_ratios)) if len(norm_ratios) else 0.0
    probe.weight.zero_()
    probe.weight[torch.from_numpy(feature_ids)] = torch.from_numpy(scale * (vectors - mean_vector) @ model.weight)
    probe.bias.copy_(torch.from_numpy(model.bias))
    return probe
