"""Evaluate explanations, the CPU kernels, ONNX export, distillation and target precision.

python examples/benchmarks/features.py --data CORPORA
"""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from harness import DISTILBERT, MODEL_NAMES, Table, load_or_train_classifier, read_corpus, run_parts, sample_rows
from tokenizers import Tokenizer

from hybridtc import TextClassifier
from hybridtc.training.teacher import Teacher
from hybridtc.utils.atomic_write import get_directory_megabytes

TINY_MODEL_SETTINGS = {"vocab_size": 8000, "shortcut_megabytes": 2.5}
TARGET_PRECISIONS = {"ag_news": 0.97, "banking77": 0.98, "trec": 0.95, "r8": 0.99}
MAX_UNLABELLED_SENTENCES = 20_000
ONNX_BATCH_SIZE = 16


def delete_words(text: str, words: Iterable[Any]) -> str:
    """Replace each of `words`, which are items of `Explanation.words`, with a space."""
    for word in sorted(words, reverse=True):  # from the end, so that the remaining offsets stay valid
        text = f"{text[: word.start]} {text[word.end :]}"
    return text


def measure_faithfulness(args: argparse.Namespace, temporary_directory: Path) -> Table:
    """Compare the drop in probability from deleting the top three words with that from three random words."""
    yield ["corpus", "model", "top three words", "three random words", "ratio"]
    for corpus_name in ("sst2", "ag_news"):
        _, test_set = read_corpus(args.data, corpus_name)
        texts = sample_rows(test_set, 300).texts
        rng = np.random.default_rng(0)
        for name in MODEL_NAMES:
            classifier = load_or_train_classifier(args, corpus_name, name)
            probability_drops = []
            for text in texts:
                explanation = classifier.explain(text)
                ranked_words = sorted(explanation.words, key=lambda word: -word.effect)
                random_words = [ranked_words[index] for index in rng.permutation(len(ranked_words))[:3]]
                ablated_texts = [delete_words(text, ranked_words[:3]), delete_words(text, random_words)]
                label_index = list(classifier.classes_).index(explanation.label)
                probability_drops.append(explanation.score - classifier.predict_proba(ablated_texts)[:, label_index])
            top_drop, random_drop = np.mean(probability_drops, 0)
            yield [corpus_name, name, f"{top_drop:.3f}", f"{random_drop:.3f}", f"{top_drop / random_drop:.1f}"]


def measure_kernel_agreement(args: argparse.Namespace, temporary_directory: Path) -> Table:
    """Compare the probabilities of the CPU kernels with those of the reference implementation."""
    yield ["", "max probability difference", "label agreement"]
    _, test_set = read_corpus(args.data, "ag_news")
    for name in MODEL_NAMES:
        classifier = load_or_train_classifier(args, "ag_news", name)
        kernel_probabilities = classifier.predict_proba(test_set.texts)
        classifier.model_.tuned = False
        reference_probabilities = classifier.predict_proba(test_set.texts)
        max_difference = abs(kernel_probabilities - reference_probabilities).max()
        agreement = np.mean(kernel_probabilities.argmax(1) == reference_probabilities.argmax(1))
        yield [name, f"{max_difference:.5f}", f"{agreement:.2%}"]


def predict_with_onnx(export_directory: Path, texts: list[str]) -> np.ndarray:
    """Return the `[len(texts), num_labels]` softmax probabilities of an exported model."""
    tokenizer = Tokenizer.from_file(str(export_directory / "tokenizer.json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(export_directory / "model.onnx", options)
    logits = []
    for start in range(0, len(texts), ONNX_BATCH_SIZE):
        encodings = tokenizer.encode_batch(texts[start : start + ONNX_BATCH_SIZE])
        inputs = {
            "input_ids": [encoding.ids for encoding in encodings],
            "attention_mask": [encoding.attention_mask for encoding in encodings],
        }
        logits.append(session.run(None, inputs)[0])
    exponentials = np.exp(np.concatenate(logits))
    return exponentials / exponentials.sum(1, keepdims=True)


def measure_export(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield ["", "accuracy", "ONNX, MB", "max difference", "int8, MB", "int8 accuracy"]
    train_set, test_set = read_corpus(args.data, "ag_news")
    classifiers = {name: load_or_train_classifier(args, "ag_news", name) for name in MODEL_NAMES}
    tiny_classifier = TextClassifier("scnn", args.vectors, settings=TINY_MODEL_SETTINGS)
    classifiers["scnn, tiny"] = tiny_classifier.fit(train_set.texts, train_set.labels)
    export_directory = temporary_directory / "onnx"

    def export_and_predict(classifier: TextClassifier, int8: bool) -> tuple[float, np.ndarray]:
        classifier.export(export_directory, int8, overwrite=True)
        return get_directory_megabytes(export_directory), predict_with_onnx(export_directory, test_set.texts)

    def format_accuracy(classifier: TextClassifier, probabilities: np.ndarray) -> str:
        return f"{100 * np.mean(classifier.classes_[probabilities.argmax(1)] == test_set.labels):.2f}"

    for name, classifier in classifiers.items():
        torch_probabilities = classifier.predict_proba(test_set.texts)
        onnx_megabytes, onnx_probabilities = export_and_predict(classifier, int8=False)
        int8_megabytes, int8_probabilities = export_and_predict(classifier, int8=True)
        yield [
            name,
            format_accuracy(classifier, torch_probabilities),
            f"{onnx_megabytes:.2f}",
            f"{abs(onnx_probabilities - torch_probabilities).max():.4f}",
            f"{int8_megabytes:.2f}",
            format_accuracy(classifier, int8_probabilities),
        ]


def extract_sentences(texts: Iterable[str]) -> list[str]:
    """Return the distinct sentences of 5 to 30 words, in order of first occurrence."""
    sentences = (sentence for text in texts for sentence in re.split(r"(?<=[.!?]) +|<br />", text))
    return list(dict.fromkeys(sentence for sentence in sentences if 5 <= len(sentence.split()) <= 30))


def measure_distillation(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield ["", "accuracy on sst2", "validation agreement", "speed-up over teacher"]
    train_set, test_set = read_corpus(args.data, "sst2")
    reviews, _ = read_corpus(args.data, "imdb")
    unlabelled_texts = extract_sentences(reviews.texts)[:MAX_UNLABELLED_SENTENCES]
    classes = sorted(set(train_set.labels))  # negative first, which is the teacher's label order
    test_targets = [classes.index(label) for label in test_set.labels]

    def format_accuracy(scores: np.ndarray) -> str:
        return f"{100 * np.mean(scores.argmax(1) == test_targets):.1f}"

    yield ["teacher", format_accuracy(Teacher(DISTILBERT).compute_logits(test_set.texts)), "", ""]

    supervised_classifier = load_or_train_classifier(args, "sst2", "sa-sgru")
    yield ["sa-sgru, trained on sst2", format_accuracy(supervised_classifier.predict_proba(test_set.texts)), "", ""]

    student = TextClassifier(vectors=args.vectors)
    student.distill(DISTILBERT, unlabelled_texts)
    metrics = student.model_.config.recipe["distillation"]
    accuracy = format_accuracy(student.predict_proba(test_set.texts))
    yield ["sa-sgru, distilled with no labels", accuracy, f"{metrics['agreement']:.1%}", f"{metrics['speed_up']:,.0f}"]


def measure_target_precision(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield ["corpus", "target precision", "test precision", "coverage"]
    for corpus_name, target_precision in TARGET_PRECISIONS.items():
        train_set, test_set = read_corpus(args.data, corpus_name)
        classifier = TextClassifier("scnn", args.vectors, precision=target_precision)
        metrics = classifier.fit(train_set.texts, train_set.labels).evaluate(test_set.texts, test_set.labels)
        test_precision, coverage = metrics["answered_precision"], metrics["answered"]
        yield [corpus_name, f"{target_precision:.0%}", f"{test_precision:.1%}", f"{coverage:.0%}"]


PARTS = {
    "faithfulness": measure_faithfulness,
    "agreement": measure_kernel_agreement,
    "export": measure_export,
    "distillation": measure_distillation,
    "precision": measure_target_precision,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
