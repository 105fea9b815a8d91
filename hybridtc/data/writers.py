"""Writers for CSV, TSV, JSON Lines, Parquet and Excel files."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hybridtc.data.table import Block, to_list
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.utils.console import logger

_MAX_EXCEL_ROWS = 1_048_576
_MAX_EXCEL_COLUMNS = 16_384
_MAX_EXCEL_CELL_CHARACTERS = 32_767
_MIN_EXCEL_MONTH = (1900, 3)  # Excel has no dates before 1900, and treats 1900 as a leap year
# Spreadsheets evaluate a cell that starts with =, +, @ or - as a formula, unless it is a number or only signs.
_FORMULA = re.compile(r"\s*(?![+-]\d+([.,]\d+)?([eE][+-]?\d+)?\Z|[+-]+\Z)[=+@\-\uff1d\uff0b\uff20\uff0d]")


def _iter_rows(blocks: Iterable[Block]) -> Iterator[tuple[Any, ...]]:
    """Yield the header, then every row."""
    for block_index, block in enumerate(blocks):
        if block_index == 0:
            yield tuple(block)
        yield from zip(*map(to_list, block.values()), strict=True)


def _replace_nonfinite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_nonfinite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_json(value: Any, ascii_only: bool = False, item_separator: str = ", ") -> str:
    """Serialize `value`, with null for NaN and infinity, which JSON cannot represent."""
    encode = partial(
        json.dumps, ensure_ascii=ascii_only, allow_nan=False, default=str, separators=(item_separator, ": ")
    )
    try:
        return encode(value)
    except ValueError:
        return encode(_replace_nonfinite(value))


def _serialize_nested(value: Any) -> Any:
    return _format_json(value) if isinstance(value, list | dict) else value


def _write_delimited(path: Path, blocks: Iterable[Block]) -> None:
    delimiter, escaped_count = "\t" if path.suffix.lower() == ".tsv" else ",", 0

    def format_cell(value: Any) -> str:
        """Format as `csv.writer` does, which is three times slower on long texts, since it visits each character."""
        nonlocal escaped_count
        if type(value) is not str:
            value = "" if value is None else str(_serialize_nested(value))
        elif not value[:1].isalnum() and _FORMULA.match(value):
            escaped_count += 1
            value = "'" + value
        if '"' in value or delimiter in value or "\n" in value or "\r" in value:
            return '"' + value.replace('"', '""') + '"'
        return value

    def format_column(column: Any) -> Iterable[str]:
        return map(str if isinstance(column, np.ndarray) else format_cell, to_list(column))

    # Without the byte-order mark, Excel decodes UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        for block_index, block in enumerate(blocks):
            rows = zip(*map(format_column, block.values()), strict=True)
            lines = map(delimiter.join, rows if block_index else chain([map(format_cell, block)], rows))
            file.write("\r\n".join([*lines, ""]))
    if escaped_count:
        logger.warning(
            "%s cell(s) that a spreadsheet would evaluate as formulas were prefixed with '. "
            "Other output formats leave them unchanged.",
            f"{escaped_count:,}",
        )


def format_json_lines(block: Block, ascii_only: bool) -> str:
    """Serialize `block` as JSON Lines. `ascii_only` makes it safe for any terminal."""
    keys = [_format_json(name, ascii_only).replace("%", "%%") for name in block]
    template = "{" + ", ".join(f"{key}: %s" for key in keys) + "}\n"
    columns = [_format_json_column(to_list(column), ascii_only) for column in block.values()]
    text = "".join(map(template.__mod__, zip(*columns, strict=True)))
    # `json` does not escape these characters, but some parsers treat them as line terminators.
    return text.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029").replace("\x85", r"\u0085")


def _format_json_column(values: list[Any], ascii_only: bool) -> list[str]:
    if not values or not {list, tuple, dict}.isdisjoint(map(type, values)):
        return [_format_json(value, ascii_only) for value in values]
    return _format_json(values, ascii_only, "\n")[1:-1].split("\n")  # several times faster than a call a row


def _write_json_lines(path: Path, blocks: Iterable[Block]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(format_json_lines(block, ascii_only=False) for block in blocks)


def _write_parquet(path: Path, blocks: Iterable[Block]) -> None:
    from hybridtc.data.parquet_writer import write_parquet  # which imports pyarrow

    write_parquet(path, blocks)


def _has_excel_type(value: Any) -> bool:
    """Return whether Excel can store `value` losslessly in a type other than string."""
    if isinstance(value, date):
        return (value.year, value.month) >= _MIN_EXCEL_MONTH and getattr(value, "tzinfo", None) is None
    if isinstance(value, int):
        return abs(value) < 1e15  # Excel keeps 15 significant digits
    return isinstance(value, time | None) or (isinstance(value, float) and math.isfinite(value))


def _write_excel(path: Path, blocks: Iterable[Block]) -> None:
    import xlsxwriter

    options = {
        "constant_memory": True,
        "tmpdir": path.parent,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    # Buffer the archive in memory: after a failed write, a `ZipFile` raises again when it is garbage-collected.
    archive = io.BytesIO()
    workbook = xlsxwriter.Workbook(archive, options)
    sheet = workbook.add_worksheet()
    for row_index, row in enumerate(_iter_rows(blocks)):
        for column_index, value in enumerate(map(_serialize_nested, row)):
            if value != value:  # NaN
                value = None
            if _has_excel_type(value):
                error_code = sheet.write(row_index, column_index, value)
            else:  # `write` would interpret some strings as formulas or links
                text = str(value).encode("utf-8", "backslashreplace").decode()
                error_code = sheet.write_string(row_index, column_index, text)
            if error_code:
                raise HybridtcError(
                    f"Row {row_index + 1:,} exceeds Excel's limits of {_MAX_EXCEL_ROWS:,} rows, "
                    f"{_MAX_EXCEL_COLUMNS:,} columns and {_MAX_EXCEL_CELL_CHARACTERS:,} characters per cell: "
                    "write .csv, .jsonl or .parquet."
                )
    try:
        workbook.close()
    except xlsxwriter.exceptions.XlsxFileError as error:
        if isinstance(error.args[0], OSError):  # such as a full disk
            raise error.args[0] from error
        raise OSError(summarize_error(error)) from error
    path.write_bytes(archive.getbuffer())


_WRITERS = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_excel,
}


def get_writer(path: Path) -> Callable[[Path, Iterable[Block]], None]:
    """Return the writer for the suffix of `path`. A writer takes a path and at least one block.

    Raises:
        HybridtcError: If the suffix is unsupported.
    """
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise HybridtcError(f"Cannot infer the output format of {path.name!r}: use one of {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]
