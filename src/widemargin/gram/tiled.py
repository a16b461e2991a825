"""The Gram of a built-in kernel over dense or sparse rows, computed on demand by fused tiles."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from widemargin.backends.cpu.pairwise import Pairwise, by_sign, lane_weights
from widemargin.backends.cpu.simd import register_bytes
from widemargin.backends.cpu.tiles import Panel, Rows, Store, Tiling, compiled_sweep
from widemargin.gram.base import Gram
from widemargin.gram.square import RUN_MULTIPLE, RowSource, Square, Workspace, lazy_square
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix, round_up
from widemargin.runtime.jit import address_of
from widemargin.runtime.threads import parallel_map

_LAZY_PANEL_BYTES = 1 << 20  # one row at a time is fast only while the whole panel stays in the cache
_BAND = 512  # columns of a symmetric product that are summed at once, as their panel stays in the cache
_SHARES = 16  # fixed, so that the order of a sum does not depend on the threads
_WIDEST_VECTOR = 64  # bytes
_addresses: dict[tuple[Tiling, np.dtype], int] = {}


class TiledGram(Gram):
    def __init__(self, pairwise: Pairwise, dtype: np.dtype = FLOAT64) -> None:
        self._pairwise = pairwise
        self.dtype = dtype
        self.size = len(pairwise.chosen)
        self.seconds_per_value = pairwise.seconds_per_value(dtype)

    @property
    def portable_seconds(self) -> float:
        return self.seconds_per_value * register_bytes() / _WIDEST_VECTOR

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
        return self._multiply(rows, lambda part: self._pairwise.panel(columns[part], self.dtype), weights)

    def against(self, rows: Array, Z: Matrix, weights: Array) -> Array:
        everyone = np.arange(len(weights))
        foreign = self._pairwise.foreign_rows(Z, everyone, self.dtype)
        return self._multiply(rows, lambda part: self._pairwise.pack(foreign, everyone[part]), weights)

    def _multiply(self, rows: Array, panel_of: Callable[[slice], tuple[Panel, Array]], weights: Array) -> Array:
        pairwise = self._pairwise
        stream = pairwise.some_rows(rows, self.dtype)
        out = np.zeros((len(rows), *weights.shape[1:]))
        for first in range(0, len(weights), pairwise.panel_capacity):
            part = slice(first, first + pairwise.panel_capacity)
            panel, lanes = panel_of(part)
            out += pairwise.multiply(*stream, panel, lane_weights(weights[part], panel, lanes)).reshape(out.shape)
        return out

    def error_bound(self, rows: Array, columns: Array, weights: Array) -> Array:
        if self.dtype == FLOAT64:
            return super().error_bound(rows, columns, weights)
        table = self._pairwise.error_table
        bins = self._pairwise.error_bins
        return table.by_bin(table.errors, bins[columns], weights)[bins[rows]]

    def bounded_matvec(self, rows: Array, columns: Array, weights: Array) -> tuple[Array, Array]:
        if self.dtype == FLOAT64:
            return super().bounded_matvec(rows, columns, weights)
        pairwise = self._pairwise
        return self._bounded(rows, pairwise.rows(FLOAT32), columns, pairwise.error_bins[columns], weights)

    def bounded_against(self, rows: Array, Z: Matrix, weights: Array) -> tuple[Array, Array]:
        if self.dtype == FLOAT64:
            return super().bounded_against(rows, Z, weights)
        everyone = np.arange(len(weights))
        foreign = self._pairwise.foreign_rows(Z, everyone, FLOAT32)
        return self._bounded(rows, foreign, everyone, self._pairwise.error_table.bins(foreign.norms), weights)

    def _bounded(self, rows: Array, source: Rows, columns: Array, bins: Array, weights: Array) -> tuple[Array, Array]:
        """Sum the positive and the negative weights apart. Their difference, which the bound needs, is then free."""
        pairwise = self._pairwise
        table = pairwise.error_table
        sums = np.zeros((len(rows), 2))
        for first in range(0, len(weights), pairwise.panel_capacity):
            part = slice(first, first + pairwise.panel_capacity)
            order, segments = by_sign(weights[part])
            panel, lanes = pairwise.pack(source, columns[part][order], segments)
            spread = lane_weights(weights[part][order], panel, lanes)
            sums += pairwise.multiply(pairwise.rows(FLOAT32), rows, panel, spread, segments=2)[..., 0]
        positive, negative = sums.T
        own = pairwise.error_bins[rows]
        errors = table.rates[own] * np.abs(positive - negative) + table.by_bin(table.remainders, bins, weights)[own]
        return positive + negative, errors

    def times(self, weights: Array) -> Array:
        if weights.size > self.size or self.size < 4 * _BAND:  # with few bands, symmetry saves less than it costs
            return super().times(weights)
        pairwise = self._pairwise
        stream = pairwise.rows(self.dtype)
        flat = weights.ravel().astype(self.dtype)
        everyone = np.arange(self.size)
        firsts = range(0, self.size, _BAND)

        def share(part: int) -> Array:
            """Each value below the diagonal serves its mirror image too. Long and short bands are dealt in pairs."""
            out = np.zeros(self.size)
            for first in (*firsts[part :: 2 * _SHARES], *firsts[2 * _SHARES - 1 - part :: 2 * _SHARES]):
                band, below = slice(first, first + _BAND), slice(first + _BAND, None)
                panel, lanes = pairwise.panel(everyone[band], self.dtype)
                spread = lane_weights(flat[band], panel, lanes)
                by_row, by_lane = pairwise.multiply_both_ways(stream, everyone[below], panel, spread, flat[below])
                out[band] += by_lane[lanes] + pairwise.multiply(stream, everyone[band], panel, spread).ravel()
                out[below] += by_row
            return out

        return np.sum(parallel_map(share, range(_SHARES)), axis=0).reshape(weights.shape)

    def square(self, rows: Array, workspace: Workspace) -> Square:
        pairwise = self._pairwise
        if pairwise.layout.cost * len(rows) * self.dtype.itemsize > _LAZY_PANEL_BYTES or pairwise.layout.carried:
            return self.filled(rows, workspace)
        return self._lazy_square(rows, workspace)

    def _lazy_square(self, rows: Array, workspace: Workspace) -> Square:
        pairwise = self._pairwise
        stream = pairwise.rows(self.dtype)
        panel, _ = pairwise.panel(rows, self.dtype)
        space = workspace.matrix(len(rows), panel.norms.shape[1], self.dtype)
        arguments = stream, rows, panel, *pairwise.scratch(panel, 1), space[:0]
        key = pairwise.tiling, self.dtype
        if key not in _addresses:
            _addresses[key] = address_of(compiled_sweep(pairwise.tiling, Store), *arguments, space)
        return lazy_square(space, RowSource(_addresses[key], *arguments))

    def can_move_square(self, capacities: Array) -> Array:
        layout = self._pairwise.layout
        return (layout.cost * capacities * FLOAT64.itemsize <= _LAZY_PANEL_BYTES) & (not layout.sparse)

    def movable_square(self, capacity: int) -> Square:
        lanes = np.arange(round_up(capacity, RUN_MULTIPLE))
        square = self._lazy_square(np.zeros_like(lanes), Workspace())
        panel = square.source.panel._replace(runs=np.zeros((1, 3), np.int64))  # `retarget` says where its one run ends
        width = self._pairwise.tiling.strip_width(FLOAT64.itemsize)
        return square._replace(source=square.source._replace(panel=panel, lanes=lanes, strip_width=width))
