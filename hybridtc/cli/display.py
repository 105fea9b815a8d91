"""Human-readable tables on standard output."""

import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hybridtc.constants import METRIC_TITLES
from hybridtc.errors import format_values
from hybridtc.utils.atomic_write import get_directory_megabytes
from hybridtc.utils.console import escape_control_characters

if TYPE_CHECKING:
    from hybridtc.evaluation.explanation import Explanation
    from hybridtc.models.base import TextModel
    from hybridtc.training.audit import LabelAudit

_REDIRECTED_WIDTH = 200  # columns, when standard output is not a terminal
_MAX_LISTED_WORDS = 10


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) >= 1e-4 or not value else f"{value:.1e}"
    if type(value) is int:  # excludes bool
        return f"{value:,}"
    return escape_control_characters(str(value))


def _format_field_name(name: str) -> str:
    return METRIC_TITLES.get(name) or name.replace("_", " ")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], show_header: bool = True) -> None:
    """Print a table with right-aligned numeric columns. Cells are not parsed as Rich markup."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_header=show_header, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_numeric = all(isinstance(row[index], int | float | None) for row in rows)
        table.add_column(_format_field_name(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else _REDIRECTED_WIDTH).print(table)


def print_metrics(metrics: dict[str, Any]) -> None:
    """Print the per-label and overall metrics from `Evaluator.compute_metrics`."""
    if label_metrics := metrics.get("labels"):
        column_names = ["decided rows" if name == "answered" else name for name in next(iter(label_metrics.values()))]
        print_table(["label", *column_names], ([label, *row.values()] for label, row in label_metrics.items()))
        print()

    names = [name for name in metrics if name not in ("labels", "unseen", "levels", "baseline")]
    unseen_metrics = metrics["unseen"]
    if metrics["seen_rows"] and unseen_metrics:
        rows = ([_format_field_name(name), metrics[name], unseen_metrics.get(name)] for name in names)
        print_table(["", "all rows", "unseen rows"], rows)
    else:
        print_table(["", ""], ([_format_field_name(name), metrics[name]] for name in names), show_header=False)
    if levels := metrics.get("levels"):
        names = ["level", "accuracy", "macro_f1", "micro_f1"]
        print()
        print_table(names, ([level[name] for name in names] for level in levels))
    if comparison := metrics.get("baseline"):
        print()
        _print_baseline_comparison(comparison)


def _print_baseline_comparison(comparison: dict[str, Any]) -> None:
    changes = comparison["changed_rows"]
    differences = {_format_field_name(name): row for name, row in comparison["metrics"].items()}
    differences |= {f"F1 of {name}": row for name, row in comparison["labels"].items()}
    if differences:
        rows = (
            [
                name,
                row["baseline"],
                row["model"],
                f"{row['difference']:+.4f}",
                "{:+.4f} to {:+.4f}".format(*row["interval"]),
            ]
            for name, row in differences.items()
        )
        print_table(["", "baseline", "model", "difference", "95% interval"], rows)
        print()
    summary = [
        [
            "compared rows",
            f"{comparison['rows']:,}, without {comparison['excluded_rows']:,} that either model was trained on",
        ]
    ]
    for change in ("better", "worse"):
        numbers = [row["row"] for row in changes if row["change"] == change]
        summary.append(
            [f"rows that got {change}", f"{len(numbers):,}" + (f": {format_values(numbers)}" if numbers else "")]
        )
    print_table(["", ""], [*summary, [f"against {comparison['name']}", comparison["verdict"]]], show_header=False)


def print_audit(result: LabelAudit, path: Path) -> None:
    error_count = sum(row["likely_error"] for row in result.rows)
    conflict_count = sum(row["conflicting_row"] is not None for row in result.rows)
    rows = [
        ["ranked rows", f"{len(result.rows):,}, in {path}"],
        ["likely errors", f"{error_count:,}"],
        ["rows with a conflicting duplicate", f"{conflict_count:,}"],
        ["pairs of overlapping labels", f"{len(result.overlaps):,}"],
    ]
    print_table(["", ""], rows, show_header=False)
    if result.overlaps:
        print()
        print_table(
            ["label", "overlaps with", "AUC"], ([*map(str, each["labels"]), each["auc"]] for each in result.overlaps)
        )


def print_calibration(config: Any) -> None:
    calibration = config.calibration
    rows = [["temperature", calibration["temperature"]], *_list_validation_rows(config)]
    if "precision" in calibration:
        rows.append([f"confidence threshold for precision {calibration['precision']:g}", calibration["min_score"]])
    print_table(["", ""], rows, show_header=False)


def print_explanation(explanation: Explanation) -> None:
    """Print the label, the highlighted text, and the words with the largest absolute effects."""
    console = Console(soft_wrap=True, highlight=False, markup=False)
    console.print(f"{escape_control_characters(str(explanation.label))}  {_format_cell(explanation.score)}\n")
    console.print(explanation)
    print()
    top_words = sorted(explanation.words, key=lambda word: -abs(word.effect))[:_MAX_LISTED_WORDS]
    rows = (
        [explanation.text[word.start : word.end], word.effect, "skipped" if word.skipped else ""] for word in top_words
    )
    print_table(["word", "effect", ""], rows)


def print_comparison(summaries: Sequence[dict[str, Any]]) -> None:
    """Print one row for each summary from `summarize_trials`."""
    header = ["model", "accuracy", "std", "macro F1", "validation", "training s", "texts/s", "MB"]
    rows = []
    for summary in summaries:
        metrics = [summary[field] for field in ("accuracy", "spread", "macro_f1", "validation")]
        costs = [math.ceil(summary[field]) for field in ("seconds", "texts_per_second", "megabytes")]
        rows.append([summary["name"], *metrics, *costs])
    print_table(header, rows)


def _describe_unlabelled_rows(record: dict[str, Any]) -> str:
    if not record["used"]:
        return "not used: " + (
            "they raise the validation loss" if record["rows"] else "they are unlike the labelled rows"
        )
    teacher = record["teacher"]["name"] if record["teacher"] else "the model itself"
    return f"{record['rows']:,}, labelled by {teacher}; validation score without them {record['score_without']:.4f}"


def _list_validation_rows(config: Any) -> list[list[Any]]:
    rows, recipe = [], {} if config.calibration.get("refitted") else config.recipe
    main_metric_names = ("micro_f1" if config.multi_label else "accuracy", "macro_f1")
    if config.regression:
        main_metric_names = ("pearson", "rmse")
    validation_metrics = config.calibration.get("scores", {})
    for name in ("rows", *main_metric_names, "answered", "answered_precision"):
        if name in validation_metrics:
            cell = validation_metrics[name]
            if name == main_metric_names[0] and "score_interval" in config.calibration:
                cell = "{:.4f} (95% interval: {:.3f} to {:.3f})".format(cell, *config.calibration["score_interval"])
            elif name == "rows" and recipe.get("folds", 1) > 1:
                cell = f"{cell:,}, by cross-validation in {recipe['folds']} folds"
            rows.append([f"validation {_format_field_name(name)}", cell])
    for name, value in recipe.get("previous_scores", {}).items():
        if name in main_metric_names:
            rows.append([f"previous model's {_format_field_name(name)}, same rows", value])

    if precision := config.calibration.get("unsupported_precision"):
        rows.append([f"precision {precision:g}", "not supported by the validation set, so no row is decided"])
    return rows


def print_training_summary(model: TextModel, directory: Path) -> None:
    """Print the size, training statistics and validation metrics of `model`, which is saved in `directory`."""
    config = model.config
    recipe = config.recipe
    megabytes = get_directory_megabytes(directory)
    best_epoch = next(record["epoch"] for record in recipe["history"] if record.get("kept"))
    outputs = "regression" if config.regression else f"{config.num_labels} labels"
    epoch_summary = f"selected epoch {best_epoch} of {recipe['epochs']}"
    rows = [
        ["model", f"{config.model_type}, {outputs}, {megabytes:.1f} MB, in {directory}"],
        ["training", f"{recipe['rows']:,} rows, {recipe['seconds']:.0f} s, {epoch_summary}"],
        ["vectors", recipe["vectors"]],
    ]
    if unlabelled := recipe.get("unlabelled"):
        rows.append(["unlabelled rows", _describe_unlabelled_rows(unlabelled)])

    rows += _list_validation_rows(config)
    if distillation := recipe.get("distillation"):
        rows.append(
            [f"{'correlation' if config.regression else 'agreement'} with the teacher", distillation["agreement"]]
        )
        rows.append(["throughput", f"{distillation['speed_up']:,g} times the teacher's"])
    print_table(["", ""], rows, show_header=False)
