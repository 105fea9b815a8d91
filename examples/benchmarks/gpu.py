"""Compare the throughput of hybridtc on one GPU with stock cuDNN layers and a DistilBERT-sized transformer.

    python examples/benchmarks/gpu.py --data CORPORA

It times the models that accuracy.py saved, and trains any that are missing. Run it on an idle machine.
Without --data it only writes the tables, from the existing results.
"""

import argparse
import json
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from statistics import median
from typing import Any

import torch
from gpu_tables import RESULTS_FILE, write_tables
from gpu_workloads import (
    DTYPES,
    Baseline,
    GpuCandidate,
    create_prediction_candidates,
    create_training_candidates,
    create_transformer,
    get_recipe,
    measure_rate,
    set_matmul_precision,
)
from harness import MODEL_NAMES, create_parser, load_or_train_classifier, read_corpus, set_num_threads
from timing import DeviceTimer, Timer
from torch_baselines import create_baseline
from transformers import DistilBertConfig

from hybridtc import TextClassifier
from hybridtc.models.predictor import get_default_device


@dataclass(frozen=True)
class BenchmarkConfig:
    """The corpora, search spaces and sizes of the benchmark. A search starts from the first value of each sequence."""

    corpora: Sequence[str] = ("ag_news", "imdb")
    precisions: Sequence[str] = ("fp16", "bf16", "tf32")
    token_budgets: Sequence[int] = (2**19, 2**17, 2**18, 2**20)
    batch_sizes: Sequence[int] = (1024, 256, 4096)
    transformer_precisions: Sequence[str] = ("fp16", "bf16")
    transformer_token_budgets: Sequence[int] = (2**16, 2**15, 2**17)
    transformer_batch_sizes: Sequence[int] = (256, 128, 512)
    transformer_settings: Mapping[str, Any] = field(default_factory=dict)  # overrides for `DistilBertConfig`
    round_counts: Mapping[str, int] = field(default_factory=lambda: {"predict": 3, "train": 1})
    matrix_size: int = 8192


def get_environment() -> dict[str, Any]:
    return {
        "task": "environment",
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
        **{name: version(name) for name in ("torch", "transformers", "accelerate", "tokenizers")},
    }


def time_operation(operation: Callable[[], object], repeat_count: int = 10) -> float:
    """Return the seconds of one call, in the fastest of three rounds of `repeat_count` calls."""
    timers = [Timer() for _ in range(3)]
    for timer in timers:
        with timer:
            for _ in range(repeat_count):
                operation()
    return min(timer.seconds for timer in timers) / repeat_count


def measure_limits(matrix_size: int) -> dict[str, Any]:
    """Return the copy bandwidth in bytes read and written per second, and the FLOP/s of `torch.mm` by precision."""
    source = torch.randn(8, matrix_size, matrix_size, device=get_default_device())
    bandwidth = 2 * source.nbytes / time_operation(partial(torch.empty_like(source).copy_, source))
    flop_rates = {}
    for precision, dtype in DTYPES.items():
        with set_matmul_precision(precision):
            flop_rates[precision] = 2 * matrix_size**3 / time_operation(partial(torch.mm, *source[:2].to(dtype)))
    return {"task": "limits", "bandwidth": bandwidth, "flop_rates": flop_rates}


def measure_recipe(args: argparse.Namespace, corpus_name: str) -> dict[str, Any]:
    train_set, test_set = read_corpus(args.data, corpus_name)
    with Timer() as timer:
        classifier = TextClassifier(vectors=args.vectors).fit(train_set.texts, train_set.labels)
    return {
        "task": "recipe",
        "corpus": corpus_name,
        "seconds": timer.seconds,
        "network_seconds": classifier.model_.config.recipe["network_seconds"],
        "accuracy": classifier.score(test_set.texts, test_set.labels),
    }


def create_baselines(
    args: argparse.Namespace, config: BenchmarkConfig, corpus_name: str, texts: list[str]
) -> Iterator[tuple[str, Baseline, TextClassifier | None]]:
    """Yield each model's name, its stock implementation, and its hybridtc classifier (None for the transformer)."""
    for name in MODEL_NAMES:
        classifier = load_or_train_classifier(args, corpus_name, name)
        classifier.model_.tuned = False  # so that a run on a CPU tests the GPU's code
        model = create_baseline(classifier.model_.to(get_default_device()).config)
        search_space = config.precisions, config.token_budgets, config.batch_sizes
        yield name, Baseline("stock", model, classifier.tokenizer_.backend_tokenizer, *search_space), classifier
    transformer_config = DistilBertConfig(num_labels=len(classifier.classes_), **config.transformer_settings)
    search_space = config.transformer_precisions, config.transformer_token_budgets, config.transformer_batch_sizes
    yield "distilbert", Baseline("stock", *create_transformer(transformer_config, texts), *search_space), None


def create_candidate_groups(
    args: argparse.Namespace, config: BenchmarkConfig, corpus_name: str
) -> Iterator[tuple[dict[str, Any], list[GpuCandidate]]]:
    """Yield the shared result fields and the candidates of each group whose runs are interleaved."""
    corpus, _ = read_corpus(args.data, corpus_name)
    texts = list(corpus.texts)
    for name, baseline, classifier in create_baselines(args, config, corpus_name, texts):
        if classifier is not None:  # the transformer comes last, and reuses the previous `max_length`
            max_length = get_recipe(classifier).crop
        fields = {"corpus": corpus_name, "model": name}
        yield {"task": "predict", **fields}, create_prediction_candidates(baseline, classifier, texts)
        yield {"task": "train", **fields}, create_training_candidates(baseline, classifier, corpus, max_length)


def measure_candidates(args: argparse.Namespace, config: BenchmarkConfig) -> Iterator[dict[str, Any]]:
    timed_candidates = []
    for corpus_name in config.corpora:
        for fields, candidates in create_candidate_groups(args, config, corpus_name):
            for candidate in candidates:
                candidate.run(Timer(), True)  # warm-up
            rounds = [
                [measure_rate(candidate.run, Timer(), use_sample=False) for candidate in candidates]
                for _ in range(config.round_counts[fields["task"]])
            ]
            for candidate, rates in zip(candidates, zip(*rounds, strict=True), strict=True):
                key = {**fields, "contender": candidate.name}
                timed_candidates.append((key, candidate))
                details = {"flop_count": candidate.flop_count, "rates": rates, "trials": candidate.trials}
                yield {**key, **candidate.settings._asdict(), "rate": median(rates), **details}
    # The profiler runs last, because it slows later kernel launches even after it has stopped.
    for key, candidate in timed_candidates:
        yield {**key, "device_rate": measure_rate(candidate.run, DeviceTimer(), use_sample=True)}


def measure_all(args: argparse.Namespace, config: BenchmarkConfig) -> Iterator[dict[str, Any]]:
    yield get_environment()
    yield measure_limits(config.matrix_size)
    yield measure_recipe(args, config.corpora[0])
    yield from measure_candidates(args, config)


def run_benchmark(args: argparse.Namespace, config: BenchmarkConfig) -> None:
    with (args.results / RESULTS_FILE).open("w", encoding="utf-8") as file:
        for result in measure_all(args, config):
            rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.5g}"))
            print(json.dumps(rounded), file=file, flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    args = parser.parse_args()
    if args.data:
        if not torch.cuda.is_available():
            parser.error("--data requires a CUDA GPU, and torch.cuda.is_available() is False.")
        set_num_threads(args.threads)
        args.results.mkdir(parents=True, exist_ok=True)
        run_benchmark(args, BenchmarkConfig())
    elif not (args.results / RESULTS_FILE).exists():
        parser.error(f"{args.results / RESULTS_FILE} does not exist: pass --data to run the benchmark.")
    write_tables(args.results)


if __name__ == "__main__":
    main()
