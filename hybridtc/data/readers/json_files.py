"""Reader for JSON and JSON Lines files."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hybridtc.data.column_detection import make_column_name, normalize_name
from hybridtc.data.read_options import ReadOptions
from hybridtc.data.readers.text_files import TextOpener, iter_lines
from hybridtc.data.table import Block, Table, batch_rows, validate_column_count
from hybridtc.errors import HybridtcError, format_values

Record = dict[str, Any]

_NON_SPACE = re.compile(r"\S")


def read_json(name: str, open_text: TextOpener, options: ReadOptions, has_lines_suffix: bool) -> Table:
    """Read JSON Lines, concatenated documents, or one document in a layout that `_extract_rows` supports."""
    nonblank_lines = (stripped for line in iter_lines(open_text) if (stripped := line.strip()))
    first_line = next(nonblank_lines, None)
    if first_line is None:
        raise HybridtcError(f"{name} is empty.")
    has_multiple_lines = next(nonblank_lines, None) is not None
    if first_line[0] + first_line[-1] in ("{}", '""') and (has_multiple_lines or has_lines_suffix):
        return _build_table(name, lambda: _parse_lines(name, open_text))
    with open_text() as stream:
        try:
            documents = list(_parse_documents(stream.read()))
        except json.JSONDecodeError as error:
            raise HybridtcError(
                f"Line {error.lineno:,} of {name} is not valid JSON ({error.msg}): fix the syntax."
            ) from error
    rows = _extract_rows(name, documents[0], options) if len(documents) == 1 else documents
    return _build_table(name, lambda: rows)


def _parse_documents(text: str) -> Iterator[Any]:
    """Parse concatenated JSON documents, such as the output of `jq`."""
    decoder = json.JSONDecoder()
    offset = 0
    while match := _NON_SPACE.search(text, offset):
        document, offset = decoder.raw_decode(text, match.start())
        yield document


def _extract_rows(name: str, document: Any, options: ReadOptions) -> list[Any]:
    """Return the rows of a list, of an object that wraps a list, of a pandas export, or of a single record."""
    if isinstance(document, list):
        return document
    expected_names = set(map(normalize_name, ("text", *options.column_names)))
    if not isinstance(document, dict) or any(
        isinstance(value, str) and normalize_name(key) in expected_names for key, value in document.items()
    ):
        return [document]
    if {"columns", "data"} <= document.keys():  # pandas' orient="split"
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    values = list(document.values())
    record_lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(record_lists) == 1:
        return record_lists[0]
    if values and all(isinstance(value, list) for value in values):
        if len(record_lists) > 1 or len(set(map(len, values))) > 1:
            raise HybridtcError(
                f"{name} contains the lists {format_values(document)}, which are not columns of one table: "
                "save one list in a separate file."
            )
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, values[0])):  # pandas' orient="index"
            return values
        # pandas' orient="columns"
        return [{column: cells.get(row_key) for column, cells in document.items()} for row_key in values[0]]
    return [document]


def _parse_lines(name: str, open_text: TextOpener) -> Iterator[Any]:
    for line_number, line in enumerate(iter_lines(open_text), 1):
        if line.strip():
            try:
                yield json.loads(line.removeprefix("\ufeff"))
            except (ValueError, RecursionError) as error:
                cause = "is nested too deeply" if isinstance(error, RecursionError) else "is not valid JSON"
                raise HybridtcError(f"Line {line_number:,} of {name} {cause}: fix or remove it.") from error


@dataclass
class _RecordBlock(Mapping[str, list[Any]]):
    """A block that builds each column on access, so that unused fields are never materialized."""

    records: list[Record]
    keys_by_column: dict[str, list[str]]

    def __getitem__(self, column: str) -> list[Any]:
        keys = self.keys_by_column[column]
        if len(keys) == 1:
            return [record.get(column) for record in self.records]
        return [next((record[key] for key in keys if key in record), None) for record in self.records]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys_by_column)

    def __len__(self) -> int:
        return len(self.keys_by_column)


def _build_table(name: str, iter_rows: Callable[[], Iterable[Any]]) -> Table:
    def iter_records() -> Iterator[Record]:
        for row_number, row in enumerate(iter_rows(), 1):
            if isinstance(row, str):
                yield {"text": row}
            elif isinstance(row, list):
                yield {make_column_name("", index): cell for index, cell in enumerate(row)}
            elif not isinstance(row, dict):
                raise HybridtcError(
                    f"Row {row_number:,} of {name} must be a JSON object with a text field, got {type(row).__name__}."
                )
            elif isinstance(row.get("data"), dict):  # Label Studio nests a task's fields under `data`
                yield row["data"] | row
            else:
                yield row

    # Any record can add a field, so collecting the keys takes a separate pass.
    keys: dict[str, Any] = {}
    row_count = 0
    for record in iter_records():
        keys.update(record)
        row_count += 1
        validate_column_count(name, len(keys))
    if not keys:
        raise HybridtcError(f"{name} is empty.")
    keys_by_column = _group_keys(keys, iter_records)

    def iter_blocks() -> Iterator[Block]:
        return (_RecordBlock(batch, keys_by_column) for batch in batch_rows(iter_records(), len(keys), dict.values))

    return Table(name, list(keys_by_column), iter_blocks, row_count)


def _group_keys(keys: Iterable[str], iter_records: Callable[[], Iterable[Record]]) -> dict[str, list[str]]:
    """Map each column to its keys. Keys with one normalized name form one column, unless they co-occur in a record."""
    keys_by_name: dict[str, list[str]] = {}
    for key in keys:
        keys_by_name.setdefault(normalize_name(key), []).append(key)
    keys_by_column: dict[str, list[str]] = {}
    for group in keys_by_name.values():
        if len(group) > 1 and any(len(record.keys() & group) > 1 for record in iter_records()):
            keys_by_column |= {key: [key] for key in group}
        else:
            keys_by_column[group[0]] = group
    return keys_by_column
