"""Array types, and allocation that suits vector loads."""

import ctypes
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a C-ordered float array, or a CSR matrix in canonical form
UserData: TypeAlias = Any  # rows as a user gave them, before validation: an array, a data frame, a list and so on

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
CACHE_LINE = 64  # bytes, on x86-64 and most ARM processors; also the widest vector


def aligned(size: int, dtype: DTypeLike, *, zeroed: bool = False) -> Array:
    """Return a flat array that starts on a cache line, so that no vector load straddles two."""
    allocate = np.zeros if zeroed else np.empty
    spare = allocate(size + CACHE_LINE, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # faster than spare.ctypes.data
    skip = (-address % CACHE_LINE) // spare.itemsize
    return spare[skip : skip + size]


def frozen(array: Array) -> Array:
    """Return a read-only view: it guards the caller's data, and spares Numba a second signature."""
    view = array.view()
    view.flags.writeable = False
    return view


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def inner(left: Array, right: Array) -> float:
    """A dot product whose rounding, unlike that of BLAS, does not depend on a thread count."""
    return float(np.einsum("i,i", left.ravel(), right.ravel()))
