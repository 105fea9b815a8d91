"""The common output of all readers: a table of named columns, streamed in blocks of rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from hybridtc.errors import HybridtcError

Block = Mapping[str, Any]  # maps each column name to a list or an Arrow array

MAX_BLOCK_ROWS = 16_384
_MAX_BLOCK_CELLS = 4_000_000
MAX_BLOCK_CHARACTERS = 1_000_000
_MAX_COLUMNS = 25_000
_MAX_SAMPLE_SIZE = 1000
_SIZE_CHECK_INTERVAL = 64  # in rows; measuring every row would be much slower


@dataclass
class Table:
    """A re-iterable source of rows.

    Attributes:
        name: The name for messages and the model card, so never a full path.
        columns: The column names.
        iter_blocks: Returns a new iterator over the blocks, starting at the first row.
        row_count: The number of rows, if it is known before iterating.
        class_names: The class names of each `ClassLabel` column.
        hub_id: The repository id, if the source is a Hub dataset.
        header: Whether the file has a header row. None for a format with named fields, such as JSON.
        notes: Descriptions of the settings that the reader inferred, for the log.
    """

    name: str
    columns: list[str]
    iter_blocks: Callable[[], Iterator[Block]]
    row_count: int | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    hub_id: str | None = None
    header: bool | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def first_block(self) -> Block:
        return next(self.iter_blocks(), None) or {name: [] for name in self.columns}

    def get_sample(self, column: str) -> list[Any]:
        """Return up to `_MAX_SAMPLE_SIZE` evenly spaced cells of `column` from the first block."""
        cells = self.first_block[column]
        stride = len(cells) // _MAX_SAMPLE_SIZE + 1
        return to_list(cells[::stride])


def validate_column_count(name: str, column_count: int) -> None:
    if column_count > _MAX_COLUMNS:
        raise HybridtcError(f"{name} exceeds the limit of {_MAX_COLUMNS:,} columns: remove the unused columns.")


def to_list(column: Any) -> list[Any]:
    """Convert an Arrow array to a list. Return any other `column` unchanged."""
    if hasattr(column, "to_pylist"):  # not `isinstance`, since reading other formats does not import pyarrow
        try:
            return column.to_pylist()
        except OverflowError as error:
            raise HybridtcError(
                f"A column of type {column.type} has a value that Python cannot represent ({error}): "
                "cast it to strings, or write .parquet."
            ) from error
    return column.tolist() if isinstance(column, np.ndarray) else column


def batch_rows[Row](rows: Iterable[Row], column_count: int, get_cells: Callable[[Row], Any]) -> Iterator[list[Row]]:
    """Group `rows` into lists with approximately bounded numbers of rows, cells and characters."""
    max_rows = min(MAX_BLOCK_ROWS, _MAX_BLOCK_CELLS // column_count)
    batch: list[Row] = []
    character_count = 0
    for row in rows:
        batch.append(row)
        if len(batch) % _SIZE_CHECK_INTERVAL == 1:
            character_count += _SIZE_CHECK_INTERVAL * sum(len(cell) for cell in get_cells(row) if isinstance(cell, str))
            if len(batch) > max_rows or character_count > MAX_BLOCK_CHARACTERS:
                yield batch
                batch = []
                character_count = 0
    if batch:
        yield batch


def group_into_blocks(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[Block]:
    """Transpose `rows` into blocks of bounded size."""
    for batch in batch_rows(rows, len(columns), iter):
        yield {name: [row[index] for row in batch] for index, name in enumerate(columns)}


def concatenate_tables(name: str, shards: Sequence[Table]) -> Table:
    """Concatenate the rows of `shards`, which must have the same columns, in any order."""
    first = shards[0]
    for shard in shards:
        if set(shard.columns) != set(first.columns) or shard.class_names != first.class_names:
            raise HybridtcError(
                f"{first.name} and {shard.name} in {name} have different columns or class names, "
                "so they cannot be concatenated: use the same header in each, or pass a single file."
            )

    def iter_blocks() -> Iterator[Block]:
        for block in chain.from_iterable(shard.iter_blocks() for shard in shards):
            yield block if list(block) == first.columns else {column: block[column] for column in first.columns}

    row_counts = [shard.row_count for shard in shards if shard.row_count is not None]
    row_count = sum(row_counts) if len(row_counts) == len(shards) else None
    source_note = f"rows from {first.name}"
    if len(shards) > 1:
        source_note += f" and {len(shards) - 1:,} more file(s)"
    notes = [source_note, *first.notes]
    return Table(name, first.columns, iter_blocks, row_count, first.class_names, header=first.header, notes=notes)
