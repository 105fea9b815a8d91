"""Compare the accuracy of hybridtc with its peers, on all training rows and on ten rows a class.

    python examples/benchmarks/accuracy.py --data CORPORA  # train and store the trials; an interrupted run resumes
    python examples/benchmarks/accuracy.py                 # write the tables from the stored trials

A part that is named after a model or a peer trains it on all rows. The other parts use ten rows a class:

    few-labels          the five peers
    few-labels-sa-sgru  the default model
    unlabelled          the default model, with up to 10,000 unlabelled rows
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from accuracy_tables import (
    CORPORA,
    FEW_LABEL_CORPORA,
    FEW_LABEL_SEEDS,
    TFIDF_NAMES,
    UNLABELLED_NAME,
    open_few_label_store,
    write_tables,
)
from harness import MODEL_NAMES, TimedCandidate, create_parser, open_trial_store, read_corpus, set_num_threads

from hybridtc.comparison.candidates import Candidate, NetworkCandidate, TfidfSvmCandidate
from hybridtc.comparison.trials import Trial, run_trials
from hybridtc.data.corpus import Corpus
from hybridtc.training.options import TrainingOptions

PEER_PARTS = ("tf-idf", "potion", "minilm", "model2vec", "fasttext")
FEW_LABEL_PARTS = ("few-labels", "few-labels-sa-sgru", "unlabelled")
PARTS = (*MODEL_NAMES, *PEER_PARTS, *FEW_LABEL_PARTS)
ROWS_PER_CLASS = 10
MAX_UNLABELLED_ROWS = 10_000
LOGGED_FIELDS = ("data", "rows", "name", "seed", "accuracy", "macro_f1", "seconds")


def create_candidates(part: str, args: argparse.Namespace) -> list[Candidate]:
    """Return the candidates of one `--parts` value. The optional dependencies of a peer are imported on demand."""
    match part:
        case "few-labels":
            return [candidate for peer in PEER_PARTS for candidate in create_candidates(peer, args)]
        case "few-labels-sa-sgru":
            return create_candidates("sa-sgru", args)
        case "unlabelled":
            return [NetworkCandidate(UNLABELLED_NAME, TrainingOptions("sa-sgru", args.vectors))]
        case "tf-idf":
            return [TfidfSvmCandidate(TFIDF_NAMES[0]), TfidfSvmCandidate(TFIDF_NAMES[1], keep_punctuation=False)]
        case "potion" | "minilm":
            from embedding_baselines import EmbeddingCandidate, load_encoder

            return [EmbeddingCandidate(part, load_encoder(part, args.models))]
        case "fasttext" | "model2vec":
            from external_baselines import FastTextCandidate, Model2VecCandidate

            return [FastTextCandidate() if part == "fasttext" else Model2VecCandidate(args.static_model)]
        case _:
            return [NetworkCandidate(part, TrainingOptions(part, args.vectors))]


def sample_few_labels(corpus: Corpus, seed: int, include_unlabelled: bool = False) -> Corpus:
    """Return `ROWS_PER_CLASS` random rows of each class, in their original order.

    Args:
        corpus: A single-label corpus.
        seed: Selects the labelled rows.
        include_unlabelled: Whether to add unlabelled texts: a sample of `MAX_UNLABELLED_ROWS` rows that is the same for
            every seed, less the labelled rows.
    """
    labels = np.array(corpus.labels)
    row_order = np.random.default_rng(seed).permutation(len(corpus))
    is_labelled = np.zeros(len(corpus), bool)
    for label in np.unique(labels):
        is_labelled[row_order[labels[row_order] == label][:ROWS_PER_CLASS]] = True
    sample = corpus.select_rows(is_labelled)
    if not include_unlabelled:
        return sample
    is_sampled = np.random.default_rng(0).permutation(len(corpus)) < MAX_UNLABELLED_ROWS
    return replace(sample, unlabelled_texts=list(compress(corpus, is_sampled & ~is_labelled)))


def run_few_label_part(
    part: str, corpus_name: str, train_set: Corpus, test_set: Corpus, args: argparse.Namespace
) -> Iterator[Trial]:
    store = open_few_label_store(args.results, corpus_name)
    candidates = [TimedCandidate(candidate) for candidate in create_candidates(part, args)]
    for seed in FEW_LABEL_SEEDS:
        sample = sample_few_labels(train_set, seed, include_unlabelled=part == "unlabelled")
        yield from run_trials(sample, test_set, candidates, [seed], store)


def run_all_rows_part(
    part: str, corpus_name: str, train_set: Corpus, test_set: Corpus, args: argparse.Namespace
) -> Iterator[Trial]:
    seed_count = args.seeds if part == "sa-sgru" and corpus_name != "imdb" else 1
    output_directory = args.models / corpus_name / part if part in MODEL_NAMES else None
    candidates = [TimedCandidate(candidate, output_directory) for candidate in create_candidates(part, args)]
    return run_trials(train_set, test_set, candidates, range(seed_count), open_trial_store(args.results, corpus_name))


def log_trials(trials: Iterable[Trial]) -> None:
    for trial in trials:
        print(*(trial[field] for field in LOGGED_FIELDS), flush=True)


def run_benchmark(args: argparse.Namespace) -> None:
    for corpus_name in args.corpora:
        train_set, test_set = read_corpus(args.data, corpus_name)
        for part in args.parts:
            if part not in FEW_LABEL_PARTS:
                log_trials(run_all_rows_part(part, corpus_name, train_set, test_set, args))
            elif corpus_name in FEW_LABEL_CORPORA:
                log_trials(run_few_label_part(part, corpus_name, train_set, test_set, args))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--seeds", type=int, default=3, help="seed count for SA-SGRU on all rows; imdb uses one")
    args = parser.parse_args()
    set_num_threads(args.threads)
    if args.data:
        run_benchmark(args)
    else:
        write_tables(args.results)


if __name__ == "__main__":
    main()
