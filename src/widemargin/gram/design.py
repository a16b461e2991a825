"""A data matrix as the linear solvers see it: products with it, dense or sparse, over all threads.

Sums are split into parts that depend on the data alone, so the thread count cannot change a result. Rows of
float32 are kept as they are, and widened a few at a time: every product is computed in float64.
"""

from __future__ import annotations

import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, cast

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu import sparse, thin
from widemargin.backends.cpu.moments import mirror, upper_moments
from widemargin.gram.bands import bands
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix, aligned, frozen, round_up
from widemargin.runtime.threads import checkpoint, in_background, parallel_map

Derived = TypeVar("Derived")

# Work is counted in entries of a dense matrix that a product reads.
_ENTRIES_PER_PART = 250_000  # less is not worth handing to a thread
_ENTRIES_PER_SECOND = 2e9
_SPARSE_ENTRY_COST = 3  # it needs an index and a gather
_MOST_PARTS = 16  # each part of a sum has a result of its own to add up
_WORK_PER_RESULT_ENTRY = 8  # a part must do this much, or adding up the results would outweigh it
_MOST_RESULT_ENTRIES = 1 << 23  # 64 MiB for the results of all parts
_CHUNK_ENTRIES = 1 << 16  # a copy of so many stays in the cache
_FEWEST_CHUNK_ROWS = 16  # so that adding a chunk's result costs little beside computing it
_MOST_GATHERED_SHARE = 0.25  # of the rows: gathering more costs as much as reading them all
_MOST_THIN_OUTPUTS = 24  # with more, packing is a small part of a product by BLAS
_FEWEST_THIN_ENTRIES = 300_000  # on fewer, a whole fit saves less than compiling those products takes
_CACHED_ENTRIES = 1 << 19  # 4 MiB: a core's share of the last cache
_FEATURES_PER_ROW = 2  # from here on, a matrix with a line for each row is enough smaller to pay for a transposed copy
_MOST_TRANSPOSED_IN_FOREGROUND = 5_000_000  # entries: about 0.1 s, in one call that cannot be interrupted
_DENSE_ENTRIES_PER_VALUE = 1.5  # a sparse value takes 12 bytes, so up to here a dense copy is no larger


class Design(ABC):
    """Weights and coefficients are 2-D, with a column for each output.

    A design that ``is_stored`` holds its rows as the matrix ``X``. Any other computes them for every product, and
    offers only the abstract methods.
    """

    is_stored = True
    is_sparse = False

    def __init__(self, X: Matrix) -> None:
        self.X = X
        self.rows: int = X.shape[0]
        self.width: int = X.shape[1]
        self.entries = int(X.size)
        self._derived: dict[object, object] = {}
        self._deriving = threading.RLock()

    def derived(self, function: Callable[[Design], Derived]) -> Derived:
        """``function(self)``, computed once for all the problems on these rows, on whichever threads they run."""
        with self._deriving:
            if function not in self._derived:
                self._derived[function] = function(self)
            return cast(Derived, self._derived[function])

    @staticmethod
    def of(X: Matrix) -> Design:
        # A small matrix is widened at once, which spares compiling everything again for float32.
        dtype = FLOAT32 if X.dtype == FLOAT32 and X.size > _CHUNK_ENTRIES else FLOAT64
        if not sp.issparse(X):
            return DenseDesign(_contiguous(X, dtype))
        X = X.astype(dtype, copy=False)
        if X.shape[0] * X.shape[1] <= max(_CHUNK_ENTRIES, _DENSE_ENTRIES_PER_VALUE * X.size):
            return DenseDesign(X.toarray())
        return SparseDesign(X)

    def _parts(self, work: float, most: int = _MOST_PARTS) -> tuple[slice, ...]:
        return _even_parts(self.rows, max(1, min(int(work / _ENTRIES_PER_PART), most, self.rows)))

    def _sum(self, function: Callable[[slice], Array], work: float, size: int) -> Array:
        """Add up ``function`` over parts of the rows. Each part's result has ``size`` entries."""
        if work < 2 * _ENTRIES_PER_PART:
            return function(slice(0, self.rows))
        worth_adding = int(work / (_WORK_PER_RESULT_ENTRY * size + 1))
        within_memory = max(2, _MOST_RESULT_ENTRIES // (size + 1))
        parts = self._parts(work, min(_MOST_PARTS, worth_adding, within_memory))
        return functools.reduce(np.ndarray.__iadd__, parallel_map(function, parts))

    def _symmetric_sum(self, upper: Callable[[slice], Array], weights: Array) -> Array:
        work = _count(weights) * self.moments_seconds() * _ENTRIES_PER_SECOND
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

    def moments_times(self, weights: Array, vector: Array) -> Array:
        """``moments(weights) @ vector``, in one pass over the rows that have any weight."""

        def of_part(part: slice) -> Array:
            out = np.zeros(self.width + 1)
            for band in bands(part.stop, self.entries / self.rows, part.start):
                sparse.add_moments_times(self.compiled_rows(band), weights[band], vector, out)
            return out

        cost = _SPARSE_ENTRY_COST if self.is_sparse else 1
        return self._sum(of_part, cost * self.entries * _count(weights) / self.rows, self.width)

    def columns(self, columns: Array) -> Design:
        """The design of some features."""
        raise NotImplementedError

    def columns_as_rows(self, columns: Array) -> Design:
        """The transpose of that."""
        raise NotImplementedError

    def row_squares(self) -> Array:
        """Each row's squared norm."""
        return self.derived(type(self)._row_squares)

    def _row_squares(self) -> Array:
        raise NotImplementedError

    def compiled_rows(self, part: slice | None = None) -> sparse.Csr | Array:
        """The rows as `sparse.row_dot` and `sparse.add_row` take them."""
        raise NotImplementedError


class DenseDesign(Design):
    def take(self, rows: Array) -> DenseDesign:
        part = np.empty((len(rows), self.width), self.X.dtype)
        for band in bands(len(rows), self.width):
            self.X.take(rows[band], axis=0, out=part[band], mode="wrap")  # the default mode would copy twice
        return DenseDesign(part)

    def columns(self, columns: Array) -> DenseDesign:
        part = np.empty((self.rows, len(columns)), self.X.dtype)
        for band in bands(self.rows, self.width):
            self.X[band].take(columns, axis=1, out=part[band], mode="wrap")
        return DenseDesign(part)

    def columns_as_rows(self, columns: Array) -> DenseDesign:
        part = np.empty((len(columns), self.rows), self.X.dtype)
        for chunk in self._chunks(slice(0, self.rows)):
            part[:, chunk] = self.X[chunk].take(columns, axis=1).T
        return DenseDesign(part)

    def compiled_rows(self, part: slice | None = None) -> Array:
        return frozen(self.X if part is None else self.X[part])

    @property
    def _chunk_rows(self) -> int:
        return max(_CHUNK_ENTRIES // (self.width + 1), _FEWEST_CHUNK_ROWS)

    def _chunks(self, part: slice) -> Iterator[slice]:
        """Cut some rows into pieces whose copies stay in the cache."""
        step = self._chunk_rows
        for first in range(part.start, part.stop, step):
            checkpoint()
            yield slice(first, min(first + step, part.stop))

    def _in_float64(self, part: slice) -> Iterable[tuple[slice, Array]]:
        """Cover some rows with float64 matrices."""
        if self.X.dtype == FLOAT64:
            return [(part, self.X[part])]
        return ((chunk, self.X[chunk].astype(FLOAT64)) for chunk in self._chunks(part))

    def _is_thin(self, outputs: int) -> bool:
        return 1 < outputs <= _MOST_THIN_OUTPUTS and self.entries > _FEWEST_THIN_ENTRIES

    def _thin_times(self, coefficients: Array) -> Array:
        padded = _padded(coefficients)
        out = np.empty((self.rows, padded.shape[1]))
        parallel_map(lambda part: thin.times(self.compiled_rows(part), padded, out[part]), self._parts(self.entries))
        return np.ascontiguousarray(out[:, : coefficients.shape[1]])

    def _thin_transposed_times(self, weights: Array) -> Array:
        padded = _padded(weights)

        def of_part(part: slice) -> Array:
            out = _zeros(self.width, padded.shape[1])
            for band in bands(part.stop, self.width, part.start):
                thin.add_transposed_times(self.compiled_rows(band), padded[band], out)
            return out

        return self._sum(of_part, self.entries, self.width * padded.shape[1])[:, : weights.shape[1]]

    def times(self, coefficients: Array) -> Array:
        if self._is_thin(coefficients.shape[1]):
            return self._thin_times(coefficients)
        out = np.empty((self.rows, coefficients.shape[1]))

        def fill(part: slice) -> None:
            for rows, X in self._in_float64(part):
                np.dot(X, coefficients, out=out[rows])

        parallel_map(fill, self._parts(self.entries))
        return out

    def transposed_times(self, weights: Array) -> Array:
        if self._is_thin(weights.shape[1]):
            return self._thin_transposed_times(weights)
        is_long_vector = weights.shape[1] == 1 and self.entries > _CHUNK_ENTRIES
        if is_long_vector and _count(weights) < _MOST_GATHERED_SHARE * self.rows:
            return self._over_chunks(np.flatnonzero(weights != 0), lambda X, chunk: X.T @ weights[chunk], self.width)

        def of_part(part: slice) -> Array:
            products = (weights[rows].T @ X for rows, X in self._in_float64(part))
            return functools.reduce(np.ndarray.__iadd__, products).T

        return self._sum(of_part, self.entries, self.width)

    def _over_chunks(self, rows: Array, function: Callable[[Array, Array], Array], size: int) -> Array:
        """Add up ``function(X[chunk], chunk)``, of ``size`` entries, over chunks of ``rows`` that stay in the cache."""
        step = self._chunk_rows

        def of_chunk(chunk: Array) -> Array:
            checkpoint()
            return function(self.X.take(chunk, axis=0).astype(FLOAT64, copy=False), chunk)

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
            if weights[part].min(initial=1) > 0:
                return upper_moments(self.X, np.arange(part.start, part.stop), weights[part])
            positive = part.start + np.flatnonzero(weights[part] > 0)
            negative = part.start + np.flatnonzero(weights[part] < 0)
            upper = upper_moments(self.X, positive, weights[positive])
            if len(negative):
                return upper - upper_moments(self.X, negative, -weights[negative])
            return upper

        return self._symmetric_sum(of_part, weights)

    def moments_seconds(self) -> float:
        return 4e-9 + self.width * (5e-10 + self.width * 1.6e-11)  # finding the row, packing it, its outer product

    def _row_squares(self) -> Array:
        return np.einsum("ij,ij->i", self.X, self.X, dtype=FLOAT64)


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

    def columns_as_rows(self, columns: Array) -> SparseDesign:
        return self.derived(_transpose).take(columns)

    def compiled_rows(self, part: slice | None = None) -> sparse.Csr:
        return self.csr if part is None else self.csr.rows(part)

    def _is_read_by_columns(self, outputs: int) -> bool:
        """A matrix with a line for each feature would not stay in the cache, so it had better be read in order."""
        return outputs > 1 and self.width > _FEATURES_PER_ROW * self.rows and self.width * outputs > _CACHED_ENTRIES

    def times(self, coefficients: Array) -> Array:
        if self._is_read_by_columns(coefficients.shape[1]):
            return np.ascontiguousarray(self.derived(_transpose).transposed_times(coefficients))
        padded = _padded(coefficients)
        out = np.empty((self.rows, padded.shape[1]))
        product = sparse.times_vector if padded.shape[1] == 1 else sparse.times_matrix
        parts = self._parts(_SPARSE_ENTRY_COST * self.entries)
        parallel_map(lambda part: product(self.csr.rows(part), padded, out[part]), parts)
        return np.ascontiguousarray(out[:, : coefficients.shape[1]])

    def transposed_times(self, weights: Array) -> Array:
        if self._is_read_by_columns(weights.shape[1]):
            return self.derived(_transpose).times(weights)
        padded = _padded(weights)
        outputs = padded.shape[1]
        product = sparse.transposed_times_vector if outputs == 1 else sparse.transposed_times_matrix

        def of_part(part: slice) -> Array:
            out = _zeros(self.width, outputs)
            for band in bands(part.stop, self._row_length, part.start):
                product(self.csr.rows(band), padded[band], out)
            return out

        work = _SPARSE_ENTRY_COST * self.entries * _count(weights) / max(self.rows, 1)
        return self._sum(of_part, work, self.width * outputs)[:, : weights.shape[1]]

    def squares_times(self, weights: Array) -> Array:
        return self.derived(_squared).transposed_times(weights)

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
        return self._mean_square_length * 3.5e-10

    def _row_squares(self) -> Array:
        out = np.empty(self.rows)
        sparse.row_squares(self.csr, out)
        return out


def _count(weights: Array) -> int:
    return int(np.count_nonzero(weights != 0))  # several times faster than counting the floats themselves


def _transpose(design: Design) -> SparseDesign:
    checkpoint()
    if design.entries <= _MOST_TRANSPOSED_IN_FOREGROUND:
        return SparseDesign(design.X.T.tocsr())
    return SparseDesign(in_background(design.X.T.tocsr, lambda: None))


def _squared(design: Design) -> SparseDesign:
    X = design.X
    squares = np.empty(len(X.data))
    for band in bands(len(squares), 1):
        np.square(X.data[band], out=squares[band], dtype=FLOAT64)
    return SparseDesign(sp.csr_array((squares, X.indices, X.indptr), X.shape))


@functools.lru_cache(maxsize=64)  # every product asks, and a small one takes no longer than the answer
def _even_parts(rows: int, most: int) -> tuple[slice, ...]:
    count = 1 << (most.bit_length() - 1)  # a power of two, as most counts of cores are
    return tuple(slice(*ends) for ends in itertools.pairwise(rows * i // count for i in range(count + 1)))


def _zeros(rows: int, columns: int) -> Array:
    """A matrix whose rows, if they are whole vectors, each start on a vector's boundary."""
    if columns == 1:
        return np.zeros((rows, 1))
    return aligned(rows * columns, FLOAT64, zeroed=True).reshape(rows, columns)


def _contiguous(X: Array, dtype: np.dtype) -> Array:
    if X.dtype == dtype and X.flags.c_contiguous:
        return np.asarray(X)
    copy = np.empty(X.shape, dtype)
    for band in bands(*X.shape):
        copy[band] = X[band]
    return copy


def _padded(matrix: Array) -> Array:
    """One column, or as many as fill whole vectors."""
    if matrix.shape[1] == 1 or matrix.shape[1] % sparse.LANES == 0:
        return np.ascontiguousarray(matrix, FLOAT64)
    padded = _zeros(len(matrix), round_up(matrix.shape[1], sparse.LANES))
    padded[:, : matrix.shape[1]] = matrix
    return padded
