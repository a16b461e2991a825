"""The float64 check of a small problem that was solved on float32 kernel values.

It is called by address, so that a fit in float64 never compiles it.
"""

from __future__ import annotations

import functools

import numpy as np

from widemargin.gram.base import Check, no_check
from widemargin.gram.row_source import exact_product
from widemargin.runtime.arrays import FLOAT32, Array
from widemargin.runtime.jit import address_of, jit
from widemargin.solvers.dual import doubt
from widemargin.solvers.dual.scratch import Scratch, new_scratch
from widemargin.solvers.problem import Problem


@jit
def _bound_errors(beta: Array, errors: Array, check: Check, scratch: Scratch) -> None:
    """``errors`` comes with each row's sum of the terms' sizes, and leaves with its score's worst-case error."""
    bins = check.bins
    totals = scratch.by_bin[0]
    remainders = scratch.by_bin[1]
    for own in range(len(totals)):
        totals[own] = 0.0
    for offset in range(0, len(beta), len(bins)):
        for row in range(len(bins)):
            totals[bins[row]] += abs(beta[offset + row])
    for own in range(len(totals)):
        remainders[own] = 0.0
        for other in range(len(totals)):
            remainders[own] += check.remainders[own, other] * totals[other]
    for row in range(len(bins)):
        error = check.rates[bins[row]] * errors[row] + remainders[bins[row]] + abs(scratch.corrections[row])
        errors[row] = error if error < np.inf else np.inf  # and not NaN


@jit
def _coefficient(beta: Array, row: int, rows: int) -> float:
    total = 0.0
    for v in range(row, len(beta), rows):
        total += beta[v]
    return total


@jit
def _recompute(count: int, beta: Array, scores: Array, errors: Array, check: Check, scratch: Scratch) -> int:
    """Make exact the scores of the first ``count`` rows in ``scratch.in_doubt``. Return the kernel values it took."""
    rows = scratch.in_doubt
    shared = 0
    for at in range(count):  # the support vectors go first, as they do among the columns
        row = rows[at]
        errors[row] = -1.0  # marks it for the next loop
        if _coefficient(beta, row, len(scores)) != 0:
            rows[at] = rows[shared]
            rows[shared] = row
            scratch.support[shared] = check.positions[row]
            scratch.weights[shared] = _coefficient(beta, row, len(scores))
            shared += 1
    support = shared
    for row in range(len(scores)):
        if errors[row] >= 0 and _coefficient(beta, row, len(scores)) != 0:
            scratch.support[support] = check.positions[row]
            scratch.weights[support] = _coefficient(beta, row, len(scores))
            support += 1
    for at in range(count):
        scratch.rows[at] = check.positions[rows[at]]

    exact = scratch.positive
    columns = scratch.support[:support]
    computed = exact_product(check.checker, scratch.rows[:count], columns, scratch.weights, shared, exact)
    for at in range(count):
        row = rows[at]
        scratch.corrections[row] += exact[at] - scores[row]
        scores[row] = exact[at]
        errors[row] = 0.0
    return computed


@jit
def _rows_for_the_objective(problem: Problem, beta: Array, scores: Array, errors: Array, scratch: Scratch) -> int:
    """List the support vectors with rough scores, if the largest true error seen would, in each, move the objective."""
    dual = size = seen = 0.0
    count = 0
    for v in range(len(beta)):
        dual += beta[v] * problem.target[v]
    for row in range(len(scores)):
        seen = abs(scratch.corrections[row]) if abs(scratch.corrections[row]) > seen else seen
        coefficient = _coefficient(beta, row, len(scores))
        dual -= coefficient * scores[row] / 2
        if errors[row] != 0 and coefficient != 0:
            size += abs(coefficient)
            scratch.in_doubt[count] = row
            count += 1
    return 0 if seen * size / 2 <= doubt.OBJECTIVE_ACCURACY * abs(dual) else count


@jit
def _verify(
    problem: Problem,
    beta: Array,
    scores: Array,
    errors: Array,
    check: Check,
    scratch: Scratch,
    kernel_values: Array,
    negligible: float,
) -> None:
    _bound_errors(beta, errors, check, scratch)
    for turn in range(len(doubt.SHARES) + 1):
        if turn < len(doubt.SHARES):
            count = doubt.rows_in_doubt(problem, beta, scores, errors, doubt.SHARES[turn], negligible, scratch.in_doubt)
        else:
            count = _rows_for_the_objective(problem, beta, scores, errors, scratch)
        if count:
            kernel_values[0] += _recompute(count, beta, scores, errors, check, scratch)


@functools.cache
def verifier() -> int:
    """The address of the function that does what `loop.Scores.verify` asks."""
    numbers = np.zeros(0)
    problem = Problem(numbers, numbers, numbers, np.zeros(0, np.int32), numbers, 0)
    scratch = new_scratch(0, 0, FLOAT32, 0)
    return address_of(_verify, problem, numbers, numbers, numbers, no_check(), scratch, np.zeros(0, np.int64), 0.0)
