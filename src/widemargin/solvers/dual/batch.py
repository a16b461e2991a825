"""Many small classification problems in one compiled call, where Python would cost more than solving them.

The problems are stacked end to end, as one problem whose matrix is block diagonal and whose every block has
its own groups. Each may come in *variants* that differ in their bounds, and which share its kernel values.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.gram.square import Square, add_rows, retarget
from widemargin.runtime.arrays import FLOAT64, Array, aligned, round_up
from widemargin.runtime.jit import jit
from widemargin.solvers.dual import smo
from widemargin.solvers.dual.direct import MOST_PASSES
from widemargin.solvers.dual.ledger import DEVIATIONS
from widemargin.solvers.problem import AIM, Problem, find_extremes, levels_of

_STEPS_PER_VARIABLE = 40


class Stack(NamedTuple):
    """All but the first four have a row for each variant. A second group starts on a multiple of `smo.PADDING`."""

    rows: Array
    borders: Array  # between the groups
    group: Array  # of each variable, within its problem
    target: Array
    lower: Array
    upper: Array
    sums: Array  # [variant, problem, group]
    beta: Array  # the first variant starts from this, and the others from its solution
    scores: Array
    extremes: Array  # [variant, problem, group, end]
    steps: Array


@jit
def _make_feasible(source: Array, lower: Array, upper: Array, total: float, beta: Array) -> None:
    """Clip a group to its bounds. Shrink the side that is too heavy for ``total``, or else fill up in order."""
    rise = fall = 0.0
    for v in range(len(beta)):
        beta[v] = upper[v] if source[v] > upper[v] else lower[v] if source[v] < lower[v] else source[v]
        rise, fall = rise + (beta[v] if beta[v] > 0 else 0.0), fall - (beta[v] if beta[v] < 0 else 0.0)
    excess = rise - fall - total
    heavy, negligible = rise if excess > 0 else fall, 1e-14 * (rise + fall + abs(total))
    for v in range(len(beta)):
        if abs(excess) <= negligible:
            break
        if heavy:
            beta[v] *= 1 - abs(excess) / heavy if (beta[v] > 0) == (excess > 0) else 1.0
        else:
            wanted = beta[v] - excess
            beta[v] = (
                upper[v] if wanted > upper[v] - negligible else lower[v] if wanted < lower[v] + negligible else wanted
            )
            excess = beta[v] - wanted


@jit
def _solve_each(stack: Stack, square: Square, diagonal: Array, tol: float, scratch: tuple[Array, ...]) -> int:
    state, chosen, counting, zeros, ends = scratch
    computed, groups = 0, len(ends) - 1
    for number in range(stack.steps.shape[1]):
        borders = stack.borders[number * groups : (number + 1) * groups + 1]
        part, size = slice(borders[0], borders[-1]), borders[-1] - borders[0]
        ends[1] = borders[1] - borders[0]
        ends[-1] = size + -size % smo.PADDING
        for at in range(ends[-1]):
            chosen[at] = at if at < size else -1
        retarget(square, stack.rows[part])
        for variant in range(len(stack.beta)):
            for g in range(groups):
                own = slice(borders[g], borders[g + 1])
                bounds, total = (stack.lower[variant, own], stack.upper[variant, own]), stack.sums[variant, number, g]
                _make_feasible(stack.beta[0, own], bounds[0], bounds[1], total, stack.beta[variant, own])
            lower, upper, extremes = (
                stack.lower[variant, part],
                stack.upper[variant, part],
                stack.extremes[variant, number],
            )
            beta, scores = stack.beta[variant, part], stack.scores[variant, part]
            problem = Problem(stack.target[part], lower, upper, stack.group[part], zeros, size, 0.0)
            for attempt in range(MOST_PASSES + 1):
                for at in range(size):
                    scores[at] = 0.0
                add_rows(square, beta, scores)
                find_extremes(problem, beta, scores, counting[:size], extremes)
                violation = max(extremes[0, 0] - extremes[0, 1], extremes[-1, 0] - extremes[-1, 1])
                allowed = tol if groups == 1 else tol * min(1.0, (extremes[1, 0] - extremes[0, 1]) / 2)
                most = _STEPS_PER_VARIABLE * (size + 100) - stack.steps[variant, number]
                if violation <= max(allowed, 0.0) or attempt == MOST_PASSES or not most:
                    break
                smo.load(problem, beta, scores, diagonal[part], zeros, chosen[: ends[-1]], state)
                aim = allowed if allowed > 0 else 1e-3 * violation
                stack.steps[variant, number] += smo.iterate(square, state, chosen, ends, beta, lower, upper, aim, most)
        computed += square.slots[-1] * size
    return computed


def solve_stack(stack: Stack, square: Square, diagonal: Array, tol: float) -> int:
    """Solve in place, as far as a modest number of steps allows. Return the kernel values computed."""
    groups = stack.sums.shape[2]
    size = round_up(int(np.diff(stack.borders[::groups]).max()), smo.PADDING)
    state, counting = aligned(4 * size, FLOAT64).reshape(4, size), np.arange(size)
    scratch = state, counting.copy(), counting, np.zeros(groups), np.zeros(groups + 1, np.int64)
    return _solve_each(stack, square, diagonal, AIM * tol, scratch)


def violations_of(stack: Stack, sensitivity: Array) -> tuple[Array, Array]:
    """Each KKT violation, and how much of one rounding may hide, as ``[variant, problem]``."""
    starts = stack.borders[: -1 : stack.sums.shape[2]]
    spread = np.add.reduceat(stack.beta**2 * sensitivity, starts, axis=1) * sensitivity.max()
    violations = (stack.extremes[..., 0] - stack.extremes[..., 1]).max(axis=2, initial=0)
    return violations, DEVIATIONS * np.finfo(FLOAT64).eps * spread**0.5


def multipliers_of(stack: Stack) -> Array:
    """What `multipliers` gives, as ``[variant, problem, group]``."""
    free = (stack.beta > stack.lower) & (stack.beta < stack.upper)
    totals, counts = (
        np.add.reduceat(values, stack.borders[:-1], axis=1).reshape(stack.sums.shape)
        for values in (free * (stack.target - stack.scores), free * 1)
    )
    levels = totals / counts.clip(min=1)
    levels[counts == 0] = levels_of(stack.extremes[counts == 0])
    return levels
