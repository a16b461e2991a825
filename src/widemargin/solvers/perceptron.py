"""The perceptron's passes: on a row with ``y f(x) <= 0``, add ``y`` to its coefficient and to the intercept."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.backends.cpu.sparse import Csr, add_row, row_dot
from widemargin.gram.bands import bands
from widemargin.gram.base import Gram
from widemargin.gram.square import Square, Workspace, compute_row
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint

_BLOCK = 1024  # rows visited in one compiled call, whose kernel values take 8 MiB


@jit
def _visit_block(square: Square, scores: Array, signs: Array, wrong: Array) -> None:
    for row in range(len(signs)):
        sign = signs[row]
        wrong[row] = sign * scores[row] <= 0
        if wrong[row]:
            if square.slots[row] < 0:
                compute_row(square, row)
            values = square.values[square.slots[row], row:]
            later = scores[row:]
            for other in range(len(later)):
                later[other] += sign * (values[other] + 1)  # the 1 is the intercept's change


def kernel_passes(gram: Gram, signs: Array, scores: Array) -> Iterator[Array]:
    """Yield the rows that each pass gets wrong, starting from these ``scores``.

    A block's scores are brought up to date only when its turn comes, with the mistakes since its last one.
    """
    blocks = np.array_split(np.arange(gram.size), math.ceil(gram.size / _BLOCK))
    scores = scores.copy()
    wrong = np.zeros(gram.size, np.bool_)
    workspace = Workspace()
    square = None
    while True:
        for rows in blocks:
            checkpoint()
            part = slice(rows[0], rows[-1] + 1)
            recent = wrong.nonzero()[0]
            scores[part] += gram.matvec(rows, recent, signs[recent]) + signs[recent].sum()
            if square is None or len(blocks) > 1:  # an only block keeps its values from pass to pass
                square = gram.square(rows, workspace)
            _visit_block(square, require_finite(scores[part]).copy(), signs[part], wrong[part])
        yield wrong.nonzero()[0]


@jit
def _visit_rows(X: Csr, signs: Array, plane: Array, wrong: Array) -> None:
    for row in range(len(signs)):
        wrong[row] = not signs[row] * (row_dot(X, row, plane) + plane[-1]) > 0
        if wrong[row]:
            add_row(X, row, signs[row], plane)
            plane[-1] += signs[row]


def _sparse_bands(X: Matrix) -> list[tuple[slice, Csr]]:
    """Dense rows become sparse too, so that both forms sum in one order and make the same mistakes."""
    if not sp.issparse(X):
        return [(band, Csr.of(sp.csr_array(X[band], dtype=np.float64))) for band in bands(*X.shape)]
    rows = Csr.of(sp.csr_array(X, dtype=np.float64))
    return [(band, rows.rows(band)) for band in bands(X.shape[0], X.size / X.shape[0])]


def linear_passes(X: Matrix, signs: Array, plane: Array) -> Iterator[Array]:
    """The same for the linear kernel, on the weights and intercept in ``plane``: the classic perceptron."""
    parts = _sparse_bands(X)
    wrong = np.zeros(len(signs), np.bool_)
    while True:
        for band, rows in parts:
            checkpoint()
            _visit_rows(rows, signs[band], plane, wrong[band])
        yield wrong.nonzero()[0]
