"""Further training of a saved model on new rows, without its previous training rows."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import (
    FILLER_WORDS,
    make_classifier,
    make_multi_label_data,
    make_topic_data,
    parse_json_lines,
    write_csv,
)

from hybridtc import HybridtcError, TextClassifier
from hybridtc.data.corpus import Corpus
from hybridtc.training import preparation

WORDS_BY_LABEL = {label: [f"{label}{a}{b}" for a in "abcdefghij" for b in "abcdefghijkl"] for label in "pqrs"}


def make_rows(row_count, seed, labels="pqr"):
    """Return texts and labels. Each label has 120 words, so a small sample covers only some of them."""
    rng = random.Random(seed)
    row_labels = [labels[index % len(labels)] for index in range(row_count)]
    texts = [" ".join(rng.sample(WORDS_BY_LABEL[label], 2) + rng.sample(FILLER_WORDS, 5)) for label in row_labels]
    return texts, row_labels


@pytest.fixture(scope="module")
def base_classifier():
    return make_classifier(warm_start=True).fit(*make_rows(1200, seed=0))


@pytest.mark.parametrize("labels", ["pqr", "pppppppq"], ids=["balanced", "skewed"])
def test_small_update_preserves_accuracy(base_classifier, labels):
    test_rows = make_rows(600, seed=1)
    updated_classifier = copy.deepcopy(base_classifier).set_params(epochs=20).fit(*make_rows(64, 2, labels))
    assert updated_classifier.score(*test_rows) >= base_classifier.score(*test_rows) - 0.01 > 0.95


def test_adding_label_preserves_accuracy_on_previous_labels(base_classifier):
    old_rows = make_rows(600, seed=1)
    updated_classifier = copy.deepcopy(base_classifier).fit(*make_rows(300, 2, "pqr" + "s" * 27))
    assert updated_classifier.score(*old_rows) >= base_classifier.score(*old_rows) - 0.02
    assert updated_classifier.score(*make_rows(100, 3, "s")) > 0.8


@pytest.mark.parametrize(("labels", "expected_labels"), [("s", "'p', 'q', 'r'"), ("pqs", "'r'"), ("p", "'q', 'r'")])
def test_error_lists_labels_with_too_few_rows(base_classifier, labels, expected_labels):
    with pytest.raises(HybridtcError, match=f"{expected_labels}, which have too few rows"):
        copy.deepcopy(base_classifier).fit(*make_rows(30, 2, labels))


def test_multi_label_update_preserves_f1():
    classifier = make_classifier(warm_start=True).fit(*make_multi_label_data(600, 12))
    test_rows = make_multi_label_data(200, 12, seed=1)
    previous_f1 = classifier.evaluate(*test_rows)["micro_f1"]
    classifier.fit(*make_multi_label_data(30, 8, seed=2))
    assert classifier.evaluate(*test_rows)["micro_f1"] >= previous_f1 - 0.02 > 0.9


def test_corpus_fingerprints_are_computed_once(base_classifier, monkeypatch):
    row_counts = []
    compute_fingerprints = Corpus.compute_fingerprints

    def record_call(corpus):
        row_counts.append(len(corpus))
        return compute_fingerprints(corpus)

    monkeypatch.setattr(Corpus, "compute_fingerprints", record_call)
    copy.deepcopy(base_classifier).set_params(epochs=1).fit(*make_rows(30, seed=2))
    assert row_counts == [30]


def test_update_inherits_precision_and_records_previous_scores(cli):
    make_classifier(precision=0.9).fit(*make_rows(900, seed=0)).save_pretrained("old")
    data = write_csv("new.csv", zip(*make_rows(120, seed=1), strict=True))
    summary = cli("train", data, "--from", "old", "-o", "new", "--epochs", 2).stdout
    assert "previous model's accuracy, same rows" in summary
    config = json.loads(Path("new/config.json").read_bytes())
    assert config["calibration"]["precision"] == 0.9
    assert config["recipe"]["previous_scores"]["rows"] == config["calibration"]["scores"]["rows"]
    assert np.mean([row["decided"] for row in parse_json_lines(cli("predict", "new", data).stdout)]) > 0.5
    cli("train", data, "--from", "old", "-o", "no-precision", "--epochs", 1, "--precision", 0)
    assert TextClassifier.from_pretrained("no-precision").precision is None


def test_noise_free_update_does_not_lower_confidence_threshold():
    classifier = make_classifier(warm_start=True, precision=0.9).fit(*make_topic_data(1500, noise=0.5))
    min_score = classifier.model_.config.calibration["min_score"]
    calibration = classifier.fit(*make_topic_data(150, seed=1)).model_.config.calibration
    assert calibration["precision"] == 0.9
    assert calibration["min_score"] >= min_score
    assert classifier.evaluate(*make_topic_data(1500, seed=2, noise=0.5))["answered_precision"] > 0.87


def test_update_preserves_ids_and_validates_only_on_unseen_rows(monkeypatch):
    old_texts, old_labels = make_topic_data(90, labels=("b", "c"))
    classifier = make_classifier(warm_start=True, precision=0.8).fit(old_texts, old_labels)
    vocabulary = classifier.tokenizer_.get_vocab()
    seen_fingerprints = classifier.model_.seen_rows.numpy()
    splits = []
    split_rows = preparation.split_rows

    def record_split(*args):
        splits.append(split_rows(*args))
        return splits[-1]

    monkeypatch.setattr(preparation, "split_rows", record_split)
    new_texts, new_labels = make_topic_data(120, seed=1, labels=("b", "c", "a"))
    classifier.set_params(precision=None).fit(old_texts + new_texts, old_labels + new_labels)
    assert list(classifier.model_.config.id2label.values()) == ["b", "c", "a"]
    assert classifier.tokenizer_.get_vocab().items() > vocabulary.items()
    assert classifier.score(*make_topic_data(60, seed=2, labels=("b", "c", "a"))) > 0.95
    assert "precision" not in classifier.model_.config.calibration
    corpus = Corpus.from_arrays(old_texts + new_texts, old_labels + new_labels)
    validation_fingerprints = corpus.compute_fingerprints()[splits[0].validation.rows]
    assert len(validation_fingerprints) > 10
    assert not np.isin(validation_fingerprints, seen_fingerprints).any()
