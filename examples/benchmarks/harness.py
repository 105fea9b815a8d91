"""Shared benchmark utilities: command-line options, corpora, trial stores and Markdown tables."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hybridtc import TextClassifier
from hybridtc.comparison.candidates import Candidate, FitResult
from hybridtc.comparison.trials import TrialStore
from hybridtc.constants import AUTO
from hybridtc.data.corpus import Corpus
from hybridtc.data.readers.directories import TEST_SPLITS
from hybridtc.serialization.model_directory import save_model
from hybridtc.utils.settings import parse_model_specification

RESULTS_DIRECTORY = Path(__file__).parent / "results"
IMAGE_DIRECTORY = Path(__file__).parents[2] / "docs" / "images"
MODEL_NAMES = ("sa-sgru", "smnn", "scnn")
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
HUB_DATASETS = {"ag_news": "fancyzhx/ag_news", "imdb": "stanfordnlp/imdb", "r8": "yangwang825/reuters-21578"}
NOT_RUN = "not run"

type Table = Iterable[Sequence[object]]  # the header, then the rows


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark script accepts."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="directory that contains CORPUS/train.* and CORPUS/test.*")
    parser.add_argument("--vectors", default=AUTO, help="pretrained word vectors")
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY, help="directory to write to and resume from")
    parser.add_argument("--models", type=Path, default=Path("out/benchmarks"), help="cache directory of trained models")
    parser.add_argument("--static-model", default="minishlab/potion-base-8M", help="static embeddings for model2vec")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="number of CPU threads")
    return parser


def set_num_threads(num_threads: int) -> None:
    """Set the thread count of every library. Call it first: the Rust libraries read `RAYON_NUM_THREADS` only once."""
    os.environ["RAYON_NUM_THREADS"] = str(num_threads)
    threadpool_limits(num_threads)
    torch.set_num_threads(num_threads)


def read_corpus(data_directory: Path | None, corpus_name: str) -> tuple[Corpus, Corpus]:
    """Load the training and test sets into memory, from the Hub if `data_directory` is None."""
    source = HUB_DATASETS[corpus_name] if data_directory is None else str(data_directory / corpus_name)
    train_set = Corpus.read(source)
    test_set = train_set.read_evaluation_set(source, TEST_SPLITS)
    return sample_rows(train_set, len(train_set)), sample_rows(test_set, len(test_set))


def sample_rows(corpus: Corpus, row_count: int) -> Corpus:
    """Return a reproducible random sample of `row_count` rows, in their original order."""
    return corpus.select_rows(np.random.default_rng(0).permutation(len(corpus)) < row_count)


def open_trial_store(
    results_directory: Path, name: str, sample_size: int | None = None, subdirectory: str = "accuracy"
) -> TrialStore:
    """Open or create `subdirectory/name.jsonl`, or `subdirectory/name-sample_size.jsonl`."""
    directory = results_directory / subdirectory
    directory.mkdir(parents=True, exist_ok=True)
    stem = f"{name}-{sample_size}" if sample_size else name
    return TrialStore(directory / f"{stem}.jsonl")


class TimedCandidate:
    """Wrap a candidate to record its CPU time, which is less sensitive to system load than wall-clock time.

    Args:
        candidate: The candidate to train.
        output_directory: Where to save the model of seed 0. Requires a `NetworkCandidate`.
    """

    def __init__(self, candidate: Candidate, output_directory: Path | None = None) -> None:
        self.candidate = candidate
        self.output_directory = output_directory
        self.names = candidate.names
        self.identity = candidate.identity

    def fit(self, corpus: Corpus, seed: int) -> Iterator[FitResult]:
        start_time = time.process_time()
        results = self.candidate.fit(corpus, seed)
        first_result = next(results)
        cpu_seconds = round(time.process_time() - start_time, 1)
        yield first_result._replace(details={"cpu_seconds": cpu_seconds, **first_result.details})
        if self.output_directory is not None and seed == 0:
            predictor = first_result.scorer
            save_model(predictor.model, predictor.tokenizer, self.output_directory, overwrite=True)
        yield from results


def load_or_train_classifier(args: argparse.Namespace, corpus_name: str, model_spec: str) -> TextClassifier:
    """Load a model from the `args.models` cache. On a cache miss, train it with the default recipe first.

    `model_spec` has the syntax of `hybridtc compare --model`, such as "sa-sgru skip=false".
    """
    model_directory = args.models / corpus_name / model_spec
    if not model_directory.exists():
        train_set, _ = read_corpus(args.data, corpus_name)
        model_name, settings = parse_model_specification(model_spec)
        classifier = TextClassifier(model_name, args.vectors, settings=settings)
        classifier.fit(train_set.texts, train_set.labels).save_pretrained(model_directory)
    return TextClassifier.from_pretrained(model_directory)


def write_table(results_directory: Path, name: str, table: Table) -> None:
    """Print `table` as Markdown and write it to `name.md`, which the documentation includes."""
    header, *rows = table
    alignments = ["---"] + ["--:"] * (len(header) - 1)
    markdown = "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in [header, alignments, *rows])
    (results_directory / f"{name}.md").write_text(markdown, encoding="utf-8")
    print(f"{name}\n\n{markdown}")


def get_image_path(results_directory: Path, name: str) -> Path:
    """Return a path in the documentation for the default results directory, and in `results_directory` otherwise."""
    directory = IMAGE_DIRECTORY if results_directory.samefile(RESULTS_DIRECTORY) else results_directory
    return directory / f"{name}.png"


def run_parts(description: str | None, parts: Mapping[str, Callable[[argparse.Namespace, Path], Table]]) -> None:
    """Parse the command line, run the parts that `--parts` selects, and write one table for each.

    Args:
        description: The script's help text.
        parts: Maps each `--parts` value to a function of the parsed arguments and a temporary directory.
    """
    parser = create_parser(description)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    args = parser.parse_args()
    set_num_threads(args.threads)
    for name in args.parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_table(args.results, name.replace("_", "-"), parts[name](args, Path(temporary_directory)))
