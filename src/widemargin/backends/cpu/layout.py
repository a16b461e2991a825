"""How a matrix is laid out for the tiles: dense or sparse, and around which centre."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu import packing
from widemargin.backends.cpu.tiles import DENSE_BAND, Rows
from widemargin.runtime.arrays import Array, Matrix, aligned, frozen
from widemargin.runtime.matrices import minus
from widemargin.runtime.threads import in_slices

_SAMPLE = 127  # rows that stand for the matrix
_FEWEST_SPARSE_ROWS = 512
_BAND_WIDTH = 96
SMALL_MATRIX = 1 << 18
_RARE = 1 / 20  # a column in fewer rows than this is cheaper in an inverted index than in a panel
_SECONDS_PER_ENTRY = 1e-9
_MERGE_COST = 150  # dense columns that one step of merging two sparse rows costs: it is scalar, and it branches
_LARGEST_GROWTH = 32  # how many times more entries than a sparse matrix its dense copy may have
NO_COLUMNS, NO_OFFSETS = np.zeros(0, np.int32), np.zeros(0, np.int64)


def _bands(entries: float, head: int) -> tuple[int, float]:
    """How many bands to cut the head into, and the work for one value, in dense columns."""
    bands = max(1, min(-(-head // _BAND_WIDTH), int(entries / 8)))
    return bands, 5 * bands + entries * (1.3 if head <= 1.7 * _BAND_WIDTH * bands else 3.0)


def _centre(sample: Array) -> Array:
    """Each column's median, unless zero is more common. Either is its usual value, if it has one."""
    median = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    return np.where((sample == 0).sum(axis=0) > 1 + (sample == median).sum(axis=0), 0.0, median)


def _dense(X: Matrix) -> Array:
    return X.toarray() if sp.issparse(X) else X


@dataclass(frozen=True)
class Layout:
    """Chosen once from one side of a product, and applied to both."""

    head: int
    cost: float
    shift: Array  # subtracted from the rows, unless it is empty: each column's usual value
    sparse: bool = False
    places: Array | None = None  # the new number of each column of a sparse matrix
    tail: int = 0
    bands: int = 1

    @classmethod
    def choose(cls, X: Matrix, chosen: Array, *, centre: bool) -> Layout:
        """Pick the cheapest layout for ``X[chosen]``. Only distances allow ``centre``."""
        count, width = len(chosen), X.shape[1]
        if sp.issparse(X) and count * width > SMALL_MATRIX:
            layout = cls._indexed(X)
            if layout.cost < 0.8 * width:
                return layout
        sample = _dense(X[chosen[:: max(1, count // _SAMPLE)][:_SAMPLE]])
        shift = _centre(sample) if centre and count else np.zeros(width)
        if count >= _FEWEST_SPARSE_ROWS:
            bands, cost = _bands(np.count_nonzero(sample != shift) / len(sample), width)
            if cost < 0.8 * width:
                return cls(width, cost, shift, sparse=True, bands=bands)
        return cls._dense(shift)

    @classmethod
    def _dense(cls, shift: Array) -> Layout:
        width = len(shift)
        return cls(width, width, shift, bands=-(-width // DENSE_BAND) if width > 2 * DENSE_BAND else 1)

    @classmethod
    def centred_sparse(cls, X: Matrix, chosen: Array) -> Layout:
        """Sparse rows, less the median of each column that most of them have, such as a year. They stay sparse."""
        sample = X[chosen[:: max(1, len(chosen) // _SAMPLE)]]
        common = np.flatnonzero(2 * np.bincount(sample.indices) > sample.shape[0])
        shift = np.zeros(X.shape[1])
        shift[common] = _centre(sample[:, common].toarray())
        return replace(cls._indexed(minus(X, shift)), shift=shift)

    @classmethod
    def for_direct_distances(cls, X: Matrix, chosen: Array) -> Layout:
        """Rows to be subtracted feature by feature: dense, or else sparse and all tail, to be merged."""
        count, width = X.shape
        if not sp.issparse(X) or len(chosen) * width <= SMALL_MATRIX or count * width <= _LARGEST_GROWTH * X.size:
            return cls._dense(np.zeros(width))
        cost = 2 * _MERGE_COST * X.size / count
        return cls(0, cost, np.zeros(0), sparse=True, places=np.arange(width, dtype=np.int32), tail=width)

    @classmethod
    def _indexed(cls, X: Matrix) -> Layout:
        share = np.bincount(X.indices, minlength=X.shape[1]) / X.shape[0]
        used = np.flatnonzero(share)
        common = share[used] >= (_RARE if len(used) > 512 else 0)
        head, tail = used[common], used[~common]
        # Columns that these rows never use share one last place, whose list is always empty.
        places = np.full(X.shape[1], len(used), np.int32)
        places[head], places[tail] = np.arange(len(head)), np.arange(len(head), len(used))
        bands, cost = _bands(share[head].sum(), len(head))
        cost += 100 * np.square(share[tail]).sum() + 0.3 * share[tail].sum()
        return cls(len(head), float(cost), np.zeros(0), True, places, len(tail), bands)

    @property
    def carried(self) -> bool:
        return self.tail > 0 or self.bands > 1

    def rows(self, X: Matrix, chosen: Array, dtype: np.dtype) -> Rows:
        """Copy ``X[chosen]``, dense or sparse, into this layout."""
        if self.places is not None:
            X = X if sp.issparse(X) else sp.csr_array(X)
            if len(self.shift):
                X, chosen = minus(X[chosen], self.shift), np.arange(len(chosen))
        elif sp.issparse(X):
            X, chosen = X[chosen].toarray(), np.arange(len(chosen))
        count, starts = len(chosen), self._starts(X, chosen)
        entries = int(starts[-1])
        values, columns = aligned(entries, dtype), np.empty(entries * self.sparse, np.int32)
        borders, norms = (
            np.empty((count * self.sparse, self.bands + 1), np.int64),
            np.empty((count, 2), dtype),
        )

        def copy(part: slice) -> None:
            out = Rows(values, columns, starts[part.start :], borders[part], norms[part], self.head)
            if self.places is not None:
                source = frozen(X.data), frozen(X.indices), frozen(X.indptr)
                packing.renumber_sparse(*source, chosen[part], self.places, out)
            else:
                copier = packing.compress_dense if self.sparse else packing.copy_dense
                copier(frozen(X), chosen[part], self.shift, out)
            packing.measure(values, out.starts, out.norms)
            if self.sparse:
                packing.find_borders(out)

        in_slices(copy, count, 3 * entries * _SECONDS_PER_ENTRY)
        return Rows(values, columns, starts, borders, norms, self.head)

    def _starts(self, X: Matrix, chosen: Array) -> Array:
        count = len(chosen)
        if not self.sparse:
            return np.arange(count + 1) * self.head
        starts = np.zeros(count + 1, np.int64)
        counts = starts[1:]
        if self.places is not None:
            counts[:] = X.indptr[chosen + 1] - X.indptr[chosen]
        else:
            seconds = count * self.head * _SECONDS_PER_ENTRY
            in_slices(lambda s: packing.count_entries(frozen(X), chosen[s], self.shift, counts[s]), count, seconds)
        return np.cumsum(starts, out=starts)
