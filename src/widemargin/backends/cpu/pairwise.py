"""A formula bound to the rows of a matrix: blocks of its values, and products with them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu import packing
from widemargin.backends.cpu.error_table import ErrorTable
from widemargin.backends.cpu.layout import NO_COLUMNS, Layout
from widemargin.backends.cpu.simd import register_bytes
from widemargin.backends.cpu.tiles import (
    CHUNK,
    SKEW,
    Multiply,
    MultiplyBothWays,
    Panel,
    Rows,
    Store,
    Tiling,
    compiled_sweep,
)
from widemargin.backends.enclosure import Lengths, enclose
from widemargin.backends.formula import CHI_SQUARED, DOT, SQUARED_DISTANCE, Formula, evaluate, operations_of
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix, aligned, round_up
from widemargin.runtime.threads import checkpoint, in_slices

_STRIPS_PER_RUN = 16  # summed in the working precision before the total moves to float64: each adds a rounding
_LONGEST_RUN = 512  # lanes; every strip width divides it
_ROUGH_RANGE = 1e25  # float32 serves magnitudes between this and its inverse
_ROUGH_AMPLIFICATION = 5e4
# What one rounding of two rows' norms may do to a value, as a share of the kernel's size. For the RBF kernel it
# allows gamma |x|^2 up to about 30,000, where an error of 1e-3 in a score would need weights that sum to 1e7.
_LARGEST_CANCELLATION = 1e-10
_PANEL_ENTRIES = 1 << 22


class Pairwise:
    """The rows ``X[chosen]``, laid out once for each float width that is asked for."""

    def __init__(self, formula: Formula, X: Matrix, chosen: Array, *, rough_first: bool = False) -> None:
        self.formula, self.X, self.chosen = formula, X, chosen
        if CHI_SQUARED in formula.primitives:
            require_non_negative(X)
        ignores_shifts = not {DOT, CHI_SQUARED} & set(formula.primitives)
        self._arrange(Layout.choose(X, chosen, centre=ignores_shifts))
        if not (rough_first and self._assess(FLOAT32)):
            self._rows.clear()
            self._assess(FLOAT64)
        cancels = self._cancels()
        if cancels and ignores_shifts and self.layout.places is not None:
            self._arrange(Layout.centred_sparse(X, chosen))
            self._assess(FLOAT64)
            cancels = self._cancels()
        if cancels:
            self._arrange(Layout.for_direct_distances(X, chosen), direct=True)
            self._assess(FLOAT64)
        require_finite(self.sensitivity)

    def _cancels(self) -> bool:
        """Whether a distance that is taken from the two rows' norms could lose too many digits, even in float64."""
        if set(self.formula.primitives) <= {DOT}:
            return False
        squares, magnitudes = self._largest_norms
        lengths = Lengths(0.0, np.sqrt(squares), magnitudes)
        values = enclose(self.formula, lengths, lengths, 1, 1, FLOAT64)
        with np.errstate(all="ignore"):
            return not values.error < _LARGEST_CANCELLATION * values.size

    @functools.cached_property
    def error_table(self) -> ErrorTable:
        """Bounds on float32 sums between these rows and any others."""
        rows = self.rows(FLOAT32)
        terms = int(np.diff(rows.starts).max())
        width = self.tiling.strip_width(FLOAT32.itemsize)
        registers = width * FLOAT32.itemsize // register_bytes()
        additions = int(np.log2(registers)) + _rough_run(width) // width - 1
        return ErrorTable(self.formula, rows.norms, terms, self.X.shape[1], additions)

    @functools.cached_property
    def error_bins(self) -> Array:
        return self.error_table.bins(self.rows(FLOAT32).norms)

    def _arrange(self, layout: Layout, *, direct: bool = False) -> None:
        self.layout = layout
        self.tiling = Tiling(self.formula.shape, layout.sparse, layout.carried, direct)
        self._rows: dict[np.dtype, Rows] = {}

    def _assess(self, dtype: np.dtype) -> bool:
        self.diagonal, self.sensitivity = self.self_values(self.rows(dtype))
        scale = np.abs(self.diagonal).max(initial=0)
        with np.errstate(all="ignore"):
            self._amplification = self.sensitivity.max(initial=0) / scale if scale else 0.0
        self._largest_norms = [np.float64(norms.max(initial=0)) for norms in self.rows(dtype).norms.T]
        sizes = [scale, max(self._largest_norms), *filter(None, self.formula.numbers)]
        self.allows_rough = bool(
            self._amplification < _ROUGH_AMPLIFICATION
            and all(1 / _ROUGH_RANGE < abs(float(size)) < _ROUGH_RANGE for size in sizes)
            and not self.tiling.direct
        )
        return self.allows_rough

    def self_values(self, rows: Rows) -> tuple[Array, Array]:
        """Return ``k(x, x)``, and about how many machine epsilons a computed value of that row is off by."""
        squares, magnitudes = rows.norms.T.astype(FLOAT64)
        nudge, growth = 1e-7, 1 + np.sqrt(self.layout.cost) / 4

        def value(dot: Any, distance: float) -> Any:
            sums = dict.fromkeys(self.formula.primitives, distance * magnitudes)
            sums |= {DOT: dot, SQUARED_DISTANCE: distance * squares}
            return evaluate(self.formula.shape, sums, np.array(self.formula.numbers), np)

        with np.errstate(all="ignore"):
            diagonal = value(squares, 0.0) + np.zeros(len(squares))
            apart = 0.0 if self.tiling.direct else 2 * nudge
            change = np.abs(value(squares * (1 + nudge), apart) - diagonal)
            if DOT in self.formula.primitives:  # a saturating kernel is steepest at zero
                at_zero = np.abs(value(squares * nudge, 0.0) - value(0.0 * squares, 0.0))
                change = np.maximum(change, np.where(np.isfinite(at_zero), at_zero, 0.0))
            return diagonal, np.abs(diagonal) + change * (growth / nudge)

    def rows(self, dtype: np.dtype) -> Rows:
        if dtype not in self._rows:
            self._rows[dtype] = self.layout.rows(self.X, self.chosen, dtype)
        return self._rows[dtype]

    def some_rows(self, which: Array, dtype: np.dtype) -> tuple[Rows, Array]:
        """Rows that include ``which``, and their positions. A few rows do not trigger a copy of all."""
        if dtype in self._rows or 3 * len(which) > len(self.chosen):
            return self.rows(dtype), which
        return self.layout.rows(self.X, self.chosen[which], dtype), np.arange(len(which))

    def foreign_rows(self, Z: Matrix, which: Array, dtype: np.dtype) -> Rows:
        if CHI_SQUARED in self.formula.primitives:
            require_non_negative(Z[which])
        return self.layout.rows(Z, which, dtype)

    def seconds_per_value(self, dtype: np.dtype, outputs: int = 1) -> float:
        """A rough cost, for splitting work. It has no effect on any result."""
        work = self.layout.cost * len(self.tiling.sums) + 16 + 1.5 * outputs
        return work * 1.3e-10 * dtype.itemsize / register_bytes()

    @property
    def panel_capacity(self) -> int:
        """How many rows a panel of modest memory holds."""
        return round_up(_PANEL_ENTRIES // max(self.layout.head, 128), _LONGEST_RUN)

    def panel(self, which: Array, dtype: np.dtype, segments: tuple[int, ...] = ()) -> tuple[Panel, Array]:
        """Pack rows into a panel, and say which lane each got. ``segments`` are sizes of groups of rows."""
        return self.pack(*self.some_rows(which, dtype), segments)

    def pack(self, rows: Rows, which: Array, segments: tuple[int, ...] = ()) -> tuple[Panel, Array]:
        """The same for any rows in this layout."""
        dtype = rows.values.dtype
        width = self.tiling.strip_width(dtype.itemsize)
        run = _rough_run(width) if dtype == FLOAT32 else _LONGEST_RUN
        lanes, runs, total = _lanes(segments or (len(which),), width, run)
        filled = lanes
        if len(which) and (self.tiling.merged or {"truediv", "sqrt"} & operations_of(self.formula.shape)):
            # The formula may be NaN at a row of zeros, which no weight would cancel. So pad with a real row.
            which, real, filled = np.full(total, which[0]), which, np.arange(total)
            which[lanes] = real
        if self.tiling.merged:
            return _panel_to_merge(rows, which, runs), lanes
        tail = self.layout.tail + 2 if self.layout.sparse else 0
        entries = int((rows.starts[which + 1] - rows.borders[which, -1]).sum()) if tail else 0
        panel = Panel(
            aligned(total * rows.head, dtype, zeroed=True),
            aligned(2 * total, dtype, zeroed=True).reshape(2, total),
            runs,
            np.zeros(tail, np.int32),
            np.empty(entries, np.int32) if tail else NO_COLUMNS,
            np.empty(entries, dtype),
        )
        if self.layout.sparse:
            packing.pack_sparse(rows, which, filled, width, panel)
        else:
            packing.pack_dense(rows, which, filled, width, panel.values, panel.norms)
        return panel, lanes

    def scratch(self, panel: Panel, height: int, outputs: int = 0) -> tuple[Array, Array, Array]:
        """The formula's numbers and the scratch space that a sweep over ``height`` rows needs."""
        dtype, height = panel.values.dtype, min(height, CHUNK)
        carry = height * len(self.tiling.sums) * (panel.norms.shape[1] + SKEW) if self.tiling.carried else 0
        partial = height * outputs * register_bytes() // dtype.itemsize
        space = aligned(partial + carry, dtype, zeroed=True)
        return np.array(self.formula.numbers, dtype), space[partial:], space[:partial]

    def store(self, rows: Rows, which: Array, panel: Panel) -> Array:
        """Return the values of ``rows[which]`` against every lane of the panel."""
        lanes, dtype = panel.norms.shape[1], panel.values.dtype
        out = aligned(len(which) * lanes, dtype).reshape(len(which), lanes)
        self._sweep(rows, which, panel, np.empty((0, 0), dtype), out)
        return out

    def multiply(self, rows: Rows, which: Array, panel: Panel, weights: Array, segments: int = 1) -> Array:
        """Return ``[row, segment, output]``: the values times ``weights[output, lane]``, summed by segment."""
        out = np.zeros((len(which), segments, len(weights)))
        self._sweep(rows, which, panel, weights, out)
        return out

    def multiply_both_ways(
        self, rows: Rows, which: Array, panel: Panel, weights: Array, row_weights: Array
    ) -> tuple[Array, Array]:
        """Return the values times ``weights`` for each row, and times ``row_weights`` for each lane."""
        by_row, by_lane = np.zeros((len(which), 1, 1)), aligned(panel.norms.shape[1], FLOAT64, zeroed=True)
        sweep, scratch = compiled_sweep(self.tiling, MultiplyBothWays), self.scratch(panel, len(which), 1)
        for part in (slice(first, first + 64 * CHUNK) for first in range(0, len(which), 64 * CHUNK)):
            checkpoint()
            sweep(rows, which[part], panel, *scratch, (weights, row_weights[part]), (by_row[part], by_lane))
        return by_row.ravel(), by_lane

    def _sweep(self, rows: Rows, which: Array, panel: Panel, weights: Array, out: Array) -> None:
        sweep = compiled_sweep(self.tiling, Multiply if out.ndim == 3 else Store)

        def run(part: slice) -> None:
            scratch = self.scratch(panel, part.stop - part.start, len(weights))
            sweep(rows, which[part], panel, *scratch, weights, out[part])

        seconds = self.seconds_per_value(panel.values.dtype, len(weights)) * panel.norms.shape[1]
        in_slices(run, len(which), seconds * len(which), grain=4)


def _rough_run(width: int) -> int:
    return min(_STRIPS_PER_RUN * width, _LONGEST_RUN)


def _panel_to_merge(rows: Rows, which: Array, runs: Array) -> Panel:
    counts = rows.starts[which + 1] - rows.starts[which]
    starts = np.append(0, counts.cumsum())
    entries = np.arange(starts[-1]) + (rows.starts[which] - starts[:-1]).repeat(counts)
    norms = np.ascontiguousarray(rows.norms[which].T)
    return Panel(rows.values[:0], norms, runs, starts, rows.columns[entries], rows.values[entries])


@functools.lru_cache(maxsize=256)
def _runs(segments: tuple[int, ...], width: int, run: int) -> tuple[Array, list[int], int]:
    runs, firsts, total = [], [], 0
    for segment, size in enumerate(segments):
        firsts.append(total)
        end = total + round_up(size, width)
        runs += [(first, min(first + run, end), segment) for first in range(total, end, run)]
        total = end
    return np.array(runs, np.int64).reshape(-1, 3), firsts, total


def _lanes(segments: tuple[int, ...], width: int, run: int) -> tuple[Array, Array, int]:
    """Start each segment on a new strip."""
    runs, firsts, total = _runs(segments, width, run)
    lanes = [np.arange(first, first + size) for first, size in zip(firsts, segments, strict=True)]
    return lanes[0] if len(lanes) == 1 else np.concatenate(lanes), runs, total


def by_sign(weights: Array) -> tuple[Array, tuple[int, int]]:
    """An order that puts the negative weights last, and the sizes of the two segments."""
    is_negative = weights < 0
    negatives = int(np.count_nonzero(is_negative))
    return np.argsort(is_negative, kind="stable"), (len(weights) - negatives, negatives)


def lane_weights(weights: Array, panel: Panel, lanes: Array) -> Array:
    """Spread ``weights[row]`` or ``weights[row, output]`` over a panel's lanes. Padding weighs nothing."""
    outputs, total = weights.shape[1] if weights.ndim > 1 else 1, panel.norms.shape[1]
    spread = aligned(outputs * total, panel.values.dtype, zeroed=True).reshape(outputs, total)
    spread[:, lanes] = weights.T
    return spread


def require_non_negative(X: Matrix) -> None:
    if (X.data if sp.issparse(X) else X).min(initial=0) < 0:
        raise ValueError("Negative values in data: the chi-squared kernel is defined for counts and histograms.")


def require_finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "The kernel's values are not finite: they overflow float64, or its formula is not defined for these rows. "
            "Scale the features, for example with StandardScaler, or lower gamma or degree."
        )
    return values
