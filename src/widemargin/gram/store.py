"""The store of one large problem's kernel values, so that a costly value is computed once.

Like LIBSVM's cache, it holds rows of the Gram, and drops those that were used longest ago. But rows are computed many
at a time, and a new row takes from the stored ones what they already know of it. If whole rows are too long for enough
of them to fit, the store has only some *columns*: those of the rows that the solver is working on.
"""

from __future__ import annotations

import numpy as np

from widemargin.backends.cpu.packing import transposed
from widemargin.backends.cpu.pairwise import by_sign
from widemargin.backends.cpu.simd import Buffer, Value, loop, staged
from widemargin.gram.base import Gram, Product
from widemargin.gram.square import PADDING, READ_SECONDS, Square, Workspace, filled_square, gather, unaliased
from widemargin.runtime.arrays import Array, aligned, round_up
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices

_BATCH = 512  # rows that are computed together, as their panel stays in the cache
_PIECE_VALUES = 1 << 18  # of a batch that are computed and then transposed, while they are in the cache
_ROWS_AT_ONCE = 4  # in a sum of rows, so that its float64 total is loaded and stored less often
_STREAM_SECONDS = 3e-10  # to add one value of a stored row


@staged()
def _transpose(piece: Buffer, lines: Buffer, values: Buffer, slots: Buffer, left: Value) -> None:
    """``values[slots[i], left + j] = piece[lines[j], i]``."""
    side = values.lanes
    for i in loop(0, slots.size, side):
        rows = [slots[i + lane] * values.shape[1] + left for lane in range(side)]
        for j in loop(0, lines.size, side):
            tile = [piece.load(lines[j + lane] * piece.shape[1] + i, side) for lane in range(side)]
            for row, line in zip(rows, transposed(tile), strict=True):
                values[row + j] = line


@jit
def _write_piece(
    piece: Array, known: Array, lines: Array, places: Array, values: Array, slots: Array, left: int
) -> None:
    """Complete a piece of the rows that go into ``slots`` and whose own columns are at ``places``, and write it.

    ``known`` is the slot of each column's own row, if that is stored. The others' values are the piece's first lines.
    """
    computed = 0
    copied = len(piece)
    for j in range(len(known)):
        if known[j] < 0:
            lines[j] = computed
            computed += 1
        else:
            copied -= 1
            lines[j] = copied
            source = values[known[j]]
            target = piece[copied]
            for i in range(len(places)):
                target[i] = source[np.uint64(places[i])]
    for j in range(len(known), len(lines)):
        lines[j] = lines[0]  # the padding must be finite
    _transpose(piece, lines, values, slots, left)


@jit
def _write_columns(block: Array, values: Array, slots: Array, places: Array) -> None:
    for i in range(len(slots)):
        for j in range(len(places)):
            values[slots[i], places[j]] = block[i, j]


@staged()
def _emit_sum(values: Buffer, slots: Buffer, weights: Buffer, left: Value, out: Buffer) -> None:
    lanes = values.lanes
    for first in loop(0, slots.size, _ROWS_AT_ONCE):
        rows = [(slots[first + i] * values.shape[1] + left, weights[first + i]) for i in range(_ROWS_AT_ONCE)]
        for at in loop(0, out.size, lanes):
            total = out.load(at, lanes)
            for start, weight in rows:
                total = values.load(start + at, lanes).to(out.element) * weight + total
            out[at] = total


@jit
def _sum_rows(values: Array, slots: Array, weights: Array, left: int, out: Array) -> None:
    _emit_sum(values, slots, weights, left, out)


def _padded(entries: Array, multiple: int, filling: float) -> Array:
    return np.append(entries, np.full(-len(entries) % multiple, filling, entries.dtype))


class Store:
    """It has ``width`` columns, at first those of the Gram's first rows, and up to ``height`` rows."""

    def __init__(self, gram: Gram, width: int, height: int) -> None:
        self.gram = gram
        self.width = width
        self.height = height
        self._computed = 0  # kernel values that no caller has been told of yet
        self._columns = np.arange(width)  # the Gram's row at each place
        self._places = np.append(self._columns, np.full(gram.size - width, -1))
        self._slots = np.full(gram.size, -1)
        self._owners = np.full(height, -1)
        self._last_used = np.zeros(height, np.int64)
        self._time = 0
        stride = unaliased(round_up(width, PADDING))
        self._values = aligned((height + 1) * stride, gram.dtype).reshape(-1, stride)  # the last row takes padding

    @property
    def bytes(self) -> int:
        return self._values.nbytes

    @property
    def count(self) -> int:
        """Of the rows that are stored."""
        return int(np.count_nonzero(self._owners >= 0))

    def take_count(self) -> int:
        """How many kernel values have been computed since the last call."""
        computed, self._computed = self._computed, 0
        return computed

    def focus(self, rows: Array) -> None:
        """Have the columns of these rows, of which there are at most ``width``, in place of others."""
        newcomers = rows[self._places[rows] < 0]
        if not len(newcomers):
            return
        others = np.delete(np.arange(self.width), self._places[rows[self._places[rows] >= 0]])
        has_row = self._slots[self._columns[others]] >= 0
        places = np.sort(others[np.argsort(has_row, kind="stable")[: len(newcomers)]])
        leavers = self._columns[places]
        self._free(self._slots[leavers][self._slots[leavers] >= 0])
        self._places[leavers] = -1
        self._places[newcomers] = places
        self._columns[places] = newcomers
        slots = np.flatnonzero(self._owners >= 0)
        for first in range(0, len(newcomers) if len(slots) else 0, _BATCH):
            self._compute_columns(slots, places[first : first + _BATCH])

    def _free(self, slots: Array) -> None:
        owners = self._owners[slots]
        self._slots[owners[owners >= 0]] = -1
        self._owners[slots] = -1
        self._last_used[slots] = 0

    def _compute_columns(self, slots: Array, places: Array) -> None:
        fill = self.gram.filler(self._columns[places])
        width = self.gram.width_for(len(places))
        step = _PIECE_VALUES // width

        def compute(part: slice) -> None:
            piece = aligned(step * width, self.gram.dtype).reshape(step, width)
            for first in range(part.start, part.stop, step):
                some = slots[first : min(first + step, part.stop)]
                fill(self._owners[some], piece)
                _write_columns(piece, self._values, some, places)

        self._computed += len(slots) * len(places)
        in_slices(compute, len(slots), len(slots) * len(places) * self.gram.seconds_per_value)

    def load(self, rows: Array) -> None:
        """Store these rows, which must have columns, and of which there may be at most ``height``."""
        self._time += 1
        slots = self._slots[rows]
        self._last_used[slots[slots >= 0]] = self._time
        places = np.unique(self._places[rows[slots < 0]])
        if not len(places):
            return
        slots = np.argsort(self._last_used, kind="stable")[: len(places)]
        self._free(slots)
        for first in range(0, len(places), _BATCH):
            self._compute_rows(slots[first : first + _BATCH], places[first : first + _BATCH])

    def _compute_rows(self, slots: Array, places: Array) -> None:
        rows = self._columns[places]
        fill = self.gram.filler(rows)
        known = self._slots[self._columns]
        padded_slots = _padded(slots, PADDING, self.height)
        width = self.gram.width_for(len(rows))
        step = round_up(_PIECE_VALUES // width, PADDING)

        def compute(part: slice) -> None:
            height = min(step, part.stop - part.start)
            piece = aligned(height * width, self.gram.dtype).reshape(height, width)
            for left in range(part.start, part.stop, step):
                own = slice(left, min(left + step, part.stop))
                missing = self._columns[own][known[own] < 0]
                if len(missing):
                    fill(missing, piece)
                lines = np.empty(round_up(own.stop - left, PADDING), np.int64)
                _write_piece(piece, known[own], lines, places, self._values, padded_slots, left)

        computed = int(np.count_nonzero(known < 0)) * len(rows)
        seconds = computed * self.gram.seconds_per_value + self.width * len(rows) * READ_SECONDS
        in_slices(compute, self.width, seconds, grain=PADDING)
        self._computed += computed
        self._slots[rows] = slots
        self._owners[slots] = rows
        self._last_used[slots] = self._time

    def holds(self, rows: Array) -> Array:
        return self._slots[rows] >= 0

    def in_place(self, copies: int) -> tuple[Square, Array]:
        """The store itself as a square, and the Gram's row at each of its places, or -1 where none is stored.

        The places are listed ``copies`` times over, for a working set whose groups are overlaid.
        """
        slots = _padded(self._slots[self._columns], PADDING, -1)
        rows = np.where(slots < 0, -1, _padded(self._columns, PADDING, -1))
        square = filled_square(self._values)._replace(slots=np.append(np.tile(slots, copies), self.height))
        return square, rows

    def square(self, rows: Array, workspace: Workspace) -> Square:
        """Return ``K[rows][:, rows]``, for stored rows."""
        values = workspace.matrix(len(rows), round_up(len(rows), PADDING), self.gram.dtype)
        gather(self._values, self._slots[rows], self._places[rows], values)
        return filled_square(values)

    def product(self, rows: Array, columns: Array, weights: Array) -> Product:
        """As `Gram.product`. The rows of ``columns`` are kept for later, as far as there is free room."""
        is_inside = self._places[rows] >= 0
        if 2 * np.count_nonzero(is_inside) >= self.width:  # else most of each new row would not be wanted
            missing = columns[(self._places[columns] >= 0) & (self._slots[columns] < 0)]
            self.load(missing[: self.height - self.count])
        is_stored = self.holds(columns)
        if not (is_inside.any() and is_stored.any()):
            return self.gram.product(rows, columns, weights)

        values, errors = np.zeros((2, len(rows)))
        inside = rows[is_inside]
        self._time += 1
        self._last_used[self._slots[columns[is_stored]]] = self._time
        positive, negative = self._signed_sums(columns[is_stored], weights[is_stored])[:, self._places[inside]]
        values[is_inside] = positive + negative
        errors[is_inside] = self.gram.error_bound(inside, columns[is_stored], weights[is_stored], positive - negative)
        computed = self.take_count()
        for some_rows, some_columns in (is_inside, ~is_stored), (~is_inside, np.ones_like(is_stored)):
            if some_rows.any() and some_columns.any():
                rest = self.gram.product(rows[some_rows], columns[some_columns], weights[some_columns])
                values[some_rows] += rest.values
                errors[some_rows] += rest.errors
                computed += rest.computed
        return Product(values, errors, computed)

    def _signed_sums(self, rows: Array, weights: Array) -> Array:
        """``[sign of the weights, place]``."""
        order, (positives, _) = by_sign(weights)
        sums = np.zeros((2, round_up(self.width, PADDING)))
        slots = self._slots[rows]
        by_slot = [
            (_padded(slots[own], _ROWS_AT_ONCE, slots[0]), _padded(weights[own], _ROWS_AT_ONCE, 0.0))
            for own in (order[:positives], order[positives:])
        ]

        def add(part: slice) -> None:
            for sign, (own_slots, own_weights) in enumerate(by_slot):
                _sum_rows(self._values, own_slots, own_weights, part.start, sums[sign, part])

        in_slices(add, sums.shape[1], len(rows) * self.width * _STREAM_SECONDS, grain=PADDING)
        return sums
