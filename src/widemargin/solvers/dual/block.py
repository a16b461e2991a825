"""The scores of a small problem, whose working set is all of its variables. Its kernel values are one square block.

If the values are float32, the scores are still summed in float64, with a worst-case bound on each one's error, and
those that could decide the violation are recomputed before the loop ends.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu.simd import call_at
from widemargin.gram.base import Check
from widemargin.gram.square import Square, add_rows
from widemargin.runtime.arrays import Array
from widemargin.runtime.methods import compile_methods
from widemargin.solvers.dual import noise, smo
from widemargin.solvers.dual.loop import Round, Survey
from widemargin.solvers.dual.scratch import IS_STALE, MAY_POLISH, ROUNDS, Scratch
from widemargin.solvers.optimality import find_extremes, measure
from widemargin.solvers.problem import Problem

MOST_ROUNDS = 8  # a problem that needs more is one for pivoting, so it is handed back unfinished
_BLIND_REDUCTION = 1e-3  # a round's aim, as a share of the violation, while there is no margin to give tol its unit
_POLISH = 1e-6  # of tol: going so far makes equivalent inputs agree closely
_FINEST_POLISH = 1e-12  # what float64 can reach on scores of about 1
_POLISH_STEPS = 30  # for each row


@compile_methods
class BlockScores(NamedTuple):
    """The `loop.Scores` of a small problem. Every row is active, and its score is summed afresh after each round."""

    problem: Problem
    beta: Array
    scores: Array
    diagonal: Array
    sensitivity: Array
    square: Square
    verifier: int  # the address of `block_check.verifier`, or 0 if no check is needed
    check: Check
    errors: Array
    scratch: Scratch
    history: Array
    kernel_values: Array  # its one entry counts those of the check

    def sum_scores(self) -> None:
        scratch = self.scratch
        layout = scratch.chosen.layout[: scratch.chosen.borders[-1]]
        places = len(layout)
        for at in range(places):
            scratch.weights[at] = self.beta[layout[at]] if layout[at] >= 0 else 0.0
            scratch.positive[at] = 0.0
            scratch.negative[at] = 0.0
        add_rows(self.square, scratch.weights[:places], scratch.positive[:places], scratch.negative[:places])
        for at in range(places):
            row = layout[at]
            if 0 <= row < self.problem.rows:
                self.scores[row] = scratch.positive[at] + scratch.negative[at] + scratch.corrections[row]
                self.errors[row] = abs(scratch.positive[at] - scratch.negative[at])  # for `verify`

    def survey(self) -> Survey:
        problem = self.problem
        scratch = self.scratch
        if scratch.flags[IS_STALE]:
            self.sum_scores()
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
        layout = scratch.chosen.layout[: scratch.chosen.borders[-1]]
        smo.load(problem, self.beta, self.scores, self.diagonal, scratch.midpoints, layout, scratch.state)
        steps = smo.iterate(
            self.square, scratch.state, scratch.chosen, self.beta, problem.lower, problem.upper, goal, most
        )
        scratch.flags[IS_STALE] = True
        return Round(steps, float(steps))  # every step gains, and so few rounds cannot crawl

    def unshrink(self) -> bool:
        return False

    def verify(self, negligible: float) -> None:
        if self.verifier:
            arguments = self.problem, self.beta, self.scores, self.errors, self.check, self.scratch, self.kernel_values
            call_at(self.verifier, (*arguments, negligible))

    def use_float64(self) -> None:
        pass
