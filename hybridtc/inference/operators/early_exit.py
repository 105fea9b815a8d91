"""The operators of the early exit: the counterparts of `ops.early_exit`."""

from hybridtc.inference.graph import Graph, Value, require, require_shape
from hybridtc.inference.operators.registry import register_operator
from hybridtc.inference.operators.rowwise import create_affine
from hybridtc.inference.program import Node, sort_nodes
from hybridtc.kernels.early_exit import blend_logits, find_late_texts, first_stage_forward
from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView
from hybridtc.kernels.matmul import pack_weight
from hybridtc.text.packed_ids import PackedTokenIds


@register_operator
def compute_first_logits(graph: Graph, words: Value, hidden: list[Array], output: list[Array]) -> Value:
    layers, input_dim = [], 2 * words.dim
    for weight, bias in (hidden, output):
        require_shape(weight, None, input_dim)
        input_dim = len(weight)
        layers += [pack_weight(weight), create_affine(len(weight), bias)]

    def apply(view: TableView, texts: PackedTokenIds) -> Array:
        return first_stage_forward(view, texts.offsets, *layers)

    return Value(Node(apply, graph.get_view(words), words.layout), len(output[0]))


@register_operator
def exit_early(
    graph: Graph, early: Value, late: Value, boundaries: Array | None, threshold: float, band: float
) -> Value:
    """`late` becomes a program of its own, which runs on the texts that do not exit."""
    require(early.texts is None and early.dim == late.dim, "expected two values for each text, of equal dim")
    if boundaries is not None:
        require_shape(boundaries, early.dim)
    rule = boundaries, float(threshold), float(band)
    # Text values that both sides need, such as the shortcut's scores, are passed on and not computed again.
    late_nodes = graph.text_nodes.intersection(sort_nodes([graph.texts], late.node))
    shared_nodes = [node for node in sort_nodes([graph.texts], early.node) if node in late_nodes]
    compute_late = graph.build_program(late, shared_nodes)

    def apply(texts: PackedTokenIds, logits: Array, *shared: Array) -> Array:
        rows = find_late_texts(logits, *rule)
        if not len(rows):
            return logits
        inputs = (
            (texts, *shared) if len(rows) == len(logits) else (texts.take(rows), *(x.take(rows, 0) for x in shared))
        )
        return blend_logits(logits, rows, compute_late(*inputs), *rule)

    return Value(Node(apply, graph.texts, early.node, *shared_nodes), early.dim)
