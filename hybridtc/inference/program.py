"""A dataflow graph of array functions, and its execution."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from hybridtc.inference.batching import batch_by_token_count
from hybridtc.kernels.jit import Array
from hybridtc.text.packed_ids import PackedTokenIds

_MAX_BATCH_FLOATS = 2**24  # in one array with a row for each token
_MAX_BATCH_TOKENS = 2**20  # of a program that has no such array


class Node:
    """A call of `function` on the results of `inputs`. `token_dim` is the number of floats it returns a token."""

    def __init__(self, function: Callable[..., Any] | None, *inputs: Node, token_dim: int = 0) -> None:
        self.function, self.inputs, self.token_dim = function, inputs, token_dim


def sort_nodes(sources: Sequence[Node], output: Node) -> list[Node]:
    """Return the nodes after `sources` that `output` needs, itself included, in an order of execution."""
    dependencies: dict[Node, tuple[Node, ...]] = dict.fromkeys(sources, ())
    pending = [output]
    while pending:
        if (node := pending.pop()) not in dependencies:
            dependencies[node] = node.inputs
            pending += node.inputs
    return [node for node in TopologicalSorter(dependencies).static_order() if node not in sources]


class Program:
    """Computes `output` from values for `sources`. It runs only the nodes that `output` needs, each once."""

    def __init__(self, sources: Sequence[Node], output: Node) -> None:
        nodes = sort_nodes(sources, output)
        indices = {node: index for index, node in enumerate([*sources, *nodes])}
        self._output_index = indices[output]
        last_users = {argument: node for node in nodes for argument in node.inputs}
        self._steps: list[tuple[Any, list[int], list[int]]] = [
            (
                node.function,
                [indices[argument] for argument in node.inputs],
                [indices[argument] for argument in node.inputs if last_users[argument] is node],
            )
            for node in nodes
        ]
        self.token_dim = max((node.token_dim for node in nodes), default=0)

    def __call__(self, *sources: Any) -> Any:
        results = list(sources)
        for function, argument_indices, dead_indices in self._steps:
            results.append(function(*[results[index] for index in argument_indices]))
            for index in dead_indices:
                results[index] = None
        return results[self._output_index]


class BatchedProgram:
    """Runs a program from token ids and any text values to `[texts, dim]`, in batches that bound its memory."""

    def __init__(self, program: Program, dim: int, batch_tokens: int) -> None:
        self._program, self._dim, self._batch_tokens = program, dim, _MAX_BATCH_TOKENS
        if program.token_dim > 1:
            self._batch_tokens = max(1, min(batch_tokens, _MAX_BATCH_FLOATS // program.token_dim))

    def __call__(self, texts: PackedTokenIds, *text_values: Array) -> Array:
        if len(texts.ids) <= self._batch_tokens or texts.text_count == 1:
            return self._program(texts, *text_values)
        result = np.empty((texts.text_count, self._dim), np.float32)
        for text_indices in batch_by_token_count(texts.lengths, self._batch_tokens):
            result[text_indices] = self._program(texts.take(text_indices), *(x[text_indices] for x in text_values))
        return result
