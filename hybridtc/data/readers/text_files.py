"""Encoding detection, and readers for formats without columns: plain lines, fastText, and one document per file."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any

import chardet

from hybridtc.data.table import Table, group_into_blocks
from hybridtc.errors import HybridtcError

TextOpener = Callable[[], IO[str]]

# Also matches a comma after the label, so that the comma is part of neither the label nor the text.
FASTTEXT_LABEL = re.compile(r"(?<![^\s,])__label__(\S+?)(?:\s*,(?=\s|__label__|$)|(?=\s|$))")
_UNLABELLED_DIRECTORIES = ("unsup", "unlabeled", "unlabelled")
_MAX_SAMPLE_BYTES = 10_000_000
_MAX_SAMPLE_LINES = 20
_MIN_ENCODING_CONFIDENCE = 0.04
_run_chardet = partial(
    chardet.detect,
    encoding_era=chardet.EncodingEra.ALL & ~(chardet.EncodingEra.LEGACY_REGIONAL | chardet.EncodingEra.MAINFRAME),
    exclude_encodings=["iso8859-15"],  # it would win ties against the much more common cp1252
    prefer_superset=True,
    compat_names=False,
    max_bytes=_MAX_SAMPLE_BYTES,
    no_match_encoding=None,
)


def detect_encoding(path: Path, name: str) -> str:
    """Detect the encoding of `path` with chardet. `name` identifies the file in the error message.

    Raises:
        HybridtcError: If the confidence is low, or the file mixes UTF-8 with another encoding.
    """
    with path.open("rb") as stream:
        sample = stream.read(_MAX_SAMPLE_BYTES)
    result = _run_chardet(sample)
    encoding = result["encoding"] or "utf-8"  # chardet also returns None for text with control characters
    if encoding.startswith("utf"):
        return encoding
    if sample.isascii() and not encoding.startswith("iso2022"):
        return "utf-8"  # non-ASCII text can follow the sample
    non_ascii_lines = list(islice(filterfalse(bytes.isascii, sample.splitlines()), _MAX_SAMPLE_LINES))
    utf8_line_count = sum(_run_chardet(line)["encoding"] == "utf-8" for line in non_ascii_lines)
    if result["confidence"] < _MIN_ENCODING_CONFIDENCE or 2 * utf8_line_count > len(non_ascii_lines):
        raise HybridtcError(
            f"{name} is not text in a single detectable encoding: convert it to UTF-8, or pass --encoding."
        )
    return encoding


def make_text_opener(path: Path, encoding: str) -> TextOpener:
    """Return a function that opens `path`. Lines end at CR, LF or CRLF and are not translated, as `csv` requires."""
    codec = "utf-8-sig" if encoding.lower().replace("-", "").replace("_", "") == "utf8" else encoding
    return lambda: path.open(encoding=codec, newline="")


def iter_lines(open_text: TextOpener) -> Iterator[str]:
    """Yield each line without its terminator. Unlike `str.splitlines`, this does not split at U+2028."""
    with open_text() as stream:
        for line in stream:
            yield line.rstrip("\r\n")


def read_lines(name: str, open_text: TextOpener) -> Table:
    """Read one text per line. Blank lines are kept, so that predictions align with line numbers."""
    columns = ["text"]
    return Table(name, columns, lambda: group_into_blocks(columns, zip(iter_lines(open_text), strict=True)))


def read_fasttext(name: str, open_text: TextOpener) -> Table:
    """Read fastText's format, in which labels are tokens with the prefix `__label__`."""
    is_multi_label = any(len(FASTTEXT_LABEL.findall(line)) > 1 for line in iter_lines(open_text))

    def iter_rows() -> Iterator[tuple[str, Any]]:
        for line in iter_lines(open_text):
            labels = FASTTEXT_LABEL.findall(line)
            text = FASTTEXT_LABEL.sub("", line).strip()
            if is_multi_label and (labels or text):
                yield text, labels
            else:
                yield text, labels[0] if labels else None

    columns = ["text", "label"]
    return Table(name, columns, lambda: group_into_blocks(columns, iter_rows()))


def read_documents(name: str, directory: Path, files: Sequence[Path], encoding: str | None) -> Table:
    """Read one text per file, labelled with its top-level subdirectory. `files` are relative to `directory`."""

    def iter_rows() -> Iterator[tuple[str, str, str | None]]:
        for file in files:
            path = directory / file
            is_labelled = len(file.parts) > 1 and file.parts[0].lower() not in _UNLABELLED_DIRECTORIES
            open_text = make_text_opener(path, encoding or detect_encoding(path, file.as_posix()))
            with open_text() as stream:
                yield file.as_posix(), stream.read(), file.parts[0] if is_labelled else None

    has_subdirectories = any(len(file.parts) > 1 for file in files)
    columns = ["file", "text", "label"] if has_subdirectories else ["file", "text"]
    return Table(name, columns, lambda: group_into_blocks(columns, iter_rows()), len(files))
