"""Construction of a standard WordPiece tokenizer whose vocabulary is selected from the training texts."""

import json
from collections import Counter
from collections.abc import Iterable

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hybridtc.constants import DEFAULT_VECTORS
from hybridtc.embeddings.loading import VectorSources, load_vectors
from hybridtc.embeddings.sources import MULTILINGUAL_VECTORS
from hybridtc.embeddings.vectors import Vectors
from hybridtc.errors import HybridtcError
from hybridtc.text.normalization import build_normalizer, split_normalizer_config
from hybridtc.text.vocabulary import CONTINUATION_PREFIX, MAX_WORD_LENGTH, select_tokens
from hybridtc.text.word_counts import count_words
from hybridtc.text.word_selection import rank_by_resemblance
from hybridtc.utils.console import logger

PAD_TOKEN = "[PAD]"
UNK_TOKEN = "[UNK]"
SEP_TOKEN = "[SEP]"
DEFAULT_VOCAB_SIZE = 80_000

_SPECIAL_TOKENS = [PAD_TOKEN, UNK_TOKEN, SEP_TOKEN]
_MIN_VOCAB_SIZE = 10
_MAX_SOURCE_WORD_COUNT = 30_000  # the most frequent words of the pretrained vectors, which are added to the vocabulary
_MIN_COVERAGE = 0.8


def build_tokenizer(
    texts: Iterable[str],
    vectors: VectorSources = DEFAULT_VECTORS,
    vocab_size: int = DEFAULT_VOCAB_SIZE,
) -> PreTrainedTokenizerFast:
    """Build a WordPiece tokenizer for `texts`.

    A word in fewer than 4 distinct texts is included only if `vectors` has it as a whole entry. Long numbers, keys
    and email addresses are never included.

    Args:
        texts: The training texts.
        vectors: The pretrained vectors, as for `build_model`. Their frequent words are added to the
            vocabulary, so that they have pretrained embeddings even if `texts` does not contain them.
        vocab_size: The maximum number of tokens.

    Returns:
        A fast tokenizer that lowercases, does not truncate, and splits out-of-vocabulary words into subwords.
        It puts `[SEP]` between the texts of a pair.

    Raises:
        HybridtcError: If `texts` is one string, `vocab_size` is less than 10, or `vectors` cannot be loaded.
    """
    if isinstance(texts, str):
        raise HybridtcError("texts must be a list of strings, got one string.")
    if vocab_size < _MIN_VOCAB_SIZE:
        raise HybridtcError(f"vocab_size must be at least {_MIN_VOCAB_SIZE}, got {vocab_size}.")
    word_vectors = load_vectors(vectors)
    counts = count_words(texts)
    backend = Tokenizer(models.WordPiece())
    backend.normalizer = build_normalizer(counts.strip_accents)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece(CONTINUATION_PREFIX)
    backend.post_processor = processors.TemplateProcessing(
        single="$A", pair=f"$A {SEP_TOKEN} $B:1", special_tokens=[(SEP_TOKEN, _SPECIAL_TOKENS.index(SEP_TOKEN))]
    )

    source_entries, source_words = set(), []
    if word_vectors is not None:
        _log_coverage(word_vectors, counts.occurrences)
        source_entries = word_vectors.select_entries(counts.text_hashes)
        candidates = word_vectors.words
        if word_vectors.is_multilingual:
            candidates = rank_by_resemblance(candidates, counts.occurrences)
        source_words = _select_whole_words(candidates[:_MAX_SOURCE_WORD_COUNT], backend)
    tokens = select_tokens(counts, source_entries, source_words, vocab_size - len(_SPECIAL_TOKENS))
    return _create_fast_tokenizer(backend, [*_SPECIAL_TOKENS, *tokens])


def extend_tokenizer(
    tokenizer: PreTrainedTokenizerFast, texts: Iterable[str], vectors: Vectors | None
) -> PreTrainedTokenizerFast:
    """Return a copy of `tokenizer` with new tokens for `texts` appended. Existing token ids do not change.

    A tokenizer that `build_tokenizer` did not create, or that has added tokens or another normalizer, is returned
    unchanged.
    """
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    tokens = list_tokens(tokenizer)
    has_added_tokens = len(tokens) != backend.get_vocab_size(with_added_tokens=False)
    if tokens[:2] != [PAD_TOKEN, UNK_TOKEN] or has_added_tokens:
        return tokenizer
    has_unicode_steps, bert_config = split_normalizer_config(json.loads(backend.to_str())["normalizer"])
    if bert_config is None or bert_config["type"] != "BertNormalizer":
        return tokenizer
    counts = count_words(texts, bert_config["strip_accents"], normalize=has_unicode_steps)
    source_entries = set() if vectors is None else vectors.select_entries(counts.text_hashes)
    new_tokens = select_tokens(counts, source_entries, [], DEFAULT_VOCAB_SIZE, existing_tokens=set(tokens))
    return _create_fast_tokenizer(backend, list(dict.fromkeys([*tokens, *new_tokens])))


def list_tokens(tokenizer: PreTrainedTokenizerFast) -> list[str]:
    """Return the tokens in the order of their ids."""
    vocabulary = tokenizer.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)


def _log_coverage(vectors: Vectors, occurrences: Counter[str]) -> None:
    """Log the fraction of alphabetic word occurrences that have a vector, as a warning below `_MIN_COVERAGE`."""
    word_counts = {word: count for word, count in occurrences.items() if word.isalpha()}
    covered_count = sum(word_counts[word] for word in vectors.find_known_words(word_counts))
    coverage = covered_count / max(sum(word_counts.values()), 1)
    if coverage >= _MIN_COVERAGE or not word_counts:
        logger.info("%s covers %.1f%% of the words in the texts.", vectors.name, 100 * coverage)
        return
    suggestion = "vectors for their language" if vectors.is_multilingual else MULTILINGUAL_VECTORS[0]
    logger.warning("%s covers only %.1f%% of the words in the texts: try %s.", vectors.name, 100 * coverage, suggestion)


def _select_whole_words(words: Iterable[str], backend: Tokenizer) -> list[str]:
    """Normalize `words`, and drop those that the pre-tokenizer splits, since they could never be matched."""
    splits = (backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(word)) for word in words)
    return [parts[0][0] for parts in splits if len(parts) == 1]


def _create_fast_tokenizer(backend: Tokenizer, tokens: list[str]) -> PreTrainedTokenizerFast:
    backend.model = models.WordPiece(
        {token: index for index, token in enumerate(tokens)},
        unk_token=UNK_TOKEN,
        continuing_subword_prefix=CONTINUATION_PREFIX,
        max_input_chars_per_word=MAX_WORD_LENGTH,
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=PAD_TOKEN,
        unk_token=UNK_TOKEN,
        sep_token=SEP_TOKEN if SEP_TOKEN in tokens else None,  # a vocabulary in format 1 has none
        split_special_tokens=True,  # a literal "[PAD]" in a text is not the padding token
        model_input_names=["input_ids", "attention_mask"],
    )
