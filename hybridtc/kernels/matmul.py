"""A matrix product that other kernels can call.

BLAS would repack a recurrent layer's weights at every step, and its threads compete with torch's. Here the
right-hand matrix is packed once, into panels of `LANES` columns.
"""

import numpy as np

from hybridtc.kernels.dot_product import create_accumulator, load_panel_row, multiply_add, to_float
from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.memory import allocate, load, store
from hybridtc.kernels.simd import LANES, Vector, maximum

TILE_ROWS = 6  # twelve accumulator registers, of the sixteen that AVX2 has
_BLOCK_ROWS = 16 * TILE_ROWS  # rows of the left matrix that stay in cache during a pass over the panels
INT16_INPUT_SCALE = 2**13  # an int16 product's left matrix holds values of [-1, 1] times this


def pack_weight(weight: Array) -> Array:
    """Return the panels `[panels, inputs, LANES]` for `x @ weight.T`, where `weight` is `[outputs, inputs]`."""
    panels = allocate(-(-len(weight) // LANES), weight.shape[1], LANES)
    _pack_weight(panels, np.ascontiguousarray(weight))
    return panels


def pack_weight_int16(weight: Array) -> tuple[Array, Array]:
    """Return the panels `[panels, inputs / 2, 2 * LANES]` of a quantized `weight`, and each output's scale.

    Each row is scaled so that its product with inputs of at most `INT16_INPUT_SCALE` cannot overflow an int32.
    """
    output_dim, input_dim = weight.shape
    magnitudes = np.abs(weight)
    max_sum = 2**31 // INT16_INPUT_SCALE - input_dim  # rounding can raise each item
    scales = np.maximum(magnitudes.sum(1) / max_sum, magnitudes.max(1) / 32767).clip(1e-30)
    quantized = np.pad(np.nan_to_num(weight / scales[:, None]).round(), [(0, -output_dim % LANES), (0, input_dim % 2)])
    pairs = quantized.reshape(len(quantized) // LANES, LANES, -1, 2).swapaxes(1, 2)
    panels = allocate(*pairs.shape[:2], 2 * LANES, dtype=np.int16)
    panels[:] = pairs.reshape(panels.shape)
    return panels, scales / INT16_INPUT_SCALE


@inlined
def pack_into(panels: Array, weight: Array, first_row: int, row_count: int) -> None:
    """Write `weight[first_row : first_row + row_count]` as the columns of `panels`, with zeros after them."""
    for start in range(0, row_count, LANES):
        panel, lane_count = np.uintp(start // LANES), min(LANES, row_count - start)
        for lane in range(lane_count):
            for k in range(weight.shape[1]):
                panels[panel, k, lane] = weight[np.uintp(first_row + start + lane), k]
        for lane in range(np.uintp(lane_count), np.uintp(LANES)):
            for k in range(weight.shape[1]):
                panels[panel, k, lane] = 0


@kernel
def _pack_weight(panels: Array, weight: Array) -> None:
    pack_into(panels, weight, 0, len(weight))


@inlined
def _store_product(out: Array, row: int, column: int, total: Vector, affine: Array | None, lower_bound: float) -> None:
    result = to_float(total)
    if affine is not None:
        result = result * load(affine, (0, column)) + load(affine, (1, column))
    store(out, (row, column), maximum(lower_bound, result))


@inlined
def multiply_into(
    out: Array,
    left: Array,
    first_row: int,
    row_count: int,
    panels: Array,
    column_count: int,
    affine: Array | None,
    lower_bound: float,
) -> None:
    """Set `out[:row_count, :column_count]` to the product of `left[first_row:]` and the packed matrix.

    The product is multiplied by `affine[0]`, added to `affine[1]` and clamped at `lower_bound`.
    """
    if row_count == 1:  # four panels at a time, since there are no other rows to overlap with
        last = (column_count - 1) // LANES
        for p0 in range(0, last + 1, 4):
            p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
            c0 = c1 = c2 = c3 = create_accumulator(panels)
            for k in range(panels.shape[1]):
                c0 = multiply_add(left, (first_row, k), load_panel_row(panels, (p0, k, 0)), c0)
                c1 = multiply_add(left, (first_row, k), load_panel_row(panels, (p1, k, 0)), c1)
                c2 = multiply_add(left, (first_row, k), load_panel_row(panels, (p2, k, 0)), c2)
                c3 = multiply_add(left, (first_row, k), load_panel_row(panels, (p3, k, 0)), c3)
            _store_product(out, 0, p3 * LANES, c3, affine, lower_bound)
            _store_product(out, 0, p2 * LANES, c2, affine, lower_bound)
            _store_product(out, 0, p1 * LANES, c1, affine, lower_bound)
            _store_product(out, 0, p0 * LANES, c0, affine, lower_bound)
        return
    last = row_count - 1
    for block in range(0, row_count, _BLOCK_ROWS):
        for column in range(0, column_count, LANES):
            for r0 in range(block, min(block + _BLOCK_ROWS, row_count), TILE_ROWS):
                # A partial tile repeats its last row.
                r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
                r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
                c0 = c1 = c2 = c3 = c4 = c5 = create_accumulator(panels)
                for k in range(panels.shape[1]):
                    panel_row = load_panel_row(panels, (column // LANES, k, 0))
                    c0 = multiply_add(left, (first_row + r0, k), panel_row, c0)
                    c1 = multiply_add(left, (first_row + r1, k), panel_row, c1)
                    c2 = multiply_add(left, (first_row + r2, k), panel_row, c2)
                    c3 = multiply_add(left, (first_row + r3, k), panel_row, c3)
                    c4 = multiply_add(left, (first_row + r4, k), panel_row, c4)
                    c5 = multiply_add(left, (first_row + r5, k), panel_row, c5)
                _store_product(out, r0, column, c0, affine, lower_bound)
                _store_product(out, r1, column, c1, affine, lower_bound)
                _store_product(out, r2, column, c2, affine, lower_bound)
                _store_product(out, r3, column, c3, affine, lower_bound)
                _store_product(out, r4, column, c4, affine, lower_bound)
                _store_product(out, r5, column, c5, affine, lower_bound)


@kernel
def multiply(out: Array, left: Array, panels: Array, affine: Array | None, lower_bound: float) -> None:
    """`multiply_into` for all of `left` and `out`."""
    multiply_into(out, left, 0, len(left), panels, out.shape[1], affine, lower_bound)
