"""`hybridtc evaluate`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from hybridtc.cli import options
from hybridtc.cli.display import print_metrics


def evaluate(
    model: options.Model,
    data: options.Data,
    text_columns: options.TextColumns = None,
    label_columns: options.LabelColumns = None,
    label_separator: options.LabelSeparator = None,
    exact_labels: options.ExactLabels = False,
    header: options.Header = None,
    encoding: options.Encoding = None,
    as_json: options.Json = False,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE.html", help="Also write an HTML report of metrics, plots and errors."),
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="OLD_MODEL", help="Compare with this model, or any Hugging Face text classifier.")
    ] = None,
    fail_if_worse: Annotated[
        bool,
        Option("--fail-if-worse", help="Exit with status 1 if MODEL is significantly worse, or too few rows can tell."),
    ] = False,
    output_path: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the rows on which the baseline differs.")
    ] = None,
    thread_count: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Evaluate a model on labelled texts."""
    options.validate_html_suffix(report_path, "--report")
    if baseline is None and (fail_if_worse or output_path):
        raise BadParameter("it requires --baseline.", param_hint="--fail-if-worse" if fail_if_worse else "--output")

    from hybridtc.data.labelled_rows import read_labelled_rows
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.data.readers.directories import TEST_SPLITS
    from hybridtc.data.readers.dispatch import open_table
    from hybridtc.data.row_output import append_records
    from hybridtc.evaluation.baseline_comparison import CHANGE_FIELDS, validate_verdict
    from hybridtc.evaluation.runner import run_evaluation
    from hybridtc.serialization.loading import load_predictor
    from hybridtc.training.baseline import load_baseline

    options.validate_output_is_not_input(report_path, data)
    predictor = load_predictor(model, device, options.TABLE_BYTES)
    predictor.thread_count = thread_count
    read_options = ReadOptions(text_columns or [], label_columns or [], header, encoding, label_separator, exact_labels)
    read_options = read_options.with_config(predictor.config)
    scorer = None if baseline is None else load_baseline(baseline, device)
    with (
        nullcontext() if output_path is None else options.open_output(output_path, data) as write_block,
        open_table(data, TEST_SPLITS, read_options) as table,
    ):
        blocks = read_labelled_rows(table, read_options, () if scorer is None else scorer.text_columns)
        metrics = run_evaluation(predictor, blocks, table.name, report_path, scorer)
        if write_block is not None:
            write_block(append_records(table, metrics["baseline"]["changed_rows"], CHANGE_FIELDS))
    if as_json:
        print(json.dumps(metrics), flush=True)
    else:
        print_metrics(metrics)
    if fail_if_worse:
        validate_verdict(metrics["baseline"])
