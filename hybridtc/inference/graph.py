"""The typed values that operators pass to each other while a plan is compiled into a graph.

A value is a float32 matrix with a row for each text or for each token. A token value that depends on the token's id
alone stays a function of the id until a layer mixes neighbors. All the layers up to there become one lookup table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hybridtc.inference.program import BatchedProgram, Node, Program
from hybridtc.inference.token_table import TokenTable
from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView, gather_rows, view_rows
from hybridtc.kernels.memory import allocate

_SMALL_TABLE_BYTES = 4 << 20  # up to which a table may hold more words than the others
_MAX_DIM = 2**18


class PlanError(ValueError):
    """A plan that the engine cannot run: an unknown operator, or arguments of the wrong kind or shape."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise PlanError(message)


def require_shape(array: Array, *shape: int | None, dtype: type = np.float32) -> None:
    """Check a weight before a kernel reads it. None in `shape` allows any size above 0."""
    require(
        array.dtype == dtype
        and array.size > 0
        and array.ndim == len(shape)
        and all(expected in (None, actual) for actual, expected in zip(array.shape, shape, strict=True)),
        f"expected a weight of {np.dtype(dtype)}{list(shape)}, got {array.dtype}{list(array.shape)}",
    )


@dataclass(frozen=True, eq=False)
class Value:
    """A matrix `[rows, dim]` that the graph computes.

    Attributes:
        texts: For a token value, the node that gives its `PackedTokenIds`. None for a text value.
        is_per_word: Whether `node` computes rows from `Graph.word_ids`, and not for the tokens of `texts`.
        scale: A factor for each token, which kernels apply as they read. It keeps a value per word under attention.
    """

    node: Node
    dim: int
    texts: Node | None = None
    is_per_word: bool = False
    scale: Value | None = None

    def __post_init__(self) -> None:
        require(0 <= self.dim <= _MAX_DIM, f"a value has {self.dim} columns, and the limit is {_MAX_DIM}")

    @property
    def layout(self) -> Node:
        """`texts`, which a sequence operator requires."""
        if self.texts is None:
            raise PlanError("expected a value for each token, got one for each text")
        return self.texts

    def with_tokens(self, function: Callable[..., Array], *inputs: Node, dim: int) -> Value:
        """Return a new value for the same tokens."""
        return Value(Node(function, *inputs, token_dim=dim), dim, self.layout)


class Graph:
    """The state of one compilation: the sources, and the nodes and tables that several operators share."""

    def __init__(self, vocab_size: int, batch_tokens: int) -> None:
        self.vocab_size, self._batch_tokens = vocab_size, batch_tokens
        self.texts, self.word_ids = Node(None), Node(None)
        self.text_nodes: set[Node] = set()  # of the operations' results that have a row for each text
        self._tables: dict[tuple[Node, bool], TokenTable] = {}
        self._views: dict[tuple[object, ...], Node] = {}

    def map_rows(self, function: Callable[..., Array], *inputs: Value, dim: int) -> Value:
        """Apply a function whose every output row depends only on the same row of each input."""
        texts = inputs[0].texts
        require(all(value.texts is texts for value in inputs), "the operands have different rows")
        if all(value.is_per_word and value.scale is None for value in inputs):
            return Value(Node(function, *(value.node for value in inputs)), dim, texts, is_per_word=True)
        return Value(Node(function, *map(self.get_dense, inputs), token_dim=0 if texts is None else dim), dim, texts)

    def get_dense(self, value: Value) -> Node:
        """Return the node that gives `value` as a C-contiguous array."""
        if value.is_per_word or value.scale is not None:
            return Node(_gather, self.get_view(value, exact=True), token_dim=value.dim)
        return value.node

    def get_view(self, value: Value, exact: bool = False) -> Node:
        """Return the node that gives a token value as a `TableView`. Unless `exact`, a table is rounded to int16."""
        key = value.node, value.texts, value.scale, exact
        if key not in self._views:
            if value.scale is not None:
                node = Node(_scale_view, self.get_view(replace(value, scale=None), exact), self.get_dense(value.scale))
            elif value.is_per_word:
                table = self._get_table(value, exact)
                node = Node(lambda texts: table.look_up(texts.ids), value.layout)
            else:
                node = Node(view_rows, value.node)
            self._views[key] = node
        return self._views[key]

    def _get_table(self, value: Value, exact: bool) -> TokenTable:
        if (value.node, exact) not in self._tables:
            compute = Program([self.word_ids], value.node)
            self._tables[value.node, exact] = TokenTable(compute, value.dim, self.vocab_size, exact)
        return self._tables[value.node, exact]

    def build_program(self, output: Value, text_sources: Sequence[Node] = ()) -> BatchedProgram:
        require(output.texts is None, "expected a value for each text, got one for each token")
        return BatchedProgram(Program([self.texts, *text_sources], output.node), output.dim, self._batch_tokens)

    def reserve_tables(self, total_bytes: int) -> None:
        """Give each table room for the lowest token ids, as many as fit `total_bytes` in all the tables together."""
        row_bytes = [max(table.row_bytes, 1) for table in self._tables.values()]
        word_count = total_bytes // max(sum(row_bytes), 1)
        for table, byte_count in zip(self._tables.values(), row_bytes, strict=True):
            table.reserve(min(self.vocab_size, max(word_count, _SMALL_TABLE_BYTES // byte_count)))


def _gather(view: TableView) -> Array:
    out = allocate(len(view.addresses), view.table.shape[1])
    gather_rows(view, out)
    return out


def _scale_view(view: TableView, factors: Array) -> TableView:
    return view._replace(scales=view.scales * factors[:, 0])
