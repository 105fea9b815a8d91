"""Decompression of gzip, bzip2, xz, Zstandard and zip streams, for data files and vector files."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from compression import zstd
from pathlib import PurePath
from typing import IO, Any

from hybridtc.errors import HybridtcError, format_values

READ_ERRORS = (ValueError, OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, zstd.ZstdError)

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
COMPRESSED_SUFFIXES = (*_OPENERS, ".zip")


def open_decompressed(name: str, stream: IO[bytes]) -> tuple[str, IO[bytes]]:
    """Return the name and the stream of a file's decompressed content.

    Args:
        name: The file name, whose suffix selects the format. With any other suffix, both arguments are returned.
        stream: The file's raw bytes.

    Raises:
        HybridtcError: If a zip archive does not contain exactly one file.
    """
    path = PurePath(name)
    suffix = path.suffix.lower()
    if suffix in _OPENERS:
        return path.stem, _OPENERS[suffix](stream)
    if suffix != ".zip":
        return name, stream
    archive = zipfile.ZipFile(stream)
    members = [member for member in archive.namelist() if not (member.endswith("/") or member.startswith("__MACOSX"))]
    if len(members) != 1:
        raise HybridtcError(
            f"{name} must contain one file, but contains {format_values(members) or 'none'}: "
            "unzip it and specify the file to read."
        )
    return members[0], archive.open(members[0])
