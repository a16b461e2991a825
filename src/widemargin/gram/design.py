"""A data matrix as the linear solvers see it: products with it, dense or sparse, over all threads.

Sums are split into parts that depend on the data alone, so the thread count cannot change a result.
"""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cluster.shards import Shards
from widemargin.backends.cpu import sparse
from widemargin.backends.cpu.layout import Layout
from widemargin.backends.cpu.moments import mirror, upper_moments
from widemargin.runtime.arrays import FLOAT64, Array, Matrix, frozen, round_up
from widemargin.runtime.matrices import minus
from widemargin.runtime.threads import checkpoint, parallel_map

_ENTRIES_PER_PART = 250_000
_MOST_PARTS = 16
_CHUNK_ENTRIES = 1 << 16
_FAR = 30  # spreads between a column's values and zero, beyond which centring is worth a copy


class Design(ABC):
    """Weights and coefficients are 2-D, with a column for each output."""

    def __init__(self, X: Matrix) -> None:
        self.X, (self.rows, self.width), self.entries = X, X.shape, int(X.size)

    @staticmethod
    def of(X: Matrix) -> Design:
        X = X.astype(np.float64, copy=False)
        if not sp.issparse(X):
            return DenseDesign(np.ascontiguousarray(X))
        small = X.shape[0] * X.shape[1] <= max(1 << 16, 1.5 * X.size)
        return DenseDesign(X.toarray()) if small else SparseDesign(X)

    def _parts(self, work: float, most: int = _MOST_PARTS) -> list[slice]:
        count = max(1, min(int(work / _ENTRIES_PER_PART), most, self.rows))
        count = 1 << (count.bit_length() - 1)
        return [slice(*ends) for ends in itertools.pairwise(self.rows * i // count for i in range(count + 1))]

    def _sum(self, function: Callable[[slice], Array], work: float, size: int) -> Array:
        """Add up ``function`` over parts of the rows. Each part's result has ``size`` entries."""
        parts = self._parts(work, min(_MOST_PARTS, int(work / (8 * size + 1)), max(2, (1 << 23) // (size + 1))))
        return functools.reduce(np.ndarray.__iadd__, parallel_map(function, parts))

    def _symmetric_sum(self, upper: Callable[[slice], Array], weights: Array) -> Array:
        work = np.count_nonzero(weights) * self.moments_seconds() * 2e9
        total = self._sum(upper, work, 4 * (self.width + 1) ** 2).copy()
        mirror(total)
        return total

    def take(self, rows: Array) -> Design:
        return type(self)(self.X[rows])

    def columns(self, columns: Array) -> Design:
        return Design.of(self.X[:, columns] if sp.issparse(self.X) else self.X.take(columns, axis=1))

    @abstractmethod
    def times(self, coefficients: Array) -> Array:
        """``X @ coefficients``"""

    @abstractmethod
    def transposed_times(self, weights: Array) -> Array:
        """``X.T @ weights``"""

    @abstractmethod
    def squares_times(self, weights: Array) -> Array:
        """``(X * X).T @ weights``"""

    @abstractmethod
    def moments(self, weights: Array) -> Array:
        """``Z.T @ diag(weights) @ Z``, where ``Z`` is ``X`` and a column of ones, and ``weights`` is 1-D."""

    @abstractmethod
    def moments_seconds(self) -> float:
        """The rough cost of one row in `moments`."""

    def row_squares(self) -> Array:
        raise NotImplementedError


class DenseDesign(Design):
    def times(self, coefficients: Array) -> Array:
        out = np.empty((self.rows, coefficients.shape[1]))
        parallel_map(lambda part: np.dot(self.X[part], coefficients, out=out[part]), self._parts(self.entries))
        return out

    def transposed_times(self, weights: Array) -> Array:
        if weights.shape[1] == 1 and self.entries > _CHUNK_ENTRIES:
            rows = np.flatnonzero(weights != 0)
            if 4 * len(rows) < self.rows:
                return self._over_chunks(rows, lambda X, rows: X.T @ weights[rows], self.width, self.width)
        return self._sum(lambda part: (weights[part].T @ self.X[part]).T, self.entries, self.width)

    def _over_chunks(self, rows: Array, function: Callable[[Array, Array], Array], cost: float, size: int) -> Array:
        """Add up ``function(X[chunk], chunk)`` over chunks of ``rows`` that stay in the cache."""
        step = max(_CHUNK_ENTRIES // (self.width + 1), 512)

        def total(part: slice) -> Array:
            mine = rows[len(rows) * part.start // self.rows : len(rows) * part.stop // self.rows]
            result = function(self.X.take(mine[:step], axis=0), mine[:step])
            for first in range(step, len(mine), step):
                checkpoint()
                result += function(self.X.take(mine[first : first + step], axis=0), mine[first : first + step])
            return result

        return self._sum(total, len(rows) * cost, size)

    def squares_times(self, weights: Array) -> Array:
        def squares(X: Array, rows: Array) -> Array:
            return np.square(X, out=X).T @ weights[rows]

        return self._over_chunks(np.arange(self.rows), squares, self.width, self.width * weights.shape[1])

    def moments(self, weights: Array) -> Array:
        def total(part: slice) -> Array:
            rising, falling = (part.start + np.flatnonzero(sign * weights[part] > 0) for sign in (1, -1))
            upper = upper_moments(self.X, rising, weights[rising])
            return upper - upper_moments(self.X, falling, -weights[falling]) if len(falling) else upper

        return self._symmetric_sum(total, weights)

    def moments_seconds(self) -> float:
        return 4e-9 + self.width * (5e-10 + self.width * 1.2e-11)

    def row_squares(self) -> Array:
        return np.einsum("ij,ij->i", self.X, self.X)


class SparseDesign(Design):
    def __init__(self, X: Matrix) -> None:
        super().__init__(X)
        self.csr = sparse.Csr.of(X)

    def times(self, coefficients: Array) -> Array:
        padded = _padded(coefficients)
        out = np.zeros((self.rows, padded.shape[1]))
        product = sparse.times_vector if padded.shape[1] == 1 else sparse.times_matrix
        parallel_map(lambda part: product(self.csr.rows(part), padded, out[part]), self._parts(3 * self.entries))
        return np.ascontiguousarray(out[:, : coefficients.shape[1]])

    def _transposed(self, csr: Any, weights: Array) -> Array:
        padded = _padded(weights)
        product = sparse.transposed_times_vector if padded.shape[1] == 1 else sparse.transposed_times_matrix

        def total(part: slice) -> Array:
            out = np.zeros((self.width, padded.shape[1]))
            product(csr.rows(part), padded[part], out)
            return out

        work = 3 * self.entries * np.count_nonzero(weights) / max(self.rows, 1)
        return self._sum(total, work, self.width * padded.shape[1])[:, : weights.shape[1]]

    def transposed_times(self, weights: Array) -> Array:
        return self._transposed(self.csr, weights)

    def squares_times(self, weights: Array) -> Array:
        return self._transposed(self.csr._replace(values=frozen(np.square(self.csr.values))), weights)

    def moments(self, weights: Array) -> Array:
        def total(part: slice) -> Array:
            out = np.zeros((self.width + 1, self.width + 1))
            sparse.add_moments(self.csr.rows(part), weights[part], out)
            return out

        weights = np.ascontiguousarray(weights)
        return self._symmetric_sum(total, weights)

    @functools.cached_property
    def _mean_square_length(self) -> float:
        return float(np.square(np.diff(self.X.indptr) + 3.0).mean())

    def moments_seconds(self) -> float:
        return self._mean_square_length * 5e-10

    def row_squares(self) -> Array:
        out = np.empty(self.rows)
        sparse.row_squares(self.csr, out)
        return out


def _padded(matrix: Array) -> Array:
    if matrix.shape[1] == 1 or not matrix.shape[1] % sparse.LANES:
        return np.ascontiguousarray(matrix)
    padded = np.zeros((len(matrix), round_up(matrix.shape[1], sparse.LANES)))
    padded[:, : matrix.shape[1]] = matrix
    return padded


def far_offsets(X: Matrix) -> Array | None:
    """What to subtract from the columns that lie so far from zero that products would lose their spread."""
    sample = X[:: 1 + X.shape[0] // 64]
    if sp.issparse(sample):
        if np.bincount(sample.indices).max(initial=0) < sample.shape[0]:
            return None
        low, high = (ends.toarray().ravel() for ends in (sample.min(axis=0), sample.max(axis=0)))
    else:
        low, high = sample.min(axis=0), sample.max(axis=0)
    far = np.abs(low) / _FAR > high / 2 - low / 2
    far &= (high > low) | (np.abs(low) > _FAR)
    return np.where(far, low, 0.0).astype(np.float64) if far.any() else None


def cheapest_design(X: Matrix, *, may_shift: bool) -> tuple[Design, Array | None]:
    """Return a design, and what was subtracted from its columns, if anything. An intercept can make up for that.

    Dense columns that mostly hold one value, such as scaled indicators, are sparse once it is subtracted.
    """
    if not sp.issparse(X) and X.size > _ENTRIES_PER_PART and X.shape[1] >= 32:
        everyone = np.arange(X.shape[0])
        layout = Layout.choose(X, everyone, centre=may_shift)
        if layout.sparse and layout.cost < 0.4 * X.shape[1] and X.shape[1] <= 1000:
            rows = layout.rows(X, everyone, FLOAT64)
            starts = rows.starts.astype(np.int32 if len(rows.values) < 2**31 else np.int64)
            return SparseDesign(sp.csr_array((rows.values, rows.columns, starts), X.shape)), layout.shift
    offsets = far_offsets(X) if may_shift else None
    return Design.of(X if offsets is None else shifted(X, offsets)), offsets


def shifted(X: Matrix, offsets: Array) -> Matrix:
    return X.transformed(minus, offsets) if isinstance(X, Shards) else minus(X, offsets)
