"""A cache for a function of the token id, such as a layer that is applied to word vectors."""

from collections.abc import Callable

import numpy as np

from hybridtc.kernels.jit import Array
from hybridtc.kernels.lookup_table import TableView, find_rows, index_distinct_ids, quantize_rows, view_rows
from hybridtc.kernels.memory import allocate

_CHUNK_ROWS = 96  # whose float32 values stay in cache


class TokenTable:
    """Computes a token's row on first use, and stores it if the id is below the capacity.

    Ids run from frequent to rare, so a partial table serves most tokens. A stored row equals a recomputed one, so
    results do not depend on earlier calls. Threads need no lock: they write equal values, and a row before its scale.

    Args:
        compute: Maps float32 ids `[count, 1]` to rows `[count, dim]`.
        exact: Whether to keep float32 rows. Otherwise they are rounded to int16, which halves the memory traffic.
    """

    def __init__(self, compute: Callable[[Array], Array], dim: int, vocab_size: int, exact: bool) -> None:
        self._compute, self._exact = compute, exact
        self._rows = np.empty((0, dim), np.float32 if exact else np.int16)
        self._row_scales = np.zeros(vocab_size, np.float32)  # 0 for a row that is not stored
        self.row_bytes = dim * self._rows.itemsize

    def reserve(self, capacity: int) -> None:
        """Allocate room for `capacity` rows, before the first lookup. Unused pages take no memory."""
        self._rows = allocate(capacity, self._rows.shape[1], dtype=self._rows.dtype)

    def look_up(self, ids: Array) -> TableView:
        addresses, scales = np.empty(len(ids), np.int64), np.empty(len(ids), np.float32)
        if not find_rows(self._rows, self._row_scales, ids, addresses, scales):
            return TableView(self._rows, self._rows, addresses, scales)
        absent = (scales == 0).nonzero()[0]
        new_ids, inverse = index_distinct_ids(ids[absent], len(self._row_scales))
        fits = new_ids < len(self._rows)
        if fits.any():
            stored_ids = new_ids[fits].astype(np.int64)
            self._fill_rows(stored_ids, self._rows, self._row_scales, stored_ids)
            return self.look_up(ids)
        overflow = allocate(len(new_ids), self._rows.shape[1], dtype=self._rows.dtype)
        overflow_scales = np.empty(len(new_ids), np.float32)
        self._fill_rows(new_ids, overflow, overflow_scales, np.arange(len(new_ids)))
        addresses[absent], scales[absent] = view_rows(overflow, inverse).addresses, overflow_scales[inverse]
        return TableView(self._rows, overflow, addresses, scales)

    def _fill_rows(self, ids: Array, rows: Array, scales: Array, row_indices: Array) -> None:
        for start in range(0, len(ids), _CHUNK_ROWS):
            values = self._compute(ids[start : start + _CHUNK_ROWS, None].astype(np.float32))
            if self._exact:
                rows[row_indices[start : start + _CHUNK_ROWS]] = values
                scales[row_indices[start : start + _CHUNK_ROWS]] = 1
            else:
                quantize_rows(values, row_indices[start:], rows, scales)
