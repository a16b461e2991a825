"""The forms in which compiled code takes a matrix."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.arrays import Array, Matrix

MOST_FEATURES = 1 << 28
# Keyword arguments for scikit-learn's check_array and validate_data.
MATRIX_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "order": "C"}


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


def with_width(X: Matrix, width: int) -> Matrix:
    """The same rows as CSR, with empty columns added."""
    X = sp.csr_array(X)
    return canonical(sp.csr_array((X.data, X.indices, X.indptr), shape=(X.shape[0], width)))


def stacked(parts: list[Matrix]) -> Matrix:
    """The rows of all the parts, which are sparse if any part is."""
    return sp.vstack(list(map(sp.csr_array, parts)), format="csr") if any(map(sp.issparse, parts)) else np.vstack(parts)


def minus(X: Matrix, offsets: Array) -> Matrix:
    """Subtract ``offsets`` from each row. Sparse rows stay sparse, and gain entries only where an offset is not 0."""
    if not sp.issparse(X):
        return X - offsets
    result = sp.csr_array(X) - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(offsets[None])
    result.sort_indices()
    return result


def row_count(X: Any) -> int:
    """The number of rows of an array, a sparse matrix, a data frame or a list."""
    if hasattr(X, "shape") and len(X.shape):
        return int(X.shape[0])
    return len(X) if hasattr(X, "__len__") else len(np.asarray(X))


def take_rows(X: Any, rows: Array) -> Any:
    """Those rows of any of these, in the same kind of container."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]
