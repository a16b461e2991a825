"""Staged code for the sums over features, such as dot products, between streamed rows and a panel's lanes.

There is a class for each kind of row: dense, sparse with an inverted index, and sparse to be merged.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from widemargin.backends.cpu.simd import (
    Buffer,
    Value,
    Variable,
    index,
    loop,
    maximum,
    minimum,
    register_bytes,
    vector_loop,
    when,
    where,
)
from widemargin.backends.formula import CHI_SQUARED, DOT, MANHATTAN, SQUARED_DISTANCE

if TYPE_CHECKING:
    from widemargin.backends.cpu.tiles import Panel, Rows, Tiling

SKEW = 16  # spare entries on each row of carried sums, so that the rows do not share cache sets
DENSE_BAND = 512  # columns of a wide dense strip that stay in the cache
# A term's worst-case error grows with the additions that it passes through. So a long sum is nested: short stretches
# are summed from zero, then groups of those, and then the groups.
NESTING = (128, 16)  # columns in a group, and in a stretch
SQUARES = 0  # the two kinds of norm, in `Rows.norms` and `Panel.norms`
MAGNITUDES = 1


def _ratio(top: Value, bottom: Value) -> Value:
    return top / where(bottom > 0, bottom, 1.0)


_TERMS: dict[str, Callable[[Value, Value], Value]] = {
    DOT: operator.mul,
    SQUARED_DISTANCE: lambda x, z: (x - z) * (x - z),
    MANHATTAN: lambda x, z: abs(x - z),
    CHI_SQUARED: lambda x, z: _ratio((x - z) * (x - z), x + z),
}


def _overlap(name: str, x: Value, z: Value) -> Value:
    """What a column adds beyond the two rows' own magnitudes: zero unless both rows have it."""
    return x * z if name == DOT else _TERMS[name](x, z) - (abs(x) + abs(z))


def most_additions(tiling: Tiling, rows: Rows) -> int:
    """The most roundings that one term of a sum over features passes through, between these rows and any others."""
    if tiling.sparse:  # each band is summed from zero, as is the tail
        bands = rows.borders.shape[1] - 1
        in_tail = rows.starts[1:] - rows.borders[:, -1]
        return int(max(np.diff(rows.borders).max(), in_tail.max())) + (bands if tiling.carried else 0)
    if not tiling.nested:
        return int(rows.head)
    group, stretch = NESTING
    band = min(DENSE_BAND, rows.head) if tiling.carried else rows.head
    later_stretches = group // stretch - 1
    later_groups = math.ceil(band / group) - 1
    later_bands = math.ceil(rows.head / band) - 1
    return stretch + later_stretches + later_groups + later_bands


class Chunk(NamedTuple):
    """A range of places in the list of streamed rows."""

    first: Value
    last: Value


class Run(NamedTuple):
    """One row of `Panel.runs`."""

    runs: Buffer
    at: Value

    def lanes(self, step: int) -> Iterator[Value]:
        return loop(self.runs[self.at], self.runs[self.at + 1], step)

    def segment(self) -> Value:
        return self.runs[self.at + 2]


def each_run(panel: Panel) -> Iterator[Run]:
    for at in loop(0, panel.runs.size, 3):
        yield Run(panel.runs, at)


class Sums(ABC):
    """Emits the sums of one tile. What does not fit in registers is summed beforehand, into ``carry``."""

    def __init__(self, tiling: Tiling, rows: Rows, chosen: Buffer, panel: Panel, carry: Buffer) -> None:
        self.tiling = tiling
        self.rows = rows
        self.chosen = chosen
        self.panel = panel
        self.carry = carry
        self.width = tiling.strip_width(register_bytes() // panel.values.lanes)
        self.lanes: Value = panel.norms.shape[1]
        self.zeros: Value = panel.values.constant(0, self.width)

    def begin_chunk(self, chunk: Chunk) -> None:  # noqa: B027
        """Carry what is summed for all lanes at once."""

    def begin_strip(self, chunk: Chunk, lane: Value) -> None:  # noqa: B027
        """Carry all bands but the last."""

    def tiles(self, chunk: Chunk) -> Iterator[tuple[Value, int]]:
        """The first place and the height of each tile of the chunk."""
        for at in loop(chunk.first, chunk.last):
            yield at, 1

    @abstractmethod
    def finish(self, name: str, chunk: Chunk, at: Value, rows: list[Value], lane: Value) -> list[Value]:
        """The whole sum ``name`` for each of a tile's ``rows``, against the strip that starts at ``lane``."""

    def rows_at(self, at: Value, height: int) -> list[Value]:
        return [self.chosen[at + i] for i in range(height)]

    def norms(self, kind: int, row: Value, lane: Value) -> Value:
        """The row's norm plus that of each lane of a strip."""
        ours, theirs = self.own_norms(kind, row, lane)
        return theirs + ours

    def own_norms(self, kind: int, row: Value, lane: Value) -> tuple[Value, Value]:
        """The row's norm, and that of each lane of a strip."""
        return self.rows.norms[row * 2 + kind], self.panel.norms.load(self.lanes * kind + lane, self.width)

    def _strip(self, lane: Value, column: Value) -> Value:
        return self.panel.values.load(lane * self.rows.head + column * self.width, self.width)

    def _carry_row(self, name: str, chunk: Chunk, at: Value) -> Value:
        names = self.tiling.sums
        return ((at - chunk.first) * len(names) + names.index(name)) * (self.tiling.carried_lanes(self.lanes) + SKEW)

    def _take_carried(self, name: str, chunk: Chunk, at: Value, lane: Value | int) -> Value:
        """Take the sums so far out of memory, and leave zeros."""
        if not self.tiling.carried:
            return self.zeros
        place = self._carry_row(name, chunk, at) + lane
        total = self.carry.load(place, self.width)
        self.carry[place] = self.zeros
        return total


class DenseSums(Sums):
    """Several rows share each load of the strip."""

    def __init__(self, tiling: Tiling, rows: Rows, chosen: Buffer, panel: Panel, carry: Buffer) -> None:
        super().__init__(tiling, rows, chosen, panel, carry)
        self._last_band: Value | int = (rows.head - 1) & -DENSE_BAND if tiling.carried else 0

    def tiles(self, chunk: Chunk) -> Iterator[tuple[Value, int]]:
        for at, height in vector_loop(chunk.last - chunk.first, self.tiling.height):
            yield chunk.first + at, height

    def begin_strip(self, chunk: Chunk, lane: Value) -> None:
        if not self.tiling.carried:
            return
        for column in loop(0, self._last_band, DENSE_BAND):
            for at, height in self.tiles(chunk):
                rows = self.rows_at(at, height)
                for name in self.tiling.sums:
                    band = self._sum_columns(name, rows, lane, column, column + DENSE_BAND, NESTING)
                    for i, total in enumerate(band):
                        self.carry.add(self._carry_row(name, chunk, at + i), total)

    def finish(self, name: str, chunk: Chunk, at: Value, rows: list[Value], lane: Value) -> list[Value]:
        nesting = NESTING if self.tiling.nested else ()
        totals = self._sum_columns(name, rows, lane, self._last_band, self.rows.head, nesting)
        if not self.tiling.carried:
            return totals
        return [total + self._take_carried(name, chunk, at + i, 0) for i, total in enumerate(totals)]

    def _sum_columns(
        self, name: str, rows: list[Value], lane: Value, start: Value | int, stop: Value, nesting: tuple[int, ...]
    ) -> list[Value]:
        totals = [Variable(self.zeros) for _ in rows]
        step = nesting[0] if nesting else 1
        parts: Iterable[Value]
        for column in loop(start, stop, step):
            if nesting:
                parts = self._sum_columns(name, rows, lane, column, minimum(column + step, stop), nesting[1:])
            else:
                z = self._strip(lane, column)
                parts = (_TERMS[name](self.rows.values[row * self.rows.head + column], z) for row in rows)
            for total, part in zip(totals, parts, strict=True):
                total.add(part)
        return [total.get() for total in totals]


class SparseSums(Sums):
    """A row's head meets the dense strips, and its tail the panel's inverted index."""

    def begin_chunk(self, chunk: Chunk) -> None:
        if not self.tiling.carried:
            return
        rows = self.rows
        panel = self.panel
        for at in loop(chunk.first, chunk.last):
            row = self.chosen[at]
            tail = rows.borders[(row + 1) * rows.borders.shape[1] - 1]
            for entry in loop(tail, rows.starts[row + 1]):
                x = rows.values[entry]
                column = rows.columns[entry] - rows.head
                for hit in loop(panel.tail_starts[column], panel.tail_starts[column + 1]):
                    for name in self.tiling.sums:
                        place = self._carry_row(name, chunk, at) + panel.tail_lanes[hit]
                        self.carry.add(place, _overlap(name, x, panel.tail_values[hit]))

    def begin_strip(self, chunk: Chunk, lane: Value) -> None:
        if not self.tiling.carried:
            return
        stride = self.rows.borders.shape[1]
        for band in loop(0, stride - 2):
            for at in loop(chunk.first, chunk.last):
                for name in self.tiling.sums:
                    place = self._carry_row(name, chunk, at) + lane
                    border = self.chosen[at] * stride + band
                    self.carry.add(place, self._sum_band(name, border, lane))

    def finish(self, name: str, chunk: Chunk, at: Value, rows: list[Value], lane: Value) -> list[Value]:
        (row,) = rows
        last_border = (row + 1) * self.rows.borders.shape[1] - 2
        total = self._sum_band(name, last_border, lane)
        if self.tiling.carried:
            total += self._take_carried(name, chunk, at, lane)
        if name == DOT:
            return [total]
        return [maximum(total + self.norms(MAGNITUDES, row, lane), 0.0)]

    def _sum_band(self, name: str, border: Value, lane: Value) -> Value:
        total = Variable(self.zeros)
        for entry in loop(self.rows.borders[border], self.rows.borders[border + 1]):
            total.add(_overlap(name, self.rows.values[entry], self._strip(lane, self.rows.columns[entry])))
        return total.get()


class MergedSums(Sums):
    """Each pair of sparse rows is walked in step, so that entries are subtracted before anything is squared."""

    def begin_chunk(self, chunk: Chunk) -> None:
        for at in loop(chunk.first, chunk.last):
            row = self.chosen[at]
            for run in each_run(self.panel):
                for lane in run.lanes(1):
                    for name, total in self._merge(row, lane).items():
                        self.carry[self._carry_row(name, chunk, at) + lane] = total.get()

    def finish(self, name: str, chunk: Chunk, at: Value, rows: list[Value], lane: Value) -> list[Value]:
        return [self._take_carried(name, chunk, at, lane)]

    def _merge(self, row: Value, lane: Value) -> dict[str, Variable]:
        rows = self.rows
        panel = self.panel
        x = _Cursor(rows.columns, rows.values, rows.starts[row], rows.starts[row + 1])
        z = _Cursor(panel.tail_lanes, panel.tail_values, panel.tail_starts[lane], panel.tail_starts[lane + 1])
        totals = {name: Variable(self.carry.constant(0)) for name in self.tiling.sums}
        for _ in loop(0, x.count + z.count):  # once both rows are used up, the steps add zero
            x_column = x.column()
            z_column = z.column()
            x_value = x.take_if((x_column >= z_column) & (x_column >= 0))
            z_value = z.take_if((z_column >= x_column) & (z_column >= 0))
            for name, total in totals.items():
                total.add(_TERMS[name](x_value, z_value))
        return totals


class _Cursor:
    """Walks the entries of a sparse row's tail, whose columns are in falling order."""

    def __init__(self, columns: Buffer, values: Buffer, start: Value, stop: Value) -> None:
        self._columns = columns
        self._values = values
        self._at = Variable(start)
        self._stop = stop
        self.count = stop - start

    def column(self) -> Value:
        """The next entry's column, or -1 at the end."""
        found = Variable(index(-1))
        with when(self._at.get() < self._stop):
            found.set(self._columns[self._at.get()])
        return found.get()

    def take_if(self, condition: Value) -> Value:
        """Step past the next entry and return its value, or else stay and return zero."""
        value = Variable(self._values.constant(0))
        with when(condition):
            value.set(self._values[self._at.get()])
            self._at.add(1)
        return value.get()
