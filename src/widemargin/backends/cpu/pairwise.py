"""A formula bound to the rows of a matrix: blocks of its values, and products with them."""

from __future__ import annotations

import functools
import math
import threading
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu import panels
from widemargin.backends.cpu.conditioning import Conditioning, self_values
from widemargin.backends.cpu.error_table import ErrorTable
from widemargin.backends.cpu.layout import Layout
from widemargin.backends.cpu.simd import register_bytes
from widemargin.backends.cpu.sums import SKEW, most_additions
from widemargin.backends.cpu.tiles import CHUNK, Multiply, MultiplyBothWays, Panel, Rows, Store, Tiling, compiled_sweep
from widemargin.backends.formula import CHI_SQUARED, COSINE, Formula
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix, aligned
from widemargin.runtime.threads import checkpoint, in_slices, in_turn

# The rough time of a kernel value. Work is counted as in `Layout.cost`, where a dense column costs 1.
_SECONDS_PER_REGISTER = 1.3e-10  # one multiply-add: two start in each cycle
_FORMULA_COST = 16  # an exponential, or the like
_OUTPUT_COST = 1.5  # a weight is loaded, and the product added

_LONGEST_CALL_SECONDS = 0.04  # if one tile's rows take longer against a whole panel, the panel is swept in parts
_READ_SECONDS = 1e-9  # for each entry of a matrix that is checked
_LONGEST_PLAIN_SUM = 96  # columns: nesting a shorter sum would slow it, and tighten its bound little
_LARGEST_WIDE_COPY = 32 << 20  # bytes of float32 rows that may be kept in float64 as well
_FEW_ROWS = 3  # up to one row in so many is copied by itself; more would soon cost as much as one copy of all


class Pairwise:
    """The rows ``X[chosen]``, laid out once for each float width that is asked for.

    Distances come from norms and dot products. Where that would cancel, sparse rows are centred and, if that is not
    enough, the rows are subtracted feature by feature.
    """

    def __init__(self, formula: Formula, X: Matrix, chosen: Array, *, rough_first: bool = False) -> None:
        self.formula = formula
        self.X = X
        self.chosen = chosen
        self._copying = threading.Lock()
        if CHI_SQUARED in formula.primitives:
            require_non_negative(X)
        ignores_shifts = formula.ignores_shifts
        self._arrange(Layout.choose(X, chosen, centre=ignores_shifts))
        if rough_first:
            self._assess(FLOAT32)
        if not (rough_first and self.allows_rough):
            self._rows.clear()
            self._assess(FLOAT64)
        cancels = self._conditioning.cancels(formula)
        if cancels and ignores_shifts and self.layout.places is not None:
            self._arrange(Layout.centred_sparse(X, chosen))
            self._assess(FLOAT64)
            cancels = self._conditioning.cancels(formula)
        if cancels:
            self._arrange(Layout.for_direct_distances(X, chosen), direct=True)
            self._assess(FLOAT64)
        require_finite(self.sensitivity)

    def _arrange(self, layout: Layout, *, direct: bool = False) -> None:
        self.layout = replace(layout, divides_by_lengths=True) if COSINE in self.formula.primitives else layout
        is_nested = not layout.sparse and layout.head > _LONGEST_PLAIN_SUM
        self.tiling = Tiling(self.formula.shape, layout.sparse, layout.carried, direct, is_nested, self.formula.decays)
        self._rows: dict[np.dtype, Rows] = {}

    def _assess(self, dtype: np.dtype) -> None:
        everyone = np.arange(len(self.chosen))
        step = self.holds_at_once(len(everyone), dtype)
        if step == len(everyone):
            norms = self.rows(dtype).norms
        else:
            norms = np.vstack(
                [self.some_rows(part, dtype)[0].norms for part in np.split(everyone, everyone[step::step])]
            )
        self._conditioning = Conditioning.of(self.formula, norms, self.layout.cost, self.tiling.direct)
        self.diagonal = self._conditioning.diagonal
        self.sensitivity = self._conditioning.sensitivity
        self.allows_rough: bool = not self.tiling.direct and self._conditioning.suits_float32(self.formula)

    def self_values(self, rows: Rows) -> tuple[Array, Array]:
        """Return ``k(x, x)``, and about how many machine epsilons a computed value of that row is off by."""
        return self_values(self.formula, rows.norms, self.layout.cost, self.tiling.direct)

    @functools.cached_property
    def error_table(self) -> ErrorTable:
        """Bounds on float32 sums between these rows and any others."""
        rows = self.rows(FLOAT32)
        terms = most_additions(self.tiling, rows)
        return ErrorTable(self.formula, rows.norms, terms, self.X.shape[1], panels.rough_additions(self.tiling))

    @functools.cached_property
    def error_bins(self) -> Array:
        return self.error_table.bins(self.rows(FLOAT32).norms)

    def rows(self, dtype: np.dtype) -> Rows:
        if dtype not in self._rows:
            with self._copying:  # threads that need the same copy wait for one
                if dtype not in self._rows:
                    self._rows[dtype] = self.layout.rows(self.X, self.chosen, dtype)
        return self._rows[dtype]

    def some_rows(self, which: Array, dtype: np.dtype) -> tuple[Rows, Array]:
        """Rows that include ``which``, and their positions.

        A few rows do not trigger a copy of all, and neither do many, if that would widen a large float32 matrix.
        """
        count = len(self.chosen)
        if dtype in self._rows or (_FEW_ROWS * len(which) > count and self.holds_at_once(count, dtype) == count):
            return self.rows(dtype), which
        return self.layout.rows(self.X, self.chosen[which], dtype), np.arange(len(which))

    def holds_at_once(self, count: int, dtype: np.dtype) -> int:
        """How many of ``count`` rows to ask `some_rows` for at once, so that any copy takes modest memory."""
        if dtype in self._rows or dtype.itemsize <= self.X.dtype.itemsize:
            return count
        entries = self.layout.entries if self.layout.sparse else self.layout.head
        return min(count, 1 + int(_LARGEST_WIDE_COPY / (entries * dtype.itemsize)))

    def foreign_rows(self, Z: Matrix, which: Array, dtype: np.dtype) -> Rows:
        """The rows ``Z[which]`` of another matrix, in this layout."""
        if CHI_SQUARED in self.formula.primitives:
            entries = len(which) * Z.size / max(Z.shape[0], 1)
            for part in in_turn(len(which), entries * _READ_SECONDS):
                require_non_negative(Z[which[part]])
        return self.layout.rows(Z, which, dtype)

    def seconds_per_value(self, dtype: np.dtype, outputs: int = 1) -> float:
        """A rough cost, for splitting work. It has no effect on any result."""
        work = self.layout.cost * len(self.tiling.sums) + _FORMULA_COST + _OUTPUT_COST * outputs
        return work * _SECONDS_PER_REGISTER * dtype.itemsize / register_bytes()

    @property
    def panel_capacity(self) -> int:
        """How many rows a panel of modest memory holds."""
        return panels.capacity(self.layout)

    def panel(self, which: Array, dtype: np.dtype, segments: tuple[int, ...] = ()) -> tuple[Panel, Array]:
        """Pack rows into a panel, and say which lane each got. ``segments`` are sizes of groups of rows."""
        rows, positions = self.some_rows(which, dtype)
        return panels.pack(self.layout, self.tiling, rows, positions, segments)

    def pack(self, rows: Rows, which: Array, segments: tuple[int, ...] = ()) -> tuple[Panel, Array]:
        """The same for any rows in this layout."""
        return panels.pack(self.layout, self.tiling, rows, which, segments)

    def scratch(self, panel: Panel, height: int, outputs: int = 0) -> tuple[Array, Array, Array]:
        """The formula's numbers and the scratch space that a sweep over ``height`` rows needs."""
        dtype = panel.values.dtype
        height = min(height, CHUNK)
        lanes = self.tiling.carried_lanes(panel.norms.shape[1])
        carry = height * len(self.tiling.sums) * (lanes + SKEW) if self.tiling.carried else 0
        partial = height * outputs * register_bytes() // dtype.itemsize
        space = aligned(partial + carry, dtype, zeroed=True)
        return np.array(self.formula.numbers, dtype), space[partial:], space[:partial]

    def store(self, rows: Rows, which: Array, panel: Panel, out: Array | None = None) -> Array:
        """Return the values of ``rows[which]`` against every lane of the panel. ``out`` may be wider than that."""
        lanes = panel.norms.shape[1]
        dtype = panel.values.dtype
        if out is None:
            out = aligned(len(which) * lanes, dtype).reshape(len(which), lanes)
        self._sweep(Store, rows, which, panel, np.empty((0, 0), dtype), out)
        return out

    def multiply(self, rows: Rows, which: Array, panel: Panel, weights: Array, segments: int = 1) -> Array:
        """Return ``[row, segment, output]``: the values times ``weights[output, lane]``, summed by segment."""
        out = np.zeros((len(which), segments, len(weights)))
        self._sweep(Multiply, rows, which, panel, weights, out)
        return out

    def multiply_both_ways(
        self, rows: Rows, which: Array, panel: Panel, weights: Array, row_weights: Array
    ) -> tuple[Array, Array]:
        """Return the values times ``weights`` for each row, and times ``row_weights`` for each lane."""
        by_row = np.zeros((len(which), 1, 1))
        by_lane = aligned(panel.norms.shape[1], FLOAT64, zeroed=True)
        sweep = compiled_sweep(self.tiling, MultiplyBothWays)
        scratch = self.scratch(panel, len(which), 1)
        row_seconds = self._seconds_per_row(rows, which, panel, 1)
        pieces = self._pieces(panel, row_seconds)
        for part in in_turn(len(which), row_seconds * len(which), grain=self.tiling.height):
            for piece in pieces:
                checkpoint()
                sweep(rows, which[part], piece, *scratch, (weights, row_weights[part]), (by_row[part], by_lane))
        return by_row.ravel(), by_lane

    def _sweep(
        self, kind: type[Store | Multiply], rows: Rows, which: Array, panel: Panel, weights: Array, out: Array
    ) -> None:
        sweep = compiled_sweep(self.tiling, kind)
        row_seconds = self._seconds_per_row(rows, which, panel, len(weights))
        pieces = self._pieces(panel, row_seconds)

        def run(part: slice) -> None:
            scratch = self.scratch(panel, part.stop - part.start, len(weights))
            for piece in pieces:
                if piece is not panel:
                    checkpoint()
                sweep(rows, which[part], piece, *scratch, weights, out[part])

        in_slices(run, len(which), row_seconds * len(which), grain=self.tiling.height)

    def _seconds_per_row(self, rows: Rows, which: Array, panel: Panel, outputs: int) -> float:
        """The rough time of one streamed row. Sparse rows may be far longer than those that chose the layout."""
        lanes = panel.norms.shape[1]
        seconds = self.seconds_per_value(panel.values.dtype, outputs) * lanes
        if not (self.tiling.sparse and lanes and len(which)):
            return seconds
        if self.tiling.merged:
            longest_row = int((rows.starts[which + 1] - rows.starts[which]).max())
            entries = max(longest_row, len(panel.tail_values) / lanes)
        else:
            entries = len(rows.values) / len(rows.norms)
        return seconds * max(1.0, entries / self.layout.entries)

    def _pieces(self, panel: Panel, row_seconds: float) -> list[Panel]:
        """The panel, in parts between which a sweep can be interrupted."""
        seconds = row_seconds * self.tiling.height
        if seconds <= _LONGEST_CALL_SECONDS:
            return [panel]
        if self.layout.tail and not self.tiling.merged:
            return [panel]  # an inverted index serves all lanes at once, but a row reads each entry at most once
        return panels.split(panel, math.ceil(seconds / _LONGEST_CALL_SECONDS))


def by_sign(weights: Array) -> tuple[Array, tuple[int, int]]:
    """An order that puts the negative weights last, and the sizes of the two segments."""
    is_negative = weights < 0
    negatives = int(np.count_nonzero(is_negative))
    return np.argsort(is_negative, kind="stable"), (len(weights) - negatives, negatives)


def lane_weights(weights: Array, panel: Panel, lanes: Array) -> Array:
    """Spread ``weights[row]`` or ``weights[row, output]`` over a panel's lanes. Padding weighs nothing."""
    outputs = weights.shape[1] if weights.ndim > 1 else 1
    total = panel.norms.shape[1]
    spread = aligned(outputs * total, panel.values.dtype, zeroed=True).reshape(outputs, total)
    spread[:, lanes] = weights.T
    return spread


def require_non_negative(X: Matrix) -> None:
    values = X.data if sp.issparse(X) else X
    for part in in_turn(len(values), values.size * _READ_SECONDS):
        if values[part].min(initial=0) < 0:
            raise ValueError("Negative values in data: the chi-squared kernel is defined for counts and histograms.")


def require_finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "The kernel's values are not finite: they overflow float64, or its formula is not defined for these rows. "
            "Scale the features, for example with StandardScaler, or lower gamma or degree. "
            "The cosine needs rows that are all zeros, or of a length between 1e-140 and 1e154."
        )
    return values
