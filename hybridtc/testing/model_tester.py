"""Small models, inputs and assertions for the contract checks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hybridtc.inference.thresholding import Calibration
from hybridtc.models.base import TextModel
from hybridtc.models.registry import architecture

VOCAB_SIZE = 200
NUM_LABELS = 3
# Absolute tolerances on probabilities. The CPU kernels' lookup tables are rounded, so they need the larger one.
KERNEL_TOLERANCE = 2e-3
REFERENCE_TOLERANCE = 1e-5


class ModelTester(NamedTuple):
    """A factory of small, seeded models of one architecture.

    Attributes:
        model_type: The name of a registered architecture.
        settings: Config settings for every model that the tester creates.
    """

    model_type: str
    settings: dict[str, Any]

    def create_model(self, **overrides: Any) -> TextModel:
        """Return a randomly initialized model. `overrides` take precedence over `settings`."""
        torch.manual_seed(0)
        model_class = architecture(self.model_type)
        defaults = {"vocab_size": VOCAB_SIZE, "embedding_dim": 16, "num_labels": NUM_LABELS, "unk_token_id": 1}
        model = model_class(model_class.config_class(**defaults | self.settings | overrides))
        nn.init.normal_(model.embedding.weight, std=0.5)
        if (shortcut := model.shortcut) is not None:  # its initial output is zero, which would hide any bug in it
            shortcut.slots.copy_(torch.randint_like(shortcut.slots, len(shortcut.squares)))
            shortcut.squares.uniform_(1, 4)
            nn.init.normal_(shortcut.weight, std=0.5)
        return model

    def create_trained_model(self, **overrides: Any) -> TextModel:
        """Return a model in evaluation mode, trained until no weight or buffer has its initial value."""
        model = self.create_model(**overrides).train()
        optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
        for _ in range(3):
            run_training_step(model, optimizer)
        model.eval()
        if model.early_exit is not None:
            _enable_early_exit(model, model.early_exit)
        return model


def _enable_early_exit(model: TextModel, stage: nn.Module) -> None:
    """Randomize `stage`, and set a threshold at which some texts exit, some are blended and some do not exit."""
    for buffer in stage.buffers():
        nn.init.normal_(buffer, std=0.4)
    labels = list(model.config.id2label.values())
    calibration = Calibration(labels, temperature=1.5, exit_threshold=0.3, pooled_exit_threshold=0.4, exit_band=0.5)
    model.config.calibration = calibration.to_dict()


def make_token_ids(*lengths: int) -> list[Tensor]:
    """Return a deterministic sequence of random ids for each length, without the padding and unknown ids."""
    generator = torch.Generator().manual_seed(sum(lengths))
    return [torch.randint(2, VOCAB_SIZE, (length,), generator=generator) for length in lengths]


def pad_inputs(sequences: list[Tensor], side: str = "right", pad_id: int = 0) -> dict[str, Tensor]:
    """Return `input_ids` and `attention_mask`, both `[len(sequences), max_length]`."""
    masks = [torch.ones_like(sequence) for sequence in sequences]
    return {
        "input_ids": pad_sequence(sequences, batch_first=True, padding_value=pad_id, padding_side=side),
        "attention_mask": pad_sequence(masks, batch_first=True, padding_side=side),
    }


def make_labelled_batch(*lengths: int) -> dict[str, Tensor]:
    """Return padded inputs of these lengths, with `labels` that cycle through the classes."""
    return {**pad_inputs(make_token_ids(*lengths)), "labels": torch.arange(len(lengths)) % NUM_LABELS}


def make_training_batch() -> dict[str, Tensor]:
    """Return a labelled batch of ten texts, one of which is empty."""
    return make_labelled_batch(5, 0, 9, 1, 14, 3, 7, 2, 11, 6)


def run_training_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, Tensor] | None = None
) -> None:
    """Run one optimizer step on `batch`, which defaults to `make_training_batch()`."""
    if batch is None:
        batch = make_training_batch()
    optimizer.zero_grad()
    model(**batch).loss.backward()
    optimizer.step()


@torch.no_grad()
def predict_probabilities(model: TextModel, **inputs: Tensor) -> Tensor:
    """Return the softmax of the logits in float32, `[batch_size, num_labels]`."""
    return model(**inputs).logits.float().softmax(1)


def assert_close(actual: Tensor, expected: Tensor, tolerance: float, message: str) -> None:
    """Assert that the tensors are equal within the absolute `tolerance`. `message` precedes torch's own report."""
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0, msg=lambda report: f"{message}\n{report}")
