"""Write the tables and the plot of speed.py from its stored results."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from harness import MODEL_NAMES, Table, get_image_path, write_table
from matplotlib.figure import Figure

CORPORA = ("ag_news", "banking77", "trec", "r8", "sst2", "imdb")
NO_EXIT_SUFFIX = ", no early exit"
THREAD_COUNTS = (1, 2)
MODEL_COLOR = "#0b6bcb"
BASELINE_COLOR = "#666666"


def get_results_path(results_directory: Path, num_threads: int) -> Path:
    return results_directory / f"speed-{num_threads}.jsonl"


class SpeedResults:
    """The records that speed.py wrote for each of `THREAD_COUNTS`."""

    def __init__(self, results_directory: Path) -> None:
        self.records = {}
        for num_threads in THREAD_COUNTS:
            lines = get_results_path(results_directory, num_threads).read_text().splitlines()
            self.records[num_threads] = [json.loads(line) for line in lines]

    def get_value(self, field: str, num_threads: int = 1, /, **filters: str) -> float:
        """Return `field` from the first record that matches all of `filters`."""
        return next(record[field] for record in self.records[num_threads] if record.items() >= filters.items())

    def get_throughputs(self, **filters: str) -> np.ndarray:
        """Return the throughput that matches `filters`, for each of `THREAD_COUNTS`."""
        return np.array([self.get_value("rate", num_threads, **filters) for num_threads in THREAD_COUNTS])

    def get_predictions(self, corpus_name: str) -> dict[str, dict[str, Any]]:
        """Return each system's record for a corpus, with an array of rates: one for each of `THREAD_COUNTS`."""
        return {
            record["model"]: record | {"rate": self.get_throughputs(corpus=corpus_name, model=record["model"])}
            for record in self.records[1]
            if record.get("corpus") == corpus_name
        }


def format_values(values: Iterable[float], format_spec: str) -> str:
    return " / ".join(format(value, format_spec) for value in values)


def format_percent(fraction: float | None, digits: int = 1) -> str:
    return "" if fraction is None else f"{100 * fraction:.{digits}f}"


def build_peer_table(records: dict[str, dict[str, Any]]) -> Table:
    yield ["", "accuracy, %", "texts that reach the network, %", "texts/s", "÷ model2vec", "two threads ÷ one"]
    for name, record in sorted(records.items(), key=lambda item: -item[1]["rate"][0]):
        rates = record["rate"]
        yield [
            name,
            format_percent(record["accuracy"]),
            format_percent(record["network_fraction"], 0),
            format_values(rates, ",.0f"),
            format_values(rates / records["model2vec"]["rate"], ".2f" if rates[0] > 1000 else ".4f"),
            f"{rates[1] / rates[0]:.2f}",
        ]


def build_corpus_table(results: SpeedResults) -> Table:
    systems = MODEL_NAMES[0], MODEL_NAMES[0] + NO_EXIT_SUFFIX, "model2vec"
    yield [
        "corpus",
        "accuracy, %: SA-SGRU / no early exit / model2vec",
        "texts that reach the network, %",
        "texts/s",
        "÷ model2vec",
        "no early exit ÷ model2vec",
    ]
    ratios = []
    for corpus_name in CORPORA:
        ours, no_exit, model2vec = map(results.get_predictions(corpus_name).get, systems)
        ratios.append([ours["rate"] / model2vec["rate"], no_exit["rate"] / model2vec["rate"]])
        yield [
            corpus_name,
            " / ".join(format_percent(record["accuracy"]) for record in (ours, no_exit, model2vec)),
            format_percent(ours["network_fraction"], 0),
            format_values(ours["rate"], ",.0f"),
            *(format_values(ratio, ".2f") for ratio in ratios[-1]),
        ]
    yield ["geometric mean", "", "", "", *(format_values(mean, ".2f") for mean in np.exp(np.log(ratios).mean(0)))]


def plot_accuracy_against_throughput(records: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, record in records.items():
        if record["accuracy"] is not None and not name.endswith(NO_EXIT_SUFFIX):
            point = (record["rate"][0], 100 * record["accuracy"])
            color = MODEL_COLOR if name in MODEL_NAMES else BASELINE_COLOR
            axes.scatter(*point, color=color)
            x_offset, alignment = (-6, "right") if point[0] < records["model2vec"]["rate"][0] else (6, "left")
            axes.annotate(name, point, (x_offset, -3), textcoords="offset points", ha=alignment, color=color)
    bert_throughput = records["distilbert"]["rate"][0]
    axes.axvline(bert_throughput, color=BASELINE_COLOR, linestyle=":")
    axes.text(
        bert_throughput * 1.1, 0.03, "DistilBERT's speed", transform=axes.get_xaxis_transform(), color=BASELINE_COLOR
    )
    axes.set(xscale="log", xlabel="texts a second, on one thread", ylabel="accuracy on AG News, %")
    axes.margins(0.12)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def write_tables(results_directory: Path) -> None:
    results = SpeedResults(results_directory)
    peer_records = results.get_predictions(CORPORA[0])
    write_table(results_directory, "peers", build_peer_table(peer_records))
    write_table(results_directory, "predict", build_corpus_table(results))
    figure = plot_accuracy_against_throughput(peer_records)
    figure.savefig(get_image_path(results_directory, "speed"), dpi=110)
