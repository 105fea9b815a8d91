"""Compare the CPU throughput of hybridtc with standard PyTorch layers and other libraries, on one and two threads.

    python examples/benchmarks/speed.py --data CORPORA

It times the models that accuracy.py saved, and trains any that are missing. Run it on an idle machine.
Without --data it only writes the tables and the plot, from the existing results.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from external_baselines import FastTextCandidate, load_or_train_model2vec, preprocess_for_fasttext
from harness import DISTILBERT, MODEL_NAMES, create_parser, load_or_train_classifier, read_corpus, set_num_threads
from speed_tables import CORPORA, NO_EXIT_SUFFIX, THREAD_COUNTS, get_results_path, write_tables
from timing import PredictionWorkload, measure_throughputs
from torch_baselines import BATCH_SIZE, create_baseline, predict_texts
from training_epochs import BATCHES_PER_GROUP, sample_batches
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hybridtc import TextClassifier
from hybridtc.comparison.candidates import TfidfSvmCandidate
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.training.teacher import has_fast_bfloat16

MAX_TIMED_TEXTS = 10_000
ROUND_COUNT = 25  # on a shared host, ratios from fewer rounds differ by a third between runs
SAMPLE_TOKEN_COUNT = 50_000  # for the workloads that are too slow to time on a whole corpus


def tokenize(classifier: TextClassifier, texts: list[str]) -> PackedTokenIds:
    return BatchTokenizer.from_tokenizer(classifier.tokenizer_)(texts)


def sample_row_indices(lengths: np.ndarray) -> np.ndarray:
    """Return the row indices of length-grouped batches with about `SAMPLE_TOKEN_COUNT` tokens, shortest first."""
    batch_count = max(4, round(SAMPLE_TOKEN_COUNT / BATCH_SIZE / lengths.mean()))
    return sample_batches(lengths[: BATCHES_PER_GROUP * BATCH_SIZE], BATCH_SIZE, batch_count).ravel()


def create_baseline_workload(
    classifier: TextClassifier, warm_up_texts: list[str], test_texts: list[str]
) -> PredictionWorkload:
    """Return a workload for the `torch.nn` implementation of `classifier`, on a sample of `test_texts`."""
    baseline = create_baseline(classifier.model_.config).eval()
    predict = partial(predict_texts, baseline, classifier.tokenizer_.backend_tokenizer)
    row_indices = sample_row_indices(tokenize(classifier, test_texts).lengths)
    return PredictionWorkload(predict, warm_up_texts[:8], [test_texts[index] for index in row_indices])


def create_distilbert_workloads(warm_up_texts: list[str], test_texts: list[str]) -> dict[str, PredictionWorkload]:
    workloads = {}
    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT).backend_tokenizer
    tokenizer.no_padding()
    dtypes = {"distilbert": torch.float32}
    if has_fast_bfloat16(torch.device("cpu")):
        dtypes["distilbert, bfloat16"] = torch.bfloat16
    for name, dtype in dtypes.items():
        model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT, dtype=dtype)
        predict = partial(predict_texts, model, tokenizer, batch_size=4)
        workloads[name] = PredictionWorkload(predict, warm_up_texts[:8], test_texts[:48])
    return workloads


def load_with_exit_threshold(
    args: argparse.Namespace, corpus_name: str, model_name: str, threshold: float | None
) -> TextClassifier:
    """Load a classifier whose network reads every text if `threshold` is None, and none if it is very low."""
    classifier = load_or_train_classifier(args, corpus_name, model_name)
    if "exit_threshold" in (calibration := classifier.model_.config.calibration):
        calibration["exit_threshold"] = threshold
    return classifier


def measure_network_fraction(args: argparse.Namespace, corpus_name: str, model_name: str, texts: list[str]) -> float:
    """Return the fraction of `texts` whose probabilities are not the first stage's alone."""
    classifier = load_or_train_classifier(args, corpus_name, model_name)
    if classifier.model_.early_exit is None:
        return 1.0
    first_stage = load_with_exit_threshold(args, corpus_name, model_name, -1e6)
    return float((classifier.predict_proba(texts) != first_stage.predict_proba(texts)).any(1).mean())


def measure_prediction(corpus_name: str, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Time SA-SGRU and model2vec and, on ag_news, every other system too."""
    train_set, test_set = read_corpus(args.data, corpus_name)
    order = np.random.default_rng(0).permutation(len(test_set))
    texts, labels = [test_set.texts[index] for index in order], np.array(test_set.labels)[order]
    warm_up_texts, is_main_corpus = train_set.texts[:5000], corpus_name == CORPORA[0]

    predict_functions = {"model2vec": load_or_train_model2vec(args, corpus_name).predict}
    network_fractions = {}
    for name in MODEL_NAMES if is_main_corpus else MODEL_NAMES[:1]:
        predict_functions[name] = load_or_train_classifier(args, corpus_name, name).predict
        predict_functions[name + NO_EXIT_SUFFIX] = load_with_exit_threshold(args, corpus_name, name, None).predict
        network_fractions[name] = measure_network_fraction(args, corpus_name, name, texts)
    accuracies = {name: np.mean(predict(texts) == labels) for name, predict in predict_functions.items()}

    workloads = {}
    if is_main_corpus:
        fasttext, tfidf = (next(each.fit(train_set, 0)).scorer for each in (FastTextCandidate(), TfidfSvmCandidate()))
        predict_functions["fasttext"] = lambda texts: fasttext.model.predict(list(map(preprocess_for_fasttext, texts)))
        predict_functions["tf-idf + svm"] = tfidf.predict_scores
        for name, scorer in (("fasttext", fasttext), ("tf-idf + svm", tfidf)):
            accuracies[name] = np.mean(scorer.predict_scores(texts).argmax(1) == scorer.labels.encode(labels))
        default_classifier = load_or_train_classifier(args, corpus_name, MODEL_NAMES[0])
        workloads["sa-sgru in `torch.nn`"] = create_baseline_workload(default_classifier, warm_up_texts, texts)
        workloads |= create_distilbert_workloads(warm_up_texts, texts)
    timed_texts = texts[:MAX_TIMED_TEXTS]
    workloads = {
        name: PredictionWorkload(f, warm_up_texts, timed_texts) for name, f in predict_functions.items()
    } | workloads
    for name, throughput in measure_throughputs(workloads, round_count=ROUND_COUNT).items():
        details = {"accuracy": accuracies.get(name), "network_fraction": network_fractions.get(name)}
        yield {"task": "predict", "corpus": corpus_name, "model": name, "rate": throughput, **details}


def measure_all(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for corpus_name in CORPORA:
        yield from measure_prediction(corpus_name, args)


def run_benchmark(args: argparse.Namespace) -> None:
    set_num_threads(args.threads)
    with get_results_path(args.results, args.threads).open("w") as file:
        for result in measure_all(args):
            rounded = {key: round(value, 4) if isinstance(value, float) else value for key, value in result.items()}
            print(json.dumps(rounded), file=file, flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.set_defaults(threads=None)
    args = parser.parse_args()
    if args.data and args.threads:
        run_benchmark(args)
        return
    if args.data:
        # The Rust libraries read their thread count only once, so each count needs its own process.
        for num_threads in THREAD_COUNTS:
            subprocess.run([sys.executable, *sys.argv, "--threads", str(num_threads)], check=True)
    write_tables(args.results)


if __name__ == "__main__":
    main()
