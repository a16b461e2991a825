"""The square block of a working set, whose rows can be computed when compiled code first needs them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.closures import NO_CLOSURE, Closure, call, closure
from widemargin.backends.cpu.layout import NO_OFFSETS
from widemargin.backends.cpu.packing import transposed
from widemargin.backends.cpu.simd import Buffer, Value, register_bytes, staged
from widemargin.gram.row_source import RowSource, add_row
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices

SCANNED_REGISTERS = 2  # SMO works on this many at once, so that each comparison need not wait for the last
PADDING = SCANNED_REGISTERS * register_bytes() // 4  # a square's rows are read in steps of up to so many entries
READ_SECONDS = 6e-10  # to gather one value from memory
_ALIASED = 128  # rows whose length is a multiple of this share few cache sets, so a column is slow to read


def unaliased(width: int) -> int:
    return width if width % _ALIASED else width + PADDING


class Square(NamedTuple):
    values: Array  # a row for each slot; columns past the working set are finite padding
    slots: Array  # where each row is, or -1; one last entry counts the slots in use
    make_row: Closure = NO_CLOSURE  # (row, slot)
    # (number, rows, layout): makes it the square of a stack's problem, whose layout has these rows of the Gram
    retarget: Closure = NO_CLOSURE


class Workspace:
    """Memory that the squares of one solve share, so that it is paged in once."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def matrix(self, height: int, width: int, dtype: np.dtype) -> Array:
        needed = height * width * dtype.itemsize
        if len(self._bytes) < needed:
            del self._bytes  # free before allocating, to stay inside the budget
            self._bytes = aligned(needed, np.uint8)
        return self._bytes[:needed].view(dtype).reshape(height, width)


def filled_square(values: Array) -> Square:
    return Square(values, np.arange(len(values) + 1))


@jit
def _gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        source = matrix[rows[i]]
        target = out[i]
        for j in range(len(columns)):
            target[j] = source[np.uint64(columns[j])]  # unsigned, so that no negative index is looked for
        for j in range(len(columns), len(target)):
            target[j] = 0


def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """Write ``matrix[rows][:, columns]``, and zeros beside it."""
    in_slices(lambda part: _gather(matrix, rows[part], columns, out[part]), len(rows), out.size * READ_SECONDS)


@staged()
def _transpose_tile(values: Buffer, top: Value, left: Value) -> None:
    lanes = values.lanes
    width = values.shape[1]
    lines = [values.load((top + i) * width + left, lanes) for i in range(lanes)]
    for i, line in enumerate(transposed(lines)):
        values[(left + i) * width + top] = line


@jit
def _mirror_tiles(values: Array, left: int, right: int, bottom: int, side: int) -> None:
    for top in range(right, bottom, side):
        for column in range(left, right, side):
            _transpose_tile(values, top, column)


def mirror_band(values: Array, left: int, right: int) -> None:
    """Copy the columns ``left:right`` below the diagonal block into the rows of those numbers."""
    side = register_bytes() // values.itemsize
    bottom = len(values) - (len(values) - right) % side
    if bottom > right:
        _mirror_tiles(values, left, right, bottom, side)
    values[left:right, bottom : len(values)] = values[bottom:, left:right].T


def empty_square(space: Array, make_row: Closure, retarget: Closure) -> Square:
    slots = np.full(len(space) + 1, -1)
    slots[-1] = 0
    return Square(space, slots, make_row, retarget)


def lazy_square(space: Array, source: RowSource) -> Square:
    retarget = closure(_move, (source.move,), 0, NO_OFFSETS, NO_OFFSETS) if source.move[0] else NO_CLOSURE
    return empty_square(space, closure(_sweep_row, (source.sweep, source.chosen, space), 0, 0), retarget)


@jit
def _sweep_row(sweep: Closure, chosen: Array, values: Array, row: int, slot: int) -> None:
    call(sweep, (chosen[row : row + 1], values[slot : slot + 1]))


@jit
def _move(move: Closure, number: int, rows: Array, layout: Array) -> None:
    call(move, (rows,))


@jit
def compute_row(square: Square, row: int | np.int64) -> None:
    slot = square.slots[-1]
    square.slots[row] = slot
    square.slots[-1] = slot + 1
    call(square.make_row, (row, slot))


@jit
def add_rows(square: Square, weights: Array, positive: Array, negative: Array) -> None:
    """Add ``weights @ square`` to an array for each sign of the weights. They may be the same array."""
    for row in range(len(weights)):
        if weights[row] != 0:
            if square.slots[row] < 0:
                compute_row(square, row)
            add_row(square.values, square.slots[row], weights[row], positive if weights[row] > 0 else negative)
