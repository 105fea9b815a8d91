"""Vectors from GloVe and word2vec files. Each file is parsed once, into a memory-mapped cache."""

import hashlib
import json
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from itertools import filterfalse
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from huggingface_hub import HfFileSystem, cached_assets_path

from hybridtc.embeddings.sources import GLOVE_ARCHIVES
from hybridtc.embeddings.vector_formats import VectorBlock, parse_vectors
from hybridtc.embeddings.vectors import Vectors
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.text.normalization import normalize_unicode
from hybridtc.utils.atomic_write import write_cache_entry_atomically
from hybridtc.utils.compression import READ_ERRORS, open_decompressed
from hybridtc.utils.console import create_progress_bar, logger
from hybridtc.utils.hub import require_file

GLOVE_REPOSITORY = "stanfordnlp/glove"
NON_GLOVE_SOURCES = (  # for error messages
    "a word2vec binary file, a GloVe or word2vec text file, "
    "a static embedding or an encoder on the Hub, such as minishlab/potion-base-8M, or none"
)
_GLOVE_CREDIT = {"url": "https://nlp.stanford.edu/projects/glove/", "license": "pddl"}
_WORDS_FILE = "words.json"
_MATRIX_FILE = "vectors.f32"


class FileVectors(Vectors):
    """The vectors of a parsed file, read from `cache_directory`."""

    def __init__(self, name: str, cache_directory: Path) -> None:
        self.name, self.credit = name, _GLOVE_CREDIT if name in GLOVE_ARCHIVES else {}
        self.words: list[str] = json.loads((cache_directory / _WORDS_FILE).read_bytes())
        self._matrix = np.memmap(cache_directory / _MATRIX_FILE, np.float32, "r").reshape(len(self.words), -1)
        self.dim = self._matrix.shape[1]
        # Tokens are lowercase. Iterating in reverse maps each one to its most frequent case variant.
        lowercase_words = map(str.lower, reversed(self.words))
        self._row_indices = dict(zip(lowercase_words, reversed(range(len(self.words))), strict=True))
        for word in filterfalse(str.isascii, self.words):  # tokens are normalized, and the file's words may not be
            self._row_indices.setdefault(normalize_unicode(word).lower(), self._row_indices[word.lower()])

    def find_known_words(self, words: Iterable[str]) -> set[str]:
        return {word for word in words if word in self._row_indices}

    def select_entries(self, words: Iterable[str]) -> set[str]:
        return self.find_known_words(words)

    def embed_tokens(self, tokens: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        row_indices = np.array([self._row_indices.get(token, -1) for token in tokens])
        has_vector = row_indices >= 0
        return has_vector, np.asarray(self._matrix[row_indices[has_vector]])


def read_vector_file(path: Path) -> FileVectors:
    """Read a GloVe or word2vec file, which may be compressed."""
    stat = path.stat()
    cache_key = hashlib.sha256(os.fsencode(f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns}")).hexdigest()[:32]
    return _load_cached_vectors(path.name, cache_key, _read_file_blocks(path))


def fetch_glove(name: str) -> FileVectors:
    """Return the GloVe vectors `name`, a key of `GLOVE_ARCHIVES`, and download them if they are not cached."""
    return _load_cached_vectors(name, name, _download_glove_blocks(name))


def _read_file_blocks(path: Path) -> Generator[VectorBlock]:
    try:
        with create_progress_bar() as progress, progress.open(path, "rb", description=f"Reading {path.name}") as file:
            _, stream = open_decompressed(path.name, file)
            yield from parse_vectors(path.name, stream)
    except HybridtcError:
        raise
    except READ_ERRORS as error:
        raise HybridtcError(
            f"{path} cannot be read as vectors ({summarize_error(error)}): it must be a complete word2vec binary file, "
            "or a text file with a word and its values on each line."
        ) from error


def _download_glove_blocks(name: str) -> Generator[VectorBlock]:
    """Download only the member `name` of its archive, with HTTP range requests."""
    archive_name = GLOVE_ARCHIVES[name]
    try:
        require_file(GLOVE_REPOSITORY, archive_name)
        logger.warning("Downloading %s from %s. Later runs will use the cache.", name, GLOVE_REPOSITORY)
        with (
            HfFileSystem(skip_instance_cache=True).open(f"{GLOVE_REPOSITORY}/{archive_name}") as remote_file,
            create_progress_bar(ignore_log_level=True) as progress,
        ):
            archive = ZipFile(remote_file)
            member = archive.getinfo(f"{name}.txt")
            member_file: Any = archive.open(member)
            stream = progress.wrap_file(member_file, member.file_size, description=f"Downloading {name}")
            yield from parse_vectors(name, stream)
    except Exception as error:  # huggingface_hub, its HTTP client and zipfile have no common base exception
        raise HybridtcError(
            f"vectors={name!r} could not be fetched from the Hub ({summarize_error(error)}): try again, "
            f"or set vectors to {NON_GLOVE_SOURCES}."
        ) from error


def _load_cached_vectors(name: str, cache_key: str, blocks: Generator[VectorBlock]) -> FileVectors:
    """Load the cache entry `cache_key`. The generator `blocks` runs only on a cache miss, to create the entry."""
    try:
        cache_directory = cached_assets_path("hybridtc", "vectors", "parsed") / cache_key
        if not cache_directory.exists():
            with write_cache_entry_atomically(cache_directory) as staging, closing(blocks):
                _write_blocks(blocks, staging)
        return FileVectors(name, cache_directory)
    except HybridtcError:
        raise
    except (OSError, ValueError) as error:
        raise HybridtcError(
            f"The cache for vectors={name!r} cannot be written or read ({summarize_error(error)}): "
            "set HF_ASSETS_CACHE to a new, writable directory with enough free space."
        ) from error


def _write_blocks(blocks: Iterable[VectorBlock], directory: Path) -> None:
    words: list[str] = []
    with (directory / _MATRIX_FILE).open("wb") as matrix_file:
        for block_words, matrix in blocks:
            words += block_words
            matrix_file.write(matrix.tobytes())
    (directory / _WORDS_FILE).write_text(json.dumps(words), encoding="utf-8")
