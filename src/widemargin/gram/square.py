"""The square block of a working set, whose rows can be computed when compiled code first needs them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.layout import NO_COLUMNS, NO_OFFSETS
from widemargin.backends.cpu.packing import pack_dense
from widemargin.backends.cpu.simd import Buffer, Value, call_at, register_bytes, staged
from widemargin.backends.cpu.tiles import Panel, Rows
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.jit import jit

WIDTH_MULTIPLE = 128  # every strip width divides it
RUN_MULTIPLE = 32  # and every dense float64 strip width, and the padding of a working set, divides this


class RowSource(NamedTuple):
    """A compiled sweep's address, and its arguments."""

    address: int
    rows: Rows
    chosen: Array
    panel: Panel
    numbers: Array
    carry: Array
    partial: Array
    weights: Array
    lanes: Array = NO_OFFSETS  # for `retarget`: the numbers from 0, and the width of a strip
    strip_width: int = 0


class Square(NamedTuple):
    values: Array  # a row for each slot; columns past the working set are finite padding
    slots: Array  # where each row is, or -1; one last entry counts the slots in use
    source: RowSource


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


@functools.cache
def _no_source(dtype: np.dtype) -> RowSource:
    flat = np.empty(0, dtype)
    grid = np.empty((0, 0), dtype)
    rows = Rows(flat, NO_COLUMNS, NO_OFFSETS, NO_OFFSETS.reshape(0, 2), grid, 0)
    panel = Panel(flat, grid, NO_OFFSETS.reshape(0, 3), NO_COLUMNS, NO_COLUMNS, flat)
    return RowSource(0, rows, NO_OFFSETS, panel, flat, flat, flat, grid)


def filled_square(values: Array) -> Square:
    return Square(values, np.arange(len(values) + 1), _no_source(values.dtype))


@staged()
def _transpose_tile(values: Buffer, top: Value, left: Value) -> None:
    lanes = values.lanes
    width = values.shape[1]
    lines = [values.load((top + i) * width + left, lanes) for i in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        lines = [part for i in range(lanes // 2) for part in lines[i].interleaved(lines[i + lanes // 2])]
    for i, line in enumerate(lines):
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


def lazy_square(space: Array, source: RowSource) -> Square:
    slots = np.full(len(space) + 1, -1)
    slots[-1] = 0
    return Square(space, slots, source)


@jit
def compute_row(square: Square, row: int | np.int64) -> None:
    source = square.source
    slot = square.slots[-1]
    square.slots[row] = slot
    square.slots[-1] = slot + 1
    call_at(
        source.address,
        (
            source.rows,
            source.chosen[row : row + 1],
            source.panel,
            source.numbers,
            source.carry,
            source.partial,
            source.weights,
            square.values[slot : slot + 1],
        ),
    )


@jit
def add_rows(square: Square, weights: Array, out: Array) -> None:
    """Add ``weights @ square`` to ``out``."""
    for row in range(len(weights)):
        if weights[row] != 0:
            if square.slots[row] < 0:
                compute_row(square, row)
            weight = weights[row]
            values = square.values[square.slots[row]]
            for column in range(len(out)):
                out[column] += weight * values[column]


@jit
def retarget(square: Square, rows: Array) -> None:
    """Make a movable square that of other rows."""
    source = square.source
    panel = source.panel
    pack_dense(source.rows, rows, source.lanes, source.strip_width, panel.values, panel.norms)
    panel.runs[0, 1] = len(rows) + -len(rows) % RUN_MULTIPLE
    for at in range(len(rows)):
        source.chosen[at] = rows[at]
        square.slots[at] = -1
    square.slots[-1] = 0
