"""Products of dense rows with a matrix of a few columns, in float64.

BLAS would first pack the rows, which costs more than the product itself. The thin matrices are padded to whole
vectors of `sparse.LANES`.
"""

from __future__ import annotations

from collections.abc import Iterator

from widemargin.backends.cpu.simd import Buffer, Value, Variable, loop, minimum, staged, when, where
from widemargin.backends.cpu.sparse import LANES
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit

_HEIGHT = 4  # rows of a tile
_PANEL = 3 * LANES  # its columns: with 16 registers, four are then left for the operands


def _tiles(X: Buffer, thin: Buffer) -> Iterator[tuple[Value, list[Value], list[Value]]]:
    """Emit a loop over tiles, and yield each one's first row, its rows and its vectors. The last row may repeat."""
    for first in loop(0, X.shape[0], _HEIGHT):
        rows = [minimum(first + offset, X.shape[0] - 1) for offset in range(_HEIGHT)]
        for at in loop(0, thin.shape[1], _PANEL):
            left = minimum(thin.shape[1] - at, _PANEL)
            for count in range(LANES, _PANEL + 1, LANES):
                with when((left >= count) & (left < count + LANES)):
                    yield first, rows, [at + offset for offset in range(0, count, LANES)]


@staged()
def _times(X: Buffer, matrix: Buffer, out: Buffer) -> None:
    width = X.shape[1]
    outputs = matrix.shape[1]
    for _, rows, places in _tiles(X, matrix):
        totals = [[Variable(matrix.constant(0, LANES)) for _ in places] for _ in rows]
        for feature in loop(0, width):
            vectors = [matrix.load(feature * outputs + at, LANES) for at in places]
            for row, sums in zip(rows, totals, strict=True):
                for total, vector in zip(sums, vectors, strict=True):
                    total.add(vector * X[row * width + feature])
        for row, sums in zip(rows, totals, strict=True):
            for total, at in zip(sums, places, strict=True):
                out[row * outputs + at] = total.get()


@staged()
def _add_transposed_times(X: Buffer, weights: Buffer, out: Buffer) -> None:
    width = X.shape[1]
    outputs = out.shape[1]
    for first, rows, places in _tiles(X, out):
        counts = [where(first + offset < X.shape[0], out.constant(1), 0.0) for offset in range(_HEIGHT)]
        factors = [
            [weights.load(row * outputs + at, LANES) * count for at in places]
            for row, count in zip(rows, counts, strict=True)
        ]
        for feature in loop(0, width):
            sums = [out.load(feature * outputs + at, LANES) for at in places]
            for row, own in zip(rows, factors, strict=True):
                value = X[row * width + feature]
                sums = [total + factor * value for total, factor in zip(sums, own, strict=True)]
            for total, at in zip(sums, places, strict=True):
                out[feature * outputs + at] = total


@jit
def times(X: Array, matrix: Array, out: Array) -> None:
    _times(X, matrix, out)


@jit
def add_transposed_times(X: Array, weights: Array, out: Array) -> None:
    _add_transposed_times(X, weights, out)
