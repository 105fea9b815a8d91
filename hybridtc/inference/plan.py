"""A plan: a model's computation as a list of operations over named weights. It holds data, and never code.

An operation is `[operator, *arguments]`. An argument is a JSON scalar, a list of arguments, `{"value": i}` for the
result of operation `i`, `{"weight": name}`, or a constant array.
"""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from hybridtc.inference.graph import PlanError, require
from hybridtc.kernels.jit import Array

PLAN_FILE = "plan.json"
PLAN_VERSION = 2  # raise it when an operator's meaning changes: a plan of another version is rebuilt through torch
_MAX_CONSTANT_SIZE = 2**26
_MAX_CONSTANT_VALUES = 2**16


@dataclass(frozen=True)
class Plan:
    """`logits`, `embedding` and `skipped` are the indices of the operations that give the outputs."""

    operations: list[list[Any]]
    logits: int
    embedding: int | None
    skipped: int
    vocab_size: int
    pad_token_id: int | None
    unk_token_id: int | None
    batch_tokens: int

    def to_json(self, context: bytes) -> str:
        """Serialize with a checksum that also covers `context`: whatever else the plan was derived from."""
        fields = {"version": PLAN_VERSION, **asdict(self)}
        fields["checksum"] = _compute_checksum(fields, context)
        operations = ",\n".join(f"  {json.dumps(operation)}" for operation in fields.pop("operations"))
        return f'{json.dumps(fields)[:-1]}, "operations": [\n{operations}\n]}}\n'  # one operation a line

    @classmethod
    def from_json(cls, text: str | bytes, context: bytes) -> Self:
        """Raises `PlanError` if the plan is damaged, of another version, or was derived from another `context`."""
        fields = json.loads(text)
        if fields.pop("checksum") != _compute_checksum(fields, context):
            raise PlanError("it is damaged, or config.json or a plugin's version has changed")
        require((version := fields.pop("version")) == PLAN_VERSION, f"it has version {version}, not {PLAN_VERSION}")
        return cls(**fields)


def _compute_checksum(fields: dict[str, Any], context: bytes) -> str:
    return f"{zlib.crc32(json.dumps(fields, sort_keys=True).encode() + context):08x}"


def encode_constant(array: Array) -> dict[str, Any]:
    """Encode an array that is not in the state dict. If all its elements are equal, one of them is enough."""
    values = array.ravel()[:1] if (array == array.ravel()[:1]).all() else array.ravel()
    require(len(values) <= _MAX_CONSTANT_VALUES, f"a constant has over {_MAX_CONSTANT_VALUES:,} distinct elements")
    return {"shape": list(array.shape), "values": values.tolist()}


def decode_constant(fields: dict[str, Any]) -> Array:
    require(math.prod(map(int, fields["shape"])) <= _MAX_CONSTANT_SIZE, "a constant is too large")
    return np.resize(np.array(fields["values"], np.float32), fields["shape"])


def get_plan_context(config_fields: Mapping[str, Any]) -> bytes:
    """Return what a plan is derived from: `config.json`, with its checksums, and the version of a plugin's code."""
    version = None
    if (package := config_fields.get("package")) not in (None, "hybridtc"):
        from importlib import metadata

        version = next((distribution.version for distribution in metadata.distributions(name=package)), None)
    return json.dumps([config_fields, version], sort_keys=True).encode()
