"""A start for an SVM with the linear kernel, from the primal solver. The dual solver then only has to finish."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.looping import solve
from widemargin.fitting.pilots import plain_start
from widemargin.gram.linear import LinearGram
from widemargin.runtime.control import Control
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.feasibility import feasible
from widemargin.solvers.formulations import Formulation, HardMargin, PrimalLoss
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.problem import Point, Start
from widemargin.solvers.solution import Effort

_GAP = 1e-8  # the dual then has next to nothing left to do
_WIDE_GAP = 1e-5  # with many features, the dual's steps are cheaper than the primal's last ones
_MANY_FEATURES = 1000
_MOST_ROUNDS = 60  # twice what a fit takes
_SEPARATING_TOL = 0.5  # a violation of half the margin still separates the classes
_COST_HEADROOM = 4.0  # over |w|^2, for a w whose margin may be half of what it claims


def solve_after_the_primal(gram: LinearGram, formulation: Formulation, control: Control) -> Point:
    problem = formulation.problem
    loss = formulation.primal_loss
    spent = Effort()
    if isinstance(formulation, HardMargin):
        separating, cost = _separate(gram, formulation, control.part(0.1, tol=_SEPARATING_TOL))
        if separating.status != "converged":
            return (
                replace(separating, scores=None)
                if separating.is_cut_short
                else _afresh(gram, formulation, separating, control)
            )
        loss = PrimalLoss(formulation.signs, np.where(problem.upper > problem.lower, cost, 0.0))
        spent = replace(separating.effort, history=())
    assert loss is not None
    primal = LinearProblem(gram.design, Piecewise(*loss))
    tol = _WIDE_GAP if gram.design.width > _MANY_FEATURES else _GAP
    rounds = min(_MOST_ROUNDS, control.limits.max_iter - spent.iterations)
    chosen = plan.for_linear(primal, tol, is_warm=False)
    try:
        with control.limits.enforced():
            found = solve_linear(primal, chosen.method, control.part(0.8, tol=tol, max_iter=rounds), aim=chosen.aim)
    except OutOfTimeError:
        return Point(plain_start(problem).beta, None, "max_time", spent)
    assert found.duals is not None
    spent = spent.then(Effort(found.effort.iterations))
    start = Start(feasible(problem, formulation.beta_of(found.duals[:, 0])))
    point = solve(gram, problem, start, control.after(spent.iterations, 0.2), is_separable=True)
    return replace(point, effort=spent.then(point.effort))


def _afresh(gram: LinearGram, formulation: Formulation, attempt: Point, control: Control) -> Point:
    """The classes proved inseparable, or rounding left that open, so that the dual must decide by itself."""
    if attempt.status == "degenerate":
        return attempt
    point = solve(gram, formulation.problem, plain_start(formulation.problem), control.after(attempt.effort.iterations))
    return replace(point, effort=attempt.effort.then(point.effort))


def _separate(gram: LinearGram, formulation: HardMargin, control: Control) -> tuple[Point, float]:
    """Look for any separating ``w``, and return with it a finite C that gives the hard margin.

    Separability does not depend on the features' scales, but the precision of the test does, so it is run
    on features of equal scale. Any separating ``w`` bounds every coefficient by ``|w|^2``.
    """
    scales = 1 / np.where(gram.column_sizes > 0, gram.column_sizes, 1.0)
    even = gram.scaled(scales)
    point = solve(even, formulation.problem, plain_start(formulation.problem), control)
    if point.status != "converged":
        return point, 0.0
    plane = scales * even.plane(formulation.model(point)[0] * point.beta)
    return point, _COST_HEADROOM * float(plane @ plane)
