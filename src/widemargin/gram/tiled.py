"""The Gram of a built-in kernel over dense or sparse rows, computed on demand by fused tiles."""

from __future__ import annotations

import numpy as np

from widemargin.compute.arrays import FLOAT32, FLOAT64, Array
from widemargin.compute.jit import address_of
from widemargin.compute.pairwise import Pairwise, lane_weights
from widemargin.compute.tiles import Tiling, compiled_sweep
from widemargin.gram.base import Gram
from widemargin.gram.square import RowSource, Square, Workspace, lazy_square

_LAZY_PANEL_BYTES = 1 << 20  # one row at a time is fast only while the whole panel stays in the cache
_addresses: dict[tuple[Tiling, np.dtype], int] = {}


class TiledGram(Gram):
    def __init__(self, pairwise: Pairwise, dtype: np.dtype = FLOAT64) -> None:
        self._pairwise, self.dtype, self.size = pairwise, dtype, len(pairwise.chosen)
        self.seconds_per_value = pairwise.seconds_per_value(dtype)

    def diagonal(self) -> Array:
        return self._pairwise.diagonal

    def sensitivity(self) -> Array:
        return self._pairwise.sensitivity

    def rough(self) -> Gram:
        usable = self._pairwise.allows_rough and self.dtype != FLOAT32
        return TiledGram(self._pairwise, FLOAT32) if usable else self

    def block(self, rows: Array, columns: Array) -> Array:
        panel, _ = self._pairwise.panel(columns, self.dtype)
        return self._pairwise.store(*self._pairwise.some_rows(rows, self.dtype), panel)[:, : len(columns)]

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        pairwise, shape = self._pairwise, (len(rows), *weights.shape[1:])
        stream, out = pairwise.some_rows(rows, self.dtype), np.zeros(shape)
        for first in range(0, len(columns), pairwise.panel_capacity):
            part = slice(first, first + pairwise.panel_capacity)
            panel, lanes = pairwise.panel(columns[part], self.dtype)
            out += pairwise.multiply(*stream, panel, lane_weights(weights[part], panel, lanes)).reshape(shape)
        return out

    def square(self, rows: Array, workspace: Workspace) -> Square:
        pairwise = self._pairwise
        stream = pairwise.rows(self.dtype)
        if pairwise.layout.cost * len(rows) * self.dtype.itemsize > _LAZY_PANEL_BYTES or pairwise.layout.carried:
            return self.filled(rows, workspace)
        panel, _ = pairwise.panel(rows, self.dtype)
        space = workspace.matrix(len(rows), panel.norms.shape[1], self.dtype)
        arguments = stream, rows, panel, *pairwise.scratch(panel, 1), space[:0]
        key = pairwise.tiling, self.dtype
        if key not in _addresses:
            _addresses[key] = address_of(compiled_sweep(pairwise.tiling, False), *arguments, space)
        return lazy_square(space, RowSource(_addresses[key], *arguments))
