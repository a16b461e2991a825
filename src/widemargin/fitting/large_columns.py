"""The linear kernel on columns so large, such as Unix times, that the dual alone cannot hold the solution.

Such a column's weight is tiny, and is what is left when ``sum(beta * column)`` cancels, so rounding swamps it. Here
the plane ``w`` is kept beside ``beta`` instead, by the proximal point method (Rockafellar, 1976). Each round solves
the same dual with the large columns scaled down, which is the primal with their weights held near the last round's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.looping import solve
from widemargin.gram.linear import LinearGram
from widemargin.runtime.arrays import inner
from widemargin.runtime.control import Control
from widemargin.solvers.feasibility import feasible
from widemargin.solvers.problem import Point, Problem, Start

_GROWTH = 10.0  # of the scaled columns, each round: the violation then starts at only a hundred times tol
_MISMATCH = 1e-3  # times tol: the share of the objective that `w != X'beta` may add to the duality gap


def solve_with_plane(
    gram: LinearGram, problem: Problem, control: Control, solve_first: Callable[[LinearGram, Control], Point]
) -> Point:
    """Return a point with a ``plane``, from which its scores come."""
    sizes = gram.column_sizes
    size = plan.first_column_size(problem, sizes)
    plane = np.zeros(len(sizes))
    strict = control.part(1.0, tol=control.tol / 2)  # which leaves room for the plane's own rounding
    best: Point | None = None
    while True:
        scales = size / np.maximum(sizes, size)
        scaled = gram.scaled(scales)
        held = (1 - scales**2) * plane
        if best is None:
            point = solve_first(scaled, strict)
        else:
            around = problem._replace(target=problem.gradient(gram.scores_of(held)))
            start = Start(feasible(problem, best.beta))
            point = solve(scaled, around, start, strict.after(best.effort.iterations, 0.0), is_separable=True)
            point = replace(point, effort=best.effort.then(point.effort))
            if point.status != "converged":
                return replace(best, status=point.status, effort=point.effort)
        coefficients = problem.by_row(point.beta)
        plane = held + scales * scaled.plane(coefficients)
        best = replace(point, scores=gram.scores_of(plane), plane=plane, errors=0.0)
        mismatch = plane - gram.plane(coefficients)
        objective = inner(problem.target, point.beta) - inner(plane, plane) / 2
        is_settled = inner(mismatch, mismatch) / 2 <= _MISMATCH * control.tol * abs(objective)
        if is_settled or size >= sizes.max() or point.status != "converged":
            return best
        size *= _GROWTH
