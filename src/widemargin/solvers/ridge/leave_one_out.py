"""Exact leave-one-out errors of ridge regression, for many values of alpha from one factorisation.

With ``K = Q T Q'`` and ``T`` tridiagonal, each alpha costs only ``n^2``. That skips the dearer half of an
eigendecomposition.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, solve_banded

from widemargin.backends.cpu.lapack import on_symmetric
from widemargin.errors import InvalidKernelError
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices
from widemargin.solvers.ridge.solve import Ridge, interruptibly, weighted_matrix


def _tridiagonalise(matrix: Array) -> tuple[Array, Array, Array]:
    """Return ``Q'`` in the place of ``matrix``, and the diagonal and the band below it of ``T``."""
    diagonal, band, reflectors = np.zeros((3, len(matrix)))
    work = np.empty(128 * len(matrix)), np.array([128 * len(matrix)], np.intc)
    on_symmetric("dsytrd", matrix, diagonal, band, reflectors, *work)
    on_symmetric("dorgtr", matrix, reflectors, *work)
    return matrix, diagonal, band[:-1]


@jit
def _add_inverse_diagonals(basis: Array, first: int, diagonal: Array, band: Array, alphas: Array, state: Any) -> None:
    """Run the recurrence of ``T + alpha = L D L'`` down the columns of ``basis`` that start at ``first``."""
    solved, totals, pivots = state
    for i in range(len(diagonal)):
        row, link = basis[i, first:], band[i - 1] if i else 0.0
        for a in range(len(alphas)):
            multiplier = link / pivots[a]
            pivots[a] = diagonal[i] + alphas[a] - multiplier * link
            inverse, previous, total = 1 / pivots[a], solved[a], totals[a]
            for j in range(len(total)):
                previous[j] = row[j] - multiplier * previous[j]
                total[j] += previous[j] * previous[j] * inverse


def leave_one_out(gram: Gram, ridge: Ridge, alphas: Array, control: Control) -> tuple[Array, Array]:
    """Return the held-out errors and the coefficients, both as ``[row, target, alpha]``.

    A weight counts repeats, so one unit is left out.
    """
    root, size = np.sqrt(ridge.weights), gram.size
    basis, diagonal, band = interruptibly(_tridiagonalise, weighted_matrix(gram, root), control)
    least, most = (eigvalsh_tridiagonal(diagonal, band, "i", (end, end))[0] for end in (0, size - 1))
    if least < -max(1e-10 * most, alphas.min() / 2):
        raise InvalidKernelError
    if alphas.min() < 1e-14 * most:
        raise ValueError(f"alpha={alphas.min():g} is lost in rounding. Keep alphas above {2e-14 * most:.0e}.")
    sides = basis @ (root * np.hstack([ridge.targets - ridge.mean(ridge.targets), np.ones_like(root)]))
    bands = ([np.append(0, band), diagonal + alpha, np.append(band, 0)] for alpha in alphas)
    rotated = np.stack([solve_banded((1, 1), np.array(rows), sides) for rows in bands], axis=2)
    solved, inverse = (basis.T @ rotated.reshape(size, -1)).reshape(rotated.shape), np.empty((size, 1, len(alphas)))

    def fill(part: slice) -> None:
        state = (*np.zeros((2, len(alphas), part.stop - part.start)), np.ones(len(alphas)))
        _add_inverse_diagonals(basis, part.start, diagonal, band, alphas.copy(), state)
        inverse[part, 0] = state[1].T

    in_slices(fill, size, size * size * len(alphas) * 5e-10)
    coefficients, lift, root = solved[:, :-1], solved[:, -1:], root[:, None]
    if ridge.fit_intercept:
        share = lift / (root * lift).sum(axis=0)
        coefficients, inverse = coefficients - share * (root * coefficients).sum(axis=0), inverse - share * lift
    left_out = np.minimum(1.0, 1 / ridge.weights[:, None])
    return coefficients / root / (left_out * inverse + (1 - left_out) / alphas), coefficients * root
