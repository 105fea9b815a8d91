"""Unicode normalization: equivalent encodings of a text become one string.

It is defined by a sequence of `tokenizers` normalizers, which is saved in `tokenizer.json`. `normalize_unicode` returns
the same string much faster. It uses `unicodedata` only to find the characters that can change, and takes every
replacement from `tokenizers`, whose Unicode version is not Python's.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import batched, filterfalse
from typing import Any, NamedTuple

from tokenizers import Regex, normalizers

# Unicode's Default_Ignorable_Code_Point: soft hyphen, zero-width characters, bidi controls, variation selectors.
_IGNORABLE_PATTERN = (
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_PRIME = "\u2032"
# Applied in order, after NFKC, which decomposes a double prime to two primes and an acute accent to " \u0301".
_PUNCTUATION_PATTERNS = {
    '"': f"[\u00ab\u00bb\u02ba\u201c-\u201f\u301d-\u301f]|{_PRIME}{_PRIME}",
    "'": f"[\u02b9\u02bb\u02bc\u2018-\u201b{_PRIME}\u2035\u2039\u203a]| \u0301",
    "-": "[\u2010-\u2015\u2043\u2212\u2e3a\u2e3b]",
    "/": "[\u2044\u2215]",
}
_BMP_SIZE = 0x10000
_ASTRAL_EXCEPT_EMOJI = "\U00010000-\U0001f2ff\U0001fb00-\U0010ffff"
_HANGUL_VOWELS_AND_FINALS = range(0x1161, 0x1200)
_MAX_CACHED_SPAN_LENGTH = 16
_JOINED_CHARACTERS = 8192
_ASCII_BYTES = bytes(range(128))


def _build_unicode_steps() -> list[normalizers.Normalizer]:
    replacements = [normalizers.Replace(Regex(pattern), target) for target, pattern in _PUNCTUATION_PATTERNS.items()]
    return [normalizers.Replace(Regex(_IGNORABLE_PATTERN), ""), normalizers.NFKC(), *replacements]


_UNICODE_NORMALIZER = normalizers.Sequence(_build_unicode_steps())


def build_bert_normalizer(strip_accents: bool) -> normalizers.BertNormalizer:
    """Return the last normalization step, which is the only one in a tokenizer saved by version 0.1.0."""
    return normalizers.BertNormalizer(lowercase=True, strip_accents=strip_accents)


def build_normalizer(strip_accents: bool) -> normalizers.Sequence:
    """Return the normalizer of a new tokenizer."""
    return normalizers.Sequence([*_build_unicode_steps(), build_bert_normalizer(strip_accents)])


def split_normalizer_config(config: dict[str, Any] | None) -> tuple[bool, dict[str, Any] | None]:
    """Return whether a `tokenizer.json` normalizer starts with the Unicode steps, and its config without them."""
    steps = (config or {}).get("normalizers", [])
    if steps[:-1] == json.loads(_UNICODE_NORMALIZER.__getstate__())["normalizers"]:
        return True, steps[-1]
    return False, config


def remove_surrogates(text: str) -> str:
    """Remove lone surrogates, which occur in truncated JSON and which tokenizers reject."""
    return text.encode("utf-8", "ignore").decode()


class _CharacterTables(NamedTuple):
    unstable_pattern: re.Pattern[str]  # a character that can change, or change its predecessor
    context_free: frozenset[str]  # the unstable characters whose replacement does not depend on their neighbours
    contextual_pattern: re.Pattern[str]  # a span of the other unstable characters


@cache
def _build_character_tables() -> _CharacterTables:
    characters = list(map(chr, range(_BMP_SIZE)))
    decompositions = {character: fields for character in characters if (fields := unicodedata.decomposition(character))}
    canonical_decompositions = (fields.split() for fields in decompositions.values() if "<" not in fields)
    contextual = {
        _PRIME,
        *map(chr, _HANGUL_VOWELS_AND_FINALS),
        *(chr(int(code, 16)) for codes in canonical_decompositions for code in codes[1:]),
        *filter(unicodedata.combining, characters),
        *(character for character in characters if unicodedata.category(character) in ("Cn", "Cs")),
    }
    changed = {character for character in decompositions if not unicodedata.is_normalized("NFKC", character)}
    contextual |= {
        character for character in changed if not contextual.isdisjoint(unicodedata.normalize("NFKD", character))
    }
    for pattern in (_IGNORABLE_PATTERN, *_PUNCTUATION_PATTERNS.values()):
        changed.update(re.findall(pattern, "".join(characters)))
    context_free = changed - contextual
    contextual_class = "".join(contextual) + _ASTRAL_EXCEPT_EMOJI
    return _CharacterTables(
        re.compile(f"[{''.join(context_free)}{contextual_class}]"),
        frozenset(context_free),
        re.compile(f"([{contextual_class}][{contextual_class}]*)"),  # `re` searches faster for this than for `+`
    )


@lru_cache(maxsize=65_536)
def _normalize_span(span: str) -> str:
    return _UNICODE_NORMALIZER.normalize_str(remove_surrogates(span))


def _normalize_contextual_spans(text: str, pattern: re.Pattern[str]) -> str:
    """Normalize each match of `pattern` together with the character before it, with which it can compose."""
    parts = pattern.split(text)  # the matches are at the odd indices
    for index in range(1, len(parts), 2):
        span = parts[index - 1][-1:] + parts[index]
        normalize = _normalize_span if len(span) <= _MAX_CACHED_SPAN_LENGTH else _normalize_span.__wrapped__
        parts[index - 1] = parts[index - 1][:-1]
        parts[index] = normalize(span)
    return "".join(parts)


def _remove_ascii(text: str) -> str:
    """Return the non-ASCII characters of `text`, several times faster than a regular expression finds them."""
    return text.encode("utf-8", "surrogatepass").translate(None, _ASCII_BYTES).decode("utf-8", "surrogatepass")


def normalize_unicode(text: str) -> str:
    """Apply NFKC, replace quote and dash variants with ASCII, and remove ignorable characters and surrogates.

    Case, accents and ASCII characters do not change.
    """
    if text.isascii():
        return text
    unstable_pattern, context_free, contextual_pattern = _build_character_tables()
    has_contextual = False
    for character in set(unstable_pattern.findall(_remove_ascii(text))):
        if character in context_free:
            text = text.replace(character, _normalize_span(character))
        else:
            has_contextual = True
    return _normalize_contextual_spans(text, contextual_pattern) if has_contextual else text


def normalize_texts(texts: Sequence[str]) -> Sequence[str]:
    """Apply `normalize_unicode` to each text. An all-ASCII batch is returned unchanged."""
    if all(map(str.isascii, texts)):
        return texts
    non_ascii_texts = list(filterfalse(str.isascii, texts))
    batch_size = 1 + _JOINED_CHARACTERS * len(non_ascii_texts) // sum(map(len, non_ascii_texts))
    normalized: list[str] = []
    for batch in batched(non_ascii_texts, batch_size, strict=False):
        # Join short texts, for which call overhead dominates. Normalization never changes NUL.
        parts = normalize_unicode("\0".join(batch)).split("\0")
        if len(parts) == len(batch):
            normalized += parts
        else:  # a text contains NUL
            normalized += map(normalize_unicode, batch)
    if len(normalized) == len(texts):
        return normalized
    replacements = iter(normalized)
    return [text if text.isascii() else next(replacements) for text in texts]
