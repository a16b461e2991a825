"""Dividing by a row's length, as the cosine does on every back end."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from widemargin.backends.formula import Operand
from widemargin.runtime.arrays import Array, Matrix

# By the bits of a float. A smaller sum of squares may have lost digits to underflow, and so may such rows' dot product.
LEAST_SQUARES = {32: 1e-25, 64: 1e-280}
# Added to a sum of squares, so that a row of zeros is divided by something. It is far below any other's rounding.
_GUARD = {32: 1e-37, 64: 1e-307}


def inverse_length(squares: Operand, math: Operand, bits: int = 64) -> Operand:
    """``1 / |x|``, but 0 for a row of zeros, and NaN if ``squares`` is infinite. ``math`` supplies ``sqrt``."""
    return math.sqrt(squares) / (squares + _GUARD[bits])


def too_short(squares: Array, X: Matrix, chosen: Array) -> Array:
    """Which of ``X[chosen]`` are not zero, though their sums of squares are too small to divide by.

    Callers make those sums infinite, so that such a row counts as overflowing, and never gets a wrong value.
    """
    suspects = np.flatnonzero(squares < LEAST_SQUARES[8 * squares.itemsize])
    if not len(suspects):
        return suspects
    entries = X[chosen[suspects]] != 0
    return suspects[np.diff(entries.indptr) > 0 if sp.issparse(X) else entries.any(axis=1)]


def inverse_lengths(X: Matrix) -> Array:
    """`inverse_length` for each of these float64 rows."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.ravel(X.multiply(X).sum(axis=1)) if sp.issparse(X) else np.einsum("ij,ij->i", X, X)
        squares[too_short(squares, X, np.arange(len(squares)))] = np.inf
        return inverse_length(squares, np)
