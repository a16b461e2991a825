"""One dual problem, from its formulation to a point: the beginning that the planner picks, and then the loop."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.large_columns import solve_with_plane
from widemargin.fitting.looping import solve
from widemargin.fitting.pilots import plain_start, solve_after_pilots
from widemargin.fitting.plan import Beginning
from widemargin.fitting.primal import solve_after_the_primal
from widemargin.fitting.salvage import salvaged
from widemargin.gram.base import Gram
from widemargin.gram.linear import LinearGram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.feasibility import feasible
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.problem import Point, Start


def solve_problem(
    gram: Gram,
    formulation: Formulation,
    warm: Array | None,
    control: Control,
    share: float,
    *,
    may_scale: bool = True,
) -> tuple[Point, str]:
    """Return the point and its route. ``warm`` are coefficients, and ``share`` is this problem's part of the fit."""
    problem = formulation.problem
    budget = control.limits.budget
    is_warm = warm is not None and bool(warm.any())
    beginning = plan.for_beginning(gram, formulation, budget, is_warm=is_warm, may_scale=may_scale)
    loop = plan.for_loop(gram, problem, control)

    def route_to(point: Point) -> str:
        return ", then ".join(filter(None, [beginning.value, loop.describe(is_stored=point.store is not None)]))

    if beginning is Beginning.PLANE:
        assert isinstance(gram, LinearGram)

        def solve_first(scaled: LinearGram, part: Control) -> Point:
            return solve_problem(scaled, formulation, None, part, share, may_scale=False)[0]

        point = solve_with_plane(gram, problem, control, solve_first)
        return point, route_to(point)

    if beginning is Beginning.PRIMAL:
        assert isinstance(gram, LinearGram)
        point = solve_after_the_primal(gram, formulation, control)
    elif beginning is Beginning.PILOTS:
        point = solve_after_pilots(gram, problem, control)
    elif beginning is Beginning.WARM:
        assert warm is not None
        start = Start(feasible(problem, formulation.beta_of(warm)), support=int(np.count_nonzero(warm)))
        point = solve(gram, problem, start, control)
    else:
        point = solve(gram, problem, plain_start(problem), control)
    if point.is_cut_short and (point.scores is None or loop.place is not plan.Place.BLOCK):
        return salvaged(gram, problem, point, control, share), f"{route_to(point)}, cut short"
    return point, route_to(point)


def solve_more_strictly(gram: Gram, formulation: Formulation, point: Point, control: Control) -> Point:
    """For a point that passed the loop's test, but whose model's own certificate, which has the last word, did not."""
    stricter = control.after(point.effort.iterations, 0.0).part(1.0, tol=control.tol / 4)
    better = solve(gram, formulation.problem, Start(point.beta, known=point), stricter, is_separable=True)
    if better.scores is None:
        return replace(point, status=better.status)
    return replace(better, effort=point.effort.then(better.effort))
