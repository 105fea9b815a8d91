"""The metadata of a training run that is saved with the model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from hybridtc.training.recipe import Recipe


@dataclass
class TrainingRecord:
    """The typed form of `config.recipe`.

    Attributes:
        settings: The user's settings, from which `from_pretrained` restores the estimator.
        vectors: The names of the pretrained vectors, never paths.
        vector_sources: The `name`, `dim` and, where known, the `license` and `url` of each of those.
        default_vectors: Whether the recipe selected them.
        data: The name of the training file, or None for in-memory data.
        hub_dataset: The id of the training data on the Hub.
        rows: The number of rows in the corpus.
        history: The `epoch`, `loss` and validation `score` of each checkpoint. The selected one has `kept`.
        seconds: The duration of the whole run.
        network_seconds: The duration of the network's training.
        previous_scores: After further training, the previous model's metrics on the validation set.
        pseudo_labelled_rows: The number of unlabelled rows that the model, or one that it continues, learnt from.
        unlabelled: If a student was tried: the `rows` that the `teacher` labelled, whether they were `used`, and
            the validation `score_without` them.
    """

    recipe: Recipe
    preset: str
    seed: int
    settings: dict[str, Any]
    vectors: str
    vector_sources: list[dict[str, Any]]
    default_vectors: bool
    data: str | None
    hub_dataset: str | None
    rows: int
    history: list[dict[str, Any]]
    seconds: float
    network_seconds: float
    previous_scores: dict[str, Any] | None
    pseudo_labelled_rows: int
    unlabelled: dict[str, Any] | None

    def to_dict(self) -> dict[str, Any]:
        """Return one flat mapping, with the recipe's settings first."""
        fields = dataclasses.asdict(self)
        for name in ("previous_scores", "unlabelled"):
            if fields[name] is None:
                del fields[name]
        return fields.pop("recipe") | fields
