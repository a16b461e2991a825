"""Many small soft-margin problems in one compiled call, where Python would cost more than solving them.

The problems are stacked end to end, as one problem whose matrix is block diagonal and whose every block is
a group. Each may come in *variants* that differ in their bounds, and which share its kernel values.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.compute.arrays import FLOAT64, Array, aligned, round_up
from widemargin.compute.jit import jit
from widemargin.gram.square import Square, add_rows, retarget
from widemargin.solvers import smo
from widemargin.solvers.ledger import DEVIATIONS
from widemargin.solvers.problem import AIM, Problem, find_extremes, levels_of

_STEPS_PER_VARIABLE = 40


class Stack(NamedTuple):
    """All but the first three have a row for each variant."""

    rows: Array
    borders: Array
    target: Array
    lower: Array
    upper: Array
    beta: Array  # the first variant starts from this, and the others from its solution
    scores: Array
    extremes: Array
    steps: Array


@jit
def _make_feasible(source: Array, lower: Array, upper: Array, beta: Array) -> None:
    """Clip to the bounds, and shrink the heavier side until the sum is zero."""
    rise = fall = 0.0
    for v in range(len(beta)):
        beta[v] = upper[v] if source[v] > upper[v] else lower[v] if source[v] < lower[v] else source[v]
        rise, fall = rise + (beta[v] if beta[v] > 0 else 0.0), fall - (beta[v] if beta[v] < 0 else 0.0)
    if abs(rise - fall) > 1e-14 * rise:
        for v in range(len(beta)):
            if (beta[v] > 0) == (rise > fall):
                beta[v] *= fall / rise if rise > fall else rise / fall


@jit
def _solve_each(stack: Stack, square: Square, diagonal: Array, tol: float, scratch: tuple[Array, ...]) -> int:
    state, chosen, counting, group, zero, ends = scratch
    computed = 0
    for number in range(len(stack.borders) - 1):
        part = slice(stack.borders[number], stack.borders[number + 1])
        size = part.stop - part.start
        ends[1] = size + -size % smo.PADDING
        for at in range(ends[1]):
            chosen[at] = at if at < size else -1
        retarget(square, stack.rows[part])
        for variant in range(len(stack.beta)):
            lower, upper = stack.lower[variant, part], stack.upper[variant, part]
            beta, scores = stack.beta[variant, part], stack.scores[variant, part]
            problem = Problem(stack.target[part], lower, upper, group, zero, size, 0.0)
            _make_feasible(stack.beta[0, part], lower, upper, beta)
            add_rows(square, beta, scores)
            smo.load(problem, beta, scores, diagonal[part], zero, chosen[: ends[1]], state)
            most = _STEPS_PER_VARIABLE * (size + 100)
            stack.steps[variant, number] = smo.iterate(square, state, chosen, ends, beta, lower, upper, tol, most)
            for at in range(size):
                scores[at] = 0.0
            add_rows(square, beta, scores)
            find_extremes(problem, beta, scores, counting[:size], stack.extremes[variant, number : number + 1])
        computed += square.slots[-1] * size
    return computed


def solve_stack(stack: Stack, square: Square, diagonal: Array, sensitivity: Array, tol: float) -> tuple[bool, int]:
    """Solve in place. Return whether every problem converged, and the kernel values computed."""
    size = round_up(int(np.diff(stack.borders).max()), smo.PADDING)
    state, counting = aligned(4 * size, FLOAT64).reshape(4, size), np.arange(size)
    scratch = state, counting.copy(), counting, np.zeros(size, np.uint8), np.zeros(1), np.zeros(2, np.int64)
    computed = _solve_each(stack, square, diagonal, AIM * tol, scratch)
    spread = np.add.reduceat(stack.beta**2 * sensitivity, stack.borders[:-1], axis=1) * sensitivity.max()
    violations = stack.extremes[..., 0] - stack.extremes[..., 1] + DEVIATIONS * np.finfo(FLOAT64).eps * spread**0.5
    return bool((violations < tol).all()), computed


def intercepts_of(stack: Stack) -> Array:
    """What `multipliers` gives, as ``[variant, problem]``."""
    free = (stack.beta > stack.lower) & (stack.beta < stack.upper)
    totals, counts = (
        np.add.reduceat(v, stack.borders[:-1], axis=1) for v in (free * (stack.target - stack.scores), free * 1)
    )
    intercepts = totals / counts.clip(min=1)
    intercepts[counts == 0] = levels_of(stack.extremes[counts == 0])
    return intercepts
