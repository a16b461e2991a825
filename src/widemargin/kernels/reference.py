"""A kernel's formula evaluated by plain NumPy, with none of the tracing, tiles or shortcuts that fits use.

It audits the tiles, and stands in for them in a process that predicts only a few rows.
"""

from __future__ import annotations

import functools
from typing import cast

import numpy as np
import scipy.sparse as sp

from widemargin.backends.formula import Pair
from widemargin.backends.lengths import inverse_lengths
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import in_columns

_BLOCK_ENTRIES = 1 << 18  # 2 MB of float64 in each temporary array
# Rough times for one row against many: for the call, and for each of their entries. Sparse rows go through SciPy.
_DENSE_SECONDS = 2e-4, 5e-9
_SPARSE_SECONDS = 3e-3, 5e-8
_FORMULA_SECONDS = 6e-8  # for each of the many
# A dot product may be off by this share of its rows' lengths, and a value by this share of the largest. Both are
# far above float64's rounding, and far below float32's.
_DOT_SLACK = 1e-12
_VALUE_SLACK = 1e-8
_UNDERFLOW_SLACK = 1e-250  # the tiles flush the smallest exponentials to zero


class _Values(np.ndarray):
    """An array with the three methods that a formula may call."""

    def exp(self) -> Array:
        return np.exp(self)

    def tanh(self) -> Array:
        return np.tanh(self)

    def sqrt(self) -> Array:
        return np.sqrt(self)


class _Pairs:
    """The primitives between one row ``x`` and many, each summed feature by feature."""

    def __init__(self, x: Matrix, Z: Matrix) -> None:
        """Both are dense, or both are CSR with sorted indices."""
        x = x.astype(np.float64, copy=False)
        Z = Z.astype(np.float64, copy=False)
        self._whole = x, Z
        self._nudge = 0.0
        if sp.issparse(Z):
            # Where x is zero, each distance adds only the size of z's own entry.
            rest = np.where(np.isin(Z.indices, x.indices), 0.0, Z.data)
            self._rest = sp.csr_array((rest, Z.indices, Z.indptr), Z.shape)
            self._x = x.data
            self._Z = in_columns(Z, x.indices).toarray()
        else:
            self._rest = np.zeros((len(Z), 0))
            self._x = x[0]
            self._Z = Z

    @property
    def dot(self) -> _Values:
        nudge = self._nudge and self._nudge * (np.abs(self._Z) @ np.abs(self._x))
        return (self._dot + nudge).view(_Values)

    @property
    def cosine(self) -> _Values:
        return (self._cosine + self._nudge).view(_Values)

    @functools.cached_property
    def _dot(self) -> Array:
        return self._Z @ self._x

    @functools.cached_property
    def _cosine(self) -> Array:
        x, Z = self._whole
        return self._dot * inverse_lengths(x) * inverse_lengths(Z)

    @functools.cached_property
    def squared_distance(self) -> _Values:
        return (np.square(self._Z - self._x).sum(axis=1) + (self._rest**2).sum(axis=1)).view(_Values)

    @functools.cached_property
    def manhattan(self) -> _Values:
        return (np.abs(self._Z - self._x).sum(axis=1) + abs(self._rest).sum(axis=1)).view(_Values)

    @functools.cached_property
    def chi_squared(self) -> _Values:
        sums = self._Z + self._x
        terms = np.square(self._Z - self._x) / np.where(sums > 0, sums, 1.0)
        return (terms.sum(axis=1) + self._rest.sum(axis=1)).view(_Values)

    def nudge_dot(self) -> None:
        self._nudge = _DOT_SLACK


def reference_seconds(Z: Matrix) -> float:
    """About how long `reference_values` takes."""
    for_call, for_entry = _SPARSE_SECONDS if sp.issparse(Z) else _DENSE_SECONDS
    return float(for_call + for_entry * Z.size + _FORMULA_SECONDS * Z.shape[0])


def reference_values(kernel: Kernel, x: Matrix, Z: Matrix) -> tuple[Array, Array]:
    """The values between the one row of ``x`` and each of ``Z``, and how far a correct result may be from each."""
    if sp.issparse(Z):
        x = sp.csr_array(x).sorted_indices()
    elif sp.issparse(x):
        x = x.toarray()
    values = np.empty(Z.shape[0])
    nudged = np.empty(Z.shape[0])
    step = 1 + _BLOCK_ENTRIES // (1 + max(x.size, Z.size // Z.shape[0]))
    for first in range(0, Z.shape[0], step):
        pairs = _Pairs(x, Z[first : first + step])
        values[first : first + step] = kernel.formula(cast(Pair, pairs))
        pairs.nudge_dot()
        nudged[first : first + step] = kernel.formula(cast(Pair, pairs))
    own = np.abs(np.asarray(kernel.formula(cast(Pair, _Pairs(x, x)))))
    largest = max(np.abs(values).max(), own.max() if np.isfinite(own).all() else 0.0)
    return values, np.abs(nudged - values) + _VALUE_SLACK * largest + _UNDERFLOW_SLACK
