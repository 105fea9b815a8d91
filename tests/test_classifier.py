"""Tests of the `TextClassifier` estimator API and its input types."""

import multiprocessing
import pickle
import sys

import datasets
import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from synthetic_data import TOPICS, make_classifier, make_multi_label_data, make_topic_data
from transformers import pipeline

from hybridtc import HybridtcError, TextClassifier

TEXTS, LABELS = make_topic_data(60, seed=1)


def test_fitted_classifier_is_accurate(classifier):
    assert classifier.model_.shortcut is not None
    assert classifier.score(TEXTS, LABELS) > 0.95


def test_evaluate_agrees_with_scikit_learn(classifier):
    texts, labels = make_topic_data(300, seed=2, noise=0.4)
    metrics = classifier.evaluate(texts, labels)
    predicted = classifier.predict(texts)
    assert metrics["accuracy"] == pytest.approx(np.mean(predicted == labels)) and metrics["accuracy"] < 1
    assert metrics["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro"))


def test_grid_search_over_a_pipeline():
    estimator = make_pipeline(FunctionTransformer(np.strings.upper), clone(make_classifier()))
    search = GridSearchCV(estimator, {"textclassifier__epochs": np.array([1, 6])}, cv=2).fit(*make_topic_data(120))
    assert search.score(TEXTS, LABELS) > 0.9


def test_pickling_and_saving_preserve_probabilities(classifier, saved_model):
    for restored in (pickle.loads(pickle.dumps(classifier)), TextClassifier.from_pretrained(saved_model)):
        np.testing.assert_allclose(restored.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-6)


def test_predict_before_fit_raises():
    with pytest.raises(NotFittedError):
        TextClassifier().predict(["a"])


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        np.array,
        pd.Series,
        pd.Categorical,
        pd.Index,
        lambda texts: pd.Series(texts).values,
        lambda texts: pd.Series(texts, index=range(9, 69), dtype="string"),
        lambda texts: pd.DataFrame({"id": range(60), "Text": texts}),
        lambda texts: np.array(texts)[:, None],
        lambda texts: datasets.Dataset.from_dict({"text": texts})["text"],
        iter,
    ],
)
def test_predict_accepts_each_container_type(classifier, convert):
    assert list(classifier.predict(convert(TEXTS))) == list(classifier.predict(TEXTS))


@pytest.mark.parametrize("texts", [[""], ["  "], ["", "hi"], [], [None, float("nan")], ["ok"]])
def test_every_input_gets_one_prediction(classifier, texts):
    assert len(classifier.predict(texts)) == len(classifier.decide(texts)) == len(texts)
    np.testing.assert_allclose(classifier.predict_proba(texts).sum(1), np.ones(len(texts)), atol=1e-6)


@pytest.mark.parametrize("convert", [pd.Categorical, pd.array])
def test_fit_accepts_pandas_arrays_as_labels(convert):
    assert make_classifier(epochs=1).fit([*TEXTS, "a"], convert([*LABELS, None])).classes_.tolist() == list(TOPICS)


def test_predict_rejects_a_single_string(classifier):
    with pytest.raises(HybridtcError, match="list"):
        classifier.predict("good film")


@pytest.mark.parametrize("text", ["qzx vvbn", "今天天气很好", "?!", ""])
def test_out_of_vocabulary_text_gets_uniform_probabilities(classifier, text):
    np.testing.assert_allclose(classifier.predict_proba([text]), 1 / 3, atol=1e-6)
    assert classifier.decide([text, "bread and soup"]) == [None, "food"]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from([*TEXTS, "", "qzx", "😀"]), max_size=40).map(" ".join), min_size=1))
def test_probabilities_are_independent_of_batching(classifier, texts):
    unbatched = np.concatenate([classifier.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(classifier.predict_proba(texts), unbatched, atol=1e-5)


def test_long_texts_are_not_truncated(classifier):
    texts = ["the " * 2000 + " ".join(words) for words in TOPICS.values()]
    assert list(classifier.predict(texts)) == list(TOPICS)


@pytest.mark.parametrize("labels", [("zebra", "10", "2"), (4, 1, 10), ("NA", "007", "null"), (True, False)])
def test_label_values_and_types_are_preserved(labels, tmp_path):
    texts, targets = make_topic_data(90, labels=labels)
    make_classifier().fit(texts, targets).save_pretrained(tmp_path)
    loaded = TextClassifier.from_pretrained(tmp_path)
    predicted = loaded.predict(texts).tolist()
    assert predicted == loaded.classes_[loaded.predict_proba(texts).argmax(1)].tolist() == targets
    assert set(map(type, predicted)) == {type(labels[0])}


def test_text_columns_are_saved_with_the_model(tmp_path):
    frame = pd.DataFrame({"subject": ["hello"] * 60, "body": TEXTS})
    make_classifier().fit(frame, LABELS).save_pretrained(tmp_path)
    loaded = TextClassifier.from_pretrained(tmp_path)
    expected = loaded.predict_proba([f"hello\n{text}" for text in TEXTS])
    for table in (frame[["body", "subject"]].assign(other=1), frame.to_dict("records")):
        np.testing.assert_allclose(loaded.predict_proba(table), expected)
    assert "['subject', 'body']" in (tmp_path / "README.md").read_text()


def test_multi_label_predictions_match_the_pipeline():
    classifier = make_classifier().fit(*make_multi_label_data(300, 6))
    texts, labels = make_multi_label_data(50, 6, seed=1)
    is_correct = [predicted == expected for predicted, expected in zip(classifier.predict(texts), labels, strict=True)]
    assert np.mean(is_correct) > 0.9
    assert classifier.predict(["qzx vvbn"]) == [[]]
    text_pipeline = pipeline("text-classification", classifier.model_, tokenizer=classifier.tokenizer_, top_k=None)
    pipeline_probabilities = {output["label"]: output["score"] for output in text_pipeline(texts[1])[0]}
    probabilities = dict(zip(classifier.classes_, classifier.predict_proba(texts[1:2])[0], strict=True))
    assert pipeline_probabilities == pytest.approx(probabilities, abs=1e-5)


def test_fit_on_an_indicator_matrix_predicts_a_matrix():
    texts, labels = make_multi_label_data(300, 6)
    matrix = MultiLabelBinarizer().fit_transform(labels)
    assert f1_score(matrix, make_classifier().fit(texts, matrix).predict(texts), average="micro") > 0.95


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_probabilities_are_independent_of_thread_count(classifier, two_threads):
    texts = make_topic_data(9000)[0]
    multithreaded = classifier.predict_proba(texts)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    np.testing.assert_allclose(multithreaded, classifier.predict_proba(texts), atol=1e-5)


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods() or sys.platform == "darwin", reason="requires fork"
)
@pytest.mark.parametrize("row_count", [60, 6000])
def test_predict_in_forked_workers(classifier, two_threads, row_count):
    texts = make_topic_data(row_count)[0]
    torch.ones(500, 500) @ torch.ones(500, 500)  # starts torch's thread pool, which deadlocks in a forked child
    expected = classifier.predict(texts).tolist()
    dataset = datasets.Dataset.from_dict({"text": texts})
    mapped = dataset.map(lambda batch: {"label": classifier.predict(batch["text"])}, batched=True, num_proc=2)
    assert mapped["label"][:] == expected


def test_predict_in_spawned_joblib_workers(classifier):
    predictions = joblib.Parallel(2)(joblib.delayed(classifier.predict)(texts) for texts in (TEXTS[:30], TEXTS[30:]))
    assert np.concatenate(predictions).tolist() == classifier.predict(TEXTS).tolist()


def test_non_numeric_precision_is_named_in_the_error():
    with pytest.raises(HybridtcError, match=r"precision must be .* got 'high'"):
        make_classifier(precision="high").fit(*make_topic_data(30))
