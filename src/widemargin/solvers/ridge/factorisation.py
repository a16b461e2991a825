"""The inverse of ``K + alpha / weights``, from the whole kernel matrix."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dgecon, dgetrf, dgetrs

from widemargin.gram.bands import bands
from widemargin.gram.base import Gram
from widemargin.gram.blocked import cholesky, cholesky_solve
from widemargin.gram.square import Workspace
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.memory import require_room
from widemargin.solvers.cg import Operator
from widemargin.solvers.preconditioners import add_to_diagonal
from widemargin.solvers.ridge.long_calls import interruptibly
from widemargin.solvers.ridge.problem import Ridge

_BYTES_PER_ENTRY = 32.0  # the matrix, and the three of its size that an eigendecomposition needs
_LARGEST_KEPT = 2000  # rows: their values take 32 MB, and spare computing them again for the residual
_LEAST_RECIPROCAL_CONDITION = 1e-13  # below it a solve keeps under three digits
_EIGENVALUE_ROUNDING = 1e-15  # of the largest, times the root of the size


def kernel_matrix(gram: Gram) -> Array:
    return gram.filled(np.arange(gram.size), Workspace()).values[:, : gram.size]


def weighted_matrix(values: Array, roots: Array) -> Array:
    """The kernel matrix, with each row and each column multiplied by its entry in the column ``roots``."""
    matrix = np.empty(values.shape)
    for band in bands(*values.shape):
        rows = np.multiply(values[band], roots[band], out=matrix[band])
        rows *= roots.T
    return matrix


def exact_inverse(gram: Gram, ridge: Ridge, control: Control) -> tuple[Operator, Array | None]:
    """Return the inverse, and the kernel matrix too if it is small enough to keep.

    With an intercept, this is the inverse only on coefficients that sum to zero.
    """
    size = gram.size
    what = f"An exact fit of {size:,} rows with alpha=0, or with a kernel that is not valid,"
    require_room(_BYTES_PER_ENTRY * size**2, what, "Use a positive alpha and a valid kernel.")
    roots = np.sqrt(ridge.weights)
    values = kernel_matrix(gram)
    matrix = weighted_matrix(values, roots)
    kept = values if size <= _LARGEST_KEPT else None
    del values
    if ridge.fit_intercept:  # adding a constant to the kernel then changes no solution, and may make it definite
        constant = matrix.diagonal().mean() / ridge.weights.mean()
        for band in bands(size, size):
            matrix[band] += constant * roots[band] * roots.T
    solve = _inverse(matrix, ridge.alpha, control)
    return (lambda target: roots * solve(roots * target)), kept


def _inverse(matrix: Array, alpha: float, control: Control) -> Operator:
    """Invert ``matrix + alpha I``, which replaces it, by the cheapest factorisation that is sound."""
    size = len(matrix)
    scale = matrix.diagonal().max()
    add_to_diagonal(matrix, alpha)
    factor = np.empty((size, size))
    for band in bands(size, size):
        factor[band] = matrix[band]
    control.progress.report(0.0, "factorising")
    with blas.single_threaded():
        is_definite = cholesky(factor)
    if is_definite and factor.diagonal().min() ** 2 > _LEAST_RECIPROCAL_CONDITION * scale:
        return lambda target: cholesky_solve(factor, target)
    factor = np.empty((0, 0))  # the next factorisation needs its memory
    # Singular, or the kernel is not valid. The closed form may still exist.
    solve = None if is_definite else interruptibly(lambda: _inverse_by_lu(matrix), size, control)
    return solve or _pseudo_inverse(matrix, control)


def _inverse_by_lu(matrix: Array) -> Operator | None:
    lower_upper, pivots, _ = dgetrf(matrix)
    reciprocal_condition, _ = dgecon(lower_upper, np.abs(matrix).sum(axis=0).max())
    if reciprocal_condition > _LEAST_RECIPROCAL_CONDITION:
        return lambda target: dgetrs(lower_upper, pivots, target)[0]
    return None


def _pseudo_inverse(matrix: Array, control: Control) -> Operator:
    values, vectors = interruptibly(lambda: np.linalg.eigh(matrix), len(matrix), control)
    is_sound = np.abs(values) > _EIGENVALUE_ROUNDING * len(matrix) ** 0.5 * np.abs(values).max()
    values = values[is_sound, None]
    vectors = vectors[:, is_sound]
    return lambda target: vectors @ (vectors.T @ target / values)
