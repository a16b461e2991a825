"""Where the solver starts, and which rows it looks at first.

When most support vectors end at a bound, a quarter of the rows is enough to tell which. Putting them there
at once, and optimising only the rows near the boundary, needs few more kernel values than the final check.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.dual.entry import solve
from widemargin.solvers.problem import Point, Problem, Start, certificate, fill, multipliers, restricted

_RATIO = 4
_SMALLEST_PILOT = 500
_FEWEST_ROWS = 6000
_FEWEST_BOUNDED = 0.08  # of the rows


def start_near(problem: Problem, beta: Array, excess: Array, known: Point | None = None) -> Start:
    """Start from a guess, given each variable's expected gradient in ``excess`` of its group's level."""
    feasible = fill(problem, beta, excess)
    if known is not None and known.direct is not None:
        return Start(feasible, None, known)
    closeness = np.abs(excess).reshape(-1, problem.rows).min(axis=0)
    count = min(problem.rows - 1, max(1000, int(0.7 * np.count_nonzero(beta))))
    unsettled = (feasible != beta) | ((feasible > problem.lower) & (feasible < problem.upper))
    active = (closeness <= np.partition(closeness, count)[count]) | unsettled.reshape(-1, problem.rows).any(axis=0)
    return Start(feasible, active, known)


def solve_cold(gram: Gram, problem: Problem, control: Control) -> Point:
    """Solve with no earlier solution to go on. The rows must be in random order."""
    large = problem.rows >= _FEWEST_ROWS and np.isfinite(problem.upper).all()
    hurried = (
        control.limits.max_iter < problem.rows
        or control.limits.seconds_left < 2 * gram.size**2 * gram.rough().seconds_per_value
    )
    if large and hurried and not problem.sums.any():
        return _solve_growing(gram, problem, control)
    sizes = [problem.rows]
    while large and not hurried and sizes[0] >= _RATIO * _SMALLEST_PILOT:
        sizes.insert(0, sizes[0] // _RATIO)
    start = _plain_start(_sample(problem, sizes[0]))
    spent = Point(start.beta, start.beta)
    for size, following in itertools.pairwise(sizes):
        sample, larger = _sample(problem, size), _sample(problem, following)
        loose = control.part(
            0.0, tol=_loose(control), max_iter=min(10 * size, control.limits.max_iter // 8), certified=False
        )
        pilot = solve(gram.subset(np.arange(size)), sample, start, loose)
        spent.iterations += pilot.iterations
        spent.kernel_values += pilot.kernel_values
        bounded = (pilot.beta == sample.lower) | (pilot.beta == sample.upper)
        if np.count_nonzero(pilot.beta[bounded]) < _FEWEST_BOUNDED * size or pilot.status == "degenerate":
            start = _plain_start(problem)
            break
        coefficients = sample.by_row(pilot.beta)
        support = np.flatnonzero(coefficients)
        scores = gram.rough().matvec(np.arange(size, following), support, coefficients[support])
        spent.kernel_values += len(scores) * len(support)
        excess = larger.gradient(np.append(pilot.scores, scores)) - multipliers(sample, pilot)[larger.group]
        start = start_near(larger, np.where(excess > 0, larger.upper, larger.lower), excess)
    return solve(gram, problem, start, control.part(1.0, max_iter=control.limits.max_iter - spent.iterations)).after(
        spent
    )


def _solve_growing(gram: Gram, problem: Problem, control: Control) -> Point:
    """For a fit that a limit will probably cut short: solve ever larger samples, each from the last.

    A half-finished solve of all the rows predicts poorly, where a finished one of a sample predicts well.
    """
    beta, size = np.zeros(len(problem.target)), _SMALLEST_PILOT // 2
    spent = Point(beta, beta)
    while size < problem.rows:
        size = 2 * size if 3 * size < problem.rows else problem.rows
        sample, kept = restricted(problem, np.arange(size))
        limits: dict[str, Any] = {"max_iter": control.limits.max_iter - spent.iterations}
        if size < problem.rows:
            limits |= {"tol": _loose(control), "certified": False}
        point = solve(
            gram.subset(np.arange(size)), sample, Start(beta[kept]), control.part(size / problem.rows / 2, **limits)
        )
        spent = point.after(spent)
        if point.status == "converged" or not beta.any():
            beta[kept] = point.beta
        if point.status != "converged":
            break
    if size == problem.rows and point.status not in ("max_iter", "max_time"):
        return point
    sampled = solve(gram, problem, Start(beta), control.part(0.0, max_iter=0)).after(spent)  # only scores it
    if sampled.status != "converged":
        sampled.status = point.status
    if size < problem.rows:
        return sampled
    return min(point, sampled, key=lambda p: certificate(problem, p, multipliers(problem, p)).primal_objective)


def _loose(control: Control) -> float:
    return 100 * max(control.tol, 1e-3)


def _plain_start(problem: Problem) -> Start:
    beta = np.zeros(len(problem.target))
    return Start(fill(problem, beta) if problem.sums.any() else beta)


def _sample(problem: Problem, rows: int) -> Problem:
    """The first rows, with their bounds widened as if they stood in for four times as many."""
    if rows == problem.rows:
        return problem
    sample, share = restricted(problem, np.arange(rows))[0], _RATIO * rows / problem.rows
    whole, present = (np.bincount(p.group, p.upper - p.lower, len(p.sums)) for p in (problem, sample))
    scale = (share * whole / np.where(present > 0, present, 1))[sample.group]
    return sample._replace(lower=sample.lower * scale, upper=sample.upper * scale, sums=problem.sums * share)
