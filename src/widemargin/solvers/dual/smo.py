"""Sequential minimal optimisation of a working set, in vector code.

Each step moves the pair of variables chosen by the second-order rule of Fan, Chen and Lin (2005). A working set's
*layout* lists group 0, then group 1, each padded with -1 to a whole number of `PADDING` entries.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.simd import (
    Buffer,
    Value,
    Variable,
    index,
    loop,
    maximum,
    minimum,
    staged,
    where,
)
from widemargin.gram.square import PADDING, SCANNED_REGISTERS, Square, compute_row
from widemargin.runtime.arrays import Array, aligned
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

LARGEST_WORKING_SET = 1 << 14  # a position must fit in the low bits of a float32, and leave enough to rank by
_ON_BOUND = 1 - 1e-14  # a step this near to a bound goes onto it, or the variable would pass for a free one
# The rows of the state, which has a column for each place in the layout. The last two hold infinity or zero.
_GRADIENT, _DIAGONAL, _CANNOT_RISE, _CANNOT_FALL = range(4)
STATE_ROWS = 4


class WorkingSet(NamedTuple):
    layout: Array
    borders: Array  # where each group begins in the layout, and where the last ends
    is_overlaid: bool = False  # whether every group starts at the square's first column, and not at its own place


@staged(int, float)
def _update(
    state: Buffer, start: Value, stop: Value, values: Buffer, rose: Value, fell: Value, step: Value
) -> tuple[Value, Value]:
    """Apply a step to the gradient. Return the place and the size of the largest gradient that may rise.

    ``rose`` and ``fell`` are where the rows of the step's two variables are in ``values``, less the group's shift.
    """
    lanes = state.lanes * SCANNED_REGISTERS
    stride = state.shape[1]
    step = step.to(state.element)
    numbers = state.constant(0, lanes).lane_numbers()
    best = Variable(state.constant(-np.inf, lanes))
    place = Variable(numbers + start)
    for at in loop(start, stop, lanes):
        change = values.load(fell + at, lanes) - values.load(rose + at, lanes)
        gradient = change * step + state.load(at, lanes)
        state[at] = gradient
        rising = gradient - state.load(stride * _CANNOT_RISE + at, lanes)
        is_better = rising > best.get()
        best.set(where(is_better, rising, best.get()))
        place.set(where(is_better, numbers + at, place.get()))
    top = best.get().fold(maximum)
    return where(best.get() < top, LARGEST_WORKING_SET, place.get()).fold(minimum), top


@staged(int, int, float)
def _partner(
    state: Buffer, start: Value, stop: Value, values: Buffer, row: Value, riser: Value
) -> tuple[Value, Value, Value]:
    """Find who should fall as ``riser`` rises, a rank of the gain, and the violation.

    A float's bits are nearly its logarithm, so ``drop / sqrt(curvature)`` is ranked without dividing. The
    low bits of the rank give way to the index, so one integer maximum finds both.
    """
    lanes = state.lanes * SCANNED_REGISTERS
    stride = state.shape[1]
    top = state[riser]
    own = state[stride * _DIAGONAL + riser]
    flattest = abs(own) * (1e-7 if own.bits == 32 else 1e-16)  # a smaller curvature is only rounding
    numbers = state.constant(0, lanes).lane_numbers()
    best = Variable(numbers.like(-(1 << (own.bits - 1))))
    violation = Variable(state.constant(0, lanes))
    for at in loop(start, stop, lanes):
        falling = state.load(at, lanes) + state.load(stride * _CANNOT_FALL + at, lanes)
        drop = maximum(top - falling, 0.0)
        ends = state.load(stride * _DIAGONAL + at, lanes) + own
        curvature = maximum(values.load(row + at, lanes) * -2.0 + ends, flattest)
        rank = drop.reinterpreted() - (curvature.reinterpreted() >> 1)
        key = (rank & -LARGEST_WORKING_SET) | (numbers + at)
        best.set(where(drop > 0, maximum(best.get(), key), best.get()))
        violation.set(maximum(violation.get(), drop))
    key = index(best.get().fold(maximum))
    return key & (LARGEST_WORKING_SET - 1), key, violation.get().fold(maximum)


@jit
def load(
    problem: Problem, beta: Array, scores: Array, diagonal: Array, midpoints: Array, layout: Array, state: Array
) -> None:
    for at in range(len(layout)):
        v = layout[at]
        is_real = v >= 0
        row = v if 0 <= v < problem.rows else v % problem.rows  # a division is slow, and seldom needed
        # Gradients are held relative to their group's midpoint, where float32 has the most digits for them.
        state[_GRADIENT, at] = problem.target[v] - scores[row] - midpoints[problem.group[v]] if is_real else 0.0
        state[_DIAGONAL, at] = diagonal[row]
        state[_CANNOT_RISE, at] = 0.0 if is_real and beta[v] < problem.upper[v] else np.inf
        state[_CANNOT_FALL, at] = 0.0 if is_real and beta[v] > problem.lower[v] else np.inf


@jit
def iterate(
    square: Square,
    state: Array,
    chosen: WorkingSet,
    beta: Array,
    lower: Array,
    upper: Array,
    tol: float,
    max_steps: int,
) -> int:
    """Move ``beta`` in place until the working set's violation is within ``tol``. Return the steps taken."""
    values = square.values
    slots = square.slots
    layout, borders, is_overlaid = chosen
    width = values.shape[1]
    rose = fell = steps = np.int64(0)  # the first two are the slots of the last step's pair
    step = 0.0
    if slots[-1] == 0:  # the first update multiplies a row by nothing, so that must hold numbers
        compute_row(square, rose)
    while steps < max_steps:
        i = j = best_rank = -1
        best_shift = 0
        for group in range(len(borders) - 1):
            start, stop = borders[group], borders[group + 1]
            shift = start if is_overlaid else 0
            riser, top = _update(state, start, stop, values, rose * width - shift, fell * width - shift, step)
            if top == -np.inf:
                continue
            if slots[riser] < 0:
                compute_row(square, riser)
            faller, rank, violation = _partner(state, start, stop, values, slots[riser] * width - shift, riser)
            if violation > tol and (i < 0 or rank > best_rank):
                i, j = riser, faller
                best_rank = rank
                best_shift = shift
        if i < 0:
            break
        if slots[j] < 0:
            compute_row(square, j)
        rose, fell = slots[i], slots[j]
        up, down = layout[i], layout[j]

        headroom = upper[up] - beta[up]
        legroom = beta[down] - lower[down]
        left, right = i - best_shift, j - best_shift
        curvature = np.float64(values[rose, left] - values[rose, right]) + (values[fell, right] - values[fell, left])
        drop = np.float64(state[_GRADIENT, i] - state[_GRADIENT, j])
        step = headroom if headroom < legroom else legroom
        if curvature * step > drop:
            step = drop / curvature

        is_capped = step >= headroom * _ON_BOUND
        is_floored = step >= legroom * _ON_BOUND
        beta[up] = upper[up] if is_capped else beta[up] + step
        beta[down] = lower[down] if is_floored else beta[down] - step
        state[_CANNOT_RISE, i] = np.inf if is_capped else 0.0
        state[_CANNOT_FALL, i] = 0.0
        state[_CANNOT_RISE, j] = 0.0
        state[_CANNOT_FALL, j] = np.inf if is_floored else 0.0
        steps += 1
    return int(steps)


@jit
def lay_out(groups: Array, variables: Array, chosen: WorkingSet) -> None:
    at = 0
    for group in range(len(chosen.borders) - 1):
        chosen.borders[group] = at
        for v in variables:
            if groups[v] == group:
                chosen.layout[at] = v
                at += 1
        while at % PADDING:
            chosen.layout[at] = -1
            at += 1
    chosen.borders[-1] = at


def arranged(problem: Problem, variables: Array) -> WorkingSet:
    groups = len(problem.sums)
    chosen = WorkingSet(np.empty(len(variables) + groups * PADDING, np.int64), np.empty(groups + 1, np.int64))
    lay_out(problem.group, variables, chosen)
    return WorkingSet(chosen.layout[: chosen.borders[-1]], chosen.borders)


def new_state(size: int, dtype: np.dtype) -> Array:
    return aligned(STATE_ROWS * size, dtype).reshape(STATE_ROWS, size)
