"""The fused tile: kernel values are born in registers, and are summed or stored from there.

One side of a product is *streamed*: its `Rows` are read where they lie, dense or sparse. The other side is
a `Panel`, transposed into strips so that one vector holds one feature of many rows. Each output depends
only on its own row and on the panel, so splitting the rows among threads cannot change a bit of it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from widemargin.backends.cpu import vectormath
from widemargin.backends.cpu.simd import (
    Buffer,
    Value,
    Variable,
    index,
    loop,
    maximum,
    minimum,
    register_bytes,
    register_count,
    staged,
    vector_loop,
    when,
    where,
)
from widemargin.backends.formula import (
    CHI_SQUARED,
    DOT,
    MANHATTAN,
    SQUARED_DISTANCE,
    Tree,
    evaluate,
    primitives_of,
)
from widemargin.runtime.jit import jit

CHUNK = 192  # streamed rows that reuse a strip while it is in the cache
SKEW = 16  # spare entries on each row of carried sums, so that the rows do not share cache sets
DENSE_BAND = 512  # columns of a wide dense strip that stay in the cache
_TILE_HEIGHT = 4


class Rows(NamedTuple):
    """Rows ready to stream.

    A sparse row lists its common columns (the head) before its rare ones (the tail). The head is cut into
    bands, each narrow enough for its part of a strip to stay in the fastest cache.
    """

    values: Any  # dense: rows x head, flat
    columns: Any
    starts: Any
    borders: Any  # rows x (bands + 1): where each band of a sparse row begins, and then its tail
    norms: Any  # rows x 2: the sums of squares and of magnitudes
    head: Any  # the number of columns that a panel holds densely


class Panel(NamedTuple):
    values: Any  # strips x head x strip width, flat
    norms: Any  # 2 x lanes
    runs: Any  # first lane, last lane and output segment of each stretch that is summed at once
    tail_starts: Any  # an inverted index of the rare columns or, for `Tiling.merged`, each lane's own entries
    tail_lanes: Any
    tail_values: Any


class Tiling(NamedTuple):
    """All that a compiled sweep is specialised on, apart from the float width."""

    shape: Tree
    sparse: bool = False
    carried: bool = False  # sums pass through memory, from the tail and from band to band
    direct: bool = False  # subtract before squaring: slower, but free of cancellation

    @property
    def merged(self) -> bool:
        """Whether each pair of sparse rows is walked in step, as LIBSVM does to predict."""
        return self.sparse and self.direct

    def strip_width(self, itemsize: int) -> int:
        registers = 8 if self.sparse else register_count() // 8
        return registers * register_bytes() // itemsize

    @property
    def sums(self) -> tuple[str, ...]:
        """The sums over features to accumulate. A squared distance usually comes from the dot product."""
        names = (DOT if n == SQUARED_DISTANCE and not self.direct else n for n in primitives_of(self.shape))
        return tuple(dict.fromkeys(names))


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


def _sum_in_pairs(values: list[Value]) -> Value:
    """Each value passes through few additions, and so gains little rounding error."""
    half = len(values) // 2
    return _sum_in_pairs(values[:half]) + _sum_in_pairs(values[half:]) if half else values[0]


class _Sweep:
    """Emits the loops over streamed rows and panel strips. Subclasses say what becomes of the values."""

    def __init__(self, tiling: Tiling, rows: Rows, chosen: Any, panel: Panel, numbers: Any, *buffers: Any):
        self.tiling, self.rows, self.chosen, self.panel, self.numbers = tiling, rows, chosen, panel, numbers
        self.carry, self.partial, self.weights, self.out = buffers
        self.width = tiling.strip_width(register_bytes() // panel.values.lanes)
        self.lanes = panel.norms.shape[1]
        self.last_band = (rows.head - 1) & -DENSE_BAND
        self.zeros = panel.values.constant(0, self.width)

    def emit(self) -> None:
        for self.first in loop(0, self.chosen.size, CHUNK):  # noqa: B020
            self.last = minimum(self.first + CHUNK, self.chosen.size)
            if self.tiling.merged:
                self._sum_merged()
            elif self.tiling.carried and self.tiling.sparse:
                self._sum_tails()
            for run in loop(0, self.panel.runs.size, 3):
                for lane in loop(self.panel.runs[run], self.panel.runs[run + 1], self.width):
                    if self.tiling.carried:
                        (self._sum_early_sparse_bands if self.tiling.sparse else self._sum_early_dense_bands)(lane)
                    for at, height in self._tiles():
                        self.consume(at, lane, self._tile(at, height, lane))
                self.finish_run(self.panel.runs[run + 2])

    def _tiles(self) -> Iterator[tuple[Value, int]]:
        """The first row and the height of each tile of the chunk."""
        if self.tiling.sparse:
            return ((at, 1) for at in loop(self.first, self.last))
        return ((self.first + at, height) for at, height in vector_loop(self.last - self.first, _TILE_HEIGHT))

    def consume(self, at: Value, lane: Value, tile: list[Value]) -> None:
        raise NotImplementedError

    def finish_run(self, segment: Value) -> None:
        pass

    def _tile(self, at: Value, height: int, lane: Value) -> list[Value]:
        rows = [self.chosen[at + i] for i in range(height)]
        if self.tiling.sparse:
            sums = [{name: self._sparse_sum(name, at, rows[0], lane) for name in self.tiling.sums}]
        else:
            columns = self.last_band if self.tiling.carried else 0, self.rows.head
            totals = {name: self._dense_sums(name, at, rows, lane, columns) for name in self.tiling.sums}
            sums = [{name: total[i] for name, total in totals.items()} for i in range(height)]
        return [self._kernel(own, row, lane) for own, row in zip(sums, rows, strict=True)]

    def _kernel(self, sums: dict[str, Value], row: Value, lane: Value) -> Value:
        if SQUARED_DISTANCE in primitives_of(self.tiling.shape) and not self.tiling.direct:
            sums[SQUARED_DISTANCE] = maximum(sums[DOT].apply("fmuladd", -2.0, self._norms(0, row, lane)), 0.0)
        return evaluate(self.tiling.shape, sums, self.numbers, vectormath).spread(self.width)

    def _norms(self, kind: int, row: Value, lane: Value) -> Value:
        return self.panel.norms.load(self.lanes * kind + lane, self.width) + self.rows.norms[row * 2 + kind]

    def _strip(self, lane: Value, column: Value) -> Value:
        return self.panel.values.load(lane * self.rows.head + column * self.width, self.width)

    def _dense_sums(
        self, name: str, at: Value, rows: list[Value], lane: Value, columns: tuple[Any, Any]
    ) -> list[Value]:
        totals = [Variable(self._carried(name, at + i, lane)) for i in range(len(rows))]
        for column in loop(columns[0], columns[1]):
            z = self._strip(lane, column)
            for total, row in zip(totals, rows, strict=True):
                total.add(_TERMS[name](self.rows.values[row * self.rows.head + column], z))
        return [total.get() for total in totals]

    def _carried(self, name: str, at: Value, lane: Value) -> Value:
        """Take the sums so far out of memory."""
        if not self.tiling.carried:
            return self.zeros
        place = self._carry_row(name, at) + lane
        total, self.carry[place] = self.carry.load(place, self.width), self.zeros
        return total

    def _sparse_sum(self, name: str, at: Value, row: Value, lane: Value) -> Value:
        if self.tiling.merged:
            return self._carried(name, at, lane)
        total = self._add_band(self._carried(name, at, lane), name, (row + 1) * self.rows.borders.shape[1] - 2, lane)
        return total if name == DOT else maximum(total + self._norms(1, row, lane), 0.0)

    def _add_band(self, start: Value, name: str, border: Value, lane: Value) -> Value:
        total = Variable(start)
        for entry in loop(self.rows.borders[border], self.rows.borders[border + 1]):
            total.add(_overlap(name, self.rows.values[entry], self._strip(lane, self.rows.columns[entry])))
        return total.get()

    def _sum_early_dense_bands(self, lane: Value) -> None:
        for column in loop(0, self.last_band, DENSE_BAND):
            for at, height in self._tiles():
                rows = [self.chosen[at + i] for i in range(height)]
                for name in self.tiling.sums:
                    for i, total in enumerate(self._dense_sums(name, at, rows, lane, (column, column + DENSE_BAND))):
                        self.carry[self._carry_row(name, at + i) + lane] = total

    def _sum_early_sparse_bands(self, lane: Value) -> None:
        stride = self.rows.borders.shape[1]
        for band in loop(0, stride - 2):
            for at in loop(self.first, self.last):
                for name in self.tiling.sums:
                    place, border = self._carry_row(name, at) + lane, self.chosen[at] * stride + band
                    self.carry[place] = self._add_band(self.carry.load(place, self.width), name, border, lane)

    def _carry_row(self, name: str, at: Value) -> Value:
        return ((at - self.first) * len(self.tiling.sums) + self.tiling.sums.index(name)) * (self.lanes + SKEW)

    def _sum_tails(self) -> None:
        rows, panel = self.rows, self.panel
        for at in loop(self.first, self.last):
            row = self.chosen[at]
            for entry in loop(rows.borders[(row + 1) * rows.borders.shape[1] - 1], rows.starts[row + 1]):
                x, column = rows.values[entry], rows.columns[entry] - rows.head
                for hit in loop(panel.tail_starts[column], panel.tail_starts[column + 1]):
                    for name in self.tiling.sums:
                        place = self._carry_row(name, at) + panel.tail_lanes[hit]
                        self.carry.add(place, _overlap(name, x, panel.tail_values[hit]))

    def _sum_merged(self) -> None:
        rows, panel = self.rows, self.panel
        for at in loop(self.first, self.last):
            row = self.chosen[at]
            for lane in loop(0, self.lanes):
                x = _Cursor(rows.columns, rows.values, rows.starts[row], rows.starts[row + 1])
                z = _Cursor(panel.tail_lanes, panel.tail_values, panel.tail_starts[lane], panel.tail_starts[lane + 1])
                totals = {name: Variable(self.carry.constant(0)) for name in self.tiling.sums}
                for _ in loop(0, x.count + z.count):  # once both rows are used up, the steps add zero
                    x_column, z_column = x.column(), z.column()
                    x_value = x.take_if((x_column >= z_column) & (x_column >= 0))
                    z_value = z.take_if((z_column >= x_column) & (z_column >= 0))
                    for name, total in totals.items():
                        total.add(_TERMS[name](x_value, z_value))
                for name, total in totals.items():
                    self.carry[self._carry_row(name, at) + lane] = total.get()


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


class Store(_Sweep):
    """``out[row, lane]`` receives each value."""

    def consume(self, at: Value, lane: Value, tile: list[Value]) -> None:
        for i, values in enumerate(tile):
            self.out[(at + i) * self.out.shape[1] + lane] = values


class Multiply(_Sweep):
    """``out[row, segment, output]`` gains the values times ``weights[output, lane]``, in float64."""

    def consume(self, at: Value, lane: Value, tile: list[Value]) -> None:
        register, outputs = self.partial.lanes, self.weights.shape[0]
        for output in loop(0, outputs):
            weights = self.weights.load(output * self.lanes + lane, self.width).split(register)
            for i, values in enumerate(tile):
                products = map(operator.mul, values.split(register), weights)
                place = ((at + i - self.first) * outputs + output) * register
                self.partial.add(place, _sum_in_pairs(list(products)))

    def finish_run(self, segment: Value) -> None:
        register, outputs = self.partial.lanes, self.weights.shape[0]
        for at in loop(self.first, self.last):
            for output in loop(0, outputs):
                place = ((at - self.first) * outputs + output) * register
                total = self.partial.load(place, register).to(self.out.element).fold(operator.add)
                self.out.add((at * self.out.shape[1] + segment) * outputs + output, total)
                self.partial[place] = self.partial.constant(0, register)


class MultiplyBothWays(Multiply):
    """The same, and a second output gains, for each lane, the values times a weight for each row."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        (self.weights, self.row_weights), (self.out, self.by_lane) = self.weights, self.out

    def consume(self, at: Value, lane: Value, tile: list[Value]) -> None:
        super().consume(at, lane, tile)
        products = (values * self.row_weights[at + i] for i, values in enumerate(tile))
        self.by_lane.add(lane, functools.reduce(operator.add, products).to(self.by_lane.element))


@functools.cache
def compiled_sweep(tiling: Tiling, kind: type[_Sweep]) -> Callable[..., None]:
    """Return the function that computes a block of kernel values, and uses them as ``kind`` does.

    ``carry`` and ``partial`` are scratch space, which must be zero and is left zero.
    """

    @staged()
    def emit(*arguments: Any) -> None:
        kind(tiling, *arguments).emit()

    def sweep(
        rows: Rows, chosen: Any, panel: Panel, numbers: Any, carry: Any, partial: Any, weights: Any, out: Any
    ) -> None:
        emit(rows, chosen, panel, numbers, carry, partial, weights, out)

    return jit(sweep, variant=repr((tiling, kind.__name__)))
