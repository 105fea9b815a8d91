"""`hybridtc predict`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from hybridtc.cli import options
from hybridtc.utils.atomic_write import write_file_atomically


def predict(
    model: options.Model,
    data: options.Data,
    output_path: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the input rows and their predictions to a .csv, .tsv, .xlsx, .jsonl or .parquet file.",
        ),
    ] = None,
    text_columns: options.TextColumns = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    top_k: Annotated[int | None, Option(metavar="K", min=1, help="Also output the K most probable labels.")] = None,
    keep_columns: Annotated[
        bool, Option("--keep-columns", help="On standard output, also print the input's columns other than the text.")
    ] = False,
    thread_count: options.Threads = None,
    device: options.Device = "cpu",
) -> None:
    """Predict labels or values, as JSON Lines on standard output or in a file."""
    from hybridtc.data.column_detection import detect_text_columns, log_detected_columns
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.data.readers.directories import TEST_SPLITS
    from hybridtc.data.readers.dispatch import open_table
    from hybridtc.data.writers import format_json_lines, get_writer
    from hybridtc.inference.table_prediction import predict_table
    from hybridtc.serialization.loading import load_predictor

    options.validate_output_is_not_input(output_path, data)
    write_blocks = None if output_path is None else get_writer(output_path)
    predictor = load_predictor(model, device, options.TABLE_BYTES)
    predictor.thread_count = thread_count
    read_options = ReadOptions(text_columns or [], header=header, encoding=encoding, needs_labels=False)
    read_options = read_options.with_config(predictor.config)
    with open_table(data, TEST_SPLITS, read_options) as table:
        text_columns = detect_text_columns(table, read_options)
        log_detected_columns(table, text_columns)
        other_columns = [name for name in table.columns if keep_columns and name not in text_columns]
        kept_columns = other_columns if output_path is None else table.columns
        with closing(predict_table(predictor, table, text_columns, kept_columns, top_k)) as blocks:
            if output_path is None or write_blocks is None:
                sys.stdout.writelines(format_json_lines(block, ascii_only=True) for block in blocks)
                sys.stdout.flush()
            else:
                with write_file_atomically(output_path) as temporary_path:
                    write_blocks(temporary_path, blocks)
