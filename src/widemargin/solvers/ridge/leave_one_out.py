"""Exact leave-one-out errors of ridge regression, for many values of alpha from one factorisation.

With ``K = Q T Q'`` and ``T`` tridiagonal, each alpha costs only ``n^2``. That skips the slower half of an
eigendecomposition. A row's held-out error is its coefficient over its entry on the diagonal of the inverse.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, solve_banded

from widemargin.errors import InvalidKernelError
from widemargin.gram import blocked
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint, in_slices
from widemargin.solvers.ridge.factorisation import kernel_matrix, weighted_matrix
from widemargin.solvers.ridge.problem import Ridge
from widemargin.solvers.ridge.tridiagonal import Tridiagonal, tridiagonalise

# Shares of the largest eigenvalue.
_MOST_NEGATIVE_EIGENVALUE = 1e-10  # more is not rounding
_LEAST_ALPHA = 1e-14  # less is lost in it
_SECONDS_PER_ENTRY = 5e-10  # of the basis, in the recurrence for one alpha


def leave_one_out(gram: Gram, ridge: Ridge, alphas: Array, control: Control) -> tuple[Array, Array]:
    """Return the held-out errors and the coefficients, both as ``[row, target, alpha]``.

    A weight counts repeats, so one unit is left out.
    """
    roots = np.sqrt(ridge.weights)
    reduced = tridiagonalise(weighted_matrix(kernel_matrix(gram), roots), control)
    _require_solvable(reduced, alphas.min())
    centred = ridge.targets - ridge.mean(ridge.targets)
    solved = _solve(reduced, alphas, roots * np.hstack([centred, np.ones_like(roots)]))
    coefficients = solved[:, :-1]
    inverse_diagonals = _inverse_diagonals(reduced, alphas)[:, None]
    roots = roots[:, None]
    if ridge.fit_intercept:  # restrict the inverse to coefficients that sum to zero
        of_ones = solved[:, -1:]
        share = of_ones / (roots * of_ones).sum(axis=0)
        coefficients = coefficients - share * (roots * coefficients).sum(axis=0)
        inverse_diagonals = inverse_diagonals - share * of_ones
    left_out = np.minimum(1.0, 1 / ridge.weights[:, None])
    errors = coefficients / roots / (left_out * inverse_diagonals + (1 - left_out) / alphas)
    return errors, coefficients * roots


def _require_solvable(reduced: Tridiagonal, alpha: float) -> None:
    def eigenvalue(rank: int) -> float:
        return eigvalsh_tridiagonal(reduced.diagonal, reduced.band, "i", (rank, rank))[0]

    largest = eigenvalue(len(reduced.diagonal) - 1)
    if eigenvalue(0) < -max(_MOST_NEGATIVE_EIGENVALUE * largest, alpha / 2):
        raise InvalidKernelError
    if alpha < _LEAST_ALPHA * largest:
        raise ValueError(
            f"alpha={alpha:g} is lost in rounding beside the kernel's values. If a feature is very large, scale it, "
            f"for example with StandardScaler. Or keep alphas above {2 * _LEAST_ALPHA * largest:.0e}."
        )


def _solve(reduced: Tridiagonal, alphas: Array, targets: Array) -> Array:
    """Solve with the matrix plus each alpha. Return ``[row, target, alpha]``."""
    basis, diagonal, band = reduced
    rotated = blocked.product(basis, targets)
    solved = np.empty((*targets.shape, len(alphas)))
    for at, alpha in enumerate(alphas):
        checkpoint()
        banded = np.array([np.append(0, band), diagonal + alpha, np.append(band, 0)])
        solved[:, :, at] = solve_banded((1, 1), banded, rotated)
    return blocked.product(basis.T, solved.reshape(len(basis), -1)).reshape(solved.shape)


def _inverse_diagonals(reduced: Tridiagonal, alphas: Array) -> Array:
    """The diagonal of the inverse of the matrix plus each alpha, as ``[row, alpha]``."""
    basis, diagonal, band = reduced
    size = len(basis)
    alphas = alphas.copy()  # contiguous and writable, so that one compiled signature serves
    result = np.empty((size, len(alphas)))

    def fill(part: slice) -> None:
        solved, totals = np.zeros((2, len(alphas), part.stop - part.start))
        _run_recurrence(basis, part.start, diagonal, band, alphas, np.ones(len(alphas)), solved, totals)
        result[part] = totals.T

    in_slices(fill, size, size * size * len(alphas) * _SECONDS_PER_ENTRY)
    return result


@jit
def _run_recurrence(
    basis: Array, first: int, diagonal: Array, band: Array, alphas: Array, pivots: Array, solved: Array, totals: Array
) -> None:
    """With ``T + alpha = L D L'``, add ``q' inverse(T + alpha) q`` to ``totals``, for the columns from ``first``."""
    for i in range(len(diagonal)):
        row = basis[i, first:]
        link = band[i - 1] if i else 0.0
        for a in range(len(alphas)):
            multiplier = link / pivots[a]
            pivots[a] = diagonal[i] + alphas[a] - multiplier * link
            reciprocal = 1 / pivots[a]
            latest = solved[a]
            total = totals[a]
            for j in range(len(total)):
                latest[j] = row[j] - multiplier * latest[j]
                total[j] += latest[j] * latest[j] * reciprocal
