"""The kernel values of pairs of classes, as blocks that are computed many rows at a time.

A class's block against itself serves all of its pairs, and is kept. A block between two classes serves one pair, and
goes when that pair's stack is solved.
"""

from __future__ import annotations

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.square import BlockSource, Square, Workspace, lazy_square
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.threads import parallel_map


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
        source = BlockSource(self._own, between, table, np.zeros(3, np.int64))
        return lazy_square(space, source), int(self._sizes[firsts] @ self._sizes[seconds])
