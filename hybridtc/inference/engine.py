"""The CPU inference engine: compiles a plan over a model's weights, and runs it without torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hybridtc.constants import MAX_TABLE_BYTES, MAX_VOCABULARY
from hybridtc.inference.graph import Graph, PlanError, Value, require
from hybridtc.inference.operators import OPERATORS
from hybridtc.inference.plan import Plan, decode_constant
from hybridtc.inference.program import Program
from hybridtc.kernels.jit import Array
from hybridtc.text.packed_ids import PackedTokenIds, TokenFilter

_MAX_OPERATIONS = 2000


class PlanCompiler:
    """Adds a plan's operations to a graph, one at a time. `values[i]` is the result of operation `i`."""

    def __init__(self, weights: Mapping[str, Array], vocab_size: int, batch_tokens: int) -> None:
        require(type(vocab_size) is int and 0 < vocab_size <= MAX_VOCABULARY, f"bad vocab_size {vocab_size!r}")
        self.graph, self._weights = Graph(vocab_size, int(batch_tokens)), weights
        self.values: list[Value] = []

    def add_operation(self, operation: list[Any]) -> Value:
        """Raises `PlanError` unless the kernels can run the operation within the bounds of its arrays."""
        require(len(self.values) < _MAX_OPERATIONS, f"a plan can have at most {_MAX_OPERATIONS:,} operations")
        try:
            name, *arguments = operation
            self.values.append(OPERATORS[name](self.graph, *map(self._decode, arguments)))
        except (AttributeError, LookupError, TypeError, ValueError) as error:  # as arguments of the wrong kind raise
            raise PlanError(f"operation {len(self.values)}, {operation!r:.60}, is invalid: {error}") from error
        if (value := self.values[-1]).texts is None:
            self.graph.text_nodes.add(value.node)
        return value

    def _decode(self, argument: Any) -> Any:
        match argument:
            case {"value": int(index)}:
                return self.values[index]
            case {"weight": str(name)}:
                return self._weights[name]
            case dict():
                return decode_constant(argument)
            case list():
                return list(map(self._decode, argument))
        return argument


class Engine:
    """Computes a model's logits, as `forward` does in evaluation mode. Threads can share one.

    Args:
        weights: The model's state dict. The engine keeps some of the arrays, which must not change afterwards.
        table_bytes: The size of the wide lookup tables. Smaller ones take more time, for equal results.

    Raises:
        PlanError: If `plan` is invalid, or does not fit `weights`.
    """

    def __init__(self, plan: Plan, weights: Mapping[str, Array], table_bytes: int = MAX_TABLE_BYTES) -> None:
        compiler = PlanCompiler(weights, plan.vocab_size, plan.batch_tokens)
        for operation in plan.operations:
            compiler.add_operation(operation)
        graph, logits, skipped = compiler.graph, compiler.values[plan.logits], compiler.values[plan.skipped]
        require(skipped.dim == 1 and skipped.texts is graph.texts, "expected one skip flag for each input token")
        special_ids = plan.pad_token_id, plan.unk_token_id
        are_valid = all(each is None or (type(each) is int and 0 <= each < 2**31) for each in special_ids)
        require(are_valid, f"invalid special token ids {special_ids}")
        self.plan, self.label_count = plan, logits.dim
        self._filter_tokens = TokenFilter(plan.vocab_size, *special_ids)
        self._compute_logits = graph.build_program(logits)
        if plan.embedding is not None:
            self._compute_embeddings = graph.build_program(compiler.values[plan.embedding])
        self._find_skipped = Program([graph.texts], graph.get_dense(skipped))
        graph.reserve_tables(table_bytes)

    def compute_logits(self, ids: Array, offsets: Array, mask: Array | None = None) -> Array:
        """Return `[texts, labels]` for packed `ids`. `offsets` must be non-decreasing indices into `ids`."""
        return self._compute_logits(self._filter_tokens(ids, offsets, mask))

    def compute_embeddings(self, ids: Array, offsets: Array) -> Array:
        """Return `[texts, features]`, the input of the head. No text exits early."""
        require(self.plan.embedding is not None, "this architecture's `encode` gives no embedding")
        return self._compute_embeddings(self._filter_tokens(ids, offsets, None))

    def find_skipped_tokens(self, ids: Array) -> Array:
        """Return a mask of the tokens of one text that the architecture does not read."""
        text: PackedTokenIds = TokenFilter(self.plan.vocab_size, None, None)(ids, np.array([0, len(ids)]))
        return self._find_skipped(text)[:, 0] != 0
