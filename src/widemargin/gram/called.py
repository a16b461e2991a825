"""The Gram of a Python function, which is only ever asked for blocks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _num_samples

from widemargin.gram.base import Gram, by_blocks
from widemargin.runtime.arrays import Array, Matrix

_DIAGONAL_BLOCK = 64
# A user's function need not be safe for threads, and the fits of a search share it.
_one_call_at_a_time = threading.RLock()


def call_kernel(function: Callable[[Any, Any], Any], left: Any, right: Any, shape: tuple[int, int]) -> Array:
    with _one_call_at_a_time:
        values = function(left, right)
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
    seconds_per_value = 1e-8

    def __init__(self, function: Callable[[Any, Any], Any], X: Any, chosen: Array) -> None:
        self._function, self._X, self._chosen, self.size = function, X, chosen, len(chosen)
        parts = np.array_split(np.arange(self.size), 1 + self.size // _DIAGONAL_BLOCK)
        self._diagonal = np.concatenate([self.block(part, part).diagonal() for part in parts])

    def diagonal(self) -> Array:
        return self._diagonal

    def block(self, rows: Array, columns: Array) -> Array:
        return self._values(rows, _safe_indexing(self._X, self._chosen[columns]))

    def against(self, rows: Array, Z: Matrix, weights: Array) -> Array:
        return by_blocks(lambda down, across: self._values(rows[down], Z[across]), len(rows), weights)

    def _values(self, rows: Array, Z: Any) -> Array:
        own = _safe_indexing(self._X, self._chosen[rows])
        return call_kernel(self._function, own, Z, (len(rows), _num_samples(Z)))
