"""Predicting from a model directory's plan, without torch or transformers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import numpy as safetensors

from hybridtc.constants import FORMAT_VERSION
from hybridtc.inference.engine import Engine
from hybridtc.inference.graph import require, require_shape
from hybridtc.inference.plan import PLAN_FILE, Plan, get_plan_context
from hybridtc.inference.predictor import Predictor
from hybridtc.text.batch_tokenizer import BatchTokenizer
from hybridtc.text.packed_ids import PackedTokenIds
from hybridtc.utils.checksums import compute_tensor_checksum, compute_tokenizer_checksum

WEIGHTS_FILE = "model.safetensors"
TEXT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")


@dataclass
class SavedConfig:
    """The attributes of `TextModelConfig` that prediction reads. The defaults are for keys that may be absent."""

    model_type: str
    abstain_on_unknown: bool
    calibration: dict[str, Any] | None
    label_values: list[Any] | None
    text_columns: list[str] | None
    label_columns: list[str] | None
    read_rules: dict[str, Any] | None
    recipe: dict[str, Any] | None
    target_mean: float | None = None
    target_std: float | None = None
    problem_type: str | None = None
    id2label: dict[Any, str] = field(default_factory=lambda: {0: "LABEL_0", 1: "LABEL_1"})

    def __post_init__(self) -> None:
        self.id2label = {int(label_id): name for label_id, name in self.id2label.items()}
        self.num_labels = len(self.id2label)


class SavedPredictor(Predictor):
    """Runs a saved model's plan. It keeps the model's files in memory, so the directory may change afterwards.

    Raises:
        Exception: If the files are not a consistent model with a valid, current plan. Loading through torch then
            either rebuilds the plan or names the fault.
    """

    def __init__(self, files: Mapping[str, bytes], weights: Mapping[str, np.ndarray], table_bytes: int) -> None:
        config_fields, tokenizer_fields, tokenizer_options = (json.loads(files[name]) for name in TEXT_FILES)
        require(config_fields["format_version"] == FORMAT_VERSION, "the model has another format version")
        plan = Plan.from_json(files[PLAN_FILE], get_plan_context(config_fields))
        checksums = {name: compute_tensor_checksum(w.dtype.name, w.shape, w.data) for name, w in weights.items()}
        require(checksums == config_fields["weight_checksums"], "the weights fail their checksums")
        tokenizer_checksum = config_fields["tokenizer_checksum"]
        require(tokenizer_checksum in (None, compute_tokenizer_checksum(tokenizer_fields)), "another tokenizer")
        require_shape(weights["token_roles"], plan.vocab_size, dtype=np.int8)

        self._files, self._weights, self._table_bytes = files, weights, table_bytes
        self._engine = Engine(plan, weights, table_bytes)
        config = SavedConfig(**{f.name: config_fields[f.name] for f in fields(SavedConfig) if f.name in config_fields})
        batch_tokenizer = BatchTokenizer(tokenizer_fields, tokenizer_options.get("split_special_tokens", False))
        require(batch_tokenizer.vocab_size <= plan.vocab_size, "the tokenizer has too many tokens")
        require(self._engine.label_count == config.num_labels, "the plan has another number of labels")
        super().__init__(config, batch_tokenizer)

    @classmethod
    def from_directory(cls, directory: Path, table_bytes: int) -> Self:
        files = {name: (directory / name).read_bytes() for name in (PLAN_FILE, *TEXT_FILES)}
        return cls(files, safetensors.load_file(directory / WEIGHTS_FILE), table_bytes)

    def write_files(self, directory: Path) -> None:
        """Write the model as it was loaded."""
        safetensors.save_file(dict(self._weights), directory / WEIGHTS_FILE, {"format": "pt"})
        for name, content in self._files.items():
            (directory / name).write_bytes(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._files, self._weights, self._table_bytes)

    def compute_logits(self, texts: PackedTokenIds) -> np.ndarray:
        return self._engine.compute_logits(*texts)

    def compute_embeddings(self, texts: PackedTokenIds) -> np.ndarray:
        return self._engine.compute_embeddings(*texts)

    def find_skipped_tokens(self, ids: np.ndarray) -> np.ndarray:
        return self._engine.find_skipped_tokens(ids)

    def get_weight(self, name: str) -> np.ndarray:
        return self._weights[name]

    def get_weight_shapes(self) -> Mapping[str, Sequence[int]]:
        return {name: weight.shape for name, weight in self._weights.items()}
