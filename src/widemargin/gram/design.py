"""A data matrix as the linear solvers see it: products with it, dense or sparse, over all threads.

Sums are split into parts that depend on the data alone, so the thread count cannot change a result.
"""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu import sparse
from widemargin.backends.cpu.moments import mirror, upper_moments
from widemargin.gram.bands import bands
from widemargin.runtime.arrays import FLOAT64, Array, Matrix, frozen, round_up
from widemargin.runtime.threads import checkpoint, parallel_map

# Work is counted in entries of a dense matrix that a product reads.
_ENTRIES_PER_PART = 250_000  # less is not worth handing to a thread
_ENTRIES_PER_SECOND = 2e9
_SPARSE_ENTRY_COST = 3  # it needs an index and a gather
_MOST_PARTS = 16  # each part of a sum has a result of its own to add up
_WORK_PER_RESULT_ENTRY = 8  # a part must do this much, or adding up the results would outweigh it
_MOST_RESULT_ENTRIES = 1 << 23  # 64 MiB for the results of all parts
_CHUNK_ENTRIES = 1 << 16  # a copy of so many stays in the cache
_FEWEST_CHUNK_ROWS = 512  # so that adding a chunk's result costs little beside computing it
_MOST_GATHERED_SHARE = 0.25  # of the rows: gathering more costs as much as reading them all
_DENSE_ENTRIES_PER_VALUE = 1.5  # a sparse value takes 12 bytes, so up to here a dense copy is no larger


class Design(ABC):
    """Weights and coefficients are 2-D, with a column for each output.

    A design that ``is_stored`` holds its rows as the matrix ``X``. Any other computes them for every product, and
    offers neither `columns`, `row_squares` nor `compiled_rows`.
    """

    is_stored = True
    is_sparse = False

    def __init__(self, X: Matrix) -> None:
        self.X = X
        self.rows: int = X.shape[0]
        self.width: int = X.shape[1]
        self.entries = int(X.size)

    @staticmethod
    def of(X: Matrix) -> Design:
        if not sp.issparse(X):
            return DenseDesign(_contiguous_float64(X))
        X = X.astype(np.float64, copy=False)
        if X.shape[0] * X.shape[1] <= max(_CHUNK_ENTRIES, _DENSE_ENTRIES_PER_VALUE * X.size):
            return DenseDesign(X.toarray())
        return SparseDesign(X)

    def _parts(self, work: float, most: int = _MOST_PARTS) -> list[slice]:
        count = max(1, min(int(work / _ENTRIES_PER_PART), most, self.rows))
        count = 1 << (count.bit_length() - 1)  # a power of two, as most counts of cores are
        return [slice(*ends) for ends in itertools.pairwise(self.rows * i // count for i in range(count + 1))]

    def _sum(self, function: Callable[[slice], Array], work: float, size: int) -> Array:
        """Add up ``function`` over parts of the rows. Each part's result has ``size`` entries."""
        worth_adding = int(work / (_WORK_PER_RESULT_ENTRY * size + 1))
        within_memory = max(2, _MOST_RESULT_ENTRIES // (size + 1))
        parts = self._parts(work, min(_MOST_PARTS, worth_adding, within_memory))
        return functools.reduce(np.ndarray.__iadd__, parallel_map(function, parts))

    def _symmetric_sum(self, upper: Callable[[slice], Array], weights: Array) -> Array:
        work = np.count_nonzero(weights) * self.moments_seconds() * _ENTRIES_PER_SECOND
        total = self._sum(upper, work, 4 * (self.width + 1) ** 2).copy()  # a part holds several such matrices at once
        mirror(total)
        return total

    @abstractmethod
    def take(self, rows: Array) -> Design:
        """The design of some rows."""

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

    def columns(self, columns: Array) -> Design:
        """The design of some features."""
        raise NotImplementedError

    def row_squares(self) -> Array:
        """Each row's squared norm."""
        raise NotImplementedError

    def compiled_rows(self) -> sparse.Csr | Array:
        """The rows as `sparse.row_dot` and `sparse.add_row` take them."""
        raise NotImplementedError


class DenseDesign(Design):
    def take(self, rows: Array) -> DenseDesign:
        part = np.empty((len(rows), self.width))
        for band in bands(len(rows), self.width):
            self.X.take(rows[band], axis=0, out=part[band], mode="wrap")  # the default mode would copy twice
        return DenseDesign(part)

    def columns(self, columns: Array) -> DenseDesign:
        part = np.empty((self.rows, len(columns)))
        for band in bands(self.rows, self.width):
            self.X[band].take(columns, axis=1, out=part[band], mode="wrap")
        return DenseDesign(part)

    def compiled_rows(self) -> Array:
        return frozen(self.X)

    def times(self, coefficients: Array) -> Array:
        out = np.empty((self.rows, coefficients.shape[1]))
        parallel_map(lambda part: np.dot(self.X[part], coefficients, out=out[part]), self._parts(self.entries))
        return out

    def transposed_times(self, weights: Array) -> Array:
        if weights.shape[1] == 1 and self.entries > _CHUNK_ENTRIES:
            rows = np.flatnonzero(weights != 0)
            if len(rows) < _MOST_GATHERED_SHARE * self.rows:
                return self._over_chunks(rows, lambda X, chunk: X.T @ weights[chunk], self.width)
        return self._sum(lambda part: (weights[part].T @ self.X[part]).T, self.entries, self.width)

    def _over_chunks(self, rows: Array, function: Callable[[Array, Array], Array], size: int) -> Array:
        """Add up ``function(X[chunk], chunk)``, of ``size`` entries, over chunks of ``rows`` that stay in the cache."""
        step = max(_CHUNK_ENTRIES // (self.width + 1), _FEWEST_CHUNK_ROWS)

        def of_chunk(chunk: Array) -> Array:
            checkpoint()
            return function(self.X.take(chunk, axis=0), chunk)

        def of_part(part: slice) -> Array:
            mine = rows[len(rows) * part.start // self.rows : len(rows) * part.stop // self.rows]
            total = of_chunk(mine[:step])
            for first in range(step, len(mine), step):
                total += of_chunk(mine[first : first + step])
            return total

        return self._sum(of_part, len(rows) * self.width, size)

    def squares_times(self, weights: Array) -> Array:
        def squares(X: Array, chunk: Array) -> Array:
            return np.square(X, out=X).T @ weights[chunk]

        return self._over_chunks(np.arange(self.rows), squares, self.width * weights.shape[1])

    def moments(self, weights: Array) -> Array:
        def of_part(part: slice) -> Array:
            positive = part.start + np.flatnonzero(weights[part] > 0)
            negative = part.start + np.flatnonzero(weights[part] < 0)
            upper = upper_moments(self.X, positive, weights[positive])
            if len(negative):
                return upper - upper_moments(self.X, negative, -weights[negative])
            return upper

        return self._symmetric_sum(of_part, weights)

    def moments_seconds(self) -> float:
        return 4e-9 + self.width * (5e-10 + self.width * 1.2e-11)  # finding the row, packing it, its outer product

    def row_squares(self) -> Array:
        return np.einsum("ij,ij->i", self.X, self.X)


class SparseDesign(Design):
    is_sparse = True

    def __init__(self, X: Matrix) -> None:
        super().__init__(X)
        self.csr = sparse.Csr.of(X)
        self._row_length = self.entries / max(self.rows, 1)

    def take(self, rows: Array) -> SparseDesign:
        checkpoint()
        return SparseDesign(self.X[rows])

    def columns(self, columns: Array) -> Design:
        checkpoint()
        return Design.of(self.X[:, columns])

    def compiled_rows(self) -> sparse.Csr:
        return self.csr

    def times(self, coefficients: Array) -> Array:
        padded = _padded(coefficients)
        out = np.zeros((self.rows, padded.shape[1]))
        product = sparse.times_vector if padded.shape[1] == 1 else sparse.times_matrix
        parts = self._parts(_SPARSE_ENTRY_COST * self.entries)
        parallel_map(lambda part: product(self.csr.rows(part), padded, out[part]), parts)
        return np.ascontiguousarray(out[:, : coefficients.shape[1]])

    def _transposed(self, csr: sparse.Csr, weights: Array) -> Array:
        padded = _padded(weights)
        outputs = padded.shape[1]
        product = sparse.transposed_times_vector if outputs == 1 else sparse.transposed_times_matrix

        def of_part(part: slice) -> Array:
            out = np.zeros((self.width, outputs))
            for band in bands(part.stop, self._row_length, part.start):
                product(csr.rows(band), padded[band], out)
            return out

        work = _SPARSE_ENTRY_COST * self.entries * np.count_nonzero(weights) / max(self.rows, 1)
        return self._sum(of_part, work, self.width * outputs)[:, : weights.shape[1]]

    def transposed_times(self, weights: Array) -> Array:
        return self._transposed(self.csr, weights)

    def squares_times(self, weights: Array) -> Array:
        squares = np.empty(len(self.csr.values))
        for band in bands(len(squares), 1):
            np.square(self.csr.values[band], out=squares[band])
        return self._transposed(self.csr._replace(values=frozen(squares)), weights)

    def moments(self, weights: Array) -> Array:
        weights = np.ascontiguousarray(weights)

        def of_part(part: slice) -> Array:
            out = np.zeros((self.width + 1, self.width + 1))
            for band in bands(part.stop, self._mean_square_length, part.start):
                sparse.add_moments(self.csr.rows(band), weights[band], out)
            return out

        return self._symmetric_sum(of_part, weights)

    @functools.cached_property
    def _mean_square_length(self) -> float:
        return float(np.square(np.diff(self.X.indptr) + 3.0).mean())  # starting a loop costs about three entries

    def moments_seconds(self) -> float:
        return self._mean_square_length * 5e-10

    def row_squares(self) -> Array:
        out = np.empty(self.rows)
        sparse.row_squares(self.csr, out)
        return out


def _contiguous_float64(X: Array) -> Array:
    if X.dtype == FLOAT64 and X.flags.c_contiguous:
        return np.asarray(X)
    copy = np.empty(X.shape)
    for band in bands(*X.shape):
        copy[band] = X[band]
    return copy


def _padded(matrix: Array) -> Array:
    """One column, or as many as fill whole vectors."""
    if matrix.shape[1] == 1 or matrix.shape[1] % sparse.LANES == 0:
        return np.ascontiguousarray(matrix)
    padded = np.zeros((len(matrix), round_up(matrix.shape[1], sparse.LANES)))
    padded[:, : matrix.shape[1]] = matrix
    return padded
