"""Selection of a WordPiece vocabulary: whole words, and the subwords that other words are split into."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from itertools import islice

from hybridtc.constants import CONTINUATION, PUNCTUATION, WORD
from hybridtc.text.sensitive import contains_digit, is_sensitive_word
from hybridtc.text.word_counts import MIN_TEXT_COUNT, TextHashes, WordCounts, merge_text_hashes

CONTINUATION_PREFIX = "##"
MAX_WORD_LENGTH = 200  # characters; a longer word is one unknown token
CHINESE_RANGES = "\u3400-\u4dbf\u4e00-\u9fff"  # for use in a regex character class

_MAX_ENTRY_LENGTH = 30  # characters
_MAX_PIECE_COUNT = 2000
_MAX_SAMPLED_WORDS = 10_000  # the sample from which subword pieces are counted
_MIN_VOCAB_SIZE_FOR_EMOJI = 20_000
_ASCII_CHARACTERS = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
_EMOJI_CHARACTERS = [
    chr(code)
    for first, last in ((0x2600, 0x27BF), (0x2B50, 0x2B55), (0x1F1E6, 0x1F1FF), (0x1F300, 0x1F6FF), (0x1F900, 0x1FAFF))
    for code in range(first, last + 1)
    if unicodedata.category(chr(code)) in ("So", "Sk")
]
# Thai, Lao, Myanmar, Khmer and kana have no spaces between words, so their subwords count as words.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")


def select_tokens(
    counts: WordCounts,
    source_entries: set[str],
    source_words: Sequence[str],
    max_size: int,
    existing_tokens: Set[str] = frozenset(),
) -> list[str]:
    """Return at most `max_size` tokens: frequent words by descending count, subwords, then the source's words.

    A rare token is included only if it is one character, or an entry of the pretrained source without digits.

    Args:
        counts: The word statistics of the training texts.
        source_entries: The counted words that are whole entries in the pretrained source's vocabulary.
        source_words: The source's most frequent words, which are included whether or not the texts contain them.
        max_size: The maximum number of tokens.
        existing_tokens: The vocabulary that is being extended. Words whose characters it has contribute no subword
            pieces, because a new piece would change how the words that the model was trained on are split.
    """

    def is_eligible(word: str) -> bool:
        if len(word) > _MAX_ENTRY_LENGTH or word not in counts.text_hashes:
            return False
        return counts.is_frequent(word) or (word in source_entries and not contains_digit(word))

    ranked_words = _rank_by_count(counts.occurrences)
    words = dict.fromkeys(islice(filter(is_eligible, ranked_words), max_size))
    excluded_words = [word for word in ranked_words if word not in words]
    uncovered_words = (word for word in excluded_words if not all(map(existing_tokens.__contains__, word)))
    pieces = _select_pieces(uncovered_words, counts, min(max_size // 10, _MAX_PIECE_COUNT))
    subwords = dict.fromkeys([*_list_character_tokens(_ASCII_CHARACTERS), *_select_characters(excluded_words), *pieces])
    # Without the subword "##😀", all of "great😀" would be one unknown token.
    emoji = _list_character_tokens(_EMOJI_CHARACTERS) if max_size >= _MIN_VOCAB_SIZE_FOR_EMOJI else []
    source_words = [word for word in source_words if not (contains_digit(word) or is_sensitive_word(word))]

    selected_tokens = set(islice(subwords, max_size // 3))
    for token in (*words, *source_words):
        if len(selected_tokens) < max_size - len(emoji):
            selected_tokens.add(token)
    selected_tokens.update(emoji)
    # A rare word is ordered by its rank in the source, so that its id does not reveal whether the texts contain it.
    id_order = dict.fromkeys([*filter(counts.is_frequent, words), *subwords, *source_words, *sorted(words), *emoji])
    return [token for token in id_order if token in selected_tokens]


def _rank_by_count(counts: dict[str, int]) -> list[str]:
    """Sort by descending count. Ties are broken by code point, never by the order of the texts."""
    return sorted(sorted(counts), key=counts.__getitem__, reverse=True)


def _list_character_tokens(alphabet: Iterable[str]) -> list[str]:
    return [prefix + character for character in alphabet for prefix in ("", CONTINUATION_PREFIX)]


def _select_characters(words: Sequence[str]) -> list[str]:
    """Return the single-character tokens that `words` need, the most frequent first."""
    token_counts = Counter(word for word in words if len(word) == 1)
    character_counts = Counter(
        "".join(word[:MAX_WORD_LENGTH] for word in words if len(word) > 1 and not word.isascii())
    )
    for character, count in character_counts.items():
        token_counts.update({character: count, CONTINUATION_PREFIX + character: count})
    return _rank_by_count(token_counts)


def _list_pieces(word: str) -> set[str]:
    """Return the candidate subword pieces of `word`: prefixes and suffixes up to length 6, and infixes up to 4."""
    length = len(word)
    return {
        *(word[:end] for end in range(2, min(length, 6) + 1)),
        *(CONTINUATION_PREFIX + word[start:] for start in range(max(length - 6, 1), length - 1)),
        *(CONTINUATION_PREFIX + word[start : start + size] for size in (2, 3, 4) for start in range(1, length - size)),
    }


def _select_pieces(words: Iterable[str], counts: WordCounts, max_count: int) -> list[str]:
    """Return the most frequent pieces of `words` that occur in at least `MIN_TEXT_COUNT` distinct texts."""
    piece_counts: Counter[str] = Counter()
    text_hashes: dict[str, TextHashes] = {}
    eligible_words = (word for word in words if word in counts.text_hashes and not contains_digit(word))
    for word in islice(eligible_words, _MAX_SAMPLED_WORDS):
        pieces = _list_pieces(word[:MAX_WORD_LENGTH])
        word_hashes = counts.text_hashes[word]
        piece_counts.update(pieces)
        for piece in pieces:
            text_hashes[piece] = merge_text_hashes(text_hashes.get(piece, ()), word_hashes)
    frequent = {piece: count for piece, count in piece_counts.items() if len(text_hashes[piece]) >= MIN_TEXT_COUNT}
    return _rank_by_count(frequent)[:max_count]


def get_token_role(token: str) -> int:
    """Return `WORD`, `CONTINUATION` or `PUNCTUATION`. Models use the roles to detect texts with no known word."""
    content = token.removeprefix(CONTINUATION_PREFIX) or token
    category = unicodedata.category(content[0])
    if category == "So" or _UNSPACED_SCRIPT.match(content):
        return WORD
    if category[0] in "PS" or content == "\ufe0f":
        return PUNCTUATION
    return WORD if content == token else CONTINUATION
