"""Chooses the solver from the problem's shape."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from widemargin.gram.design import DenseDesign, SparseDesign
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.linear.coordinate import descend
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.newton import Newton
from widemargin.solvers.linear.problem import LinearProblem, LinearSolution

_WIDE = 1000  # features
_TINY = 1 << 13  # entries, up to which going far beyond tol is nearly free, and makes equivalent inputs agree
_FEWEST_CANDIDATES = 200
_MOST_IDLE_ROUNDS = 5


def solve_linear(problem: LinearProblem, control: Control, warm: Array | None = None) -> LinearSolution:
    """Minimise until the duality gap is within ``tol`` of the objective. ``warm`` is a ``theta`` to start from."""
    design = problem.design
    best = LinearSolution(
        problem.first_theta() if warm is None else warm, np.zeros((design.rows, problem.loss.outputs))
    )
    aim = min(control.tol, 1e-14) if design.entries <= _TINY else control.tol
    with blas.single_threaded(), np.errstate(over="ignore", invalid="ignore"):
        if problem.l1 and design.width > 2 * _FEWEST_CANDIDATES:
            _solve_on_few_features(problem, best, control, aim)
        elif warm is None and control.limits.max_iter > 0 and _suits_coordinate_descent(problem):
            descend(problem, best, control, aim)
            if best.gap > aim and not best.status:
                problem.loss.recentre(best.beta, 4.0)
                Newton(problem, best, control).run(aim)
        else:
            Newton(problem, best, control).run(aim)
    if not np.isfinite(best.primal):
        raise ValueError("The objective overflows float64. Scale the data, for example with MaxAbsScaler, or lower C.")
    best.status = "converged" if best.gap <= control.tol else best.status or "precision_limit"
    control.progress.report(float(best.status == "converged"))
    return best


def _suits_coordinate_descent(problem: LinearProblem) -> bool:
    design = problem.design
    if isinstance(design, SparseDesign):
        wide = design.width > min(_WIDE, design.rows)
    else:
        wide = isinstance(design, DenseDesign) and design.width > design.rows and design.entries > _TINY
    return wide and isinstance(problem.loss, Piecewise) and (problem.l2, problem.l1) == (1, 0)


def _solve_on_few_features(problem: LinearProblem, best: LinearSolution, control: Control, aim: float) -> None:
    """An L1 penalty leaves most weights at zero, so solve for those that are not and the worst violators."""
    theta, beta, idle = best.theta, problem.loss.respond(problem.scores(best.theta)).beta, 0
    while True:
        pull, previous = problem.pull(beta), best.gap
        best.offer(theta, problem.primal(theta, problem.scores(theta)), beta, problem.dual(beta))
        best.history.append((best.iterations, best.gap))
        idle = idle + 1 if 0.9 * previous < best.gap < np.inf else 0
        best.status = control.limits.reached(best.iterations) or ""
        if best.gap <= aim or best.status or (idle >= _MOST_IDLE_ROUNDS and best.gap < 1e-6):
            return
        used = theta[:-1].any(axis=1)
        urgency = np.where(used, np.inf, np.abs(pull[:-1]).max(axis=1) / problem.l1)
        count = min(max(_FEWEST_CANDIDATES, 2 * int(used.sum())), max(1, int((urgency > 0.8).sum())))
        chosen = np.append(np.sort(np.argpartition(-urgency, count - 1)[:count]), problem.design.width)
        part = LinearSolution(theta[chosen], beta)
        reduced = replace(problem, design=problem.design.columns(chosen[:-1]))
        Newton(reduced, part, control.part(0.0, max_iter=100)).run(max(aim / 2, min(best.gap, 1.0) / 30))
        theta, beta = np.zeros(theta.shape), part.beta
        theta[chosen] = part.theta
        best.iterations += 1
        if idle > 4 * _MOST_IDLE_ROUNDS:
            return
