"""Tests of Unicode normalization, and of the alignment of tokens with the original text."""

import random
import unicodedata
from itertools import pairwise

import pytest
from synthetic_data import ROOT, run_python
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from hybridtc import build_tokenizer
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.text.normalization import build_normalizer, normalize_texts, normalize_unicode
from hybridtc.text.word_spans import find_word_spans
from hybridtc.tokenizer_factory import extend_tokenizer

# A normalized text, and its equivalents.
EQUIVALENTS = {
    "l'été": ["l'e\u0301te\u0301", "l\u2019été", "l\u02bcété", "l\u00b4été", "\uff4c\uff07été", "l'e\u200d\u0301té"],
    '"fine"': ["\u201cfine\u201d", "\u201efine\u201c", "\u00abfine\u00bb", '"\ufb01ne\u2033', '"\U0001d41fine"'],
    "re-send -1/2...": ["re\u2011send \u2212\u00bd\u2026", "re\u2013send \u20141/2...", "re\uff0dsend -1\u20442..."],
    "a refund": ["a\u00a0refund", "a\u3000re\u00adfund", "\ufeffa\u202fre\u200bfund", "a \u200erefund\u2060"],
    "ガス 한국 \u2764": ["\uff76\uff9e\uff7d 한국 \u2764\ufe0f", unicodedata.normalize("NFD", "ガス 한국 \u2764")],
}
# Characters that compose, reorder or expand. U+32FF and U+0898 are newer than the Unicode version of `tokenizers`.
ALPHABET = sorted(
    {
        *"".join(text for texts in EQUIVALENTS.values() for text in texts),
        *"\0\n\u0323\u0308\u2032\u3131\u314f\u0b47\u0b3e\u0e33\u32ff\u0898\u0378\u337f\ufdfa\U0001f600",
    }
)


def generate_texts(text_count):
    generator = random.Random(0)
    return ["".join(generator.choices(ALPHABET, k=generator.randint(0, 8))) for _ in range(text_count)]


@pytest.fixture(scope="module")
def tokenizer():
    return build_tokenizer([f"{texts[0]} {index}" for texts in EQUIVALENTS.values() for index in range(4)], "none")


@pytest.mark.parametrize(("expected", "variants"), EQUIVALENTS.items())
def test_equivalent_texts_have_the_same_ids(expected, variants, tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    auto_tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    backend = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    batch_tokenizer = BatchTokenizer.from_tokenizer(auto_tokenizer)
    expected_ids = tokenizer(expected)["input_ids"]
    assert batch_tokenizer._native_tokenizer.backend == "wordpiece"
    assert tokenizer.unk_token_id not in expected_ids
    for text in variants:
        assert normalize_unicode(text) == expected
        assert auto_tokenizer(text)["input_ids"] == expected_ids
        assert backend.encode(text).ids == expected_ids
        assert batch_tokenizer([text]).ids.tolist() == expected_ids


def test_normalize_unicode_matches_the_saved_normalizer():
    normalizer = build_normalizer(strip_accents=False)
    steps = [normalizer[index] for index in range(len(normalizer) - 1)]
    code_points = [*range(0x3400), *range(0xA000, 0xAC80), *range(0xF900, 0x12000), *range(0x1D000, 0x1FC00)]
    texts = [
        *generate_texts(5000),
        *(f"e{character}\u0301 {unicodedata.normalize('NFD', character)}" for character in map(chr, code_points)),
    ]
    expected = texts
    for step in steps:
        expected = list(map(step.normalize_str, expected))
    assert list(map(normalize_unicode, texts)) == expected
    assert normalize_texts(texts) == expected


def test_normalize_unicode_keeps_case_and_removes_surrogates():
    assert normalize_unicode("\uff21 É\ud83d") == "A É"


def test_normalization_imports_neither_torch_nor_transformers():
    code = "import sys, hybridtc.text.normalization; print({'torch', 'transformers'} & sys.modules.keys())"
    assert run_python("-c", code).strip() == "set()"


def test_extension_keeps_the_normalizer(tokenizer):
    texts = [f"\uff4a\uff41\uff4d {index}" for index in range(4)]
    assert extend_tokenizer(tokenizer, texts, None).tokenize(texts[0]) == ["jam", "0"]

    released = PreTrainedTokenizerFast.from_pretrained(ROOT / "tests/released/format-1/scnn")
    extended = extend_tokenizer(released, texts, None)
    assert extended.tokenize(texts[0]) == texts[0].split()
    assert BatchTokenizer.from_tokenizer(extended)(texts[:1]).ids.tolist() == extended(texts[0])["input_ids"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("wait\u2026 \u00bd \ufb01ne", ["wait", "\u2026", "\u00bd", "\ufb01ne"]),
        ("\ufeffl\u2019e\u0301te\u0301 re\u00adfund", ["l", "\u2019", "e\u0301te\u0301", "re\u00adfund"]),
        ("\u337f \uff76\uff9e a", ["\u337f", "\uff76\uff9e", "a"]),
        ("", []),
    ],
)
def test_word_spans_index_the_original_text(text, expected, tokenizer):
    _, spans = find_word_spans(text, tokenizer(text).encodings[0])
    assert [text[start:end] for start, end in spans] == expected


def test_word_spans_never_overlap(tokenizer):
    texts = generate_texts(2000)
    for text, encoding in zip(texts, tokenizer(texts).encodings, strict=True):
        boundaries, spans = find_word_spans(text, encoding)
        offsets = [0, *(offset for span in spans for offset in span), len(text)]
        assert offsets == sorted(offsets)
        assert len(boundaries) == len(spans) + 1 and all(start < end for start, end in pairwise(boundaries))
