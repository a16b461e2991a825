"""The square block of a working set, whose rows can be computed when compiled code first needs them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.layout import NO_OFFSETS
from widemargin.backends.cpu.packing import transposed
from widemargin.backends.cpu.simd import Buffer, Field, Value, loop, register_bytes, staged, vector_loop, when
from widemargin.gram.row_source import RowSource, add_row, move, no_source, sweep
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices

SCANNED_REGISTERS = 2  # SMO works on this many at once, so that each comparison need not wait for the last
PADDING = SCANNED_REGISTERS * register_bytes() // 4  # a square's rows are read in steps of up to so many entries
READ_SECONDS = 6e-10  # to gather one value from memory
_ALIASED = 128  # rows whose length is a multiple of this share few cache sets, so a column is slow to read


def unaliased(width: int) -> int:
    return width if width % _ALIASED else width + PADDING


class BlockSource(NamedTuple):
    """Stored blocks, from which the rows of a pair of classes are put together. See `gram.class_blocks`."""

    own: Array  # flat: each class against itself
    between: Array  # flat: each pair's second class against its first
    pairs: Array  # a row for each pair, with the columns below
    current: Array  # the pair's number, the place where its second class begins, and the places in all


FIRST_SIZE, FIRST_AT, FIRST_WIDTH, SECOND_SIZE, SECOND_AT, SECOND_WIDTH, BETWEEN_AT = range(7)


class Square(NamedTuple):
    """A row that has no slot comes from ``blocks`` if they have any pairs, and otherwise from ``source``."""

    values: Array  # a row for each slot; columns past the working set are finite padding
    slots: Array  # where each row is, or -1; one last entry counts the slots in use
    source: RowSource
    blocks: BlockSource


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
def _no_blocks(dtype: np.dtype) -> BlockSource:
    flat = np.empty(0, dtype)
    return BlockSource(flat, flat, NO_OFFSETS.reshape(0, 1), NO_OFFSETS)


def filled_square(values: Array) -> Square:
    return Square(values, np.arange(len(values) + 1), no_source(values.dtype), _no_blocks(values.dtype))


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


def lazy_square(space: Array, source: RowSource | BlockSource) -> Square:
    slots = np.full(len(space) + 1, -1)
    slots[-1] = 0
    if isinstance(source, RowSource):
        return Square(space, slots, source, _no_blocks(space.dtype))
    return Square(space, slots, no_source(space.dtype), source)


@staged()
def _assemble(blocks: BlockSource, place: Value, values: Buffer, slot: Value) -> None:
    own: Field = blocks.own
    between: Field = blocks.between
    pairs: Field = blocks.pairs
    number, second_place, places = (blocks.current[i] for i in range(3))
    pair = [pairs[pairs.shape[1] * number + column] for column in range(BETWEEN_AT + 1)]
    row = slot * values.shape[1]

    def copy(source: Buffer, start: Value, count: Value, to: Value) -> None:
        for at, lanes in vector_loop(count, values.lanes):
            values[to + at] = source.load(start + at, lanes)

    with when(place < second_place):
        copy(own, pair[FIRST_AT] + place * pair[FIRST_WIDTH], pair[FIRST_SIZE], row)
        for at in loop(0, pair[SECOND_SIZE]):
            values[row + second_place + at] = between[pair[BETWEEN_AT] + at * pair[FIRST_WIDTH] + place]
    with when(place >= second_place):
        member = place - second_place
        copy(between, pair[BETWEEN_AT] + member * pair[FIRST_WIDTH], pair[FIRST_SIZE], row)
        copy(own, pair[SECOND_AT] + member * pair[SECOND_WIDTH], pair[SECOND_SIZE], row + second_place)
    for start, stop in (pair[FIRST_SIZE], second_place), (second_place + pair[SECOND_SIZE], places):
        for at in loop(start, stop):
            values[row + at] = values.constant(0)


@jit
def compute_row(square: Square, row: int | np.int64) -> None:
    slot = square.slots[-1]
    square.slots[row] = slot
    square.slots[-1] = slot + 1
    if len(square.blocks.pairs):
        _assemble(square.blocks, row, square.values, slot)
        return
    sweep(square.source, square.source.chosen[row : row + 1], square.values[slot : slot + 1])


@jit
def add_rows(square: Square, weights: Array, positive: Array, negative: Array) -> None:
    """Add ``weights @ square`` to an array for each sign of the weights. They may be the same array."""
    for row in range(len(weights)):
        if weights[row] != 0:
            if square.slots[row] < 0:
                compute_row(square, row)
            add_row(square.values, square.slots[row], weights[row], positive if weights[row] > 0 else negative)


@jit
def retarget(square: Square, number: int, rows: Array, layout: Array) -> None:
    """Make a movable square that of a stack's problem ``number``, whose ``layout`` has these rows of the Gram."""
    for at in range(len(rows)):
        square.slots[at] = -1
    square.slots[-1] = 0
    blocks = square.blocks
    if len(blocks.pairs):
        second_place = blocks.pairs[number, FIRST_SIZE]
        while layout[second_place] < 0:
            second_place += 1
        blocks.current[0] = number
        blocks.current[1] = second_place
        blocks.current[2] = len(rows)
        return
    move(square.source, rows)
