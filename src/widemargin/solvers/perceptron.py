"""The perceptron's passes: on a row with ``y f(x) <= 0``, add ``y`` to its coefficient and to the intercept."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.backends.cpu.sparse import Csr, add_row, row_dot
from widemargin.gram.base import Gram
from widemargin.gram.square import Square, Workspace, compute_row
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint

_BLOCK = 1024


@jit
def _visit_block(square: Square, scores: Array, signs: Array, wrong: Array) -> None:
    for row in range(len(signs)):
        wrong[row] = signs[row] * scores[row] <= 0
        if wrong[row]:
            if square.slots[row] < 0:
                compute_row(square, row)
            sign, values, later = signs[row], square.values[square.slots[row], row:], scores[row:]
            for other in range(len(later)):
                later[other] += sign * (values[other] + 1)


def kernel_passes(gram: Gram, signs: Array, scores: Array) -> Iterator[Array]:
    """Yield the rows that each pass gets wrong, starting from these ``scores``.

    A block's scores are brought up to date only when its turn comes, with the mistakes since its last one.
    """
    blocks = np.array_split(np.arange(gram.size), -(-gram.size // _BLOCK))
    scores, workspace, square = scores.copy(), Workspace(), None
    wrong = np.zeros(gram.size, np.bool_)
    while True:
        for rows in blocks:
            checkpoint()
            recent, part = wrong.nonzero()[0], slice(rows[0], rows[-1] + 1)
            scores[part] += gram.matvec(rows, recent, signs[recent]) + signs[recent].sum()
            square = gram.square(rows, workspace) if square is None or len(blocks) > 1 else square
            _visit_block(square, require_finite(scores[part]).copy(), signs[part], wrong[part])
        yield wrong.nonzero()[0]


@jit
def _visit_rows(X: Csr, signs: Array, plane: Array, wrong: Array) -> None:
    for row in range(len(signs)):
        wrong[row] = not signs[row] * (row_dot(X, row, plane) + plane[-1]) > 0
        if wrong[row]:
            add_row(X, row, signs[row], plane, X.starts[row])
            plane[-1] += signs[row]


def linear_passes(X: Matrix, signs: Array, plane: Array) -> Iterator[Array]:
    """The same for the linear kernel, on the weights and intercept in ``plane``: the classic perceptron."""
    rows, wrong = Csr.of(sp.csr_array(X, dtype=np.float64)), np.zeros(len(signs), np.bool_)
    while True:
        _visit_rows(rows, signs, plane, wrong)
        yield wrong.nonzero()[0]
