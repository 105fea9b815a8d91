"""Readers for Arrow-backed sources: Parquet files, saved `datasets` directories and Hub datasets.

`datasets` is imported lazily, so that prediction on other formats avoids its import time.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from hybridtc.data.readers.directories import select_split
from hybridtc.data.table import MAX_BLOCK_CHARACTERS, MAX_BLOCK_ROWS, Block, Table
from hybridtc.errors import HybridtcError, summarize_error

_AVAILABLE_CONFIGURATIONS = re.compile(r"available configs: \[(.*)\]|BuilderConfig .* Available: \[(.*)\]")


def _convert_to_blocks(batches: Iterable[Any]) -> Iterator[Block]:
    return (dict(zip(batch.column_names, batch.columns, strict=True)) for batch in batches)


def _get_class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` or list-of-`ClassLabel` column, from the `datasets` schema metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {}
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        item_feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if item_feature.get("_type") == "ClassLabel":
            class_names[column] = item_feature["names"]
    return class_names


def _count_block_rows(row_count: int, byte_count: int) -> int:
    return min(max(MAX_BLOCK_CHARACTERS * row_count // max(byte_count, 1), 64), MAX_BLOCK_ROWS)


def read_parquet(name: str, path: Path) -> Table:
    with parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        row_count = file.metadata.num_rows
        byte_count = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))

    def iter_blocks() -> Iterator[Block]:
        if not row_count:  # an empty block still has the columns' types
            yield from _convert_to_blocks([schema.empty_table()])
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield from _convert_to_blocks(
                file.iter_batches(_count_block_rows(row_count, byte_count), use_threads=False)
            )

    return Table(name, schema.names, iter_blocks, row_count, _get_class_names(schema))


def _convert_dataset(name: str, dataset: Any, splits: Sequence[str]) -> Table:
    if isinstance(dataset, dict):
        dataset = dataset[select_split(name, dataset, splits)]

    def iter_blocks() -> Iterator[Block]:
        return _convert_to_blocks(
            dataset.with_format("arrow").iter(_count_block_rows(len(dataset), dataset.data.nbytes))
        )

    return Table(name, dataset.column_names, iter_blocks, len(dataset), _get_class_names(dataset.features.arrow_schema))


def read_saved_dataset(directory: Path, splits: Sequence[str]) -> Table:
    """Read a directory that was written by `save_to_disk`."""
    import datasets

    return _convert_dataset(directory.resolve().name, datasets.load_from_disk(str(directory)), splits)


def read_hub_dataset(source: str, splits: Sequence[str]) -> Table:
    """Read the Hub dataset `source`, which has the form `OWNER/NAME[:CONFIGURATION]`."""
    import datasets

    repository, _, configuration = source.partition(":")
    try:
        dataset = datasets.load_dataset(repository, configuration or None)
    except Exception as error:  # `datasets` raises many exception types, from several libraries
        if match := _AVAILABLE_CONFIGURATIONS.search(str(error)):
            raise HybridtcError(
                f"{repository} has the configurations {match[1] or match[2]:.600}: "
                f"select one as {repository}:CONFIGURATION."
            ) from error
        raise HybridtcError(
            f"{source!r} is not a file or directory, and could not be loaded from the Hub ({summarize_error(error)}): "
            "check the name, which has the form OWNER/NAME[:CONFIGURATION][@SPLIT], and the connection."
        ) from error
    table = _convert_dataset(source, dataset, splits)
    table.hub_id = repository
    return table
