"""The Gram of a Python function, which is only ever asked for blocks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from widemargin.gram.base import Gram, by_blocks
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import in_float64, row_count, take_rows

KernelFunction: TypeAlias = Callable[[Matrix, Matrix], Matrix]  # from two sets of rows to the values between them

_DIAGONAL_BLOCK = 64  # rows: it wastes few values off the diagonal, and makes few calls
# A user's function need not be safe for threads, and the fits of a search share it.
_one_call_at_a_time = threading.RLock()


def call_kernel(function: KernelFunction, left: Matrix, right: Matrix, shape: tuple[int, int]) -> Array:
    with _one_call_at_a_time:
        values = function(in_float64(left), in_float64(right))
    values = np.asarray(values.toarray() if sp.issparse(values) else values, dtype=np.float64)
    if values.shape != shape:
        raise ValueError(
            f"The kernel function returned shape {values.shape} for {shape[0]} and {shape[1]} rows. "
            "It must take two sets of rows and return the matrix of values between them."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned NaN or infinity.")
    return values


class CalledGram(Gram):
    seconds_per_value = 1e-8  # a guess: a few passes of NumPy over each block

    def __init__(self, function: KernelFunction, X: Matrix, chosen: Array) -> None:
        self._function = function
        self._X = X
        self._chosen = chosen
        self.size = len(chosen)
        parts = np.array_split(np.arange(self.size), 1 + self.size // _DIAGONAL_BLOCK)
        self._diagonal = np.concatenate([self.block(part, part).diagonal() for part in parts])

    def diagonal(self) -> Array:
        return self._diagonal

    def block(self, rows: Array, columns: Array) -> Array:
        return self._values(rows, take_rows(self._X, self._chosen[columns]))

    def against(self, rows: Array, Z: Matrix, weights: Array) -> Array:
        return by_blocks(lambda down, across: self._values(rows[down], Z[across]), len(rows), weights)

    def _values(self, rows: Array, Z: Matrix) -> Array:
        own = take_rows(self._X, self._chosen[rows])
        return call_kernel(self._function, own, Z, (len(rows), row_count(Z)))
