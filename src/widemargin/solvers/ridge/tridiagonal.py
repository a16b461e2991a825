"""``A = Q T Q'`` with ``T`` tridiagonal: LAPACK's ``dsytrd`` and ``dorgtr``, with their loops over panels out here.

So a fit that is stopped leaves at most one panel running. Row ``i`` of the matrix ends up holding, right of the
diagonal, the Householder reflector that cleared it.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from widemargin.gram.blas_views import call
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.ridge.long_calls import LARGEST_IN_FOREGROUND, interruptibly

_REDUCED_PER_PANEL = 32  # as in LAPACK
_APPLIED_PER_PANEL = 64  # reflectors at a time: this is all matrix products, which like more
_WORK_PER_ROW = 128  # room for any block size that LAPACK chooses


class Tridiagonal(NamedTuple):
    basis: Array  # Q'
    diagonal: Array
    band: Array  # the entries next to the diagonal


def tridiagonalise(matrix: Array, control: Control) -> Tridiagonal:
    """Reduce a symmetric matrix, which is overwritten."""
    size = len(matrix)
    diagonal, band, scales = np.zeros((3, size))
    done = 0
    while size - done > LARGEST_IN_FOREGROUND:
        rest = matrix[done:, done:]
        interruptibly(functools.partial(_reduce_panel, rest, band[done:], scales[done:]), size, control)
        done += _REDUCED_PER_PANEL
    diagonal[:done] = matrix.diagonal()[:done]
    rest = matrix[done:, done:]
    interruptibly(lambda: _in_one_call("dsytrd", rest, diagonal[done:], band[done:], scales[done:]), size, control)
    return Tridiagonal(_basis(matrix, scales, control), diagonal, band[:-1])


def _in_one_call(name: str, matrix: Array, *arrays: Array) -> None:
    work = np.empty(_WORK_PER_ROW * len(matrix))
    call("lapack", name, "L", len(matrix), matrix, *arrays, work, len(work), np.zeros(1, np.intc))


def _reduce_panel(matrix: Array, band: Array, scales: Array) -> None:
    """Reduce the first rows, and update the rest of the matrix."""
    size = len(matrix)
    count = _REDUCED_PER_PANEL
    updates = np.empty((count, size))
    call("lapack", "dlatrd", "L", size, count, matrix, band, scales, updates)
    reflectors = matrix[:count, count:]
    call(
        "blas",
        "dsyr2k",
        "L",
        "N",
        size - count,
        count,
        -1.0,
        reflectors,
        updates[:, count:],
        1.0,
        matrix[count:, count:],
    )


def _basis(reflectors: Array, scales: Array, control: Control) -> Array:
    """Multiply the reflectors together, from the last, which touches the fewest rows."""
    size = len(reflectors)
    if size <= LARGEST_IN_FOREGROUND:
        interruptibly(lambda: _in_one_call("dorgtr", reflectors, scales), size, control)
        return reflectors
    basis = np.eye(size)
    for first in reversed(range(0, size - 1, _APPLIED_PER_PANEL)):
        panel = slice(first, min(first + _APPLIED_PER_PANEL, size - 1))
        rest = slice(first + 1, None)
        reflect = functools.partial(_reflect, reflectors[panel, rest], scales[panel], basis[rest, rest])
        interruptibly(reflect, size, control)
    return basis


def _reflect(reflectors: Array, scales: Array, target: Array) -> None:
    count, size = reflectors.shape
    triangle = np.zeros((count, count))
    work = np.empty((count, size))
    call("lapack", "dlarft", "F", "C", size, count, reflectors, scales, triangle)
    call("lapack", "dlarfb", "L", "N", "F", "C", size, size, count, reflectors, triangle, target, work)
