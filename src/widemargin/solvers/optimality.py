"""The KKT conditions of a `Problem`: how far a point is from them, and the multipliers that they imply.

At the optimum each group has a multiplier that no gradient able to rise is above, and none able to fall is below. The
*extremes* are the largest of the first kind and the smallest of the second, and the violation is their overlap.
"""

from __future__ import annotations

import numpy as np

from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

TOP, BOTTOM = 0, 1  # the columns of the extremes


@jit
def find_extremes(problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array) -> None:
    target = problem.target
    lower = problem.lower
    upper = problem.upper
    groups = problem.group
    for group in range(len(extremes)):
        extremes[group, TOP] = -np.inf
        extremes[group, BOTTOM] = np.inf
    for offset in range(0, len(beta), problem.rows):
        for row in rows:
            v = offset + row
            gradient = target[v] - scores[row]
            rising = gradient if beta[v] < upper[v] else -np.inf
            falling = gradient if beta[v] > lower[v] else np.inf
            if rising > extremes[groups[v], TOP]:
                extremes[groups[v], TOP] = rising
            if falling < extremes[groups[v], BOTTOM]:
                extremes[groups[v], BOTTOM] = falling


def extremes_of(problem: Problem, beta: Array, scores: Array, rows: Array | None = None) -> Array:
    """``[group, TOP or BOTTOM]``, among all the rows or these."""
    extremes = np.empty((len(problem.sums), 2))
    find_extremes(problem, beta, scores, np.arange(problem.rows) if rows is None else rows, extremes)
    return extremes


@jit
def measure(extremes: Array, largest_unit: float, midpoints: Array) -> tuple[float, float]:
    """Return the KKT violation and its unit, and fill in the middle of each group's extremes."""
    violation = 0.0
    for group in range(len(extremes)):
        top, bottom = extremes[group, TOP], extremes[group, BOTTOM]
        if top - bottom > violation:
            violation = top - bottom
        if top == -np.inf:
            top = bottom if bottom < np.inf else 0.0
        midpoints[group] = (top + bottom) / 2 if bottom < np.inf else top
    if largest_unit == 0:
        return violation, 1.0
    half_gap = (midpoints[1] - midpoints[0]) / 2 if midpoints[1] > midpoints[0] else 0.0
    if largest_unit == np.inf:  # a hard margin is judged as one group, in which the two groups' violations can add up
        return violation, half_gap / 2
    return violation, half_gap if half_gap < largest_unit else largest_unit


def midpoints_of(extremes: Array) -> Array:
    midpoints = np.empty(len(extremes))
    measure(extremes, 0.0, midpoints)
    return midpoints


def multipliers_of(problem: Problem, beta: Array, scores: Array) -> Array:
    """Each group's Lagrange multiplier: the mean gradient of its free variables, or else the midpoint."""
    free = problem.is_free(beta).nonzero()[0]
    groups = problem.group[free]
    counts = np.bincount(groups, minlength=len(problem.sums))
    totals = np.bincount(groups, problem.target[free] - scores[free % problem.rows], len(problem.sums))
    if counts.all():
        return totals / counts
    return np.where(counts > 0, totals / np.maximum(counts, 1), midpoints_of(extremes_of(problem, beta, scores)))


def gap_terms(problem: Problem, beta: Array, excess: Array) -> Array:
    """What each variable is short of the bound to which its gradient's ``excess`` over the multiplier points."""
    return np.where(excess > 0, problem.upper, np.where(excess < 0, problem.lower, 0.0)) - beta


def certificate_of(
    problem: Problem, beta: Array, scores: Array, multipliers: Array | None, units: Array | float = 1.0
) -> Certificate:
    """Judge a point. Without multipliers the primal objective is unknown. Each group's violation has its ``units``."""
    gradient = problem.gradient(scores)
    dual = inner(problem.target + gradient, beta) / 2
    gap = np.inf
    if multipliers is not None:
        excess = gradient - multipliers[problem.group]
        gap = inner(gap_terms(problem, beta, excess), excess)  # no term is negative, so nothing cancels
    outside = np.maximum(problem.lower - beta, beta - problem.upper).max(initial=0)
    unbalanced = np.abs(np.bincount(problem.group, beta, len(problem.sums)) - problem.sums).max()
    breach = float(max(outside, unbalanced) / (np.abs(beta).max() or 1.0))
    extremes = extremes_of(problem, beta, scores)
    violation = float(((extremes[:, TOP] - extremes[:, BOTTOM]) / units).max(initial=0))
    return Certificate(dual + gap, dual, gap, violation, breach)
