"""Write the tables and plots of papers.py from its stored trials."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from harness import NOT_RUN, Table, get_image_path, write_table
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from studies import STUDIES, TRAIN_FRACTIONS, Study

from hybridtc.comparison.trials import Trial

MAIN_STUDIES = ("sa-sgru-ag_news", "sa-sgru-imdb", "sa-sgru-r8", "smnn-thucnews", "scnn-reviews", "scnn-bbc")
SWEEP_AXIS_LABELS = {"lengths": "tokens read", "kernels": "kernel widths", "hidden-sizes": "units of the GRU"}
EPOCH_PLOT_TITLES = {"scnn-sigmoid": "reviews, sigmoid", "scnn-softmax": "reviews, softmax", "scnn-bbc": "BBC"}
PUBLISHED_TRAIN_SIZES = {"sa-sgru-ag_news": 120_000, "smnn-thucnews": 180_000}
MACRO_METRICS = {"precision": "macro_precision", "recall": "macro_recall", "F1": "macro_f1"}


def read_paper_trials(study: Study, results_directory: Path) -> dict[str, list[Trial]]:
    """Return the `paper` preset's trials by model title, with one trial for each seed."""
    trials = study.open_store(results_directory).trials.values()
    return {
        title: [trial for trial in trials if trial["name"] == candidate.names[0]]
        for title, candidate in study.create_candidates(vectors="none").items()
    }


def format_mean(trials: list[Trial], field: str, format_spec: str = ",.0f", scale: float = 1) -> str:
    """Format the mean of `field`, or return an empty string if no trial has a value for it."""
    values = [trial[field] for trial in trials if trial[field] is not None]
    return format(scale * fmean(values), format_spec) if values else ""


def format_percentage(trials: list[Trial], field: str) -> str:
    return format_mean(trials, field, ".1f", scale=100)


def format_accuracy(trials: list[Trial]) -> str:
    """Format the mean accuracy in percent, with the standard deviation if there are several trials."""
    if not trials:
        return NOT_RUN
    mean = format_percentage(trials, "accuracy")
    if len(trials) == 1:
        return mean
    return f"{mean} ± {100 * stdev(trial['accuracy'] for trial in trials):.1f}"


def describe_corpus(study_name: str, trials: list[Trial]) -> str:
    """Return the corpus name, with a note if `trials` used fewer training rows than the paper."""
    description = STUDIES[study_name].corpus_name.replace("_to_", " to ")
    if trials and study_name in PUBLISHED_TRAIN_SIZES:
        fraction = trials[0]["rows"] / PUBLISHED_TRAIN_SIZES[study_name]
        if fraction < 1:
            description += f", **with {fraction:.0%} of the paper's training rows**"
    return description


def build_main_table(results_directory: Path) -> Table:
    yield ["", "corpus", "published", "`paper`"]
    for study_name in MAIN_STUDIES:
        study = STUDIES[study_name]
        trials_by_title = read_paper_trials(study, results_directory)
        for (title, trials), published in zip(trials_by_title.items(), study.published_accuracies, strict=False):
            if title.startswith(study.paper.upper()):
                description = describe_corpus(study_name, trials)
                yield [title, description, f"{published:.2f}", format_accuracy(trials)]


def build_variant_table(results_directory: Path) -> Table:
    yield ["", "validation", "test"]
    for title, trials in read_paper_trials(STUDIES["readings"], results_directory).items():
        yield [title, format_percentage(trials, "validation"), format_accuracy(trials)]


def build_study_table(study: Study, results_directory: Path) -> Table:
    trials_by_title = read_paper_trials(study, results_directory)
    metric_columns = MACRO_METRICS if study.paper == "smnn" else {}
    cost_columns = {"parameters": "parameters"} if study.paper == "scnn" else {}
    if all(trial["device"] == "cpu" for trials in trials_by_title.values() for trial in trials):
        cost_columns["training, s"] = "cpu_seconds"
    yield ["", "published", "accuracy", *metric_columns, *cost_columns]

    published_by_title = dict(zip(study.model_specs, study.published_accuracies, strict=False))
    for title, trials in trials_by_title.items():
        published = published_by_title.get(title)
        yield [
            title,
            "" if published is None else f"{published:.2f}",
            format_accuracy(trials),
            *(format_percentage(trials, field) for field in metric_columns.values()),
            *(format_mean(trials, field) for field in cost_columns.values()),
        ]


def needs_study_table(study: Study, results_directory: Path) -> bool:
    if not study.is_slow:
        return len(study.published_accuracies) > 2
    # Studies share stores, so trials of a single model do not show that this study has started.
    trained_model_count = sum(bool(trials) for trials in read_paper_trials(study, results_directory).values())
    return trained_model_count > 1


def create_subplots(column_count: int, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure((3.3 * column_count, 3), layout="constrained")
    subplots = list(figure.subplots(1, column_count, sharey=sharey))
    subplots[0].set_ylabel("accuracy, %")
    for axes in subplots:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, subplots


def plot_accuracy(axes: Axes, trials_by_x: Mapping[Any, list[Trial]], label: str | None = None) -> None:
    """Plot a line through the mean accuracies, and a marker for each seed."""
    accuracies_by_x = {x: [100 * trial["accuracy"] for trial in trials] for x, trials in trials_by_x.items() if trials}
    (line,) = axes.plot(list(accuracies_by_x), list(map(fmean, accuracies_by_x.values())), label=label)
    for x, accuracies in accuracies_by_x.items():
        axes.scatter([x] * len(accuracies), accuracies, s=12, color=line.get_color())


def plot_sweeps(results_directory: Path) -> Figure:
    figure, subplots = create_subplots(len(SWEEP_AXIS_LABELS), sharey=True)
    for axes, (study_name, axis_label) in zip(subplots, SWEEP_AXIS_LABELS.items(), strict=True):
        plot_accuracy(axes, read_paper_trials(STUDIES[study_name], results_directory))
        axes.set_xlabel(axis_label)
    return figure


def plot_epoch_curves(results_directory: Path) -> Figure:
    """Plot the accuracy of each model's first seed against the epoch."""
    figure, subplots = create_subplots(len(EPOCH_PLOT_TITLES))
    for axes, (study_name, plot_title) in zip(subplots, EPOCH_PLOT_TITLES.items(), strict=True):
        for title, trials in read_paper_trials(STUDIES[study_name], results_directory).items():
            history = trials[0]["history"] if trials else []
            axes.plot([entry["epoch"] for entry in history], [100 * entry["score"] for entry in history], label=title)
        axes.set(xlabel="epoch", title=plot_title)
        axes.xaxis.get_major_locator().set_params(integer=True)
    subplots[-1].legend(frameon=False)
    return figure


def plot_learning_curves(results_directory: Path) -> Figure:
    """Plot the accuracy against the training set size."""
    figure, subplots = create_subplots(len(PUBLISHED_TRAIN_SIZES))
    for axes, (study_name, published_size) in zip(subplots, PUBLISHED_TRAIN_SIZES.items(), strict=True):
        study = STUDIES[study_name]
        subsets = [study._replace(train_fraction=fraction) for fraction in TRAIN_FRACTIONS]
        curve = [read_paper_trials(subset, results_directory)[study.paper.upper()] for subset in subsets]
        plot_accuracy(axes, {trials[0]["rows"]: trials for trials in curve if trials}, label="paper")
        axes.scatter(published_size, study.published_accuracies[0], s=60, c="black", marker="*", label="published")
        axes.set(xscale="log", xlabel="training rows", title=f"{study.paper}, {study.corpus_name}")
    subplots[-1].legend(frameon=False)
    return figure


def write_tables(results_directory: Path) -> None:
    write_table(results_directory, "papers/main", build_main_table(results_directory))
    write_table(results_directory, "papers/readings", build_variant_table(results_directory))
    for study_name, study in STUDIES.items():
        if needs_study_table(study, results_directory):
            write_table(results_directory, f"papers/{study_name}", build_study_table(study, results_directory))
    for name, plot in {"sweeps": plot_sweeps, "epochs": plot_epoch_curves, "growth": plot_learning_curves}.items():
        plot(results_directory).savefig(get_image_path(results_directory, name), dpi=100)
