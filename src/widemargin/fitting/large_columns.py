"""The linear kernel on columns so large, such as Unix times, that the dual alone cannot hold the solution.

Such a column's weight is tiny, and is what is left when ``sum(beta * column)`` cancels, so rounding swamps it. Here
the plane ``w`` is kept beside ``beta`` instead, by the proximal point method (Rockafellar, 1976). Each round solves
the same dual with the large columns scaled down, which is the primal with their weights held near the last round's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from widemargin.gram.linear import LinearGram
from widemargin.runtime.arrays import Array, Matrix, inner
from widemargin.runtime.control import Control
from widemargin.solvers.dual.entry import solve
from widemargin.solvers.problem import Point, Problem, Start, fill

_FIRST_SIZE = 10.0  # of an ordinary column's: large enough that the penalty hardly holds the weight back
_TOO_LARGE = 1e3  # times that: the dual's rounding, which grows with the square, then nears the default tol
_GROWTH = 10.0
_MISMATCH = 1e-3  # times tol: the share of the objective that `w != X'beta` may add to the duality gap


def column_sizes(gram: LinearGram) -> Array:
    return np.sqrt(gram.design.squares_times(np.ones((gram.size, 1)))[:, 0] / gram.size)


def _first_size(problem: Problem, sizes: Array) -> float:
    """A margin that is relative has no unit but the other columns. Otherwise the cost sets one."""
    if problem.relative:
        return _FIRST_SIZE * float(np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    return _FIRST_SIZE / float(np.mean(problem.upper - problem.lower)) ** 0.5


def may_have_large_columns(X: Matrix, cost: float) -> bool:
    """A quick look, before there is a problem to ask `has_large_columns` about. An infinite cost always may."""
    values = X.data if sp.issparse(X) else X
    largest = float(max(values.max(initial=0), -values.min(initial=0)))
    return not largest * max(cost, 1.0) ** 0.5 < _TOO_LARGE


def has_large_columns(gram: LinearGram, problem: Problem) -> bool:
    if problem.sums.sum() != 0 or not gram.diagonal().any():  # without a zero sum nothing cancels, and w is large too
        return False
    sizes = column_sizes(gram)
    return bool(0 < _TOO_LARGE * _first_size(problem, sizes) < sizes.max())


def solve_with_plane(
    gram: LinearGram, problem: Problem, control: Control, solve_first: Callable[[LinearGram, Control], Point]
) -> Point:
    """Return a point with a ``plane``, from which its scores come."""
    X, sizes = gram.design.X, column_sizes(gram)
    size = _first_size(problem, sizes)
    plane = np.zeros(len(sizes))
    best: Point | None = None
    while True:
        scales = size / np.maximum(sizes, size)
        scaled = LinearGram(X @ sp.diags_array(scales) if sp.issparse(X) else X * scales)
        held = (1 - scales**2) * plane
        if best is None:
            point = solve_first(scaled, control.part(0.5, tol=control.tol / 2))
        else:
            around = problem._replace(target=problem.gradient(gram.design.times(held[:, None])[:, 0]))
            limits = control.part(
                0.0, tol=control.tol / 2, max_iter=control.limits.max_iter - best.iterations, separable=True
            )
            point = solve(scaled, around, Start(fill(problem, best.beta)), limits).after(best)
            if point.status != "converged":
                return replace(best, status=point.status, iterations=point.iterations)
        coefficients = problem.by_row(point.beta)[:, None]
        plane = held + scales * scaled.design.transposed_times(coefficients)[:, 0]
        best = replace(point, scores=gram.design.times(plane[:, None])[:, 0], plane=plane, direct=None, errors=0.0)
        mismatch = plane - gram.design.transposed_times(coefficients)[:, 0]
        objective = inner(problem.target, point.beta) - inner(plane, plane) / 2
        is_settled = inner(mismatch, mismatch) / 2 <= _MISMATCH * control.tol * abs(objective)
        if is_settled or size >= sizes.max() or point.status != "converged":
            return best
        size *= _GROWTH
