"""A preconditioner for rows that share a few strong directions, as images and embeddings do.

It is a diagonal plus each output's own Hessian within those directions. Only the speed of conjugate gradients
depends on it, so a rough idea of the directions will do.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.gram.design import DenseDesign, Design
from widemargin.runtime.arrays import Array
from widemargin.solvers.cg import Operator
from widemargin.solvers.linear.problem import LinearProblem

RANK = 32  # more directions hardly save another step
DIAGONAL_SHARE = 0.05  # the full diagonal would undo the clustering that the penalty gives wide data's eigenvalues
_SAMPLE = 1000  # rows, which show the strong directions well enough
_POWER_STEPS = 3  # they turn random directions into strong ones
_GLANCE = 64  # rows, whose 2,000 angles tell how many dimensions the rows fill
_MOST_DIMENSIONS = 8 * RANK  # if they fill more, the leading directions are too small a part of them
_MOST_FILLED_SHARE = 0.5  # of the features: noise fills them all, and has no strong directions
_FEWEST_ROWS = 8 * RANK  # on fewer, finding the directions costs more than it saves
_LEAST_ENTRIES = 2 * RANK  # of a row and of a column: with fewer, the basis costs as much to apply as the data
_LEAST_REMAINDER = 1e-3  # of a feature's mean square: the basis is too rough to explain more


class _Directions(NamedTuple):
    centre: Array  # what is subtracted from the rows, which the intercept makes up for
    basis: Array  # [feature, direction], orthonormal
    coordinates: DenseDesign  # of the rows
    remainders: Array  # the mean square of each feature, outside the basis


def _spaced(design: Design, most: int) -> Design:
    return design.take(np.arange(0, design.rows, 1 + design.rows // most))


def has_leading_directions(design: Design) -> bool:
    """Whether the preconditioner will pay. The mean squared cosine of two rows is 1 over the dimensions they fill."""
    if design.rows < _FEWEST_ROWS or design.entries < _LEAST_ENTRIES * max(design.rows, design.width):
        return False
    X = _spaced(design, _GLANCE).X.astype(np.float64)
    products = X @ X.T
    squares = np.square(products.toarray() if sp.issparse(products) else products)
    lengths = np.sqrt(squares.diagonal())
    own = squares.trace()
    dimensions = min(_MOST_DIMENSIONS, _MOST_FILLED_SHARE * design.width)
    return bool(dimensions * (squares.sum() - own) > lengths.sum() ** 2 - own)


def _directions_around(design: Design, centre: Array) -> _Directions:
    sample = _spaced(design, _SAMPLE)
    basis = np.random.default_rng(0).normal(size=(design.width, RANK))
    for _ in range(_POWER_STEPS):
        scores = sample.times(basis) - centre @ basis
        image = sample.transposed_times(scores) - np.outer(centre, scores.sum(axis=0))
        basis = np.ascontiguousarray(np.linalg.qr(image)[0])
    coordinates = design.times(basis) - centre @ basis
    squares = design.squares_times(np.full((design.rows, 1), 1 / design.rows))[:, 0]
    spreads = np.abs(squares - centre**2)
    inside = ((basis @ (coordinates.T @ coordinates)) * basis).sum(axis=1) / design.rows
    remainders = np.maximum(spreads - inside, _LEAST_REMAINDER * spreads)
    return _Directions(centre, basis, DenseDesign(coordinates), remainders)


def _around_the_mean(design: Design) -> _Directions:
    return _directions_around(design, design.transposed_times(np.full((design.rows, 1), 1 / design.rows))[:, 0])


def _around_zero(design: Design) -> _Directions:
    return _directions_around(design, np.zeros(design.width))


def in_leading_directions(problem: LinearProblem, curvature: Array, penalty: Array) -> Operator:
    """``curvature`` and ``penalty`` have a column for each output. The intercept is one more direction."""
    directions = _around_the_mean if problem.fit_intercept else _around_zero
    centre, basis, coordinates, remainders = problem.design.derived(directions)
    hessians = np.array([coordinates.moments(weights) for weights in curvature.T])
    # The basis is rough, so the strong directions are brought down only to the weakest of them, not to the penalty.
    levels = np.linalg.eigvalsh(hessians[:, :-1, :-1])[:, 0]
    diagonal = DIAGONAL_SHARE * np.outer(np.append(remainders, 1.0), curvature.sum(axis=0))
    np.maximum(diagonal[:-1], levels, out=diagonal[:-1])
    freedom = 1 / (penalty + diagonal)
    freedom[-1] *= problem.fit_intercept
    bordered = np.zeros((len(basis) + 1, RANK + 1))
    bordered[:-1, :-1] = basis
    bordered[-1, -1] = 1
    overlaps = np.array([bordered.T * own @ bordered for own in freedom.T])
    cores = np.linalg.solve(hessians @ overlaps + np.eye(RANK + 1), hessians)  # Woodbury's, for singular Hessians too

    def precondition(residual: Array) -> Array:
        centred = residual.copy()
        centred[:-1] -= centre[:, None] * residual[-1]
        within = cores @ ((freedom * centred).T @ bordered)[:, :, None]
        result = freedom * (centred - bordered @ within[:, :, 0].T)
        result[-1] -= centre @ result[:-1]
        return result

    return precondition
