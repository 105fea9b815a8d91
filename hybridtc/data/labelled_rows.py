"""Streaming the labelled rows of a table."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hybridtc.data.cell_parsing import drop_unlabelled_rows, extract_texts
from hybridtc.data.column_detection import detect_label_columns, detect_text_columns, find_columns, log_detected_columns
from hybridtc.data.label_reader import LabelReader
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.table import Table
from hybridtc.utils.console import create_progress_bar, logger


class LabelledRows(NamedTuple):
    """Rows that have a label.

    Attributes:
        row_numbers: The position of each among all data rows, from 1.
        baseline_texts: The same rows as a baseline model reads them, which may be from other columns.
    """

    texts: list[str]
    labels: list[Any]
    row_numbers: np.ndarray
    baseline_texts: list[str]

    @classmethod
    def from_columns(
        cls, texts: list[str], labels: list[Any], baseline_texts: list[str] | None = None, start_index: int = 0
    ) -> Self:
        """Select the rows whose label is not missing. `start_index` is the number of rows before these."""
        indices, labels = drop_unlabelled_rows(list(range(len(texts))), labels)
        texts, baseline_texts = ([column[index] for index in indices] for column in (texts, baseline_texts or texts))
        return cls(texts, labels, np.array(indices, np.int64) + start_index + 1, baseline_texts)


def read_labelled_rows(
    table: Table, options: ReadOptions, baseline_columns: Sequence[str] = ()
) -> Iterator[LabelledRows]:
    """Yield one block at a time. `baseline_columns` are used if the table has them, and no option names others."""
    text_columns = detect_text_columns(table, options)
    baseline_columns = [] if options.text_columns else find_columns(table, baseline_columns)
    label_reader = LabelReader(table, detect_label_columns(table, text_columns, options), options)
    row_count = labelled_count = 0
    with create_progress_bar() as progress:
        task = progress.add_task("Evaluating", total=table.row_count)
        for block in table.iter_blocks():
            labels = label_reader.resolve_labels(label_reader.read_cells(block))
            baseline_texts = extract_texts(block, baseline_columns) if baseline_columns else None
            rows = LabelledRows.from_columns(extract_texts(block, text_columns), labels, baseline_texts, row_count)
            if rows.labels:
                yield rows
            row_count, labelled_count = row_count + len(labels), labelled_count + len(rows.labels)
            progress.update(task, completed=row_count)
    log_detected_columns(table, text_columns, label_reader.get_notes())
    if not labelled_count:
        raise label_reader.make_no_labels_error()
    if labelled_count < row_count:
        logger.warning("%s row(s) have no label and are skipped.", f"{row_count - labelled_count:,}")
