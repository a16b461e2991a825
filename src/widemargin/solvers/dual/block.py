"""Small problems, whose working set is all of their variables: any number of them in one compiled call.

The problems of a stack take turns on one block of float64 kernel values, whose rows are computed when first needed.
Each may come in *variants* that differ only in their bounds and sums, as a calibration's folds do, and share the block.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.square import Square, Workspace, add_rows, retarget
from widemargin.runtime import threads
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.runtime.methods import compile_methods
from widemargin.runtime.sizes import Size
from widemargin.solvers.dual import noise, smo
from widemargin.solvers.dual.loop import Round, Rule, Survey, optimise
from widemargin.solvers.feasibility import make_feasible
from widemargin.solvers.optimality import find_extremes, measure
from widemargin.solvers.problem import Problem

# A problem that needs more steps or rounds than these is one for pivoting, so it is handed back unfinished.
_STEPS_PER_VARIABLE = 30
_SPARE_VARIABLES = 100  # the steps that tiny problems need do not shrink with them
MOST_ROUNDS = 8
_BLIND_REDUCTION = 1e-3  # a round's aim, as a share of the violation, while there is no margin to give tol its unit
_POLISH = 1e-6  # of tol: going so far makes equivalent inputs agree closely
_FINEST_POLISH = 1e-12  # what float64 can reach on scores of about 1
_POLISH_STEPS = 30  # for each row
_WORK_PER_CALL = 100_000_000  # steps times variables: about 50 ms, after which Ctrl-C and the clock get a turn


class _Scratch(NamedTuple):
    state: Array
    chosen: smo.WorkingSet
    counting: Array  # 0, 1, 2, ...
    group: Array
    rows: Array  # the Gram's row for each place in the layout
    weights: Array  # these two also have an entry for each place
    spread: Array
    extremes: Array
    midpoints: Array
    flags: Array


_ROUNDS, _IS_STALE, _MAY_POLISH = range(3)  # the flags


@compile_methods
class BlockScores(NamedTuple):
    """The `loop.Scores` of a small problem. Every row is active, and its score is summed afresh after each round."""

    problem: Problem
    beta: Array
    scores: Array
    diagonal: Array
    sensitivity: Array
    square: Square
    scratch: _Scratch
    history: Array

    def survey(self) -> Survey:
        problem = self.problem
        scratch = self.scratch
        if scratch.flags[_IS_STALE]:
            layout = scratch.chosen.layout[: scratch.chosen.borders[-1]]
            for at in range(len(layout)):
                scratch.weights[at] = self.beta[layout[at]] if layout[at] >= 0 else 0.0
                scratch.spread[at] = 0.0
            add_rows(self.square, scratch.weights[: len(layout)], scratch.spread[: len(layout)])
            for at in range(len(layout)):
                if 0 <= layout[at] < problem.rows:
                    self.scores[layout[at]] = scratch.spread[at]
            scratch.flags[_IS_STALE] = False
        find_extremes(problem, self.beta, self.scores, scratch.counting[: problem.rows], scratch.extremes)
        violation, unit = measure(scratch.extremes, problem.largest_unit, scratch.midpoints)
        typical = 0.0
        for row in range(problem.rows):
            typical += self.sensitivity[row] / problem.rows
        rounding = noise.ROUNDOFF_64 * np.sqrt(noise.weighted_squares(self.beta, self.sensitivity) * typical)
        classes_touch = False
        if problem.largest_unit > 0:
            distance = noise.relative_distance(self.beta, self.scores, self.diagonal, problem.sums[0])
            classes_touch = distance <= noise.VANISHING
        return Survey(violation, unit, rounding, rounding, False, classes_touch)

    def may_go_on(self, steps: int, violation: float) -> bool:
        rounds = self.scratch.flags[_ROUNDS]
        if rounds == MOST_ROUNDS:
            return False
        self.history[rounds, 0] = steps
        self.history[rounds, 1] = violation
        self.scratch.flags[_ROUNDS] += 1
        return True

    def improve(self, violation: float, goal: float, max_steps: float) -> Round:
        problem = self.problem
        scratch = self.scratch
        most = int(max_steps)
        if problem.largest_unit > 0 and scratch.midpoints[1] <= scratch.midpoints[0]:
            goal = max(goal, _BLIND_REDUCTION * violation)
        elif scratch.flags[_MAY_POLISH]:
            goal = max(_POLISH * goal, min(goal, _FINEST_POLISH))
            most = min(most, _POLISH_STEPS * problem.rows)
            scratch.flags[_MAY_POLISH] = False
        layout = scratch.chosen.layout[: scratch.chosen.borders[-1]]
        smo.load(problem, self.beta, self.scores, self.diagonal, scratch.midpoints, layout, scratch.state)
        steps = smo.iterate(
            self.square, scratch.state, scratch.chosen, self.beta, problem.lower, problem.upper, goal, most
        )
        scratch.flags[_IS_STALE] = True
        return Round(steps, float(steps))  # every step gains, and so few rounds cannot crawl

    def unshrink(self) -> bool:
        return False

    def verify(self, negligible: float) -> None:
        pass

    def use_float64(self) -> None:
        pass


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
    kernel_values: Array  # [problem]


_optimise = jit(optimise)


@jit
def _solve_some(
    stack: Stack, first: int, square: Square, is_movable: bool, scratch: _Scratch, rule: Rule, polish: bool
) -> int:
    """Solve problems from number ``first`` on, for a short while. Return the number of the next."""
    groups = len(scratch.extremes)
    twins = len(stack.target) // len(stack.rows)  # more than 1 only if there is one problem
    work = 0
    number = first
    while number < len(stack.borders) - 1 and work < _WORK_PER_CALL:
        start, stop = stack.borders[number], stack.borders[number + 1]
        size = (stop - start) * twins
        own = slice(start, start + size)
        for v in range(size):
            scratch.group[v] = stack.group[start + v] - number * groups
        smo.lay_out(scratch.group, scratch.counting[:size], scratch.chosen)
        places = scratch.chosen.borders[-1]
        if is_movable:
            for at in range(places):
                scratch.rows[at] = stack.rows[start + scratch.chosen.layout[at] % (stop - start)]
            retarget(square, scratch.rows[:places])
        most = min(rule.max_steps, _STEPS_PER_VARIABLE * (size + _SPARE_VARIABLES))
        for variant in range(len(stack.beta)):
            problem = Problem(
                stack.target[own],
                stack.lower[variant, own],
                stack.upper[variant, own],
                scratch.group[:size],
                stack.sums[variant, number * groups : (number + 1) * groups],
                stop - start,
                stack.largest_unit,
            )
            beta = stack.beta[variant, own]
            for v in range(size):
                beta[v] = stack.beta[0, start + v]
            make_feasible(problem, beta, scratch.counting[:size], np.bool_(False))  # type: ignore[arg-type]
            scratch.flags[_ROUNDS] = 0
            scratch.flags[_IS_STALE] = True
            scratch.flags[_MAY_POLISH] = polish
            scores = BlockScores(
                problem,
                beta,
                stack.scores[variant, start:stop],
                stack.diagonal[start:stop],
                stack.sensitivity[start:stop],
                square,
                scratch,
                stack.history[variant, number],
            )
            ending, steps = _optimise(scores, Rule(rule.tol, most, rule.needs_proof, rule.is_separable))
            stack.endings[variant, number] = ending
            stack.steps[variant, number] = steps
            work += steps * size
        stack.kernel_values[number] = square.slots[-1] * places
        work += stack.kernel_values[number]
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
        np.full((*shape, MOST_ROUNDS, 2), np.nan),
        np.empty(shape[1], np.int64),
    )


def _scratch_for(places: int, groups: int) -> _Scratch:
    layout, rows = np.empty((2, places), np.int64)
    weights, spread = np.empty((2, places))
    return _Scratch(
        smo.new_state(places, FLOAT64),
        smo.WorkingSet(layout, np.empty(groups + 1, np.int64)),
        np.arange(places),
        np.empty(places, np.int32),
        rows,
        weights,
        spread,
        np.empty((groups, 2)),
        np.empty(groups),
        np.empty(3, np.int64),
    )


def places_for(variables: Size, groups: int) -> Size:
    """The longest layout that a problem can have."""
    return variables + -variables % smo.PADDING + (groups - 1) * smo.PADDING


def solve_stack(
    gram: Gram,
    rows: Array,
    borders: Array,
    variants: Sequence[Problem],
    beta: Array,
    rule: Rule,
    control: Control,
    *,
    polish: bool,
) -> Stack:
    """Solve the problems on ``rows`` of the Gram, from the guess ``beta``. Several need `Gram.movable_square`.

    One that has not converged has either used up ``rule.max_steps``, or proved too hard for this way.
    """
    stack = _stack_of(gram, rows, borders, variants, beta)
    count = len(borders) - 1
    groups = len(variants[0].sums) // count
    if count == 1:
        layout = smo.arranged(variants[0], np.arange(len(beta))).layout
        scratch = _scratch_for(len(layout), groups)
        square = gram.square(rows[layout % len(rows)], Workspace())
    else:
        places = places_for(int(np.diff(borders).max()), groups)
        scratch = _scratch_for(places, groups)
        square = gram.movable_square(places)
    number = 0
    while number < count:
        threads.checkpoint()
        number = _solve_some(stack, number, square, count > 1, scratch, rule, polish)
        control.progress.report(number / count)
    return stack
