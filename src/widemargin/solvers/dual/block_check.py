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
    support = 0
    dual = 0.0
    for row in range(problem.rows):
        coefficient = 0.0
        for v in range(row, len(beta), problem.rows):
            coefficient += beta[v]
            dual += beta[v] * (problem.target[v] - scores[row] / 2)
        scratch.support[support] = check.positions[row]
        scratch.weights[support] = coefficient
        support += coefficient != 0

    rows = scratch.in_doubt
    drift = 0.0  # the largest true error seen
    for turn in range(len(doubt.SHARES) + 1):
        if turn < len(doubt.SHARES):
            count = doubt.rows_in_doubt(problem, beta, scores, errors, doubt.SHARES[turn], negligible, rows)
        else:  # the other support vectors, if such errors in their scores would show in the objective
            count = 0
            size = 0.0
            for row in range(problem.rows):
                coefficient = 0.0
                for v in range(row, len(beta), problem.rows):
                    coefficient += abs(beta[v]) if errors[row] else 0.0
                size += coefficient
                rows[count] = row
                count += coefficient != 0
            if drift * size / 2 <= doubt.OBJECTIVE_ACCURACY * abs(dual):
                count = 0
        if count == 0:
            continue
        for at in range(count):
            scratch.rows[at] = check.positions[rows[at]]
        exact = scratch.positive
        exact_product(check.checker, scratch.rows[:count], scratch.support[:support], scratch.weights[:support], exact)
        kernel_values[0] += count * support
        for at in range(count):
            row = rows[at]
            scratch.corrections[row] += exact[at] - scores[row]
            drift = abs(scratch.corrections[row]) if abs(scratch.corrections[row]) > drift else drift
            scores[row] = exact[at]
            errors[row] = 0.0


@functools.cache
def verifier() -> int:
    """The address of the function that does what `loop.Scores.verify` asks."""
    numbers = np.zeros(0)
    problem = Problem(numbers, numbers, numbers, np.zeros(0, np.int32), numbers, 0)
    scratch = new_scratch(0, 0, FLOAT32, 0)
    return address_of(_verify, problem, numbers, numbers, numbers, no_check(), scratch, np.zeros(0, np.int64), 0.0)
