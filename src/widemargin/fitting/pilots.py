"""A start for a large problem, from solves of samples of its rows.

When most support vectors end at a bound, a quarter of the rows is enough to tell which. Putting them there at once,
and optimising only the rows near the boundary, needs few more kernel values than the final check.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.looping import loose_tol, solve
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.dual import selection
from widemargin.solvers.feasibility import feasible
from widemargin.solvers.optimality import multipliers_of
from widemargin.solvers.problem import Point, Problem, Start
from widemargin.solvers.solution import Effort

_STEPS_PER_ROW = 10  # for a pilot: one that needs more knows its boundary well enough by then
_FIRST_ACTIVE_SHARE = 0.7  # of the guess's support vectors: about as many rows are near enough to change sides
_FEWEST_ACTIVE = 1000  # one working set


def plain_start(problem: Problem) -> Start:
    beta = np.zeros(len(problem.target))
    return Start(feasible(problem, beta) if problem.sums.any() else beta)


def start_near(
    problem: Problem, guess: Array, excess: Array, known: Point | None = None, count: int | None = None
) -> Start:
    """Start from a guess, given each variable's expected gradient in ``excess`` of its group's multiplier.

    The rows nearest the boundary are active: ``count`` of them, or by default as many as may change sides.
    """
    beta = feasible(problem, guess, excess)
    support = int(np.count_nonzero(guess))
    distances = np.abs(excess).reshape(-1, problem.rows).min(axis=0)
    is_unsettled = ((beta != guess) | problem.is_free(beta)).reshape(-1, problem.rows).any(axis=0)
    if count is None:
        count = max(_FEWEST_ACTIVE, int(_FIRST_ACTIVE_SHARE * support))
        is_active = selection.least(distances, count) | is_unsettled
    else:
        is_active = selection.least(np.where(is_unsettled, -1.0, distances), count)
    return Start(beta, is_active, known, support)


def sample_of(problem: Problem, rows: int, widening: float) -> Problem:
    """The first rows, with their bounds widened as if they stood in for ``widening`` times as many."""
    sample = problem.on_rows(np.arange(rows))
    share = widening * rows / problem.rows
    whole, present = (np.bincount(p.group, p.upper - p.lower, len(p.sums)) for p in (problem, sample))
    scales = (share * whole / np.where(present > 0, present, 1))[sample.group]
    return sample._replace(lower=sample.lower * scales, upper=sample.upper * scales, sums=problem.sums * share)


def solve_after_pilots(gram: Gram, problem: Problem, control: Control) -> Point:
    """The rows must be in random order."""
    budget = control.limits.budget
    samples = [*(sample_of(problem, size, plan.PILOT_RATIO) for size in plan.pilot_sizes(gram, budget)[:-1]), problem]
    start = plain_start(samples[0])
    spent = Effort()
    for sample, larger in itertools.pairwise(samples):
        most = min(_STEPS_PER_ROW * sample.rows, control.limits.max_iter - spent.iterations)
        loose = control.part(0.0, tol=loose_tol(control), max_iter=most)
        pilot = solve(gram.subset(np.arange(sample.rows)), sample, start, loose, needs_proof=False)
        spent = spent.then(replace(pilot.effort, history=()))
        if limit := control.limits.reached(spent.iterations):
            return Point(plain_start(problem).beta, None, limit, spent)
        found = int(np.count_nonzero(sample.by_row(pilot.beta)))
        is_mostly_free = np.count_nonzero(pilot.beta[~sample.is_free(pilot.beta)]) < plan.FEWEST_BOUNDED * sample.rows
        support = plan.expected_support(found, sample.rows, problem.rows)
        has_store = plan.store_shape(gram, budget, support) is not None
        is_of_no_use = plan.stores_whole_rows(gram, budget, support) or (is_mostly_free and not has_store)
        if is_of_no_use or pilot.status == "degenerate":
            start = plain_start(problem)._replace(support=support)
            break
        support = plan.expected_support(found, sample.rows, larger.rows)
        shape = plan.store_shape(gram, budget, support, larger.rows)
        try:
            with control.limits.enforced():
                excess = _expected_excess(gram, sample, pilot, larger)
        except OutOfTimeError:
            return Point(plain_start(problem).beta, None, "max_time", spent)
        spent = spent.then(Effort(kernel_values=(larger.rows - sample.rows) * found))
        start = _start_from(larger, excess, bool(is_mostly_free), shape[0] if shape else None)._replace(support=support)
    point = solve(gram, problem, start, control.after(spent.iterations))
    return replace(point, effort=spent.then(point.effort))


def _start_from(problem: Problem, excess: Array, is_mostly_free: bool, count: int | None) -> Start:
    """Put each variable on the bound that the pilot's scores point to.

    If few will end at a bound, the pilot says only which rows to look at: those beyond its margin, and those near it.
    """
    guess = np.where(excess > 0, problem.upper, problem.lower)
    if is_mostly_free:
        return start_near(problem, np.zeros(len(guess)), np.where(guess == 0, excess, 0.0), count=count)
    return start_near(problem, guess, excess, count=count)


def _expected_excess(gram: Gram, sample: Problem, pilot: Point, larger: Problem) -> Array:
    """Each variable's gradient in excess of its group's multiplier, by the pilot's scores."""
    assert pilot.scores is not None
    coefficients = sample.by_row(pilot.beta)
    support = np.flatnonzero(coefficients)
    new_scores = gram.rough().matvec(np.arange(sample.rows, larger.rows), support, coefficients[support])
    multipliers = multipliers_of(sample, pilot.beta, pilot.scores)
    return larger.gradient(np.append(pilot.scores, new_scores)) - multipliers[larger.group]
