"""Where the solver starts, and which rows it looks at first.

When most support vectors end at a bound, a quarter of the rows is enough to tell which. Putting them there
at once, and optimising only the rows near the boundary, needs few more kernel values than the final check.
"""

from __future__ import annotations

import numpy as np

from widemargin.compute.arrays import Array
from widemargin.compute.control import Control
from widemargin.gram.base import Gram
from widemargin.solvers.decomposition import solve
from widemargin.solvers.problem import Point, Problem, Start, fill, multipliers

_RATIO = 4
_SMALLEST_PILOT = 500
_FEWEST_ROWS = 6000
_FEWEST_BOUNDED = 0.08  # of the rows


def start_near(problem: Problem, beta: Array, excess: Array, known: Point | None = None) -> Start:
    """Start from a guess, given each variable's expected gradient in ``excess`` of its group's level."""
    feasible = fill(problem, beta, excess)
    closeness = np.abs(excess).reshape(-1, problem.rows).min(axis=0)
    count = min(problem.rows - 1, max(1000, int(0.7 * np.count_nonzero(beta))))
    unsettled = (feasible != beta) | ((feasible > problem.lower) & (feasible < problem.upper))
    active = (closeness <= np.partition(closeness, count)[count]) | unsettled.reshape(-1, problem.rows).any(
        axis=0
    )
    return Start(feasible, active, known)


def solve_cold(gram: Gram, problem: Problem, control: Control) -> Point:
    """Solve with no earlier solution to go on. The rows must be in random order."""
    # A start from a pilot is a poor model for its first rounds, so it is not for a fit that may be cut short.
    roomy = (
        control.max_iter > 100 * problem.rows
        and control.seconds_left > 4 * gram.size**2 * gram.seconds_per_value
    )
    if problem.rows < _FEWEST_ROWS or not roomy or not np.isfinite(problem.upper).all():
        return solve(gram, problem, _plain_start(problem), control)
    sizes = [problem.rows]
    while sizes[0] >= _RATIO * _SMALLEST_PILOT:
        sizes.insert(0, sizes[0] // _RATIO)
    start, iterations, kernel_values = None, 0, 0
    for size, following in zip(sizes, sizes[1:], strict=False):
        sample = _sample(problem, size)
        rough = control.part(0.0, tol=100 * max(control.tol, 1e-3), max_iter=10 * size, certified=False)
        pilot = solve(gram.subset(np.arange(size)), sample, start or _plain_start(sample), rough)
        iterations, kernel_values = iterations + pilot.iterations, kernel_values + pilot.kernel_values
        bounded = (pilot.beta != 0) & ((pilot.beta == sample.lower) | (pilot.beta == sample.upper))
        if np.count_nonzero(bounded) < _FEWEST_BOUNDED * size or pilot.status == "degenerate":
            start = None
            break
        support = np.flatnonzero(sample.by_row(pilot.beta))
        scores = gram.rough().matvec(np.arange(size, following), support, sample.by_row(pilot.beta)[support])
        kernel_values += len(scores) * len(support)
        larger = _sample(problem, following)
        excess = larger.gradient(np.append(pilot.scores, scores)) - multipliers(sample, pilot)[larger.group]
        start = start_near(larger, np.where(excess > 0, larger.upper, larger.lower), excess)
    point = solve(gram, problem, start or _plain_start(problem), control)
    point.iterations += iterations
    point.kernel_values += kernel_values
    return point


def _plain_start(problem: Problem) -> Start:
    beta = np.zeros(len(problem.target))
    return Start(fill(problem, beta) if problem.sums.any() else beta)


def _sample(problem: Problem, rows: int) -> Problem:
    """The first rows, with their bounds widened so that each group keeps its total weight."""
    if rows == problem.rows:
        return problem
    kept = (np.arange(0, len(problem.target), problem.rows)[:, None] + np.arange(rows)).ravel()
    group, room = problem.group[kept], problem.upper - problem.lower
    present = np.bincount(group, room[kept], len(problem.sums))
    scale = (np.bincount(problem.group, room) / np.where(present > 0, present, 1))[group]
    bounds = {"lower": problem.lower[kept] * scale, "upper": problem.upper[kept] * scale}
    return problem._replace(target=problem.target[kept], group=group, rows=rows, **bounds)
