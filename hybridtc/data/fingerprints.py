"""Text hashes, with which a model detects its training texts without storing them."""

import zlib
from collections.abc import Iterable

import numpy as np


def fold_text(text: str) -> str:
    """Casefold `text` and collapse its whitespace."""
    return " ".join(text.casefold().split())


def compute_fingerprints(texts: Iterable[str]) -> np.ndarray:
    """Return the CRC-32 of each folded text, as int32. Saved models store these values, so they must not change."""
    encoded_texts = (fold_text(text).encode("utf-8", "ignore") for text in texts)
    return np.fromiter(map(zlib.crc32, encoded_texts), np.uint32).view(np.int32)
