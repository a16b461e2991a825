"""The scores of a small problem, whose working set is all of its variables. Its kernel values are one square block.

If the values are float32, the scores are still summed in float64, with a worst-case bound on each one's error, and
those that could decide the violation are recomputed before the loop ends.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.closures import Closure, call, closure
from widemargin.gram.square import Square, add_rows
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.runtime.methods import compile_methods
from widemargin.solvers.dual import noise, smo
from widemargin.solvers.dual.loop import Round, Survey
from widemargin.solvers.optimality import find_extremes, measure
from widemargin.solvers.problem import EMPTY_PROBLEM, Problem

MOST_ROUNDS = 8  # a problem that needs more is one for pivoting, so it is handed back unfinished
_BLIND_REDUCTION = 1e-3  # a round's aim, as a share of the violation, while there is no margin to give tol its unit
_POLISH = 1e-6  # of tol: going so far makes equivalent inputs agree closely
_FINEST_POLISH = 1e-12  # what float64 can reach on scores of about 1
_POLISH_STEPS = 30  # for each row
ROUNDS, IS_STALE, MAY_POLISH, STEPS = range(4)  # the flags


class Scratch(NamedTuple):
    """What the problems of a stack take turns on. It is made beforehand, as compiled code cannot allocate."""

    sum_scores: Closure  # (beta, scores)
    take_steps: Closure  # (problem, beta, scores, diagonal, tol, most steps)
    counting: Array  # 0, 1, 2, ...
    corrections: Array  # what float64 has shown each row's rough score to lack
    extremes: Array
    midpoints: Array
    flags: Array


def new_scratch(square: Square, chosen: smo.WorkingSet) -> tuple[Scratch, Array]:
    """Also return where `sum_scores` leaves each row's sum of its terms' sizes."""
    places = len(chosen.layout)
    groups = len(chosen.borders) - 1
    weights, positive, negative, corrections, sizes = np.empty((5, places))
    midpoints = np.empty(groups)
    flags = np.empty(4, np.int64)
    state = smo.new_state(places, square.values.dtype)
    numbers = EMPTY_PROBLEM.target
    sum_scores = closure(
        _sum_scores, (square, chosen, weights, positive, negative, corrections, sizes), numbers, numbers
    )
    take_steps = closure(
        _take_steps, (square, chosen, state, midpoints, flags), EMPTY_PROBLEM, numbers, numbers, numbers, 0.0, 0
    )
    return Scratch(
        sum_scores, take_steps, np.arange(places), corrections, np.empty((groups, 2)), midpoints, flags
    ), sizes


@jit
def _sum_scores(
    square: Square,
    chosen: smo.WorkingSet,
    weights: Array,
    positive: Array,
    negative: Array,
    corrections: Array,
    sizes: Array,
    beta: Array,
    scores: Array,
) -> None:
    layout = chosen.layout
    places = chosen.borders[-1]
    for at in range(places):
        weights[at] = beta[layout[at]] if layout[at] >= 0 else 0.0
        positive[at] = 0.0
        negative[at] = 0.0
    add_rows(square, weights[:places], positive[:places], negative[:places])
    for at in range(places):
        row = layout[at]
        if 0 <= row < len(scores):
            scores[row] = positive[at] + negative[at] + corrections[row]
            sizes[row] = abs(positive[at] - negative[at])


@jit
def _take_steps(
    square: Square,
    chosen: smo.WorkingSet,
    state: Array,
    midpoints: Array,
    flags: Array,
    problem: Problem,
    beta: Array,
    scores: Array,
    diagonal: Array,
    tol: float,
    most: int,
) -> None:
    smo.load(problem, beta, scores, diagonal, midpoints, chosen.layout[: chosen.borders[-1]], state)
    flags[STEPS] = smo.iterate(square, state, chosen, beta, problem.lower, problem.upper, tol, most)


@compile_methods
class BlockScores(NamedTuple):
    """The `loop.Scores` of a small problem. Every row is active, and its score is summed afresh after each round."""

    problem: Problem
    beta: Array
    scores: Array
    diagonal: Array
    sensitivity: Array
    verifier: Closure  # see `block_check`; none if the values are float64
    first_row: int  # in its stack
    scratch: Scratch
    history: Array

    def survey(self) -> Survey:
        problem = self.problem
        scratch = self.scratch
        if scratch.flags[IS_STALE]:
            call(scratch.sum_scores, (self.beta, self.scores))
            scratch.flags[IS_STALE] = False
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
        rounds = self.scratch.flags[ROUNDS]
        if rounds == MOST_ROUNDS:
            return False
        self.history[rounds, 0] = steps
        self.history[rounds, 1] = violation
        self.scratch.flags[ROUNDS] += 1
        return True

    def improve(self, violation: float, goal: float, max_steps: float) -> Round:
        problem = self.problem
        scratch = self.scratch
        most = int(max_steps)
        if problem.largest_unit > 0 and scratch.midpoints[1] <= scratch.midpoints[0]:
            goal = max(goal, _BLIND_REDUCTION * violation)
        elif scratch.flags[MAY_POLISH]:
            goal = max(_POLISH * goal, min(goal, _FINEST_POLISH))
            most = min(most, _POLISH_STEPS * problem.rows)
            scratch.flags[MAY_POLISH] = False
        call(scratch.take_steps, (problem, self.beta, self.scores, self.diagonal, goal, most))
        steps = scratch.flags[STEPS]
        scratch.flags[IS_STALE] = True
        return Round(steps, float(steps))  # every step gains, and so few rounds cannot crawl

    def unshrink(self) -> bool:
        return False

    def verify(self, negligible: float) -> None:
        if self.verifier[0]:
            call(self.verifier, (self.problem, self.beta, self.scores, self.first_row, negligible))

    def use_float64(self) -> None:
        pass
