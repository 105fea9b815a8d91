"""Checking that weights and a tokenizer are those that a config or a calibration was made for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hybridtc.errors import HybridtcError, format_values
from hybridtc.models.snapshot import ModelSnapshot, sum_bits
from hybridtc.utils.checksums import compute_tensor_checksum, compute_tokenizer_checksum, format_tensor_type


def _get_dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def compute_checksum(tensor: Tensor) -> str:
    data: Any = tensor.detach().cpu().flatten().view(torch.uint8).numpy() if tensor.numel() else b""
    return compute_tensor_checksum(_get_dtype_name(tensor), tensor.shape, data)


def verify_weights(source: Any, tensors: Mapping[str, Tensor], checksums: Mapping[str, str]) -> None:
    """Raise if a tensor fails its checksum. One that was loaded with another dtype or shape is not compared."""
    changed_names = [
        name
        for name, tensor in tensors.items()
        if checksums.get(name, "").startswith(format_tensor_type(_get_dtype_name(tensor), tensor.shape))
        and not tensor.is_meta
        and compute_checksum(tensor) != checksums[name]
    ]
    if changed_names:
        raise HybridtcError(
            f"The weights in {source} are corrupted or another model's, as {format_values(changed_names, 3)} fail "
            "their checksums: copy or download the model again. If you edited them, delete weight_checksums in "
            "config.json."
        )


def verify_tokenizer(path: Path, checksum: str | None) -> None:
    if checksum is not None and path.is_file() and compute_tokenizer_checksum(path.read_bytes()) != checksum:
        raise HybridtcError(f"The tokenizer in {path.parent} is another model's: copy or download the model again.")


class WeightSnapshot:
    """Tells whether a model's parameters still have the same values, without a copy of them."""

    def __init__(self, model: nn.Module) -> None:
        self._checksums = self._compute_checksums(model)
        self._last_match: ModelSnapshot | None = None

    @staticmethod
    def _compute_checksums(model: nn.Module) -> list[int]:
        return [sum_bits(parameter) for parameter in model.parameters() if not parameter.is_meta]

    def invalidate(self) -> None:
        """Make `matches` compare the values again, after a write that torch may not have recorded."""
        self._last_match = None

    def matches(self, model: nn.Module) -> bool:
        if self._last_match is None or not self._last_match.is_current():
            if self._compute_checksums(model) != self._checksums:
                return False
            self._last_match = ModelSnapshot(model)
        return True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_match": None}
