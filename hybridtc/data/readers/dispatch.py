"""Format detection: opens the DATA argument with the matching reader."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from python_calamine import CalamineError

from hybridtc.data.read_options import ReadOptions
from hybridtc.data.readers import text_files
from hybridtc.data.readers.delimited import read_delimited
from hybridtc.data.readers.directories import (
    DELIMITED_SUFFIXES,
    JSON_LINES_SUFFIXES,
    JSON_SUFFIXES,
    SPREADSHEET_SUFFIXES,
    TABLE_SUFFIXES,
    select_files,
)
from hybridtc.data.readers.json_files import read_json
from hybridtc.data.readers.spreadsheets import read_spreadsheet
from hybridtc.data.table import Block, Table, concatenate_tables
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.utils.compression import COMPRESSED_SUFFIXES, READ_ERRORS, open_decompressed
from hybridtc.utils.hub import is_hub_repo_id

_UNSUPPORTED_FORMATS = {
    suffix: description
    for description, suffixes in {
        "YAML, such as Rasa's training data": (".yml", ".yaml"),
        "XML or HTML": (".xml", ".html", ".htm"),
        "Weka's ARFF": (".arff",),
        "CoNLL token annotations": (".conll", ".conllu"),
        "a spaCy DocBin": (".spacy",),
        "a Python pickle": (".pkl", ".pickle"),
        "an SQLite database": (".db", ".sqlite", ".sqlite3"),
        "an Arrow or Feather file": (".arrow", ".feather"),
        "a PDF or word processor document": (".pdf", ".doc", ".docx", ".odt", ".rtf"),
        "a word vector file for --vectors, such as word2vec's": (".bin", ".vec"),
    }.items()
    for suffix in suffixes
}
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_JSON_PREFIX = re.compile(r'(\[\s*)?\{\s*"')


def split_source(source: str) -> tuple[str, str | None]:
    """Split `NAME@SPLIT` into its parts. The split is None if there is no `@`, or `source` is an existing path."""
    if "@" not in source or Path(source).expanduser().exists():
        return source, None
    name, _, split = source.rpartition("@")
    return name, split


@contextmanager
def open_table(source: str, splits: Sequence[str], options: ReadOptions) -> Iterator[Table]:
    """Open a data source as a table, which is readable until the context exits.

    Args:
        source: A file, `DIRECTORY[@SPLIT]`, `-` for standard input, or a Hub dataset as
            `OWNER/NAME[:CONFIGURATION][@SPLIT]`.
        splits: The split names to try, in order of preference, if `source` has splits and does not specify one.
        options: The read options.

    Raises:
        HybridtcError: If `source` is missing, malformed or ambiguous. Iterating over the table can also raise it.
    """
    source, split = split_source(source)
    with ExitStack() as exit_stack:
        with _translate_errors(source, options.encoding):
            table = _open_source(source, [split] if split else splits, options, exit_stack)

        def iter_blocks() -> Iterator[Block]:
            with _translate_errors(source, options.encoding):
                yield from table.iter_blocks()

        yield replace(table, iter_blocks=iter_blocks)


def _import_arrow_readers() -> Any:
    """Import pyarrow only for the formats that need it, since it adds a tenth to the time of a short prediction."""
    from hybridtc.data.readers import arrow

    return arrow


def _get_arrow_error_type() -> type[Exception]:
    return getattr(sys.modules.get("pyarrow"), "ArrowException", OSError)


@contextmanager
def _translate_errors(source: str, encoding: str | None) -> Iterator[None]:
    """Re-raise decoding and parsing errors as `HybridtcError`."""
    try:
        yield
    except HybridtcError:
        raise
    except UnicodeError as error:
        if encoding is not None:
            raise HybridtcError(
                f"{source} cannot be decoded with --encoding {encoding} ({summarize_error(error)}): "
                "pass another encoding, or omit the option to detect it."
            ) from error
        raise HybridtcError(
            f"{source} is not text in a single encoding ({summarize_error(error)}): "
            "convert it to UTF-8, or pass --encoding."
        ) from error
    except RecursionError as error:
        raise HybridtcError(f"{source} is nested too deeply: flatten its rows.") from error
    except (*READ_ERRORS, CalamineError, _get_arrow_error_type()) as error:
        raise HybridtcError(
            f"{source} cannot be read ({summarize_error(error)}): check that it is not truncated or corrupt."
        ) from error


def _open_source(source: str, splits: Sequence[str], options: ReadOptions, exit_stack: ExitStack) -> Table:
    path = Path(source).expanduser()
    if source == "-":
        return _read_file("standard input", _spool_to_disk(sys.stdin.buffer, exit_stack), options, exit_stack)
    if path.is_dir():
        return _read_directory(path, splits, options, exit_stack)
    if path.is_file():
        return _read_file(path.name, path, options, exit_stack)
    if path.exists():  # a pipe
        stream = exit_stack.enter_context(path.open("rb"))
        return _read_file(path.name, _spool_to_disk(stream, exit_stack), options, exit_stack)
    has_file_suffix = path.suffix.lower() in (*TABLE_SUFFIXES, *_UNSUPPORTED_FORMATS, ".txt")
    if not has_file_suffix and is_hub_repo_id(source.partition(":")[0]):
        return _import_arrow_readers().read_hub_dataset(source, splits)
    raise HybridtcError(
        f"There is no file or directory {source!r}: check the path, or pass a Hub dataset as OWNER/NAME."
    )


def _spool_to_disk(stream: IO[bytes], exit_stack: ExitStack, suffix: str = "") -> Path:
    """Copy `stream` to a temporary file, because readers make multiple passes."""
    directory = exit_stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    path = Path(directory, f"data{suffix}")
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return path


def _read_directory(path: Path, splits: Sequence[str], options: ReadOptions, exit_stack: ExitStack) -> Table:
    if (path / "state.json").exists() or (path / "dataset_dict.json").exists():
        return _import_arrow_readers().read_saved_dataset(path, splits)
    name = path.resolve().name
    directory, files, are_documents = select_files(path, splits)
    if are_documents:
        return text_files.read_documents(name, directory, files, options.encoding)
    shards = [_read_file(file.as_posix(), directory / file, options, exit_stack) for file in files]
    return concatenate_tables(name, shards)


def _read_file(name: str, path: Path, options: ReadOptions, exit_stack: ExitStack) -> Table:
    suffix = path.suffix.lower()
    if suffix in COMPRESSED_SUFFIXES:
        with path.open("rb") as compressed:
            inner_name, stream = open_decompressed(path.name, compressed)
            suffix = Path(inner_name).suffix.lower()
            path = _spool_to_disk(stream, exit_stack, suffix)
    if suffix in _UNSUPPORTED_FORMATS:
        raise HybridtcError(
            f"{name} is {_UNSUPPORTED_FORMATS[suffix]}, which is not a supported data format: "
            "pass a CSV, JSON Lines, Excel or Parquet file with a text column."
        )
    with path.open("rb") as stream:
        magic = stream.read(4)
    if suffix == ".parquet" or magic == _PARQUET_MAGIC:
        return _import_arrow_readers().read_parquet(name, path)
    if suffix in SPREADSHEET_SUFFIXES or magic == _ZIP_MAGIC:
        return read_spreadsheet(name, path, options)

    encoding = options.encoding or text_files.detect_encoding(path, name)
    table = _read_text_file(name, suffix, text_files.make_text_opener(path, encoding), options)
    if options.encoding is None and not encoding.startswith("utf"):
        table.notes.append(f"encoding {encoding}")
    return table


def _read_text_file(name: str, suffix: str, open_text: text_files.TextOpener, options: ReadOptions) -> Table:
    with open_text() as stream:
        prefix = stream.read(65_536).lstrip()
    has_delimited_suffix = suffix in DELIMITED_SUFFIXES
    if suffix in JSON_SUFFIXES or (not has_delimited_suffix and _JSON_PREFIX.match(prefix)):
        return read_json(name, open_text, options, has_lines_suffix=suffix in JSON_LINES_SUFFIXES)
    if not has_delimited_suffix and text_files.FASTTEXT_LABEL.search(prefix):
        return text_files.read_fasttext(name, open_text)
    table = read_delimited(name, open_text, options, may_be_plain_text=not has_delimited_suffix)
    return table or text_files.read_lines(name, open_text)
