"""The forms in which compiled code takes a matrix."""

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.arrays import Array, Matrix, UserData
from widemargin.runtime.threads import in_turn

MOST_FEATURES = 1 << 28  # compiled code numbers columns in 32 bits, and a linear model has a weight for each
# Keyword arguments for scikit-learn's check_array and validate_data.
MATRIX_FORMAT: dict[str, object] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "order": "C"}

# A table with a place for each column is faster than a search. It is allowed while it takes a few megabytes at most,
# or a few times the memory of the entries themselves.
_SMALL_TABLE = 1 << 18
_COLUMNS_PER_ENTRY = 8
_BAND_ENTRIES = 1 << 18  # 2 MiB of float64, which stays in the cache
_COUNTING_SECONDS = 5e-9  # for each entry: one addition at a random place


def canonical(X: Matrix) -> Matrix:
    """Finish validating a matrix: a sparse one gets sorted, distinct, in-range indices, in a copy if need be."""
    if X.shape[1] > MOST_FEATURES:
        raise ValueError(f"The data has {X.shape[1]:,} features, and the limit is {MOST_FEATURES:,}.")
    if not sp.issparse(X):
        return X
    parts = (np.ascontiguousarray(part) for part in (X.data, X.indices, X.indptr))
    X = type(X)(tuple(parts), shape=X.shape)  # a new wrapper, as the checks below write to it
    X.check_format()
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def in_float64(X: Matrix) -> Matrix:
    """A float32 matrix in float64, which is exact. Any other rows are returned as they are."""
    is_narrow = (isinstance(X, np.ndarray) or sp.issparse(X)) and X.ndim == 2 and X.dtype == np.float32
    return X.astype(np.float64) if is_narrow else X


def row_bands(X: Matrix) -> list[slice]:
    """Cut the rows into bands, so that work on them needs no temporary array as large as the matrix."""
    count = X.shape[0]
    height = max(1, _BAND_ENTRIES * count // max(X.size, 1))
    return [slice(first, first + height) for first in range(0, count, height)]


def with_width(X: Matrix, width: int) -> Matrix:
    """The same rows as CSR, with empty columns added."""
    X = sp.csr_array(X)
    return canonical(sp.csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], width)))


def stacked(parts: list[Matrix]) -> Matrix:
    """The rows of all the parts, which are sparse if any part is."""
    if any(map(sp.issparse, parts)):
        return sp.vstack([sp.csr_array(part) for part in parts], format="csr")
    return np.vstack(parts)


def minus(X: Matrix, offsets: Matrix) -> Matrix:
    """Subtract ``offsets``, a dense vector or one CSR row, from each row.

    Sparse rows stay sparse, and gain entries only where an offset is not 0.
    """
    if not sp.issparse(X):
        return X - (offsets.toarray()[0] if sp.issparse(offsets) else offsets)
    row = sp.csr_array(offsets if sp.issparse(offsets) else offsets[None], dtype=np.float64)
    # Repeated by indexing, because SciPy's product with a column of ones would allocate by the width.
    result = sp.csr_array(X) - row[np.zeros(X.shape[0], np.intp)]
    result.sort_indices()
    return result


def is_hollow(X: Matrix) -> bool:
    """Whether a sparse matrix has so many more columns than entries that nothing may be allocated for each column."""
    return bool(X.shape[1] > max(_SMALL_TABLE, _COLUMNS_PER_ENTRY * X.nnz))


def column_counts(X: Matrix) -> tuple[Array, Array]:
    """The columns in which a CSR matrix stores an entry, sorted, and how many each has."""
    if is_hollow(X):
        used, counts = np.unique(X.indices, return_counts=True)
        return used.astype(np.int64), counts
    width = X.shape[1]
    counts = np.zeros(width, np.int64)
    for part in in_turn(X.nnz, X.nnz * _COUNTING_SECONDS, grain=max(width, 1)):  # each slice also pays for a table
        counts += np.bincount(X.indices[part], minlength=width)
    used = np.flatnonzero(counts)
    return used.astype(np.int64, copy=False), counts[used]


def used_columns(X: Matrix) -> Array:
    """The columns in which a CSR matrix stores an entry, sorted."""
    return column_counts(X)[0]


def in_columns(X: Matrix, columns: Array) -> sp.csr_array:
    """``X[:, columns]`` for CSR rows and sorted, distinct columns, with memory that follows the entries."""
    if not is_hollow(X):
        return sp.csr_array(X)[:, columns]  # SciPy makes a table of all the columns
    places = np.searchsorted(columns, X.indices)
    is_kept = np.append(columns, -1)[places] == X.indices
    kept_before = np.append(0, np.cumsum(is_kept))
    indices = places[is_kept].astype(X.indices.dtype)
    indptr = kept_before[X.indptr].astype(X.indptr.dtype)
    return sp.csr_array((X.data[is_kept], indices, indptr), shape=(X.shape[0], len(columns)))


def largest_entry(X: Matrix) -> float:
    """The largest absolute value."""
    values = X.data if sp.issparse(X) else X
    return float(max(values.max(initial=0), -values.min(initial=0)))


def row_count(X: UserData) -> int:
    """The number of rows of an array, a sparse matrix, a data frame or a list."""
    if hasattr(X, "shape") and len(X.shape):
        return int(X.shape[0])
    return len(X) if hasattr(X, "__len__") else len(np.asarray(X))


def take_rows(X: UserData, rows: Array) -> UserData:
    """Those rows of any of these, in the same kind of container."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if hasattr(X, "column_names"):  # a pyarrow table
        return X.take(rows)
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]
