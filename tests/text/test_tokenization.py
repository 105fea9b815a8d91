"""Tests of `build_tokenizer` and `BatchTokenizer`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from hybridtc import HybridtcError, build_tokenizer
from hybridtc.text.batch_tokenizer import BatchTokenizer

TEXTS = ["A good film", "the café was GREAT😀", "今天天气很好", "it's [PAD] fine", "नमस्ते दुनिया", "がんばって"]
UNNORMALIZED_TEXTS = ["e\u0301", "\uff76\uff9e", *"\u2019\uff41\u00bd\u00ad\ufe0f\u32ff\0\U0001d41a"]
TEXT_FRAGMENTS = st.sampled_from(TEXTS + UNNORMALIZED_TEXTS) | st.text(
    st.characters(max_codepoint=0xA000, codec="utf-8")
)


@pytest.fixture(scope="module")
def tokenizer():
    return build_tokenizer([f"{text} {index}" for text in TEXTS for index in range(4)], "none")


@pytest.fixture(scope="module")
def batch_tokenizer(tokenizer):
    return BatchTokenizer.from_tokenizer(tokenizer)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A Good  FILM", ["a", "good", "film"]),
        ("café", ["café"]),
        ("good😡", ["good", "##😡"]),
        ("天气好", ["天", "气", "好"]),
        ("[PAD]", ["[", "pad", "]"]),
        ("films", ["film", "##s"]),
        ("नमस्ते", ["नमस्ते"]),
        ("", []),
    ],
)
def test_tokenize_returns_the_expected_tokens(tokenizer, text, expected):
    assert tokenizer.tokenize(text) == expected


def test_accents_are_stripped_when_they_are_rare():
    texts = [f"the cafe is open {index}" for index in range(100)]
    assert build_tokenizer([*texts, "a café"], "none").tokenize("Café") == ["cafe"]


def test_saved_tokenizer_loads_with_auto_tokenizer(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path)(TEXTS)["input_ids"] == tokenizer(TEXTS)["input_ids"]


def test_batch_tokenizer_uses_the_wordpiece_backend(batch_tokenizer):
    assert batch_tokenizer._native_tokenizer.backend == "wordpiece"


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.lists(TEXT_FRAGMENTS).map("".join), min_size=1, max_size=4))
def test_batch_tokenizer_matches_tokenizers_without_unknown_tokens(tokenizer, batch_tokenizer, texts):
    packed = batch_tokenizer(texts)
    input_ids = tokenizer(texts)["input_ids"]
    expected = [[token_id for token_id in ids if token_id != tokenizer.unk_token_id] for ids in input_ids]
    assert [ids.tolist() for ids in np.split(packed.ids, packed.offsets[1:-1])] == expected


def test_batch_tokenizer_removes_lone_surrogates(batch_tokenizer):
    assert batch_tokenizer(["good \ud83d film"]).ids.tolist() == batch_tokenizer(["good film"]).ids.tolist()


def test_batch_tokenizer_rejects_a_text_over_the_token_limit(batch_tokenizer, monkeypatch):
    monkeypatch.setattr("hybridtc.text.batch_tokenizer.MAX_TOKENS", 5)
    with pytest.raises(HybridtcError, match="limit"):
        batch_tokenizer(["a " * 6])


def test_batch_tokenizer_rejects_a_text_over_the_character_limit(batch_tokenizer, monkeypatch):
    monkeypatch.setattr("hybridtc.text.limits.MAX_TEXT_CHARACTERS", 10)
    assert len(batch_tokenizer(["a" * 10] * 3).lengths) == 3
    with pytest.raises(HybridtcError, match="11 characters, and the limit is 10"):
        batch_tokenizer(["a", "a" * 11])
