"""Sequential minimal optimisation of a working set, in vector code.

Each step moves the pair of variables chosen by the second-order rule of Fan, Chen and Lin (2005). The
working set lists group 0, then group 1, each padded with -1 to a whole number of `PADDING` entries.
"""

from typing import Any

import numpy as np

from widemargin.backends.cpu.simd import Variable, index, loop, maximum, minimum, register_bytes, staged, where
from widemargin.gram.square import Square, compute_row
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

_REGISTERS = 2
PADDING = _REGISTERS * register_bytes() // 4
LARGEST_WORKING_SET = 1 << 14
_GRADIENT, _DIAGONAL, _CANNOT_RISE, _CANNOT_FALL = range(4)  # the last two hold infinity where true, else 0


@staged(int, float)
def _update(state: Any, start: Any, stop: Any, values: Any, rose: Any, fell: Any, step: Any) -> Any:
    """Apply a step to the gradient, and find the largest one that may rise."""
    lanes, stride, width = state.lanes * _REGISTERS, state.shape[1], values.shape[1]
    step = step.to(state.element)
    numbers = state.constant(0, lanes).lane_numbers()
    best, place = Variable(state.constant(-np.inf, lanes)), Variable(numbers + start)
    for at in loop(start, stop, lanes):
        change = values.load(fell * width + at, lanes) - values.load(rose * width + at, lanes)
        state[at] = gradient = change * step + state.load(at, lanes)
        rising = gradient - state.load(stride * _CANNOT_RISE + at, lanes)
        better = rising > best.get()
        best.set(where(better, rising, best.get()))
        place.set(where(better, numbers + at, place.get()))
    top = best.get().fold(maximum)
    return where(best.get() < top, LARGEST_WORKING_SET, place.get()).fold(minimum), top


@staged(int, int, float)
def _partner(state: Any, start: Any, stop: Any, values: Any, slot: Any, riser: Any) -> Any:
    """Find who should fall as ``riser`` rises, a rank of the gain, and the violation.

    A float's bits are nearly its logarithm, so ``drop / sqrt(curvature)`` is ranked without dividing. The
    low bits of the rank give way to the index, so one integer maximum finds both.
    """
    lanes, stride, width = state.lanes * _REGISTERS, state.shape[1], values.shape[1]
    top, own = state[riser], state[stride * _DIAGONAL + riser]
    flattest = abs(own) * (1e-7 if own.bits == 32 else 1e-16)
    numbers = state.constant(0, lanes).lane_numbers()
    best, violation = Variable(numbers.like(-(1 << (own.bits - 1)))), Variable(state.constant(0, lanes))
    for at in loop(start, stop, lanes):
        drop = maximum(top - (state.load(at, lanes) + state.load(stride * _CANNOT_FALL + at, lanes)), 0.0)
        ends = state.load(stride * _DIAGONAL + at, lanes) + own
        curvature = maximum(values.load(slot * width + at, lanes) * -2.0 + ends, flattest)
        rank = drop.reinterpreted() - (curvature.reinterpreted() >> 1)
        key = (rank & -LARGEST_WORKING_SET) | (numbers + at)
        best.set(where(drop > 0, maximum(best.get(), key), best.get()))
        violation.set(maximum(violation.get(), drop))
    key = index(best.get().fold(maximum))
    return key & (LARGEST_WORKING_SET - 1), key, violation.get().fold(maximum)


@jit
def load(
    problem: Problem, beta: Array, scores: Array, diagonal: Array, levels: Array, chosen: Array, state: Array
) -> None:
    for at in range(len(chosen)):
        v = chosen[at]
        real = v >= 0
        row = v % problem.rows
        # Gradients are held relative to their group's level, where float32 has the most digits for them.
        state[_GRADIENT, at] = problem.target[v] - scores[row] - levels[problem.group[v]] if real else 0.0
        state[_DIAGONAL, at] = diagonal[row]
        state[_CANNOT_RISE, at] = 0.0 if real and beta[v] < problem.upper[v] else np.inf
        state[_CANNOT_FALL, at] = 0.0 if real and beta[v] > problem.lower[v] else np.inf


@jit
def iterate(
    square: Square,
    state: Array,
    chosen: Array,
    borders: Array,
    beta: Array,
    lower: Array,
    upper: Array,
    tol: float,
    max_steps: int,
) -> int:
    values, slots = square.values, square.slots
    rose = fell = steps = np.int64(0)
    step = 0.0
    if slots[-1] == 0:  # the first update multiplies slot 0 by nothing, so it must hold numbers
        compute_row(square, rose)
    while steps < max_steps:
        i = j = gain = -1
        for group in range(len(borders) - 1):
            start, stop = borders[group], borders[group + 1]
            riser, top = _update(state, start, stop, values, rose, fell, step)
            if top == -np.inf:
                continue
            if slots[riser] < 0:
                compute_row(square, riser)
            faller, rank, violation = _partner(state, start, stop, values, slots[riser], riser)
            if violation > tol and (i < 0 or rank > gain):
                i, j, gain = riser, faller, rank
        if i < 0:
            break
        if slots[j] < 0:
            compute_row(square, j)
        rose, fell, up, down = slots[i], slots[j], chosen[i], chosen[j]
        curvature = np.float64(values[rose, i] - values[rose, j]) + (values[fell, j] - values[fell, i])
        headroom, legroom = upper[up] - beta[up], beta[down] - lower[down]
        step = headroom if headroom < legroom else legroom
        drop = np.float64(state[_GRADIENT, i] - state[_GRADIENT, j])
        if curvature * step > drop:
            step = drop / curvature
        # A variable within rounding of its bound goes onto it, or it would pass for a free one.
        capped, floored = step >= headroom * (1 - 1e-14), step >= legroom * (1 - 1e-14)
        beta[up] = upper[up] if capped else beta[up] + step
        beta[down] = lower[down] if floored else beta[down] - step
        state[_CANNOT_RISE, i], state[_CANNOT_FALL, i] = np.inf if capped else 0.0, 0.0
        state[_CANNOT_RISE, j], state[_CANNOT_FALL, j] = 0.0, np.inf if floored else 0.0
        steps += 1
    return int(steps)


def arrange(problem: Problem, variables: Array) -> tuple[Array, Array]:
    """Lay a working set out by group, and return it with the borders between the groups."""
    groups = len(problem.sums)
    parts = [variables] if groups == 1 else [variables[problem.group[variables] == g] for g in range(groups)]
    borders = np.array([0] * (groups + 1))
    chosen = np.full(len(variables) + groups * PADDING, -1)
    for group, part in enumerate(parts):
        start = int(borders[group])
        chosen[start : start + len(part)] = part
        borders[group + 1] = start + len(part) + -len(part) % PADDING
    return chosen[: borders[-1]], borders


def improve(
    problem: Problem,
    beta: Array,
    scores: Array,
    diagonal: Array,
    levels: Array,
    working_set: tuple[Array, Array],
    square: Square,
    tol: float,
    max_steps: int,
) -> int:
    """Move ``beta`` in place until the working set's violation is within ``tol``. Return the steps taken."""
    chosen, borders = working_set
    state = aligned(4 * len(chosen), square.values.dtype).reshape(4, -1)
    load(problem, beta, scores, diagonal, levels, chosen, state)
    return iterate(square, state, chosen, borders, beta, problem.lower, problem.upper, tol, max_steps)
