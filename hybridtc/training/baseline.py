"""Loading the model to compare with: a hybridtc model, or any other Hugging Face text classifier."""

import os
from collections.abc import Sequence

import numpy as np

from hybridtc.errors import ForeignModelError
from hybridtc.inference.predictor import Scorer
from hybridtc.serialization.loading import load_predictor
from hybridtc.utils.console import logger
from hybridtc.utils.hub import get_public_name


class _TransformerScorer(Scorer):
    def __init__(self, source: str) -> None:
        from hybridtc.training.teacher import Teacher  # which imports torch

        self._model, self.name = Teacher(source, role="baseline"), get_public_name(source)
        self.labels = self._model.labels
        logger.warning(
            "%s does not record its training rows, so any that are in the data count in its favour.", self.name
        )

    def predict_scores(self, texts: Sequence[str]) -> np.ndarray:
        return self.labels.problem_type.compute_scores(self._model.compute_outputs(texts))


def load_baseline(source: str | os.PathLike, device: str = "cpu") -> Scorer:
    """Load a model directory or a Hub repository.

    Raises:
        HybridtcError: If `source` is not a trained text classifier or regressor.
    """
    try:
        return load_predictor(source, device)
    except ForeignModelError:
        return _TransformerScorer(os.fspath(source))
