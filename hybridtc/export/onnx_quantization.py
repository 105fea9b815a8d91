"""Weight-only int8 quantization. The graph dequantizes its weights once, by constant folding at session creation."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MAX_UNQUANTIZED_SIZE = 1024  # elements
_MIN_ROW_SIZE = 16  # for shorter rows, a float32 scale per row is too large an overhead


class _DequantizationSubgraph:
    """The compressed initializers and the nodes that compute the original initializer `output_name` from them."""

    def __init__(self, output_name: str) -> None:
        self.output_name = output_name
        self.initializers: list[TensorProto] = []
        self.nodes: list[onnx.NodeProto] = []

    def add_weights(self, weights: np.ndarray) -> None:
        """Store `weights` as int8 with a scale per row, which isolates outlier rows, or per column for short rows."""
        row_axis = next(axis for axis, size in enumerate(weights.shape) if size > 1)
        row_size = weights.size // weights.shape[row_axis]
        reduced_axes = tuple(range(row_axis + 1, weights.ndim)) if row_size >= _MIN_ROW_SIZE else (row_axis,)
        scales = np.maximum(np.abs(weights).max(reduced_axes, keepdims=True), 1e-30) / np.float32(127)
        quantized = self._add_initializer(np.rint(weights / scales).astype(np.int8))
        unscaled = self._add_node("Cast", quantized, to=TensorProto.FLOAT)
        self._add_node("Mul", unscaled, self._add_initializer(scales), is_output=True)

    def add_slots(self, slots: np.ndarray) -> None:
        """Store the n-gram shortcut's `slots` as a bitmap of the used buckets.

        The shortcut's rows must be sorted by bucket, so that a used bucket's slot is the cumulative sum of the bitmap.
        """
        bitmap = self._add_initializer(np.packbits(slots > 0)[:, None])
        packed = self._add_node("Cast", bitmap, to=TensorProto.INT32)
        shifted = self._add_node("Div", packed, self._add_initializer(2 ** np.arange(7, -1, -1, dtype=np.int32)))
        bits = self._add_node("Mod", shifted, self._add_initializer(np.array(2, np.int32)))
        is_used = self._add_node("Reshape", bits, self._add_initializer(np.array([-1])))
        cumulative_counts = self._add_node("CumSum", is_used, self._add_initializer(np.array(0)))
        self._add_node("Mul", cumulative_counts, is_used, is_output=True)

    def _add_initializer(self, array: np.ndarray) -> str:
        name = f"{self.output_name}.stored{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def _add_node(self, op_type: str, *inputs: str, is_output: bool = False, **attributes: int) -> str:
        name = self.output_name if is_output else f"{self.output_name}.step{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name


def quantize_graph(path: Path) -> None:
    """Compress the large initializers of the ONNX file at `path`, in place."""
    model = onnx.load(path)
    graph = model.graph
    initializers, nodes = [], []
    for initializer in graph.initializer:
        array = numpy_helper.to_array(initializer)
        subgraph = _DequantizationSubgraph(initializer.name)
        if array.size > _MAX_UNQUANTIZED_SIZE:
            if array.dtype == np.float32:
                subgraph.add_weights(array)
            elif initializer.name.endswith("shortcut.slots"):
                subgraph.add_slots(array)
        initializers += subgraph.initializers or [initializer]
        nodes += subgraph.nodes
    graph.CopyFrom(helper.make_graph([*nodes, *graph.node], graph.name, graph.input, graph.output, initializers))
    onnx.save(model, path)
