"""Turns a guess into a point that keeps a `Problem`'s bounds and sums."""

from __future__ import annotations

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

_NEGLIGIBLE = 1e-14  # of a sum's terms: about what adding them up loses
_ROUNDING = 1e-11  # of a variable: what scaling it there and back, or sharing it among equal rows, can move it by


@jit
def make_feasible(problem: Problem, beta: Array, order: Array, is_ranked: bool) -> None:
    """Clip ``beta`` in place, and then move variables to their bounds, in ``order``, until each sum is right.

    A ranked order is read from its start to raise a sum, and from its end to lower one. Otherwise free ones go first.
    """
    lower, upper = problem.lower, problem.upper
    for v in range(len(beta)):
        beta[v] = upper[v] if beta[v] > upper[v] else lower[v] if beta[v] < lower[v] else beta[v]
    for group in range(len(problem.sums)):
        for sweep in range(int(is_ranked), 3):  # the last takes up the rounding of the others
            missing = problem.sums[group]
            size = abs(missing)
            lost = 0.0
            for v in range(len(beta)):
                if problem.group[v] == group:  # Kahan's sum, as a million roundings would not be negligible
                    term = -beta[v] - lost
                    lost = (missing + term - missing) - term
                    missing += term
                    size += abs(beta[v])
            if abs(missing) <= _NEGLIGIBLE * size:
                break
            backwards = is_ranked and missing < 0
            for at in range(len(order)):
                if abs(missing) <= _NEGLIGIBLE * size:
                    break
                v = order[len(order) - 1 - at] if backwards else order[at]
                if problem.group[v] == group and (sweep == 1 or lower[v] < beta[v] < upper[v]):
                    bound = upper[v] if missing > 0 else lower[v]
                    if abs(bound - beta[v]) <= abs(missing) + _NEGLIGIBLE * size:
                        missing -= bound - beta[v]
                        beta[v] = bound
                    else:
                        beta[v] += missing
                        break


def feasible(problem: Problem, guess: Array, preference: Array | None = None) -> Array:
    """A feasible point near ``guess``. Variables of the highest ``preference`` rise first, and fall last."""
    beta = np.array(guess, np.float64)
    if preference is None:
        make_feasible(problem, beta, np.arange(len(beta)), False)
    else:
        make_feasible(problem, beta, np.argsort(-preference), True)
    return beta


def snap(problem: Problem, beta: Array) -> Array:
    """Put back on its bound each variable that scaling has moved off it by a rounding error."""
    bound = np.where(beta > 0, problem.upper, problem.lower)
    return np.where(np.abs(beta - bound) <= _ROUNDING * np.abs(beta), bound, beta)


def tidied(problem: Problem, beta: Array) -> Array:
    """Snap ``beta``, and drop a group's only free variable if it is just the rounding left by the others' sum.

    It would otherwise pin the intercept to one end of its interval.
    """
    beta = snap(problem, beta)
    free = problem.is_free(beta).nonzero()[0]
    groups = problem.group[free]
    alone = free[np.bincount(groups)[groups] == 1]
    if len(alone):
        sizes = np.bincount(problem.group, np.abs(beta))[problem.group[alone]]
        beta[alone[np.abs(beta[alone]) <= _NEGLIGIBLE * sizes]] = 0
    return beta
