"""Parsers for vector files: GloVe text, and word2vec text and binary. The format is detected from the content."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched, chain
from typing import IO

import numpy as np

from hybridtc.errors import HybridtcError

_CHUNK_SIZE = 1 << 20  # bytes; reading in chunks limits the number of progress bar updates
_BLOCK_SIZE = 10_000  # rows
_WORD2VEC_HEADER = re.compile(rb"\s*(\d+)[ \t](\d+)[ \t\r]*\n")
_GENSIM_EXPORT_CALL = "save_word2vec_format('vectors.txt')"
_TEXT_EXPORT_FIX = "write a text file with a word and its values on each line, and pass that file"
# The signature, the name and the conversion instructions of each unsupported format.
_UNSUPPORTED_FORMATS = [
    (
        rb"\xba\x16\x4f\x2f",
        "a fastText model",
        "pass the .vec file that fastText writes with it, or the output of "
        f"gensim.models.fasttext.load_facebook_vectors(path).{_GENSIM_EXPORT_CALL}",
    ),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as a gensim model",
        f"load it with gensim, call {_GENSIM_EXPORT_CALL} on its KeyedVectors (a model's .wv), and pass that file",
    ),
    (rb"\x93NUMPY", "a NumPy .npy array, which has no words", _TEXT_EXPORT_FIX),
    (rb"PK\x03\x04", "a zip archive, such as a NumPy .npz file or a PyTorch checkpoint", _TEXT_EXPORT_FIX),
    (rb"\x89HDF", "an HDF5 file", _TEXT_EXPORT_FIX),
    (rb"SQLite format 3\0", "an SQLite database, such as a Magnitude file", _TEXT_EXPORT_FIX),
    (rb'(?s).{4}\0{4}\{"', "a safetensors file", "pass the model directory that contains it and its config.json"),
]

type VectorBlock = tuple[list[str], np.ndarray]  # words, and their float32 vectors


def parse_vectors(name: str, stream: IO[bytes]) -> Iterator[VectorBlock]:
    """Yield the rows of a vector file in blocks.

    Args:
        name: The file name, for error messages.
        stream: The decompressed content.

    Yields:
        The words of a block, and their vectors as float32 of shape `[num_words, dim]`.

    Raises:
        HybridtcError: If the file has a known format that is not supported.
        ValueError: If the file is malformed.
    """
    head = stream.read(_CHUNK_SIZE).removeprefix(b"\xef\xbb\xbf")
    for signature, format_name, fix in _UNSUPPORTED_FORMATS:
        if re.match(signature, head):
            raise HybridtcError(f"vectors={name!r} is {format_name}: {fix}.")
    if header := _WORD2VEC_HEADER.match(head):
        expected_row_count, dim = int(header[1]), int(header[2])
        head = head[header.end() :]
    else:
        expected_row_count = None
        first_line = head.lstrip().partition(b"\n")[0].rstrip()
        dim = first_line.count(b" ") + first_line.count(b"\t")
    if dim < 1:
        raise ValueError("row 1 has no values")
    parse_rows = _parse_binary_rows if header and _is_binary(head, dim) else _parse_text_rows
    chunks = chain([head], iter(partial(stream.read, _CHUNK_SIZE), b""))
    row_count = 0
    for words, matrix in parse_rows(chunks, dim):
        if not np.isfinite(matrix).all():
            raise ValueError("it contains a NaN or infinite value")
        row_count += len(words)
        yield words, matrix
    if row_count == 0:
        raise ValueError("it has no rows")
    if expected_row_count not in (None, row_count):
        raise ValueError(f"it has {row_count:,} rows, but its header declares {expected_row_count:,}")


def _is_binary(head: bytes, dim: int) -> bool:
    """Return whether the data after a word2vec header is binary. Any byte of a float32 can be a line feed."""
    fields = head.lstrip().partition(b"\n")[0].split()
    if len(fields) > dim and all(re.fullmatch(rb"[-+.\w]+", field) for field in fields[-dim:]):
        return False
    return re.search(rb"[^\t\n\r -~]", head.partition(b" ")[2][: 64 * dim]) is not None


def _split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Split on line feeds only, since a word may contain U+0085 or U+2028."""
    remainder = b""
    for chunk in chunks:
        *lines, remainder = (remainder + chunk).split(b"\n")
        yield from lines
        if len(remainder) > _CHUNK_SIZE:
            raise ValueError(f"a line is longer than {_CHUNK_SIZE:,} bytes")
    yield remainder


def _parse_text_rows(chunks: Iterable[bytes], dim: int) -> Iterator[VectorBlock]:
    lines = (line.rstrip().replace(b"\t", b" ") for line in _split_lines(chunks) if line.strip())
    for block in batched(enumerate(lines, 1), _BLOCK_SIZE, strict=False):
        words, value_rows = [], []
        for row_number, line in block:
            word_space_count = line.count(b" ") - dim
            if word_space_count < 0:
                raise ValueError(f"row {row_number:,} has fewer than {dim} values")
            *word_parts, values = line.split(b" ", word_space_count + 1)
            words.append(b" ".join(word_parts).decode("utf-8", "replace"))
            value_rows.append(values)
        yield words, np.loadtxt(value_rows, np.float32, comments=None, ndmin=2)


def _parse_binary_rows(chunks: Iterable[bytes], dim: int) -> Iterator[VectorBlock]:
    """Parse rows of a word, a space and `dim` little-endian float32 values. Some writers add a line feed."""
    buffer = b""
    for chunk in chunks:
        buffer += chunk
        words, vectors = [], []
        start = 0
        while (word_end := buffer.find(b" ", start)) >= 0 and (end := word_end + 1 + 4 * dim) <= len(buffer):
            words.append(buffer[start:word_end].lstrip(b"\n").decode("utf-8", "replace"))
            vectors.append(buffer[word_end + 1 : end])
            start = end
        buffer = buffer[start:]
        if len(buffer) > _CHUNK_SIZE:
            raise ValueError(f"a binary row is longer than {_CHUNK_SIZE:,} bytes")
        yield words, np.frombuffer(b"".join(vectors), "<f4").astype(np.float32).reshape(len(words), dim)
    if buffer.strip():
        raise ValueError("its last binary row is incomplete")
