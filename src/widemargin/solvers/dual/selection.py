"""Which variables to work on next, and which rows to shrink away."""

from __future__ import annotations

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.optimality import BOTTOM, TOP, multipliers_of
from widemargin.solvers.problem import Problem

_KEPT_SHARE = 0.6  # of a working set, at most, are free variables of the last one: with fewer, rounds zigzag
WORTH_SHRINKING = 0.8  # of the active rows, at most, may stay: each batch that goes costs a product later


@jit
def _rank(
    problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array, taken: Array, best: Array, who: Array
) -> None:
    """Deal the variables into buckets, and keep each bucket's worst violator on either side of each group."""
    target = problem.target
    lower = problem.lower
    upper = problem.upper
    groups = problem.group
    buckets = best.shape[2]
    bucket = 0
    for offset in range(0, len(beta), problem.rows):
        for row in rows:
            v = offset + row
            bucket = bucket + 1 if bucket + 1 < buckets else 0
            gradient = target[v] - scores[row]
            group = groups[v]
            rise = gradient - extremes[group, BOTTOM] if beta[v] < upper[v] else 0.0
            fall = extremes[group, TOP] - gradient if beta[v] > lower[v] else 0.0
            side = 1 if fall > rise else 0
            violation = fall if fall > rise else rise
            is_worse = (violation > best[group, side, bucket]) & (taken[v] == 0)
            # Always writing is faster than a branch that cannot be predicted.
            best[group, side, bucket] = violation if is_worse else best[group, side, bucket]
            who[group, side, bucket] = v if is_worse else who[group, side, bucket]


def working_set(
    problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array, previous: Array, size: int
) -> Array:
    """Choose new violators among ``rows``, and keep the newest free variables of the ``previous`` set."""
    is_free = (beta[previous] > problem.lower[previous]) & (beta[previous] < problem.upper[previous])
    kept = previous[is_free][: int(_KEPT_SHARE * size)]
    taken = np.zeros(len(beta), np.uint8)
    taken[kept] = 1
    groups = len(extremes)
    shape = groups, 2, max(1, (size - len(kept)) // (2 * groups))
    who = np.full(shape, -1)
    _rank(problem, beta, scores, rows, extremes, taken, np.zeros(shape), who)
    return np.concatenate([who[who >= 0], kept])


@jit
def _mark_unsettled(problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array, marks: Array) -> None:
    target = problem.target
    lower = problem.lower
    upper = problem.upper
    groups = problem.group
    for offset in range(0, len(beta), problem.rows):
        for at in range(len(rows)):
            v = offset + rows[at]
            gradient = target[v] - scores[rows[at]]
            may_rise = (beta[v] < upper[v]) & (gradient >= extremes[groups[v], BOTTOM])
            may_fall = (beta[v] > lower[v]) & (gradient <= extremes[groups[v], TOP])
            marks[at] |= may_rise | may_fall


def rows_to_keep(
    problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array, most: float = WORTH_SHRINKING
) -> Array | None:
    """LIBSVM's shrinking: mark the rows with a free variable or one in a violating pair.

    Return None if they are more than the share ``most`` of ``rows``.
    """
    marks = np.zeros(len(rows), np.bool_)
    _mark_unsettled(problem, beta, scores, rows, extremes, marks)
    return marks if np.count_nonzero(marks) < most * len(marks) else None


def slacks(problem: Problem, beta: Array, scores: Array) -> Array:
    """How far each row's score is from making one of its variables move. It is below zero for a violator."""
    excess = problem.gradient(scores) - multipliers_of(problem, beta, scores)[problem.group]
    from_rising = np.where(beta < problem.upper, -excess, np.inf)
    from_falling = np.where(beta > problem.lower, excess, np.inf)
    by_variable = np.where(problem.is_free(beta), -np.inf, np.minimum(from_rising, from_falling))
    return by_variable.reshape(-1, problem.rows).min(axis=0)


def least(values: Array, count: int) -> Array:
    """Mark so many of the least values, and of equal ones the first."""
    if count >= len(values):
        return np.ones(len(values), np.bool_)
    border = np.partition(values, count)[count]
    marks = values < border
    marks[np.flatnonzero(values == border)[: count - np.count_nonzero(marks)]] = True
    return marks


def variable_by_row(problem: Problem, beta: Array, scores: Array, multipliers: Array) -> Array:
    """``[group, row]``: the row's variable in that group, or -1. Of twins in one group, the more unsettled."""
    variables = np.arange(len(beta))
    out = np.full((len(problem.sums), problem.rows), -1)
    if len(beta) > problem.rows and len(problem.sums) == 1:
        excess = problem.gradient(scores) - multipliers[0]
        may_move = np.where(excess > 0, beta < problem.upper, beta > problem.lower)
        urge = np.where(may_move, np.abs(excess), -np.abs(excess))
        variables = urge.reshape(-1, problem.rows).argmax(axis=0) * problem.rows + np.arange(problem.rows)
    out[problem.group[variables], variables % problem.rows] = variables
    return out
