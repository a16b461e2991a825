"""The Gram of a matrix that the caller computed."""

from __future__ import annotations

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.square import READ_SECONDS, gather
from widemargin.runtime.arrays import Array, frozen
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices


@jit
def _combine(matrix: Array, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    for j in range(len(columns)):  # by symmetry a column is read as a row, which is contiguous
        source = matrix[columns[j]]
        weight = weights[j]
        for i in range(len(rows)):
            out[i] += weight * source[rows[i]]


class StoredGram(Gram):
    """A symmetric matrix in memory. Float32 values are taken as exact, and are read as float64."""

    seconds_per_value = READ_SECONDS

    def __init__(self, matrix: Array) -> None:
        self._matrix = frozen(matrix)
        self.size = len(matrix)
        self._diagonal = matrix.diagonal().astype(np.float64)

    def diagonal(self) -> Array:
        return self._diagonal

    def block(self, rows: Array, columns: Array) -> Array:
        out = np.empty((len(rows), len(columns)))
        gather(self._matrix, rows, columns, out)
        return out

    def fill_square(self, rows: Array, values: Array) -> None:
        gather(self._matrix, rows, rows, values)

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        if weights.ndim > 1:
            return super().matvec(rows, columns, weights)
        out = np.zeros(len(rows))
        seconds = len(rows) * len(columns) * READ_SECONDS
        in_slices(lambda s: _combine(self._matrix, rows[s], columns, weights, out[s]), len(rows), seconds)
        return out
