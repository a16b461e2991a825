"""Which variables to work on next, and which rows to set aside."""

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

_KEPT_SHARE = 0.6


@jit
def _rank(
    problem: Problem,
    beta: Array,
    scores: Array,
    rows: Array,
    extremes: Array,
    taken: Array,
    best: Array,
    who: Array,
) -> None:
    """Deal the variables into buckets, and keep each bucket's worst violator on either side of each group."""
    target, lower, upper, groups = problem.target, problem.lower, problem.upper, problem.group
    bucket, buckets = 0, best.shape[2]
    for offset in range(0, len(beta), problem.rows):
        for row in rows:
            v = offset + row
            bucket = bucket + 1 if bucket + 1 < buckets else 0
            gradient, group = target[v] - scores[row], groups[v]
            rise = gradient - extremes[group, 1] if beta[v] < upper[v] else 0.0
            fall = extremes[group, 0] - gradient if beta[v] > lower[v] else 0.0
            side, urge = np.int64(fall > rise), fall if fall > rise else rise
            better = (urge > best[group, side, bucket]) & (taken[v] == 0)
            best[group, side, bucket] = urge if better else best[group, side, bucket]
            who[group, side, bucket] = v if better else who[group, side, bucket]


def working_set(
    problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array, previous: Array, size: int
) -> Array:
    """Choose new violators, and keep the newest free variables, without which rounds would zigzag."""
    free = (beta[previous] > problem.lower[previous]) & (beta[previous] < problem.upper[previous])
    kept = previous[free][: int(_KEPT_SHARE * size)]
    taken = np.zeros(len(beta), np.uint8)
    taken[kept] = 1
    shape = len(extremes), 2, max(1, (size - len(kept)) // (2 * len(extremes)))
    who = np.full(shape, -1)
    _rank(problem, beta, scores, rows, extremes, taken, np.zeros(shape), who)
    return np.concatenate([who[who >= 0], kept])


@jit
def _mark_contenders(problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array, marks: Array) -> None:
    target, lower, upper, groups = problem.target, problem.lower, problem.upper, problem.group
    for offset in range(0, len(beta), problem.rows):
        for at in range(len(rows)):
            v = offset + rows[at]
            gradient, group = target[v] - scores[rows[at]], groups[v]
            rises = (beta[v] < upper[v]) & (gradient >= extremes[group, 1])
            falls = (beta[v] > lower[v]) & (gradient <= extremes[group, 0])
            marks[at] |= rises | falls


def contenders(problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array) -> Array:
    """Mark the rows that have a free variable or one in a violating pair. The others can be set aside."""
    marks = np.zeros(len(rows), np.bool_)
    _mark_contenders(problem, beta, scores, rows, extremes, marks)
    return marks
