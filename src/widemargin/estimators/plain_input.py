"""Recognises data that is plainly valid, since scikit-learn's checks cost more than a small fit does.

Anything else, and so every error and warning, is left to those checks.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.models.checks import are_finite
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix, UserData
from widemargin.runtime.matrices import canonical

_LARGEST_FRAME = 1 << 16  # entries: past this, the checks are a small share, and a copy made in vain is not


class PlainRows(NamedTuple):
    X: Matrix
    names: list[str] | None


def _is_pandas(value: UserData, kind: str) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), kind, None)


def _is_numeric(dtype: object, kinds: str) -> bool:
    """Not one of pandas' own types, which may be sparse or have missing values."""
    return isinstance(dtype, np.dtype) and dtype.kind in kinds


def plain_rows(X: UserData) -> PlainRows | None:
    """What validation would make of ``X``, if it is an array, a CSR matrix or a small data frame of finite numbers."""
    names = None
    if type(X) is not np.ndarray and _is_pandas(X, "DataFrame") and X.size < _LARGEST_FRAME:
        names = X.columns.tolist()
        are_names_plain = all(type(name) is str for name in names) and len(set(names)) == len(names)
        if not (are_names_plain and all(_is_numeric(dtype, "iuf") for dtype in X.dtypes.tolist())):
            return None
        X = X.to_numpy()
    if type(X) not in (np.ndarray, sp.csr_array, sp.csr_matrix) or X.ndim != 2 or 0 in X.shape:
        return None
    is_dense = type(X) is np.ndarray
    if is_dense and X.dtype.kind in "biu":
        return PlainRows(canonical(X.astype(np.float64, order="C")), names)
    if X.dtype not in (FLOAT64, FLOAT32) or not are_finite(X if is_dense else X.data):
        return None
    return PlainRows(canonical(np.ascontiguousarray(X) if is_dense else X), names)


def plain_targets(y: UserData) -> Array | None:
    """The same for a vector of finite numbers, or of text."""
    if _is_pandas(y, "Series") and _is_numeric(y.dtype, "biuf"):
        y = y.to_numpy()
    if type(y) is not np.ndarray or y.ndim != 1:
        return None
    return y if y.dtype.kind in "biuU" or (y.dtype.kind == "f" and are_finite(y)) else None
