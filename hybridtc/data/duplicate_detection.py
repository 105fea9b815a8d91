"""Detection of duplicate and near-duplicate texts with MinHash, in time linear in the number of tokens."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hybridtc.kernels.jit import Array, kernel
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.text.vocabulary import CONTINUATION_PREFIX

# Containment: one text quotes another.
_SHINGLE_SIZE = 5  # in words
_SIGNATURE_SIZE = 8  # shingles sampled from each text
_MIN_CONTAINMENT = 0.7  # the fraction of a text's signature that must occur in the quoting text
_MIN_MATCH_COUNT = 3  # the same, as a number of shingles
_MAX_DOCUMENT_FREQUENCY = 100  # a shingle in more signatures than this is boilerplate, and is ignored
_FILTER_BITS = 26  # the number of high hash bits that index the membership filter

# Similarity: two texts differ in a few words.
_NUM_BANDS = 12  # for locality-sensitive hashing, with two min-hashes per band
_MIN_OVERLAP = 0.7  # see `_compute_overlaps`
_MAX_WORD_WEIGHT = 3.5  # prevents a rare name from outweighing the rest of a text
_NUM_WORD_BUCKETS = 2**18

_NUMBER_HASH = 1  # the hash of every word that contains a number
_CHUNK_SIZE = 20_000  # in texts
# Odd, so that multiplication modulo 2**64 is a permutation.
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=2 * _NUM_BANDS + 1, dtype=np.uint64) * 2 + 1


class DuplicateGroups(NamedTuple):
    """Group ids of shape [texts], at two levels of similarity.

    Attributes:
        similar: Extends `duplicate` to texts that differ in a few words, such as instances of one template.
        duplicate: Groups texts that differ only in case, punctuation and numbers, or that quote one another.
    """

    similar: np.ndarray
    duplicate: np.ndarray


def find_duplicate_groups(texts: PackedTokenIds, vocabulary: Sequence[str]) -> DuplicateGroups:
    """Group duplicate and near-duplicate texts.

    Args:
        texts: The tokenized texts.
        vocabulary: The token string of each token id.
    """
    subwords = [token.removeprefix(CONTINUATION_PREFIX) or token for token in vocabulary]
    is_continuation = np.array([subword != token for subword, token in zip(subwords, vocabulary, strict=True)])
    is_digit = np.array([subword[0].isdigit() for subword in subwords])
    is_punctuation = np.array([unicodedata.category(subword[0]).startswith("P") for subword in subwords])
    words = PackedTokenIds(*_hash_words(texts.ids, texts.offsets, is_continuation, is_digit, is_punctuation))

    _, unique_rows, inverse = np.unique(_hash_texts(words), return_index=True, return_inverse=True)
    row_count = len(inverse)
    edges = [np.stack([np.arange(row_count), unique_rows[inverse]])]
    long_rows = np.sort(unique_rows[words.lengths[unique_rows] >= _SHINGLE_SIZE])
    if len(long_rows):
        edges.append(_find_containment_pairs(words, long_rows))
    duplicate_ids = _compute_component_ids(edges, row_count)
    if len(long_rows):
        edges += _find_similar_pairs(words, long_rows)
    return DuplicateGroups(similar=_compute_component_ids(edges, row_count), duplicate=duplicate_ids)


def _compute_component_ids(edges: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return the connected component of each row, given arrays of edges of shape [2, pairs]."""
    pairs = np.concatenate(edges, axis=1)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), (row_count, row_count))
    return connected_components(graph, directed=False)[1]


@kernel
def _hash_words(
    ids: Array, offsets: Array, is_continuation: Array, is_digit: Array, is_punctuation: Array
) -> tuple[Array, Array]:
    """Return a 31-bit hash of each word, and the offset of each text in those hashes.

    Punctuation is dropped, and consecutive numbers collapse into one word.
    """
    hashes = np.empty(len(ids), np.int32)
    word_offsets = np.zeros(len(offsets), np.int64)
    word_count = 0
    for row in range(len(offsets) - 1):
        for token_id in ids[offsets[row] : offsets[row + 1]]:
            if is_punctuation[token_id]:
                continue
            if not is_continuation[token_id] or word_count == word_offsets[row]:
                hashes[word_count] = 0
                word_count += 1
            current = word_count - 1
            if is_digit[token_id] or hashes[current] == _NUMBER_HASH:
                hashes[current] = _NUMBER_HASH
                if current > word_offsets[row] and hashes[current - 1] == _NUMBER_HASH:
                    word_count -= 1
            else:
                hashes[current] = (hashes[current] * 1_000_003 + token_id + 2) & 0x7FFFFFFF
        word_offsets[row + 1] = word_count
    return hashes[:word_count], word_offsets


def _find_similar_pairs(words: PackedTokenIds, rows: np.ndarray) -> list[np.ndarray]:
    """Return the similar pairs among `rows`, as one array of shape [2, pairs] per band.

    Each row is compared only with the next row in its bucket, so the cost is linear for any bucket size.
    """
    signatures = _compute_signatures(words, rows, shingle_size=2, num_hashes=2 * _NUM_BANDS)
    band_keys = (_mix_bits(signatures[:, ::2]) + signatures[:, 1::2]).T
    # The weights approximate inverse document frequency, which downweights boilerplate.
    word_counts = np.bincount(words.ids % _NUM_WORD_BUCKETS, minlength=_NUM_WORD_BUCKETS)
    weights = np.log1p(len(words.lengths) / word_counts.clip(min=1)).clip(max=_MAX_WORD_WEIGHT)
    pairs = []
    for band, keys in enumerate(band_keys):
        order = np.lexsort((band_keys[band - 1], keys))
        is_same_bucket = keys[order[:-1]] == keys[order[1:]]
        first_rows = rows[order[:-1][is_same_bucket]]
        second_rows = rows[order[1:][is_same_bucket]]
        overlaps = _compute_overlaps(words.ids, words.offsets, weights, first_rows, second_rows)
        pairs.append(np.stack([first_rows, second_rows])[:, overlaps >= _MIN_OVERLAP])
    return pairs


@kernel
def _compute_overlaps(words: Array, offsets: Array, weights: Array, first_rows: Array, second_rows: Array) -> Array:
    """Return, for each pair of rows, the weight of their common words divided by the larger total weight."""
    overlaps = np.zeros(len(first_rows))
    unmatched_counts = np.zeros(len(weights), np.int32)
    for pair in range(len(first_rows)):
        first_words = words[offsets[first_rows[pair]] : offsets[first_rows[pair] + 1]] % len(weights)
        second_words = words[offsets[second_rows[pair]] : offsets[second_rows[pair] + 1]] % len(weights)
        for word in first_words:
            unmatched_counts[word] += 1
        for word in second_words:
            if unmatched_counts[word]:
                unmatched_counts[word] -= 1
                overlaps[pair] += weights[word]
        unmatched_counts[first_words] = 0
        overlaps[pair] /= max(weights[first_words].sum(), weights[second_words].sum())
    return overlaps


def _find_containment_pairs(words: PackedTokenIds, rows: np.ndarray) -> np.ndarray:
    """Return the pairs among `rows` whose first text contains most of the second, with shape [2, pairs]."""
    signatures = _compute_signatures(words, rows, _SHINGLE_SIZE, _SIGNATURE_SIZE)
    shingles, shingle_ids = np.unique(signatures, return_inverse=True)
    signature_rows = np.arange(len(rows)).repeat(_SIGNATURE_SIZE)
    # Shape [shingles, rows].
    inverted_index = sparse.csr_array((np.ones(len(signature_rows), np.int8), (shingle_ids.ravel(), signature_rows)))
    document_frequencies = np.diff(inverted_index.indptr)
    inverted_index.data *= (document_frequencies <= _MAX_DOCUMENT_FREQUENCY).repeat(document_frequencies)
    inverted_index.eliminate_zeros()
    min_match_counts = np.maximum(_MIN_CONTAINMENT * inverted_index.sum(0), _MIN_MATCH_COUNT)
    # A one-hash Bloom filter rejects most shingles much faster than the binary search.
    filter_shift = 64 - _FILTER_BITS
    membership_filter = np.zeros(2**_FILTER_BITS, bool)
    membership_filter[shingles >> filter_shift] = True

    pairs = []
    for chunk_index, chunk in enumerate(_iter_chunks(words, rows)):
        hashes, offsets = _hash_shingles(chunk, _SHINGLE_SIZE)
        positions = np.flatnonzero(membership_filter[hashes >> filter_shift])
        candidate_ids = shingles.searchsorted(hashes[positions]).clip(max=len(shingles) - 1)
        is_match = shingles[candidate_ids] == hashes[positions]
        chunk_rows = offsets.searchsorted(positions[is_match], "right") - 1
        contains_shingle = sparse.csr_array(
            (np.ones(is_match.sum(), bool), (chunk_rows, candidate_ids[is_match])), (len(offsets) - 1, len(shingles))
        )
        match_counts = (contains_shingle.astype(np.int8) @ inverted_index).tocoo()
        is_contained = match_counts.data >= min_match_counts[match_counts.col]
        containing_rows = rows[match_counts.row[is_contained] + chunk_index * _CHUNK_SIZE]
        pairs.append([containing_rows, rows[match_counts.col[is_contained]]])
    return np.concatenate(pairs, axis=1)


def _iter_chunks(words: PackedTokenIds, rows: np.ndarray) -> Iterator[PackedTokenIds]:
    return (words.take(rows[start : start + _CHUNK_SIZE]) for start in range(0, len(rows), _CHUNK_SIZE))


def _mix_bits(values: np.ndarray) -> np.ndarray:
    values = values * _MULTIPLIERS[-1]
    return values ^ (values >> 29)


def _hash_texts(words: PackedTokenIds) -> np.ndarray:
    """Return a 64-bit hash of each text's word sequence."""
    hashes = []
    for chunk in _iter_chunks(words, np.arange(len(words.lengths))):
        positions = np.arange(len(chunk.ids)) - chunk.offsets[:-1].repeat(chunk.lengths)
        word_hashes = _mix_bits(_mix_bits((positions << 32 | chunk.ids).astype(np.uint64) + 1))
        prefix_sums = np.concatenate([np.zeros(1, np.uint64), word_hashes.cumsum()])
        hashes.append(np.diff(prefix_sums[chunk.offsets]))
    return np.concatenate(hashes)


def _hash_shingles(words: PackedTokenIds, shingle_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash of every shingle, and the offset of each text. Texts must have at least `shingle_size` words."""
    window_count = len(words.ids) - shingle_size + 1
    hashes = np.zeros(window_count, np.uint64)
    for shift in range(shingle_size):
        hashes = _mix_bits(hashes + words.ids[shift : shift + window_count].astype(np.uint64))
    is_within_text = np.arange(len(words.ids)) + shingle_size <= words.offsets[1:].repeat(words.lengths)
    shingle_offsets = words.offsets - (shingle_size - 1) * np.arange(len(words.offsets))
    return hashes[is_within_text[:window_count]], shingle_offsets


def _compute_signatures(words: PackedTokenIds, rows: np.ndarray, shingle_size: int, num_hashes: int) -> np.ndarray:
    """Return MinHash signatures of shape [len(rows), num_hashes].

    Each minimum is mapped back through the inverse permutation, so that it is comparable with `_hash_shingles`.
    """
    signatures = []
    for chunk in _iter_chunks(words, rows):
        hashes, offsets = _hash_shingles(chunk, shingle_size)
        min_hashes = [
            np.minimum.reduceat(hashes * multiplier, offsets[:-1]) * np.uint64(pow(int(multiplier), -1, 2**64))
            for multiplier in _MULTIPLIERS[:num_hashes]
        ]
        signatures.append(np.stack(min_hashes, axis=1))
    return np.concatenate(signatures)
