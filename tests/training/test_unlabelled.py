"""Learning from unlabelled rows."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import (
    FAST_TRAINING_ARGUMENTS,
    TOPICS,
    make_classifier,
    make_multi_label_data,
    make_topic_data,
    write_csv,
    write_encoder,
)

from hybridtc import HybridtcError, TextClassifier
from hybridtc.data import corpus as corpus_module
from hybridtc.data.corpus import Corpus
from hybridtc.data.problem_type import ProblemType
from hybridtc.embeddings.sources import ENGLISH_TEACHER, ENGLISH_VECTORS
from hybridtc.training import self_training, teacher
from hybridtc.training.lesson import prepare_lesson
from hybridtc.training.pseudo_labels import propagate_labels, select_similar_texts, smooth_embeddings


def make_partly_labelled_data(labelled_count=30, unlabelled_count=200, **options):
    texts, labels = make_topic_data(labelled_count + unlabelled_count, **options)
    return texts, labels[:labelled_count] + [None] * unlabelled_count


def get_record(classifier):
    return classifier.model_.config.recipe.get("unlabelled")


def read_record(directory):
    return json.loads(Path(directory, "config.json").read_bytes())["recipe"]["unlabelled"]


def test_unlabelled_rows_teach_words_that_no_labelled_row_has():
    rng = random.Random(0)
    vocabularies = [[f"{topic}{letter}" for letter in "abcdefghijkl"] for topic in TOPICS]
    texts = [" ".join(rng.sample(vocabularies[index % 3][:6], 3)) for index in range(24)]
    pool = [" ".join(rng.sample(vocabularies[index % 3], 6)) for index in range(600)]
    classifier = make_classifier().fit(texts + pool, [0, 1, 2] * 8 + [None] * len(pool))
    assert classifier.predict([" ".join(words[6:]) for words in vocabularies]).tolist() == [0, 1, 2]
    assert get_record(classifier)["used"]
    assert len(classifier.model_.seen_rows) <= len(texts)
    for _ in range(2):  # further training on the labelled rows alone must keep those words
        classifier.set_params(warm_start=True).fit(texts, [0, 1, 2] * 8)
    assert classifier.predict_proba([" ".join(words[6:]) for words in vocabularies]).diagonal().min() > 0.5


def test_validation_labels_do_not_reach_the_student():
    classifier = make_classifier(settings={"refit": True}).fit(*make_partly_labelled_data(90, noise=1.0))
    assert classifier.model_.config.calibration["scores"]["accuracy"] < 0.5


def test_default_teacher_labels_blank_rows_and_separate_file(publish_defaults, cli):
    publish_defaults(*ENGLISH_VECTORS, ENGLISH_TEACHER)
    write_csv("data.csv", zip(*make_partly_labelled_data(30, 40), strict=True))
    Path("pool.txt").write_text("\n".join(make_topic_data(60, seed=1)[0]))
    summary = cli(
        "train", "data.csv", "--unlabeled", "pool.txt", "-o", "model", "--model", "scnn", "--epochs", 3
    ).stdout
    assert f"labelled by {ENGLISH_TEACHER}" in summary
    assert 60 < read_record("model")["rows"] <= 100
    assert "| teacher |" in Path("model/README.md").read_text()
    assert TextClassifier.from_pretrained("model").score(*make_topic_data(60, seed=2)) > 0.9


def test_unavailable_teacher_is_an_error_only_if_named(publish_defaults, caplog):
    publish_defaults(*ENGLISH_VECTORS)
    data = make_partly_labelled_data()
    assert get_record(TextClassifier("scnn", epochs=2, settings={"refit": False}).fit(*data))["teacher"] is None
    assert "The model teaches itself" in caplog.text
    with pytest.raises(HybridtcError, match="teacher 'no/encoder' could not be loaded"):
        make_classifier(teacher="no/encoder").fit(*data)


@pytest.mark.parametrize(("budget", "has_teacher"), [(1e7, True), (1e3, False)])
def test_budget_limits_the_encoded_rows(tmp_path, monkeypatch, budget, has_teacher):
    monkeypatch.setattr(teacher, "_MULTIPLICATION_BUDGETS", {"cpu": budget, "cuda": budget})
    record = get_record(make_classifier(teacher=write_encoder(tmp_path)).fit(*make_partly_labelled_data()))
    assert record["teacher"] == ({"name": tmp_path.name} if has_teacher else None)
    assert (record["rows"] < 120) == has_teacher


def test_harmful_pseudo_labels_are_discarded(monkeypatch, caplog):
    def rotate_labels(supervised):
        lesson = prepare_lesson(supervised)
        return lesson._replace(scores=[np.roll(each, 1, 1) for each in lesson.scores])

    monkeypatch.setattr(self_training, "prepare_lesson", rotate_labels)
    classifier = make_classifier().fit(*make_partly_labelled_data(60, 400))
    assert not get_record(classifier)["used"]
    assert "raise the validation loss" in caplog.text
    expected = make_classifier().fit(*make_topic_data(60))
    assert classifier.tokenizer_.get_vocab() == expected.tokenizer_.get_vocab()
    texts, _ = make_topic_data(30, seed=1)
    np.testing.assert_array_equal(classifier.predict_proba(texts), expected.predict_proba(texts))


def test_words_of_rejected_texts_stay_out_of_vocabulary():
    texts, labels = make_partly_labelled_data()
    rng = random.Random(0)
    other_texts = [" ".join(rng.choices(["zorblatski", "quux", "plugh", "xyzzy", "thud"], k=8)) for _ in range(200)]
    classifier = make_classifier().fit(texts + other_texts, labels + [None] * 200)
    assert get_record(classifier)["used"]
    assert "zorblatski" not in classifier.tokenizer_.get_vocab()


def test_texts_of_another_domain_are_rejected():
    rng = np.random.default_rng(0)
    labelled, similar, other = (rng.normal(mean, 1, (count, 30)) for mean, count in ((0, 40), (0, 500), (1.5, 500)))
    assert select_similar_texts(labelled, other).mean() < 0.01
    assert select_similar_texts(labelled, similar).mean() > 0.85
    is_selected = select_similar_texts(labelled, np.vstack([similar, other]))
    assert is_selected[:500].mean() > 0.85 and is_selected[500:].mean() < 0.05


def test_propagation_keeps_uneven_class_sizes():
    rng = np.random.default_rng(0)
    labels = np.append(np.arange(15) % 3, rng.choice(3, 1000, p=[0.9, 0.05, 0.05]))
    features = smooth_embeddings((4 * np.eye(20)[labels] + rng.normal(size=(len(labels), 20))).astype(np.float32))
    predicted = propagate_labels(
        features, np.arange(15), np.eye(3)[labels[:15]], np.ones(15), ProblemType.SINGLE_LABEL
    ).argmax(1)
    assert np.mean(predicted == labels) > 0.97


@pytest.mark.parametrize(
    ("unlabelled_count", "options", "message"),
    [(10, {}, "at least 50"), (100, {"preset": "paper"}, "self_training is false")],
)
def test_skipped_rows_are_logged_with_reason(caplog, unlabelled_count, options, message):
    assert get_record(make_classifier(**options).fit(*make_partly_labelled_data(30, unlabelled_count))) is None
    assert f"{unlabelled_count} row(s) have no label and are skipped" in caplog.text
    assert message in caplog.text


def test_multi_label_data_learns_from_none_but_not_from_empty_lists():
    texts, labels = make_multi_label_data(400, 4)
    classifier = make_classifier().fit(texts, labels[:150] + [None] * 250)
    assert classifier.model_.config.recipe["rows"] == 150
    assert get_record(classifier)["rows"] > 200
    assert classifier.evaluate(*make_multi_label_data(100, 4, seed=1))["micro_f1"] > 0.9


@pytest.mark.parametrize("arguments", [["--precision", 0.7], ["--eval-data", "test.csv"], ["--set", "refit=true"]])
def test_unlabelled_rows_combine_with_other_options(cli, arguments):
    write_csv("data.csv", zip(*make_partly_labelled_data(60), strict=True))
    write_csv("test.csv", zip(*make_topic_data(30, seed=1), strict=True))
    cli("train", "data.csv", "-o", "model", *FAST_TRAINING_ARGUMENTS, "--set", "folds=1", *arguments)
    assert read_record("model")["rows"] > 150
    assert TextClassifier.from_pretrained("model").score(*make_topic_data(60, seed=2)) > 0.9


def test_sample_of_unlabelled_texts_is_bounded_and_ignores_order(monkeypatch):
    monkeypatch.setattr(corpus_module, "_MAX_UNLABELLED_TEXTS", 20)
    blocks = [[f"text {index}", f"text {index // 2}", " "] for index in range(200)]
    forward, backward = (Corpus(["a"], ["x"]).add_unlabelled_texts(each) for each in (blocks, blocks[::-1]))
    assert forward.unlabelled_texts == backward.unlabelled_texts
    assert (len(set(forward.unlabelled_texts)), forward.unlabelled_count) == (20, 600)


def test_score_ignores_unlabelled_rows(classifier):
    texts, labels = make_partly_labelled_data(20, 20, noise=0.5)
    weights = np.arange(40)
    assert classifier.score(texts, labels, weights) == classifier.score(texts[:20], labels[:20], weights[:20])


@pytest.mark.parametrize("placeholder", ["N/A", -1])
def test_placeholder_label_is_logged(caplog, placeholder):
    texts, labels = make_topic_data(60, labels=(0, 1))
    make_classifier(epochs=1).fit(texts, labels[:20] + [placeholder] * 40)
    assert f"'{placeholder}' are trained as classes" in caplog.text


def test_ambiguous_text_column_of_unlabelled_file_is_rejected(cli, data):
    write_csv("pool.csv", zip(make_topic_data(60)[0], make_topic_data(60, seed=1)[0], strict=True), ["a", "b"])
    error = cli("train", data, "--unlabeled", "pool.csv", "-o", "model", *FAST_TRAINING_ARGUMENTS, expected_exit_code=1)
    assert "name it as in the training data" in error.stderr
