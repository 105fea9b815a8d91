"""Choosing the unlabelled texts and the sentence encoder to learn from, within a time budget.

The budget counts rows, tokens and multiplications, not seconds, so that a seed determines the model.
"""

import numpy as np

from hybridtc.constants import AUTO
from hybridtc.data.corpus import Corpus
from hybridtc.embeddings.sources import ENGLISH_TEACHER, MULTILINGUAL_TEACHER
from hybridtc.errors import HybridtcError, summarize_error
from hybridtc.training.options import TrainingOptions
from hybridtc.training.teacher import SentenceEncoder
from hybridtc.utils.console import logger

_MIN_UNLABELLED_ROWS = 50
_MAX_LABELLED_ROWS = 5000
_MAX_PSEUDO_LABELLED_ROWS = 10_000
_MAX_SCORES = 5_000_000  # rows × labels
_MAX_TOKENS = 1_200_000  # in all the unlabelled texts


def get_min_unlabelled_count(labelled_count: int) -> int:
    """Return the number of unlabelled rows below which a second training run does not pay."""
    return max(_MIN_UNLABELLED_ROWS, labelled_count // 2)


def select_unlabelled_texts(corpus: Corpus, options: TrainingOptions) -> list[str]:
    """Return the unlabelled texts that training may use. If it has some and uses none, log the reason."""
    if not (total_count := max(corpus.unlabelled_count, len(corpus.unlabelled_texts))):
        if options.teacher not in (AUTO, "none"):
            logger.warning("The teacher is not used, because there are no unlabelled rows.")
        return []
    if not options.recipe_settings.get("self_training", options.preset == "default" or options.teacher != AUTO):
        reason = "self_training is false"
    elif len(corpus) > _MAX_LABELLED_ROWS:
        reason = f"they are used only with at most {_MAX_LABELLED_ROWS:,} labelled rows"
    else:
        labelled_texts = set(corpus)
        texts = [text for text in corpus.unlabelled_texts if text not in labelled_texts]
        if len(texts) >= (min_count := get_min_unlabelled_count(len(corpus))):
            return texts
        reason = f"it takes at least {min_count:,} distinct unlabelled texts to learn from them"
    logger.warning("%s row(s) have no label and are skipped: %s.", f"{total_count:,}", reason)
    return []


def count_affordable_texts(lengths: np.ndarray, num_labels: int) -> int:
    """Return how many of the texts with these token counts the student can train on."""
    return min(int(lengths.cumsum().searchsorted(_MAX_TOKENS)), _MAX_SCORES // num_labels, _MAX_PSEUDO_LABELLED_ROWS)


def load_encoder(options: TrainingOptions, english: bool) -> SentenceEncoder | None:
    """Return the encoder that `options.teacher` selects. With named vectors, none is downloaded by default.

    Raises:
        HybridtcError: If an encoder that the user named cannot be loaded.
    """
    if options.teacher != AUTO:
        return None if options.teacher == "none" else SentenceEncoder(options.teacher)
    if not options.has_default_vectors:
        return None
    name = ENGLISH_TEACHER if english else MULTILINGUAL_TEACHER
    try:
        return SentenceEncoder(name)
    except HybridtcError as error:
        cause = summarize_error(error.__cause__ or error)
        logger.warning("The default teacher %s could not be fetched (%s). The model teaches itself.", name, cause)
        return None
