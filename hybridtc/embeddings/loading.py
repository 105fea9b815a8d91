"""Loading pretrained word vectors from names or paths."""

import os
from collections.abc import Sequence
from pathlib import Path

from hybridtc.embeddings.sources import GLOVE_ARCHIVES
from hybridtc.embeddings.static_vectors import StaticVectors, find_static_model
from hybridtc.embeddings.transformer_vectors import TransformerVectors
from hybridtc.embeddings.vector_files import NON_GLOVE_SOURCES, fetch_glove, read_vector_file
from hybridtc.embeddings.vectors import JoinedVectors, Vectors
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.utils.compression import COMPRESSED_SUFFIXES
from hybridtc.utils.hub import is_hub_repo_id

type VectorSource = str | os.PathLike | Vectors | None
type VectorSources = VectorSource | Sequence[VectorSource]

_VECTOR_FILE_SUFFIXES = (".txt", ".vec", ".bin", *COMPRESSED_SUFFIXES)
# A wider embedding trains more slowly and is no more accurate, since the probe reads a static model in full.
_TARGET_DIM = 128
_MIN_STATIC_DIM = 28


def load_vectors(sources: VectorSources, dim: int | None = None) -> Vectors | None:
    """Load pretrained word vectors, and concatenate them if there are several sources.

    Args:
        sources: Each is a GloVe name, a vector file, a model's directory or Hub id, or vectors that are loaded.
        dim: The total dimension to aim for. Only static embedding models adapt to it.

    Returns:
        The vectors, or None if every source is None or `"none"`.

    Raises:
        HybridtcError: If a source is not recognized, or cannot be read or downloaded.
    """
    if isinstance(sources, Vectors):
        return sources
    parts = [part for source in list_sources(sources) if (part := load_source(source)) is not None]
    static_parts = [part for part in parts if isinstance(part, StaticVectors)]
    fixed_dim = sum(part.dim for part in parts if part not in static_parts)
    static_dim = max(_TARGET_DIM - fixed_dim, _MIN_STATIC_DIM * len(static_parts)) if dim is None else dim - fixed_dim
    for index, static_part in enumerate(static_parts):
        static_part.dim = min(max(static_dim + index, 0) // len(static_parts), static_part.full_dim)
    return JoinedVectors(parts) if len(parts) > 1 else next(iter(parts), None)


def list_sources(sources: VectorSources) -> list[VectorSource]:
    """Return the distinct sources, in order."""
    return list(dict.fromkeys(sources)) if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]


def load_source(source: VectorSource) -> Vectors | None:
    if source is None or isinstance(source, Vectors):
        return source
    if not isinstance(source, str | os.PathLike):
        raise HybridtcError(f"vectors must be a name, a path or a list of them, got {source!r:.60}.")
    name, path = os.fspath(source), Path(source).expanduser()
    if name.lower() == "none":
        return None
    if path.is_file():
        return read_vector_file(path)
    for glove_name in GLOVE_ARCHIVES:
        if name.lower() == glove_name.lower():
            return fetch_glove(glove_name)
    if (path / "config.json").is_file() or (path / "modules.json").is_file():
        return _load_model(str(path))
    if is_hub_repo_id(name) and path.suffix not in _VECTOR_FILE_SUFFIXES:
        return _load_model(name)
    raise HybridtcError(
        f"There are no vectors at {name!r}: "
        f"set vectors to a GloVe name ({', '.join(GLOVE_ARCHIVES)}), {NON_GLOVE_SOURCES}."
    )


def _load_model(source: str) -> Vectors:
    try:
        subdirectory = find_static_model(source)
        return TransformerVectors(source) if subdirectory is None else StaticVectors(source, subdirectory)
    except Exception as error:  # transformers, huggingface_hub and its HTTP client have no common base exception
        raise HybridtcError(
            f"The model vectors={source!r} could not be loaded ({summarize_error(error)}): check its name, "
            f"or set vectors to a GloVe name, {NON_GLOVE_SOURCES}."
        ) from error
