"""LAPACK in place and free of the GIL, neither of which SciPy's and NumPy's wrappers both offer."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import cython_address


@functools.cache
def _routine(name: str, count: int) -> Callable[..., None]:
    address = cython_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)


def on_symmetric(name: str, matrix: Array, *arrays: Array) -> int:
    """Call a routine whose arguments are UPLO, N, A, LDA, ``arrays`` and INFO, and return the last.

    ``matrix`` is C-ordered float64. LAPACK sees its transpose, and works on the lower triangle of that.
    """
    assert matrix.flags.c_contiguous
    size = np.array([len(matrix)], np.intc)
    stride = np.maximum(size, 1)
    info = np.zeros(1, np.intc)
    arguments = np.array([b"L"]), size, matrix, stride, *arrays, info
    _routine(name, len(arguments))(*(argument.ctypes.data for argument in arguments))
    return int(info[0])
