"""Choosing the default vectors by the language of the texts, and by what can be fetched."""

from collections.abc import Sequence

import chardet

from hybridtc.embeddings.loading import load_source, load_vectors
from hybridtc.embeddings.sources import ENGLISH_VECTORS, MULTILINGUAL_VECTORS
from hybridtc.embeddings.vectors import Vectors
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.utils.console import logger

_SAMPLE_COUNT, _TEXTS_PER_SAMPLE, _CHARACTERS_PER_TEXT = 40, 16, 200
_MIN_SAMPLE_BYTES = 40  # of letters
_MIN_ENGLISH_FRACTION = 0.6  # of the samples; a list of names or keywords is often assigned another language


def is_english(texts: Sequence[str]) -> bool:
    """Return whether most of `texts` are English. That is assumed if they have too few letters to tell."""
    starts = range(0, len(texts), max(len(texts) // _SAMPLE_COUNT, _TEXTS_PER_SAMPLE))
    languages = []
    for start in starts:
        sample = " ".join(text[:_CHARACTERS_PER_TEXT] for text in texts[start : start + _TEXTS_PER_SAMPLE])
        if len("".join(filter(str.isalpha, sample)).encode()) >= _MIN_SAMPLE_BYTES:
            languages.append(chardet.detect(sample.encode(errors="ignore"), include_encodings=["utf-8"])["language"])
    return languages.count("en") + languages.count(None) >= _MIN_ENGLISH_FRACTION * len(languages)


def load_default_vectors(english: bool, dim: int | None) -> Vectors | None:
    """Load the default sources that can be fetched. The English ones replace an unavailable multilingual one.

    Raises:
        HybridtcError: If none can be fetched.
    """
    parts, errors = [], {}
    for names in [ENGLISH_VECTORS] if english else [MULTILINGUAL_VECTORS, ENGLISH_VECTORS]:
        for name in names:
            try:
                parts.append(load_source(name))
            except HybridtcError as error:
                errors[name] = error
        if parts:
            break
    else:
        raise next(iter(errors.values()))
    for name, failure in errors.items():
        cause = summarize_error(failure.__cause__ or failure)
        logger.warning(
            "The default vectors %s could not be fetched (%s). Training continues without them.", name, cause
        )
    return load_vectors(parts, dim)
