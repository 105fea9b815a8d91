"""`hybridtc suggest`."""

from typing import Annotated

from typer import Option

from hybridtc.cli import options
from hybridtc.utils.console import logger


def suggest(
    model: options.Model,
    data: options.Data,
    output_path: options.OutputFile,
    count: Annotated[int, Option(metavar="N", min=1, help="The number of rows to pick.")] = 100,
    text_columns: options.TextColumns = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    seed: options.Seed = 0,
    thread_count: options.Threads = None,
) -> None:
    """Pick the rows that are most worth labelling next."""
    from hybridtc.data.read_options import ReadOptions
    from hybridtc.data.readers.directories import TRAINING_SPLITS
    from hybridtc.data.readers.dispatch import open_table
    from hybridtc.evaluation.suggestion import suggest_from_table
    from hybridtc.serialization.loading import load_predictor

    with options.open_output(output_path, data, keep_backup=True) as write_block:
        predictor = load_predictor(model, table_bytes=options.TABLE_BYTES)
        predictor.thread_count = thread_count
        read_options = ReadOptions(text_columns or [], header=header, encoding=encoding, needs_labels=False)
        read_options = read_options.with_config(predictor.config)
        with open_table(data, TRAINING_SPLITS, read_options) as table:
            write_block(suggest_from_table(predictor, table, read_options, count, seed))
    logger.info("Fill in the labels in %s, and train on it.", output_path)
