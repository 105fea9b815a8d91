"""Measure corpus filtering in datatrove, and regression.

    python examples/benchmarks/filtering.py --data CORPORA

Run it on an idle machine.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import FastTextClassifierFilter
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from embedding_baselines import load_encoder
from external_baselines import FastTextCandidate, preprocess_for_fasttext
from harness import Table, load_or_train_classifier, read_corpus, run_parts
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from timing import measure_seconds

from hybridtc import TextRegressor
from hybridtc.evaluation.regression_metrics import compute_regression_metrics
from hybridtc.integrations.datatrove import HybridtcFilter

ROUND_COUNT = 3
RIDGE_ALPHAS = (0.1, 0.3, 1, 3, 10)

FastTextClassifierFilter._requires_dependencies = []  # it looks for fastText under another distribution's name


def run_filter(document_filter: BaseFilter, texts: list[str]) -> tuple[float, np.ndarray]:
    """Return the seconds that the filter step takes, and a mask of the documents that it keeps."""
    documents, kept_documents = [Document(text, str(index)) for index, text in enumerate(texts)], []
    seconds = measure_seconds(lambda: kept_documents.extend(document_filter.run(documents)))
    return seconds, np.isin(np.arange(len(texts)), [int(document.id) for document in kept_documents])


def run_executor(document_filter: BaseFilter, source_directory: Path) -> None:
    steps = [
        JsonlReader(str(source_directory)),
        document_filter,
        JsonlWriter(f"{source_directory}-out", compression=None),
    ]
    LocalPipelineExecutor(steps, logging_dir=f"{source_directory}-logs", skip_completed=False).run()


def measure_filters(args: argparse.Namespace, directory: Path) -> Table:
    """fastText's filter gets texts that are already lower-cased and split, as in its training, at no cost in time."""
    yield ["filter", "accuracy", "documents/s", "÷ fastText", "with reading and writing", "core-hours for a billion"]
    train_set, test_set = read_corpus(args.data, "imdb")
    texts, fasttext_scorer = list(test_set), next(FastTextCandidate().fit(train_set, 0)).scorer
    fasttext_scorer.model.save_model(str(directory / "fasttext.bin"))
    is_positive, positive_label = fasttext_scorer.labels.encode(test_set.labels) == 1, fasttext_scorer.labels.names[1]
    create_fasttext_filter = partial(FastTextClassifierFilter, str(directory / "fasttext.bin"), keep_labels=("1", 0.5))
    systems = {"fasttext": (create_fasttext_filter, list(map(preprocess_for_fasttext, texts)))}
    for name in ("scnn", "sa-sgru"):
        load_or_train_classifier(args, "imdb", name)
        systems[name] = partial(HybridtcFilter, args.models / "imdb" / name, keep_labels=(positive_label, 0.5)), texts

    filters = {name: create_filter() for name, (create_filter, _) in systems.items()}
    accuracies, rates = {}, {name: [] for name in systems}
    for name, (_, inputs) in systems.items():
        accuracies[name] = np.mean(run_filter(filters[name], inputs)[1] == is_positive)  # also the warm-up
        (directory / name).mkdir()
        (directory / name / "0.jsonl").write_text("".join(f"{json.dumps({'text': text})}\n" for text in inputs))
    for _ in range(ROUND_COUNT):
        for name, (create_filter, inputs) in systems.items():
            executor_seconds = measure_seconds(partial(run_executor, create_filter(), directory / name))
            rates[name].append([len(texts) / run_filter(filters[name], inputs)[0], len(texts) / executor_seconds])
    for name, accuracy in accuracies.items():
        (rate, total_rate), (fasttext_rate, _) = np.median(rates[name], 0), np.median(rates["fasttext"], 0)
        cells = [f"{rate:,.0f}", f"{rate / fasttext_rate:.1f}", f"{total_rate:,.0f}", f"{1e9 / total_rate / 3600:.0f}"]
        yield [name, f"{100 * accuracy:.1f}", *cells]


def predict_with_ridge(features: list, splits: list[pd.DataFrame]) -> np.ndarray:
    """Return the test predictions of the ridge regression that is best on the validation set."""
    models = [Ridge(alpha).fit(features[0], splits[0].label) for alpha in RIDGE_ALPHAS]
    return max(models, key=lambda model: model.score(features[1], splits[1].label)).predict(features[2])


def measure_regression(args: argparse.Namespace, directory: Path) -> Table:
    yield ["emobank", "Pearson", "Spearman", "root mean squared error"]
    splits = [pd.read_parquet(args.data / "emobank" / f"{name}.parquet") for name in ("train", "validation", "test")]
    train_set, _, test_set = splits
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(train_set.text)
    encoders = {"tf-idf": vectorizer.transform} | {
        name: load_encoder(name, args.models).encode for name in ("potion", "minilm")
    }
    predictions = {
        name: TextRegressor(name, args.vectors).fit(train_set.text, train_set.label).predict(test_set.text)
        for name in ("sa-sgru", "scnn")
    }
    for name, encode in encoders.items():
        predictions[f"{name} + ridge"] = predict_with_ridge([encode(split.text.tolist()) for split in splits], splits)
    for name, values in predictions.items():
        metrics = compute_regression_metrics(values, test_set.label.to_numpy())
        yield [name, *(f"{metrics[key]:.3f}" for key in ("pearson", "spearman", "rmse"))]


PARTS = {"filters": measure_filters, "regression": measure_regression}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
