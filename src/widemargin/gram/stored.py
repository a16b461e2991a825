"""Grams whose values are looked up: given by the caller, or computed once for many problems to share."""

from __future__ import annotations

import numpy as np

from widemargin.compute.arrays import Array, frozen
from widemargin.compute.jit import jit
from widemargin.compute.threads import in_slices
from widemargin.gram.base import Gram
from widemargin.gram.square import Workspace

_READ_SECONDS = 6e-10


@jit
def _gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[columns[j]]


@jit
def _combine(matrix: Array, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    for j in range(len(columns)):  # by symmetry a column is read as a row, which is contiguous
        source, weight = matrix[columns[j]], weights[j]
        for i in range(len(rows)):
            out[i] += weight * source[rows[i]]


class StoredGram(Gram):
    """A symmetric matrix in memory. If it is a float32 copy, ``origin`` is the Gram that it came from."""

    seconds_per_value = _READ_SECONDS

    def __init__(self, matrix: Array, origin: Gram | None = None) -> None:
        self._matrix, self._origin = frozen(matrix), origin
        self.size, self.dtype = len(matrix), matrix.dtype if origin else self.dtype
        self._diagonal = matrix.diagonal().astype(np.float64)

    def diagonal(self) -> Array:
        return self._diagonal

    def sensitivity(self) -> Array:
        return self._origin.sensitivity() if self._origin else super().sensitivity()

    def block(self, rows: Array, columns: Array) -> Array:
        out = np.empty((len(rows), len(columns)), self.dtype)
        _gather(self._matrix, rows, columns, out)
        return out

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        if weights.ndim > 1:
            return super().matvec(rows, columns, weights)
        out, seconds = np.zeros(len(rows)), len(rows) * len(columns) * _READ_SECONDS
        in_slices(lambda s: _combine(self._matrix, rows[s], columns, weights, out[s]), len(rows), seconds)
        return out


def shared(gram: Gram, uses: float, budget: int) -> tuple[Gram, int]:
    """Store a Gram whose values will be needed ``uses`` times each, if that pays. Return the bytes spent."""
    saving = uses * (gram.seconds_per_value - _READ_SECONDS) - gram.seconds_per_value / 2
    needed = gram.size * (gram.size + 128) * gram.dtype.itemsize
    if saving < 2 * _READ_SECONDS or needed > budget:
        return gram, 0
    return StoredGram(gram.filled(np.arange(gram.size), Workspace()).values, gram), needed
