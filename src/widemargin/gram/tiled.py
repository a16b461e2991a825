"""The Gram of a built-in kernel over dense or sparse rows, computed on demand by fused tiles."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from widemargin.backends.cpu.pairwise import Pairwise, by_sign, lane_weights
from widemargin.backends.cpu.simd import register_bytes
from widemargin.backends.cpu.tiles import Panel, Rows
from widemargin.gram import symmetric
from widemargin.gram.base import Check, Filler, Gram, Product
from widemargin.gram.row_source import fixed_source, movable_source, new_checker
from widemargin.gram.square import PADDING, Square, Workspace, lazy_square
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix

_LAZY_PANEL_BYTES = 1 << 20
_LONGEST_LAZY_ROW = 96  # in `Layout.cost`: past this, blocks of rows are several times faster for each value
_WIDEST_VECTOR = 64  # bytes


class TiledGram(Gram):
    def __init__(self, pairwise: Pairwise, dtype: np.dtype = FLOAT64) -> None:
        self._pairwise = pairwise
        self.dtype = dtype
        self.size = len(pairwise.chosen)
        self.seconds_per_value = pairwise.seconds_per_value(dtype)
        # An inverted index is scalar code, so float32 would save less of its time than the check costs.
        self.can_check = dtype == FLOAT32 and not pairwise.layout.tail
        self.lane_multiple = max(PADDING, pairwise.tiling.strip_width(dtype.itemsize))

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

    def filler(self, columns: Array) -> Filler:
        pairwise = self._pairwise
        panel, _ = pairwise.panel(columns, self.dtype)
        return lambda rows, out: pairwise.store(*pairwise.some_rows(rows, self.dtype), panel, out[: len(rows)])

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        return self._multiply(rows, lambda part: self._pairwise.panel(columns[part], self.dtype), weights)

    def against(self, rows: Array, Z: Matrix, weights: Array) -> Array:
        everyone = np.arange(len(weights))
        foreign = self._pairwise.foreign_rows(Z, everyone, self.dtype)
        return self._multiply(rows, lambda part: self._pairwise.pack(foreign, everyone[part]), weights)

    def _multiply(self, rows: Array, panel_of: Callable[[slice], tuple[Panel, Array]], weights: Array) -> Array:
        pairwise = self._pairwise
        out = np.zeros((len(rows), *weights.shape[1:]))
        height = max(1, pairwise.holds_at_once(len(rows), self.dtype))
        for top in range(0, len(rows), height):
            stream = pairwise.some_rows(rows[top : top + height], self.dtype)
            own = out[top : top + height]
            for first in range(0, len(weights), pairwise.panel_capacity):
                part = slice(first, first + pairwise.panel_capacity)
                panel, lanes = panel_of(part)
                own += pairwise.multiply(*stream, panel, lane_weights(weights[part], panel, lanes)).reshape(own.shape)
        return out

    def error_bound(self, rows: Array, columns: Array, weights: Array, sizes: Array | None = None) -> Array:
        if self.dtype == FLOAT64:
            return super().error_bound(rows, columns, weights)
        return self._rough_bound(rows, self._pairwise.error_bins[columns], weights, sizes)

    def _rough_bound(self, rows: Array, column_bins: Array, weights: Array, sizes: Array | None) -> Array:
        table = self._pairwise.error_table
        own = self._pairwise.error_bins[rows]
        if sizes is None:
            return table.by_bin(table.errors, column_bins, weights)[own]
        return table.rates[own] * np.abs(sizes) + table.by_bin(table.remainders, column_bins, weights)[own]

    def product(self, rows: Array, columns: Array, weights: Array) -> Product:
        """Where some of the rows are also columns, each value between those is computed once."""
        in_rows, in_columns = symmetric.shared(self._pairwise, self.dtype, rows, columns)
        if len(in_rows):
            other_rows = np.delete(np.arange(len(rows)), in_rows)
            other_columns = np.delete(np.arange(len(columns)), in_columns)
            both = rows[in_rows]
            among, computed = symmetric.signed_sums(self._pairwise, self.dtype, both, weights[in_columns])
            sums = np.empty((len(rows), 2))
            sums[in_rows] = among + self._signed_sums(both, columns[other_columns], weights[other_columns])
            sums[other_rows] = self._signed_sums(rows[other_rows], columns, weights)
            computed += len(rows) * len(columns) - len(both) ** 2
        else:
            sums = self._signed_sums(rows, columns, weights)
            computed = len(rows) * len(columns)
        positive, negative = sums.T
        return Product(positive + negative, self.error_bound(rows, columns, weights, positive - negative), computed)

    def bounded_against(self, rows: Array, Z: Matrix, weights: Array) -> tuple[Array, Array]:
        if self.dtype == FLOAT64:
            return super().bounded_against(rows, Z, weights)
        everyone = np.arange(len(weights))
        foreign = self._pairwise.foreign_rows(Z, everyone, FLOAT32)
        positive, negative = self._signed_sums(rows, everyone, weights, foreign).T
        bins = self._pairwise.error_table.bins(foreign.norms)
        return positive + negative, self._rough_bound(rows, bins, weights, positive - negative)

    def _signed_sums(self, rows: Array, columns: Array, weights: Array, source: Rows | None = None) -> Array:
        """Sum the positive and the negative weights apart. Their difference, which the bound needs, is then free.

        The columns are rows of ``source``, if one is given. A float64 bound has no use for the difference.
        """
        pairwise = self._pairwise
        sums = np.zeros((len(rows), 2))
        if self.dtype == FLOAT64:
            sums[:, 0] = self.matvec(rows, columns, weights)
            return sums
        for first in range(0, len(weights) if len(rows) else 0, pairwise.panel_capacity):
            part = slice(first, first + pairwise.panel_capacity)
            order, segments = by_sign(weights[part])
            panel, lanes = pairwise.pack(source or pairwise.rows(FLOAT32), columns[part][order], segments)
            spread = lane_weights(weights[part][order], panel, lanes)
            sums += pairwise.multiply(pairwise.rows(FLOAT32), rows, panel, spread, segments=2)[..., 0]
        return sums

    def times(self, weights: Array) -> Array:
        is_held = self._pairwise.holds_at_once(self.size, self.dtype) == self.size
        if weights.size > self.size or not (is_held and symmetric.is_worth_it(self._pairwise, self.dtype, self.size)):
            return super().times(weights)
        sums, _ = symmetric.signed_sums(self._pairwise, self.dtype, np.arange(self.size), weights.ravel())
        return (sums[:, 0] + sums[:, 1]).reshape(weights.shape)

    def square(self, rows: Array, workspace: Workspace) -> Square:
        if not self._computes_rows_singly(len(rows)):
            return self.filled(rows, workspace)
        pairwise = self._pairwise
        panel, _ = pairwise.panel(rows, self.dtype)
        space = workspace.matrix(len(rows), panel.norms.shape[1], self.dtype)
        return lazy_square(space, fixed_source(pairwise, pairwise.rows(self.dtype), rows, panel))

    def _computes_rows_singly(self, columns: int) -> bool:
        """One row at a time is fast only if it is short, and the whole panel stays in the cache."""
        layout = self._pairwise.layout
        is_cached = layout.cost * columns * self.dtype.itemsize <= _LAZY_PANEL_BYTES
        return is_cached and layout.cost <= _LONGEST_LAZY_ROW and not layout.tail

    def can_move_square(self, capacity: int) -> bool:
        return self._computes_rows_singly(capacity)

    def movable_square(self, capacity: int, workspace: Workspace) -> Square:
        source = movable_source(self._pairwise, self._pairwise.rows(self.dtype), capacity)
        return lazy_square(workspace.matrix(capacity, len(source.chosen), self.dtype), source)

    def check(self, rows: Array) -> Check:
        pairwise = self._pairwise
        if pairwise.holds_at_once(self.size, FLOAT64) == self.size:
            exact, positions = pairwise.rows(FLOAT64), rows
        else:
            distinct, positions = np.unique(rows, return_inverse=True)
            exact = pairwise.layout.rows(pairwise.X, pairwise.chosen[distinct], FLOAT64)
        table = pairwise.error_table
        checker = new_checker(pairwise, exact)
        return Check(pairwise.error_bins[rows], positions, table.float64_rates, table.remainders, checker)
