"""Runs the one loop on a problem, in the place that the planner picks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widemargin.fitting import plan
from widemargin.fitting.plan import Place
from widemargin.gram.base import Gram
from widemargin.gram.sharded import ShardedGram
from widemargin.runtime import threads
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.solvers.dual import block
from widemargin.solvers.dual.cluster import solve_on_cluster
from widemargin.solvers.dual.local import solve_locally
from widemargin.solvers.dual.loop import CONVERGED, MAX_ITER, Rule
from widemargin.solvers.problem import Point, Problem, Start
from widemargin.solvers.solution import Effort

_LOOSE = 100.0  # times tol, or times the default tol if that is larger
_DEFAULT_TOL = 1e-3


def loose_tol(control: Control) -> float:
    """Enough to tell where a boundary lies."""
    return _LOOSE * max(control.tol, _DEFAULT_TOL)


def solve(
    gram: Gram,
    problem: Problem,
    start: Start,
    control: Control,
    *,
    needs_proof: bool = True,
    is_separable: bool = False,
) -> Point:
    chosen = plan.for_loop(gram, problem, control.limits.budget)
    rule = Rule(float(control.tol), float(control.limits.max_iter), needs_proof, is_separable)
    spent = Effort()
    if chosen.place is Place.BLOCK:
        rows = np.arange(gram.size)
        borders = np.array([0, gram.size])
        (point,), is_settled, _ = solve_small(gram, rows, borders, [problem], start.beta, rule, control, chosen.polish)
        if is_settled[0]:
            return point
        spent = point.effort
        start = Start(point.beta, known=point)
        rule = rule._replace(max_steps=rule.max_steps - spent.iterations)
    with control.limits.enforced():
        if chosen.place is Place.CLUSTER:
            assert isinstance(gram, ShardedGram)
            point = solve_on_cluster(gram, problem, start, rule, chosen.rounds, control)
        else:
            point = solve_locally(gram, problem, start, rule, chosen.rounds, control)
    return replace(point, effort=spent.then(point.effort))


def solve_small(
    gram: Gram,
    rows: Array,
    borders: Array,
    variants: Sequence[Problem],
    guess: Array,
    rule: Rule,
    control: Control,
    polish: bool,
) -> tuple[list[Point], Array, Array]:
    """Solve a stack. Return a point for each variant and, for each problem, whether it is settled, and its steps.

    One that is not settled was too hard for a block. So little work is finished even after the deadline.
    """
    limit: Status = "max_iter"
    if control.limits.seconds_left <= 0 and not control.limits.may_solve_late:
        rule = rule._replace(max_steps=0.0)
        limit = "max_time"
    with threads.until(math.inf if len(borders) == 2 else control.limits.overtime().cutoff):
        stack = block.solve_stack(gram, rows, borders, variants, guess, rule, control, polish=polish)
    is_stopped = (stack.endings == MAX_ITER) & (stack.steps >= rule.max_steps)
    is_settled = ((stack.endings == CONVERGED) | is_stopped).all(axis=0)
    slowest = stack.history[0, stack.steps[0].argmax()].tolist()
    history = tuple((int(steps), violation) for steps, violation in slowest if not math.isnan(steps))
    efforts = [Effort(int(stack.steps[0].sum()), int(stack.kernel_values.sum()), history)]
    efforts += [Effort()] * (len(variants) - 1)
    status: Status = limit if is_stopped.any() else "converged"
    points = [Point(stack.beta[at], stack.scores[at], status, effort) for at, effort in enumerate(efforts)]
    return points, is_settled, stack.steps[0]
