"""Compiled products with a CSR matrix. Unlike SciPy's, they skip weightless rows and use wide vectors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.simd import Buffer, Field, Value, Variable, dot, end_of_vectors, loop, staged, vector_loop
from widemargin.runtime.arrays import Array, Matrix, frozen
from widemargin.runtime.jit import jit

LANES = 4  # matrices of weights are padded to a multiple of this many columns, so that a row is whole vectors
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


@staged(float)
def row_dot(X: Csr | Buffer, row: Value, vector: Buffer) -> Value:
    """``X`` may be a dense matrix too, here and in `add_row`."""
    if not isinstance(X, Csr):
        return dot(X, row * X.shape[1], vector, X.shape[1])
    start = X.starts[row]
    stop = X.starts[row + 1]
    whole = end_of_vectors(start, stop, _SUMS_AT_ONCE)
    totals = [Variable(vector.constant(0)) for _ in range(_SUMS_AT_ONCE)]
    for entry in loop(start, whole, _SUMS_AT_ONCE):
        for offset, total in enumerate(totals):
            total.add(X.values[entry + offset] * vector[X.columns[entry + offset]])
    for entry in loop(whole, stop):
        totals[0].add(X.values[entry] * vector[X.columns[entry]])
    return (totals[0].get() + totals[1].get()) + (totals[2].get() + totals[3].get())


@staged()
def add_row(X: Csr | Buffer, row: Value, weight: Value, vector: Buffer, first: Value | None = None) -> None:
    """Add a weighted row to ``vector``. A sparse row may start from its entry ``first``."""
    if not isinstance(X, Csr):
        for at, lanes in vector_loop(X.shape[1], X.lanes):
            vector.add(at, X.load(row * X.shape[1] + at, lanes) * weight)
        return
    for entry in loop(X.starts[row] if first is None else first, X.starts[row + 1]):
        vector.add(X.columns[entry], X.values[entry] * weight)


@staged()
def prefetch_row(X: Csr | Buffer, row: Value) -> None:
    if isinstance(X, Csr):
        X.values.prefetch(X.starts[row], X.starts[row + 1])
        X.columns.prefetch(X.starts[row], X.starts[row + 1])


@staged()
def _add_scaled(source: Buffer, source_row: Value, weight: Value, target: Buffer, target_row: Value) -> None:
    width = source.shape[1]
    for at in loop(0, width, LANES):
        target.add(target_row * width + at, source.load(source_row * width + at, LANES) * weight)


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
        for entry in range(X.starts[row], X.starts[row + 1]):
            _add_scaled(matrix, np.int64(X.columns[entry]), X.values[entry], out, row)


@jit
def transposed_times_matrix(X: Csr, weights: Array, out: Array) -> None:
    for row in range(len(weights)):
        for entry in range(X.starts[row], X.starts[row + 1]):
            _add_scaled(weights, row, X.values[entry], out, np.int64(X.columns[entry]))


@jit
def add_moments(X: Csr, weights: Array, out: Array) -> None:
    """Add to the upper triangle of ``Z.T @ diag(weights) @ Z``, where ``Z`` is ``X`` and a column of ones."""
    for row in range(len(weights)):
        if weights[row] != 0:
            out[-1, -1] += weights[row]
            for entry in range(X.starts[row], X.starts[row + 1]):
                weight = weights[row] * X.values[entry]
                line = out[X.columns[entry]]
                add_row(X, row, weight, line, entry)
                line[-1] += weight


@jit
def row_squares(X: Csr, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for value in X.values[X.starts[row] : X.starts[row + 1]]:
            total += value * value
        out[row] = total
