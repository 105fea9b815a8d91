"""Static embedding models, joined sources, and the choice of the default sources."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from synthetic_data import make_classifier, make_topic_data, write_static_model, write_vectors

from hybridtc import HybridtcError, TextClassifier, build_model, build_tokenizer
from hybridtc.embeddings.defaults import is_english
from hybridtc.embeddings.loading import load_vectors
from hybridtc.embeddings.sources import ENGLISH_VECTORS, MULTILINGUAL_VECTORS
from hybridtc.text.word_selection import rank_by_resemblance

GLOVE, POTION = ENGLISH_VECTORS
FAST_ARGUMENTS = ["--model", "scnn", "--epochs", 2, "--set", "refit=false"]
GERMAN_TEXTS = ["Meine Rechnung ist falsch, bitte prüfen Sie das", "Das Paket ist leider noch nicht angekommen"] * 10
ENGLISH_TEXTS = ["The invoice is wrong, could you please check it", "My parcel has not arrived at the house"] * 10


def fit_default(texts=ENGLISH_TEXTS, **options):
    return TextClassifier("scnn", epochs=2, settings={"refit": False}, **options).fit(texts, [0, 1] * 10)


def get_source_names(classifier):
    return [source["name"] for source in classifier.model_.config.recipe["vector_sources"]]


def test_both_static_formats_give_equal_vectors(tmp_path):
    first, second = (
        load_vectors(write_static_model(tmp_path / layout, layout=layout)).embed_tokens(["bank", "zzz", "goal"])
        for layout in ("model2vec", "sentence-transformers")
    )
    assert first[0].tolist() == [True, False, True]
    np.testing.assert_array_equal(first[1], second[1])


def test_vocabulary_quantization_is_applied(tmp_path):
    directory = write_static_model(tmp_path / "static")
    expected = load_vectors(directory).embed_words(["bank", "goal"])
    matrix = load_file(directory / "model.safetensors")["embeddings"]
    mapping, weights = np.arange(len(matrix))[::-1].copy(), np.full(len(matrix), 0.5)
    save_file(
        {"embeddings": 2 * matrix[mapping], "mapping": mapping, "weights": weights}, directory / "model.safetensors"
    )
    np.testing.assert_allclose(load_vectors(directory).embed_words(["bank", "goal"]), expected, rtol=1e-6)


def test_static_vector_of_word_is_independent_of_vocabulary(tmp_path):
    vectors = load_vectors(write_static_model(tmp_path / "static"), dim=8)
    np.testing.assert_allclose(vectors.embed_tokens(["bank"])[1], vectors.embed_tokens(["bank", "goal"])[1][:1], 1e-5)


@pytest.mark.parametrize(("settings", "dim"), [({}, 128), ({"embedding_dim": 100}, 100), ({"embedding_dim": 110}, 110)])
def test_static_model_fills_remaining_dimensions(tmp_path, settings, dim):
    sources = [write_vectors(tmp_path / "vectors.txt", 100), write_static_model(tmp_path / "static")]
    model = build_model("scnn", build_tokenizer(ENGLISH_TEXTS, sources), 2, sources, **settings)
    assert model.embedding.embedding_dim == dim


def test_damaged_static_model_is_rejected(tmp_path):
    directory = write_static_model(tmp_path / "static")
    save_file({"embeddings": np.ones((3, 4), np.float32)}, directory / "model.safetensors")
    with pytest.raises(HybridtcError, match="but 3 vectors"):
        load_vectors(directory)


def test_default_joins_both_sources_and_card_credits_them(publish_defaults, cli, data):
    publish_defaults(*ENGLISH_VECTORS, *MULTILINGUAL_VECTORS)
    assert f"{GLOVE} + {POTION}" in cli("train", data, "-o", "model", *FAST_ARGUMENTS).stdout
    card = Path("model/README.md").read_text()
    assert "licence: pddl" in card
    assert "licence: mit" in card
    assert TextClassifier.from_pretrained("model").vectors == "auto"


@pytest.mark.parametrize(("available", "missing"), [(GLOVE, POTION), (POTION, GLOVE)])
def test_unavailable_default_source_is_logged_and_skipped(publish_defaults, caplog, available, missing):
    publish_defaults(available)
    assert get_source_names(fit_default()) == [available]
    assert f"{missing} could not be fetched" in caplog.text


def test_training_fails_without_any_default_source_or_with_a_missing_named_one(publish_defaults):
    with pytest.raises(HybridtcError, match="could not be fetched"):
        fit_default()
    publish_defaults(GLOVE)
    with pytest.raises(HybridtcError, match=POTION):
        fit_default(vectors=[GLOVE, POTION])


def test_other_language_selects_multilingual_source(publish_defaults):
    publish_defaults(*ENGLISH_VECTORS)
    assert get_source_names(fit_default(GERMAN_TEXTS)) == list(ENGLISH_VECTORS)
    publish_defaults(*MULTILINGUAL_VECTORS)
    assert get_source_names(fit_default(GERMAN_TEXTS)) == list(MULTILINGUAL_VECTORS)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(ENGLISH_TEXTS, True), (GERMAN_TEXTS, False), (["我的包裹还没有到", "发票的金额不对"], False), (["1", ""], True)],
)
def test_is_english(texts, expected):
    assert is_english(texts) == expected


def test_paper_preset_and_named_source_fetch_nothing_else(publish_defaults, hub, tmp_path):
    publish_defaults(*ENGLISH_VECTORS)
    assert get_source_names(fit_default(preset="paper")) == [GLOVE]
    bytes_served, (texts, labels) = hub.bytes_served, make_topic_data(120)
    classifier = make_classifier(vectors=write_vectors(tmp_path / "vectors.txt"))
    assert classifier.fit(texts, labels[:30] + [None] * 90).model_.config.recipe["unlabelled"]["teacher"] is None
    assert hub.bytes_served == bytes_served


def test_further_training_needs_same_sources(publish_defaults, hub, cli, data, monkeypatch, tmp_path):
    publish_defaults(*ENGLISH_VECTORS, "other/potion")
    cli("train", data, "-o", "first", *FAST_ARGUMENTS)
    cli("train", data, "-o", "second", "--from", "first", *FAST_ARGUMENTS)
    first, second = (json.loads(Path(name, "config.json").read_bytes())["recipe"] for name in ("first", "second"))
    assert first["vector_sources"] == second["vector_sources"]
    arguments = "train", data, "-o", "third", "--from", "first"
    other_sources = "--vectors", GLOVE, "--vectors", "other/potion"
    assert "vectors that it was trained with" in cli(*arguments, *other_sources, expected_exit_code=1).stderr
    del hub.repositories[POTION]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    assert POTION in cli(*arguments, expected_exit_code=1).stderr


def test_further_training_requires_local_sources_again(cli, data):
    sources = "--vectors", write_vectors("vectors.txt"), "--vectors", write_static_model("static")
    cli("train", data, "-o", "first", *sources, *FAST_ARGUMENTS)
    arguments = "train", data, "-o", "second", "--from", "first", *FAST_ARGUMENTS
    assert "pass each with --vectors" in cli(*arguments, expected_exit_code=1).stderr
    cli(*arguments, *sources)


def test_multilingual_words_are_ranked_by_script_and_spelling():
    words = ["the", "счёт", "facture", "rechnungen", "发票"]
    assert rank_by_resemblance(words, {"rechnung": 3, "zahlungen": 1})[0] == "rechnungen"
    assert rank_by_resemblance(words, {"我": 30, "usb": 1}) == ["发票"]
