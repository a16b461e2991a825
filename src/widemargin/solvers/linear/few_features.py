"""An L1 penalty leaves most weights at zero, so solve for a working set: the others, and the worst violators.

These rounds of Newton's method finish the problems that are too ill-conditioned for `proximal`.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.linear.incumbent import Incumbent
from widemargin.solvers.linear.newton import PROGRESS, Newton
from widemargin.solvers.linear.problem import LinearProblem

FEWEST_CANDIDATES = 200  # Newton's steps on so few features are cheap
NEARLY_VIOLATING = 0.8  # of the L1 penalty: a feature with such a gradient may soon need a weight
_GAIN_PER_ROUND = 30  # the working set is still wrong, so solving it further than this would be wasted
_MOST_INNER_ITERATIONS = 100  # after these, a new working set is the better hope
_SMALL_GAP = 1e-6  # below it, rounds without progress are put down to rounding
_MOST_IDLE_ROUNDS_AT_SMALL_GAP = 5
_MOST_IDLE_ROUNDS = 20  # at a larger gap, the working set may only be growing


def solve_on_few_features(problem: LinearProblem, best: Incumbent, control: Control, aim: float) -> None:
    """Improve ``best`` until its relative gap is within ``aim``, or no more can be done."""
    theta = best.theta
    beta = problem.loss.derivatives(problem.scores(theta)).beta
    idle = 0
    while True:
        previous_gap = best.gap
        best.offer(theta, problem.primal(theta, problem.scores(theta)), beta, problem.dual(beta))
        best.history[best.iterations] = best.gap
        best.limit = control.limits.reached(best.iterations)
        idle = idle + 1 if PROGRESS * previous_gap < best.gap < math.inf else 0
        is_stalled = idle > _MOST_IDLE_ROUNDS or (idle >= _MOST_IDLE_ROUNDS_AT_SMALL_GAP and best.gap < _SMALL_GAP)
        if best.gap <= aim or best.limit or is_stalled:
            return
        features = working_set(problem, theta, problem.pull(beta))
        unknowns = np.append(features, problem.design.width)  # and the intercept
        reduced = replace(problem, design=problem.design.columns(features))
        part = Incumbent(theta[unknowns], beta)
        inner_aim = max(aim / 2, min(best.gap, 1.0) / _GAIN_PER_ROUND)
        try:
            Newton(reduced, part, control.part(0.0, max_iter=_MOST_INNER_ITERATIONS)).run(inner_aim)
        finally:  # also when the time runs out, so that its steps are kept
            theta = np.zeros(theta.shape)
            theta[unknowns], beta = part.latest
            if part.has_moved:
                best.note_step(theta, beta)
        best.iterations += 1


def working_set(problem: LinearProblem, theta: Array, pull: Array) -> Array:
    """The features that have a weight, and of the others those with the steepest gradients."""
    is_used = theta[:-1].any(axis=1)
    gradient_sizes = np.abs(pull[:-1]).max(axis=1)
    gradient_sizes[is_used] = np.inf
    wanted = np.flatnonzero(gradient_sizes > NEARLY_VIOLATING * problem.l1)
    room = max(FEWEST_CANDIDATES, 2 * int(is_used.sum()))
    if len(wanted) > room:
        return np.sort(wanted[np.argpartition(-gradient_sizes[wanted], room - 1)[:room]])
    return wanted if len(wanted) else np.zeros(1, np.intp)  # the intercept may still need a step
