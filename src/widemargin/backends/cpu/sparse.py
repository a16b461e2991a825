"""Compiled products with a CSR matrix. Unlike SciPy's, they skip weightless rows and use wide vectors.

The matrix may hold float32. Its entries are widened as they are read, so all arithmetic is in float64.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.simd import (
    Buffer,
    Field,
    Value,
    Variable,
    end_of_vectors,
    loop,
    maximum,
    minimum,
    staged,
    vector_loop,
    when,
    where,
)
from widemargin.runtime.arrays import Array, Matrix, frozen
from widemargin.runtime.jit import jit

LANES = 4  # matrices of weights are padded to a multiple of this many columns, so that a row is whole vectors
_PANEL = 4 * LANES  # columns of such a matrix that are held in registers while a row is read
_LINES_AT_ONCE = 4  # of the moments: more would mostly add below the diagonal
_SUMS_AT_ONCE = 4  # so that each addition need not wait for the last


class Csr(NamedTuple):
    values: Field
    columns: Field
    starts: Field

    @classmethod
    def of(cls, X: Matrix) -> Csr:
        return cls(frozen(X.data), frozen(X.indices.astype(np.int32, copy=False)), X.indptr.astype(np.int64))

    def rows(self, part: slice) -> Csr:
        return Csr(self.values, self.columns, self.starts[part.start : part.stop + 1])


def _dense_dot(X: Buffer, row: Value, vector: Buffer) -> Value:
    width = X.shape[1]
    total = vector.constant(0)
    start: Value | int = 0
    for lanes in (_SUMS_AT_ONCE * vector.lanes, vector.lanes, 1):
        stop = end_of_vectors(0, width, lanes)
        sums = Variable(vector.constant(0, lanes))
        for at in loop(start, stop, lanes):
            sums.add(vector.load(at, lanes) * X.load(row * width + at, lanes))
        total += sums.get().fold(operator.add) if lanes > 1 else sums.get()
        start = stop
    return total


@staged(float)
def row_dot(X: Csr | Buffer, row: Value, vector: Buffer) -> Value:
    """``X`` may be a dense matrix too, here and in `add_row`. A product has the type of its left factor."""
    if not isinstance(X, Csr):
        return _dense_dot(X, row, vector)
    start = X.starts[row]
    stop = X.starts[row + 1]
    whole = end_of_vectors(start, stop, _SUMS_AT_ONCE)
    totals = [Variable(vector.constant(0)) for _ in range(_SUMS_AT_ONCE)]
    for entry in loop(start, whole, _SUMS_AT_ONCE):
        for offset, total in enumerate(totals):
            total.add(vector[X.columns[entry + offset]] * X.values[entry + offset])
    for entry in loop(whole, stop):
        totals[0].add(vector[X.columns[entry]] * X.values[entry])
    return (totals[0].get() + totals[1].get()) + (totals[2].get() + totals[3].get())


def _entries(X: Csr | Buffer, row: Value, lanes: int) -> Iterator[tuple[Value, Value]]:
    """Emit a loop over a row, and yield each column and value. A dense row's come ``lanes`` at a time."""
    if not isinstance(X, Csr):
        for at, count in vector_loop(X.shape[1], lanes):
            yield at, X.load(row * X.shape[1] + at, count)
        return
    for entry in loop(X.starts[row], X.starts[row + 1]):
        yield X.columns[entry], X.values[entry]


@staged()
def add_row(X: Csr | Buffer, row: Value, weight: Value, vector: Buffer) -> None:
    """Add a weighted row to ``vector``."""
    for column, value in _entries(X, row, vector.lanes):
        vector.add(column, weight * value)


@staged()
def add_scaled_row(X: Csr | Buffer, row: Value, weight: Value, scales: Buffer, vector: Buffer) -> None:
    """The same, with each entry also multiplied by its column's scale."""
    for column, value in _entries(X, row, vector.lanes):
        vector.add(column, weight * value * scales.load(column, value.lanes))


@staged(float, float, float, float)
def describe_row(X: Csr | Buffer, row: Value, weights: Buffer) -> list[Value]:
    """The weighted sums of a row's entries and of their squares, its largest entry in size, and their number."""
    total, squares, peak, count = (Variable(weights.constant(0)) for _ in range(4))
    for column, value in _entries(X, row, 1):
        weighted = weights[column] * value
        total.add(weighted)
        squares.add(weighted * value)
        peak.set(maximum(peak.get(), abs(value.to(weights.element))))
        count.add(1)
    return [total.get(), squares.get(), peak.get(), count.get()]


@staged()
def prefetch_row(X: Csr | Buffer, row: Value) -> None:
    if isinstance(X, Csr):
        X.values.prefetch(X.starts[row], X.starts[row + 1])
        X.columns.prefetch(X.starts[row], X.starts[row + 1])


def _panels(width: Value) -> Iterator[tuple[Value, int]]:
    """Emit a loop over the panels of a padded row, and yield where each starts and how wide it is."""
    whole = end_of_vectors(0, width, _PANEL)
    for at in loop(0, whole, _PANEL):
        yield at, _PANEL
    for rest in range(LANES, _PANEL, LANES):
        with when((width - whole >= rest) & (width - whole < rest + LANES)):
            yield whole, rest


@staged()
def _gather(X: Csr, row: Value, matrix: Buffer, out: Buffer) -> None:
    width = matrix.shape[1]
    for at, count in _panels(width):
        totals = {offset: Variable(matrix.constant(0, LANES)) for offset in range(0, count, LANES)}
        for entry in loop(X.starts[row], X.starts[row + 1]):
            for offset, total in totals.items():
                total.add(matrix.load(X.columns[entry] * width + at + offset, LANES) * X.values[entry])
        for offset, total in totals.items():
            out[row * width + at + offset] = total.get()


@staged()
def _scatter(X: Csr, row: Value, weights: Buffer, out: Buffer) -> None:
    width = out.shape[1]
    for at, count in _panels(width):
        own = {offset: weights.load(row * width + at + offset, LANES) for offset in range(0, count, LANES)}
        for entry in loop(X.starts[row], X.starts[row + 1]):
            place = X.columns[entry] * width + at
            value = X.values[entry]
            for offset, weight in own.items():
                out.add(place + offset, weight * value)


@staged()
def _add_outer_product(X: Csr, row: Value, weight: Value, out: Buffer) -> None:
    """Several lines are filled at once, as the ends of many short loops would be mispredicted."""
    size = out.shape[1]
    stop = X.starts[row + 1]
    for first in loop(X.starts[row], stop, _LINES_AT_ONCE):
        lines = []
        for offset in range(_LINES_AT_ONCE):
            own = minimum(first + offset, stop - 1)  # past the row's end, nothing is added to its last line
            lines.append((X.columns[own] * size, where(first + offset < stop, weight * X.values[own], 0.0)))
        for entry in loop(first, stop):
            column = X.columns[entry]
            value = X.values[entry]
            for line, factor in lines:
                out.add(line + column, factor * value)
        for line, factor in lines:
            out.add(line + size - 1, factor)


@jit
def times_vector(X: Csr, vector: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row, 0] = row_dot(X, row, vector)


@jit
def transposed_times_vector(X: Csr, weights: Array, out: Array) -> None:
    for row in range(len(weights)):
        if weights[row, 0] != 0:
            add_row(X, row, weights[row, 0], out)


@jit
def times_matrix(X: Csr, matrix: Array, out: Array) -> None:
    for row in range(len(out)):
        _gather(X, row, matrix, out)


@jit
def transposed_times_matrix(X: Csr, weights: Array, out: Array) -> None:
    for row in range(len(weights)):
        _scatter(X, row, weights, out)


@jit
def add_moments_times(X: Csr | Array, weights: Array, vector: Array, out: Array) -> None:
    """Add the moments of `add_moments` times ``vector``. Each row is fetched from memory once for both products."""
    total = 0.0
    for row in range(len(weights)):
        if weights[row] != 0:
            weight = weights[row] * (row_dot(X, row, vector) + vector[-1])
            add_row(X, row, weight, out)
            total += weight
    out[-1] += total


@jit
def add_moments(X: Csr, weights: Array, out: Array) -> None:
    """Add at least the upper triangle of ``Z.T @ diag(weights) @ Z``, where ``Z`` is ``X`` and a column of ones."""
    for row in range(len(weights)):
        if weights[row] != 0:
            out[-1, -1] += weights[row]
            _add_outer_product(X, row, weights[row], out)


@jit
def row_squares(X: Csr, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for value in X.values[X.starts[row] : X.starts[row + 1]]:
            total += np.float64(value) * value
        out[row] = total
