"""The fused tile: kernel values are born in registers, and are summed or stored from there.

One side of a product is *streamed*: its `Rows` are read where they lie, dense or sparse. The other side is
a `Panel`, transposed into strips so that one vector holds one feature of many rows. Each output depends
only on its own row and on the panel, so splitting the rows among threads cannot change a bit of it.

`sums` emits the sums over features. This file applies the formula to them, and uses the values.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from widemargin.backends.cpu import vectormath
from widemargin.backends.cpu.simd import (
    Buffer,
    Field,
    Value,
    loop,
    maximum,
    minimum,
    register_bytes,
    register_count,
    staged,
)
from widemargin.backends.cpu.sums import SQUARES, Chunk, DenseSums, MergedSums, SparseSums, Sums, each_run
from widemargin.backends.formula import COSINE, DOT, SQUARED_DISTANCE, Tree, evaluate, primitives_of
from widemargin.backends.lengths import inverse_length
from widemargin.runtime.jit import jit

CHUNK = 192  # streamed rows that reuse a strip while it is in the cache
WIDEST_STRIP = 128  # lanes; every strip width divides it
_DENSE_HEIGHT = 4  # rows of a dense tile, which share each load of the strip
_SPARSE_REGISTERS = 8  # a sparse tile is one row, so it needs a wide strip to keep as many sums in flight


class Rows(NamedTuple):
    """Rows ready to stream.

    A sparse row lists its common columns (the head) before its rare ones (the tail). The head is cut into
    bands, each narrow enough for its part of a strip to stay in the fastest cache.
    """

    values: Field  # dense: rows x head, flat
    columns: Field
    starts: Field
    borders: Field  # rows x (bands + 1): where each band of a sparse row begins, and then its tail
    norms: Field  # rows x 2: the sums of squares and of magnitudes
    head: Field  # the number of columns that a panel holds densely


class Panel(NamedTuple):
    """Rows ready to be streamed against. Each has a *lane*: one place in the vectors of one strip."""

    values: Field  # strips x head x strip width, flat
    norms: Field  # 2 x lanes
    runs: Field  # first lane, last lane and output segment of each stretch that is summed at once
    tail_starts: Field  # an inverted index of the rare columns or, for `Tiling.merged`, each lane's own entries
    tail_lanes: Field
    tail_values: Field


class Tiling(NamedTuple):
    """All that a compiled sweep is specialised on, apart from the float width."""

    shape: Tree
    sparse: bool = False
    carried: bool = False  # sums pass through memory, from the tail and from band to band
    direct: bool = False  # subtract before squaring: slower, but free of cancellation
    nested: bool = False  # dense rows are summed as `sums.NESTING` says
    decays: bool = False  # the formula is the exponential of a negative number times a distance

    @property
    def merged(self) -> bool:
        """Whether each pair of sparse rows is walked in step, as LIBSVM does to predict."""
        return self.sparse and self.direct

    @property
    def height(self) -> int:
        """The number of streamed rows in a whole tile."""
        return 1 if self.sparse else _DENSE_HEIGHT

    def strip_width(self, itemsize: int) -> int:
        """The number of lanes in a tile. The sums of a dense one take half of the registers."""
        registers = _SPARSE_REGISTERS if self.sparse else register_count() // (2 * _DENSE_HEIGHT)
        return registers * register_bytes() // itemsize

    def carried_lanes(self, lanes: Field) -> Field:
        """Of a panel's ``lanes``, how many have sums in memory at once. Dense rows finish one strip before the next."""
        return lanes if self.sparse else WIDEST_STRIP

    @property
    def sums(self) -> tuple[str, ...]:
        """The sums over features to accumulate. A squared distance usually comes from the dot product."""
        return _sums_of(self.shape, self.direct)


@functools.cache
def _sums_of(shape: Tree, direct: bool) -> tuple[str, ...]:
    from_dot = {COSINE} if direct else {COSINE, SQUARED_DISTANCE}
    return tuple(dict.fromkeys(DOT if name in from_dot else name for name in primitives_of(shape)))


def _kind_of_sums(tiling: Tiling) -> type[Sums]:
    if tiling.merged:
        return MergedSums
    return SparseSums if tiling.sparse else DenseSums


def _sum_in_pairs(values: list[Value]) -> Value:
    """Each value passes through few additions, and so gains little rounding error."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return _sum_in_pairs(values[:half]) + _sum_in_pairs(values[half:])


class _Sweep(ABC):
    """Emits the loops over streamed rows and panel strips. Subclasses say what becomes of the values."""

    def __init__(self, sums: Sums, numbers: Buffer, partial: Buffer, weights: Field, out: Field) -> None:
        self.sums = sums
        self.numbers = numbers
        self.decay = vectormath.Decay(numbers[0]) if sums.tiling.decays and sums.zeros.bits == 32 else None
        self.partial = partial
        self.weights: Buffer = weights
        self.out: Buffer = out

    def emit(self) -> None:
        sums = self.sums
        count = sums.chosen.size
        for first in loop(0, count, CHUNK):
            chunk = Chunk(first, minimum(first + CHUNK, count))
            sums.begin_chunk(chunk)
            for run in each_run(sums.panel):
                for lane in run.lanes(sums.width):
                    sums.begin_strip(chunk, lane)
                    for at, height in sums.tiles(chunk):
                        self.consume(chunk, at, lane, self._tile(chunk, at, height, lane))
                self.finish_run(chunk, run.segment())

    @abstractmethod
    def consume(self, chunk: Chunk, at: Value, lane: Value, tile: list[Value]) -> None:
        """Use a tile: the values of the rows from place ``at`` against the strip that starts at ``lane``."""

    def finish_run(self, chunk: Chunk, segment: Value) -> None:  # noqa: B027
        """Called after the last strip of each run."""

    def _tile(self, chunk: Chunk, at: Value, height: int, lane: Value) -> list[Value]:
        rows = self.sums.rows_at(at, height)
        totals = {name: self.sums.finish(name, chunk, at, rows, lane) for name in self.sums.tiling.sums}
        tile = []
        for i, row in enumerate(rows):
            primitives = {name: by_row[i] for name, by_row in totals.items()}
            tile.append(self._kernel(primitives, row, lane))
        return tile

    def _kernel(self, primitives: dict[str, Value], row: Value, lane: Value) -> Value:
        tiling = self.sums.tiling
        if SQUARED_DISTANCE in primitives_of(tiling.shape) and not tiling.direct:
            squares = self.sums.norms(SQUARES, row, lane)
            distance = primitives[DOT].apply("fmuladd", -2.0, squares)
            primitives[SQUARED_DISTANCE] = distance if self.decay else maximum(distance, 0.0)
        if self.decay:
            return self.decay(primitives[primitives_of(tiling.shape)[0]])
        if COSINE in primitives_of(tiling.shape):
            ours, theirs = (
                inverse_length(own, vectormath, own.bits) for own in self.sums.own_norms(SQUARES, row, lane)
            )
            primitives[COSINE] = primitives[DOT] * ours * theirs
        return evaluate(tiling.shape, primitives, self.numbers, vectormath).spread(self.sums.width)


class Store(_Sweep):
    """``out[row, lane]`` receives each value."""

    def consume(self, chunk: Chunk, at: Value, lane: Value, tile: list[Value]) -> None:
        for i, values in enumerate(tile):
            self.out[(at + i) * self.out.shape[1] + lane] = values


class Multiply(_Sweep):
    """``out[row, segment, output]`` gains the values times ``weights[output, lane]``, in float64."""

    def consume(self, chunk: Chunk, at: Value, lane: Value, tile: list[Value]) -> None:
        register = self.partial.lanes
        for output in loop(0, self.weights.shape[0]):
            weights = self.weights.load(output * self.sums.lanes + lane, self.sums.width).split(register)
            for i, values in enumerate(tile):
                products = map(operator.mul, values.split(register), weights)
                place = self._partial_place(chunk, at + i, output)
                self.partial.add(place, _sum_in_pairs(list(products)))

    def finish_run(self, chunk: Chunk, segment: Value) -> None:
        register = self.partial.lanes
        outputs = self.weights.shape[0]
        for at in loop(chunk.first, chunk.last):
            for output in loop(0, outputs):
                place = self._partial_place(chunk, at, output)
                total = self.partial.load(place, register).to(self.out.element).fold(operator.add)
                self.out.add((at * self.out.shape[1] + segment) * outputs + output, total)
                self.partial[place] = self.partial.constant(0, register)

    def _partial_place(self, chunk: Chunk, at: Value, output: Value) -> Value:
        """``partial`` has one register for each row of the chunk and each output."""
        return ((at - chunk.first) * self.weights.shape[0] + output) * self.partial.lanes


class MultiplyBothWays(Multiply):
    """The same, and a second output gains, for each lane, the values times a weight for each row."""

    def __init__(
        self, sums: Sums, numbers: Buffer, partial: Buffer, weights: tuple[Buffer, Buffer], out: tuple[Buffer, Buffer]
    ) -> None:
        lane_weights, self.row_weights = weights
        by_row, self.by_lane = out
        super().__init__(sums, numbers, partial, lane_weights, by_row)

    def consume(self, chunk: Chunk, at: Value, lane: Value, tile: list[Value]) -> None:
        super().consume(chunk, at, lane, tile)
        products = (values * self.row_weights[at + i] for i, values in enumerate(tile))
        self.by_lane.add(lane, functools.reduce(operator.add, products).to(self.by_lane.element))


@functools.cache
def compiled_sweep(tiling: Tiling, kind: type[_Sweep]) -> Callable[..., None]:
    """Return the function that computes a block of kernel values, and uses them as ``kind`` does.

    ``carry`` and ``partial`` are scratch space, which must be zero and is left zero.
    """

    @staged()
    def emit(rows: Rows, chosen: Buffer, panel: Panel, numbers: Buffer, carry: Buffer, *outputs: Field) -> None:
        sums = _kind_of_sums(tiling)(tiling, rows, chosen, panel, carry)
        kind(sums, numbers, *outputs).emit()

    def sweep(
        rows: Rows,
        chosen: Field,
        panel: Panel,
        numbers: Field,
        carry: Field,
        partial: Field,
        weights: Field,
        out: Field,
    ) -> None:
        emit(rows, chosen, panel, numbers, carry, partial, weights, out)

    return jit(sweep, variant=repr((tiling, kind.__name__)))
