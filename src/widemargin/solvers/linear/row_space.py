"""Under an L2 penalty the weights lie in the span of the rows, so a few long rows make a small problem."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.gram import blocked
from widemargin.gram.design import DenseDesign, Design
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.linear.incumbent import Incumbent
from widemargin.solvers.linear.newton import Newton
from widemargin.solvers.linear.problem import LinearProblem

_SMALLEST_PIVOT = 1e-13  # of the largest: the rows' dot products have no digits below it
_HEADROOM = 0.9  # of the aim, as the way back to the features rounds a little


class _Span(NamedTuple):
    """``X[pivots].T @ whitening`` is an orthonormal basis, in which the rows have these ``coordinates``."""

    coordinates: Design
    pivots: Array
    whitening: Array


def _span(design: Design) -> _Span | None:
    products = blocked.row_products(design.X)
    if not np.isfinite(products).all():
        return None
    factor = blocked.pivoted_cholesky(lambda down, across: products[down, across], design.rows, _SMALLEST_PIVOT)
    if not len(factor.pivots):
        return None
    whitening = blocked.inverse_of_upper(factor.upper)
    coordinates = blocked.product(products[:, factor.pivots], whitening, is_right_upper=True)
    return _Span(DenseDesign(np.ascontiguousarray(coordinates)), factor.pivots, whitening)


def solve_in_row_space(problem: LinearProblem, best: Incumbent, control: Control, aim: float) -> None:
    """Offer ``best`` the small problem's solution. It is judged on the rows themselves, as their products round."""
    design = problem.design
    span = design.derived(_span)
    if span is None:
        return
    # The loss stiffens as it is solved. If this falls short, the next method must find it as soft as it began.
    small = replace(problem, design=span.coordinates, loss=copy.deepcopy(problem.loss))
    found = Incumbent(small.first_theta(), best.beta, history=best.history)
    Newton(small, found, control).run(_HEADROOM * aim)
    coefficients = np.zeros(found.beta.shape)
    coefficients[span.pivots] = span.whitening @ found.theta[:-1]
    theta = np.vstack([design.transposed_times(coefficients), found.theta[-1]])
    best.iterations = found.iterations
    best.limit = found.limit
    best.note_step(theta, found.beta)
    best.offer(theta, problem.primal(theta, problem.scores(theta)), found.beta, problem.dual(found.beta))
