"""The Parquet writer."""

from collections.abc import Iterable
from itertools import accumulate, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from hybridtc.data.table import Block
from hybridtc.errors import HybridtcError, summarize_error


def _convert_column(column: Any) -> Any:
    """Return an Arrow array. The usual columns avoid `pa.array`, which imports pandas: 45 MB, and 0.3 seconds."""
    if isinstance(column, np.ndarray):
        data = np.packbits(column, bitorder="little") if column.dtype == bool else np.ascontiguousarray(column)
        return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, pa.py_buffer(data)])
    if isinstance(column, list) and set(map(type, column)) <= {str}:
        cells = list(map(str.encode, column))
        offsets = np.fromiter(accumulate(map(len, cells), initial=0), np.int32, len(cells) + 1)
        return pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(b"".join(cells)))
    return pa.array(column) if isinstance(column, list) else column


def _build_table(block: Block) -> pa.Table:
    columns = {}
    for name, column in block.items():
        try:
            columns[name] = _convert_column(column)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise HybridtcError(
                f"Parquet requires one type per column, and none fits the column {name!r} "
                f"({summarize_error(error)}): write .jsonl or .csv."
            ) from error
    return pa.table(columns)


def write_parquet(path: Path, blocks: Iterable[Block]) -> None:
    """Write a Parquet file. A block that changes a column's type starts a new part, and the parts are then merged."""
    schemas: dict[Path, pa.Schema] = {}
    try:
        for schema, tables in groupby(map(_build_table, blocks), key=attrgetter("schema")):
            part_path = path.with_name(f"{path.name}.{len(schemas)}")
            schemas[part_path] = schema
            _write_tables(part_path, schema, tables)
        if len(schemas) == 1:
            part_path.replace(path)
            return
        schema = pa.unify_schemas(list(schemas.values()), promote_options="permissive")
        batches = (batch for part_path in schemas for batch in parquet.ParquetFile(part_path).iter_batches())
        _write_tables(path, schema, (batch.cast(schema) for batch in batches))
    except UnicodeError as error:
        raise HybridtcError(
            "A cell contains an unpaired surrogate, which Parquet cannot store: write .jsonl or .csv."
        ) from error
    except pa.ArrowNotImplementedError as error:  # such as a column of empty JSON objects
        raise HybridtcError(
            f"Parquet cannot store a column ({summarize_error(error)}): write .jsonl or .csv."
        ) from error
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise HybridtcError(
            f"Parquet requires one type per column ({summarize_error(error)}): write .jsonl or .csv."
        ) from error


def _write_tables(path: Path, schema: pa.Schema, tables: Iterable[Any]) -> None:
    # A small dictionary page makes a column of free text fall back to plain encoding early.
    with parquet.ParquetWriter(path, schema, dictionary_pagesize_limit=1 << 16) as writer:
        for table in tables:
            writer.write(table)
