"""Reproduce the tables of the SA-SGRU, SMNN and SCNN papers. It takes hours, and an interrupted run resumes.

    python examples/benchmarks/papers.py --data CORPORA

Without --data it runs the studies whose corpora are on the Hub: AG News, IMDB and R8.
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from operator import call
from pathlib import Path

from harness import HUB_DATASETS, TimedCandidate, create_parser, read_corpus, sample_rows, set_num_threads
from paper_tables import write_tables
from studies import REVIEW_TRANSFER_CORPUS, STUDIES, Study

from hybridtc.comparison.candidates import NetworkCandidate
from hybridtc.comparison.trials import Trial, run_trials
from hybridtc.data.corpus import Corpus

MULTI_SEED_LIMIT_SECONDS = 120  # a model whose first trial takes this much CPU time trains with only one seed


def read_merged_splits(data_directory: Path | None, corpus_name: str) -> Corpus:
    train_set, test_set = read_corpus(data_directory, corpus_name)
    return replace(train_set, texts=train_set.texts + test_set.texts, labels=train_set.labels + test_set.labels)


def read_study_data(study: Study, data_directory: Path | None) -> tuple[Corpus, Corpus]:
    """Return the training and test sets of `study`."""
    if study.corpus_name == REVIEW_TRANSFER_CORPUS:
        return read_merged_splits(data_directory, "imdb"), read_merged_splits(data_directory, "movie_reviews")
    train_set, test_set = read_corpus(data_directory, study.corpus_name)
    return sample_rows(train_set, round(study.train_fraction * len(train_set))), test_set


def run_candidate_trials(study: Study, candidate: NetworkCandidate, args: argparse.Namespace) -> list[Trial]:
    """Return one trial for each seed."""
    train_set, test_set = read_study_data(study, args.data)
    if study.paper == "scnn":
        # The paper plots test accuracy at each epoch. It keeps the last epoch, so the test set selects nothing.
        candidate.validation = test_set
    trials = []
    for seed in range(args.seeds):
        store = study.open_store(args.results)
        trial, *_ = run_trials(train_set, test_set, [TimedCandidate(candidate)], [seed], store)
        print(study.corpus_name, trial["name"], seed, trial["accuracy"], trial["cpu_seconds"], flush=True)
        trials.append(trial)
        if trials[0]["cpu_seconds"] >= MULTI_SEED_LIMIT_SECONDS:
            break
    return trials


def create_jobs(study: Study, args: argparse.Namespace) -> Iterator[Callable[[], object]]:
    """Yield a job for each model of `study`."""
    for candidate in study.create_candidates(args.vectors).values():
        yield partial(run_candidate_trials, study, candidate, args)


def main() -> None:
    default_names = [name for name, study in STUDIES.items() if not study.is_slow]
    parser = create_parser(__doc__)
    parser.add_argument(
        "--studies", nargs="*", default=default_names, choices=STUDIES, help="pass no value to only write the tables"
    )
    parser.add_argument("--seeds", type=int, default=3, help="seed count for models that train in under two minutes")
    parser.add_argument("--jobs", type=int, default=1, help="number of parallel processes, each with --threads threads")
    args = parser.parse_args()

    available_names = [name for name in args.studies if args.data or STUDIES[name].corpus_name in HUB_DATASETS]
    if skipped_names := [name for name in args.studies if name not in available_names]:
        print(f"Skipping studies whose corpus is not on the Hub: {', '.join(skipped_names)}. Pass --data to run them.")
    jobs = [job for name in available_names for job in create_jobs(STUDIES[name], args)]
    with ProcessPoolExecutor(
        args.jobs, get_context("spawn"), initializer=set_num_threads, initargs=(args.threads,)
    ) as pool:
        list(pool.map(call, jobs))
    write_tables(args.results)


if __name__ == "__main__":
    main()
