"""Term and document frequencies of the words in a corpus."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched, filterfalse

from tokenizers import pre_tokenizers

from hybridtc.text.limits import validate_text_lengths
from hybridtc.text.normalization import build_bert_normalizer, normalize_texts, remove_surrogates
from hybridtc.text.sensitive import is_sensitive_word, join_digit_groups, join_password_assignments, remove_credentials

# A token in fewer distinct texts is rare. A message and two replies that quote it are 3 texts.
MIN_TEXT_COUNT = 4

_BLOCK_SIZE = 50_000  # texts
_MAX_WORD_COUNT = 1_000_000  # distinct words, above which the less frequent half is discarded
_MAX_ACCENTED_FRACTION = 0.02
_ASCII_WORD = re.compile(r"[a-z0-9]+|\S")
_BERT_NORMALIZER = build_bert_normalizer(strip_accents=False)
_PRE_TOKENIZER = pre_tokenizers.BertPreTokenizer()

type TextHashes = tuple[int, ...]  # one per distinct text; stops growing at `MIN_TEXT_COUNT`


def merge_text_hashes(first: TextHashes, second: TextHashes) -> TextHashes:
    """Return the union, or an operand that already has `MIN_TEXT_COUNT` hashes."""
    if len(first) >= MIN_TEXT_COUNT:
        return first
    if not first or len(second) >= MIN_TEXT_COUNT:
        return second
    return tuple({*first, *second})


@dataclass
class WordCounts:
    """Word statistics of a corpus.

    Attributes:
        occurrences: The number of occurrences of every word.
        text_hashes: The hashes of the texts that contain each word. Long numbers, keys and user names have no entry.
        strip_accents: Whether the words were counted without their accents.
    """

    occurrences: Counter[str] = field(default_factory=Counter)
    text_hashes: dict[str, TextHashes] = field(default_factory=dict)
    strip_accents: bool = False

    def is_frequent(self, word: str) -> bool:
        """Return whether `word` occurs in at least `MIN_TEXT_COUNT` distinct texts."""
        return len(self.text_hashes.get(word, ())) >= MIN_TEXT_COUNT

    def prune_words(self, max_word_count: int) -> None:
        """Keep only the `max_word_count` most frequent words."""
        self.occurrences = Counter(dict(self.occurrences.most_common(max_word_count)))
        self.text_hashes = {word: hashes for word, hashes in self.text_hashes.items() if word in self.occurrences}


def count_words(texts: Iterable[str], strip_accents: bool | None = None, normalize: bool = True) -> WordCounts:
    """Count the words of `texts` in one pass. Texts that differ only in case or spacing are one distinct text.

    Args:
        texts: The training texts.
        strip_accents: None strips accents if at most 2% of the words have any, so that in English "café" is "cafe".
        normalize: Whether the tokenizer applies `normalize_unicode`.
    """
    counts = WordCounts()
    for block in batched(texts, _BLOCK_SIZE, strict=False):
        validate_text_lengths(block)
        _count_block(normalize_texts(block) if normalize else block, counts)
        if len(counts.occurrences) > _MAX_WORD_COUNT:
            counts.prune_words(_MAX_WORD_COUNT // 2)
    if strip_accents is not False:
        _merge_accented_words(counts, only_if_rare=strip_accents is None)
    return counts


def _count_spans(texts: Sequence[str]) -> tuple[Counter[str], dict[str, TextHashes]]:
    """Count whitespace-delimited spans, so that the tokenizer's slower rules run once for each distinct span."""
    occurrences: Counter[str] = Counter()
    text_hashes: dict[str, TextHashes] = {}
    frequent_spans: set[str] = set()
    for text in texts:
        spans = join_password_assignments(join_digit_groups(text)).split()
        occurrences.update(spans)
        text_hash = hash("".join(spans).lower())
        singleton = (text_hash,)  # shared by the spans that only this text contains
        for span in filterfalse(frequent_spans.__contains__, spans):
            hashes = text_hashes.setdefault(span, singleton)
            if text_hash not in hashes:
                text_hashes[span] = hashes + singleton
                if len(hashes) + 1 >= MIN_TEXT_COUNT:
                    frequent_spans.add(span)
    return occurrences, text_hashes


def _split_words(span: str) -> list[str]:
    """Lowercase and split `span` as the tokenizer does, keeping accents."""
    if span.isascii() and span.isprintable():
        return [span.lower()] if span.isalnum() else _ASCII_WORD.findall(span.lower())
    normalized_span = _BERT_NORMALIZER.normalize_str(remove_surrogates(span))
    return [word for word, _ in _PRE_TOKENIZER.pre_tokenize_str(normalized_span)]


def _count_block(texts: Sequence[str], counts: WordCounts) -> None:
    span_occurrences, span_hashes = _count_spans(texts)
    occurrences, text_hashes = counts.occurrences, counts.text_hashes
    for span, count in span_occurrences.items():
        rare_words = []
        for word in _split_words(span):
            occurrences[word] = occurrences.get(word, 0) + count
            if len(text_hashes.get(word, ())) < MIN_TEXT_COUNT and not is_sensitive_word(word):
                rare_words.append(word)
        if rare_words and (remainder := remove_credentials(span)) != span:
            rare_words = list(set(rare_words).intersection(_split_words(remainder)))
        for word in rare_words:
            text_hashes[word] = merge_text_hashes(text_hashes.get(word, ()), span_hashes[span])


def _merge_accented_words(counts: WordCounts, only_if_rare: bool) -> None:
    occurrences, text_hashes = counts.occurrences, counts.text_hashes
    strip_accents = build_bert_normalizer(strip_accents=True).normalize_str
    stripped_words = {
        word: stripped for word in occurrences if not word.isascii() and (stripped := strip_accents(word)) != word
    }
    accented_count = sum(occurrences[word] for word in stripped_words if any(map(str.isalpha, word)))
    if only_if_rare and accented_count > _MAX_ACCENTED_FRACTION * occurrences.total():
        return
    counts.strip_accents = True
    for word, stripped in stripped_words.items():
        count = occurrences.pop(word)
        hashes = text_hashes.pop(word, ())
        if not stripped:  # the word had only combining marks
            continue
        occurrences[stripped] += count
        if hashes and not is_sensitive_word(stripped):
            text_hashes[stripped] = merge_text_hashes(text_hashes.get(stripped, ()), hashes)
