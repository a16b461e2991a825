"""The float64 check of a small problem that was solved on float32 kernel values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.closures import Closure, closure
from widemargin.gram.base import Check
from widemargin.gram.row_source import Checker, exact_product
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.dual import doubt
from widemargin.solvers.problem import EMPTY_PROBLEM, Problem


class _Scratch(NamedTuple):
    corrections: Array  # from here on, these have an entry for each row of a problem
    weights: Array
    exact: Array
    in_doubt: Array
    rows: Array  # these two are as the checker numbers them
    support: Array


def verifier(check: Check, corrections: Array, sizes: Array, kernel_values: Array) -> Closure:
    """Return what does `loop.Scores.verify`, given a problem, its beta, scores and first row, and what is negligible.

    ``corrections`` and ``sizes`` are those of `block.new_scratch`. The one entry of ``kernel_values`` is added to.
    """
    weights, exact = np.empty((2, len(sizes)))
    in_doubt, rows, support = np.empty((3, len(sizes)), np.int64)
    scratch = _Scratch(corrections, weights, exact, in_doubt, rows, support)
    captured = check, scratch, sizes, np.empty((2, len(check.rates))), kernel_values
    return closure(_verify, captured, EMPTY_PROBLEM, weights, weights, 0, 0.0)


@jit
def _bound_errors(
    beta: Array, errors: Array, bins: Array, rates: Array, table: Array, by_bin: Array, corrections: Array
) -> None:
    """``errors`` comes with each row's sum of the terms' sizes, and leaves with its score's worst-case error."""
    totals = by_bin[0]
    remainders = by_bin[1]
    for own in range(len(totals)):
        totals[own] = 0.0
    for offset in range(0, len(beta), len(bins)):
        for row in range(len(bins)):
            totals[bins[row]] += abs(beta[offset + row])
    for own in range(len(totals)):
        remainders[own] = 0.0
        for other in range(len(totals)):
            remainders[own] += table[own, other] * totals[other]
    for row in range(len(bins)):
        error = rates[bins[row]] * errors[row] + remainders[bins[row]] + abs(corrections[row])
        errors[row] = error if error < np.inf else np.inf  # and not NaN


@jit
def _coefficient(beta: Array, row: int, rows: int) -> float:
    total = 0.0
    for v in range(row, len(beta), rows):
        total += beta[v]
    return total


@jit
def _recompute(
    count: int, beta: Array, scores: Array, errors: Array, positions: Array, checker: Checker, scratch: _Scratch
) -> int:
    """Make exact the scores of the first ``count`` rows in ``scratch.in_doubt``. Return the kernel values it took."""
    rows = scratch.in_doubt
    shared = np.int64(0)
    for at in range(count):  # the support vectors go first, as they do among the columns
        row = rows[at]
        errors[row] = -1.0  # marks it for the next loop
        if _coefficient(beta, row, len(scores)) != 0:
            rows[at] = rows[shared]
            rows[shared] = row
            scratch.support[shared] = positions[row]
            scratch.weights[shared] = _coefficient(beta, row, len(scores))
            shared += 1
    support = shared
    for row in range(len(scores)):
        if errors[row] >= 0 and _coefficient(beta, row, len(scores)) != 0:
            scratch.support[support] = positions[row]
            scratch.weights[support] = _coefficient(beta, row, len(scores))
            support += 1
    for at in range(count):
        scratch.rows[at] = positions[rows[at]]

    exact = scratch.exact
    columns = scratch.support[:support]
    computed = exact_product(checker, scratch.rows[:count], columns, scratch.weights, shared, exact)
    for at in range(count):
        row = rows[at]
        scratch.corrections[row] += exact[at] - scores[row]
        scores[row] = exact[at]
        errors[row] = 0.0
    return computed


@jit
def _rows_for_the_objective(
    target: Array, beta: Array, scores: Array, errors: Array, corrections: Array, out: Array
) -> int:
    """List the support vectors with rough scores, if the largest true error seen would, in each, move the objective."""
    dual = size = seen = 0.0
    count = 0
    for v in range(len(beta)):
        dual += beta[v] * target[v]
    for row in range(len(scores)):
        seen = abs(corrections[row]) if abs(corrections[row]) > seen else seen
        coefficient = _coefficient(beta, row, len(scores))
        dual -= coefficient * scores[row] / 2
        if errors[row] != 0 and coefficient != 0:
            size += abs(coefficient)
            out[count] = row
            count += 1
    return 0 if seen * size / 2 <= doubt.OBJECTIVE_ACCURACY * abs(dual) else count


@jit
def _verify(
    whole: Check,
    scratch: _Scratch,
    errors: Array,
    by_bin: Array,
    kernel_values: Array,
    problem: Problem,
    beta: Array,
    scores: Array,
    first_row: int,
    negligible: float,
) -> None:
    own = slice(first_row, first_row + problem.rows)
    _bound_errors(beta, errors, whole.bins[own], whole.rates, whole.remainders, by_bin, scratch.corrections)
    for turn in range(len(doubt.SHARES) + 1):
        if turn < len(doubt.SHARES):
            count = doubt.rows_in_doubt(problem, beta, scores, errors, doubt.SHARES[turn], negligible, scratch.in_doubt)
        else:
            count = _rows_for_the_objective(problem.target, beta, scores, errors, scratch.corrections, scratch.in_doubt)
        if count:
            kernel_values[0] += _recompute(count, beta, scores, errors, whole.positions[own], whole.checker, scratch)
