"""The checksums that tie a saved model's weights and tokenizer to its config."""

import json
import zlib
from collections.abc import Buffer, Sequence
from typing import Any


def format_tensor_type(dtype_name: str, shape: Sequence[int]) -> str:
    return f"{dtype_name}{list(shape)}"


def compute_tensor_checksum(dtype_name: str, shape: Sequence[int], data: Buffer) -> str:
    """Return the dtype, the shape and the CRC-32 of the data, such as `float32[3, 100] 5e1f09ab`."""
    return f"{format_tensor_type(dtype_name, shape)} {zlib.crc32(data):08x}"


def compute_tokenizer_checksum(tokenizer_json: str | bytes | dict[str, Any]) -> str:
    """Return the CRC-32 of the vocabulary in a `tokenizer.json`, without any tokens that were added later."""
    fields = tokenizer_json if isinstance(tokenizer_json, dict) else json.loads(tokenizer_json)
    return f"{zlib.crc32(json.dumps(fields['model']['vocab'], sort_keys=True).encode()):08x}"
