"""The validation split with near-duplicates, and the confidence threshold for a target precision."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import FAST_TRAINING_ARGUMENTS, make_classifier, make_topic_data, parse_json_lines, write_csv

from hybridtc import HybridtcError, build_tokenizer
from hybridtc.data.duplicate_detection import find_duplicate_groups
from hybridtc.data.labels import to_indicator_matrix
from hybridtc.data.splits import split_stratified_groups
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.tokenizer_factory import list_tokens
from hybridtc.training.calibration import count_rows_for_precision, fit_min_score


def make_words(word_count, rng):
    return ["".join(rng.choices("bcdfghlmnprst", k=7)) for _ in range(word_count)]


def find_groups(texts):
    tokenizer = build_tokenizer(texts, "none")
    return find_duplicate_groups(BatchTokenizer.from_tokenizer(tokenizer)(texts), list_tokens(tokenizer))


def fill_templates(template_count, texts_per_template, word_count, suffix):
    """Return texts that are a random template followed by the formatted `suffix`, and each text's template index."""
    rng = random.Random(0)
    words, names = make_words(300, rng), make_words(40, rng)
    templates = [" ".join(rng.choices(words, k=word_count)) for _ in range(template_count)]
    indices = np.arange(template_count * texts_per_template) % template_count
    texts = [
        templates[index] + suffix.format(number=rng.randrange(10**8), names=rng.choices(names, k=3))
        for index in indices
    ]
    return texts, indices


def test_split_keeps_quoting_and_quoted_texts_in_one_partition():
    rng = random.Random(0)
    words = make_words(500, rng)
    tickets = [" ".join(rng.choices(words, k=20)) for _ in range(200)]
    replies = [f"Thanks, {' '.join(rng.choices(words, k=30))}\n> {ticket.upper()}" for ticket in tickets]
    groups = find_groups(tickets + replies).duplicate
    is_validation = split_stratified_groups(groups, to_indicator_matrix(np.arange(400) % 2, 2), 80, seed=0)
    assert len(set(groups)) == 200
    assert 70 <= is_validation.sum() <= 80
    assert (is_validation[:200] == is_validation[200:]).all()


@pytest.mark.parametrize(
    ("word_count", "suffix"),
    [
        (2, " #{number}"),
        (6, " ref AB-{number}!"),
        (7, " {names[0]}"),
        (7, " thanks {names[0]} from {names[1]}"),
        (20, " {names[0]} {number} {names[1]} {names[2]}"),
    ],
)
@pytest.mark.parametrize("texts_per_template", [3, 400])
def test_texts_from_one_template_form_one_group(word_count, suffix, texts_per_template):
    texts, template_indices = fill_templates(20, texts_per_template, word_count, suffix)
    groups = find_groups(texts).similar
    assert len(set(groups)) == len(set(zip(groups, template_indices, strict=True))) == 20


def test_split_selects_groups_larger_than_target_count():
    groups = np.arange(1200) % 8
    is_validation = split_stratified_groups(groups, to_indicator_matrix(groups % 2, 2), 100, seed=0)
    assert is_validation.sum() == 300
    assert not set(groups[is_validation]) & set(groups[~is_validation])


def test_near_duplicates_do_not_inflate_validation_accuracy():
    texts, template_indices = fill_templates(90, 12, 7, " order {number}")
    labels = np.random.default_rng(0).integers(3, size=90)[template_indices]
    assert make_classifier(epochs=3).fit(texts, labels).model_.config.calibration["scores"]["accuracy"] < 0.65
    with pytest.raises(HybridtcError, match="at least 52 distinct validation rows"):
        make_classifier(precision=0.95).fit(texts, labels)
    with pytest.raises(HybridtcError, match=r"All 180 validation row\(s\) duplicate a training row"):
        make_classifier().fit(texts[:900], labels[:900], validation=(texts[900:], labels[900:]))


def test_target_precision_is_met_on_test_set():
    classifier = make_classifier(precision=0.95).fit(*make_topic_data(3000, noise=0.4))
    texts, labels = make_topic_data(3000, seed=1, noise=0.4)
    scores = classifier.evaluate(texts, labels)
    assert scores["accuracy"] < 0.9
    assert scores["answered_precision"] >= 0.94
    assert scores["answered"] > 0.4
    assert np.mean([label is not None for label in classifier.decide(texts)]) == pytest.approx(scores["answered"])
    assert len(classifier.model_.seen_rows) <= 3000 - classifier.model_.config.calibration["scores"]["rows"]


@pytest.mark.parametrize(("precision", "row_count"), [(0.9, 25), (0.95, 52), (0.99, 268)])
def test_count_rows_for_precision_is_minimal(precision, row_count):
    assert count_rows_for_precision(precision) == row_count
    for count, expected in ((row_count, 0.5), (row_count - 1, None)):
        assert fit_min_score(np.full(count, 0.5), np.ones(count), np.ones(count), precision) == expected


def test_precision_with_too_few_rows_is_rejected_before_training(cli, data):
    error = cli(
        "train", data, "-o", "model", "--precision", 0.95, *FAST_TRAINING_ARGUMENTS, expected_exit_code=1
    ).stderr
    assert "at least 52 distinct validation rows" in error
    assert "Epoch" not in error
    assert not Path("model").exists()


def test_unsupported_precision_is_recorded_and_model_always_abstains(cli):
    data = write_csv("noise.csv", zip(*make_topic_data(300, noise=1.0), strict=True))
    assert "not supported" in cli("train", data, "-o", "model", "--precision", 0.9, *FAST_TRAINING_ARGUMENTS).stdout
    calibration = json.loads(Path("model/config.json").read_bytes())["calibration"]
    assert "precision" not in calibration
    assert calibration["unsupported_precision"] == 0.9
    assert not any(row["decided"] for row in parse_json_lines(cli("predict", "model", data).stdout))


def test_evaluate_reports_unseen_rows_separately(classifier, caplog):
    seen_texts, seen_labels = make_topic_data(150)
    unseen_texts, unseen_labels = make_topic_data(50, seed=9, noise=0.5)
    scores = classifier.evaluate([text.upper() for text in seen_texts] + unseen_texts, seen_labels + unseen_labels)
    assert scores["seen_rows"] == 150
    assert scores["unseen"]["rows"] == 50
    assert "trained on 150 of" in caplog.text
    assert scores["unseen"]["accuracy"] == classifier.score(unseen_texts, unseen_labels) < scores["accuracy"]
