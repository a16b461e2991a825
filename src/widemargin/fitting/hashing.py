"""A hash of each row's contents, which is the same whether the row is dense or sparse."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.arrays import Array, Matrix, frozen
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2^64: the multiplier of Knuth's multiplicative hashing
_SECONDS_PER_ENTRY = 5e-10


@jit
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(_GOLDEN_RATIO)
    return bits ^ (bits >> np.uint64(29))


@jit
def _entry_hash(value: float, column: int) -> np.uint64:
    """Zero for a zero of either sign."""
    bits = np.float64(value + 0.0).view(np.uint64)
    return _mix(_mix(bits) * np.uint64(2 * column + 1))


@jit
def _hash_dense(X: Array, out: Array) -> None:
    for row in range(len(X)):
        total = np.uint64(0)
        for column in range(X.shape[1]):
            total += _entry_hash(X[row, column], column)
        out[row] = total


@jit
def _hash_sparse(data: Array, indices: Array, indptr: Array, out: Array) -> None:
    for row in range(len(out)):
        values = data[indptr[row] : indptr[row + 1]]
        columns = indices[indptr[row] : indptr[row + 1]]
        total = np.uint64(0)
        for entry in range(len(values)):
            total += _entry_hash(values[entry], columns[entry])
        out[row] = total


def row_hashes(X: Matrix) -> Array:
    hashes = np.empty(X.shape[0], np.uint64)
    if sp.issparse(X):
        _hash_sparse(frozen(X.data), frozen(X.indices), frozen(X.indptr), hashes)
    else:
        in_slices(lambda part: _hash_dense(frozen(X[part]), hashes[part]), len(X), X.size * _SECONDS_PER_ENTRY)
    return hashes
