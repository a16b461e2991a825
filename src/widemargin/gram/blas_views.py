"""BLAS and LAPACK on blocks of a float64 matrix: in place and free of the GIL, unlike SciPy's wrappers.

They read arrays by columns, so they see the transpose of each block, and our upper triangle is their lower one.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.jit import cython_address


@functools.cache
def _routine(library: str, name: str, count: int) -> Callable[..., None]:
    address = cython_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)


def call(library: str, name: str, *arguments: str | float | Array) -> None:
    """Call a routine of ``"blas"`` or ``"lapack"``. A 2-D array stands for itself and its leading dimension."""
    pointers: list[object] = []
    for argument in arguments:
        if isinstance(argument, str):
            pointers.append(argument.encode())
        elif isinstance(argument, int):
            pointers.append(ctypes.byref(ctypes.c_int(argument)))
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(ctypes.c_double(argument)))
        else:
            pointers.append(argument.ctypes.data)
            if argument.ndim == 2:
                pointers.append(ctypes.byref(ctypes.c_int(_leading_dimension(argument))))
    _routine(library, name, len(pointers))(*pointers)


def _has_contiguous_rows(block: Array) -> bool:
    return block.shape[1] <= 1 or block.strides[1] == block.itemsize


def _leading_dimension(block: Array) -> int:
    assert block.dtype == FLOAT64
    assert _has_contiguous_rows(block)
    return max(block.strides[0] // block.itemsize, block.shape[1], 1)


def _as_stored(block: Array) -> tuple[str, Array]:
    """BLAS's flag for a block that may be a transposed view, and the block as it lies in memory."""
    return ("N", block) if _has_contiguous_rows(block) else ("T", block.T)


def add_product(target: Array, scale: float, left: Array, right: Array) -> None:
    """``target += scale * left @ right``"""
    if not target.size:
        return
    height, width = target.shape
    depth = len(right)
    left_flag, left = _as_stored(left)
    right_flag, right = _as_stored(right)
    call("blas", "dgemm", right_flag, left_flag, width, height, depth, scale, right, left, 1.0, target)


def add_square(target: Array, scale: float, rows: Array) -> None:
    """``target += scale * rows.T @ rows``, in the upper triangle."""
    flag, stored = _as_stored(rows)
    call("blas", "dsyrk", "L", flag, len(target), len(rows), scale, stored, 1.0, target)


def solve_triangle(upper: Array, target: Array, *, transposed: bool = False) -> None:
    """Multiply ``target`` in place by the inverse of an upper triangle, or by that of its transpose."""
    height, width = target.shape
    call("blas", "dtrsm", "R", "L", "T" if transposed else "N", "N", width, height, 1.0, upper, target)


def factorise_block(block: Array) -> bool:
    """Replace the upper triangle by its Cholesky factor. Return whether the block is positive definite."""
    info = np.zeros(1, np.intc)
    call("lapack", "dpotrf", "L", len(block), block, info)
    return bool(info[0] == 0)
