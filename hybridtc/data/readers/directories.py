"""Selection of the data files in a directory: the shards of one split, or one document per file."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from hybridtc.errors import HybridtcError, format_values
from hybridtc.utils.compression import COMPRESSED_SUFFIXES
from hybridtc.utils.console import logger

# Split names, in order of preference.
TRAINING_SPLITS = ("train",)
VALIDATION_SPLITS = ("validation", "dev", "test", "train")
TEST_SPLITS = ("test", "validation", "dev", "train")

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *JSON_LINES_SUFFIXES)
DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
TABLE_SUFFIXES = (*SPREADSHEET_SUFFIXES, *JSON_SUFFIXES, *DELIMITED_SUFFIXES, *COMPRESSED_SUFFIXES, ".parquet")
_DOCUMENT_SUFFIXES = (".txt", ".text", ".md", ".eml", "")

_SPLIT_ALIASES = {name: name for name in TEST_SPLITS} | {
    "training": "train",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
}
_METADATA_FILE = re.compile(r"(readme|licen[cs]e|dataset_infos?)(\.\w+)?", re.IGNORECASE)
# A shard number, with the optional total and hash that `datasets` appends. Version and fold numbers do not match.
_SHARD_NUMBER = re.compile(r"(?<![v\d])(?<!fold)(?<!fold[_-])\d+(-of-\d+(-[0-9a-f]+)?)?", re.IGNORECASE)


class FileSelection(NamedTuple):
    directory: Path
    files: list[Path]  # relative to `directory`
    are_documents: bool  # whether each file is one text instead of a table


def select_split(name: str, available: Collection[str], preferred: Sequence[str]) -> str:
    """Return the first `preferred` split that is `available`. "train" is a fallback only if it is the only split."""
    allows_train = preferred[0] == "train" or len(available) == 1
    for split in preferred:
        if split in available and (split != "train" or allows_train):
            logger.info("Reading the %r split of %s.", split, name)
            return split
    raise HybridtcError(
        f"{name} has no {preferred[0]!r} split: "
        f"append @SPLIT to its name, where SPLIT is one of {format_values(available)}."
    )


def select_files(directory: Path, splits: Sequence[str]) -> FileSelection:
    """Select the files to read from `directory`, given the split names in order of preference.

    Raises:
        HybridtcError: If there are no data files, the split is missing, or the files are not shards of one table.
    """
    subdirectories = [path for path in directory.iterdir() if path.is_dir() and not _is_hidden(path.name)]
    # Every subdirectory must be a split: `train/` next to `bus/` and `car/` is a class.
    if subdirectories and all(path.name.lower() in _SPLIT_ALIASES for path in subdirectories):
        split_directories = {_SPLIT_ALIASES[path.name.lower()]: path for path in subdirectories}
        directory = split_directories[select_split(str(directory), split_directories, splits)]
        splits = ()

    files = _list_files(directory)
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    documents = [file for file in files if file.suffix.lower() in _DOCUMENT_SUFFIXES]
    if not tables and 2 * sum(bool(_get_split(Path(file.name))) for file in documents) >= len(documents):
        tables, documents = documents, []  # files such as train.txt and test.txt are tables

    if splits and (available_splits := sorted(set(map(_get_split, tables)) - {""})):
        split = select_split(str(directory), available_splits, splits)
        tables = [file for file in tables if _get_split(file) == split]
    elif len(documents) > len(tables):
        if skipped_count := len(files) - len(documents):
            logger.warning("Skipping %d file(s) in %s that are not text documents.", skipped_count, directory)
        return FileSelection(directory, documents, are_documents=True)
    if not tables:
        raise HybridtcError(f"The directory {directory} contains no data files: pass the path of a data file.")
    _validate_shards(directory, tables)
    # Sorting by length first puts shard 2 before shard 10.
    return FileSelection(directory, sorted(tables, key=lambda file: (len(str(file)), file)), are_documents=False)


def _list_files(directory: Path) -> list[Path]:
    """List the relative paths of all files under `directory`, except hidden files and top-level metadata files."""
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return sorted(
        file
        for file in files
        if not any(map(_is_hidden, file.parts)) and not (len(file.parts) == 1 and _METADATA_FILE.fullmatch(file.name))
    )


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "~$"))  # "~$" marks an Excel lock file


def _get_split(file: Path) -> str:
    """Return the last split name in the path `file`, or an empty string if there is none."""
    words = reversed(re.findall("[a-z]+", file.as_posix().lower()))
    return next((_SPLIT_ALIASES[word] for word in words if word in _SPLIT_ALIASES), "")


def _validate_shards(directory: Path, files: Sequence[Path]) -> None:
    """Check that `files` have one parent directory, differ only in a shard number, and are complete."""
    if len({(file.parent, _SHARD_NUMBER.sub("0", file.name)) for file in files}) > 1:
        raise HybridtcError(
            f"{directory} contains {format_values(map(Path.as_posix, files), 6)}, "
            "which are not numbered shards of one table: pass a single file."
        )
    match = re.search(r"\d-of-(\d+)", files[0].name)
    if match and (expected_count := int(match[1])) != len(files):
        raise HybridtcError(f"{directory} contains {len(files)} of {expected_count} shards: add the missing shards.")
