"""Subtracts a number from each column, where that saves digits or time. An intercept makes up for it."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cluster.shards import Shards
from widemargin.backends.cpu.layout import Layout
from widemargin.gram.bands import bands
from widemargin.gram.design import Design, SparseDesign
from widemargin.runtime.arrays import FLOAT64, Array, Matrix
from widemargin.runtime.matrices import minus

_FAR = 30  # spreads between a column's values and zero, beyond which centring is worth a copy
_SAMPLED_ROWS = 64  # enough to tell a column's rough range
# Dense data is worth making sparse only within these bounds.
_FEWEST_ENTRIES = 250_000  # a smaller problem is quick either way
_FEWEST_COLUMNS = 32  # a shorter row is a few vector loads
_MOST_COLUMNS = 1000  # sparse moments scatter into a matrix that must stay in the cache
_MOST_RELATIVE_COST = 0.4  # the saving must also pay for the copy


def far_offsets(X: Matrix) -> Array | None:
    """What to subtract from the columns that lie so far from zero that products would lose their spread."""
    sample = X[:: 1 + X.shape[0] // _SAMPLED_ROWS]
    if sp.issparse(sample):
        has_full_column = np.bincount(sample.indices).max(initial=0) >= sample.shape[0]
        if not has_full_column:
            return None
        low = sample.min(axis=0).toarray().ravel()
        high = sample.max(axis=0).toarray().ravel()
    else:
        low = sample.min(axis=0)
        high = sample.max(axis=0)
    low, high = low.astype(np.float64), high.astype(np.float64)  # so that float32 rows get the same answer
    spread = high / 2 - low / 2  # halved first, so that it cannot overflow
    far = np.abs(low) / _FAR > spread
    far &= (high > low) | (np.abs(low) > _FAR)  # a small constant does no harm
    return np.where(far, low, 0.0) if far.any() else None


def cheapest_design(X: Matrix, *, may_shift: bool) -> tuple[Design, Array | None]:
    """Return a design, and what was subtracted from its columns, if anything.

    Dense columns that mostly hold one value, such as scaled indicators, are sparse once it is subtracted.
    """
    if not sp.issparse(X) and X.size > _FEWEST_ENTRIES and _FEWEST_COLUMNS <= X.shape[1] <= _MOST_COLUMNS:
        everyone = np.arange(X.shape[0])
        layout = Layout.choose(X, everyone, centre=may_shift)
        if layout.sparse and layout.cost < _MOST_RELATIVE_COST * X.shape[1]:
            rows = layout.rows(X, everyone, FLOAT64)
            starts = rows.starts.astype(np.int32 if len(rows.values) < 2**31 else np.int64)
            offsets = None if layout.origin is None else sp.csr_array(layout.origin).toarray().ravel()
            return SparseDesign(sp.csr_array((rows.values, rows.columns, starts), X.shape)), offsets
    offsets = far_offsets(X) if may_shift else None
    return Design.of(X if offsets is None else shifted(X, offsets)), offsets


def shifted(X: Matrix, offsets: Array) -> Matrix:
    """A copy of ``X``, less ``offsets`` in each row."""
    if isinstance(X, Shards):
        return X.transformed(minus, offsets)
    if not isinstance(X, np.ndarray):
        return minus(X, offsets)
    result = np.empty(X.shape, np.result_type(X, offsets))
    for band in bands(*X.shape):
        np.subtract(X[band], offsets, out=result[band])
    return result
