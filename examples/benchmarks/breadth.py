"""Measure latency, start-up time and memory, from one text to millions of rows. Requires Linux or macOS.

    python examples/benchmarks/breadth.py --data CORPORA

The large inputs are synthesized by joining random halves of AG News texts. Run it on an idle machine.
"""

import argparse
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median, median_low
from typing import NamedTuple

import torch
from external_baselines import load_or_train_model2vec
from harness import MODEL_NAMES, Table, load_or_train_classifier, read_corpus, run_parts
from timing import PredictionWorkload, measure_seconds, measure_throughputs
from transformers import pipeline

from hybridtc import TextClassifier
from hybridtc.data.corpus import Corpus
from hybridtc.data.writers import get_writer

HEADER = ("", "measured")
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

# A child's peak memory includes its parent's memory at the fork, so a small intermediate process starts each command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
MODEL2VEC_SCRIPT = """
import sys
from model2vec.inference import StaticModelPipeline
print(StaticModelPipeline.from_pretrained(sys.argv[1]).predict(sys.argv[2:]))
"""
FAST_MODEL_NAMES = ("sa-sgru", "scnn")


class ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_python(*arguments: object) -> ResourceUsage:
    """Run Python with `arguments` in a new process, and return its wall-clock time and peak resident memory."""
    command = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *map(str, arguments)]
    seconds, max_rss = map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    return ResourceUsage(seconds, max_rss * MAXRSS_UNIT_BYTES / 1e6)


def measure_cli(*arguments: object) -> ResourceUsage:
    return measure_python("-m", "hybridtc", *arguments)


def synthesize_rows(corpus: Corpus, row_count: int) -> Iterator[tuple[str, str]]:
    """Yield `(text, label)` rows that join the first half of one text to the second half of another of its class."""
    halves_by_label: dict[str, list[tuple[str, str]]] = {}
    for text, label in zip(corpus.texts, corpus.labels, strict=True):
        midpoint = text.find(" ", len(text) // 2)
        halves_by_label.setdefault(label, []).append((text[:midpoint], text[midpoint:]))
    rng = random.Random(0)
    for label in rng.choices(list(halves_by_label), k=row_count):
        prefix, _ = rng.choice(halves_by_label[label])
        _, suffix = rng.choice(halves_by_label[label])
        yield prefix + suffix, label


def write_rows(path: Path, rows: Iterable[tuple[str, str]]) -> Path:
    """Write the columns `text` and `label`, in the format of the suffix of `path`."""
    batches = batched(rows, 100_000, strict=False)
    blocks = ({"text": [row[0] for row in batch], "label": [row[1] for row in batch]} for batch in batches)
    get_writer(path)(path, blocks)
    return path


def prepare_ag_news(args: argparse.Namespace) -> tuple[Corpus, Corpus]:
    """Train any AG News model that is not in `args.models`, and return the training and test sets."""
    for name in MODEL_NAMES:
        load_or_train_classifier(args, "ag_news", name)
    return read_corpus(args.data, "ag_news")


def predict_in_batches(predict: Callable[[list[str]], object], batch_size: int, texts: list[str]) -> None:
    for start in range(0, len(texts), batch_size):
        predict(texts[start : start + batch_size])


def measure_pipeline(model_directory: Path, texts: list[str], batch_size: int) -> tuple[float, float]:
    """Return the seconds a text of `pipeline` with a no-op forward pass, and the ratio of its real time to that."""
    classify = pipeline("text-classification", model=model_directory)
    num_labels = classify.model.config.num_labels
    run_pipeline = partial(classify, texts, batch_size=batch_size)
    run_pipeline()  # warm-up
    no_op_seconds, ratios = [], []
    for _ in range(5):
        total_seconds = measure_seconds(run_pipeline)
        classify.model.forward = lambda input_ids, **_: {"logits": torch.zeros(len(input_ids), num_labels)}
        no_op_seconds.append(measure_seconds(run_pipeline))
        ratios.append(total_seconds / no_op_seconds[-1])
        del classify.model.forward
    return median(no_op_seconds) / len(texts), median(ratios)


def measure_small_calls(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield HEADER
    train_set, test_set = prepare_ag_news(args)
    texts = random.Random(0).sample(test_set.texts, 1000)

    predict_functions = {name: load_or_train_classifier(args, "ag_news", name).predict for name in MODEL_NAMES}
    predict_functions["model2vec"] = load_or_train_model2vec(args, "ag_news").predict
    for batch_size in (1, 100):
        workloads = {
            name: PredictionWorkload(partial(predict_in_batches, predict, batch_size), train_set.texts[:5000], texts)
            for name, predict in predict_functions.items()
        }
        throughputs = measure_throughputs(workloads, round_count=9)
        cells = [f"{1e6 * batch_size / throughput:,.0f} µs" for throughput in throughputs.values()]
        yield f"`predict` on {batch_size} text(s): {' / '.join(throughputs)}", " / ".join(cells)

    for name in MODEL_NAMES:
        results = [measure_pipeline(args.models / "ag_news" / name, texts, batch_size) for batch_size in (1, 64)]
        title = f"`pipeline` with {name}, × its time with a no-op model: batch size 1 / 64"
        yield title, " / ".join(f"{ratio:.2f}" for _, ratio in results)
    title = "`pipeline` with a no-op model, a text: batch size 1 / 64"
    yield title, " / ".join(f"{1e6 * seconds:.0f} µs" for seconds, _ in results)

    long_text = " ".join(" ".join(test_set.texts[:20]).split()[:300])
    cells = []
    for name in MODEL_NAMES:
        classifier = load_or_train_classifier(args, "ag_news", name)
        cells.append(f"{measure_seconds(partial(classifier.explain, long_text)):.2f} s")
    yield f"`explain`, 300 words: {' / '.join(MODEL_NAMES)}", " / ".join(cells)


def measure_start_up(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield HEADER
    _, test_set = prepare_ag_news(args)
    single_row_path = write_rows(temporary_directory / "single_row.csv", synthesize_rows(test_set, 1))
    predict_command = ("predict", args.models / "ag_news" / "sa-sgru", single_row_path)

    help_seconds = min(measure_cli("--help").seconds for _ in range(3))
    yield "`hybridtc --help`", f"{help_seconds:.2f} s"

    load_or_train_model2vec(args, "ag_news")
    model2vec_command = ("-c", MODEL2VEC_SCRIPT, args.models / "ag_news" / "model2vec", test_set.texts[0])
    rounds = [(measure_cli(*predict_command), measure_python(*model2vec_command)) for _ in range(7)]
    for title, usages in zip(("`hybridtc predict`", "a model2vec script"), zip(*rounds, strict=True), strict=True):
        seconds, megabytes = map(median, zip(*usages, strict=True))
        yield f"{title}, one row", f"{seconds:.2f} s, {megabytes:.0f} MB"

    os.environ["NUMBA_CACHE_DIR"] = str(temporary_directory / "kernels")
    data_path = write_rows(temporary_directory / "rows.csv", synthesize_rows(test_set, 1000))
    usage = measure_cli("predict", args.models / "ag_news" / "sa-sgru", data_path)
    yield (
        "`hybridtc predict`, 1,000 rows, compiling its kernels",
        f"{usage.seconds:.1f} s, {usage.peak_megabytes:.0f} MB",
    )
    del os.environ["NUMBA_CACHE_DIR"]


def measure_bulk_prediction(args: argparse.Namespace, temporary_directory: Path) -> Table:
    """Time `hybridtc predict` from a file to a file of the same format, less its time for one row."""
    yield [
        "model",
        "format",
        "rows",
        "threads",
        "seconds after start-up",
        "÷ `TextClassifier.predict`",
        "peak memory, MB",
    ]
    train_set, _ = prepare_ag_news(args)
    texts = [text for text, _ in synthesize_rows(train_set, 1_000_000)]

    def run_command(name: str, data_path: Path, thread_count: int) -> ResourceUsage:
        output_options = ("-o", data_path.with_stem("output"), "--threads", thread_count)
        return measure_cli("predict", args.models / "ag_news" / name, data_path, *output_options)

    for suffix, row_count in (
        ("parquet", 10**6),
        ("parquet", 5 * 10**6),
        ("csv", 10**6),
        ("jsonl", 10**6),
        ("xlsx", 10**5),
    ):
        data_path = write_rows(temporary_directory / f"rows.{suffix}", synthesize_rows(train_set, row_count))
        single_row_path = write_rows(temporary_directory / f"row.{suffix}", synthesize_rows(train_set, 1))
        cases = [("sa-sgru", 1)]
        if (suffix, row_count) == ("parquet", 10**6):
            cases += [("sa-sgru", 2), ("scnn", 1)]
        for name, thread_count in cases:
            torch.set_num_threads(thread_count)
            predict = partial(load_or_train_classifier(args, "ag_news", name).predict, texts)
            memory_seconds = median(measure_seconds(predict) for _ in range(3)) * row_count / len(texts)
            start_up_seconds = min(run_command(name, single_row_path, thread_count).seconds for _ in range(2))
            usage = median_low(run_command(name, data_path, thread_count) for _ in range(3))
            seconds = usage.seconds - start_up_seconds
            cells = f"{seconds:.1f}", f"{seconds / memory_seconds:.2f}", f"{usage.peak_megabytes:.0f}"
            yield [name, suffix, f"{row_count:,}", str(thread_count), *cells]
    torch.set_num_threads(args.threads)


def measure_thread_scaling(args: argparse.Namespace, temporary_directory: Path) -> Table:
    yield ["model", "texts", "texts/s: one thread / two", "two threads ÷ one"]
    train_set, _ = prepare_ag_news(args)

    def predict_on_threads(classifier: TextClassifier, thread_count: int, texts: list[str]) -> None:
        torch.set_num_threads(thread_count)
        classifier.predict(texts)

    for name in MODEL_NAMES:
        texts = [text for text, _ in synthesize_rows(train_set, 300_000 if name in FAST_MODEL_NAMES else 30_000)]
        classifier = load_or_train_classifier(args, "ag_news", name)
        workloads = {
            str(count): PredictionWorkload(partial(predict_on_threads, classifier, count), texts[:20_000], texts)
            for count in (1, 2)
        }
        one, two = measure_throughputs(workloads, round_count=5).values()
        yield [name, f"{len(texts):,}", f"{one:,.0f} / {two:,.0f}", f"{two / one:.2f}"]
    torch.set_num_threads(args.threads)


def measure_other_inputs(args: argparse.Namespace, temporary_directory: Path) -> Table:
    """Time the default model on inputs unlike short English texts with a few labels."""
    yield ["input", "characters a text", "texts that reach the network, % of validation", "µs a text", "MB of text/s"]
    _, reviews = read_corpus(args.data, "imdb")
    documents = [" ".join(batch) for batch in batched(reviews.texts[:5000], 50, strict=True)]
    news, _ = read_corpus(args.data, "ag_news")
    many_label_classifier = TextClassifier(vectors=args.vectors, epochs=1, settings={"adversarial": 0, "refit": False})
    many_label_classifier.fit(news.texts[:20_000], [index % 2000 for index in range(20_000)])
    cases = {
        "imdb, 50 reviews joined": (load_or_train_classifier(args, "imdb", "sa-sgru"), documents),
        "ag_news, 2,000 arbitrary labels": (many_label_classifier, news.texts[-10_000:]),
    }
    for title, corpus_name in (("go_emotions, multi-label", "go_emotions"), ("thucnews, Chinese", "thucnews")):
        cases[title] = (
            load_or_train_classifier(args, corpus_name, "sa-sgru"),
            read_corpus(args.data, corpus_name)[1].texts,
        )
    for title, (classifier, texts) in cases.items():
        seconds = median(measure_seconds(partial(classifier.predict, texts)) for _ in range(5))
        network_fraction = classifier.model_.config.calibration.get("network_fraction", 1)
        yield [
            title,
            f"{sum(map(len, texts)) / len(texts):,.0f}",
            f"{100 * network_fraction:.0f}",
            f"{1e6 * seconds / len(texts):,.1f}",
            f"{sum(len(text.encode()) for text in texts) / seconds / 1e6:.0f}",
        ]


PARTS = {
    "calls": measure_small_calls,
    "start_up": measure_start_up,
    "bulk": measure_bulk_prediction,
    "threads": measure_thread_scaling,
    "other_inputs": measure_other_inputs,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
