"""Grams whose values are looked up: given by the caller, or computed once for many problems to share."""

from __future__ import annotations

import numpy as np

from widemargin.gram.base import Gram, Subset
from widemargin.gram.square import WIDTH_MULTIPLE, Square, Workspace, filled_square
from widemargin.runtime.arrays import Array, frozen, round_up
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices

_READ_SECONDS = 6e-10  # to gather one value from memory


@jit
def _gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    for i in range(len(rows)):
        source = matrix[rows[i]]
        target = out[i]
        for j in range(len(columns)):
            target[j] = source[columns[j]]


@jit
def _combine(matrix: Array, rows: Array, columns: Array, weights: Array, out: Array) -> None:
    for j in range(len(columns)):  # by symmetry a column is read as a row, which is contiguous
        source = matrix[columns[j]]
        weight = weights[j]
        for i in range(len(rows)):
            out[i] += weight * source[rows[i]]


class StoredGram(Gram):
    """A symmetric matrix in memory. If we computed it, ``origin`` is the Gram that it came from."""

    seconds_per_value = _READ_SECONDS

    def __init__(self, matrix: Array, origin: Gram | None = None) -> None:
        self._matrix = frozen(matrix)
        self._origin = origin
        self.size = len(matrix)
        if origin is not None:  # a caller's float32 values are exact, and are read as float64
            self.dtype = matrix.dtype
        self._diagonal = matrix.diagonal().astype(np.float64)

    def diagonal(self) -> Array:
        return self._diagonal

    def sensitivity(self) -> Array:
        return self._origin.sensitivity() if self._origin else super().sensitivity()

    def error_bound(self, rows: Array, columns: Array, weights: Array) -> Array:
        if self._origin is None:
            return super().error_bound(rows, columns, weights)
        return self._origin.error_bound(rows, columns, weights)

    def block(self, rows: Array, columns: Array) -> Array:
        out = np.empty((len(rows), len(columns)), self.dtype)
        _gather(self._matrix, rows, columns, out)
        return out

    def filled(self, rows: Array, workspace: Workspace) -> Square:
        values = workspace.matrix(len(rows), round_up(len(rows), WIDTH_MULTIPLE), self.dtype)
        values[:, len(rows) :] = 0
        seconds = values.size * _READ_SECONDS
        in_slices(lambda s: _gather(self._matrix, rows[s], rows, values[s]), len(rows), seconds)
        return filled_square(values)

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        if weights.ndim > 1:
            return super().matvec(rows, columns, weights)
        out = np.zeros(len(rows))
        seconds = len(rows) * len(columns) * _READ_SECONDS
        in_slices(lambda s: _combine(self._matrix, rows[s], columns, weights, out[s]), len(rows), seconds)
        return out


def bytes_to_store(gram: Gram) -> int:
    return gram.size * round_up(gram.size, WIDTH_MULTIPLE) * gram.dtype.itemsize


def with_stored_values(gram: Gram, form: Gram, order: Array) -> Gram:
    """The same Gram with the values of one ``form`` of it, itself or its float32 one, computed once for many problems.

    ``order`` puts rows that are used together next to each other, so that reading them is fast.
    """
    values = form.filled(order, Workspace()).values
    stored = StoredGram(values, form.subset(order)).subset(np.argsort(order))
    return stored if form.dtype == gram.dtype else Subset(gram, np.arange(gram.size), rough=stored)
