"""Write the tables of accuracy.py from its stored trials."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from harness import MODEL_NAMES, NOT_RUN, Table, open_trial_store, write_table

from hybridtc.comparison.candidates import NO_SHORTCUT_SUFFIX
from hybridtc.comparison.trials import TrialStore, summarize_trials

SINGLE_LABEL_CORPORA = ("ag_news", "imdb", "thucnews", "banking77", "trec", "sst2", "r8", "bbc", "movie_reviews")
MULTI_LABEL_CORPUS = "go_emotions"
CORPORA = (*SINGLE_LABEL_CORPORA, MULTI_LABEL_CORPUS)
FEW_LABEL_CORPORA = ("banking77", "ag_news", "trec", "r8", "sst2", "bbc")
FEW_LABEL_SEEDS = (0, 1, 2)
TFIDF_NAMES = ("tf-idf + svm", "tf-idf + svm, words alone")
UNLABELLED_NAME = "sa-sgru + unlabelled"

type Summary = dict[str, dict[str, Any]]  # the rows of `summarize_trials` for one corpus, by candidate name
type Columns = Mapping[str, Sequence[str]]  # candidate names by column title; a column shows their best score

PEER_COLUMNS = {name: [name] for name in ("potion", "minilm", "model2vec")} | {
    TFIDF_NAMES[0]: list(TFIDF_NAMES),
    "fasttext": ["fasttext"],
}
ALL_ROWS_COLUMNS = {name: [name] for name in MODEL_NAMES} | PEER_COLUMNS
FEW_LABEL_COLUMNS = {name: [name] for name in ("sa-sgru", UNLABELLED_NAME)} | PEER_COLUMNS
NO_SHORTCUT_COLUMNS = {name: [name + NO_SHORTCUT_SUFFIX] for name in MODEL_NAMES}


def open_few_label_store(results_directory: Path, corpus_name: str) -> TrialStore:
    return open_trial_store(results_directory, f"{corpus_name}-few-labels")


def summarize_store(store: TrialStore, min_seed_count: int = 1) -> Summary:
    """Return the mean results of the candidates that have at least `min_seed_count` trials."""
    return {row["name"]: row for row in summarize_trials(store.trials.values()) if row["seeds"] >= min_seed_count}


def get_scores(summary: Summary, columns: Columns, metric: str = "accuracy") -> list[float | None]:
    """Return each column's `metric` in percent, or None for a column that has not been run."""
    return [
        max((100 * summary[name][metric] for name in names if name in summary), default=None)
        for names in columns.values()
    ]


def compute_column_means(rows: Iterable[Sequence[float | None]]) -> list[float | None]:
    """Return each column's mean, or None for a column with a missing score."""
    return [None if None in column else fmean(column) for column in zip(*rows, strict=True)]


def format_score(score: float | None) -> str:
    return NOT_RUN if score is None else f"{score:.1f}"


def build_score_table(summaries: Mapping[str, Summary], columns: Columns) -> Table:
    """Yield the accuracy on each single-label corpus, the mean, and the macro F1 on the multi-label corpus, if any."""
    yield ["", *columns]
    scores = {name: get_scores(summary, columns) for name, summary in summaries.items() if name != MULTI_LABEL_CORPUS}
    scores["mean"] = compute_column_means(scores.values())
    if MULTI_LABEL_CORPUS in summaries:
        scores[f"{MULTI_LABEL_CORPUS}, macro F1"] = get_scores(summaries[MULTI_LABEL_CORPUS], columns, "macro_f1")
    for title, row in scores.items():
        yield [title, *map(format_score, row)]


def build_cost_table(stores: Mapping[str, TrialStore]) -> Table:
    names = [name for name in ALL_ROWS_COLUMNS if name != "minilm"]  # its times depend on the embedding cache
    yield ["", *names]
    for corpus_name, store in stores.items():
        cells = []
        for name in names:
            trial = next((trial for trial in store.trials.values() if trial["name"] == name), None)
            cells.append(NOT_RUN if trial is None else f"{trial['cpu_seconds']:.0f} s, {trial['megabytes']:.0f} MB")
        yield [corpus_name, *cells]


def build_calibration_table(summaries: Mapping[str, Summary]) -> Table:
    yield ["", "calibration error of sa-sgru"]
    for corpus_name in SINGLE_LABEL_CORPORA:
        error = summaries[corpus_name].get("sa-sgru", {}).get("calibration_error")
        yield [corpus_name, NOT_RUN if error is None else f"{error:.3f}"]


def write_tables(results_directory: Path) -> None:
    stores = {name: open_trial_store(results_directory, name) for name in CORPORA}
    summaries = {name: summarize_store(store) for name, store in stores.items()}
    # Each seed selects a different sample, so only means over all seeds are comparable.
    few_label_summaries = {
        name: summarize_store(open_few_label_store(results_directory, name), len(FEW_LABEL_SEEDS))
        for name in FEW_LABEL_CORPORA
    }
    tables = {
        "accuracy": build_score_table(summaries, ALL_ROWS_COLUMNS),
        "few-labels": build_score_table(few_label_summaries, FEW_LABEL_COLUMNS),
        "no-shortcut": build_score_table(summaries, NO_SHORTCUT_COLUMNS),
        "cost": build_cost_table(stores),
        "calibration": build_calibration_table(summaries),
    }
    for name, table in tables.items():
        write_table(results_directory, name, table)
