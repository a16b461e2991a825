"""Inverses and rough inverses of a Hessian, which the Newton and ridge solvers share."""

from __future__ import annotations

import numpy as np

from widemargin.gram.bands import bands
from widemargin.gram.blocked import cholesky, cholesky_solve
from widemargin.gram.design import Design
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.cg import Operator

_SAMPLE_PER_FEATURE = 10  # rows, which estimate the moments well enough to precondition
_FEWEST_SAMPLED_FEATURES = 100  # added to the width, as a narrow sample is cheap but noisy
_ROWS_PER_SAMPLED_ROW = 20  # so large a sample costs little beside the products with all rows
_JITTERS = 1e-14, 1e-11, 1e-8, 1e-5, 1e-2  # added to a unit diagonal, in turn, until rounding allows a factor


def factorised(matrix: Array) -> Operator:
    """Return a solver for a positive semi-definite matrix, whose rows may differ wildly in scale."""
    size = len(matrix)
    scale = 1 / np.sqrt(matrix.diagonal().clip(min=1e-300))[:, None]
    unit = np.empty((size, size))
    for jitter in (*_JITTERS, size):  # the last makes the diagonal dominant
        for band in bands(size, size):
            rows = np.multiply(matrix[band], scale[band], out=unit[band])
            rows *= scale.T
        np.fill_diagonal(unit, 1 + jitter)
        if size and cholesky(unit):
            return lambda target: scale * cholesky_solve(unit, scale * target)
    return lambda target: scale * scale * target


def add_to_diagonal(matrix: Array, values: Array | float) -> None:
    matrix.flat[:: len(matrix) + 1] += values


def masking_intercept(moments: Array, fit_intercept: bool) -> Array:
    """Without an intercept, clear its row and column in place."""
    if not fit_intercept:
        moments[-1] = 0
        moments[:, -1] = 0
    return moments


def sample_size(design: Design) -> int:
    return max(_SAMPLE_PER_FEATURE * (design.width + _FEWEST_SAMPLED_FEATURES), design.rows // _ROWS_PER_SAMPLED_ROW)


def sampled_moments(design: Design, weights: Array) -> Array:
    """Estimate the moments from rows drawn in proportion to their weights."""
    count = sample_size(design)
    if np.count_nonzero(weights) <= count:
        return design.moments(weights)
    running = np.cumsum(weights)
    total = running[-1]
    drawn = np.searchsorted(running, (np.arange(count) + 0.5) / count * total)
    rows, repeats = np.unique(drawn, return_counts=True)
    return design.take(rows).moments(repeats * (total / count))


def block_diagonal(design: Design, curvature: Array, penalty: Array, fit_intercept: bool) -> Operator:
    """A preconditioner that treats each output on its own. ``penalty`` has a column for each, or one for all."""

    def factorise(output: int) -> Operator:
        moments = masking_intercept(sampled_moments(design, curvature[:, output]), fit_intercept)
        add_to_diagonal(moments, penalty[:, output % penalty.shape[1]])
        return factorised(moments)

    blocks = parallel_map(factorise, range(curvature.shape[1]))
    return lambda residual: np.hstack([block(residual[:, [output]]) for output, block in enumerate(blocks)])
