"""Solves a linear problem by the method that it is told."""

from __future__ import annotations

import enum
import math

import numpy as np

from widemargin.models.report import Certificate
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.linear.coordinate import CoordinateDescent
from widemargin.solvers.linear.few_features import solve_on_few_features
from widemargin.solvers.linear.incumbent import Incumbent
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.newton import Newton
from widemargin.solvers.linear.problem import LinearProblem, certificate_of
from widemargin.solvers.linear.proximal import ProximalNewton
from widemargin.solvers.linear.row_space import solve_in_row_space
from widemargin.solvers.solution import Effort, Solution

_TIGHTENING_AFTER_DESCENT = 4.0  # its multipliers are already good, so less smoothing will do


class LinearMethod(enum.Enum):
    NEWTON = "Newton's method"  # for any problem
    COORDINATE_DESCENT = "dual coordinate descent"  # for a stored design, a `Piecewise` loss, l2 = 1 and l1 = 0
    PROXIMAL = "proximal Newton steps on a working set of features"  # for a stored design, a smooth loss and l1 > 0
    ROW_SPACE = "Newton's method in the span of the rows"  # for a dense design, l2 > 0 and l1 = 0


def solve_linear(
    problem: LinearProblem,
    method: LinearMethod,
    control: Control,
    *,
    aim: float | None = None,
    warm: Array | None = None,
) -> Solution:
    """Minimise until the duality gap is within ``tol`` of the objective, or within ``aim`` if that is less.

    ``warm`` is a ``theta`` to start from. Only Newton's method and the proximal one have a use for it.
    """
    aim = control.tol if aim is None else min(aim, control.tol)
    theta = problem.first_theta() if warm is None else warm
    best = Incumbent(theta, np.zeros((problem.design.rows, problem.loss.outputs)))
    try:
        with blas.single_threaded(), np.errstate(over="ignore", invalid="ignore"):
            _improve(problem, method, best, control, aim)
    except OutOfTimeError:
        if not best.has_moved:
            raise
        if best.unassessed is not None and best.gap > control.tol:
            return _solution(*best.unassessed, "max_time", Certificate.unknown(), best)
        best.limit = "max_time"
    if not math.isfinite(best.primal):
        raise ValueError("The objective overflows float64. Scale the data, for example with MaxAbsScaler, or lower C.")
    status: Status = best.limit or "precision_limit"
    if best.gap <= control.tol:
        status = "converged"
        control.progress.report(1.0)
    best.history[best.iterations] = best.gap
    return _solution(best.theta, best.beta, status, certificate_of(best.primal, best.dual), best)


def _improve(problem: LinearProblem, method: LinearMethod, best: Incumbent, control: Control, aim: float) -> None:
    """Newton's method, which does not mind ill-conditioning, finishes whatever a quicker method leaves."""
    if method is LinearMethod.ROW_SPACE:
        solve_in_row_space(problem, best, control, aim)
        if best.gap <= aim or best.limit:
            return
        if isinstance(problem.loss, Piecewise) and problem.l2 == 1:  # on long rows it keeps more digits than Newton's
            method = LinearMethod.COORDINATE_DESCENT
    if method is LinearMethod.PROXIMAL:
        ProximalNewton(problem, best, control).run(aim)
    elif method is LinearMethod.COORDINATE_DESCENT:
        CoordinateDescent(problem, best, control).run(aim)
        problem.loss.recentre(best.beta, _TIGHTENING_AFTER_DESCENT)
    if best.gap <= aim or best.limit:
        return
    if method is LinearMethod.PROXIMAL:
        solve_on_few_features(problem, best, control, aim)
    else:
        Newton(problem, best, control).run(aim)


def _solution(theta: Array, beta: Array, status: Status, certificate: Certificate, best: Incumbent) -> Solution:
    effort = Effort(best.iterations, history=tuple(best.history.items()))
    return Solution(status, certificate, effort, intercepts=theta[-1], duals=beta, planes=theta[:-1])
