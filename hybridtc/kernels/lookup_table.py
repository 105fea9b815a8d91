"""Reading each token's vector from a lookup table, and the backward pass of that read."""

from typing import NamedTuple

import numpy as np

from hybridtc.kernels.jit import Array, inlined, kernel
from hybridtc.kernels.memory import accumulate, get_row_address, load, load_from_address, prefetch, store
from hybridtc.kernels.simd import LANES, Vector, reduce_sum, splat

PREFETCH_TOKENS = 24  # how far ahead a kernel prefetches, since a table is much larger than the CPU's cache


class TableView(NamedTuple):
    """A vector for each token, without a copy: token `t` has the row at `addresses[t]`, times `scales[t]`."""

    table: Array  # [rows, dim], float32 or int16
    overflow: Array  # more rows of the same dtype and dim, which `addresses` may also point into
    addresses: Array  # [tokens], int64
    scales: Array  # [tokens], float32


def view_rows(table: Array, row_indices: Array | None = None, scales: Array | None = None) -> TableView:
    """Return a view of `table[row_indices] * scales`. `table` must be C-contiguous."""
    row_indices = np.arange(len(table)) if row_indices is None else row_indices
    addresses = table.ctypes.data + row_indices * np.int64(table.shape[1] * table.itemsize)
    return TableView(table, table, addresses, np.ones(len(addresses), np.float32) if scales is None else scales)


@inlined
def load_token_items(view: TableView, token: int, column: int, item_count: int) -> Vector:
    """Load up to `item_count` items. If that count is constant in a loop, LLVM moves the test for a mask out of it."""
    items = load_from_address(view.table, view.addresses[np.uintp(token)], column, item_count)
    return items * view.scales[np.uintp(token)]


@inlined
def load_token(view: TableView, token: int, column: int) -> Vector:
    return load_token_items(view, token, column, view.table.shape[1] - column)


@inlined
def prefetch_token(view: TableView, token: int, column: int) -> None:
    """Prefetch what `load_token` would read. `token` may be out of range."""
    prefetch(view.addresses[min(np.uintp(token), np.uintp(len(view.addresses) - 1))] + column * view.table.itemsize)


@kernel
def find_rows(table: Array, row_scales: Array, ids: Array, addresses: Array, scales: Array) -> int:
    """Fill a view of `table[ids]`, and return the number of absent rows: those whose `row_scales` entry is 0."""
    absent_count = 0
    for token in range(len(ids)):
        addresses[token] = get_row_address(table, ids[token])
        scales[token] = row_scales[np.uintp(ids[token])]
        absent_count += scales[token] == 0
    return absent_count


@kernel
def index_distinct_ids(ids: Array, vocab_size: int) -> tuple[Array, Array]:
    """Return the distinct ids in order of first occurrence, and each token's index among them."""
    distinct_ids, inverse, count = np.empty_like(ids), np.empty_like(ids), 0
    ranks = np.zeros(vocab_size, np.int32)  # from 1
    for token, token_id in enumerate(ids):
        if not ranks[token_id]:
            distinct_ids[count] = token_id
            count += 1
            ranks[token_id] = count
        inverse[token] = ranks[token_id] - 1
    return distinct_ids[:count], inverse


@kernel
def quantize_rows(values: Array, row_indices: Array, table: Array, scales: Array) -> None:
    """Round `values` into `table[row_indices]`, with a nonzero scale for each row, which isolates outliers."""
    bits = values.view(np.int32)  # floats of one sign sort as integers, whose maximum vectorizes
    for index in range(len(values)):
        max_bits = np.int32(0x0D000000)  # about 4e-31
        for column in range(values.shape[1]):
            max_bits = max(max_bits, np.int32(bits[index, column] & 0x7FFFFFFF))
        scale = np.int32(max_bits).view(np.float32) / 32767
        for column in range(0, values.shape[1], LANES):
            store(table, (row_indices[index], column), load(values, (index, column)) * (1 / scale))
        scales[row_indices[index]] = scale


@kernel
def gather_rows(view: TableView, out: Array) -> None:
    """Copy each token's vector into `out` `[tokens, dim]`."""
    for token in range(len(out)):
        if out.shape[1] == 1:  # a masked store is slow on some CPUs
            out[token, 0] = reduce_sum(load_token(view, token, 0))
            continue
        for column in range(0, out.shape[1], LANES):
            store(out, (token, column), load_token(view, token, column))


@kernel
def scatter_gradients(view: TableView, grad_tokens: Array, grad_table: Array, grad_scales: Array) -> None:
    """The backward pass of `gather_rows`, for a view with no overflow rows. It adds to `grad_table`."""
    for token, address in enumerate(view.addresses):
        row = (address - get_row_address(view.table, 0)) // view.table.strides[0]
        dot = splat(0.0)
        for column in range(0, grad_table.shape[1], LANES):
            grad = load(grad_tokens, (token, column))
            accumulate(grad_table, (row, column), grad * view.scales[token])
            dot += grad * load(view.table, (row, column))
        grad_scales[token] = reduce_sum(dot)
