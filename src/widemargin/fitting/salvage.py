"""A useful model from a large dual solve that a limit cut short.

A half-finished solve of all the rows can predict poorly, where a finished one of a sample predicts well. So a sample is
solved in overtime, and the two are compared on a few *probe* rows.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.fitting.looping import loose_tol, solve
from widemargin.fitting.pilots import plain_start, sample_of
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.solvers.feasibility import feasible
from widemargin.solvers.optimality import gap_terms
from widemargin.solvers.problem import Point, Problem, Start

_SMALLEST_SAMPLE = 128  # rows: fewer are not worth comparing
_LARGEST_SHARE = 0.5  # of the rows, so that the probe's are not among them
_VALUES_PER_SQUARED_ROW = 2.0  # what a solve from zero computes, with room for its steps
_PROBE_ROWS = 1000  # they tell two losses apart to a few percent
_FEWEST_PROBE_ROWS = 32
_PROBE_SECONDS = 0.02


class _Candidate(NamedTuple):
    objective: float  # the primal one, estimated
    beta: Array
    multipliers: Array


def salvaged(gram: Gram, problem: Problem, reached: Point, control: Control, share: float) -> Point:
    """``share`` is this problem's part of the fit's overtime."""
    is_bounded = np.isfinite(problem.upper).all()  # without bounds a sample's rows can stand for no others
    candidates = [reached.beta]
    size = _sample_size(gram, reached, control, share)
    if is_bounded and size >= _SMALLEST_SAMPLE:
        overtime = replace(control, limits=control.limits.overtime()).part(0.0)
        candidates.append(_solved_sample(gram, problem, size, overtime))
    if len(problem.target) > problem.rows:  # a regression, whose values can be far worse than a constant
        candidates.append(plain_start(problem).beta)
    best = min((_probed(gram, problem, beta, share) for beta in candidates), key=lambda candidate: candidate.objective)
    scored = reached
    if best.beta is not reached.beta or reached.scores is None:
        scored = Point(best.beta, None)
        if not control.limits.is_past_cutoff:
            scored = solve(gram, problem, Start(best.beta), control.part(0.0, max_iter=0))  # which only scores it
    multipliers = best.multipliers
    if is_bounded and scored.scores is not None:
        multipliers = _best_multipliers(problem, scored.scores)
    return replace(scored, status=reached.status, effort=reached.effort, multipliers=multipliers)


def _sample_size(gram: Gram, reached: Point, control: Control, share: float) -> int:
    limits = control.limits
    size = min(_LARGEST_SHARE * gram.size, limits.max_iter)  # a loose solve takes about a step for each row
    if reached.status == "max_time":
        seconds = share * limits.overtime_seconds if limits.may_solve_late else 0.0
        size = min(size, math.sqrt(seconds / (_VALUES_PER_SQUARED_ROW * gram.rough().seconds_per_value)))
    return int(size)


def _solved_sample(gram: Gram, problem: Problem, size: int, control: Control) -> Array:
    """A feasible point of the whole problem. What its sums still lack goes to rows outside the sample."""
    rows = np.arange(size)
    sample = sample_of(problem, size, 1.0) if problem.sums.any() else problem.on_rows(rows)
    loose = control.part(0.0, tol=loose_tol(control))
    beta, reluctance = np.zeros((2, len(problem.target)))
    beta[problem.variables_of(rows)] = solve(
        gram.subset(rows), sample, plain_start(sample), loose, needs_proof=False
    ).beta
    reluctance[:] = np.tile(np.arange(problem.rows, 0, -1), len(beta) // problem.rows)
    return feasible(problem, beta, -np.sign(problem.sums[problem.group]) * reluctance if problem.sums.any() else None)


def _probed(gram: Gram, problem: Problem, beta: Array, share: float) -> _Candidate:
    coefficients = problem.by_row(beta)
    support = np.flatnonzero(coefficients)
    affordable = share * _PROBE_SECONDS / (max(len(support), 1) * gram.seconds_per_value)
    count = int(min(_PROBE_ROWS, max(_FEWEST_PROBE_ROWS, affordable), problem.rows))
    probe = np.arange(problem.rows - count, problem.rows)
    some_support = support[:: 1 + len(support) // count]
    scores = gram.matvec(np.concatenate([probe, some_support]), support, coefficients[support])
    squared_norm = inner(coefficients[some_support], scores[count:]) * len(support) / max(len(some_support), 1)

    if not np.isfinite(problem.upper).all():
        gradient = problem.on_rows(probe).gradient(scores[:count])
        groups = problem.group[problem.variables_of(probe)]
        means = np.bincount(groups, gradient, len(problem.sums)) / np.bincount(
            groups, minlength=len(problem.sums)
        ).clip(1)
        return _Candidate(math.inf, beta, means)
    # The probe, with bounds that stand for all the rows.
    stand_in = sample_of(problem.on_rows(np.arange(problem.rows)[::-1]), count, problem.rows / count)
    scores = scores[:count][::-1]
    multipliers = _best_multipliers(stand_in, scores)
    excess = stand_in.gradient(scores) - multipliers[stand_in.group]
    loss = inner(gap_terms(stand_in, np.zeros(len(excess)), excess), excess)
    return _Candidate(squared_norm / 2 + loss + inner(multipliers, problem.sums), beta, multipliers)


def _best_multipliers(problem: Problem, scores: Array) -> Array:
    """They minimise the primal objective: there, variables at their upper bounds above, and lower below, add up."""
    gradient = problem.gradient(scores)
    multipliers = np.zeros(len(problem.sums))
    for group, total in enumerate(problem.sums):
        members = np.flatnonzero(problem.group == group)
        if len(members):
            members = members[np.argsort(-gradient[members], kind="stable")]
            sums = problem.lower[members].sum() + np.cumsum((problem.upper - problem.lower)[members])
            multipliers[group] = gradient[members[min(np.searchsorted(sums, total), len(members) - 1)]]
    return multipliers
