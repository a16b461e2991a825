"""How a matrix is laid out for the tiles: dense or sparse, and around which centre."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu import packing
from widemargin.backends.cpu.sums import DENSE_BAND
from widemargin.backends.cpu.tiles import Rows
from widemargin.backends.lengths import too_short
from widemargin.runtime.arrays import Array, Matrix, aligned, frozen
from widemargin.runtime.matrices import column_counts, in_columns, is_hollow, minus, stacked
from widemargin.runtime.threads import in_slices, in_turn

NO_COLUMNS = np.zeros(0, np.int32)
NO_OFFSETS = np.zeros(0, np.int64)
_NO_SHIFT = np.zeros(0)

_SMALL_MATRIX = 1 << 18  # a sparse matrix with no more cells than this is made dense: the copy takes 2 MB
_SAMPLE = 127  # rows that stand for the matrix; odd, so that a median is one of its values
_SMALL_SAMPLE = 15  # enough for a centre that only has to lie among the rows, and not to make entries zero
_FEWEST_SPARSE_ROWS = 512  # fewer dense rows do not repay compressing them
_SPARSE_SHARE = 0.7  # the costs below are rough, so a sparse layout must promise at most this share of the dense cost
_LARGEST_GROWTH = 32  # how many times more entries than a sparse matrix its dense copy may have
_RARE = 1 / 20  # a column in fewer rows than this is cheaper in an inverted index than in a panel
_NARROW = 512  # with no more columns in use, the panel is small enough to hold the rare ones too
_BAND_WIDTH = 96  # head columns whose part of a strip stays in the fastest cache
_BAND_SLACK = 1.7  # a band up to this many times as wide still mostly does
_FEWEST_BAND_ENTRIES = 8  # in a typical row: a band with fewer does not repay carrying its sums

# The work for one kernel value, where a dense column costs 1.
_BAND_COST = 5  # its sums are loaded and stored
_CACHED_ENTRY_COST = 1.3  # a head entry loads a strip for one row, where a dense tile shares the load
_UNCACHED_ENTRY_COST = 3.0  # the same, from a slower cache
_TAIL_HIT_COST = 100  # a rare column that both rows have: scalar, and at a random place
_TAIL_ENTRY_COST = 0.3  # finding a rare column's list, which all the lanes share
_MERGE_COST = 150  # one step of merging two sparse rows: it is scalar, and it branches

# Rough times for one entry. They only cut work into slices, and have no effect on any result.
_READ_SECONDS = 1e-9
_COPY_SECONDS = 3e-9  # with the row's norms
_SORT_SECONDS = 20e-9
_CONVERT_SECONDS = 20e-9  # SciPy's indexing, conversion and subtraction
_SEARCH_SECONDS = 200e-9  # a binary search that misses the cache


def _bands(entries: float, head: int) -> tuple[int, float]:
    """How many bands to cut the head into, for rows with so many entries in it, and the work for one value."""
    bands = max(1, min(math.ceil(head / _BAND_WIDTH), int(entries / _FEWEST_BAND_ENTRIES)))
    is_cached = head <= _BAND_SLACK * _BAND_WIDTH * bands
    entry_cost = _CACHED_ENTRY_COST if is_cached else _UNCACHED_ENTRY_COST
    return bands, _BAND_COST * bands + entries * entry_cost


def _centre(sample: Array) -> Array:
    """Each column's median, unless zero is more common. Either is its usual value, if it has one."""
    centre = np.empty(sample.shape[1])
    for part in in_turn(len(centre), sample.size * _SORT_SECONDS):
        columns = sample[:, part]
        median = np.sort(columns, axis=0)[len(columns) // 2].astype(np.float64)
        zero_is_usual = (columns == 0).sum(axis=0) > 1 + (columns == median).sum(axis=0)
        centre[part] = np.where(zero_is_usual, 0.0, median)
    return centre


def _spaced(chosen: Array, size: int = _SAMPLE) -> Array:
    """Evenly spaced rows: ``size`` or somewhat more, if there are that many."""
    return chosen[:: max(1, len(chosen) // size)]


def _is_small(count: int, width: int) -> bool:
    return max(count, 1) * width <= _SMALL_MATRIX


def dense_if_small(X: Matrix) -> Matrix:
    """A small sparse matrix is laid out densely in any case, and NumPy handles it several times faster than SciPy."""
    return X.toarray() if sp.issparse(X) and _is_small(*X.shape) else X


def _as_dense(X: Matrix, chosen: Array) -> Array:
    """``X[chosen].toarray()``, with checkpoints."""
    if _is_small(*X.shape):
        return X.toarray()[chosen]  # SciPy's indexing would cost more
    dense = np.empty((len(chosen), X.shape[1]), X.dtype)
    for part in in_turn(len(chosen), dense.size * _COPY_SECONDS):
        X[chosen[part]].toarray(out=dense[part])
    return dense


def _as_sparse(X: Matrix, chosen: Array, origin: Matrix | None) -> Matrix:
    """``X[chosen]`` as CSR and less ``origin``, with checkpoints."""
    entries = len(chosen) * X.size / max(X.shape[0], 1)
    pieces = []
    for part in in_turn(len(chosen), entries * _CONVERT_SECONDS):
        piece = sp.csr_array(X[chosen[part]])
        pieces.append(piece if origin is None else minus(piece, origin))
    return pieces[0] if len(pieces) == 1 else stacked(pieces)


@dataclass(frozen=True)
class Layout:
    """Chosen once from one side of a product, and applied to both.

    Attributes
    ----------
    head : the number of columns that a panel holds densely.
    cost : the work for one kernel value, where a dense column costs 1.
    shift : each column's usual value, which is subtracted from the rows. It is a dense vector if ``places`` is
        None, and otherwise empty or one CSR row. See `origin`.
    sparse : whether the tiles skip zeros.
    places : for rows that are read as CSR, the new number of each column or, if there are ``known`` columns, of
        each of those. If it is empty, the columns keep their numbers.
    tail : the number of columns outside the head.
    bands : the number of parts that the head is summed in.
    entries : in a typical row of a sparse layout, and at least 1.
    known : if the matrix is too wide for a table of its columns, those in use, sorted, and then the width, which
        stands for all others.
    divides_by_lengths : whether a row that is too short for that gets infinite norms. See `lengths.too_short`.
    """

    head: int
    cost: float
    shift: Matrix
    sparse: bool = False
    places: Array | None = None
    tail: int = 0
    bands: int = 1
    entries: float = 1.0
    known: Array | None = None
    divides_by_lengths: bool = False

    @classmethod
    def choose(cls, X: Matrix, chosen: Array, *, centre: bool) -> Layout:
        """Pick the cheapest layout for ``X[chosen]``. Only distances allow ``centre``."""
        count = len(chosen)
        width = X.shape[1]
        is_sparse = sp.issparse(X)
        if is_sparse and not _is_small(count, width):
            layout = cls._indexed(X)
            if layout.cost < _SPARSE_SHARE * width:
                return layout
        may_compress = count >= _FEWEST_SPARSE_ROWS
        if not (may_compress or centre):
            return cls._dense(np.zeros(width))
        size = _SAMPLE if may_compress else _SMALL_SAMPLE
        some = _spaced(chosen, size)[:size]
        sample = _as_dense(X, some) if is_sparse else X[some]
        shift = _centre(sample) if centre and count else np.zeros(width)
        if may_compress:
            entries = np.count_nonzero(sample != shift) / len(sample)
            bands, cost = _bands(entries, width)
            if cost < _SPARSE_SHARE * width:
                return cls(width, cost, shift, sparse=True, bands=bands, entries=max(entries, 1.0))
        return cls._dense(shift)

    @classmethod
    def _dense(cls, shift: Array) -> Layout:
        width = len(shift)
        bands = math.ceil(width / DENSE_BAND) if width > 2 * DENSE_BAND else 1  # two do not repay the carrying
        return cls(width, width, shift, bands=bands)

    @classmethod
    def centred_sparse(cls, X: Matrix, chosen: Array) -> Layout:
        """Sparse rows, less the median of each column that most of them have, such as a year. They stay sparse."""
        sample = X[_spaced(chosen)]
        used, counts = column_counts(sample)
        common = used[2 * counts > sample.shape[0]]
        medians = _centre(in_columns(sample, common).toarray())
        columns = common.astype(np.int32)
        starts = np.array([0, len(common)], np.int32)
        shift = sp.csr_array((medians, columns, starts), shape=(1, X.shape[1]))
        shift.eliminate_zeros()
        centred = _as_sparse(X, np.arange(X.shape[0]), shift)
        return replace(cls._indexed(centred), shift=shift)

    @classmethod
    def for_direct_distances(cls, X: Matrix, chosen: Array) -> Layout:
        """Rows to be subtracted feature by feature: dense, or else sparse and all tail, to be merged."""
        count, width = X.shape
        if not sp.issparse(X) or _is_small(len(chosen), width) or count * width <= _LARGEST_GROWTH * X.size:
            return cls._dense(np.zeros(width))
        cost = 2 * _MERGE_COST * X.size / count
        return cls(0, cost, _NO_SHIFT, sparse=True, places=NO_COLUMNS, tail=width, entries=max(X.size / count, 1.0))

    @classmethod
    def _indexed(cls, X: Matrix) -> Layout:
        """Sparse rows whose common columns go into the panel's strips, and the rest into its inverted index."""
        used, counts = column_counts(X)
        share = counts / X.shape[0]
        is_common = share >= (_RARE if len(used) > _NARROW else 0)
        head = np.flatnonzero(is_common)
        tail = np.flatnonzero(~is_common)

        # Columns that these rows never use share one last place, whose list is always empty.
        if is_hollow(X):
            known = np.append(used, X.shape[1])
            places = np.full(len(known), len(used), np.int32)
            places[np.append(head, tail)] = np.arange(len(used))
        else:
            known = None
            places = np.full(X.shape[1], len(used), np.int32)
            places[used[np.append(head, tail)]] = np.arange(len(used))

        bands, cost = _bands(share[head].sum(), len(head))
        rare = share[tail]
        cost += _TAIL_HIT_COST * np.square(rare).sum() + _TAIL_ENTRY_COST * rare.sum()
        entries = max(float(share.sum()), 1.0)
        return cls(len(head), float(cost), _NO_SHIFT, True, places, len(tail), bands, entries, known)

    @property
    def carried(self) -> bool:
        """Whether sums pass through memory: from the tail, or from band to band."""
        return self.tail > 0 or self.bands > 1

    @property
    def origin(self) -> Matrix | None:
        """What is subtracted from each row, in a form that `matrices.minus` takes, or None if nothing is."""
        values = self.shift.data if sp.issparse(self.shift) else self.shift
        return self.shift if values.any() else None

    def rows(self, X: Matrix, chosen: Array, dtype: np.dtype) -> Rows:
        """Copy ``X[chosen]``, dense or sparse, into this layout."""
        if self.places is not None:
            rows = self._from_sparse(X, chosen, dtype, self.places)
        elif sp.issparse(X):
            rows = self._from_dense(_as_dense(X, chosen), np.arange(len(chosen)), dtype)
        else:
            rows = self._from_dense(X, chosen, dtype)
        if self.divides_by_lengths:
            rows.norms[too_short(rows.norms[:, 0], X, chosen)] = np.inf
        return rows

    def _from_dense(self, X: Array, chosen: Array, dtype: np.dtype) -> Rows:
        X = frozen(X)
        count = len(chosen)
        if self.sparse:
            starts = self._compressed_starts(X, chosen)
            copier = packing.compress_dense
        else:
            starts = np.arange(count + 1) * self.head
            copier = packing.copy_dense
        rows = self._allocate(starts, dtype)

        def copy(part: slice) -> None:
            out = _part_of(rows, part)
            copier(X, chosen[part], self.shift, out)
            self._finish(out)

        in_slices(copy, count, count * self.head * _COPY_SECONDS)
        return rows

    def _compressed_starts(self, X: Array, chosen: Array) -> Array:
        starts = np.zeros(len(chosen) + 1, np.int64)
        counts = starts[1:]

        def count(part: slice) -> None:
            packing.count_entries(X, chosen[part], self.shift, counts[part])

        in_slices(count, len(chosen), len(chosen) * self.head * _READ_SECONDS)
        return np.cumsum(starts, out=starts)

    def _from_sparse(self, X: Matrix, chosen: Array, dtype: np.dtype, places: Array) -> Rows:
        origin = self.origin
        if origin is not None or self.known is not None or not sp.issparse(X):
            X = _as_sparse(X, chosen, origin)
            chosen = np.arange(len(chosen))
        indices = X.indices if self.known is None else _positions(X.indices, self.known)
        source = frozen(X.data), frozen(indices), frozen(X.indptr)
        starts = np.zeros(len(chosen) + 1, np.int64)
        starts[1:] = X.indptr[chosen + 1] - X.indptr[chosen]
        rows = self._allocate(np.cumsum(starts, out=starts), dtype)

        def copy(part: slice) -> None:
            out = _part_of(rows, part)
            packing.renumber_sparse(*source, chosen[part], places, out)
            self._finish(out)

        in_slices(copy, len(chosen), len(rows.values) * _COPY_SECONDS)
        return rows

    def _allocate(self, starts: Array, dtype: np.dtype) -> Rows:
        count = len(starts) - 1
        entries = int(starts[-1])
        columns = np.empty(entries if self.sparse else 0, np.int32)
        borders = np.empty((count if self.sparse else 0, self.bands + 1), np.int64)
        return Rows(aligned(entries, dtype), columns, starts, borders, np.empty((count, 2), dtype), self.head)

    def _finish(self, rows: Rows) -> None:
        packing.measure(rows.values, rows.starts, rows.norms)
        if self.sparse:
            packing.find_borders(rows)


def _part_of(rows: Rows, part: slice) -> Rows:
    return Rows(rows.values, rows.columns, rows.starts[part.start :], rows.borders[part], rows.norms[part], rows.head)


def _positions(columns: Array, known: Array) -> Array:
    """Where each column is among the ``known``. Every other gets the last position."""
    positions = np.empty_like(columns)

    def search(part: slice) -> None:
        found = np.searchsorted(known, columns[part])
        positions[part] = np.where(known[found] == columns[part], found, len(known) - 1)

    in_slices(search, len(columns), len(columns) * _SEARCH_SECONDS)
    return positions
