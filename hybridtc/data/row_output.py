"""Output that has the input's own columns, and then ours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridtc.data.column_detection import find_output_columns, normalize_name
from hybridtc.data.table import Block, Table, to_list


def append_columns(block: Block, columns: Block) -> dict[str, Any]:
    """Return `block` and then `columns`, with a prefix if that is needed to keep the names distinct."""
    input_names, prefix = set(map(normalize_name, block)), ""
    while input_names.intersection(prefix + name for name in columns):
        prefix += "predicted_"
    return {**block} | {prefix + name: values for name, values in columns.items()}


def gather_rows(table: Table, row_numbers: np.ndarray) -> dict[str, list[Any]]:
    """Return the rows of `table` that have these numbers, which count from 1, in that order.

    Any columns that an earlier `audit`, `suggest` or `evaluate` added are left out, since they are outdated.
    """
    outdated_columns = find_output_columns(table.columns)
    order = np.argsort(row_numbers)
    sorted_indices, start = row_numbers[order] - 1, 0
    columns: dict[str, list[Any]] = {name: [] for name in table.columns if name not in outdated_columns}
    for block in table.iter_blocks():
        end = start + len(block[table.columns[0]])
        indices = sorted_indices[slice(*sorted_indices.searchsorted([start, end]))] - start
        for name, cells in columns.items():
            column = block[name]
            cells += to_list(column.take(indices)) if hasattr(column, "take") else map(column.__getitem__, indices)
        start = end
    positions = order.argsort().tolist()
    return {name: [cells[position] for position in positions] for name, cells in columns.items()}


def append_records(table: Table, records: Sequence[Mapping[str, Any]], names: Sequence[str]) -> dict[str, Any]:
    """Return, for each record, the row of `table` that its `row` numbers, and then its fields `names`."""
    columns = {name: [record.get(name) for record in records] for name in names}
    return append_columns(gather_rows(table, np.array(columns["row"], np.int64)), columns)
