"""Tests that the vocabulary excludes the rare words, long numbers, keys and user names of the training texts."""

import base64
import random
import re
import uuid

import numpy as np
import pytest
from synthetic_data import make_classifier, make_topic_data
from transformers import BertConfig, BertModel, BertTokenizer

from hybridtc import HybridtcError, build_tokenizer
from hybridtc.embeddings.loading import load_vectors
from hybridtc.tokenizer_factory import extend_tokenizer, list_tokens

TEXTS = make_topic_data(60)[0]


def append_to_texts(string, text_count=30):
    return [f"{text} {string} thanks" for text in TEXTS[:text_count]]


@pytest.fixture(params=["build", "extend"])
def find_new_tokens(request):
    """Return a function that lists the tokens of 2 or more characters that some texts add to the vocabulary."""

    def find_tokens(texts, vectors=None):
        base_tokenizer = build_tokenizer([*TEXTS, *append_to_texts("")], vectors)
        if request.param == "build":
            tokenizer = build_tokenizer([*TEXTS, *texts], vectors)
        else:
            tokenizer = extend_tokenizer(base_tokenizer, texts, load_vectors(vectors))
        tokens = {token.removeprefix("##") for token in tokenizer.vocab.keys() - base_tokenizer.vocab.keys()}
        return {token for token in tokens if len(token) > 1}

    return find_tokens


@pytest.mark.parametrize(
    "texts",
    [
        ["the zyxquv is zyxquv, (ZYXQUV) zyxquv. zyxquv!"],
        ["it is zyxquv"] * 20,
        ["it is zyxquv", "It is zyxquv", "it  is zyxquv ", "IT IS\nZYXQUV", "\uff49t is zyxquv"],
        ["it is zyxquv", "we saw > it is zyxquv", "good > we saw > it is zyxquv"] * 2,
        ["azyxquv bzyxquv czyxquv dzyxquv ezyxquv fzyxquv"],
        ["ひみつのことば あひみつのことば いひみつのことば うひみつのことば えひみつのことば"] * 5,
        ["รหัสลับของฉัน", "the รหัสลับของฉัน"],
    ],
    ids=["repeated", "duplicate_rows", "case_and_spacing", "quoted", "shared_suffix", "kana", "thai"],
)
def test_rare_words_and_their_subwords_are_excluded(texts, find_new_tokens):
    assert find_new_tokens(texts) == set()


def test_distinct_texts_are_counted_across_blocks(monkeypatch):
    monkeypatch.setattr("hybridtc.text.word_counts._BLOCK_SIZE", 2)
    vocabulary = build_tokenizer(["a zyxquv"] * 9 + append_to_texts("marmalade", 4), "none").vocab
    assert "marmalade" in vocabulary and "zyxquv" not in vocabulary


def test_accent_variants_in_one_text_count_once():
    tokenizer = build_tokenizer([*TEXTS, "zyxquve zyxquvé zyxquvè zyxquvê"], "none")
    assert tokenizer.tokenize("é") == ["e"] and "zyxquve" not in tokenizer.vocab


@pytest.mark.parametrize(
    "secret",
    [
        "5500005555555559",
        "5500 0055 5555 5559",
        "5500-0055-5555-5559",
        "+33 6 12 34 56 78",
        "(202) 555-017",
        "192.168.240.117",
        "8642",
        "\u0665\u0665\u0660\u0660\u0661\u0662\u0663\u0664",
        "\uff15\uff15\uff10\uff10\uff11\uff12",
        "ばんごう5500123456です",
        "C0rr3ctH0rse",
        "P@ssw0rd!",
        "password=zyxquv",
        '"password": "zyxquv"',
        "DB_PASS=zyxquv",
        "zyxquv%40example.org",
        "deadbeefcafe",
        "qwhzkvbnmtrplsdx",
        "ghp_16C7e42F292c6912E7710c838347Ae178B4a",
        "kPqWzRtYbNmX/hGfDsLoIuVc+aEiOxZ",
        "QWMBT-XKCDF-PLOIU-ZAQWE",
        "zyxquv.wombé@example.org",
        "@zyxquv",
    ],
)
def test_numbers_keys_and_user_names_are_excluded_at_any_frequency(secret, find_new_tokens):
    assert find_new_tokens(append_to_texts(secret)) == set()


def test_random_keys_are_excluded_at_any_frequency(find_new_tokens):
    generator = random.Random(0)
    encoders = [
        bytes.hex,
        lambda key: str(uuid.UUID(bytes=key[:16])),
        lambda key: base64.b64encode(key).decode(),
        lambda key: base64.b32encode(key).decode(),
    ]
    keys = [encode(generator.randbytes(generator.randint(16, 40))) for encode in encoders for _ in range(50)]
    assert find_new_tokens([text for key in keys for text in append_to_texts(key, 6)]) == set()


@pytest.mark.parametrize("word", ["mp3", "2FA", "404", "word17", "B2B", "iPhone", "NullPointerError", "こんにちは"])
def test_frequent_words_and_short_codes_are_included(word, find_new_tokens):
    assert word.lower() in find_new_tokens(append_to_texts(f"({word}),", 4))
    assert word.lower() not in find_new_tokens(append_to_texts(f"({word}),", 3))


def test_excluded_words_are_split_into_known_tokens():
    text = "zyxquv 5500005555555559 \u0665\u0665\u0660 \u0661\u0662\u0663\u0664 пароль 密"
    tokenizer = build_tokenizer([*TEXTS, text], "none")
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text


def test_rare_word_is_included_only_if_pretrained_and_without_digits(tmp_path, monkeypatch):
    path = tmp_path / "vectors.txt"
    path.write_text("".join(f"{word} 1 2\n" for word in ["the", "5500", "742", "Marmalade", "hunter2"]))
    texts = [*TEXTS, "marmalade hunter2 742 zyxquv", *append_to_texts("5500")]
    for source_word_count in (1, 5):
        monkeypatch.setattr("hybridtc.tokenizer_factory._MAX_SOURCE_WORD_COUNT", source_word_count)
        vocabulary = build_tokenizer(texts, path).vocab
        assert "marmalade" in vocabulary and vocabulary.keys().isdisjoint(["hunter2", "742", "zyxquv", "5500"])


def test_word_that_an_encoder_splits_does_not_count_as_pretrained(tmp_path, find_new_tokens):
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "sun", "##flower", "Paris"]
    vocabulary = {entry: index for index, entry in enumerate(entries)}
    BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(tmp_path)
    config = BertConfig(vocab_size=8, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)
    BertModel(config).save_pretrained(tmp_path)
    vectors = load_vectors(tmp_path)
    assert vectors.select_entries(["sun", "sunflower", "paris", "zyxquv"]) == {"sun", "paris"}
    assert find_new_tokens(["sunflower"], vectors) == set()


@pytest.mark.parametrize("vocab_size", [40, 400, 80_000])
def test_ids_do_not_depend_on_row_order(vocab_size, tmp_path, monkeypatch):
    monkeypatch.setattr("hybridtc.tokenizer_factory._MAX_SOURCE_WORD_COUNT", 0)
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdeдж天气好", k=generator.randint(1, 6))) for _ in range(300)]
    texts = [" ".join(generator.sample(words, 5)) for _ in range(150)]
    path = tmp_path / "vectors.txt"
    path.write_text("".join(f"{word} 1 2\n" for word in words[:100]), encoding="utf-8")
    expected = list_tokens(build_tokenizer(texts, path, vocab_size))
    assert list_tokens(build_tokenizer(reversed(texts), path, vocab_size)) == expected
    assert len(expected) <= vocab_size


def test_extension_keeps_the_split_of_words_that_it_does_not_add():
    base_tokenizer = build_tokenizer(TEXTS, "none")
    texts = [f"marmalade {prefix}ization" for prefix in ("real", "util", "ion", "it")]
    extended = extend_tokenizer(base_tokenizer, texts, None)
    assert list_tokens(extended) == [*list_tokens(base_tokenizer), "marmalade"]


def test_no_saved_file_contains_a_secret(tmp_path):
    secrets = ["5500005555555559", "zyxquv", "2025550173", "C0rr3ctH0rse", "AKIAQ3EGRZ7XW5TPLMNB"]
    texts, labels = make_topic_data(60)
    texts[0] += " card {} of {}@example.org phone {} password {} key {}".format(*secrets)
    classifier = make_classifier(epochs=10).fit(texts, labels)
    classifier.save_pretrained(tmp_path / "model")
    for path in (tmp_path / "model").iterdir():
        assert not re.search("|".join(secrets).encode(), path.read_bytes(), re.IGNORECASE), path.name
    assert np.mean(classifier.predict(texts) == np.array(labels)) > 0.9


def test_counting_rejects_a_text_over_the_character_limit(monkeypatch):
    monkeypatch.setattr("hybridtc.text.limits.MAX_TEXT_CHARACTERS", 10)
    build_tokenizer(["a" * 10] * 3, "none")
    with pytest.raises(HybridtcError, match="11 characters, and the limit is 10"):
        build_tokenizer(["a", "a" * 11], "none")
