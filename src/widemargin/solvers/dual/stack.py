"""Any number of small problems in one compiled call.

The problems of a stack take turns on one square of kernel values, whose rows are made when first needed. Each may come
in *variants* that differ only in their bounds and sums, as a calibration's folds do, and share the square.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.closures import NO_CLOSURE, Closure, call
from widemargin.gram.base import Gram
from widemargin.gram.square import PADDING, Square, Workspace
from widemargin.runtime import threads
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.runtime.sizes import Size
from widemargin.solvers.dual import block, block_check, smo
from widemargin.solvers.dual.block import IS_STALE, MAY_POLISH, ROUNDS, BlockScores, Scratch
from widemargin.solvers.dual.loop import MAX_ITER, Rule, optimise
from widemargin.solvers.feasibility import make_feasible
from widemargin.solvers.problem import Problem

_STEPS_PER_VARIABLE = 30  # a problem that needs more is one for pivoting, so it is handed back unfinished
_SPARE_VARIABLES = 100  # the steps that tiny problems need do not shrink with them
_WORK_PER_PROBLEM = 250_000_000  # steps times variables: about 0.12 s, as nothing can interrupt one
_WORK_PER_CALL = 100_000_000  # steps times variables: about 50 ms, after which Ctrl-C and the clock get a turn


class Stack(NamedTuple):
    """The arrays from ``lower`` on have a row for each variant, and from ``endings`` on a column for each problem."""

    borders: Array  # where each problem's rows begin, and where the last end
    rows: Array  # of the Gram
    diagonal: Array
    sensitivity: Array
    target: Array
    group: Array
    largest_unit: float
    lower: Array
    upper: Array
    sums: Array
    beta: Array  # the first variant starts from its own, and the others from the first's solution
    scores: Array
    endings: Array  # as `loop.optimise` returns them
    steps: Array
    history: Array  # [variant, problem, round, steps or violation]
    kernel_values: Array  # how many the square made, and how many the checks


class _Stage(NamedTuple):
    """Where each problem is set up in its turn."""

    chosen: smo.WorkingSet
    group: Array
    rows: Array  # the Gram's row for each place in the layout
    slots: Array  # these two are the square's
    retarget: Closure
    verifier: Closure


_optimise = jit(optimise)


@jit
def _set_up(stage: _Stage, number: int, rows: Array, group: Array, counting: Array) -> None:
    """Lay out a problem with these rows and groups, and make the square its own."""
    first_group = number * (len(stage.chosen.borders) - 1)
    for v in range(len(group)):
        stage.group[v] = group[v] - first_group
    smo.lay_out(stage.group, counting[: len(group)], stage.chosen)
    if stage.retarget[0]:
        layout = stage.chosen.layout
        places = stage.chosen.borders[-1]
        for at in range(places):
            stage.rows[at] = rows[layout[at] if layout[at] >= 0 else 0]
            stage.slots[at] = -1
        stage.slots[-1] = 0
        call(stage.retarget, (number, stage.rows[:places], layout))


@jit
def _solve_some(stack: Stack, first: int, stage: _Stage, scratch: Scratch, rule: Rule, polish: bool) -> int:
    """Solve problems from number ``first`` on, for a short while. Return the number of the next."""
    groups = len(scratch.extremes)
    twins = len(stack.target) // len(stack.rows)  # more than 1 only if there is one problem
    work = 0
    number = first
    while number < len(stack.borders) - 1 and work < _WORK_PER_CALL:
        start, stop = stack.borders[number], stack.borders[number + 1]
        size = (stop - start) * twins
        own = slice(start, start + size)
        _set_up(stage, number, stack.rows[start:stop], stack.group[own], scratch.counting)
        most = min(rule.max_steps, _STEPS_PER_VARIABLE * (size + _SPARE_VARIABLES), _WORK_PER_PROBLEM // size)
        for variant in range(len(stack.beta)):
            problem = Problem(
                stack.target[own],
                stack.lower[variant, own],
                stack.upper[variant, own],
                stage.group[:size],
                stack.sums[variant, number * groups : (number + 1) * groups],
                stop - start,
                stack.largest_unit,
            )
            beta = stack.beta[variant, own]
            for v in range(size):
                beta[v] = stack.beta[0, start + v]
            make_feasible(problem, beta, scratch.counting[:size], np.bool_(False))  # type: ignore[arg-type]
            scratch.flags[ROUNDS] = 0
            scratch.flags[IS_STALE] = True
            scratch.flags[MAY_POLISH] = polish
            for row in range(stop - start):
                scratch.corrections[row] = 0.0
            scores = BlockScores(
                problem,
                beta,
                stack.scores[variant, start:stop],
                stack.diagonal[start:stop],
                stack.sensitivity[start:stop],
                stage.verifier,
                start,
                scratch,
                stack.history[variant, number],
            )
            needs_proof = rule.needs_proof and variant == 0  # a fold only gives held-out scores
            ending, steps = _optimise(scores, Rule(rule.tol, most, needs_proof, rule.is_separable))
            if needs_proof and ending == MAX_ITER:
                scores.verify(np.float64(0))
            stack.endings[variant, number] = ending
            stack.steps[variant, number] = steps
            work += steps * size
        made = stage.slots[-1] * stage.chosen.borders[-1]
        stack.kernel_values[0] += made
        work += made
        number += 1
    return number


def _stack_of(gram: Gram, rows: Array, borders: Array, variants: Sequence[Problem], beta: Array) -> Stack:
    first = variants[0]
    shape = len(variants), len(borders) - 1
    starts = np.empty((len(variants), len(beta)))
    starts[0] = beta
    return Stack(
        borders,
        rows,
        gram.diagonal()[rows],
        gram.sensitivity()[rows],
        first.target,
        first.group,
        first.largest_unit,
        np.array([variant.lower for variant in variants]),
        np.array([variant.upper for variant in variants]),
        np.array([variant.sums for variant in variants]),
        starts,
        np.empty((len(variants), len(rows))),
        np.empty(shape, np.int64),
        np.empty(shape, np.int64),
        np.full((*shape, block.MOST_ROUNDS, 2), np.nan),
        np.zeros(2, np.int64),
    )


def places_for(variables: Size, groups: int) -> Size:
    """The longest layout that a problem can have."""
    return variables + -variables % PADDING + (groups - 1) * PADDING


def solve_stack(
    gram: Gram,
    square: Square | None,
    rows: Array,
    borders: Array,
    variants: Sequence[Problem],
    beta: Array,
    rule: Rule,
    control: Control,
    *,
    polish: bool,
) -> Stack:
    """Solve the problems on ``rows`` of the Gram, from the guess ``beta``.

    ``square`` is one that can be retargeted to each, or None if there is one problem. A problem that has not
    converged has used up ``rule.max_steps``, or proved too hard for this way.
    """
    stack = _stack_of(gram, rows, borders, variants, beta)
    count = len(borders) - 1
    groups = len(variants[0].sums) // count
    if square is None:
        layout = smo.arranged(variants[0], np.arange(len(beta))).layout
        square = gram.square(rows[layout % len(rows)], Workspace())
    places = len(square.values)
    chosen = smo.WorkingSet(np.empty(places, np.int64), np.empty(groups + 1, np.int64))
    scratch, sizes = block.new_scratch(square, chosen)
    verifier = NO_CLOSURE
    if rule.needs_proof and gram.dtype != FLOAT64:
        verifier = block_check.verifier(gram.check(rows), scratch.corrections, sizes, stack.kernel_values[1:])
    stage = _Stage(
        chosen, np.empty(places, np.int32), np.empty(places, np.int64), square.slots, square.retarget, verifier
    )
    number = 0
    while number < count:
        threads.checkpoint()
        number = _solve_some(stack, number, stage, scratch, rule, polish)
        control.progress.report(number / count)
    return stack
