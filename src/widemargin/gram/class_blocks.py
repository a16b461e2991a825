"""The kernel values of pairs of classes, as blocks that are computed many rows at a time.

A class's block against itself serves all of its pairs, and is kept. A block between two classes serves one pair, and
goes when that pair's stack is solved.
"""

from __future__ import annotations

import numpy as np

from widemargin.backends.cpu.closures import closure
from widemargin.backends.cpu.layout import NO_OFFSETS
from widemargin.backends.cpu.simd import Buffer, Value, loop, staged, vector_loop, when
from widemargin.gram.base import Gram
from widemargin.gram.square import Square, Workspace, empty_square
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map

# The columns of the table of pairs: where each block begins in its flat array, and its shape.
_FIRST_SIZE, _FIRST_AT, _FIRST_WIDTH, _SECOND_SIZE, _SECOND_AT, _SECOND_WIDTH, _BETWEEN_AT = range(7)


class ClassBlocks:
    """``members`` has the Gram's rows for each class. Only the ``wanted`` classes get a block."""

    def __init__(self, gram: Gram, members: list[Array], wanted: Array) -> None:
        self._gram = gram
        self._members = members
        self._sizes = np.array([len(rows) for rows in members])
        self._widths = np.zeros(len(members), np.int64)
        self._widths[wanted] = [gram.width_for(size) for size in self._sizes[wanted].tolist()]
        self._ends = np.cumsum(self._sizes * self._widths)
        self._starts = self._ends - self._sizes * self._widths
        self._own = aligned(int(self._ends[-1]), gram.dtype)
        self.computed = sum(map(gram.values_to_fill, self._sizes[wanted].tolist()))
        parallel_map(self._fill_own, sorted(wanted, key=lambda own: -self._sizes[own]))

    def _fill_own(self, own: int) -> None:
        block = self._own[self._starts[own] : self._ends[own]].reshape(-1, self._widths[own])
        self._gram.fill_square(self._members[own], block)

    def square(self, firsts: Array, seconds: Array, capacity: int, workspace: Workspace) -> tuple[Square, int]:
        """Return a square that compiled code can `retarget` to each of these pairs, and how many values that took.

        The pairs must be sorted by their first class.
        """
        entries = self._sizes[seconds] * self._widths[firsts]
        ends = entries.cumsum()
        starts = ends - entries
        memory = workspace.matrix(1, int(ends[-1]) + capacity * capacity, self._gram.dtype)[0]
        between = memory[: ends[-1]]
        for first in np.unique(firsts):
            pairs = np.flatnonzero(firsts == first)
            rows = np.concatenate([self._members[second] for second in seconds[pairs]])
            block = between[starts[pairs[0]] : ends[pairs[-1]]].reshape(len(rows), -1)
            self._gram.filler(self._members[first])(rows, block)

        by_class = np.column_stack([self._sizes, self._starts, self._widths])
        table = np.column_stack([by_class[firsts], by_class[seconds], starts])
        space = memory[ends[-1] :].reshape(capacity, capacity)
        current = np.zeros(3, np.int64)
        make_row = closure(_make_row, (self._own, between, table, current, space), 0, 0)
        retarget = closure(_retarget, (table, current), 0, NO_OFFSETS, NO_OFFSETS)
        return empty_square(space, make_row, retarget), int(self._sizes[firsts] @ self._sizes[seconds])


@jit
def _retarget(pairs: Array, current: Array, number: int, rows: Array, layout: Array) -> None:
    """``current`` is the pair's number, the place where its second class begins, and the places in all."""
    second_place = pairs[number, _FIRST_SIZE]
    while layout[second_place] < 0:
        second_place += 1
    current[0] = number
    current[1] = second_place
    current[2] = len(rows)


@jit
def _make_row(own: Array, between: Array, pairs: Array, current: Array, values: Array, place: int, slot: int) -> None:
    _assemble(own, between, pairs, current, values, place, slot)


@staged()
def _assemble(
    own: Buffer, between: Buffer, pairs: Buffer, current: Buffer, values: Buffer, place: Value, slot: Value
) -> None:
    """A block ``between`` two classes has a row for each member of the second."""
    number, second_place, places = (current[i] for i in range(3))
    pair = [pairs[pairs.shape[1] * number + column] for column in range(_BETWEEN_AT + 1)]
    row = slot * values.shape[1]

    def copy(source: Buffer, start: Value, count: Value, to: Value) -> None:
        for at, lanes in vector_loop(count, values.lanes):
            values[to + at] = source.load(start + at, lanes)

    with when(place < second_place):
        copy(own, pair[_FIRST_AT] + place * pair[_FIRST_WIDTH], pair[_FIRST_SIZE], row)
        for at in loop(0, pair[_SECOND_SIZE]):
            values[row + second_place + at] = between[pair[_BETWEEN_AT] + at * pair[_FIRST_WIDTH] + place]
    with when(place >= second_place):
        member = place - second_place
        copy(between, pair[_BETWEEN_AT] + member * pair[_FIRST_WIDTH], pair[_FIRST_SIZE], row)
        copy(own, pair[_SECOND_AT] + member * pair[_SECOND_WIDTH], pair[_SECOND_SIZE], row + second_place)
    for start, stop in (pair[_FIRST_SIZE], second_place), (second_place + pair[_SECOND_SIZE], places):
        for at in loop(start, stop):
            values[row + at] = values.constant(0)
